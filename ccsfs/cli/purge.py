"""Removes a path's content from the history for good: versions, drafts and copies. The file itself is untouched.
For a folder it asks first, and where no terminal can answer it needs --yes."""

import argparse
from typing import TYPE_CHECKING

from ccsfs.base.errors import EXIT_MISUSE, UserError
from ccsfs.base.text import printable
from ccsfs.cli.support import asking, progress
from ccsfs.cli.support.output import print_report
from ccsfs.client import connection
from ccsfs.protocol.text import purge

if TYPE_CHECKING:
    from ccsfs.protocol.history import PurgeReply


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a file or a folder, which may have been deleted")
    parser.add_argument("--dry-run", action="store_true", help="say what would go, and remove nothing")
    parser.add_argument("-y", "--yes", action="store_true", help="purge a folder without asking")
    parser.add_argument("--json", action="store_true", help="print the outcome as JSON")


def run(arguments: argparse.Namespace) -> int:
    daemon, path = connection.locate(arguments.path)

    def ask(method: str) -> "PurgeReply":
        with progress.shown("Purging" if method == "POST" else "Counting"):
            report: PurgeReply = daemon.ask(method, "/purge", {"path": path or "."}, None)
        return report

    if not (arguments.dry_run or arguments.yes) and (preview := ask("GET"))["is_folder"]:
        subject = f"the folder {path}" if path else "the whole workspace"
        if arguments.json or not asking.is_possible():
            message = f"this would erase the history of {subject} for good; see --dry-run, then add --yes."
            raise UserError(message, EXIT_MISUSE)
        print_report(preview, False, purge.render)
        if not asking.confirms(printable(f"Erase the history of {subject} for good?"), by_default=False):
            raise UserError("nothing was purged.")
    report = ask("GET" if arguments.dry_run else "POST")
    print_report(report, arguments.json, purge.render)
    return 0
