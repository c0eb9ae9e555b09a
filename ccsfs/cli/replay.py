"""Goes through the workspace's journal, step by step, as `ccsfs log` numbers them."""

import argparse

from ccsfs.base.errors import EXIT_FAILED, EXIT_MISUSE, UserError, refuse_missing_path
from ccsfs.cli.support import progress
from ccsfs.cli.support.export import export
from ccsfs.cli.support.output import print_report
from ccsfs.cli.support.parser import whole
from ccsfs.client import connection
from ccsfs.protocol.text import replay


def configure(parser: argparse.ArgumentParser) -> None:
    task = parser.add_mutually_exclusive_group(required=True)
    task.add_argument(
        "--check", action="store_true", help="verify the invariants; name the first step that breaks one, and exit 1"
    )
    task.add_argument(
        "--to", metavar="STEP", type=whole, help="write the guarded files and pending messages of then into DIR"
    )
    where = "with --check, any path in the workspace; with --to, a new or empty folder"
    parser.add_argument("path", metavar="PATH|DIR", nargs="?", help=where)
    source = "any path in the workspace (default: the current folder)"
    parser.add_argument("--from", dest="source", metavar="PATH", help=source)
    parser.add_argument("--json", action="store_true", help="print everything as JSON")


def run(arguments: argparse.Namespace) -> int:
    refuse_missing_path(arguments.source)
    if arguments.to is not None:
        return _export(arguments)
    refuse_missing_path(arguments.path)
    daemon, _ = connection.locate(arguments.source if arguments.path is None else arguments.path)
    with progress.shown("Checking"):
        report = daemon.ask("GET", "/check", patience=None)
    print_report(report, arguments.json, replay.render_check)
    return EXIT_FAILED if report["violation"] else 0


def _export(arguments: argparse.Namespace) -> int:
    if not arguments.path:
        raise UserError("there is no folder to write to; name one, as in `ccsfs replay --to 12 ../then`.", EXIT_MISUSE)
    with progress.shown("Writing"):
        report = export(connection.locate(arguments.source)[0], arguments.to, arguments.path)
    print_report(report, arguments.json, replay.render_export)
    return EXIT_FAILED if report["unknown"] else 0
