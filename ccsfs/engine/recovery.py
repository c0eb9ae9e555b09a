"""Completes or withdraws the commits that a daemon's death caught between the journal and the disk.

A commit of several files is completed only in a tree that is as the daemon left it. If somebody has worked on what had
landed, to write the rest would be a change that nobody expects. So it stays partial, and the user is told.
"""

import logging
import os
import stat
from typing import Final

from ccsfs.base.linux import proc
from ccsfs.engine import spill_files
from ccsfs.engine.apply import Applier, DiskChange, Overtaken
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.content import folders_above, stamp_digest
from ccsfs.workspace.overwrite import is_torn, overwrite
from ccsfs.workspace.processes import BOOT
from coordinator.rules.model import ABSENT, FOLDER, KEPT_BYTES, NOTHING, PUBLISHED, Cause, Content
from coordinator.state.contents import Contents, digest_of
from coordinator.store.interface import MEMBERSHIP, Batch, Entry, Store

log = logging.getLogger(__name__)

PARTIAL: Final = "partial commit"
"""The kind of record whose key is the id of an entry that has not landed, though others of its commit have."""

_REFLOG: Final = b".git/logs/HEAD"
_CLEARED_BY_WRITE: Final = stat.S_ISUID | stat.S_ISGID

Changes = list[tuple[Entry | None, Entry]]


def recover(backing: Backing, store: Store) -> list[str]:
    """Returns what the user is to be told. Only the last commit can have been cut short, and a published one while
    others went on. What matches neither side of it is left as a foreign edit.
    """
    # After the machine's death the disk may be ahead of the journal, with data that was fsynced.
    is_same_boot = store.fact(BOOT) == proc.boot_id()
    commits = store.unapplied() if is_same_boot or not store.fact(MEMBERSHIP) else []
    contents, findings = Contents(store), []
    for sequence, changes in commits:
        if changes[-1][1].cause not in PUBLISHED:
            if is_same_boot and sequence == commits[-1][0] and not _complete_save(backing, contents, changes):
                store.withdraw(sequence)
            continue
        is_latest = is_same_boot or all(store.latest(after.path) == after for _, after in changes)
        if is_latest and (outcome := _Published(backing, store, contents, sequence, changes).recover()):
            last = changes[-1][1]
            findings.append(f"a crash cut short step {sequence} ({last.cause} by {last.agent}); {outcome}.")
            log.info("%s", findings[-1])
    store.mark_applied()
    spill_files.clear(backing)
    return findings


def _complete_save(backing: Backing, contents: Contents, changes: Changes) -> bool:
    """Returns whether any of it had reached the disk."""
    untouched = 0
    for before, after in changes:
        found = _read(backing, after.path)
        digest = ABSENT if found is None else digest_of(found)
        old_digest = before.digest if before else ABSENT
        if after.cause == Cause.FOUND or digest == old_digest != after.digest:
            untouched += 1
        elif found is not None and digest != after.digest:
            _complete(backing, after, found, contents.get(old_digest), contents.get(after.digest))
    return untouched < len(changes)


class _Published:
    def __init__(self, backing: Backing, store: Store, contents: Contents, sequence: int, changes: Changes) -> None:
        self._backing = backing
        self._store = store
        self._contents = contents
        self._sequence = sequence
        self._entries = [after for _, after in changes]
        self._changes = [
            DiskChange(after.path, _content(before), _content(after), after.other_path)
            for before, after in changes
            if after.cause in PUBLISHED and not after.message  # Messages are whole once they are journaled.
        ]
        self._found = {one.path: _left_by_daemon(backing, contents, one) for one in self._changes}
        self._began = max(self._entries[-1].time, store.marked_at())

    def recover(self) -> str | None:
        """Returns what has become of it, unless it had landed whole."""
        known = [(one, found) for one in self._changes if (found := self._found[one.path])]
        remaining = [one._replace(old=found) for one, found in known if found != one.new]
        if remaining and all(found == one.old for one, found in known):
            self._store.withdraw(self._sequence)
            return "none of it is in the folder, so it is dropped"
        changed = (self._moved_on(remaining) or self._complete(remaining)) if remaining else None
        if self._entries[-1].cause == Cause.TRANSACTION:
            _journal_large_files(self._backing, self._store, self._entries)
        if changed:
            return self._leave_partial(changed)
        return f"all its {len(self._changes):,} changes have now landed" if remaining else None

    def _moved_on(self, remaining: list[DiskChange]) -> bytes | None:
        """A path that shows that somebody has worked in the tree since."""
        if unknown := next((path for path, found in self._found.items() if found is None), None):
            return unknown
        to_do = {one.path for one in remaining}
        last_written, missing = self._began, None
        for one in self._changes:
            if one.path.endswith(b"/"):
                continue
            status, is_old = self._backing.probe(one.path), self._found[one.path] == one.old
            if status is None or stat.S_ISDIR(status.st_mode):
                missing = missing or (one.path if one.path in to_do and is_old and not one.other_path else None)
            elif is_old:
                if one.path in to_do and min(status.st_mtime, status.st_ctime) > self._began:
                    return one.path  # It has been put back, as by `git checkout`.
            elif missing and status.st_nlink == 1 and not one.other_path:
                return missing  # Files are written in order, so it has been removed again, as by `git clean`.
            else:
                last_written = max(last_written, status.st_ctime)
        for folder in sorted({b"", *(folder for path in self._found for folder in folders_above(path))}):
            if (status := self._backing.probe(folder + _REFLOG)) and status.st_mtime > last_written:
                return folder + b".git/HEAD"
        return None

    def _complete(self, remaining: list[DiskChange]) -> bytes | None:
        """Returns the first path that it had to leave out."""
        left_out = None
        for path, step in Applier(self._backing, self._contents, spills=True).steps(remaining):
            try:
                step()
            except (OSError, Overtaken) as problem:
                log.info("%r is left out of a commit that was cut short: %r", path, problem)
                left_out = left_out or path
        return left_out

    def _leave_partial(self, changed: bytes) -> str:
        backing, lacking = self._backing, []
        for one in self._changes:
            if _left_by_daemon(backing, self._contents, one) != one.new:
                lacking.append(one.path)
                if spill_files.is_spilled(backing, one.old) and backing.probe(one.path) is None:
                    backing.rename(spill_files.place_of(one.old.digest), one.path)  # It is the only copy.
        first = (lacking or [changed])[0]
        place = max(place for place, entry in enumerate(self._entries) if entry.path == first)
        self._store.write(Batch(records=[(PARTIAL, b"%d" % (self._sequence + place), b"")]))
        return (
            f"the folder lacks {len(lacking):,} of its {len(self._changes):,} changes, and is left so, because "
            f"{os.fsdecode(changed)} has changed since. `ccsfs diff --step {self._sequence}` shows all of them, and "
            f"`ccsfs undo --step {self._sequence}` takes back those that have landed"
        )


def _journal_large_files(backing: Backing, store: Store, entries: list[Entry]) -> None:
    """A large file is known by the inode and times that it has where it landed, or it would pass for a foreign edit."""
    for entry in entries:
        status = backing.probe(entry.path) if entry.size > KEPT_BYTES else None
        if status and status.st_size == entry.size and store.latest(entry.path) == entry:
            digest = stamp_digest(status)
            store.write(Batch([entry._replace(part=entry.part + 1, digest=digest, basis=entry.digest)]))


def _content(entry: Entry | None) -> Content:
    return Content(entry.digest, entry.size, entry.mode) if entry else NOTHING


def _left_by_daemon(backing: Backing, contents: Contents, change: DiskChange) -> Content | None:
    """What is at the path, if that is the old side, the new one, or a step between. Else somebody has been there."""
    path, old, new = change[:3]
    status = backing.probe(path.removesuffix(b"/"))
    is_spilled = spill_files.is_spilled(backing, new)
    if status is None and spill_files.is_spilled(backing, old):
        return NOTHING
    if status is None or stat.S_ISDIR(status.st_mode) != path.endswith(b"/"):
        return NOTHING if stat.S_IFMT(old.mode ^ new.mode) or stat.S_ISLNK(new.mode) else None
    mode = status.st_mode
    if path.endswith(b"/"):
        writable = (side | stat.S_IRWXU for side in (old.mode, new.mode, stat.S_IFDIR))
        return Content(FOLDER, 0, mode) if mode in (old.mode, new.mode, *writable) else None
    for side in new, old:  # A spill file is there from when its first hard link goes, and until its last has landed.
        if (spilled := backing.probe(spill_files.place_of(side.digest))) and os.path.samestat(status, spilled):
            return side._replace(mode=mode)
    if status.st_size > KEPT_BYTES:
        sides = (old,) if is_spilled else (new,) if spill_files.is_spilled(backing, old) else (old, new)
        return next((side._replace(mode=mode) for side in sides if side.size == status.st_size), None)
    data = _read(backing, path) or b""
    found = Content(digest_of(data), len(data), mode)
    if found.digest in (old.digest, new.digest):
        modes = old.mode, new.mode, old.mode | stat.S_IWUSR
        return found if mode | _CLEARED_BY_WRITE in [one | _CLEARED_BY_WRITE for one in modes] else None
    before = contents.get(old.digest) if stat.S_ISREG(old.mode) else b""
    after = contents.get(new.digest)
    return found if before is not None and after is not None and is_torn(data, before, after) else None


def _read(backing: Backing, path: bytes) -> bytes | None:
    status = backing.probe(path)
    return None if status is None else backing.read_keepable(path, status) or b""


def _complete(backing: Backing, entry: Entry, found: bytes, old: bytes | None, new: bytes | None) -> None:
    if found and old is not None and new is not None and is_torn(found, old, new):
        backing.using(entry.path, lambda fd: overwrite(fd, new, found, len(found)), os.O_RDWR)
        log.info("completed a save of %r that was cut short", entry.path)
