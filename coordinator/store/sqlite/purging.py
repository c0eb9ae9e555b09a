"""Removes a path's content for good. Its entries stay, without their command lines, which may quote the content."""

import sqlite3
from collections.abc import Iterable
from typing import NamedTuple

import xxhash

from coordinator.rules.model import LONG_AGO, Spec
from coordinator.store import records
from coordinator.store.sqlite import origins, pins, removal, space, trails
from coordinator.store.sqlite.database import SqliteStore
from coordinator.store.sqlite.jobs import complete

_EMPTY = xxhash.xxh3_128_digest(b"")
_ENTRIES = "SELECT digest, coalesce(files.path, journal.path) FROM journal JOIN files ON files.id = file"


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


def plan(db: sqlite3.Connection, scope: bytes, needs: list[tuple[bytes, bytes]]) -> Purge:
    """Only reads. The empty path is the whole workspace."""
    db.execute("CREATE TEMP TABLE chosen (id INTEGER PRIMARY KEY)")
    for table in "wanted", "others":
        db.execute(f"CREATE TEMP TABLE {table} (digest BLOB, path BLOB, PRIMARY KEY (digest, path)) WITHOUT ROWID")
    origins.select(db, scope)
    refused = [
        (refusal_id, draft, *records.needs_of_refusal(record))
        for refusal_id, draft, record in db.execute("SELECT id, draft, record FROM refusals")
    ]
    moves = (records.move_of_refusal(record) for (record,) in db.execute("SELECT record FROM refusals"))
    draft_names = {path for source, path in moves if source and _within(source, scope)}
    names = _names(db) | draft_names
    own_refusals = [refusal for refusal in refused if _within(refusal[2], scope) or refusal[2] in names]
    needs = [*needs, *pins.stored(db, LONG_AGO)]
    _add(db, "wanted", (need for need in needs if _within(need[0], scope)))
    _add(db, "wanted", ((path, digest) for _, _, path, digests in own_refusals for digest in digests))
    # What an earlier purge had to leave, such as a draft that was also in its temporary file.
    _add(db, "wanted", (need for need in db.execute("SELECT path, digest FROM released") if _within(need[0], scope)))
    chosen_content = f"INSERT OR IGNORE INTO wanted {_ENTRIES} WHERE journal.id IN chosen AND size > 0"
    db.execute(chosen_content)
    origins.select_temporaries(db)
    db.execute(chosen_content)
    names = _names(db) | draft_names
    # An earlier name's views are of the purged content too, unless that name has it again, which its entries tell.
    db.execute("DELETE FROM wanted WHERE digest = ?", (_EMPTY,))
    wanted = {digest for (digest,) in db.execute("SELECT digest FROM wanted")}
    own = {need for need in needs if _within(need[0], scope) or (need[0] in names and need[1] in wanted)}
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
    doomed, drafts = set(contents.doomed), {draft for _, draft, _, _ in own_refusals}
    return Purge(
        len(db.execute(versions).fetchall()),
        len(drafts & doomed),
        sorted(name for name in names if not _within(name, scope)),
        sorted(path for (path,) in db.execute(shared)),
        [entry_id for (entry_id,) in db.execute("SELECT id FROM chosen")],
        [refusal[0] for refusal in own_refusals],
        digests | doomed,
        {digest for (digest,) in db.execute(superseded)} | drafts,
        db.execute("SELECT digest, path FROM wanted WHERE digest IN (SELECT digest FROM others)").fetchall(),
        contents,
    )


def carry_out(store: SqliteStore, scope: bytes, found: Purge, present: set[bytes]) -> bool:
    """`present` are the purged digests that files still hold. Returns whether the last traces are gone."""
    with store.writing() as db:
        db.execute("BEGIN IMMEDIATE")
        db.executemany("INSERT OR IGNORE INTO purged VALUES (?)", zip(found.digests - found.superseded | present))
        db.executemany("INSERT OR IGNORE INTO released VALUES (?, ?)", found.released)
        db.executemany("DELETE FROM released WHERE digest = ?", zip(found.digests))
        db.executemany("UPDATE journal SET command = '', reason = NULL WHERE id = ?", zip(found.entries))
        db.executemany("DELETE FROM refusals WHERE id = ?", zip(found.refusals))
        if not scope:
            trails.drop_all(db)
    complete(removal.carry_out(store, found.contents))
    return space.scrub(store)


def _within(path: bytes, scope: bytes) -> bool:
    return not scope or path == scope or path.startswith(scope + b"/")


def _names(db: sqlite3.Connection) -> set[bytes]:
    return {path for (path,) in db.execute("SELECT DISTINCT path FROM journal WHERE id IN chosen")}


def _add(db: sqlite3.Connection, table: str, needs: Iterable[tuple[bytes, bytes]]) -> None:
    db.executemany(f"INSERT OR IGNORE INTO {table} (path, digest) VALUES (?, ?)", (need for need in needs if need[1]))
