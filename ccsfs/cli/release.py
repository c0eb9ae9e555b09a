"""Ends your claims, hands them to a named agent, or breaks another's. Exits 75 if you had lost one of them."""

import argparse
import json

from ccsfs.base import TYPE_CHECKING
from ccsfs.base.errors import EXIT_STALE, UserError
from ccsfs.base.text import listed, say
from ccsfs.client import connection
from ccsfs.protocol.text import claims

if TYPE_CHECKING:
    from ccsfs.protocol.claims import Release, ReleaseReply


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("globs", metavar="GLOB", nargs="*", help="as it was claimed, or a folder above (default: all)")
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--to", metavar="NAME", help="hand the claim to this agent, ahead of the queue")
    how.add_argument("--break", dest="breaks", action="store_true", help="end whoever's claim or gate is on the paths")
    parser.add_argument("--json", action="store_true", help="print what was released as JSON")


def run(arguments: argparse.Namespace) -> int:
    daemon, globs = connection.locate_all(arguments.globs)
    request: Release = {"globs": globs, "to": arguments.to, "break": arguments.breaks}
    report: ReleaseReply = daemon.ask("POST", "/release", request)
    if (globs or arguments.to) and not (report["released"] or report["lost"]):
        which = f"to end on {listed(globs)}" if globs else "of yours to hand over"
        raise UserError(f"there is no claim {which}; `ccsfs status` lists the claims.")
    if arguments.json:
        print(json.dumps(report))
    elif report["released"] or not report["lost"]:
        print("\n".join(map(claims.released, report["released"])) or "There was no claim to end.")
    for claim in report["lost"]:
        say(f"your claim on {claims.subject(claim)} {claim['message']}; read the files again before you go on.")
    return EXIT_STALE if report["lost"] else 0
