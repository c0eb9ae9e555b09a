"""Lists your folders that are mounted, or are remembered because no `ccsfs unmount` followed, each with its state."""

import argparse
import json

from ccsfs.base.text import printable
from ccsfs.daemon import login, mount_list


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print everything as JSON")


def run(arguments: argparse.Namespace) -> int:
    rows = mount_list.rows()
    if arguments.json:
        print(json.dumps({"mounts": [row._asdict() for row in rows], "at_login": login.is_enabled()}))
        return 0
    width = max((len(row.state) for row in rows), default=0)
    for row in rows:
        where = [f"at {row.mountpoint}"] * (row.mountpoint != row.folder)
        print(printable("  ".join([f"{row.state:{width}}", row.folder, *where, *row.options])))
        if row.fix:
            print(printable(f"{'fix:':>{width}}  {row.fix}"))
    if not rows:
        print("Nothing is mounted or remembered; `ccsfs mount DIR` guards a folder.")
    return 0
