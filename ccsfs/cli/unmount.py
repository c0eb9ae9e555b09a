"""Ends a mount and leaves plain files. It returns when the daemon has saved its state and ended.

The folder is no longer remembered, also if it was not mounted just now.
"""

import argparse
import os

from ccsfs.base import remembered, state_paths
from ccsfs.base.errors import NoSuchPath, UserError, refuse_empty_path, refuse_missing_path
from ccsfs.base.linux import mounts
from ccsfs.base.text import printable, say
from ccsfs.daemon import unmount


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="the mountpoint, its backing folder, or anything in either")


def run(arguments: argparse.Namespace) -> int:
    refuse_empty_path(arguments.path)
    try:
        mount = unmount.mount_named_by(arguments.path)
    except NoSuchPath:
        raise
    except UserError:
        if (entry := remembered.holding(real := mounts.real_path(arguments.path))) is None:
            raise
        if real not in (entry.folder, entry.mountpoint):
            refuse_missing_path(entry.plain_path(real))
        remembered.forget(entry.folder)
        _recover(entry.folder)
        print(printable(f"{entry.folder} was not mounted, and is no longer remembered."))
        return 0
    os.chdir("/")  # This process must not be what keeps the mount busy.
    entry = remembered.forget(mount.folder)  # First, or a hook could mount it again in between.
    try:
        unmount.unmount(mount)
    finally:
        if entry and any(one.is_ccsfs and one.mountpoint == entry.mountpoint for one in mounts.read_table()):
            remembered.add(entry)
    _recover(mount.folder)
    print(printable(f"Unmounted {mount.mountpoint}; the plain files are in {mount.folder}."))
    return 0


def _recover(folder: str) -> None:
    """A daemon that has died may have left a commit in part. Only a store that was closed has no write-ahead log."""
    if os.path.exists(os.path.join(state_paths.state_folder(folder), f"{state_paths.DATABASE}-wal")):
        from ccsfs.daemon import unmounted  # It takes long to import.

        try:
            unmounted.finish_writes(folder)
        except (OSError, UserError) as problem:
            say(f"what the daemon was writing at its death may be unfinished: {problem}")
