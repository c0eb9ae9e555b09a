"""The store in one SQLite file."""

import contextlib
import errno
import itertools
import os
import sqlite3
import threading
from collections.abc import Iterable, Sequence
from importlib import resources
from typing import Any, Final

from coordinator.model import Cause
from coordinator.store import Batch, Conflict, Entry, Unreachable

FORMAT: Final = 1

_SCHEMA = resources.files(__package__).joinpath("schema.sql").read_text()
_COLUMNS = ", ".join(Entry._fields)
_INSERT_ENTRY = f"INSERT INTO journal (id, sequence, file, {_COLUMNS}) VALUES (?, ?, ?{', ?' * len(Entry._fields)})"
_NEWEST_FIRST = "ORDER BY number DESC, part DESC LIMIT 1"
_MOVED_PATH = "CAST(:target || substr({}, length(:source) + 1) AS BLOB)"
_IN_SOURCE = "{0} >= :source AND {0} < :end"
_WAL_LIMIT_PAGES = 8192
_JOURNAL_END_ENTRIES = 20_000


class SqliteStore:
    def __init__(self, path: str) -> None:
        self._path = path
        self._side_lock = threading.Lock()
        os.close(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))  # SQLite gives its side files the same mode.
        with contextlib.ExitStack() as on_failure:
            try:
                self._db = self._connect(on_failure)
                self._prepare()
                self._side = self._connect(on_failure)  # For slow work in other threads.
                self._last_id: int = self._db.execute("SELECT coalesce(max(id), 0) FROM journal").fetchone()[0]
            except sqlite3.Error as problem:
                raise self._unreachable(problem) from problem
            # A file of its own, because one write to it costs a fiftieth of a transaction.
            self._applied_fd = os.open(f"{path}-applied", os.O_RDWR | os.O_CREAT | os.O_CLOEXEC, 0o600)
            on_failure.pop_all()

    def _connect(self, on_failure: contextlib.ExitStack) -> sqlite3.Connection:
        db = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
        on_failure.callback(db.close)
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = NORMAL")
        # `sync` does the work in another thread. This bounds the log when commits leave it no gap.
        db.execute(f"PRAGMA wal_autocheckpoint = {_WAL_LIMIT_PAGES}")
        db.execute("PRAGMA temp_store = MEMORY")
        return db

    def _prepare(self) -> None:
        found = self._db.execute("PRAGMA user_version").fetchone()[0]
        if found == 0:
            self._db.executescript(f"BEGIN; {_SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT;")
        elif found != FORMAT:
            raise Unreachable(f"{self._path} has format {found} and this ccsfs knows {FORMAT}", errno.EPROTO)

    def _unreachable(self, problem: sqlite3.Error) -> Unreachable:
        full = getattr(problem, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
        return Unreachable(f"{self._path}: {problem}", errno.ENOSPC if full else errno.EIO)

    def _query(self, sql: str, *parameters: object) -> list[Any]:
        try:
            return self._db.execute(sql, parameters).fetchall()
        except sqlite3.Error as problem:
            raise self._unreachable(problem) from problem

    def write(self, batch: Batch) -> int:
        sequence = self._last_id + 1
        try:
            self._db.execute("BEGIN IMMEDIATE")
            try:
                self._write(batch, sequence)
                self._db.execute("COMMIT")
            except BaseException:
                self._db.rollback()
                raise
        except sqlite3.IntegrityError as problem:
            raise Conflict("another commit came first", errno.EAGAIN) from problem
        except sqlite3.Error as problem:
            raise self._unreachable(problem) from problem
        self._last_id += len(batch.entries)
        return sequence

    def _write(self, batch: Batch, sequence: int) -> None:
        execute = self._db.execute
        for source, target in batch.folder_moves:
            self._move_folder(source, target)
        for entry_id, entry in enumerate(batch.entries, sequence):
            file_id = None if entry.cause == Cause.MOVE_FOLDER else self._file_id(entry.path)
            execute(_INSERT_ENTRY, (entry_id, sequence, file_id, *entry))
        for blob in batch.blobs:
            execute("INSERT OR IGNORE INTO contents (digest, base, data) VALUES (?, ?, ?)", blob)
        for table, key, records in ("views", "path", batch.views.items()), ("agents", "key", batch.agents.items()):
            for name, record in records:
                if record is None:
                    execute(f"DELETE FROM {table} WHERE {key} = ?", (name,))
                else:
                    execute(f"REPLACE INTO {table} VALUES (?, ?)", (name, record))
        for refusal in batch.refusals:
            execute("REPLACE INTO refusals VALUES (?, ?, ?, ?)", refusal)
        for fact in batch.facts.items():
            execute("REPLACE INTO facts VALUES (?, ?)", fact)

    def _file_id(self, path: bytes) -> int | None:
        row = self._db.execute("SELECT id FROM files WHERE path = ?", (path,)).fetchone()
        return int(row[0]) if row else self._db.execute("INSERT INTO files (path) VALUES (?)", (path,)).lastrowid

    def _move_folder(self, source: bytes, target: bytes) -> None:
        # "0" is the byte after "/", so the range holds exactly what is in the folder.
        names = {"source": source + b"/", "end": source + b"0", "target": target + b"/"}
        displaced = self._db.execute(
            f"SELECT moved.id, old.id FROM files AS moved JOIN files AS old "
            f"ON old.path = {_MOVED_PATH.format('moved.path')} WHERE {_IN_SOURCE.format('moved.path')}",
            names,
        ).fetchall()
        self._db.executemany("UPDATE files SET path = NULL, continued_by = ? WHERE id = ?", displaced)
        for table in "files", "views":
            self._db.execute(
                f"UPDATE OR REPLACE {table} SET path = {_MOVED_PATH.format('path')} WHERE {_IN_SOURCE.format('path')}",
                names,
            )

    def withdraw(self, sequence: int) -> None:
        self._query("DELETE FROM journal WHERE id >= ?1 AND sequence = ?1", sequence)

    def mark_applied(self) -> None:
        os.pwrite(self._applied_fd, self._last_id.to_bytes(8, "little"), 0)

    def unapplied(self) -> list[tuple[int, list[tuple[Entry | None, Entry]]]]:
        applied = int.from_bytes(os.pread(self._applied_fd, 8, 0), "little")
        rows = self._query(
            f"SELECT sequence, file, {_COLUMNS} FROM journal WHERE id > ? AND file IS NOT NULL ORDER BY id", applied
        )
        return [
            (sequence, [self._with_previous(row[1], Entry(*row[2:])) for row in group])
            for sequence, group in itertools.groupby(rows, lambda row: row[0])
        ]

    def _with_previous(self, file_id: int, entry: Entry) -> tuple[Entry | None, Entry]:
        rows = self._query(
            f"SELECT {_COLUMNS} FROM journal WHERE file = ? AND (number, part) < (?, ?) {_NEWEST_FIRST}",
            file_id,
            entry.number,
            entry.part,
        )
        return Entry(*rows[0]) if rows else None, entry

    def begun(self) -> list[tuple[Entry, Entry]]:
        # A save is amended within seconds, so one that a daemon left behind is near the journal's end.
        rows = self._query(
            f"SELECT file, {_COLUMNS} FROM journal AS entry WHERE id > ? AND cause = ? "
            f"AND id = (SELECT id FROM journal WHERE file = entry.file {_NEWEST_FIRST})",
            self._last_id - _JOURNAL_END_ENTRIES,
            Cause.BEGUN.value,
        )
        last_whole = f"SELECT {_COLUMNS} FROM journal WHERE file = ? AND size > 0 {_NEWEST_FIRST}"
        return [(Entry(*row[1:]), Entry(*whole)) for row in rows for whole in self._query(last_whole, row[0])]

    def sync(self) -> None:
        with self._side_lock:
            try:
                self._side.execute("PRAGMA wal_checkpoint(PASSIVE)")
            except sqlite3.Error as problem:
                raise self._unreachable(problem) from problem

    def latest(self, path: bytes) -> Entry | None:
        rows = self._query(
            f"SELECT {_COLUMNS} FROM journal WHERE file = (SELECT id FROM files WHERE path = ?) {_NEWEST_FIRST}", path
        )
        return Entry(*rows[0]) if rows else None

    def content(self, digest: bytes) -> bytes | None:
        pieces = []
        wanted: bytes | None = digest
        while wanted is not None:
            rows = self._query("SELECT base, data FROM contents WHERE digest = ?", wanted)
            if not rows:
                return None
            wanted, data = rows[0]
            pieces.append(data)
        return b"".join(reversed(pieces))

    def fact(self, name: str) -> str | None:
        rows = self._query("SELECT value FROM facts WHERE name = ?", name)
        return str(rows[0][0]) if rows else None

    def views(self) -> Iterable[tuple[bytes, bytes]]:
        return self._query("SELECT path, record FROM views")

    def agents(self) -> Iterable[bytes]:
        return [record for (record,) in self._query("SELECT record FROM agents")]

    def refusals(self, limit: int) -> Sequence[bytes]:
        rows = self._query("SELECT record FROM refusals ORDER BY id DESC LIMIT ?", limit)
        return [record for (record,) in reversed(rows)]

    def close(self) -> None:
        with self._side_lock:
            self._side.close()
        self._db.close()
        os.close(self._applied_fd)
