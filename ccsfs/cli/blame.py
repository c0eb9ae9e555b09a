"""Prints a file with the owner of each line that no commit holds."""

import argparse
import json
from typing import TYPE_CHECKING

from ccsfs.base.errors import refuse_missing_path
from ccsfs.cli.support.output import print_report
from ccsfs.client import connection
from ccsfs.protocol.text import work

if TYPE_CHECKING:
    from ccsfs.protocol.work import BlameReply


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a text file in a git repository")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print every line as JSON")
    form.add_argument("--agent-trace", action="store_true", help="print a record in the Agent Trace format")


def run(arguments: argparse.Namespace) -> int:
    daemon, path = connection.locate(arguments.path)
    refuse_missing_path(arguments.path)
    report: BlameReply = daemon.get("/blame", path=path)
    if arguments.agent_trace:
        from ccsfs.protocol.text import agent_trace

        print(json.dumps(agent_trace.record(report)))
    else:
        print_report(report, arguments.json, work.render_blame, pages=True)
    return 0
