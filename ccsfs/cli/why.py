"""Explains your last refusal: who changed what and when, the diff, and what to do next. It refreshes no view."""

import argparse
import json
import os

from ccsfs.base.errors import UserError
from ccsfs.base.text import printable
from ccsfs.cli.support.output import write_exactly
from ccsfs.client import connection
from ccsfs.protocol import advice
from ccsfs.protocol.text import why


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", nargs="?", help="a file or a folder to keep to")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print everything as JSON")
    form.add_argument("--draft", action="store_true", help="print only the bytes of the refused save that had arrived")


def run(arguments: argparse.Namespace) -> int:
    daemon, path = connection.locate(arguments.path)
    report = daemon.report("why", path=path)
    if not arguments.draft:
        print(json.dumps(report) if arguments.json else why.render(report, advice.standing_in()).removesuffix("\n"))
    elif report["refusal"] and (draft := report["refusal"]["draft"]):
        write_exactly(printable(draft["text"], keep="\n\t") if os.isatty(1) else draft["text"])
    else:
        raise UserError("there is no draft to show; `ccsfs why` tells what was refused.")
    return 0
