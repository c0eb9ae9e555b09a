"""Removes a path's content for good. Its entries stay, without their command lines, which may quote the content.

All other command lines lose the values in that content, and those that an older release has not masked.
"""

import functools
import itertools
import sqlite3
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import xxhash

from coordinator.rules.model import LONG_AGO, Cause, Spec
from coordinator.store.history import TURN, Row
from coordinator.store.records import decode_stored_refusal, with_text
from coordinator.store.sqlite import chains, pins, removal, trails
from coordinator.store.sqlite.database import SqliteStore
from coordinator.store.sqlite.history import IN_SCOPE, SqliteHistory, scope_parameters
from coordinator.store.sqlite.jobs import complete
from coordinator.text import masking
from coordinator.text.globs import within

_TEMPORARY_SECONDS = 60.0  # A copy that was made and removed within this time was part of a save.
_SEARCHED_BYTES = 8 << 20
_SEARCHED_BYTES_PER_FILE = 256 << 10
_EMPTY = xxhash.xxh3_128_digest(b"")
_ENTRIES = "SELECT digest, coalesce(files.path, journal.path) FROM journal JOIN files ON files.id = file"
_OWN = f"""
    WHERE file IN (
        WITH RECURSIVE own(id) AS (
            SELECT id FROM files WHERE {IN_SCOPE} UNION SELECT files.id FROM files JOIN own ON continued_by = own.id
        ) SELECT id FROM own
    ) OR (file IS NOT NULL AND {IN_SCOPE})
"""


class Purge(NamedTuple):
    """What a purge takes, and what it must leave."""

    versions: int
    drafts: int
    names: list[bytes]  # Outside the path: earlier names and temporary files.
    shared_with: list[bytes]  # Other paths that have some of the same content, which therefore stays.
    entries: list[int]
    refusals: list[int]
    digests: set[bytes]  # All that nothing else needs, stored or not.
    superseded: set[bytes]  # Those of them that no file holds any more.
    released: list[tuple[bytes, bytes]]  # Each shared digest, with the purged path that had it.
    contents: removal.Removal
    values: set[str]  # Those in the purged content that may be secret.

    def masked(self, command: str) -> str:
        return masking.mask_values(command, self.values)


def plan(db: sqlite3.Connection, scope: bytes, needs: list[tuple[bytes, bytes]]) -> Purge:
    """Only reads. The empty path is the whole workspace."""
    db.execute("CREATE TEMP TABLE chosen (id INTEGER PRIMARY KEY)")
    for table in "wanted", "others":
        db.execute(f"CREATE TEMP TABLE {table} (digest BLOB, path BLOB, PRIMARY KEY (digest, path)) WITHOUT ROWID")
    _choose_own(db, scope)
    refusals = {key: decode_stored_refusal(record) for key, record in db.execute("SELECT id, record FROM refusals")}
    draft_names = {one.path for one in refusals.values() if one.source and within(one.source, scope)}
    names = _names(db) | draft_names
    own_refusals = {key: one for key, one in refusals.items() if within(one.path, scope) or one.path in names}
    needs = [*needs, *pins.stored(db, LONG_AGO)]
    _add(db, "wanted", (need for need in needs if within(need[0], scope)))
    _add(db, "wanted", ((one.path, digest) for one in own_refusals.values() for digest in one.digests()))
    # What an earlier purge had to leave, such as a draft that was also in its temporary file.
    _add(db, "wanted", (need for need in db.execute("SELECT path, digest FROM released") if within(need[0], scope)))
    chosen_content = f"INSERT OR IGNORE INTO wanted {_ENTRIES} WHERE journal.id IN chosen AND size > 0"
    db.execute(chosen_content)
    _choose_temporaries(db)
    db.execute(chosen_content)
    names = _names(db) | draft_names
    # An earlier name's views are of the purged content too, unless that name has it again, which its entries tell.
    db.execute("DELETE FROM wanted WHERE digest = ?", (_EMPTY,))
    wanted = {digest for (digest,) in db.execute("SELECT digest FROM wanted")}
    own = {need for need in needs if within(need[0], scope) or (need[0] in names and need[1] in wanted)}
    _add(db, "others", [(b"", _EMPTY), *(need for need in needs if need not in own)])
    db.execute(f"INSERT OR IGNORE INTO others {_ENTRIES} WHERE journal.id NOT IN chosen")
    db.execute("DELETE FROM others WHERE (digest, path) IN released AND digest IN (SELECT digest FROM wanted)")
    if scope:  # A spec stays for the versions elsewhere that it governs, unless it is the very content to purge.
        governing = db.execute("SELECT DISTINCT spec FROM journal WHERE spec NOTNULL AND id NOT IN chosen").fetchall()
        specs = {spec.digest for (text,) in governing if (spec := Spec.parse(text))}
        _add(db, "others", ((b"", digest) for digest in specs - wanted))
    # Nothing tells whose a read copy was once its views have ended, so all such copies go.
    db.execute("CREATE TEMP TABLE doomed AS SELECT digest FROM contents EXCEPT SELECT digest FROM others")
    contents = removal.plan(db)
    digests = {row[0] for row in db.execute("SELECT digest FROM wanted EXCEPT SELECT digest FROM others")}
    shared = "SELECT DISTINCT path FROM others JOIN contents USING (digest) WHERE digest IN (SELECT digest FROM wanted)"
    versions = "SELECT DISTINCT file, number FROM journal WHERE id IN chosen AND digest IN doomed"
    superseded = (
        "SELECT digest FROM journal WHERE id IN chosen EXCEPT SELECT digest FROM journal AS entry WHERE id IN chosen "
        "AND id = (SELECT id FROM journal WHERE file = entry.file ORDER BY number DESC, part DESC LIMIT 1)"
    )
    doomed, drafts = set(contents.doomed), {one.draft for one in own_refusals.values() if one.draft}
    return Purge(
        len(db.execute(versions).fetchall()),
        len(drafts & doomed),
        sorted(name for name in names if not within(name, scope)),
        sorted(path for (path,) in db.execute(shared)),
        [entry_id for (entry_id,) in db.execute("SELECT id FROM chosen")],
        list(own_refusals),
        digests | doomed,
        {digest for (digest,) in db.execute(superseded)} | drafts,
        db.execute("SELECT digest, path FROM wanted WHERE digest IN (SELECT digest FROM others)").fetchall(),
        contents,
        _values(db, wanted),
    )


def _values(db: sqlite3.Connection, digests: set[bytes]) -> set[str]:
    values, left = set[str](), _SEARCHED_BYTES
    for digest in sorted(digests):
        data = (chains.read(db, digest) or b"")[:_SEARCHED_BYTES_PER_FILE]
        values |= masking.values_in(data)
        if (left := left - len(data)) <= 0:
            break
    return values


def _mask_commands(db: sqlite3.Connection, found: Purge) -> None:
    masked = functools.cache(found.masked)
    rows = db.execute("SELECT command, id FROM journal")
    changed = [(masked(command), key) for command, key in rows if masked(command) != command]
    db.executemany("UPDATE journal SET command = ? WHERE id = ?", changed)
    for table, column in ("refusals", "id"), ("agents", "key"):
        for key, record in db.execute(f"SELECT {column}, record FROM {table}").fetchall():
            if (new := with_text(record, "command", masked)) != record:
                db.execute(f"UPDATE {table} SET record = ? WHERE {column} = ?", (new, key))
    turns = db.execute("SELECT record, key FROM records WHERE kind = ?", (TURN,)).fetchall()
    prompts = [(with_text(record, "prompt", masked), TURN, key) for record, key in turns]
    db.executemany("UPDATE records SET record = ? WHERE kind = ? AND key = ?", prompts)


def carry_out(store: SqliteStore, scope: bytes, found: Purge, present: set[bytes]) -> None:
    """`present` are the purged digests that files still hold. Follow with `space.scrub`."""
    with store.writing() as db:
        db.execute("BEGIN IMMEDIATE")
        db.executemany("INSERT OR IGNORE INTO purged VALUES (?)", zip(found.digests - found.superseded | present))
        db.executemany("INSERT OR IGNORE INTO released VALUES (?, ?)", found.released)
        db.executemany("DELETE FROM released WHERE digest = ?", zip(found.digests))
        db.executemany("UPDATE journal SET command = '', reason = NULL WHERE id = ?", zip(found.entries))
        db.executemany("DELETE FROM refusals WHERE id = ?", zip(found.refusals))
        _mask_commands(db, found)
        if not scope:
            trails.drop_all(db)
            db.execute("DELETE FROM records WHERE kind = ?", (TURN,))
    complete(removal.carry_out(store, found.contents))


def _choose_own(db: sqlite3.Connection, scope: bytes) -> None:
    """Adds to the temporary table `chosen` the entries of a file or a folder, also under earlier names."""
    history = SqliteHistory(db)
    waiting = list(history.select(_OWN, scope_parameters(scope)))
    chosen = {row.id for row in waiting}
    while waiting:
        row = waiting.pop()
        if row.exists and row.other_path:
            for earlier in _before_move(history, row):
                if earlier.id not in chosen:
                    chosen.add(earlier.id)
                    waiting.append(earlier)
    db.executemany("INSERT OR IGNORE INTO chosen VALUES (?)", zip(chosen))


def _choose_temporaries(db: sqlite3.Connection) -> None:
    """Adds the short-lived files that ended with content in the temporary table `wanted`: backups, refused saves."""
    history = SqliteHistory(db)
    for row in list(history.select("WHERE id NOT IN chosen AND digest IN (SELECT digest FROM wanted) AND size > 0")):
        end = next(history.select("WHERE file = ? AND id > ? ORDER BY number, part LIMIT 1", (row.file, row.id)), None)
        if end and end.cause == Cause.REMOVE:
            life = [end, *itertools.takewhile(lambda one: one.exists, _earlier(history, end))]
            if life[-1].cause != Cause.FOUND and end.time - life[-1].time < _TEMPORARY_SECONDS:
                db.executemany("INSERT OR IGNORE INTO chosen VALUES (?)", [(entry.id,) for entry in life])


def _before_move(history: SqliteHistory, arrival: Row) -> Iterator[Row]:
    """The history of the name that the content came from, back to where another file left that name."""
    for departure in history.counterparts(arrival):
        yield departure
        for row in _earlier(history, departure):
            if not row.exists and row.other_path and not _is_backup(row.other_path, row.path):
                break
            yield row


def _earlier(history: SqliteHistory, row: Row) -> Iterator[Row]:
    clauses = "WHERE file = ? AND (number, part) < (?, ?) ORDER BY number DESC, part DESC"
    return history.select(clauses, (row.file, row.number, row.part))


def _is_backup(path: bytes, original: bytes) -> bool:
    """Editors move `plan.md` to `plan.md~` or `.plan.md.bak`, and then write it anew."""
    return original.rpartition(b"/")[2] in path.rpartition(b"/")[2]


def _names(db: sqlite3.Connection) -> set[bytes]:
    return {path for (path,) in db.execute("SELECT DISTINCT path FROM journal WHERE id IN chosen")}


def _add(db: sqlite3.Connection, table: str, needs: Iterable[tuple[bytes, bytes]]) -> None:
    db.executemany(f"INSERT OR IGNORE INTO {table} (path, digest) VALUES (?, ?)", (need for need in needs if need[1]))
