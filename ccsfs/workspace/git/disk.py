"""Reads git's own files by absolute path, inside the workspace or outside, without ever entering the mount.

A path under the workspace goes through its backing folder. Any other is opened with symlinks forbidden, so it cannot
lead back in. Where symlinks are to be followed, `resolve` follows them one at a time under the same rule.
"""

import os
from collections.abc import Callable
from typing import TypeVar

from ccsfs.workspace.backing import Backing, read_range, stamp

T = TypeVar("T")

_MOST_SYMLINKS = 40
_MOST_BYTES = 4 << 20


class Disk:
    def __init__(self, backing: Backing, mountpoint: str | None) -> None:
        self.root = os.fsencode(backing.folder)
        self._mountpoint = os.fsencode(mountpoint) if mountpoint else self.root
        self._backing = backing
        self._outside = Backing("/")

    def absolute(self, path: bytes) -> bytes:
        return self.root + b"/" + path if path else self.root

    def within(self, path: bytes) -> bytes | None:
        """The name that an absolute path has in the workspace, if it lies there."""
        for root in (self._mountpoint, self.root):
            if path == root or path.startswith(root + b"/"):
                return path[len(root) + 1 :]
        return None

    def folder_of(self, pid: int) -> bytes | None:
        """The process's current folder, if that can be told and lies in the workspace."""
        try:
            return self.within(os.readlink(b"/proc/%d/cwd" % pid))
        except OSError:
            return None

    def open(self, path: bytes, flags: int = os.O_PATH) -> int:
        inner = self.within(path)
        return self._outside.open(path[1:], flags) if inner is None else self._backing.open(inner, flags)

    def resolve(self, path: bytes) -> bytes:
        """The same place, named with no symlink and no `..`."""
        resolved, links = b"", 0
        names = path.split(b"/")[::-1]
        while names:
            name = names.pop()
            if name == b"..":
                resolved = resolved.rpartition(b"/")[0]
            elif name not in (b"", b"."):
                target = self._using(resolved + b"/" + name, lambda fd: os.readlink(b"", dir_fd=fd))
                if target is None or (links := links + 1) > _MOST_SYMLINKS:
                    resolved += b"/" + name
                else:
                    names += target.split(b"/")[::-1]
                    resolved = b"" if target.startswith(b"/") else resolved
        return resolved

    def follow(self, folder: bytes, pointer: bytes) -> bytes:
        """Where a path leads that a file in `folder` holds."""
        return self.resolve(os.path.join(folder + b"/", pointer.rstrip(b"\r\n").partition(b"\0")[0]))

    def status(self, path: bytes) -> os.stat_result | None:
        return self._using(path, os.fstat)

    def stamp(self, path: bytes) -> int | None:
        status = self.status(path)
        return stamp(status) if status else None

    def read(self, path: bytes) -> bytes:
        """A small file's content. One that is missing, unreadable, a symlink or huge counts as empty."""
        return self._using(path, _read_small, os.O_RDONLY | os.O_NONBLOCK) or b""

    def names(self, folder: bytes) -> list[bytes]:
        return [os.fsencode(name) for name in self._using(folder, os.listdir, os.O_RDONLY | os.O_DIRECTORY) or ()]

    def _using(self, path: bytes, action: Callable[[int], T], flags: int = os.O_PATH) -> T | None:
        inner = self.within(path)
        try:
            if inner is None:
                return self._outside.using(path[1:], action, flags)
            return self._backing.using(inner, action, flags)
        except OSError:
            return None


def _read_small(fd: int) -> bytes:
    size = os.fstat(fd).st_size
    return read_range(fd, 0, size) if size <= _MOST_BYTES else b""
