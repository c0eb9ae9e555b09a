"""Removes a path's content from the history for good: versions, drafts and copies. The file itself is untouched."""

import argparse

from ccsfs.cli.support.output import print_report
from ccsfs.client import connection
from ccsfs.protocol.text import purge


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a file or a folder, which may have been deleted")
    parser.add_argument("--dry-run", action="store_true", help="say what would go, and remove nothing")
    parser.add_argument("--json", action="store_true", help="print the outcome as JSON")


def run(arguments: argparse.Namespace) -> int:
    daemon, path = connection.locate(arguments.path)
    report = (daemon.get if arguments.dry_run else daemon.post)("/purge", path=path or ".")
    print_report(report, arguments.json, purge.render)
    return 0
