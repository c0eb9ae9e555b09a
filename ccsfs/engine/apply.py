"""Puts the changes of one commit on the disk, step by step, and can roll them back."""

import errno
import functools
import logging
import os
import stat
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ccsfs.engine import spill_files
from ccsfs.workspace.backing import Backing, descriptor_path, stamp, write_all
from ccsfs.workspace.overwrite import overwrite
from coordinator.rules.model import ABSENT, FOLDER, Content
from coordinator.state.contents import Contents, digest_of
from coordinator.store.interface import StoreError

log = logging.getLogger(__name__)


class DiskChange(NamedTuple):
    path: bytes  # A folder's ends with a slash.
    old: Content
    new: Content
    other_path: bytes | None = None
    stamp: int | None = None  # What the file's stamp must still be.


class Overtaken(Exception):
    """The file was changed behind the mount after it had been checked."""

    def __init__(self, path: bytes) -> None:
        self.path = path


def renames(changes: list[DiskChange]) -> dict[bytes, bytes]:
    """The files that only change their name, by new path. They keep their inode, and need no kept content."""
    paths = {one.path for one in changes}
    files = [one for one in changes if not one.path.endswith(b"/") and one.path + b"/" not in paths]
    leaving = {one.path: one for one in files if one.new.digest == ABSENT}
    found = {}
    for one in files:
        source = leaving.get(one.other_path or b"")
        is_free = one.old.digest == ABSENT
        if source and is_free and (source.old.digest, source.old.mode) == (one.new.digest, one.new.mode):
            found[one.path] = leaving.pop(source.path).path
    return found


def _writable(folder: Content) -> Content:
    return folder._replace(mode=folder.mode | stat.S_IRWXU) if folder.digest == FOLDER else folder


class Applier:
    def __init__(self, backing: Backing, contents: Contents, spills: bool = False) -> None:
        """With `spills`, a file that is too big for the store becomes a spill file when it is replaced."""
        self._spills = spills
        self._backing = backing
        self._contents = contents
        self._undo_steps: list[Callable[[], object]] = []
        self._landed: set[bytes] = set()  # As spill files, whose digests do not tell their bytes.
        self._links = Counter[bytes]()  # By a spill file's digest: how many paths may still take it.
        self._own_inodes: dict[int, tuple[bytes, int] | None] = {}  # With what was written to each.

    def steps(self, changes: list[DiskChange]) -> Iterator[tuple[bytes, Callable[[], None]]]:
        """Each with its path. Folders are made writable first and read-only last; removals precede the rest."""
        by_path = {one.path: one for one in changes}
        moves = renames(changes)
        moving = {*moves, *moves.values()}
        files = [one for one in changes if not one.path.endswith(b"/") and one.path not in moving]
        self._links.update(
            one.new.digest for one in files if one.new.digest != one.old.digest and spill_files.is_large(one.new)
        )
        folders = sorted(one for one in changes if one.path.endswith(b"/"))
        for one in folders:
            if _writable(one.old) != one.old:
                yield one.path, functools.partial(self._place, one._replace(new=_writable(one.old)))
        folders = [one._replace(old=_writable(one.old)) for one in folders]
        kept = [one for one in folders if one.new.digest == FOLDER]
        writable = [one._replace(new=_writable(one.new)) for one in kept]
        for one in *(one for one in files if one.new.digest == ABSENT), *writable:
            yield one.path, functools.partial(self._place, one)
        for target, source in moves.items():
            yield target, functools.partial(self._rename, by_path[source], target)
        removed = (one for one in reversed(folders) if one.new.digest == ABSENT)
        read_only = (one for one in reversed(kept) if _writable(one.new) != one.new)
        for one in *removed, *(one for one in files if one.new.digest != ABSENT):
            yield one.path, functools.partial(self._place, one)
        for one in read_only:
            yield one.path, functools.partial(self._place, one._replace(old=_writable(one.new)))

    def rewritten_inodes(self) -> Iterator[int]:
        return (inode for inode, written in self._own_inodes.items() if written)

    def keep(self) -> None:
        """The steps are final. Those that would undo them refer back to this object, and would keep their memory."""
        self._undo_steps.clear()

    def roll_back(self) -> Iterator[None]:
        """Yields after each step. What cannot be rolled back is found later, as a foreign edit."""
        while self._undo_steps:
            try:
                self._undo_steps.pop()()
            except (OSError, StoreError) as problem:
                log.error("a step of a failed commit could not be rolled back: %s", problem)
            self._own_inodes.clear()
            yield

    def _checked_status(self, change: DiskChange) -> os.stat_result | None:
        status = self._backing.probe(change.path)
        if status and change.old.digest == ABSENT and change.new.digest != ABSENT:
            raise Overtaken(change.path)
        is_own = status is not None and status.st_ino in self._own_inodes
        if change.stamp is not None and not is_own and (status is None or stamp(status) != change.stamp):
            raise Overtaken(change.path)
        is_rewritten = status is not None and self._own_inodes.get(status.st_ino) is not None  # By another link.
        path, old = change[:2]
        if old.digest != ABSENT and not is_rewritten and not self._holds(path, status, old):
            raise Overtaken(path)
        return status

    def _holds(self, path: bytes, status: os.stat_result | None, content: Content) -> bool:
        """By the bytes, since a stamp misses an edit in the same tick. Where they cannot be had, by the size."""
        if status is None or content.digest == ABSENT:
            return status is None and content.digest == ABSENT
        if stat.S_IFMT(status.st_mode ^ content.mode):
            return False
        data = None if path in self._landed else self._backing.read_keepable(path, status)
        return status.st_size == content.size if data is None else digest_of(data) == content.digest

    def _rename(self, source: DiskChange, target: bytes) -> None:
        status = self._checked_status(source)
        if status is None or self._backing.probe(target):
            raise Overtaken(target)
        self._backing.rename(source.path, target)
        self._own_inodes.setdefault(status.st_ino)
        self._undo_steps.append(lambda: self._rename_back(target, source.path))

    def _rename_back(self, target: bytes, source: bytes) -> None:
        if self._backing.probe(source) is None:
            self._backing.rename(target, source)

    def _place(self, change: DiskChange) -> None:
        path, old, new = change[:3]
        if path.endswith(b"/"):
            self._set_folder(path[:-1], new)
            self._undo_steps.append(lambda: self._set_folder(path[:-1], old))
            return
        status = self._checked_status(change)
        self._undo_steps.append(lambda: self._restore_unfinished(change, status))
        self._set_file(path, status, old, new)
        self._undo_steps[-1] = lambda: self._restore(change)

    def _restore_unfinished(self, change: DiskChange, before: os.stat_result | None) -> None:
        """A large file comes and goes by a rename. If that has failed, the path holds the old file, untouched."""
        path, old, new = change[:3]
        status, is_by_rename = self._backing.probe(path), spill_files.is_large(old) or spill_files.is_large(new)
        if not (is_by_rename and status and before and os.path.samestat(status, before)):
            self._set_file(path, status, new, old)

    def _restore(self, change: DiskChange) -> None:
        """A foreign edit that has come since stays."""
        path, old, new = change[:3]
        if self._holds(path, status := self._backing.probe(path), new):
            self._set_file(path, status, new, old)

    def _set_folder(self, path: bytes, content: Content) -> None:
        backing = self._backing
        if content.digest == ABSENT:
            return backing.remove_folder(path)
        if not backing.is_folder(path):
            backing.make_folder(path, stat.S_IRWXU)
        backing.using(path, backing.will_change)
        return self._set_mode(path, content.mode)

    def _set_file(self, path: bytes, status: os.stat_result | None, old: Content, new: Content) -> None:
        backing, goal = self._backing, (new.digest, new.mode)
        is_spilled = old.digest != new.digest and spill_files.is_spilled(backing, new)
        if status:
            self._own_inodes.setdefault(status.st_ino)  # To lose this name moves the stamp of its other links.
        if status and spill_files.is_large(old) and old.digest != new.digest and self._spills:
            self._spill(path, old)
            status = None
        if is_spilled:
            return self._land(path, new)
        if status:
            written = self._own_inodes[status.st_ino]
            if written == goal:  # Through another hard link.
                return
            if written is None and stat.S_ISREG(status.st_mode) and stat.S_ISREG(new.mode):
                self._own_inodes[status.st_ino] = goal
                return self._rewrite(path, status, old, new)
        data = b"" if new.digest == ABSENT else self._data(new)
        if status:
            backing.unlink(path)
        if stat.S_ISLNK(new.mode):
            backing.in_folder(path, lambda fd, name: os.symlink(data, name, dir_fd=fd))
        elif new.digest != ABSENT:
            fd = backing.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, stat.S_IMODE(new.mode))
            try:
                write_all(fd, data, 0)
                os.fchmod(fd, stat.S_IMODE(new.mode))
            finally:
                os.close(fd)

    def _spill(self, path: bytes, content: Content) -> None:
        if spill_files.is_spilled(self._backing, content):  # Another hard link has gone first.
            self._backing.unlink(path)
        else:
            self._backing.rename(path, spill_files.make_place(self._backing, content.digest))
        self._links[content.digest] += 1  # For a rollback.

    def _land(self, path: bytes, content: Content) -> None:
        """The last path takes the spill file itself, and those before it get hard links."""
        backing, place = self._backing, spill_files.place_of(content.digest)
        self._landed.add(path)
        self._links[content.digest] -= 1
        if self._links[content.digest] > 0:
            place = spill_files.another_link(backing, content.digest)
        backing.rename(place, path)

    def _rewrite(self, path: bytes, status: os.stat_result, old: Content, new: Content) -> None:
        mode = status.st_mode
        if self._backing.witness:
            self._backing.using(path, lambda fd: self._backing.will_change(fd, old.digest == new.digest))
        if old.digest != new.digest:
            data = self._data(new)
            if not mode & stat.S_IWUSR:
                self._set_mode(path, mode := mode | stat.S_IWUSR)
            self._backing.using(path, lambda fd: overwrite(fd, data, None, status.st_size), os.O_WRONLY | os.O_NONBLOCK)
        if mode != new.mode or mode & (stat.S_ISUID | stat.S_ISGID):  # A write clears these two.
            self._set_mode(path, new.mode)

    def _set_mode(self, path: bytes, mode: int) -> None:
        self._backing.using(path, lambda fd: os.chmod(descriptor_path(fd), stat.S_IMODE(mode)))

    def _data(self, content: Content) -> bytes:
        data = content.data if content.data is not None else self._contents.get(content.digest)
        if data is None:
            raise OSError(errno.ENODATA, "its content is no longer kept")
        return data
