"""Lists the versions of a file, or of all files in a folder, newest first: who made each, when, and how."""

import argparse
import json
import os

from ccsfs.cli.support import history
from ccsfs.protocol.text import log

_USUAL_LIMIT = "100"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", nargs="?", help="a file or a folder; without it, the whole workspace")
    history.add_filter(parser, required=False)
    parser.add_argument("--until", metavar="TIME", help="only up to then")
    parser.add_argument("-n", "--limit", default=_USUAL_LIMIT, help="how many to list; 0 is all (default: %(default)s)")
    parser.add_argument("--json", action="store_true", help="print everything as JSON")


def run(arguments: argparse.Namespace) -> int:
    query = history.filter_of(arguments) | {
        "until": history.seconds(arguments.until),
        "limit": arguments.limit,
    }
    daemon, path = history.locate(arguments.path)
    report = daemon.get("/log", path=path, **query)
    width = os.get_terminal_size(1).columns if os.isatty(1) else None
    print(json.dumps(report) if arguments.json else log.render(report, width))
    return 0
