"""The argument that `commit` and `try` share."""

import argparse

from ccsfs.base.errors import EXIT_MISUSE, UserError


def add_agents(parser: argparse.ArgumentParser) -> None:
    whose = "take this agent's work in place of your own, as `ccsfs status` names it; may be repeated"
    parser.add_argument("--agent", dest="agents", metavar="NAME", action="append", default=[], help=whose)


def agents_of(arguments: argparse.Namespace) -> list[str]:
    agents: list[str] = arguments.agents
    if "" in agents:
        raise UserError("the agent is empty; take one from `ccsfs status`.", EXIT_MISUSE)
    return agents
