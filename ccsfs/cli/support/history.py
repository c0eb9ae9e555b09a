"""The arguments that the history commands share: PATH@VERSION, times, --agent and --commit."""

import argparse
import os
import re
import time

from ccsfs.base import times
from ccsfs.base.errors import EXIT_MISUSE, UserError
from ccsfs.client import connection

TIMES = "10m, 2h, 14:30, yesterday or an ISO date and time"

_WITH_VERSION = re.compile(r"(.+)@(?:v?([0-9]+))?", re.DOTALL)


def locate_version(given: str) -> tuple[connection.Client, str, str]:
    """A file that has, or had, the whole name comes first: `icon@2`."""
    found = _WITH_VERSION.fullmatch(given)
    if found is None or os.path.lexists(given):
        return *connection.locate_link(given), ""
    try:
        daemon, path = connection.locate_link(given)
        daemon.get("/log", path=path, limit="1")
    except UserError:
        return *connection.locate_link(found[1]), found[2] or ""
    return daemon, path, ""


def seconds(text: str | None) -> str:
    return "" if text is None else repr(times.parse(text, time.time()))


def add_filter(parser: argparse.ArgumentParser, required: bool) -> "argparse._MutuallyExclusiveGroup":
    """Returns the group of the options that say whose changes are meant."""
    author = parser.add_mutually_exclusive_group(required=required)
    author.add_argument("--agent", metavar="NAME", help="an agent's name, or a label such as vim:977")
    author.add_argument(
        "--step", "--commit", dest="commit", metavar="NUMBER", help="one step, as `ccsfs log` numbers it"
    )
    parser.add_argument("--since", metavar="TIME", help=f"only from then on: {TIMES}")
    return author


def filter_of(arguments: argparse.Namespace) -> dict[str, str]:
    if "" in (arguments.agent, arguments.commit):
        raise UserError("the agent or the step is empty; take one from `ccsfs log`.", EXIT_MISUSE)
    given = {"agent": arguments.agent, "commit": arguments.commit, "since": seconds(arguments.since)}
    return {name: value for name, value in given.items() if value}
