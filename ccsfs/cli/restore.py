"""Brings back files and folders. With no version or time: a file's last content before its deletion, or its previous
one; for a folder, what the last `rm`, `git clean` or `git reset` wiped out there. What it replaces stays in history."""

import argparse
import itertools

from ccsfs.base import times
from ccsfs.base.errors import EXIT_FAILED, EXIT_MISUSE, UserError
from ccsfs.cli.support import history, progress
from ccsfs.cli.support.output import print_report
from ccsfs.client.connection import Client
from ccsfs.protocol.encoding import Report
from ccsfs.protocol.text import reverting


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", metavar="PATH[@VERSION]", nargs="+", help="a folder's version is the number of a step")
    parser.add_argument("--at", metavar="TIME", help=f"as it was then: {times.TIMES}")
    parser.add_argument("--dry-run", action="store_true", help="only list what would change")
    parser.add_argument("--json", action="store_true", help="print everything as JSON, a line for each path")


def run(arguments: argparse.Namespace) -> int:
    at = history.seconds(arguments, "at") or None
    targets = list(map(history.locate_version, dict.fromkeys(arguments.paths)))
    _refuse_overlap(targets)

    def restore(daemon: Client, path: str, version: str, dry_run: bool) -> Report:
        request = {"path": path, "version": version or None, "at": at, "dry_run": dry_run}
        with progress.shown("Restoring"):
            report: Report = daemon.ask("POST", "/restore", request, None)
        return report

    if len(targets) > 1 and not arguments.dry_run:
        for target in targets:  # So that one mistyped path changes nothing.
            restore(*target, dry_run=True)
    exit_code = 0
    for target in targets:
        report = restore(*target, dry_run=arguments.dry_run)
        print_report(report, arguments.json, reverting.render_restore)
        exit_code = EXIT_FAILED if report["lost"] else exit_code
    return exit_code


def _refuse_overlap(targets: list[tuple[Client, str, str]]) -> None:
    """The second restore of a file would take back the first."""
    for (one, outer, _), (other, inner, _) in itertools.permutations(targets, 2):
        if (not outer or f"{inner}/".startswith(f"{outer}/")) and one.is_same_workspace(other):
            raise UserError(f"{outer or '.'} already includes {inner or '.'}; name one of them.", EXIT_MISUSE)
