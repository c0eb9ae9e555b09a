"""Replaces a mount's daemon with one that runs this ccsfs, as after an upgrade. Calls wait, and none fails."""

import argparse
import os

from ccsfs.base.errors import EXIT_FAILED, UserError, refuse_empty_path
from ccsfs.base.linux import mounts
from ccsfs.base.text import printable, say
from ccsfs.daemon import restart, unmount


def configure(parser: argparse.ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group()
    which.add_argument("path", metavar="PATH", nargs="?", default=".", help="anything in the workspace (default: .)")
    which.add_argument("--all", action="store_true", help="every mount of yours")


def run(arguments: argparse.Namespace) -> int:
    refuse_empty_path(arguments.path)
    if arguments.all:
        own = (one for one in mounts.read_table() if one.is_ccsfs and one.owner == os.getuid() and one.root == "/")
        chosen = list({one.device: one for one in own}.values())
    else:
        chosen = [unmount.mount_named_by(arguments.path)]
    exit_code = 0
    for mount in chosen:
        try:
            pid = restart.restart(mount)
        except UserError as problem:
            say(str(problem))
            exit_code = EXIT_FAILED
        else:
            print(printable(f"Restarted the daemon of {mount.mountpoint}; it is process {pid} now."), flush=True)
    return exit_code
