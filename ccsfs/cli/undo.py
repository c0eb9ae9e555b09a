"""Takes out one agent's changes and keeps everyone else's, also within one file. On a conflict it changes nothing."""

import argparse

from ccsfs.base.errors import EXIT_FAILED, EXIT_MISUSE, EXIT_STALE, UserError
from ccsfs.cli.support import history, progress, work
from ccsfs.cli.support.output import print_report
from ccsfs.protocol.text import reverting


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", metavar="PATH", nargs="*", help="only the changes in these files and folders")
    history.add_filter(parser)
    parser.add_argument(
        "--except",
        dest="spared",
        metavar="PATH",
        action="append",
        default=[],
        help="a changed file or folder to leave as it is; may be repeated",
    )
    parser.add_argument("--dry-run", action="store_true", help="only list what would change")
    parser.add_argument("--json", action="store_true", help="print everything as JSON")


def run(arguments: argparse.Namespace) -> int:
    selected = history.filter_of(arguments)
    if not selected.keys() - {"since"}:
        raise UserError("what to undo is not said; give --agent NAME, --turn or --step NUMBER.", EXIT_MISUSE)
    daemon = history.locate(None)[0]
    paths = {"paths": work.paths_in(daemon, arguments.paths), "except": work.paths_in(daemon, arguments.spared)}
    with progress.shown("Undoing"):
        report = daemon.ask("POST", "/undo", {"dry_run": arguments.dry_run, **selected, **paths}, None)
    print_report(report, arguments.json, reverting.render_undo)
    if report["conflicts"]:
        remedy = "undo the later changes first, or leave those files out with --except PATH"
        raise UserError(f"nothing was changed; {remedy}.", EXIT_STALE)
    return EXIT_FAILED if report["lost"] else 0
