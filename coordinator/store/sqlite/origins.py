"""Which entries of the journal hold a path's content: its own, and those of the names that it came through."""

import sqlite3
from collections.abc import Iterator
from typing import Final, NamedTuple

from coordinator.rules.model import ABSENT, Cause

TEMPORARY_SECONDS: Final = 60.0
"""A copy that was made and removed within this time was part of a save."""

IN_SCOPE: Final = "(:scope = x'' OR {0} = :scope OR ({0} >= :inside AND {0} < :beyond))"

_ROW = "SELECT id, file, sequence, path, digest, cause, time, other_path FROM journal"
_OWN = f"""
    WITH RECURSIVE own(id) AS (
        SELECT id FROM files WHERE {IN_SCOPE.format("path")}
        UNION SELECT files.id FROM files JOIN own ON continued_by = own.id
    )
    {_ROW} WHERE file IN own OR (file IS NOT NULL AND {IN_SCOPE.format("path")})
"""


class _Row(NamedTuple):
    id: int
    file: int
    sequence: int
    path: bytes
    digest: bytes
    cause: str
    time: float
    other_path: bytes | None


def scope_names(scope: bytes) -> dict[str, bytes]:
    """The parameters of `IN_SCOPE`. "0" is the byte after "/"."""
    return {"scope": scope, "inside": scope + b"/", "beyond": scope + b"0"}


def select(db: sqlite3.Connection, scope: bytes) -> None:
    """Adds to the temporary table `chosen` the entries of a file or a folder, also under earlier names."""
    waiting = list(map(_Row._make, db.execute(_OWN, scope_names(scope))))
    chosen = {row.id for row in waiting}
    while waiting:
        row = waiting.pop()
        if row.digest != ABSENT and row.other_path:
            for earlier in _before_move(db, row):
                if earlier.id not in chosen:
                    chosen.add(earlier.id)
                    waiting.append(earlier)
    db.executemany("INSERT OR IGNORE INTO chosen VALUES (?)", zip(chosen))


def select_temporaries(db: sqlite3.Connection) -> None:
    """Adds the short-lived files that ended with content in the temporary table `wanted`: backups, refused saves."""
    query = f"{_ROW} WHERE id NOT IN chosen AND digest IN (SELECT digest FROM wanted) AND size > 0"
    for row in map(_Row._make, db.execute(query).fetchall()):
        end = db.execute(f"{_ROW} WHERE file = ? AND id > ? ORDER BY number, part LIMIT 1", (row.file, row.id))
        if (removal := next(map(_Row._make, end), None)) and removal.cause == Cause.REMOVE:
            life = [removal]
            for earlier in _earlier(db, removal):
                if earlier.digest == ABSENT:
                    break
                life.append(earlier)
            if life[-1].cause != Cause.FOUND and removal.time - life[-1].time < TEMPORARY_SECONDS:
                db.executemany("INSERT OR IGNORE INTO chosen VALUES (?)", [(entry.id,) for entry in life])


def _before_move(db: sqlite3.Connection, arrival: _Row) -> Iterator[_Row]:
    """The history of the name that the content came from, back to where another file left that name."""
    # The two sides of a move are neighbours in one commit, but for an entry of what was found there.
    query = f"{_ROW} WHERE id BETWEEN ?1 - 2 AND ?1 + 2 AND sequence = ?2 AND path = ?3 AND other_path = ?4"
    rows = db.execute(query, (arrival.id, arrival.sequence, arrival.other_path, arrival.path)).fetchall()
    for departure in map(_Row._make, rows):
        yield departure
        for row in _earlier(db, departure):
            if row.digest == ABSENT and row.other_path and not _is_backup(row.other_path, row.path):
                break
            yield row


def _earlier(db: sqlite3.Connection, row: _Row) -> Iterator[_Row]:
    query = (
        f"{_ROW} WHERE file = ? AND (number, part) < (SELECT number, part FROM journal WHERE id = ?) "
        "ORDER BY number DESC, part DESC"
    )
    return map(_Row._make, db.execute(query, (row.file, row.id)))


def _is_backup(path: bytes, original: bytes) -> bool:
    """Editors move `plan.md` to `plan.md~` or `.plan.md.bak`, and then write it anew."""
    return original.rpartition(b"/")[2] in path.rpartition(b"/")[2]
