"""What one command has changed of git's own files (the index, HEAD, the refs), so that it can be taken back."""

import contextlib
import os
import re
import stat
from typing import Final, NamedTuple

from ccsfs.workspace.backing import Backing
from ccsfs.workspace.overwrite import write_whole

MOST_BYTES: Final = 256 << 20

_IN_GIT_FOLDER = re.compile(rb"(?:^|/)\.(?:git|jj)(?:/|$)")
# Objects are only ever added, and a lock is gone when its command ends.
_NO_RECORD = re.compile(rb"\.lock$|/(?:objects|lfs)(?:/|$)|\.jj/repo/(?:store|op_store|index)/")
_REF = re.compile(rb"/(?:HEAD|packed-refs|tables\.list)$|(?<!/logs)/refs/")


def is_in_git_folder(path: bytes) -> bool:
    return (b".git" in path or b".jj" in path) and _IN_GIT_FOLDER.search(path) is not None


def work_tree_of(path: bytes) -> bytes:
    """The folder that holds the git folder which `path` is, or is in."""
    return _IN_GIT_FOLDER.split(path, maxsplit=1)[0]


def is_record(path: bytes) -> bool:
    """Of a path in a git folder."""
    return _NO_RECORD.search(path) is None


class Before(NamedTuple):
    status: os.stat_result
    data: bytes = b""


class Records:
    def __init__(self, backing: Backing) -> None:
        self.before: dict[bytes, Before | None] = {}
        self.locks: list[bytes] = []  # Those that it has made.
        self._backing = backing
        self._bytes = 0

    def keep(self, path: bytes) -> bool:
        """Call this before the command changes the path. Returns whether that can be taken back."""
        if path in self.before:
            return True
        status = self._backing.probe(path)
        if status is None or stat.S_ISDIR(status.st_mode):
            self.before[path] = status and Before(status)
            return True
        self._bytes += status.st_size
        if stat.S_ISREG(status.st_mode) and self._bytes <= MOST_BYTES:
            with contextlib.suppress(OSError):
                self.before[path] = Before(status, self._backing.read(path))
        return path in self.before

    def give_up(self, path: bytes) -> bool:
        """Somebody else changes the path, and that must stay. Returns whether the rest can still be taken back.

        Every `git status` rewrites the index, and that says nothing new.
        """
        if path not in self.before or path.endswith(b"/index"):
            return True
        before = self.before.pop(path)
        is_folder = stat.S_ISDIR(before.status.st_mode) if before else self._backing.is_folder(path)
        return is_folder or path.endswith(b"/logs/HEAD") or _REF.search(path) is None

    def folders_above(self) -> set[bytes]:
        """Those that hold its git folders, each with a slash at the end."""
        tops = {work_tree_of(path) + b"/" for path in self.before}
        return {top[: slash.end()] for top in tops for slash in re.finditer(b"/", top)}

    def restore(self) -> list[bytes]:
        """Returns the paths."""
        paths, backing = sorted(self.before), self._backing
        for path in reversed(paths):
            if self.before[path] is None:
                with contextlib.suppress(OSError):  # It was never made, or is a folder that others have filled.
                    remove = os.rmdir if backing.is_folder(path) else os.unlink
                    backing.in_folder(path, lambda fd, name: remove(name, dir_fd=fd))  # noqa: B023
        for path in paths:
            if before := self.before[path]:
                self._restore(path, before)
        self.before = {}
        return paths

    def _restore(self, path: bytes, before: Before) -> None:
        backing, (status, data) = self._backing, before
        self._make_folders(os.path.dirname(path))
        if stat.S_ISDIR(status.st_mode):
            with contextlib.suppress(FileExistsError):
                backing.in_folder(path, lambda fd, name: os.mkdir(name, stat.S_IMODE(status.st_mode), dir_fd=fd))
        else:
            new = path + b".ccsfs.lock"  # Git passes over a name that ends so.
            fd = backing.open(new, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
            try:
                write_whole(fd, data, status.st_mode)
                # Git compares the index's time with those of its entries.
                os.utime(fd, ns=(status.st_atime_ns, status.st_mtime_ns))
            finally:
                os.close(fd)
            backing.rename(new, path)
        with contextlib.suppress(PermissionError):
            owner = status.st_uid, status.st_gid
            backing.in_folder(path, lambda fd, name: os.chown(name, *owner, dir_fd=fd, follow_symlinks=False))

    def _make_folders(self, path: bytes) -> None:
        """One that has no history, as in node_modules, comes back with the mode of its parent."""
        if path and self._backing.probe(path) is None:
            self._make_folders(os.path.dirname(path))
            above = self._backing.using(os.path.dirname(path), os.fstat)
            self._restore(path, Before(above))
