"""Goes through the workspace's journal, step by step. A step is a commit, as `ccsfs log` numbers it."""

import argparse
import json

from ccsfs import client
from ccsfs.errors import EXIT_FAILED
from ccsfs.reports import check


def configure(parser: argparse.ArgumentParser) -> None:
    task = parser.add_mutually_exclusive_group(required=True)
    task.add_argument(
        "--check", action="store_true", help="verify the invariants; name the first step that breaks one, and exit 1"
    )
    parser.add_argument(
        "path", metavar="PATH", nargs="?", help="any path in the workspace (default: the current folder)"
    )
    parser.add_argument("--json", action="store_true", help="print everything as JSON")


def run(arguments: argparse.Namespace) -> int:
    daemon, _ = client.locate(arguments.path)
    report = daemon.ask("GET", "/check", patience=None)
    print(json.dumps(report) if arguments.json else check.render(report))
    return EXIT_FAILED if report["violation"] else 0
