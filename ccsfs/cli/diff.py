"""Prints a patch that `git apply` takes: between two versions of a file, from HEAD to one agent's work, or of all
that has changed since some time."""

import argparse
import json
from typing import Any

from ccsfs.base.errors import EXIT_FAILED, EXIT_MISUSE, UserError
from ccsfs.base.text import say
from ccsfs.cli.support import history
from ccsfs.cli.support.output import write_content
from ccsfs.protocol.text import patch_stat


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="PATH[@A]", nargs="?", help="from this version; without one, the last change")
    parser.add_argument("new", metavar="PATH[@B]", nargs="?", help="to this version; without it, to the present")
    history.add_filter(parser).add_argument("--mine", action="store_true", help="your own work")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--stat", action="store_true", help="print only how many lines of each file have changed")
    form.add_argument("--json", action="store_true", help="print the patch of each file as JSON")


def run(arguments: argparse.Namespace) -> int:
    report = _ask(arguments)
    if arguments.json:
        print(json.dumps(report))
    else:
        text = patch_stat.render(report["patches"]) if arguments.stat else "".join(report["patches"])
        write_content(text, pages=True, highlights=True)
        for remark in report["entangled"] + report["lost"] + report.get("withheld", []):
            say(f"{remark['path']} {remark['text']}.")
    return EXIT_FAILED if report["lost"] else 0


def _ask(arguments: argparse.Namespace) -> Any:
    selected = history.filter_of(arguments) | ({"mine": "true"} if arguments.mine else {})
    if selected and arguments.new is not None:
        raise UserError("with these options, diff takes one file or folder; name a folder above both.", EXIT_MISUSE)
    if selected:
        daemon, path, version = history.locate_version(arguments.old)
        if not version:
            return daemon.get("/changes", path=path, **selected)
    if selected or arguments.old is None:
        raise UserError(
            "give either PATH@VERSION, --agent NAME, --mine, --turn or --since TIME; see `ccsfs diff --help`.",
            EXIT_MISUSE,
        )
    daemon, path, version = history.locate_version(arguments.old)
    other, to_path, to_version = (daemon, "", "") if arguments.new is None else history.locate_version(arguments.new)
    if not daemon.is_same_workspace(other):
        raise UserError("the two paths are in different workspaces; compare what `ccsfs show` prints.", EXIT_MISUSE)
    return daemon.get("/diff", path=path, version=version, to_path=to_path, to_version=to_version)
