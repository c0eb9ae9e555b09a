"""Keeps the guarded files, as they are at one moment, under a name. A checkpoint stays until it is dropped, whatever
the history's limits are, and can be browsed under .ccsfs/checkpoints/NAME."""

import argparse

from ccsfs.base.errors import EXIT_FAILED
from ccsfs.cli.support import progress
from ccsfs.cli.support.output import print_report
from ccsfs.client import connection
from ccsfs.protocol.text import reverting, transactions


def configure(parser: argparse.ArgumentParser) -> None:
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="{keep,list,restore,drop}")
    verbs.add_parser("keep", help="keep the workspace as it is now").add_argument("name", metavar="NAME")
    listing = verbs.add_parser("list", help="list the checkpoints, or the files of one")
    listing.add_argument("name", metavar="NAME", nargs="?")
    restore = verbs.add_parser("restore", help="make the workspace, or a part, as it was; what goes stays in history")
    restore.add_argument("name", metavar="NAME")
    restore.add_argument("path", metavar="PATH", nargs="?", help="only this file or folder")
    restore.add_argument("--dry-run", action="store_true", help="only list what would change")
    verbs.add_parser("drop", help="forget a checkpoint").add_argument("name", metavar="NAME")
    for verb in verbs.choices.values():
        verb.add_argument("--json", action="store_true", help="print everything as JSON")


def run(arguments: argparse.Namespace) -> int:
    daemon, path = connection.locate(getattr(arguments, "path", None))
    named = {"name": arguments.name}
    if arguments.verb == "keep":
        with progress.shown("Keeping"):
            report, render = daemon.ask("POST", "/checkpoint/keep", named, patience=None), transactions.render_kept
    elif arguments.verb == "restore":
        with progress.shown("Restoring"):
            report = daemon.ask(
                "POST", "/checkpoint/restore", named | {"path": path, "dry_run": arguments.dry_run}, None
            )
        render = reverting.render_checkpoint
    elif arguments.verb == "drop":
        report, render = daemon.post("/checkpoint/drop", **named), lambda report: ""
    elif arguments.name is not None:
        report, render = daemon.get("/checkpoint/files", **named), transactions.render_files
    else:
        report, render = daemon.get("/checkpoints"), transactions.render_checkpoints
    print_report(report, arguments.json, render)
    return EXIT_FAILED if report.get("lost") else 0
