"""What expires, and its removal.

1. An entry expires `keep` after the next version replaced it; one that says its file is gone, `keep` after that.
   For a derived file, whose entries are only of its removals, a day takes the place of `keep`.
2. If what is left of the past is larger than `size`, the entries that would expire next go too.
3. A history loses entries only at its old end, and its last one only while nobody has the file in view.
4. Content stays while an entry that stays names it, or while it is pinned (see `pins`).
"""

import itertools
import math
import sqlite3
from typing import Final, NamedTuple

from coordinator import pins, removal
from coordinator.core import Coordinator
from coordinator.jobs import Job, aside, in_slices
from coordinator.model import Cause
from coordinator.space import ENTRY_BYTES
from coordinator.sqlite import SqliteStore

DISCARDED_SECONDS: Final = 24 * 3600.0

_FILES_PER_STEP = 500
_EXPIRIES = f"""
    CREATE TEMP TABLE expiries AS
    WITH derived AS (
        SELECT file FROM journal WHERE cause = '{Cause.DISCARD}'
        EXCEPT SELECT file FROM journal WHERE cause NOT IN ('{Cause.DISCARD}', '{Cause.FOUND}')
    )
    SELECT id, file, digest, is_last, min(due) OVER (PARTITION BY file ORDER BY number DESC, part DESC) AS expires
    FROM (
        SELECT journal.id, file, number, part, digest, lag(time) OVER later IS NULL AS is_last, CASE
            WHEN lag(cause) OVER later != '{Cause.FOUND}' THEN lag(time) OVER later
            WHEN lag(time) OVER later IS NULL AND (digest = x'' OR files.path IS NULL) THEN time
            ELSE 9e999
        END + iif(file IN derived, :discarded, :keep) AS due
        FROM journal JOIN files ON files.id = file
        WINDOW later AS (PARTITION BY file ORDER BY number DESC, part DESC)
    )
"""
_CUT_FOR_SIZE = f"""
    SELECT max(expires) FROM (
        SELECT expires, sum(bytes) OVER (ORDER BY expires DESC) AS total FROM (
            SELECT expires, {ENTRY_BYTES} AS bytes FROM expiries
            UNION ALL SELECT expires, {ENTRY_BYTES} + length(data) FROM needs JOIN packed USING (digest)
            WHERE digest NOT IN pinned
        ) WHERE expires < 9e999
    ) WHERE total > ?
"""


class Limits(NamedTuple):
    keep_seconds: float
    size_bytes: int


class _Expired(NamedTuple):
    entries: list[tuple[int, int | None, bool, bytes | None]]  # id, file, whether it is the last, the file's path
    refusals: list[int]
    contents: removal.Removal
    marks: list[bytes]  # Digests that a purge has noted, to no purpose any more.
    next_expiry: float


def prune(coordinator: Coordinator, store: SqliteStore, limits: Limits, now: float) -> Job[float]:
    """Removes all that has expired. Returns when to look again, if nothing happens meanwhile."""
    store.mentioned = mentioned = set[bytes | None]()
    try:
        pinned, files = set[bytes](), iter(list(coordinator.files))
        while some := list(itertools.islice(files, _FILES_PER_STEP)):
            pinned.update(digest for file in some for digest in pins.of_file(file))
            yield None
        expired = yield from aside(store, lambda db: _survey(db, limits, now, pinned))
        yield from in_slices(store, expired.entries, lambda db, entry: _drop_entry(db, coordinator, *entry))
        yield from in_slices(store, expired.refusals, _drop_refusal)
        while coordinator.refusals and coordinator.refusals[0].time < now - limits.keep_seconds:
            coordinator.refusals.popleft()
        for digest in (yield from removal.carry_out(store, expired.contents, mentioned)):
            if digest not in mentioned:
                coordinator.contents.forget(digest)
        yield from in_slices(store, expired.marks, _drop_marks)
    finally:
        store.mentioned = None
    return expired.next_expiry


def _survey(db: sqlite3.Connection, limits: Limits, now: float, pinned: set[bytes]) -> _Expired:
    keep = limits.keep_seconds
    pinned.update(digest for _, digest in pins.stored(db, now - keep))
    db.execute("CREATE TEMP TABLE pinned (digest BLOB PRIMARY KEY) WITHOUT ROWID")
    db.executemany("INSERT INTO pinned VALUES (?)", zip(pinned))
    db.execute(_EXPIRIES, {"keep": keep, "discarded": min(keep, DISCARDED_SECONDS)})
    db.execute("CREATE TEMP TABLE needs (digest BLOB PRIMARY KEY, expires REAL) WITHOUT ROWID")
    db.execute("INSERT INTO needs SELECT digest, max(expires) FROM expiries GROUP BY digest")
    cut = max(now, db.execute(_CUT_FOR_SIZE, (limits.size_bytes,)).fetchone()[0] or now)
    db.execute(
        "CREATE TEMP TABLE doomed AS SELECT digest FROM contents WHERE digest NOT IN pinned "
        "AND NOT EXISTS (SELECT 1 FROM needs WHERE digest = contents.digest AND expires > ?)",
        (cut,),
    )
    entries = db.execute(
        "SELECT expiries.id, file, is_last, path FROM expiries JOIN files ON files.id = file WHERE expires <= ?1 "
        "AND NOT (is_last AND file IN (SELECT continued_by FROM files WHERE continued_by IS NOT NULL)) "
        "UNION ALL SELECT id, NULL, 1, NULL FROM journal WHERE file IS NULL AND time + ?2 <= ?1 ORDER BY 1",
        (cut, keep),
    ).fetchall()
    refusals = [row[0] for row in db.execute("SELECT id FROM refusals WHERE time < ?", (now - keep,))]
    coming = db.execute(
        "SELECT min(expires) FROM expiries WHERE expires > ?1 "
        "UNION ALL SELECT min(time) + ?2 FROM journal WHERE file IS NULL AND time + ?2 > ?1 "
        "UNION ALL SELECT min(time) + ?2 FROM refusals WHERE time + ?2 >= ?3 "
        # Views end by age too, and then no longer hold content, or the last entry of a file that is gone.
        "UNION ALL SELECT ?3 + ?4 WHERE EXISTS (SELECT 1 FROM views) OR ?5",
        (cut, keep, now, min(keep, DISCARDED_SECONDS), bool(entries)),
    )
    next_expiry = min((time for (time,) in coming if time is not None), default=math.inf)
    marks = db.execute(
        "SELECT digest FROM purged JOIN needs USING (digest) WHERE expires <= ? "
        "UNION SELECT digest FROM released WHERE digest IN doomed",
        (cut,),
    )
    return _Expired(entries, refusals, removal.plan(db), [digest for (digest,) in marks], next_expiry)


def _drop_entry(
    db: sqlite3.Connection, coordinator: Coordinator, entry_id: int, file_id: int | None, last: bool, path: bytes | None
) -> None:
    """Commits and moves have gone on since the survey, and the commit that it saw last may have been withdrawn."""
    if file_id is not None:
        followed = db.execute(
            "SELECT 1 FROM journal AS entry JOIN journal AS later ON later.file = entry.file "
            "AND (later.number, later.part) > (entry.number, entry.part) WHERE entry.id = ? LIMIT 1",
            (entry_id,),
        ).fetchall()
        if not followed:
            if not last or (path is not None and coordinator.files.peek(path)):
                return
            if not db.execute("DELETE FROM files WHERE id = ? AND path IS ?", (file_id, path)).rowcount:
                return
            db.execute("DELETE FROM journal WHERE file = ?", (file_id,))
        elif last:
            return
    db.execute("DELETE FROM journal WHERE id = ?", (entry_id,))


def _drop_marks(db: sqlite3.Connection, digest: bytes) -> None:
    for table in "purged", "released":
        db.execute(f"DELETE FROM {table} WHERE digest = ?", (digest,))


def _drop_refusal(db: sqlite3.Connection, refusal_id: int) -> None:
    db.execute("DELETE FROM refusals WHERE id = ?", (refusal_id,))
