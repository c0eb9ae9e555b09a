"""Finishes or takes back the commits that a daemon's death caught between the journal and the disk."""

import contextlib
import functools
import logging
import os
import stat

from ccsfs.backing import Backing
from ccsfs.guard.commits import is_torn, overwrite, write_whole
from ccsfs.guard.core import Guard
from ccsfs.guard.observer import content_of
from ccsfs.linux import proc
from ccsfs.processes import BOOT
from coordinator.contents import Contents, digest_of
from coordinator.journal import Change
from coordinator.model import ABSENT, KEPT_BYTES, Cause
from coordinator.store import Entry, Store

log = logging.getLogger(__name__)


def recover(backing: Backing, store: Store) -> None:
    """Only the last commit can have been cut short. What matches neither side of it is left as a foreign edit."""
    # After the machine's death the disk may be ahead of the journal, with data that was fsynced.
    is_same_boot = store.fact(BOOT) == proc.boot_id()
    for sequence, changes in store.unapplied()[-1:] if is_same_boot else ():
        contents = Contents(store)
        untouched = 0
        for before, after in changes:
            found = _read(backing, after.path)
            digest = ABSENT if found is None else digest_of(found)
            old_digest = before.digest if before else ABSENT
            if after.cause == Cause.FOUND or digest == old_digest != after.digest:
                untouched += 1
            elif found is not None and digest != after.digest:
                _complete(backing, after, found, contents.get(old_digest), contents.get(after.digest))
        if untouched == len(changes):
            store.withdraw(sequence)
    store.mark_applied()


def put_back_begun(guard: Guard) -> None:
    """A file that was removed and created again, for a save that never came, gets its last whole version back."""
    coordinator, backing = guard.coordinator, guard.backing
    for begun, whole in coordinator.store.begun():
        status, data = backing.probe(begun.path), coordinator.contents.get(whole.digest)
        if status and data and stat.S_ISREG(status.st_mode & whole.mode) and status.st_size == 0:
            change = Change(coordinator.files.get(begun.path), content_of(data, whole.mode), Cause.PUT_BACK, seen=False)
            write = functools.partial(write_whole, data=data, mode=whole.mode)
            with contextlib.suppress(OSError):  # The version stays in the journal.
                apply = functools.partial(backing.using, begun.path, write, os.O_WRONLY)
                guard.committer.commit(coordinator.agents.foreign, [change], apply)


def _read(backing: Backing, path: bytes) -> bytes | None:
    status = backing.probe(path)
    if status is None:
        return None
    if stat.S_ISLNK(status.st_mode):
        return backing.read_link(path)
    try:
        return backing.read(path) if stat.S_ISREG(status.st_mode) and status.st_size <= KEPT_BYTES else b""
    except PermissionError:
        return b""


def _complete(backing: Backing, entry: Entry, found: bytes, old: bytes | None, new: bytes | None) -> None:
    if found and old is not None and new is not None and is_torn(found, old, new):
        backing.using(entry.path, lambda fd: overwrite(fd, new, found, len(found)), os.O_RDWR)
        log.info("completed a save of %r that was cut short", entry.path)
