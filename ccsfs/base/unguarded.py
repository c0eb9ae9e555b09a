"""Finds out whether this process works in a workspace's plain folder: underneath its mount, or while it has none."""

import contextlib
import os

from ccsfs.base import TYPE_CHECKING, state_paths
from ccsfs.base.linux import mounts

if TYPE_CHECKING:
    from ccsfs.base.remembered import Remembered


def current_folder() -> str:
    """The shell's idea of it, where the kernel has no path for it: in a mount that has been cleared."""
    try:
        return os.getcwd()
    except OSError:
        return os.environ.get("PWD", "")


def check() -> tuple[str, str] | None:
    """What is wrong, and the command that mends it. This asks nothing of any daemon."""
    try:
        table, folder = mounts.read_table(), current_folder()
        ours = [mount for mount in table if mount.is_ccsfs]
        holding = [one for one in ours if mounts.within(folder, one.mountpoint) or mounts.within(folder, one.folder)]
        if not holding or (own_id := mounts.current_folder()[1]) in {mount.id for mount in ours}:
            return None
    except OSError:
        return None
    reached = mounts.mount_of(folder, table)
    if reached and reached.is_ccsfs:
        if own_id not in {mount.id for mount in table}:
            return f"this process stands in an earlier mount of {reached.mountpoint}, which has ended", 'cd "$PWD"'
        return (
            f"this process stands underneath the mount of {reached.mountpoint}, where nothing is guarded",
            'cd "$PWD"',
        )
    for mount in holding:
        if (
            mount.root == "/"
            and not mounts.within(folder, mount.mountpoint)
            and not state_paths.is_hidden(mount.mountpoint)
        ):
            import shlex

            guarded = mount.mountpoint + folder[len(mount.folder) :]
            return (
                f"this process stands in the plain folder {mount.folder}, where nothing is guarded",
                f"cd {shlex.quote(guarded)}",
            )
    return None


def warning() -> str | None:
    found = check()
    return found and f"{found[0]}; run `{found[1]}` in the shell, and restart programs that it started."


def unmounted_folder(real: str) -> "Remembered | None":
    """The remembered folder that holds a path, if that is not mounted. It may have been moved since."""
    if (mount := mounts.mount_of(real, mounts.read_table())) and mount.is_ccsfs:
        return None
    from ccsfs.base import remembered

    off = [entry for entry in remembered.entries() if not entry.is_mounted()]
    if not off:
        return None
    inodes, above = {entry.identity.partition(":")[0] for entry in off if entry.identity}, real
    while above.strip("/") and not any(entry.folder == above for entry in off):
        with contextlib.suppress(OSError):
            if str(os.lstat(above).st_ino) in inodes:
                from ccsfs.base import moved_folders

                moved_folders.follow(above)
        above = os.path.dirname(above)
    entry = remembered.holding(real)
    return entry if entry and not entry.is_mounted() else None
