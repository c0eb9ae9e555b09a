"""Explains your last refusal: who changed what and when, the diff, and what to do next. It refreshes no view."""

import argparse

from ccsfs.base import TYPE_CHECKING
from ccsfs.base.errors import UserError, refuse_missing_path
from ccsfs.cli.support.output import print_report, write_content
from ccsfs.client import connection
from ccsfs.protocol import advice
from ccsfs.protocol.text import why

if TYPE_CHECKING:
    from ccsfs.protocol.why import WhyReply


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", nargs="?", help="a file or a folder to keep to")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print everything as JSON")
    form.add_argument("--draft", action="store_true", help="print only the bytes of your last refused save")


def run(arguments: argparse.Namespace) -> int:
    daemon, path = connection.locate(arguments.path)
    report: WhyReply = daemon.report("why", path=path)
    if not (report["refusal"] or report["replacements"]):
        refuse_missing_path(arguments.path)
    if not arguments.draft:
        print_report(report, arguments.json, lambda report: why.render(report, advice.standing_in()))
    elif draft := report["draft"]:
        if draft["text"] is None:
            raise UserError("the draft is of a secret; to print it, name its file, as in `ccsfs why --draft .env`.")
        write_content(draft["text"])
    else:
        raise UserError("there is no draft to show; `ccsfs why` tells what was refused.")
    return 0
