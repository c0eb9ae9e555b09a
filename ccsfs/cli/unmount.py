"""Ends a mount and leaves plain files. It returns when the daemon has saved its state and ended."""

import argparse
import os

from ccsfs.base.errors import refuse_empty_path
from ccsfs.base.text import printable
from ccsfs.daemon import unmount


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="the mountpoint, its backing folder, or anything in either")


def run(arguments: argparse.Namespace) -> int:
    refuse_empty_path(arguments.path)
    mount = unmount.mount_named_by(arguments.path)
    os.chdir("/")  # This process must not be what keeps the mount busy.
    unmount.unmount(mount)
    print(printable(f"Unmounted {mount.mountpoint}; the plain files are in {mount.folder}."))
    return 0
