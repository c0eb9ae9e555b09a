"""Unmounting, which an ordinary user can only do through fusermount3."""

import os
import subprocess

from ccsfs.base.errors import UserError
from ccsfs.base.linux.holders import within_time
from ccsfs.base.linux.mounts import DEAD_ERRNOS, Mount

PROGRAM = "fusermount3"


class Busy(UserError):
    """Something still uses the mount."""


def is_dead(mount: Mount) -> bool:
    """Whether its daemon is gone. One that is only stopped or slow is alive."""

    def ask() -> bool:
        try:
            os.statvfs(mount.mountpoint)  # Unlike stat(), this is never answered from the kernel's cache.
        except OSError as problem:
            return problem.errno in DEAD_ERRNOS
        return False

    return bool(within_time(ask))


def unmount(mount: Mount, *, lazily: bool = False) -> None:
    """A lazy unmount succeeds even while the mount is in use. Its users keep the detached mount."""
    command = [PROGRAM, "-uz" if lazily else "-u", "--", mount.mountpoint]
    try:
        result = subprocess.run(command, capture_output=True, cwd="/", env={**os.environ, "LC_ALL": "C"}, check=False)
    except FileNotFoundError:
        raise UserError(f"{PROGRAM} is not installed; run `sudo apt-get install fuse3`.") from None
    if result.returncode != 0:
        complaint = os.fsdecode(result.stderr).strip()
        kind = Busy if complaint.endswith("busy") else UserError
        raise kind(f"cannot unmount {mount.mountpoint} ({complaint}); run `ccsfs doctor`.")
