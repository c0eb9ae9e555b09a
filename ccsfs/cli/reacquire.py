"""Prints what changed in each file since you read it, and makes your view fresh, so that your next save passes."""

import argparse
import json
from typing import TYPE_CHECKING

from ccsfs.base.errors import EXIT_STALE, UserError
from ccsfs.base.text import say
from ccsfs.cli.support.output import write_content, write_exactly
from ccsfs.client import connection
from ccsfs.protocol.text import reacquire

if TYPE_CHECKING:
    from ccsfs.protocol.files import Confirm, ReacquireReply


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", metavar="PATH", nargs="+", help="a file that you want to write")
    parser.add_argument("--json", action="store_true", help="print the changes as JSON")


def run(arguments: argparse.Namespace) -> int:
    shown: list[tuple[connection.Client, ReacquireReply]] = []
    failures: list[tuple[str, UserError]] = []
    for given in dict.fromkeys(arguments.paths):
        try:
            daemon, path = connection.locate(given)
            shown.append((daemon, daemon.get("/reacquire", path=path or ".")))
        except connection.OutOfReach as problem:
            failures.append((given, UserError(f"{problem} Or just read the file again.")))
        except UserError as problem:
            failures.append((given, problem))
    if arguments.json:
        errors = [{"path": given, "error": str(problem)} for given, problem in failures]
        write_exactly(json.dumps({"files": [file for _, file in shown], "errors": errors}) + "\n")
    for daemon, file in shown:
        if not arguments.json:
            write_content(reacquire.render(file), highlights=file["kind"] == "diff")
        try:
            if file["digest"] is not None:
                request: Confirm = {"path": file["path"], "digest": file["digest"]}
                daemon.ask("POST", "/reacquire", request)
        except UserError as problem:
            failures.append((file["path"], problem))
    for sentence in dict.fromkeys(str(problem) for _, problem in failures):
        say(sentence)
    # To try again is the remedy only if nothing else went wrong.
    return min((problem.exit_code for _, problem in failures), key=lambda code: code == EXIT_STALE, default=0)
