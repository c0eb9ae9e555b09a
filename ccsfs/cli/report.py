"""Writes one HTML file that needs no network: each agent's uncommitted work, a timeline, lineage and figures.

It prints the file's path. The file holds diffs, so only you may read it.
"""

import argparse
import gc
import json
import os
import tempfile
from http import HTTPStatus

from ccsfs.base import times
from ccsfs.base.errors import EXIT_MISUSE, UserError
from ccsfs.base.text import say
from ccsfs.cli.support import history, progress
from ccsfs.cli.support.output import write_exactly
from ccsfs.client import connection
from ccsfs.html_report import page
from ccsfs.html_report.facts import gather
from ccsfs.html_report.run import Scope
from ccsfs.protocol.encoding import as_bytes, as_text
from ccsfs.protocol.work import OverviewReply


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", nargs="?", help="a file or a folder; without it, the whole workspace")
    parser.add_argument("--since", metavar="TIME", help=f"only from then on: {times.TIMES}")
    parser.add_argument("--no-content", action="store_true", help="leave out diffs, messages, prompts and commands")
    output = parser.add_mutually_exclusive_group()
    output.add_argument("-o", "--output", metavar="FILE", help="- is stdout (default: a new temporary file)")
    output.add_argument("--json", action="store_true", help="print the facts as JSON, and write no file")


def run(arguments: argparse.Namespace) -> int:
    since, output = max(0.0, float(history.seconds(arguments, "since") or 0)), arguments.output
    if output is not None and (not os.path.basename(output) or os.path.isdir(output)):
        raise UserError(f"'{output}' is not a file's name; give one such as report.html.", EXIT_MISUSE)
    daemon, path = history.locate(arguments.path)
    with progress.shown("Finding the work"):
        overview = _work(daemon, path, not arguments.no_content)
    store = daemon.get("/store", path=path)
    gc.disable()  # Hardly anything here is garbage, and looking for it is slow.
    scope = Scope(as_bytes(path), store["is_folder"], since, store["as_of"], store["secrets"], store["secret_copies"])
    with progress.shown("Reading the history"):
        facts = {"workspace": store["workspace"]} | gather(store["database"], scope, not arguments.no_content, overview)
    if arguments.json:
        print(json.dumps(facts))
    elif output == "-":
        write_exactly(as_text(page.render(facts)))
    elif output and os.path.exists(output) and not os.path.isfile(output):
        with open(output, "wb") as device:
            device.write(page.render(facts))
    else:
        write_exactly(f"{_save(page.render(facts), output)}\n")
    return 0


def _work(daemon: connection.Client, path: str, with_diffs: bool) -> OverviewReply | None:
    """The rest of the report needs no git."""
    try:
        overview: OverviewReply = daemon.get("/work", path=path, diffs=json.dumps(with_diffs))
    except connection.Declined as declined:
        if declined.status != HTTPStatus.NOT_FOUND:
            say(f"the report lacks the uncommitted work: {declined}")
        return None
    return overview


def _save(data: bytes, output: str | None) -> str:
    """Always a new file, since whoever could read an older one may still have it open."""
    target = output and os.path.realpath(output)
    folder, name = os.path.split(target) if target else (tempfile.gettempdir(), "")
    try:
        fd, path = tempfile.mkstemp(*((".tmp", f".{name[:50]}.") if target else (".html", "ccsfs-report-")), folder)
        try:
            with open(fd, "wb") as file:
                file.write(data)
            if target:
                os.replace(path, target)
        except BaseException:
            os.unlink(path)
            raise
    except OSError as problem:
        raise UserError(f"{output or folder} cannot be written ({problem.strerror}); name another with -o.") from None
    return output or path
