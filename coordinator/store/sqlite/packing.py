"""Turns raw content into zstd frames and deltas, in chains that stay short."""

import itertools
import sqlite3
from typing import Final

from coordinator.store.sqlite import chains
from coordinator.store.sqlite.chains import Compressor, Form, Link
from coordinator.store.sqlite.database import SqliteStore
from coordinator.store.sqlite.jobs import Job, in_slices, in_thread
from coordinator.store.sqlite.space import ENTRY_BYTES

MOST_LINKS: Final = 32
"""A delta is put on no chain this long, but on that chain's root."""

MOST_CHAIN_BYTES: Final = 64 << 20
"""Nor on one whose deltas would unpack to more than this."""

TAILS_PER_MERGE: Final = 32
"""Every 32nd tail holds the last 32 appends, every 1,024th the last 1,024, and so on."""

_BATCH_ROWS = 256
_BATCH_BYTES = 8 << 20
_LEAST_DELTA_BYTES = 64
_CLEAR_GAIN = 16
_RENAME_DISTANCE = 512  # How many entries after its temporary file a save's rename is looked for.
_PREDECESSORS = """
    SELECT digest, (
        SELECT digest FROM journal AS earlier
        WHERE file = entry.file AND (number, part) < (entry.number, entry.part) AND size > 0
        ORDER BY number DESC, part DESC LIMIT 1
    ) AS predecessor
    FROM journal AS entry
    WHERE id BETWEEN ?1 AND ?2 AND digest IN (SELECT digest FROM raw WHERE id <= ?3) AND predecessor != digest
    ORDER BY id DESC
"""


def is_due(store: SqliteStore) -> bool:
    with store.writing() as db:
        return bool(db.execute("SELECT 1 FROM raw LIMIT 1").fetchall())


def pack_some(store: SqliteStore) -> Job[tuple[int, int]]:
    """Packs the oldest raw content. Returns its bytes, and about how many it takes now with its entries."""
    raw_bytes, packed = yield from in_thread(store, lambda db: _Packer(db).pack_batch())
    yield from in_slices(store, packed.items(), lambda db, item: replace(db, *item))
    return raw_bytes, sum(len(link.data) + 2 * ENTRY_BYTES for link in packed.values() if link)


def replace(db: sqlite3.Connection, digest: bytes, link: Link | None) -> None:
    """Stores content in another form. Without one, it was a tail whose base is lost."""
    db.execute("DELETE FROM raw WHERE digest = ?", (digest,))
    if link:
        db.execute(
            "INSERT INTO packed (digest, form, base, appends, data) VALUES (?1, ?2, ?3, ?4, ?5) "
            "ON CONFLICT (digest) DO UPDATE SET form = ?2, base = ?3, appends = ?4, data = ?5",
            link,
        )


def smallest(compressor: Compressor, digest: bytes, data: bytes, base: bytes, base_data: bytes | None) -> Link:
    """A delta, if that saves enough to be worth depending on its base."""
    if not base_data or len(data) < _LEAST_DELTA_BYTES:
        return compressor.alone(digest, data)
    delta = compressor.delta(digest, data, base, base_data)
    if len(delta.data) * _CLEAR_GAIN < len(data):
        return delta
    alone = compressor.alone(digest, data)
    return delta if len(delta.data) * 3 < len(alone.data) * 2 else alone


class _Packer:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._compressor = Compressor()
        self._made: dict[bytes, Link] = {}
        self._unpacked: dict[bytes, bytes] = {}
        self._work_bytes = 0

    def pack_batch(self) -> tuple[int, dict[bytes, Link | None]]:
        rows = self._db.execute("SELECT id, sequence, digest FROM raw ORDER BY id LIMIT ?", (_BATCH_ROWS,)).fetchall()
        if not rows:
            return 0, {}
        span = rows[0][1], rows[-1][1] + _RENAME_DISTANCE, rows[-1][0]
        predecessors = dict(self._db.execute(_PREDECESSORS, span))
        raw_bytes, packed = 0, dict[bytes, Link | None]()
        for row_id, _, digest in rows:
            base, data = self._db.execute("SELECT base, data FROM raw WHERE id = ?", (row_id,)).fetchone()
            link = self._tail(digest, data, base) if base else self._whole(digest, data, predecessors.get(digest))
            packed[digest] = link
            if link:
                self._made[digest] = link
            raw_bytes += len(data)
            if raw_bytes + self._work_bytes > _BATCH_BYTES:
                break
        return raw_bytes, packed

    def _whole(self, digest: bytes, data: bytes, predecessor: bytes | None) -> Link:
        self._unpacked[digest] = data
        chain = list(chains.links(self._db, predecessor, self._made)) if predecessor else []
        if not chain or chain[0].form == Form.RAW:
            return self._compressor.alone(digest, data)
        deltas = sum(link.form == Form.DELTA for link in chain)
        if len(chain) >= MOST_LINKS or (deltas + 1) * len(data) > MOST_CHAIN_BYTES:
            chain = chain[-1:]
        base = chain[0].digest
        base_data = self._unpacked.get(base)
        if base_data is None:
            base_data = chains.unpack(chain)
            self._work_bytes += len(base_data or b"")
        return smallest(self._compressor, digest, data, base, base_data)

    def _tail(self, digest: bytes, data: bytes, base: bytes) -> Link | None:
        chain = chains.links(self._db, base, self._made)
        last = next(chain, None)
        if last is None or last.form == Form.RAW:
            start = chains.unpack([last, *chain]) if last else None
            return None if start is None else self._compressor.alone(digest, start + data)
        appends, span = last.appends + 1, 1
        while appends % (span * TAILS_PER_MERGE) == 0:
            span *= TAILS_PER_MERGE
        merged = []
        for link in itertools.chain([last], chain):
            if link.appends <= appends - span or link.base is None:
                break
            merged.append(link)
            base = link.base
        earlier = chains.joined(merged)
        return None if earlier is None else self._compressor.tail(digest, earlier + data, base, appends)
