"""Runs a command on HEAD plus one agent's uncommitted work, with ignored files such as dependencies in place.
Others' edits are not there, and whatever the command writes is thrown away."""

import argparse
import contextlib

from ccsfs.base.errors import UserError
from ccsfs.cli.support import programs, work
from ccsfs.cli.support.view_runner import ViewRunner
from ccsfs.client import connection


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--agent NAME] [--no-namespace] -- CMD [ARGUMENT ...]"
    work.add_agents(parser)
    programs.add_command(parser, runs_in_view=True)


def run(arguments: argparse.Namespace) -> int:
    command = programs.command_in(arguments.command, "ccsfs try -- make test")
    daemon, folder = connection.locate(".")
    runner = ViewRunner(daemon, folder, binds=not arguments.no_namespace)
    begun = daemon.post("/work/view", path=folder, agents=work.agents_of(arguments))
    try:
        return runner.run(command, begun, None)
    finally:
        with contextlib.suppress(UserError):  # The view ends with this process anyway.
            daemon.post("/session/abort", session=begun["session"])
