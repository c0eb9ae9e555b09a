"""A private tree on top of a source, and the preconditions that its use adds. Errors are those of a filesystem."""

import contextlib
import errno
import itertools
import os
import stat
import threading
import time
from collections.abc import Iterator
from typing import Final

from ccsfs.features.transactions.scratch_log import ScratchLog
from ccsfs.features.transactions.source import SnapshotEntry, Source
from ccsfs.workspace.backing import closing, read_range, write_all
from coordinator.rules.transactions import Precondition, Use

_REMOVED_AT_ONCE: Final = 200
CHUNK_BYTES: Final = 1 << 20
_NAME_BYTES: Final = 255


def error(code: int) -> OSError:
    return OSError(code, os.strerror(code))


class Item:
    """An inode of the private tree. Until it has a `scratch` file, its bytes are the source's."""

    __slots__ = (
        *("changed", "children", "emptied", "implied", "links", "mode", "mtime_ns", "name", "node_id", "only_grew"),
        *("owner", "parent", "scratch", "size", "original", "touched"),
    )

    def __init__(self, mode: int, owner: tuple[int, int], original: SnapshotEntry | None = None) -> None:
        self.original = original
        self.mode = mode
        self.owner = owner
        self.size = original.status.st_size if original else 0
        self.mtime_ns = original.status.st_mtime_ns if original else time.time_ns()
        self.parent: Item | None = None
        self.name = b""
        self.links = 1
        self.children: dict[bytes, Item | None] = {}  # Those that have been asked for, made or removed.
        self.scratch: str | None = None
        self.changed = False  # It, or something in it.
        self.touched = False  # Its time was set on purpose.
        self.only_grew = True
        self.emptied = False
        self.implied = False  # A folder that was made only for a file in it.
        self.node_id = 0

    @classmethod
    def of(cls, entry: SnapshotEntry) -> "Item":
        return cls(entry.status.st_mode, (entry.status.st_uid, entry.status.st_gid), entry)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    def ancestors(self) -> Iterator["Item"]:
        item: Item | None = self
        while item:
            yield item
            item = item.parent

    def known_paths(self) -> list[bytes]:
        """Its present one, and that in the cut."""
        return [self.path(), *([self.original.path] if self.original else [])]

    def path(self) -> bytes:
        return b"/".join(reversed([item.name for item in self.ancestors() if item.parent]))

    def path_of(self, name: bytes) -> bytes:
        return (self.path() + b"/" + name).lstrip(b"/")

    def note_change(self) -> None:
        for item in self.ancestors():
            item.changed = True


class Overlay:
    def __init__(self, source: Source, scratch_prefix: str, log: ScratchLog | None = None) -> None:
        self.source = source
        self.log = log
        self.root = Item.of(source.root)
        self.preconditions: dict[Precondition, SnapshotEntry | None] = {}
        self._scratch_names = (f"{scratch_prefix}-{number}" for number in itertools.count())
        self._scratch: set[str] = set()

    def rely_on(self, entry: SnapshotEntry | None, use: Use) -> None:
        if entry:
            self.preconditions[Precondition(entry.path, use)] = entry

    def rely_on_content(self, item: Item) -> None:
        """Not on what it has emptied and written anew."""
        if not item.emptied:
            self.rely_on(item.original, Use.READ)

    def child(self, folder: Item, name: bytes) -> Item | None:
        """Relies on nothing."""
        if name not in folder.children:
            if len(name) > _NAME_BYTES:
                raise error(errno.ENAMETOOLONG)
            entry = self.source.child(folder.original, name) if folder.original else None
            folder.children[name] = item = Item.of(entry) if entry else None
            if item:
                item.parent, item.name = folder, name
        return folder.children[name]

    def look_up(self, folder: Item, name: bytes) -> Item | None:
        item = self.child(folder, name)
        if item:
            self.rely_on(item.original, Use.FOUND)
        elif folder.original and self.source.child(folder.original, name) is None:
            self.preconditions[Precondition(folder.original.path_of(name), Use.MISSING)] = None
        return item

    def find(self, path: bytes) -> Item | None:
        item: Item | None = self.root
        for name in path.split(b"/") if path else ():
            item = self.child(item, name) if item and item.is_folder else None
        return item

    def names(self, folder: Item) -> list[bytes]:
        self.rely_on(folder.original, Use.LISTED)
        names = {*(self.source.names(folder.original) if folder.original else ()), *folder.children}
        return sorted(name for name in names if folder.children.get(name, True))

    def read(self, item: Item, offset: int, size: int) -> bytes:
        if item.scratch:
            with _opened(item.scratch) as fd:
                return read_range(fd, offset, offset + min(size, max(0, item.size - offset)))
        return self.source.read(item.original, offset, size) if item.original else b""

    def make(self, folder: Item, name: bytes, mode: int, owner: tuple[int, int]) -> Item:
        item = Item(mode, owner)
        self.attach(folder, name, item)
        return item

    def attach(self, folder: Item, name: bytes, item: Item) -> None:
        if not folder.links:
            raise error(errno.ENOENT)
        if self.child(folder, name):
            raise error(errno.EEXIST)
        self._set(folder, name, item)
        self._note_file(item)

    def remove(self, folder: Item, name: bytes) -> Item:
        item = self.child(folder, name)
        if item is None:
            raise error(errno.ENOENT)
        if item.is_folder and self.names(item):
            raise error(errno.ENOTEMPTY)
        if self.log:
            self.log.remove(folder.path_of(name))
        item.links -= 1
        self._set(folder, name, None)
        return item

    def swap(self, folder: Item, name: bytes, other_folder: Item, other_name: bytes) -> None:
        """With nothing at the other name, this is a rename."""
        item, other = self.child(folder, name), self.child(other_folder, other_name)
        if self.log:
            self.log.swap(folder.path_of(name), other_folder.path_of(other_name))
        self._set(folder, name, other)
        self._set(other_folder, other_name, item)

    def _set(self, folder: Item, name: bytes, item: Item | None) -> None:
        folder.children[name], folder.mtime_ns = item, time.time_ns()
        if item:
            item.parent, item.name = folder, name
        folder.note_change()

    def write(self, item: Item, offset: int | None, data: bytes) -> None:
        """Without an offset, appends."""
        start = item.size if offset is None else offset
        with _opened(self._own(item, item.size)) as fd:
            write_all(fd, data, start)
        self._written(item, max(item.size, start + len(data)), offset is None)

    def truncate(self, item: Item, size: int) -> None:
        os.truncate(self._own(item, min(size, item.size)), size)
        self._written(item, size, size >= item.size)
        item.emptied = item.emptied or size == 0

    def set_mode(self, item: Item, mode: int) -> None:
        item.mode = stat.S_IFMT(item.mode) | stat.S_IMODE(mode)
        self._note_file(item)

    def _written(self, item: Item, size: int, only_grew: bool) -> None:
        item.size, item.mtime_ns, item.touched = size, time.time_ns(), False
        item.only_grew = item.only_grew and only_grew
        item.note_change()

    def _own(self, item: Item, size: int) -> str:
        if item.scratch is None:
            for _ in self.copy_up(item, size):
                pass
        assert item.scratch
        return item.scratch

    def copy_up(self, item: Item, size: int) -> Iterator[None]:
        """Gives the item a file of its own with its first `size` bytes. Yields between chunks."""
        self._scratch.add(path := next(self._scratch_names))
        with _opened(path, os.O_CREAT | os.O_EXCL) as fd:
            for start in range(0, size, CHUNK_BYTES):
                write_all(fd, self.read(item, start, min(CHUNK_BYTES, size - start)), start)
                yield
        item.scratch = item.scratch or path
        self._note_file(item)

    def _note_file(self, item: Item) -> None:
        is_named = item.parent is not None and item.parent.children.get(item.name) is item
        if not (self.log and is_named and stat.S_ISREG(item.mode)):
            return
        if item.scratch or (item.original and item.original.path == item.path()):
            self.log.put(item.path(), item.scratch, item.mode)

    def discard(self, item: Item) -> None:
        """It has neither a name nor a handle any more."""
        if item.scratch in self._scratch:
            self._scratch.remove(item.scratch)
            os.unlink(item.scratch)

    def close(self) -> None:
        if self.log:
            self.log.erase()
        paths, self._scratch = self._scratch, set()
        if len(paths) > _REMOVED_AT_ONCE:  # If the daemon ends first, the next one removes the rest.
            threading.Thread(target=_remove, args=[paths], daemon=True).start()
        else:
            _remove(paths)


def _remove(paths: set[str]) -> None:
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)


def _opened(path: str, flags: int = 0) -> contextlib.AbstractContextManager[int]:
    return closing(os.open(path, os.O_RDWR | flags, 0o600))
