"""Sends the JSON on stdin to an agent's inbox, if it conforms to its type in ccsfs.toml. Prints the conversation.
Inside `ccsfs txn`, the message leaves when the transaction lands."""

import argparse
import os
import sys
from typing import TYPE_CHECKING

from ccsfs.base.errors import EXIT_MISUSE, UserError
from ccsfs.cli.support.output import print_report
from ccsfs.client import connection
from ccsfs.protocol.encoding import pack_content

if TYPE_CHECKING:
    from ccsfs.protocol.inbox import Send, SendReply

_MOST_BYTES = 2 << 20  # Enough for the daemon to see that it is too much.
_HOW = "give its JSON on stdin, as in `echo '{}' | ccsfs send ...`."


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", nargs="?", help="any path in the workspace (default: this folder)")
    parser.add_argument("--to", metavar="NAME", required=True, help="the receiver, which need not be running")
    parser.add_argument("--type", metavar="TYPE@VERSION", required=True, help="one of those under [messages]")
    parser.add_argument("--conversation", metavar="ID", help="the one that it belongs to (default: it begins one)")
    parser.add_argument("--json", action="store_true", help="print the message and its step as JSON")


def run(arguments: argparse.Namespace) -> int:
    if arguments.path and not os.path.lexists(arguments.path):
        raise UserError(f"PATH does not exist, and the body is not an argument; {_HOW}", EXIT_MISUSE)
    daemon, _ = connection.locate(arguments.path)
    if sys.stdin is None or sys.stdin.isatty():
        raise UserError(f"the body is missing; {_HOW}", EXIT_MISUSE)
    if arguments.conversation == "":
        raise UserError("--conversation is empty; give one, or leave it out to begin one.", EXIT_MISUSE)
    request: Send = {"to": arguments.to, "type": arguments.type}
    if arguments.conversation:
        request["conversation"] = arguments.conversation
    body = pack_content(sys.stdin.buffer.read(_MOST_BYTES))
    report: SendReply = daemon.ask("POST", "/send", {**request, **body}, None)
    print_report(report, arguments.json, lambda report: report["message"]["conversation"])
    return 0
