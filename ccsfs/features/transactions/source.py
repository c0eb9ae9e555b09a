"""What a private view stands on: the workspace as it was, in a cut or in a checkpoint."""

import errno
import os
import stat
from collections.abc import Collection
from typing import Protocol

from ccsfs.base.text import printable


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

    def read(self, then: SnapshotEntry, offset: int, size: int) -> bytes:
        """Of a file, or of a symlink's target."""


def find(source: Source, path: bytes) -> SnapshotEntry | None:
    then: SnapshotEntry | None = source.root
    for name in path.split(b"/") if path else ():
        then = source.child(then, name) if then and then.is_folder else None
    return then
