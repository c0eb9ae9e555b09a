"""The user's folders that are mounted or remembered, each with its state."""

import os
import shlex
from typing import Final, NamedTuple

from ccsfs.base import health, remembered
from ccsfs.base.linux import mounts
from ccsfs.base.linux.mounts import Mount
from ccsfs.daemon import fusermount

MOUNTED, NOT_MOUNTED, MISSING = "mounted", "not mounted", "missing"
DEAD: Final = "dead"


class Row(NamedTuple):
    folder: str
    mountpoint: str
    state: str
    remembered: bool
    options: list[str]
    detail: str | None = None
    fix: str | None = None


def rows() -> list[Row]:
    entries = {entry.folder: entry for entry in remembered.entries()}
    ours = [mount for mount in mounts.read_table() if mount.is_ccsfs and mount.owner == os.getuid()]
    found = []
    # The first mount of each filesystem: bind mounts come later.
    for mount in {mount.device: mount for mount in reversed(ours)}.values():
        entry = entries.pop(mount.folder, None)
        state, detail, fix = _trouble_of(mount) or (MOUNTED, None, None)
        options = entry.options() if entry else []
        found.append(Row(mount.folder, mount.mountpoint, state, entry is not None, options, detail, fix))
    for folder, entry in entries.items():
        if os.path.isdir(folder):
            state, detail, fix = NOT_MOUNTED, f"{folder} is not mounted, so nothing in it is guarded", entry.command()
        else:
            state, detail = MISSING, f"{folder} is gone; if it has moved, mount it at its new path instead"
            fix = f"ccsfs unmount {shlex.quote(folder)}"
        found.append(Row(folder, entry.mountpoint, state, True, entry.options(), detail, fix))
    return sorted(found, key=lambda row: row.folder)


def _trouble_of(mount: Mount) -> health.Trouble | None:
    trouble = health.trouble_of(mount)
    if trouble is None and fusermount.is_dead(mount):
        return health.Trouble(DEAD, f"the daemon of {mount.mountpoint} is dead", health.mount_command(mount))
    return trouble
