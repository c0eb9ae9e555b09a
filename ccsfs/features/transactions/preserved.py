"""Preserves an inode before its first change, for the cuts that are open at that moment."""

import contextlib
import errno
import fcntl
import os
import resource
import stat
from typing import Final

from ccsfs.workspace.backing import descriptor_path, read_range, write_all

HELD_BYTES: Final = 1 << 20
"""A larger file that only loses or gains a name is held open instead of copied."""

COPIED_BYTES: Final = 128 << 20
"""The mount waits for a copy, so a larger file is preserved only where the disk can share its blocks."""

_SPOOL_BYTES: Final = 16 << 20
_SPARED_BYTES: Final = 16 << 20
_FICLONE: Final = 0x40049409

Key = tuple[int, int]


def key_of(status: os.stat_result) -> Key:
    return status.st_dev, status.st_ino


def list_folder(fd: int) -> dict[bytes, int]:
    """Each name with its inode's number."""
    with os.scandir(os.fsencode(descriptor_path(fd))) as entries:
        return {entry.name: entry.inode() for entry in entries}


class Descriptor:
    """Is closed when the last cut that needs it ends."""

    count = 0

    def __init__(self, fd: int) -> None:
        self.fd = fd
        Descriptor.count += 1

    def __del__(self) -> None:
        Descriptor.count -= 1
        os.close(self.fd)

    @classmethod
    def are_scarce(cls) -> bool:
        """Half of the daemon's stay free for the mount."""
        return cls.count > resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2


class Preserved:
    __slots__ = ("copy", "held", "left", "names", "offset", "status")

    def __init__(self, status: os.stat_result) -> None:
        self.status = status
        self.copy: Descriptor | None = None  # A file's bytes are here, from `offset` on.
        self.offset = 0
        self.held: Descriptor | None = None  # A folder that has moved, or a large file that has not been written.
        self.names: dict[bytes, int] | None = None
        self.left: dict[bytes, Key] = {}  # Where those of the names led that may lead elsewhere now.


class Preserver:
    """Copies go to files without a name, which nothing outlives. A failure costs the cut that file, and no more."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._spool: Descriptor | None = None
        self._spooled_bytes = 0

    def preserve(self, fd: int, status: os.stat_result, only_names: bool) -> Preserved:
        preserved = Preserved(status)
        with contextlib.suppress(OSError):
            if stat.S_ISDIR(status.st_mode):
                preserved.names = list_folder(fd)
            elif stat.S_ISLNK(status.st_mode):
                self._store(preserved, os.readlink(b"", dir_fd=fd))
            elif stat.S_ISREG(status.st_mode):
                preserved.held = Descriptor(os.open(descriptor_path(fd), os.O_RDONLY | os.O_NONBLOCK))
                if not only_names or status.st_size <= HELD_BYTES or Descriptor.are_scarce():
                    self.copy_held(preserved)
        return preserved

    def copy_held(self, preserved: Preserved) -> None:
        """The file is about to be written."""
        held, preserved.held, size = preserved.held, None, preserved.status.st_size
        assert held
        with contextlib.suppress(OSError):
            if size <= HELD_BYTES:
                self._store(preserved, read_range(held.fd, 0, size))
            else:
                preserved.copy = self._copy_large(held.fd, size)
        if not is_unwritten(held.fd, preserved.status):
            preserved.copy = None

    def close_spool(self) -> None:
        self._spool = None

    def _copy_large(self, fd: int, size: int) -> Descriptor:
        copy = self._new_file(min(size, COPIED_BYTES))
        try:
            fcntl.ioctl(copy.fd, _FICLONE, fd)
        except OSError:
            if size > COPIED_BYTES:
                raise
            for start in range(0, size, HELD_BYTES):
                write_all(copy.fd, os.pread(fd, HELD_BYTES, start), start)
        return copy

    def _store(self, preserved: Preserved, data: bytes) -> None:
        if self._spool is None or self._spooled_bytes > _SPOOL_BYTES:
            self._spool, self._spooled_bytes = self._new_file(_SPOOL_BYTES), 0
        write_all(self._spool.fd, data, self._spooled_bytes)
        preserved.copy, preserved.offset = self._spool, self._spooled_bytes
        self._spooled_bytes += len(data)

    def _new_file(self, size: int) -> Descriptor:
        disk, path = os.statvfs(self._folder), os.path.join(self._folder, "copy")
        if Descriptor.are_scarce() or disk.f_bavail * disk.f_frsize < size + _SPARED_BYTES:
            raise OSError(errno.ENOSPC, "the journal and the mount come first")
        made = Descriptor(os.open(path, os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o600))
        os.unlink(path)
        return made


def is_unwritten(fd: int, before: os.stat_result) -> bool:
    now = os.fstat(fd)
    return (now.st_size, now.st_mtime_ns) == (before.st_size, before.st_mtime_ns)
