"""The arguments that `commit`, `try` and `undo` share."""

import argparse

from ccsfs.base.errors import EXIT_MISUSE, UserError
from ccsfs.cli.support import history
from ccsfs.client import connection


def add_agents(parser: argparse.ArgumentParser) -> None:
    whose = "take this agent's work in place of your own, as `ccsfs status` names it; may be repeated"
    parser.add_argument("--agent", dest="agents", metavar="NAME", action="append", default=[], help=whose)


def agents_of(arguments: argparse.Namespace) -> list[str]:
    agents: list[str] = arguments.agents
    if "" in agents:
        raise UserError("the agent is empty; take one from `ccsfs status`.", EXIT_MISUSE)
    return agents


def paths_in(daemon: connection.Client, given: list[str]) -> list[str]:
    """From the root of that workspace."""
    found = list(map(history.locate, given))
    if not all(daemon.is_same_workspace(other) for other, _ in found):
        raise UserError("a path lies in another workspace; run this there.", EXIT_MISUSE)
    return [path for _, path in found]
