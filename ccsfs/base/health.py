"""What is wrong with a mount's daemon, as /proc tells it. Any call on the mount itself might wait for that daemon."""

import os
import shlex
from typing import Literal, NamedTuple

from ccsfs.base import state_paths
from ccsfs.base.linux import holders, proc
from ccsfs.base.linux.mounts import Mount

_DELETED = " (deleted)"


class Trouble(NamedTuple):
    state: Literal["dead", "stopped", "state lost"]
    detail: str
    fix: str

    def __str__(self) -> str:
        return f"{self.detail}; run `{self.fix}`."


def trouble_of(mount: Mount) -> Trouble | None:
    """None also if the daemon is not visible from here."""
    name = os.path.basename(state_paths.state_folder(mount.folder))
    for pid in holders.of_locks("POSIX"):  # SQLite holds one for as long as the database is open.
        paths = {path for path, _ in holders.open_files(pid) if f"/{name}/{state_paths.DATABASE}" in path}
        if not any(f"/{state_paths.DATABASE}-redo" in path for path in paths):  # `report` only reads the database.
            continue
        if proc.state(pid) == b"T":
            detail = f"the daemon of {mount.mountpoint} is stopped, so every call in the folder waits"
            return Trouble("stopped", detail, f"kill -CONT {pid}")
        if any(path.endswith(state_paths.DATABASE + _DELETED) for path in paths):
            unmount = f"cd / && ccsfs unmount {shlex.quote(mount.mountpoint)}"
            detail = f"the state of {mount.mountpoint} was deleted, so its history is lost and no new one is kept"
            return Trouble("state lost", detail, f"{unmount} && {mount_command(mount)}")
    return None


def mount_command(mount: Mount) -> str:
    """With the options that it had, if they are remembered."""
    from ccsfs.base import remembered

    known = (one for one in remembered.entries() if one.folder == mount.folder)
    return next(known, remembered.Remembered(folder=mount.folder, mountpoint=mount.mountpoint)).command()
