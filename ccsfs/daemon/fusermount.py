"""Mounting and unmounting, which an ordinary user can only do through fusermount3."""

import contextlib
import os
import socket
import subprocess
import tempfile

from ccsfs.base.errors import UserError
from ccsfs.base.linux.holders import within_time
from ccsfs.base.linux.mounts import DEAD_ERRNOS, Mount, source_name
from ccsfs.daemon import mount_denials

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
    if isinstance(outcome := _mount(mountpoint, options), int):
        return outcome
    if reason := mount_denials.explain(outcome, mountpoint):
        raise UserError(f"{mountpoint} could not be mounted, since {reason[0]}; to fix it: {reason[1]}")
    raise UserError(f"{mountpoint} could not be mounted ({outcome}); `ccsfs doctor` tells what is missing.")


def try_in(folder: str) -> str | None:
    """Mounts an empty folder in it for a moment. Returns the complaint, if that fails."""
    mountpoint = tempfile.mkdtemp(prefix=".ccsfs-doctor-", dir=folder)
    try:
        if isinstance(outcome := _mount(mountpoint, ["default_permissions", "subtype=ccsfs-doctor"]), str):
            return outcome
        os.close(outcome)
        return _run(["-uz", "--", mountpoint])
    finally:
        with contextlib.suppress(OSError):
            os.rmdir(mountpoint)


def _mount(mountpoint: str, options: list[str]) -> int | str:
    """The device, or else the complaint."""
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            complaint = _run(["-o", ",".join(options), "--", mountpoint], theirs.fileno())
        if complaint is not None:
            return complaint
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
