"""Completes or withdraws the commits that a daemon's death caught between the journal and the disk."""

import contextlib
import functools
import logging
import os
import stat

from ccsfs.base.linux import proc
from ccsfs.engine import spill_files
from ccsfs.engine.apply import Applier, DiskChange, Overtaken
from ccsfs.engine.commit import Apply, Committer
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.content import content_of, read_content
from ccsfs.workspace.overwrite import is_torn, overwrite, write_whole
from ccsfs.workspace.processes import BOOT
from ccsfs.workspace.schemas.checks import SchemaChecks
from coordinator import tuning
from coordinator.rules.model import ABSENT, FOLDER, KEPT_BYTES, NOTHING, PUBLISHED, Cause, Content
from coordinator.state.contents import Contents, digest_of
from coordinator.state.coordinator import Coordinator
from coordinator.state.journal import Change
from coordinator.store.interface import Batch, Entry, Store

log = logging.getLogger(__name__)


def recover(backing: Backing, store: Store) -> None:
    """Only the last commit can have been cut short, and a published one while others went on.

    What matches neither side of it is left as a foreign edit.
    """
    # After the machine's death the disk may be ahead of the journal, with data that was fsynced.
    is_same_boot = store.fact(BOOT) == proc.boot_id()
    commits, contents = store.unapplied() if is_same_boot else [], Contents(store)
    for sequence, changes in commits:
        if changes[-1][1].cause in PUBLISHED:
            is_untouched = not _complete_published(backing, contents, changes)
        else:
            is_untouched = sequence == commits[-1][0] and not _complete_save(backing, contents, changes)
        if is_untouched:
            store.withdraw(sequence)
        elif changes[-1][1].cause == Cause.TRANSACTION:
            _journal_large_files(backing, store, [after for _, after in changes])
    store.mark_applied()
    spill_files.clear(backing)


def _complete_save(backing: Backing, contents: Contents, changes: list[tuple[Entry | None, Entry]]) -> bool:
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


def _complete_published(backing: Backing, contents: Contents, changes: list[tuple[Entry | None, Entry]]) -> bool:
    """Returns whether any of it had reached the disk."""
    disk_changes = [
        DiskChange(after.path, _content(before), _content(after), after.other_path)
        for before, after in changes
        if after.cause in PUBLISHED and not after.message
    ]
    if not disk_changes:  # Messages alone are whole once they are journaled.
        return True
    left = [(one, found) for one in disk_changes if (found := _left_by_daemon(backing, contents, one))]
    if len(left) == len(disk_changes) and all(found == one.old for one, found in left):
        return False
    remaining = [one._replace(old=found) for one, found in left if found != one.new]
    for path, step in Applier(backing, contents, spills=True).steps(remaining):
        try:
            step()
        except (OSError, Overtaken) as problem:
            log.info("%r is left out of a commit that was cut short: %s", path, problem)
    log.info("completed a commit of %d changes that was cut short", len(disk_changes))
    return True


def _journal_large_files(backing: Backing, store: Store, entries: list[Entry]) -> None:
    """A large file is known by the inode and times that it has where it landed, or it would pass for a foreign edit."""
    for entry in entries:
        status = backing.probe(entry.path) if entry.size > KEPT_BYTES else None
        if status and status.st_size == entry.size and store.latest(entry.path) == entry:
            digest = read_content(None, status).digest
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
        return NOTHING if stat.S_IFMT(old.mode ^ new.mode) else None
    mode = status.st_mode
    if path.endswith(b"/"):
        writable = (side | stat.S_IRWXU for side in (old.mode, new.mode, stat.S_IFDIR))
        return Content(FOLDER, 0, mode) if mode in (old.mode, new.mode, *writable) else None
    if status.st_size > KEPT_BYTES:
        sides = (old,) if is_spilled else (new,) if spill_files.is_spilled(backing, old) else (old, new)
        return next((side._replace(mode=mode) for side in sides if side.size == status.st_size), None)
    data = _read(backing, path) or b""
    found = Content(digest_of(data), len(data), mode)
    if found.digest in (old.digest, new.digest):
        return found if mode in (old.mode, new.mode, old.mode | stat.S_IWUSR) else None
    before = contents.get(old.digest) if stat.S_ISREG(old.mode) else b""
    after = contents.get(new.digest)
    return found if before is not None and after is not None and is_torn(data, before, after) else None


def put_back_begun(coordinator: Coordinator, backing: Backing, schemas: SchemaChecks, committer: Committer) -> None:
    """Undoes the creation of a file for a save that never came.

    One that had been removed for that save gets its last whole version back. A new checked one goes again.
    """
    for before, begun, whole in coordinator.store.begun():
        status, file = backing.probe(begun.path), coordinator.files.get(begun.path)
        if status is None or not stat.S_ISREG(status.st_mode) or status.st_size:
            continue
        is_save = before and before.agent == begun.agent and begun.time - before.time < tuning.JUST_REMOVED_SECONDS
        data = coordinator.contents.get(whole.digest) if whole and stat.S_ISREG(whole.mode) else None
        apply: Apply
        if schemas.covers(begun.path) and not (is_save and data):
            content, apply = NOTHING, functools.partial(backing.unlink, begun.path)
        elif whole and data:
            write = functools.partial(write_whole, data=data, mode=whole.mode)
            content = content_of(data, whole.mode)
            apply = functools.partial(backing.using, begun.path, write, os.O_WRONLY)
        else:
            continue
        with contextlib.suppress(OSError):  # The version stays in the journal.
            committer.commit(coordinator.agents.foreign, [Change(file, content, Cause.PUT_BACK, False)], apply)


def _read(backing: Backing, path: bytes) -> bytes | None:
    status = backing.probe(path)
    return None if status is None else backing.read_keepable(path, status) or b""


def _complete(backing: Backing, entry: Entry, found: bytes, old: bytes | None, new: bytes | None) -> None:
    if found and old is not None and new is not None and is_torn(found, old, new):
        backing.using(entry.path, lambda fd: overwrite(fd, new, found, len(found)), os.O_RDWR)
        log.info("completed a save of %r that was cut short", entry.path)
