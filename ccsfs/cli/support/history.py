"""The arguments that the history commands share: PATH@VERSION, times, --agent, --step and --turn."""

import argparse
import os
import re
import time

from ccsfs.base import times
from ccsfs.base.errors import EXIT_MISUSE, UserError
from ccsfs.base.text import say
from ccsfs.cli.support.parser import positive
from ccsfs.client import connection

_WITH_VERSION = re.compile(r"(.+)@(?:v?([0-9]+)|(HEAD[~^0-9]*))?", re.DOTALL)
_AS_IN_GIT = re.compile(r"(HEAD(?:[~^][0-9]*)*)(?::(.+))?", re.DOTALL)


def locate(path: str | None) -> tuple[connection.Client, str]:
    """As `connection.locate_link`, but the folder need not be mounted."""
    try:
        return connection.locate_link(path)
    except connection.NotMounted:
        from ccsfs.cli.support import unmounted

        if found := unmounted.locate(path):
            return found
        raise


class GitRevision(UserError):
    """The version is git's, as in `PATH@HEAD~2`. Only `show` takes that."""

    def __init__(self, path: str, revision: str) -> None:
        remedy = f"give a version from `ccsfs log`, or print git's with `ccsfs show {path}@{revision}`"
        super().__init__(f"{revision} is a commit of git's; {remedy}.", EXIT_MISUSE)
        self.path, self.revision = path, revision


def locate_version(given: str | None) -> tuple[connection.Client, str, str]:
    """A file that has, or had, the whole name comes first: `icon@2`."""
    found = _WITH_VERSION.fullmatch(given or "") or _AS_IN_GIT.fullmatch(given or "")
    if found is None or os.path.lexists(found[0]):
        return *locate(given), ""
    try:
        daemon, path = locate(given)
        daemon.get("/log", path=path, limit="1")
    except UserError:
        if found.re is _AS_IN_GIT:
            remedy = (
                f"name a file or a folder, or print git's version with `ccsfs show {found[2] or 'PATH'}@{found[1]}`"
            )
            raise UserError(f"{found[1]} is a commit of git's; {remedy}.", EXIT_MISUSE) from None
        if found[3]:
            raise GitRevision(found[1], found[3]) from None
        return *locate(found[1]), found[2] or ""
    return daemon, path, ""


def seconds(arguments: argparse.Namespace, option: str) -> str:
    """The time that an option gives, or "" without it. Says how it was understood, except beside JSON."""
    if (text := getattr(arguments, option)) is None:
        return ""
    then = times.parse(text, now := time.time(), may_be_ahead=option == "until")
    if not arguments.json:
        say(f"--{option} is {times.describe(then, now)}.")
    return repr(then)


def add_filter(parser: argparse.ArgumentParser) -> "argparse._MutuallyExclusiveGroup":
    """Returns the group of the options that say whose changes are meant."""
    author = parser.add_mutually_exclusive_group()
    author.add_argument("--agent", metavar="NAME", help="an agent's name, or a label such as vim:977")
    author.add_argument(
        "--step", "--commit", dest="commit", metavar="NUMBER", type=positive, help="one step, as `ccsfs log` numbers it"
    )
    parser.add_argument(
        "--turn",
        metavar="NUMBER",
        nargs="?",
        const="last",
        help="what followed one prompt, as `ccsfs log` numbers it; without a number, your last turn or that of --agent",
    )
    parser.add_argument("--since", metavar="TIME", help=f"only from then on: {times.TIMES}")
    return author


def filter_of(arguments: argparse.Namespace) -> dict[str, str]:
    given = {"agent": arguments.agent, "commit": arguments.commit and str(arguments.commit), "turn": arguments.turn}
    if "" in given.values():
        raise UserError("the agent or turn is empty; take one from `ccsfs log`.", EXIT_MISUSE)
    if arguments.turn not in (None, "last") and not arguments.turn.isdecimal():
        raise UserError(f"{arguments.turn} is not a turn's number; put paths before --turn.", EXIT_MISUSE)
    return {name: value for name, value in (given | {"since": seconds(arguments, "since")}).items() if value}
