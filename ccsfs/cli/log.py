"""Lists the versions of a file, or of all files in a folder, newest first: who made each, when, and how."""

import argparse

from ccsfs.cli.support import history
from ccsfs.cli.support.output import print_report, terminal_size
from ccsfs.protocol.text import log

_USUAL_LIMIT = "100"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", nargs="?", help="a file or a folder; without it, the whole workspace")
    history.add_filter(parser)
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
    print_report(report, arguments.json, lambda report: log.render(report, terminal_size()[0]))
    return 0
