"""What lies under an overlay: the workspace as it was, in a cut or in a checkpoint."""

import errno
import os
import stat
from collections.abc import Collection
from typing import Protocol

from ccsfs.base.text import printable
from coordinator.rules.model import KEPT_BYTES
from coordinator.state.contents import Contents, digest_of
from coordinator.store.checkpoints import Member


class SnapshotEntry:
    """A file, folder or symlink as it was. A source has one object for each path."""

    __slots__ = ("children", "digest", "name", "parent", "path", "status")

    def __init__(self, parent: "SnapshotEntry | None", name: bytes, status: os.stat_result) -> None:
        self.parent = parent
        self.name = name
        self.path: bytes = parent.path_of(name) if parent else b""
        self.status = status
        self.children: dict[bytes, SnapshotEntry | None] = {}  # Those that have been asked for.
        self.digest: bytes | None = None  # Once it is known.

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.status.st_mode)

    def path_of(self, name: bytes) -> bytes:
        return self.path + b"/" + name if self.path else name


class Lost(OSError):
    """The source cannot show a path as it was, and shows nothing else in its place."""

    def __init__(self, path: bytes, cause: str) -> None:
        super().__init__(errno.EIO, f"{printable(path) or '.'} cannot be shown as it was, because {cause}.")
        self.path = path


class Source(Protocol):
    """Each method may raise `Lost`."""

    root: SnapshotEntry

    def child(self, folder: SnapshotEntry, name: bytes) -> SnapshotEntry | None: ...

    def names(self, folder: SnapshotEntry) -> Collection[bytes]: ...

    def read(self, entry: SnapshotEntry, offset: int, size: int) -> bytes:
        """Of a file, or of a symlink's target."""


def find(source: Source, path: bytes) -> SnapshotEntry | None:
    entry: SnapshotEntry | None = source.root
    for name in path.split(b"/") if path else ():
        entry = source.child(entry, name) if entry and entry.is_folder else None
    return entry


def digest_in(source: Source, entry: SnapshotEntry) -> bytes:
    """Of a file that is small enough to be known by its content."""
    if entry.digest is None:
        entry.digest = digest_of(source.read(entry, 0, entry.status.st_size))
    return entry.digest


def is_hashed(status: os.stat_result) -> bool:
    return (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)) and status.st_size <= KEPT_BYTES


class CheckpointSource:
    def __init__(self, members: list[Member], contents: Contents) -> None:
        self._contents = contents
        self._folders: dict[bytes, dict[bytes, Member]] = {}
        for member in members[1:]:
            folder, _, name = member.path.rpartition(b"/")
            self._folders.setdefault(folder, {})[name] = member
        self.root = _entry_of(None, b"", members[0])

    def child(self, folder: SnapshotEntry, name: bytes) -> SnapshotEntry | None:
        if name not in folder.children:
            member = self._folders.get(folder.path, {}).get(name)
            folder.children[name] = _entry_of(folder, name, member) if member else None
        return folder.children[name]

    def names(self, folder: SnapshotEntry) -> Collection[bytes]:
        return self._folders.get(folder.path, {}).keys()

    def read(self, entry: SnapshotEntry, offset: int, size: int) -> bytes:
        data = self._contents.get(entry.digest) if entry.digest else None
        if data is None or not entry.digest:
            raise Lost(
                entry.path, "its content was purged" if entry.digest else "it was too big to keep, or unreadable"
            )
        self._contents.remember(entry.digest, data)
        return data[offset : offset + size]


def _entry_of(folder: SnapshotEntry | None, name: bytes, member: Member) -> SnapshotEntry:
    fields = member.mode, 0, 0, 1, os.geteuid(), os.getegid(), member.size, 0, 0, 0
    more = {"st_mtime_ns": member.mtime_ns, "st_ctime_ns": member.mtime_ns, "st_rdev": 0}
    entry = SnapshotEntry(folder, name, os.stat_result(fields, more))
    entry.digest = member.digest
    return entry
