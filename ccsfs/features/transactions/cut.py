"""The whole workspace at one moment. Starting a cut only notes the time.

An inode whose ctime is no later than that is as it was, and is read from the disk. The daemon preserves every other
one before it changes it. So an inode that is neither old nor preserved was changed behind the mount, and is an error.
"""

import contextlib
import errno
import os
import stat
import time
from collections.abc import Collection, Iterator
from typing import Final

import trio

from ccsfs.base.state_paths import CONTROL_FOLDER
from ccsfs.features.transactions.preserved import (
    Descriptor,
    Key,
    Preserved,
    Preserver,
    is_unwritten,
    key_of,
    list_folder,
)
from ccsfs.features.transactions.source import Lost, SnapshotEntry
from ccsfs.workspace.backing import MISSING, Backing, closing, read_range, stamp
from coordinator.text.globs import within

_CONTROL_NAME: Final = CONTROL_FOLDER.encode()
_FOREIGN: Final = "it was changed behind the mount"
_NOT_PRESERVED: Final = "it has changed, and was too big to copy, unreadable, or the disk was full"
_SECOND_NS: Final = 10**9
_QUICK_TOUCHES: Final = 3
_MOST_TOUCHES: Final = 2100


def _is_hidden(folder: SnapshotEntry, name: bytes) -> bool:
    """A lock that a peer's git held at that moment would be held for ever."""
    if folder.parent is None:
        return name == _CONTROL_NAME
    return name.endswith(b".lock") and b"/.git/" in b"/" + folder.path + b"/"


class Cut:
    def __init__(self, backing: Backing) -> None:
        self._backing = backing
        self.root = SnapshotEntry(None, b"", os.fstat(backing.fd))
        self.time_ns = time.time_ns()
        self.inodes: dict[Key, Preserved] = {}
        self.purged: list[bytes] = []

    def is_old(self, status: os.stat_result) -> bool:
        """A time in the future comes of a clock that was set back, not of a change since the start."""
        return status.st_ctime_ns <= self.time_ns or status.st_ctime_ns > time.time_ns() + _SECOND_NS

    def child(self, folder: SnapshotEntry, name: bytes) -> SnapshotEntry | None:
        if name not in folder.children:
            status = None if _is_hidden(folder, name) else self._status(folder, name)
            folder.children[name] = SnapshotEntry(folder, name, status) if status else None
        return folder.children[name]

    def _status(self, folder: SnapshotEntry, name: bytes) -> os.stat_result | None:
        above = self.inodes.get(key_of(folder.status))
        names = above.names if above else None
        if above and names is not None:
            if name not in names:
                return None
            if name in above.left:
                if preserved := self.inodes.get(above.left[name]):
                    return preserved.status
                raise Lost(folder.path_of(name), _FOREIGN)
        with self._opened(folder, os.O_PATH) as fd:
            try:
                status = os.stat(name, dir_fd=fd, follow_symlinks=False)
            except FileNotFoundError:
                status = None
            is_same = self.is_old(os.fstat(fd))
        if status and names is not None:  # A listing does not give the number of what is mounted on a name.
            is_same = names[name] == status.st_ino or status.st_dev != folder.status.st_dev
        if status and is_same and (preserved := self.inodes.get(key_of(status))):
            return preserved.status
        # A folder that has changed may still hold files that have not.
        if (status and self.is_old(status)) or (is_same and (status is None or stat.S_ISDIR(status.st_mode))):
            return status
        raise Lost(folder.path_of(name), _FOREIGN if status else "its folder was changed behind the mount")

    def names(self, folder: SnapshotEntry) -> Collection[bytes]:
        preserved = self.inodes.get(key_of(folder.status))
        names = preserved.names if preserved else None
        if names is None:
            with self._opened(folder, os.O_PATH) as fd:
                names = list_folder(fd)
                if not self.is_old(os.fstat(fd)):
                    raise Lost(folder.path, _FOREIGN)
        return [name for name in names if not _is_hidden(folder, name)]

    def read(self, entry: SnapshotEntry, offset: int, size: int) -> bytes:
        end = min(offset + size, entry.status.st_size)
        start = min(offset, end)
        if preserved := self.inodes.get(key_of(entry.status)):
            return self._read_preserved(entry.path, preserved, start, end)
        is_link = stat.S_ISLNK(entry.status.st_mode)
        with self._opened(entry, os.O_PATH if is_link else os.O_RDONLY | os.O_NONBLOCK) as fd:
            data = os.readlink(b"", dir_fd=fd)[start:end] if is_link else read_range(fd, start, end)
            if stamp(os.fstat(fd)) != stamp(entry.status):
                raise Lost(entry.path, _FOREIGN)
        return data

    def _read_preserved(self, path: bytes, preserved: Preserved, start: int, end: int) -> bytes:
        if any(within(path, scope) for scope in self.purged):
            raise Lost(path, "its content was purged")
        if preserved.copy:
            return read_range(preserved.copy.fd, preserved.offset + start, preserved.offset + end)
        if preserved.held is None:
            raise Lost(path, _NOT_PRESERVED)
        data = read_range(preserved.held.fd, start, end)
        if not is_unwritten(preserved.held.fd, preserved.status):
            raise Lost(path, _FOREIGN)
        return data

    @contextlib.contextmanager
    def _opened(self, entry: SnapshotEntry, flags: int) -> Iterator[int]:
        """Opens that very inode, from the root or from the nearest folder above it that has moved."""
        top, start = entry, None
        while top.parent and not (start := self._held(top)):
            top = top.parent
        try:
            fd = self._backing.open(entry.path[len(top.path) :].lstrip(b"/"), flags, below=start.fd if start else None)
        except OSError as problem:
            if problem.errno in (*MISSING, errno.ENXIO):
                raise Lost(entry.path, _FOREIGN) from None
            raise
        with closing(fd):
            status = os.fstat(fd)
            if key_of(status) != key_of(entry.status) or stat.S_IFMT(status.st_mode ^ entry.status.st_mode):
                raise Lost(entry.path, _FOREIGN)
            yield fd

    def _held(self, entry: SnapshotEntry) -> Descriptor | None:
        preserved = self.inodes.get(key_of(entry.status))
        return preserved.held if preserved else None


class Cuts:
    """The open cuts. It is the backing tree's witness for as long as there is one, and never fails a change."""

    def __init__(self, backing: Backing, folder: str) -> None:
        self._backing = backing
        self._folder = folder
        self._preserver = Preserver(folder)
        self.open: list[Cut] = []

    def start(self) -> Cut:
        """Not in the middle of a commit. Await `settle` before the cut is read."""
        self.open.append(cut := Cut(self._backing))
        self._backing.witness = self
        return cut

    async def settle(self, cut: Cut) -> None:
        """Files are dated by a clock that may lag by a tick. Returns once any change gets a time after the cut's."""
        if cut.root.status.st_ctime_ns % _SECOND_NS == 0:  # This filesystem counts in seconds, or in pairs of them.
            await trio.sleep(2)
        for touches in range(_MOST_TOUCHES):
            os.utime(self._folder)
            if os.stat(self._folder).st_ctime_ns > cut.time_ns:
                return
            if touches >= _QUICK_TOUCHES:  # Since Linux 6.13, asking for a time makes the next one exact.
                await trio.sleep(0.001)

    def end(self, cut: Cut) -> None:
        self.open.remove(cut)
        cut.inodes.clear()
        if not self.open:
            self._backing.witness = None
            self._preserver.close_spool()

    def inode(self, fd: int, only_names: bool = False) -> None:
        self._preserve(fd, os.fstat(fd), only_names)

    def name(self, folder_fd: int, name: bytes, moves: bool) -> None:
        above = self._preserve(folder_fd, os.fstat(folder_fd), True)
        with contextlib.suppress(OSError):
            entry = Descriptor(os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder_fd))
            status = os.fstat(entry.fd)
            for preserved in self._preserve(entry.fd, status, True):
                if moves and stat.S_ISDIR(preserved.status.st_mode) and not Descriptor.are_scarce():
                    preserved.held = preserved.held or entry
            for preserved in above:
                if preserved.names and name in preserved.names:
                    preserved.left.setdefault(name, key_of(status))

    def _preserve(self, fd: int, status: os.stat_result, only_names: bool) -> list[Preserved]:
        key, fresh, found = key_of(status), None, []
        for cut in self.open:
            preserved = cut.inodes.get(key)
            if preserved is None and cut.is_old(status):
                preserved = cut.inodes[key] = fresh = fresh or self._preserver.preserve(fd, status, only_names)
            if preserved:
                if preserved.held and not only_names and stat.S_ISREG(preserved.status.st_mode):
                    self._preserver.copy_held(preserved)
                found.append(preserved)
        return found
