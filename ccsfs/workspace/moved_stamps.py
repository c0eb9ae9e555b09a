"""A large file is known by its stamp. A rename or a change to its links moves that, and makes no new version."""

import contextlib
import os
from collections.abc import Iterator
from typing import Final

from ccsfs.workspace.content import stamp_digest
from coordinator.rules.model import KEPT_BYTES
from coordinator.store.interface import Batch, Store, StoreError

_KIND: Final = "moved stamp"


class MovedStamps:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._records = dict(store.records(_KIND))  # By inode: the digest of its stamp, then that of its version.

    def version_digest(self, status: os.stat_result) -> bytes:
        digest, record = stamp_digest(status), self._records.get(b"%d" % status.st_ino, b"")
        return record.removeprefix(digest) if record.startswith(digest) else digest

    def note(self, status: os.stat_result, digest: bytes) -> None:
        """The file with this status holds the version with that digest."""
        key, record = b"%d" % status.st_ino, stamp_digest(status) + digest
        self._records[key] = record
        with contextlib.suppress(StoreError):  # The next mount then takes it for a foreign edit.
            self._store.write(Batch(records=[(_KIND, key, record)]))

    @contextlib.contextmanager
    def changing_links(self, fd: int) -> Iterator[None]:
        """Surrounds changes to some names of a file, so that its other hard links keep their version."""
        before = os.fstat(fd)
        digest = self.version_digest(before)
        try:
            yield
        finally:
            after = os.fstat(fd)
            is_unwritten = (after.st_size, after.st_mtime_ns) == (before.st_size, before.st_mtime_ns)
            if is_unwritten and before.st_nlink > 1 and after.st_size > KEPT_BYTES:
                self.note(after, digest)
