"""Mounting and unmounting, which an ordinary user can only do through fusermount3."""

import os
import socket
import subprocess

from ccsfs.base.errors import UserError
from ccsfs.base.linux.holders import within_time
from ccsfs.base.linux.mounts import DEAD_ERRNOS, Mount, source_name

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


def mount(folder: str, mountpoint: str, allow_other: bool) -> int:
    """Returns the device. Calls on the mount wait until somebody answers its first request."""
    options = ["default_permissions", "subtype=ccsfs", f"fsname={source_name(folder)}", *["allow_other"] * allow_other]
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            complaint = _run(["-o", ",".join(options), "--", mountpoint], theirs.fileno())
        if complaint is not None:
            raise UserError(f"{mountpoint} could not be mounted ({complaint}); `ccsfs doctor` tells what is missing.")
        device = socket.recv_fds(ours, 1, 1)[1][0]
    os.set_inheritable(device, False)
    return device


def unmount(mount: Mount, *, lazily: bool = False) -> None:
    """A lazy unmount succeeds even while the mount is in use. Its users keep the detached mount."""
    if (complaint := _run(["-uz" if lazily else "-u", "--", mount.mountpoint])) is not None:
        kind = Busy if complaint.endswith("busy") else UserError
        raise kind(f"cannot unmount {mount.mountpoint} ({complaint}); run `ccsfs doctor`.")


def _run(arguments: list[str], *line: int) -> str | None:
    """Its complaint, if it fails. It sends the device on `line`."""
    environment = {**os.environ, "LC_ALL": "C", "_FUSE_COMMFD": str(line[0]) if line else ""}
    try:
        result = subprocess.run(
            [PROGRAM, *arguments], capture_output=True, cwd="/", env=environment, pass_fds=line, check=False
        )
    except FileNotFoundError:
        raise UserError(f"{PROGRAM} is not installed; run `sudo apt-get install fuse3`.") from None
    return os.fsdecode(result.stderr).strip() if result.returncode else None
