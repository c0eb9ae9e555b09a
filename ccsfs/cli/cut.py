"""Lists the guarded files of one moment as PATH@VERSION, which `ccsfs show` takes. Inside `ccsfs txn` that is the
moment at which the transaction began; elsewhere it is now."""

import argparse

from ccsfs.cli.support import progress
from ccsfs.cli.support.output import print_report
from ccsfs.client import connection
from ccsfs.protocol.text import transactions


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", nargs="?", help="only this file or folder")
    parser.add_argument("--json", action="store_true", help="print everything as JSON")


def run(arguments: argparse.Namespace) -> int:
    daemon, path = connection.locate(arguments.path)
    own = daemon.get("/sessions")["own"]
    session = own or daemon.post("/session/begin", read_only=True)["session"]
    try:
        with progress.shown("Listing"):
            report = daemon.ask("POST", "/session/cut", {"session": session, "path": path}, patience=None)
    finally:
        if not own:
            daemon.post("/session/abort", session=session)
    print_report(report, arguments.json, transactions.render_files, pages=True)
    return 0
