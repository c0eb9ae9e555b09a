"""The arguments that the history commands share: PATH@VERSION, times, --agent, --step and --turn."""

import argparse
import os
import re
import time

from ccsfs.base import times
from ccsfs.base.errors import EXIT_MISUSE, UserError
from ccsfs.client import connection

TIMES = "10m, 2h, 14:30, yesterday or an ISO date and time"

_WITH_VERSION = re.compile(r"(.+)@(?:v?([0-9]+))?", re.DOTALL)


def locate(path: str | None) -> tuple[connection.Client, str]:
    """As `connection.locate_link`, but the folder need not be mounted."""
    try:
        return connection.locate_link(path)
    except connection.NotMounted:
        from ccsfs.cli.support import unmounted

        if found := unmounted.locate(path):
            return found
        raise


def locate_version(given: str) -> tuple[connection.Client, str, str]:
    """A file that has, or had, the whole name comes first: `icon@2`."""
    found = _WITH_VERSION.fullmatch(given)
    if found is None or os.path.lexists(given):
        return *locate(given), ""
    try:
        daemon, path = locate(given)
        daemon.get("/log", path=path, limit="1")
    except UserError:
        return *locate(found[1]), found[2] or ""
    return daemon, path, ""


def seconds(text: str | None) -> str:
    return "" if text is None else repr(times.parse(text, time.time()))


def add_filter(parser: argparse.ArgumentParser) -> "argparse._MutuallyExclusiveGroup":
    """Returns the group of the options that say whose changes are meant."""
    author = parser.add_mutually_exclusive_group()
    author.add_argument("--agent", metavar="NAME", help="an agent's name, or a label such as vim:977")
    author.add_argument(
        "--step", "--commit", dest="commit", metavar="NUMBER", help="one step, as `ccsfs log` numbers it"
    )
    parser.add_argument(
        "--turn",
        metavar="NUMBER",
        nargs="?",
        const="last",
        help="what followed one prompt, as `ccsfs log` numbers it; without a number, your last turn or that of --agent",
    )
    parser.add_argument("--since", metavar="TIME", help=f"only from then on: {TIMES}")
    return author


def filter_of(arguments: argparse.Namespace) -> dict[str, str]:
    given = {"agent": arguments.agent, "commit": arguments.commit, "turn": arguments.turn}
    if "" in given.values():
        raise UserError("the agent, step or turn is empty; take one from `ccsfs log`.", EXIT_MISUSE)
    if arguments.turn not in (None, "last") and not arguments.turn.isdecimal():
        raise UserError(f"{arguments.turn} is not a turn's number; put paths before --turn.", EXIT_MISUSE)
    return {name: value for name, value in (given | {"since": seconds(arguments.since)}).items() if value}
