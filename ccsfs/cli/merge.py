"""Merges your last refused save of a file with the present version. On a conflict it changes nothing, and exits 75."""

import argparse
import json
import os

from ccsfs.base.errors import EXIT_STALE
from ccsfs.cli.support.output import write_exactly
from ccsfs.client import connection
from ccsfs.protocol import advice
from ccsfs.protocol.text import merge


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="the file whose save was refused")
    parser.add_argument("--json", action="store_true", help="print the outcome as JSON")


def run(arguments: argparse.Namespace) -> int:
    daemon, path = connection.locate(arguments.path)
    report = daemon.post("/merge", path=path or ".")
    text = json.dumps(report) + "\n" if arguments.json else merge.render(report, os.isatty(1), advice.standing_in())
    write_exactly(text)
    return 0 if report["merged"] else EXIT_STALE
