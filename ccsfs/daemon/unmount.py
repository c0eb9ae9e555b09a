"""Unmounting from outside the daemon, and explaining what keeps a mount busy."""

import contextlib
import os
import select
import shlex
import signal
import time
from collections.abc import Iterator

from ccsfs.base import health
from ccsfs.base.errors import UserError, refuse_missing_path
from ccsfs.base.linux import holders, mounts, syscalls
from ccsfs.base.linux.holders import DevicePath, Hold, Use
from ccsfs.base.linux.mounts import Mount
from ccsfs.daemon import folder_users, fusermount, locks

_BUSY_WAIT_SECONDS = 1.0
_RETRY_SECONDS = 0.05
_END_WAIT_SECONDS = 60


def mount_named_by(path: str) -> Mount:
    """The mount that holds `path`, or else the one whose backing folder does."""
    real = mounts.real_path(path)
    served = (mount for mount in mounts.read_table() if mount.is_ccsfs and mounts.within(real, mount.folder))
    if mount := mounts.find(real) or next(served, None):
        if real not in (mount.mountpoint, mount.folder) and not health.trouble_of(mount):
            refuse_missing_path(path)
        return mount
    raise UserError(f"{real} is not in a ccsfs mount; `ccsfs mounts` lists the ones there are.")


def unmount(mount: Mount) -> None:
    """Returns when the mount is gone and its daemon has saved and ended."""
    if os.getuid() not in (0, mount.owner):
        raise UserError(f"{mount.mountpoint} was mounted by user {mount.owner}; unmount it as that user or as root.")
    if (trouble := health.trouble_of(mount)) and trouble.state == "stopped":
        raise UserError(str(trouble))
    if fusermount.is_dead(mount):
        fusermount.unmount(mount, lazily=True)
        folder_users.warn_of_dead([mount])
        return
    with contextlib.ExitStack() as opened:
        pidfd = None
        if pid := locks.daemon_of(mount.folder):
            with contextlib.suppress(ProcessLookupError):
                pidfd = syscalls.open_pidfd(pid)
                opened.callback(os.close, pidfd)
        _unmount_when_idle(mount)
        if pidfd is not None:
            _await_end(mount, pidfd)


def _unmount_when_idle(mount: Mount) -> None:
    # A process that is just ending, or a call that is just returning, keeps a mount busy for a moment.
    deadline = time.monotonic() + _BUSY_WAIT_SECONDS
    while True:
        try:
            return fusermount.unmount(mount)
        except fusermount.Busy:
            if time.monotonic() > deadline:
                raise UserError(f"{mount.mountpoint} is busy: {_why_busy(mount)}.") from None
            time.sleep(_RETRY_SECONDS)


def _why_busy(mount: Mount) -> str:
    again = f"ccsfs unmount {shlex.quote(mount.mountpoint)}"
    match holders.find([DevicePath(mount.device, "/")]):
        case [Hold(use=Use.CURRENT_FOLDER) as hold] if hold.pid == os.getppid():
            return f"{hold.holder}, which ran this command, stands in it; run `cd / && {again}`"
        case [_, *_] as holds:
            return f"{folder_users.listed(holds)}; move shells out with `cd`, end other programs, then try again"
    if inner := [other.mountpoint for other in mounts.read_table() if other.parent_id == mount.id]:
        return f"something is mounted at {folder_users.listed(inner)}; unmount that first"
    return f"no other process that you can see uses it; `sudo fuser -vm {shlex.quote(mount.mountpoint)}` names the rest"


def _await_end(mount: Mount, pidfd: int) -> None:
    was_told = False
    for _ in range(_END_WAIT_SECONDS):
        if select.select([pidfd], [], [], 1)[0]:
            return
        copies = list(_copies_of(mount))
        if copy := next(filter(None, copies), None):
            raise UserError(f"{mount.mountpoint} is unmounted, but its daemon still serves {copy}.")
        if copies and not was_told:
            was_told = True
            with contextlib.suppress(ProcessLookupError):
                syscalls.send_signal(pidfd, signal.SIGTERM)
    raise UserError(
        f"{mount.mountpoint} is unmounted, but its daemon, process {locks.daemon_of(mount.folder)}, has not ended; "
        "let it finish saving before you mount again."
    )


def _copies_of(mount: Mount) -> Iterator[str | None]:
    """Each bind mount or other mount namespace that keeps the filesystem alive, and how to end that.

    None stands for an idle copy that a sandbox or a browser got with its namespace, and never asked for.
    """
    is_idle = not holders.find([DevicePath(mount.device, "/")])
    for pid in (os.getpid(), *holders.pids()):
        with contextlib.suppress(OSError):
            table = mounts.read_table(pid)
            for other in (one for one in table if (one.device, one.source) == (mount.device, mount.source)):
                if pid == os.getpid():
                    yield f"a bind mount; run `ccsfs unmount {shlex.quote(other.mountpoint)}` too"
                elif is_idle and (other.root, other.mountpoint) == (mount.root, mount.mountpoint):
                    yield None
                else:
                    yield f"the mount namespace of {holders.program_of(pid)}:{pid}; end that process too"
