"""Prints one version of a file: its exact bytes, unless a terminal would obey them. It refreshes no view."""

import argparse
import binascii
import json
import os

from ccsfs.base.errors import UserError
from ccsfs.cli.support import history
from ccsfs.cli.support.output import write_content
from ccsfs.protocol.encoding import as_text


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH[@VERSION]", help="without a version, the present one")
    parser.add_argument("--json", action="store_true", help="print the facts as JSON, with the content in base64")


def run(arguments: argparse.Namespace) -> int:
    daemon, path, version = history.locate_version(arguments.path)
    report = daemon.get("/show", path=path, version=version)
    if arguments.json:
        print(json.dumps(report))
        return 0
    text = as_text(binascii.a2b_base64(report["base64"]))
    if os.isatty(1) and "\0" in text:
        raise UserError(f"{path}@{report['version']} is binary; redirect it to a file or a pipe.")
    write_content(text, hide_cr=True)
    return 0
