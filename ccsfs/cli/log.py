"""Lists the versions of a file, or of all files in a folder, newest first: who made each, when, and how."""

import argparse

from ccsfs.cli.support import history, progress
from ccsfs.cli.support.output import print_report, terminal_size
from ccsfs.protocol.text import log

_USUAL_LIMIT = "100"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path",
        metavar="PATH[@VERSION]",
        nargs="?",
        help="a file or a folder, up to that version (default: the whole workspace)",
    )
    parser.add_argument(
        "-p", "--patch", action="store_true", help="add each change's patch; a secret's only if PATH names it"
    )
    history.add_filter(parser)
    parser.add_argument("--until", metavar="TIME", help="only up to then")
    parser.add_argument(
        "-n", "--limit", metavar="N", default=_USUAL_LIMIT, help="how many to list; 0 is all (default: %(default)s)"
    )
    parser.add_argument("--json", action="store_true", help="print everything as JSON")


def run(arguments: argparse.Namespace) -> int:
    query = history.filter_of(arguments) | {
        "until": history.seconds(arguments, "until"),
        "limit": arguments.limit,
        "patch": "true" * arguments.patch,
    }
    daemon, path, version = history.locate_version(arguments.path)
    with progress.shown("Reading the history"):
        report = daemon.get("/log", path=path, version=version, **query)
    print_report(report, arguments.json, lambda report: log.render(report, terminal_size()[0]), pages=True)
    return 0
