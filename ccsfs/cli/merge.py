"""Merges your last refused save of a file with the present version. On a conflict it changes nothing, and exits 75."""

import argparse
import json
from typing import TYPE_CHECKING

from ccsfs.base.errors import EXIT_STALE
from ccsfs.cli.support.output import write_content
from ccsfs.client import connection
from ccsfs.protocol import advice
from ccsfs.protocol.text import merge

if TYPE_CHECKING:
    from ccsfs.protocol.files import MergeReply


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="the file whose save was refused")
    parser.add_argument("--json", action="store_true", help="print the outcome as JSON")


def run(arguments: argparse.Namespace) -> int:
    daemon, path = connection.locate(arguments.path)
    report: MergeReply = daemon.post("/merge", path=path or ".")
    write_content(json.dumps(report) + "\n" if arguments.json else merge.render(report, advice.standing_in()))
    return 0 if report["merged"] else EXIT_STALE
