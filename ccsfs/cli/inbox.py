"""Prints your notices and messages, and clears them. A notice is a line about a file that somebody else has changed
since you read it. Inside `ccsfs txn`, messages are taken only when the transaction lands."""

import argparse
import json
import math
import time
from typing import TYPE_CHECKING

from ccsfs.base import times
from ccsfs.base.errors import EXIT_FAILED, UserError, refuse_missing_path
from ccsfs.cli.support.output import write_exactly
from ccsfs.client import connection

if TYPE_CHECKING:
    from ccsfs.protocol.inbox import InboxReply

_POLL_SECONDS = 0.5


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", nargs="?", help="any path in the workspace (default: this folder)")
    parser.add_argument("--wait", action="store_true", help="block until there is something")
    parser.add_argument("--timeout", metavar="LENGTH", help="wait for so long at most, such as 30s, then exit with 1")
    parser.add_argument("--peek", action="store_true", help="clear nothing")
    parser.add_argument("--limit", metavar="N", help="take at most N messages (default: 50)")
    parser.add_argument("--refusals", action="store_true", help="add your refusals not yet handed over, with diffs")
    parser.add_argument("--json", action="store_true", help="print everything as JSON")


def run(arguments: argparse.Namespace) -> int:
    wait_seconds = math.inf if arguments.wait else 0
    if arguments.timeout is not None:
        wait_seconds = times.length(arguments.timeout)
    daemon, _ = connection.locate(arguments.path)
    refuse_missing_path(arguments.path)
    try:
        question = {"wait": str(wait_seconds), "refusals": arguments.refusals, "limit": arguments.limit}
        patience = connection.PATIENCE_SECONDS + wait_seconds if wait_seconds < 3600 else None
        report: InboxReply = daemon.ask("GET" if arguments.peek else "POST", "/inbox", question, patience)
    except connection.OutOfReach as problem:
        report = _from_file(daemon, problem, arguments, time.monotonic() + wait_seconds)
    try:
        write_exactly(json.dumps(report) + "\n" if arguments.json else report["text"])
    except OSError as problem:
        if arguments.peek or not report["messages"]:
            raise
        raise UserError(
            f"the messages were taken but could not be printed ({problem.strerror}); "
            "`ccsfs log --json .ccsfs/messages` lists their paths, and `ccsfs show PATH@1` prints one."
        ) from None
    return EXIT_FAILED if wait_seconds and not report["text"] else 0


def _from_file(
    daemon: connection.Client, problem: connection.OutOfReach, arguments: argparse.Namespace, until: float
) -> "InboxReply":
    """It polls, because a process that waits in a file operation cannot be interrupted."""
    refusals = "1" * arguments.refusals
    while time.monotonic() < until and not daemon.from_file("inbox", problem, peek="1", refusals=refusals)["text"]:
        time.sleep(min(_POLL_SECONDS, max(0, until - time.monotonic())))
    report: InboxReply = daemon.from_file(
        "inbox", problem, peek="1" * arguments.peek, refusals=refusals, limit=arguments.limit or ""
    )
    return report
