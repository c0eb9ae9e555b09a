"""Says what this machine lacks for ccsfs, and the command that fixes it. Exits with 1 if there is a problem."""

import argparse
import json

from ccsfs.base.errors import EXIT_FAILED
from ccsfs.base.text import printable
from ccsfs.daemon import doctor


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")


def run(arguments: argparse.Namespace) -> int:
    findings = doctor.examine()
    healthy = all(finding.status != "problem" for finding in findings)
    if arguments.json:
        print(json.dumps({"ok": healthy, "checks": [finding._asdict() for finding in findings]}, indent=2))
    else:
        for check, status, detail, fix in findings:
            print(printable(f"{status:8} {check:12} {detail}"))
            if fix:
                print(printable(f"{'':8} {'fix:':12} {fix}"))
    return 0 if healthy else EXIT_FAILED
