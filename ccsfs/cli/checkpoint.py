"""Keeps the guarded files, as they are at one moment, under a name. A checkpoint stays until it is dropped, whatever
the history's limits are, and can be browsed under .ccsfs/checkpoints/NAME."""

import argparse
import json

from ccsfs.base.errors import EXIT_FAILED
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
        report = daemon.ask("POST", "/checkpoint/keep", named, patience=None)
        text = transactions.render_kept(report)
    elif arguments.verb == "restore":
        report = daemon.ask("POST", "/checkpoint/restore", named | {"path": path, "dry_run": arguments.dry_run}, None)
        text = reverting.render_checkpoint(report) + "\n"
    elif arguments.verb == "drop":
        report, text = daemon.post("/checkpoint/drop", **named), ""
    elif arguments.name is not None:
        report = daemon.get("/checkpoint/files", **named)
        text = transactions.render_files(report)
    else:
        report = daemon.get("/checkpoints")
        text = transactions.render_checkpoints(report)
    print(json.dumps(report) + "\n" if arguments.json else text, end="")
    return EXIT_FAILED if report.get("lost") else 0
