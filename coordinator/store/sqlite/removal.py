"""Takes content out of the store without harming what builds on it."""

import functools
import sqlite3
from collections import deque
from collections.abc import Container
from typing import NamedTuple

from coordinator.store.sqlite import chains, packing
from coordinator.store.sqlite.chains import Compressor, Link
from coordinator.store.sqlite.database import SqliteStore
from coordinator.store.sqlite.jobs import Job, in_slices, in_thread

_BATCH_BYTES = 8 << 20
_BATCH_ROWS = 256
_DEPENDENTS_FIRST = """
    SELECT digest FROM (
        SELECT 1 AS is_raw, id, digest FROM raw JOIN doomed USING (digest)
        UNION ALL SELECT 0, id, digest FROM packed JOIN doomed USING (digest)
    ) ORDER BY is_raw DESC, id DESC
"""
_ORPHANS = """
    SELECT digest FROM (
        SELECT 1 AS is_raw, id, digest FROM raw WHERE base IN doomed
        UNION ALL SELECT 0, id, digest FROM packed WHERE base IN doomed
    ) WHERE digest NOT IN doomed ORDER BY is_raw, id
"""


class Removal(NamedTuple):
    doomed: list[bytes]  # Each before its base.
    orphans: list[bytes]  # What stays and has a doomed base, oldest first.


def plan(db: sqlite3.Connection) -> Removal:
    """For the digests in the temporary table `doomed`."""
    return Removal(*([digest for (digest,) in db.execute(query)] for query in (_DEPENDENTS_FIRST, _ORPHANS)))


def carry_out(store: SqliteStore, removal: Removal, spared: Container[bytes | None] = ()) -> Job[list[bytes]]:
    """Returns what is gone. `spared` may grow meanwhile."""
    orphans, new_roots, removed = deque(removal.orphans), dict[bytes, bytes](), []
    while orphans:
        rebased = yield from in_thread(store, functools.partial(_rebase_some, orphans=orphans, new_roots=new_roots))
        yield from in_slices(store, rebased, lambda db, link: packing.replace(db, link.digest, link))

    def remove(db: sqlite3.Connection, digest: bytes) -> None:
        if digest not in spared and not db.execute("SELECT 1 FROM contents WHERE base = ?", (digest,)).fetchone():
            for table in "raw", "packed":
                db.execute(f"DELETE FROM {table} WHERE digest = ?", (digest,))
            removed.append(digest)

    yield from in_slices(store, removal.doomed, remove)
    return removed


def _rebase_some(db: sqlite3.Connection, orphans: deque[bytes], new_roots: dict[bytes, bytes]) -> list[Link]:
    """Of the orphans of one root, the first stands alone and the others build on it, so that no chain gets longer."""
    compressor, rebased, work_bytes = Compressor(), list[Link](), 0
    while orphans and work_bytes < _BATCH_BYTES and len(rebased) < _BATCH_ROWS:
        digest = orphans.popleft()
        chain = list(chains.links(db, digest))
        if (data := chains.unpack(chain)) is not None:
            base = new_roots.get(chain[-1].digest)
            link = packing.smallest(compressor, digest, data, base or b"", chains.read(db, base) if base else None)
            if link.base is None:
                new_roots[chain[-1].digest] = digest
            rebased.append(link)
            work_bytes += len(data)
    return rebased
