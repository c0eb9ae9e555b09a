"""Makes a git commit of your uncommitted work alone, also where others have changed the same file. The files, and
what others have staged, stay as they are. Hooks run in a private view of just this commit."""

import argparse
from typing import TYPE_CHECKING

from ccsfs.cli.support import work
from ccsfs.cli.support.committing import Committer
from ccsfs.client import connection

if TYPE_CHECKING:
    from ccsfs.protocol.work import Whose


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", metavar="PATH", nargs="*", help="only the work in these files and folders")
    message = "the message; several are paragraphs, and with none git opens the editor"
    parser.add_argument("-m", "--message", metavar="MSG", action="append", default=[], help=message)
    work.add_agents(parser)
    branch = "commit to this branch, made from HEAD if it is new, and leave HEAD, the index and the files alone"
    parser.add_argument("--branch", metavar="NAME", help=branch)
    parser.add_argument("-n", "--no-verify", action="store_true", help="skip the pre-commit and commit-msg hooks")


def run(arguments: argparse.Namespace) -> int:
    daemon, folder = connection.locate(".")
    whose: Whose = {
        "path": folder,
        "agents": work.agents_of(arguments),
        "paths": work.paths_in(daemon, arguments.paths),
    }
    options = [word for message in arguments.message for word in ("-m", message)] + ["-n"] * arguments.no_verify
    return Committer(daemon, whose, arguments.branch, options).commit()
