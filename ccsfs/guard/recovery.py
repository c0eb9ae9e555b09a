"""Finishes or takes back the commits that a daemon's death caught between the journal and the disk."""

import logging
import os
import stat

from ccsfs.backing import Backing
from ccsfs.guard.commits import is_torn, overwrite
from coordinator.contents import Contents, digest_of
from coordinator.model import ABSENT, KEPT_BYTES, Cause
from coordinator.store import Entry, Store

log = logging.getLogger(__name__)


def recover(backing: Backing, store: Store) -> None:
    """Only the last commit can have been cut short. What matches neither side of it is left as a foreign edit."""
    for sequence, changes in store.unapplied()[-1:]:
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
