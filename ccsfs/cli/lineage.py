"""Shows what a version was made from: who wrote it, from which versions and messages, under which spec, and why."""

import argparse
from typing import TYPE_CHECKING

from ccsfs.base.errors import EXIT_MISUSE, UserError
from ccsfs.cli.support import history
from ccsfs.cli.support.output import print_report, write_content
from ccsfs.protocol.encoding import as_text, unpack_content
from ccsfs.protocol.text import graphs, lineage

if TYPE_CHECKING:
    from ccsfs.protocol.lineage import LineageReply

_FORMATS = {"tree": lineage.render, "dot": graphs.dot, "mermaid": graphs.mermaid, "prov": graphs.prov}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH[@VERSION]", help="without a version, the present one")
    parser.add_argument("--forward", action="store_true", help="show what was built on it; without a version, on any")
    parser.add_argument("--depth", metavar="STEPS", default="10", help="up to 100 (default: %(default)s)")
    parser.add_argument(
        "-n", "--limit", metavar="N", default="200", help="how many versions, up to 10000 (default: %(default)s)"
    )
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--format", choices=_FORMATS, default="tree", help="prov is W3C PROV-JSON (default: tree)")
    output.add_argument("--json", action="store_true", help="print everything as JSON")
    output.add_argument("--spec", action="store_true", help="print the content of the spec that governed it")


def run(arguments: argparse.Namespace) -> int:
    if arguments.spec and arguments.forward:
        raise UserError("--spec is about one version; leave out --forward.", EXIT_MISUSE)
    daemon, path, version = history.locate_version(arguments.path)
    query = {"forward": str(int(arguments.forward)), "depth": arguments.depth, "limit": arguments.limit}
    report: LineageReply = daemon.get("/lineage", path=path, version=version, **query)
    if not arguments.spec:
        print_report(report, arguments.json, _FORMATS[arguments.format], pages=True)
        return 0
    root = report["versions"][0]
    if root["spec"] is None:
        raise UserError(f"{root['id']} was made under no spec; `ccsfs run --spec FILE` gives a command one.")
    text = as_text(unpack_content(daemon.get("/spec", digest=root["spec"]["digest"])))
    write_content(text)
    return 0
