"""Finds the file in which a program collects a command's output, as Claude Code does for its shell tool.

Any other file on a stderr may hold data. A capture is told from those by all of this:

- The program is no shell, so the command line did not name the file.
- The program holds the file open, and not as its own stdout or stderr.
- Its child has the file as both stdout and stderr, only to append. A shell may have put those aside for a redirection.
- The file is on a local filesystem, and in no workspace.

Only /proc is asked until then, since a call on the file itself could lead into the mount.
"""

import contextlib
import os
import stat
from collections.abc import Set
from typing import Final, NamedTuple

from ccsfs.base.linux import mounts, proc

_LOCAL_FILESYSTEMS: Final = frozenset(
    ["bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"]
)
_OUTPUTS: Final = (1, 2)
_FIRST_SAVED_FD: Final = 10  # From here on, a shell keeps what a redirection has replaced.
_MOST_ANCESTORS: Final = 32


class _File(NamedTuple):
    path: str
    mount_id: int


class _Descriptor(NamedTuple):
    file: _File
    flags: int


def open_capture(pid: int, shells: Set[str]) -> int | None:
    """A descriptor that appends to the capture of the command that `pid` is part of. May raise `OSError`."""
    for _ in range(_MOST_ANCESTORS):
        parent = proc.stat(pid).parent
        if not parent:
            break
        if not _is_shell(parent, shells):
            if found := _handed_down(parent, pid, _is_shell(pid, shells)):
                return _reopen(pid, *found)
            if proc.link(parent, 2) != proc.link(pid, 2):
                break  # That program keeps its child's complaints to itself.
        pid = parent
    return None


def _is_shell(pid: int, shells: Set[str]) -> bool:
    """A script goes by its own name, and is known by its interpreter."""
    names = os.fsdecode(proc.stat(pid).program), os.path.basename(os.readlink(f"/proc/{pid}/exe"))
    return not shells.isdisjoint(names)


def _handed_down(parent: int, child: int, is_shell: bool) -> tuple[int, _File] | None:
    outputs = [
        (fd, one.file)
        for fd, one in _descriptors(child).items()
        if one.flags & (os.O_ACCMODE | os.O_APPEND) == os.O_WRONLY | os.O_APPEND
        and (fd in _OUTPUTS or (is_shell and fd >= _FIRST_SAVED_FD and one.flags & os.O_CLOEXEC))
    ]
    files = [file for _, file in outputs]
    for fd, file in outputs:
        if files.count(file) >= len(_OUTPUTS):
            held = {number for number, one in _descriptors(parent).items() if one.file == file}
            if held and held.isdisjoint(_OUTPUTS) and _is_outside_workspaces(file, parent):
                return fd, file
    return None


def _is_outside_workspaces(file: _File, holder: int) -> bool:
    table = mounts.read_table(holder)
    if not any(mount.id == file.mount_id and mount.type in _LOCAL_FILESYSTEMS for mount in table):
        return False
    return not any(mount.is_ccsfs and mounts.within(file.path, mount.folder) for mount in table + mounts.read_table())


def _reopen(pid: int, fd: int, file: _File) -> int | None:
    """The process may have put another file on that descriptor by now."""
    pinned = os.open(f"/proc/{pid}/fd/{fd}", os.O_PATH)
    try:
        found = _descriptor(os.getpid(), pinned)
        if found and found.file == file and stat.S_ISREG(os.fstat(pinned).st_mode):
            return os.open(f"/proc/self/fd/{pinned}", os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK)
        return None
    finally:
        os.close(pinned)


def _descriptors(pid: int) -> dict[int, _Descriptor]:
    return {fd: found for fd in map(int, os.listdir(f"/proc/{pid}/fd")) if (found := _descriptor(pid, fd))}


def _descriptor(pid: int, fd: int) -> _Descriptor | None:
    """None for one that has no path, such as a pipe, or that has just been closed."""
    if (path := proc.link(pid, fd)).startswith("/"):
        with contextlib.suppress(OSError):
            info = proc.read(f"/proc/{pid}/fdinfo/{fd}")
            return _Descriptor(_File(path, proc.field(info, b"\nmnt_id:")), proc.field(info, b"\nflags:", 8))
    return None
