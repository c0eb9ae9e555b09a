"""Brings back a file or a folder. With no version or time: a file's last content before its deletion, or its previous
one; for a folder, what the last `rm`, `git clean` or `git reset` wiped out there. What it replaces stays in history."""

import argparse

from ccsfs.base.errors import EXIT_FAILED
from ccsfs.cli.support import history
from ccsfs.cli.support.output import print_report
from ccsfs.protocol.text import reverting


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH[@VERSION]", help="a folder's version is the number of a step")
    parser.add_argument("--at", metavar="TIME", help=f"as it was then: {history.TIMES}")
    parser.add_argument("--dry-run", action="store_true", help="only list what would change")
    parser.add_argument("--json", action="store_true", help="print everything as JSON")


def run(arguments: argparse.Namespace) -> int:
    at = history.seconds(arguments.at) or None
    daemon, path, version = history.locate_version(arguments.path)
    report = daemon.post("/restore", path=path, version=version or None, at=at, dry_run=arguments.dry_run)
    print_report(report, arguments.json, reverting.render_restore)
    return EXIT_FAILED if report["lost"] else 0
