"""Guards a folder against stale writes, and returns when the mount is ready. It also replaces a dead mount."""

import argparse

from ccsfs.errors import EXIT_MISUSE, UserError
from ccsfs.linux import mounts
from ccsfs.mounting import start


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="the folder that holds the files")
    parser.add_argument(
        "mountpoint", metavar="MOUNTPOINT", nargs="?", help="an empty folder to show them in (default: DIR itself)"
    )
    parser.add_argument("--foreground", action="store_true", help="stay, and log to stderr; Ctrl-C unmounts")
    parser.add_argument("--observe", action="store_true", help="refuse nothing; `ccsfs status` counts the lost updates")
    parser.add_argument("--allow-other", action="store_true", help="let other users in, as file permissions allow")


def run(arguments: argparse.Namespace) -> int:
    # An unset shell variable must not mount the current folder.
    if "" in (arguments.folder, arguments.mountpoint):
        raise UserError("a path is empty; write . for the current folder.", EXIT_MISUSE)
    folder = mounts.real_path(arguments.folder)
    request = start.Request(
        folder, mounts.real_path(arguments.mountpoint or folder), arguments.allow_other, arguments.observe
    )
    return start.in_foreground(request) if arguments.foreground else start.detached(request)
