"""The plain folder under the mount.

Everything goes through one descriptor of its root, never through its path: mounted in place, the path leads back into
the mount, where the daemon would wait for itself. Paths here are bytes, relative to the root; the root is b"".
"""

import contextlib
import errno
import functools
import os
import stat
import time
from collections.abc import Callable, Iterator
from typing import Protocol, TypeVar

from ccsfs.base.linux import syscalls
from coordinator.rules.model import KEPT_BYTES

T = TypeVar("T")

_PATH_MAX = 4095
_FINE_CLOCK_NS = 20_000_000
_COARSE_CLOCK_NS = 2_000_000_000

# ELOOP: a folder on the way has become a symlink, so the path no longer names anything in this tree.
MISSING = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


def stamp(status: os.stat_result) -> int:
    """A number that moves when the file does, as far as its times can tell."""
    return hash((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)) >> 4  # Fits 32 bytes.


def is_old_enough(status: os.stat_result) -> bool:
    """Would any change from now on get a later time? Whole seconds show a filesystem with a coarse clock."""
    changed_ns = status.st_ctime_ns
    return time.time_ns() - changed_ns > (_FINE_CLOCK_NS if changed_ns % 10**9 else _COARSE_CLOCK_NS)


@functools.lru_cache(maxsize=1024)
def shared(number: int) -> int:
    """One object for a mode that thousands of files have."""
    return number


def descriptor_path(fd: int) -> str:
    """A path that reaches an open file itself, for calls that take no descriptor."""
    return f"/proc/self/fd/{fd}"


@contextlib.contextmanager
def closing(fd: int) -> Iterator[int]:
    try:
        yield fd
    finally:
        os.close(fd)


def read_range(fd: int, start: int, end: int) -> bytes:
    """The bytes from `start` up to `end`, or up to the file's end if that comes first."""
    data = os.pread(fd, end - start, start)
    while len(data) < end - start and (more := os.pread(fd, end - start - len(data), start + len(data))):
        data += more
    return data


def write_all(fd: int, data: bytes | bytearray | memoryview, offset: int) -> None:
    written = os.pwrite(fd, data, offset)
    while written < len(data):
        written += os.pwrite(fd, memoryview(data)[written:], offset + written)


class Witness(Protocol):
    """Hears of each change just before it is made."""

    def inode(self, fd: int, only_names: bool = False) -> None:
        """Its bytes or attributes are about to change, or only the number of its names."""

    def name(self, folder_fd: int, name: bytes, moves: bool) -> None:
        """The name is about to be made, removed or replaced, or what it leads to `moves` elsewhere."""


class Backing:
    def __init__(self, folder: str, fd: int | None = None) -> None:
        """With `fd`, which was opened before the mount, `folder` is a real path."""
        self.folder = os.path.realpath(folder) if fd is None else folder
        self.fd = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY) if fd is None else fd
        self.witness: Witness | None = None

    def will_change(self, fd: int, only_names: bool = False) -> None:
        """Call this before changing an inode through a descriptor."""
        if self.witness:
            self.witness.inode(fd, only_names)

    def open(self, path: bytes, flags: int, mode: int = 0, below: int | None = None) -> int:
        """Follows no symlink. With O_PATH, one at the path's end is opened itself. `below` stands in for the root."""
        if self.witness and flags & os.O_CREAT:
            self.in_folder(path, lambda *_: None)
        flags |= os.O_NOFOLLOW
        if len(path) <= _PATH_MAX:
            return syscalls.open_beneath(below or self.fd, path or b".", flags, mode)
        cut = path.index(b"/", len(path) - _PATH_MAX)
        fd = self.open(path[:cut], os.O_PATH, below=below)
        try:
            return syscalls.open_beneath(fd, path[cut + 1 :], flags, mode)
        finally:
            os.close(fd)

    def using(self, path: bytes, action: Callable[[int], T], flags: int = os.O_PATH, mode: int = 0) -> T:
        """Calls `action` with a descriptor of `path`."""
        fd = self.open(path, flags, mode)
        try:
            return action(fd)
        finally:
            os.close(fd)

    def in_folder(self, path: bytes, action: Callable[[int, bytes], T], moves: bool = False) -> T:
        """Calls `action`, which changes `path`, with a descriptor of the folder that holds it, and the name in that."""
        folder, _, name = path.rpartition(b"/")
        fd = self.open(folder, os.O_PATH) if folder else self.fd
        try:
            if self.witness:
                self.witness.name(fd, name, moves)
            return action(fd, name)
        finally:
            if folder:
                os.close(fd)

    def probe(self, path: bytes) -> os.stat_result | None:
        """The status of `path` itself, or None if there is nothing."""
        try:
            if path and b"/" not in path:  # One name leads through no symlink.
                return os.stat(path, dir_fd=self.fd, follow_symlinks=False)
            fd = self.open(path, os.O_PATH)
        except OSError as problem:
            if problem.errno in MISSING:
                return None
            raise
        try:
            return os.fstat(fd)
        finally:
            os.close(fd)

    def is_folder(self, path: bytes) -> bool:
        status = self.probe(path)
        return status is not None and stat.S_ISDIR(status.st_mode)

    def read(self, path: bytes) -> bytes:
        return self.using(path, lambda fd: read_range(fd, 0, os.fstat(fd).st_size), os.O_RDONLY | os.O_NONBLOCK)

    def read_link(self, path: bytes) -> bytes:
        folder, _, name = path.rpartition(b"/")
        return self.using(folder, lambda fd: os.readlink(name, dir_fd=fd))

    def read_as(self, path: bytes, mode: int) -> bytes:
        """A symlink's target, or a regular file's bytes."""
        return self.read_link(path) if stat.S_ISLNK(mode) else self.read(path)

    def read_keepable(self, path: bytes, status: os.stat_result) -> bytes | None:
        """None for what the store cannot hold, and for a file that may not be read."""
        if stat.S_ISLNK(status.st_mode) or (stat.S_ISREG(status.st_mode) and status.st_size <= KEPT_BYTES):
            with contextlib.suppress(PermissionError):
                return self.read_as(path, status.st_mode)
        return None

    def make_folder(self, path: bytes, mode: int) -> None:
        self.in_folder(path, lambda fd, name: os.mkdir(name, mode, dir_fd=fd))

    def remove_folder(self, path: bytes) -> None:
        self.in_folder(path, lambda fd, name: os.rmdir(name, dir_fd=fd))

    def link(self, fd: int, path: bytes) -> None:
        """Gives an open file one more name."""
        self.will_change(fd, only_names=True)
        source = descriptor_path(fd).encode()
        self.in_folder(path, lambda folder, name: os.link(source, name, dst_dir_fd=folder, follow_symlinks=True))

    def unlink(self, path: bytes) -> None:
        self.in_folder(path, lambda fd, name: os.unlink(name, dir_fd=fd))

    def rename(self, source: bytes, target: bytes, flags: int = 0) -> None:
        self.in_folder(
            source,
            lambda source_fd, old: self.in_folder(
                target,
                lambda target_fd, new: syscalls.rename(source_fd, old, target_fd, new, flags),
                moves=bool(flags & syscalls.RENAME_EXCHANGE),
            ),
            moves=True,
        )

    def close(self) -> None:
        os.close(self.fd)
