"""What expires, and its removal.

1. An entry expires `keep` after the next version replaced it; one that says its file is gone, `keep` after that.
   For a derived file, whose entries are only of its removals, a day takes the place of `keep`.
2. If what is left of the past is larger than `size`, the entries that would expire next go too.
3. A history loses entries only at its old end, and its last one only while nobody has the file in view.
4. Content stays while an entry that stays names it, as its own or its spec's, or while it is pinned (see `pins`).
5. That a message was taken stays known for longer, since a later message may have to follow it.
6. Reads expire `keep` after they were made, and take an eighth of `size` at most.
7. A file that is not guarded is journaled only so that a commit lands whole. It expires as if that had removed it.
"""

import math
import sqlite3
from collections.abc import Callable, Collection
from typing import Final, NamedTuple

from coordinator.rules.addresses import MESSAGE_FOLDER
from coordinator.rules.model import DATABASE_LOGS, DISCARDED_SECONDS, REPOSITORY_FOLDERS, Cause
from coordinator.store.formats import HORIZON
from coordinator.store.history import EXPIRED_NAME, TICKS_PER_SECOND, TURN
from coordinator.store.interface import Limits
from coordinator.store.sqlite import pins, removal, space, trails
from coordinator.store.sqlite.database import SqliteStore
from coordinator.store.sqlite.history import no_message
from coordinator.store.sqlite.jobs import Job, in_slices, in_thread
from coordinator.store.sqlite.space import ENTRY_BYTES

CONVERSATION_SECONDS: Final = 30 * 24 * 3600.0
"""For so long at least, the journal remembers a message that was taken, though not what it said."""

_READS_SHARE = 8
_LASTING = " OR ".join(
    f"'/' || CAST(path AS TEXT) || '/' GLOB '*{part.decode()}'"
    for part in (*(b"/%s/*" % name for name in REPOSITORY_FOLDERS), *(end + b"/" for end in DATABASE_LOGS))
)
_DERIVED = f"""
    INSERT INTO derived SELECT file FROM journal WHERE +file IS NOT NULL GROUP BY +file
    HAVING min(cause IN ('{Cause.DISCARD}', '{Cause.FOUND}')) AND NOT ({_LASTING})
"""
# When all that came before an entry expires. What was found is dated by its file's own time, which may be any.
_DUE = f"iif(cause = '{Cause.FOUND}', 9e999, time + iif(file IN derived, :discarded, :keep))"
_IS_END = "(digest = x'' OR file IN unguarded OR (SELECT path FROM files WHERE files.id = file) IS NULL)"
_EXPIRED = f"""
    INSERT INTO expired
    WITH newest_due(of_file, due_id) AS (
        SELECT file, max(id) FROM journal WHERE {_DUE} <= :cut GROUP BY +file
    )
    SELECT id, id = due_id FROM newest_due CROSS JOIN journal ON file = of_file WHERE id < due_id OR (
        id = due_id AND {_IS_END} AND id = (SELECT max(id) FROM journal WHERE file = of_file)
        AND file NOT IN (SELECT continued_by FROM files WHERE continued_by IS NOT NULL)
        AND NOT (substr(path, 1, length(:messages)) = :messages AND time > :now - {CONVERSATION_SECONDS})
    )
    UNION ALL SELECT id, 1 FROM journal WHERE file IS NULL AND {_DUE} <= :cut
"""
_CUT_FOR_SIZE = f"""
    WITH expiries AS (
        SELECT digest, coalesce(min({_DUE}) OVER later, iif({_IS_END}, {_DUE}, 9e999)) AS expires
        FROM journal WHERE file IS NOT NULL
        WINDOW later AS (PARTITION BY file ORDER BY id DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
    ), needs AS (SELECT digest, max(expires) AS expires FROM expiries GROUP BY digest)
    SELECT max(expires) FROM (
        SELECT expires, sum(bytes) OVER (ORDER BY expires DESC) AS total FROM (
            SELECT expires, {ENTRY_BYTES} AS bytes FROM expiries
            UNION ALL SELECT expires, {ENTRY_BYTES} + length(data) FROM needs JOIN packed USING (digest)
            WHERE digest NOT IN pinned
        ) WHERE expires < 9e999
    ) WHERE total > :size
"""
_LAST_PUBLISHED = f"""
    SELECT file, files.path FROM (SELECT file, cause, digest, max(id) FROM journal GROUP BY +file)
    JOIN files ON files.id = file
    WHERE cause IN ('{Cause.API}', '{Cause.TRANSACTION}', '{Cause.RESTORE}', '{Cause.UNDO}', '{Cause.DISCARD}')
        AND digest != x'' AND files.path IS NOT NULL AND {no_message("files.path")}
"""
_DOOMED = """
    CREATE TEMP TABLE doomed AS SELECT digest FROM contents
    WHERE digest NOT IN pinned AND digest NOT IN (SELECT digest FROM journal WHERE id NOT IN (SELECT id FROM expired))
    AND hex(digest) NOT IN (
        SELECT upper(substr(spec, 1, 32)) FROM journal WHERE spec NOTNULL AND id NOT IN (SELECT id FROM expired)
    )
"""
_MARKS = """
    SELECT digest FROM journal JOIN purged USING (digest) WHERE id IN (SELECT id FROM expired)
    UNION SELECT digest FROM released WHERE digest IN doomed
"""
_ENTRIES = """
    SELECT expired.id, file, is_last, files.path
    FROM expired JOIN journal USING (id) LEFT JOIN files ON files.id = file ORDER BY expired.id
"""
_FORGET_ORIGIN = """
    UPDATE journal SET other_path = :name WHERE id BETWEEN :id - 2 AND :id + 2 AND (sequence, path, other_path) = (
        SELECT sequence, other_path, path FROM journal WHERE id = :id AND digest = x''
    )
"""
_MOVE_HORIZON = f"""
    REPLACE INTO facts SELECT '{HORIZON}', sequence FROM journal WHERE id = ? AND cause != '{Cause.DISCARD}'
    AND sequence > coalesce((SELECT CAST(value AS INTEGER) FROM facts WHERE name = '{HORIZON}'), 0)
"""
_TURNS = f"SELECT key, json_extract(CAST(record AS TEXT), '$.time') AS time FROM records WHERE kind = '{TURN}'"
# Views end by age too, and then no longer hold content, or the last entry of a file that is gone.
_NEXT_EXPIRY = f"""
    SELECT min(due) FROM (
        SELECT {_DUE} AS due FROM journal WHERE due > :cut
        AND (number > 1 OR part > 0 OR digest = x'' OR file IN unguarded)
        UNION ALL SELECT time + :keep FROM refusals WHERE time >= :now - :keep
        UNION ALL SELECT time + :keep FROM ({_TURNS}) WHERE time >= :now - :keep
        UNION ALL SELECT :now + :discarded WHERE EXISTS (SELECT 1 FROM views UNION ALL SELECT 1 FROM expired)
        UNION ALL SELECT 9e999
    )
"""


class Expired(NamedTuple):
    entries: list[tuple[int, int | None, bool, bytes | None]]  # id, file, whether it is the last, the file's path
    refusals: list[int]
    turns: list[bytes]
    contents: removal.Removal
    marks: list[bytes]  # Digests that a purge has noted, to no purpose any more.
    reads: list[tuple[str, int, int]]
    next_expiry: float


def last_published(store: SqliteStore) -> Job[list[tuple[int, bytes]]]:
    """The id and path of each file whose present version came by a way that journals files of any class."""
    return (yield from in_thread(store, lambda db: db.execute(_LAST_PUBLISHED).fetchall()))


def plan(db: sqlite3.Connection, limits: Limits, now: float, pinned: set[bytes], unguarded: Collection[int]) -> Expired:
    keep = limits.keep_seconds
    pinned.update(digest for _, digest in pins.stored(db, now - keep))
    db.execute("CREATE TEMP TABLE pinned (digest BLOB PRIMARY KEY) WITHOUT ROWID")
    db.executemany("INSERT INTO pinned VALUES (?)", zip(pinned))
    db.execute("CREATE TEMP TABLE unguarded (file INTEGER PRIMARY KEY)")
    db.executemany("INSERT INTO unguarded VALUES (?)", zip(unguarded))
    db.execute("CREATE TEMP TABLE derived (file INTEGER UNIQUE)")
    db.execute("CREATE TEMP TABLE expired (id INTEGER PRIMARY KEY, is_last INTEGER)")
    if db.execute("SELECT 1 FROM journal WHERE cause = ? LIMIT 1", (Cause.DISCARD.value,)).fetchall():
        db.execute(_DERIVED)
    names = {"now": now, "cut": now, "keep": keep, "discarded": min(keep, DISCARDED_SECONDS), "size": limits.size_bytes}
    if space.used_bytes_in(db) > limits.size_bytes:
        names["cut"] = max(now, db.execute(_CUT_FOR_SIZE, names).fetchone()[0] or now)
    db.execute(_EXPIRED, names | {"messages": MESSAGE_FOLDER})
    db.execute(_DOOMED)
    before_tick = int(max(0, now - keep) * TICKS_PER_SECOND)
    reads, oldest_tick = trails.expired(db, before_tick, limits.size_bytes // _READS_SHARE)
    return Expired(
        db.execute(_ENTRIES).fetchall(),
        [refusal_id for (refusal_id,) in db.execute("SELECT id FROM refusals WHERE time < ?", (now - keep,))],
        [key for (key,) in db.execute(f"SELECT key FROM ({_TURNS}) WHERE time < ?", (now - keep,))],
        removal.plan(db),
        [digest for (digest,) in db.execute(_MARKS)],
        reads,
        min(db.execute(_NEXT_EXPIRY, names).fetchone()[0], (oldest_tick or math.inf) / TICKS_PER_SECOND + keep),
    )


def drop_rows(store: SqliteStore, expired: Expired, is_in_use: Callable[[bytes], object]) -> Job[None]:
    """Removes the entries, refusals, turns and reads. A path that is in use keeps its last entry (rule 3)."""
    yield from in_slices(store, expired.entries, lambda db, entry: _drop_entry(db, is_in_use, *entry))
    yield from in_slices(store, expired.refusals, _drop_refusal)
    yield from in_slices(store, expired.turns, _drop_turn)
    yield from in_slices(store, expired.reads, trails.drop)


def _drop_entry(
    db: sqlite3.Connection,
    is_in_use: Callable[[bytes], object],
    entry_id: int,
    file_id: int | None,
    last: bool,
    path: bytes | None,
) -> None:
    """Commits and moves have gone on since the plan, and the commit that it saw last may have been withdrawn."""
    if file_id is not None:
        followed = db.execute(
            "SELECT 1 FROM journal AS entry JOIN journal AS later ON later.file = entry.file "
            "AND (later.number, later.part) > (entry.number, entry.part) WHERE entry.id = ? LIMIT 1",
            (entry_id,),
        ).fetchall()
        if not followed:
            if not last or (path is not None and is_in_use(path)):
                return
            if not db.execute("DELETE FROM files WHERE id = ? AND path IS ?", (file_id, path)).rowcount:
                return
            db.execute("DELETE FROM journal WHERE file = ? AND id != ?", (file_id, entry_id))
        elif last:
            return
    if last:
        db.execute(_MOVE_HORIZON, (entry_id,))
    db.execute(_FORGET_ORIGIN, {"id": entry_id, "name": EXPIRED_NAME})
    db.execute("DELETE FROM journal WHERE id = ?", (entry_id,))


def drop_marks(db: sqlite3.Connection, digest: bytes) -> None:
    for table in "purged", "released":
        db.execute(f"DELETE FROM {table} WHERE digest = ?", (digest,))


def _drop_refusal(db: sqlite3.Connection, refusal_id: int) -> None:
    db.execute("DELETE FROM refusals WHERE id = ?", (refusal_id,))


def _drop_turn(db: sqlite3.Connection, key: bytes) -> None:
    db.execute("DELETE FROM records WHERE kind = ? AND key = ?", (TURN, key))
