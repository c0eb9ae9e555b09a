"""Holds paths for you alone, across many saves, whether they exist or not. Others can still read them."""

import argparse

from ccsfs.base import TYPE_CHECKING, times
from ccsfs.base.errors import EXIT_MISUSE, UserError
from ccsfs.cli.support import progress
from ccsfs.cli.support.output import print_report
from ccsfs.client import connection
from ccsfs.protocol.text import claims

if TYPE_CHECKING:
    from ccsfs.protocol.claims import ClaimReply, ClaimRequest


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("globs", metavar="GLOB", nargs="+", help="a file, a folder, or a quoted pattern: 'src/**/*.py'")
    parser.add_argument("--reason", metavar="TEXT", help="tell this to whoever is refused")
    parser.add_argument("--ttl", metavar="LENGTH", help="lapse after this long without activity (default: 10m)")
    parser.add_argument("--wait", action="store_true", help="queue for the paths if another has them")
    parser.add_argument("--timeout", metavar="LENGTH", help="queue, but give up after this long")
    parser.add_argument("--json", action="store_true", help="print the claim as JSON")


def run(arguments: argparse.Namespace) -> int:
    ttl = None if arguments.ttl is None else times.length(arguments.ttl)
    if ttl == 0:
        raise UserError("a lease of no length holds nothing; give --ttl one such as 30s or 10m.", EXIT_MISUSE)
    wait = arguments.wait if arguments.timeout is None else times.length(arguments.timeout)
    daemon, globs = connection.locate_all(arguments.globs)
    request: ClaimRequest = {"globs": globs, "reason": arguments.reason, "ttl": ttl, "wait": wait, "holder": "parent"}
    with progress.shown("Waiting for the paths"):
        report: ClaimReply = daemon.ask("POST", "/claim", request, patience=None)
    print_report(report, arguments.json, claims.granted)
    return 0
