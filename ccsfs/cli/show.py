"""Prints one version of a file: its exact bytes, unless a terminal would obey them. It refreshes no view."""

import argparse
import binascii
import json
import os

from ccsfs.base import times
from ccsfs.base.errors import EXIT_MISUSE, UserError
from ccsfs.cli.support import history
from ccsfs.cli.support.output import write_content
from ccsfs.client import connection
from ccsfs.protocol.encoding import as_text, readable

_NOT_FOUND = 404


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path", metavar="PATH[@VERSION]", help="a number or git's HEAD; without it, the present version"
    )
    parser.add_argument("--at", metavar="TIME", help=f"as it was then: {times.TIMES}")
    parser.add_argument("--json", action="store_true", help="print the facts as JSON, with the content in base64")


def run(arguments: argparse.Namespace) -> int:
    try:
        daemon, path, version = history.locate_version(arguments.path)
    except history.GitRevision as named:
        if arguments.json or arguments.at is not None:
            raise UserError(
                f"{named.revision} goes with neither --at nor --json; leave that out.", EXIT_MISUSE
            ) from None
        text = as_text(_committed(named.path, named.revision))
    else:
        report = daemon.get("/show", path=path, version=version, at=history.seconds(arguments, "at"))
        if arguments.json:
            print(json.dumps(report))
            return 0
        text = as_text(binascii.a2b_base64(report["base64"]))
    if os.isatty(1) and "\0" in readable(text):
        raise UserError(f"{arguments.path} is binary; redirect it to a file or a pipe.")
    write_content(text, pages=True)
    return 0


def _committed(given: str, revision: str) -> bytes:
    from ccsfs.cli.support.git import Git

    daemon, path = history.locate(given)
    try:
        daemon.get("/log", path=path, limit="1")  # It refuses a file that is hidden from the caller.
    except connection.Declined as declined:
        if declined.status != _NOT_FOUND:
            raise
    folder = os.path.dirname(os.path.abspath(given))
    while not os.path.isdir(folder):  # It may have been deleted.
        folder = os.path.dirname(folder)
    return Git(folder).output("cat-file", "blob", f"{revision}:./{os.path.relpath(given, folder)}")
