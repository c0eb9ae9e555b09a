"""Stored trails in SQL: their queries, and what expires."""

import sqlite3
from collections.abc import Iterator
from typing import Final

from coordinator.store.history import TrailRow

EXPIRED_BEFORE: Final = "reads expired before"
_ROW_BYTES: Final = 200  # What a run of reads is reckoned to take with its trail, beside its data.
_BELOW: Final = """
    WITH RECURSIVE below(id) AS (VALUES (?) UNION SELECT trails.id FROM trails JOIN below ON {})
    SELECT trails.* FROM below JOIN trails USING (id)
"""
_CUT_FOR_SIZE: Final = f"""
    SELECT max(tick) + 1 FROM (
        SELECT tick, sum(length(data) + {_ROW_BYTES}) OVER (ORDER BY tick DESC) AS total FROM reads
    ) WHERE total > ?
"""


class SqliteTrails:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def below(self, trail: int, wide: bool) -> list[TrailRow]:
        link = "launcher = below.id OR (parent = below.id AND launcher IS NULL)" if wide else "parent = below.id"
        return list(map(TrailRow._make, self._db.execute(_BELOW.format(link), (trail,))))

    def runs_of(self, trail: int) -> list[bytes]:
        return [data for (data,) in self._db.execute("SELECT data FROM reads WHERE trail = ? ORDER BY tick", (trail,))]

    def runs_since(self, tick: int, agent: str | None) -> Iterator[tuple[str, bytes]]:
        runs = "SELECT label, data FROM reads JOIN trails ON id = trail"
        return self._db.execute(
            f"{runs} WHERE reads.tick >= ? AND coalesce(label = ?, 1) ORDER BY reads.tick", (tick, agent)
        )

    def expired_before(self) -> int:
        found = self._db.execute("SELECT value FROM facts WHERE name = ?", (EXPIRED_BEFORE,)).fetchone()
        return int(found[0]) if found else 0


def expired(db: sqlite3.Connection, before_tick: int, most_bytes: int) -> tuple[list[tuple[str, int, int]], int | None]:
    """The rows that are too old or too many, for `drop`, and the tick of the oldest that stays."""
    cut = max(before_tick, db.execute(_CUT_FOR_SIZE, (most_bytes,)).fetchone()[0] or 0)
    rows = [
        (table, key, tick)
        for table in ("reads", "trails")
        for key, tick in db.execute(f"SELECT rowid, tick FROM {table} WHERE tick < ? ORDER BY tick", (cut,))
    ]
    return rows, db.execute("SELECT min(tick) FROM trails WHERE tick >= ?", (cut,)).fetchone()[0]


def drop(db: sqlite3.Connection, row: tuple[str, int, int]) -> None:
    """A trail that has grown since `expired` stays."""
    table, key, tick = row
    db.execute(f"DELETE FROM {table} WHERE rowid = ? AND tick = ?", (key, tick))
    if table == "reads":
        db.execute("REPLACE INTO facts VALUES (?, ?)", (EXPIRED_BEFORE, str(tick + 1)))


def drop_all(db: sqlite3.Connection) -> None:
    db.execute("REPLACE INTO facts SELECT ?, tick + 1 FROM reads ORDER BY tick DESC LIMIT 1", (EXPIRED_BEFORE,))
    db.execute("DELETE FROM reads")
    db.execute("DELETE FROM trails")
