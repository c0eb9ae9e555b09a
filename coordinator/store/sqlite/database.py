"""The store in one SQLite file."""

import contextlib
import errno
import itertools
import os
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from coordinator.rules.model import Cause
from coordinator.store import formats
from coordinator.store.history import TrailRow
from coordinator.store.interface import Batch, Conflict, Entry, Unreachable
from coordinator.store.records import decode_stored_refusal
from coordinator.store.sqlite import chains
from coordinator.store.sqlite.history import LAST, SqliteHistory
from coordinator.store.sqlite.readers import Readers
from coordinator.store.sqlite.redo import RedoLog

T = TypeVar("T")

_COLUMNS = ", ".join(Entry._fields)
_PAGE_ROWS = 8
_INSERT_ENTRY = f"INSERT INTO journal (id, sequence, file, {_COLUMNS}) VALUES (?, ?, ?{', ?' * len(Entry._fields)})"
# The halves of a move lie side by side, but for the entry of a version that was found.
_MOVED_FROM = (
    "SELECT files.path FROM journal AS arrival "
    "CROSS JOIN journal AS half ON half.id BETWEEN arrival.id - 2 AND arrival.id + 2 "
    "JOIN files ON files.id = half.file WHERE half.sequence = arrival.sequence AND half.path = arrival.other_path "
    "AND arrival.file = (SELECT id FROM files WHERE path = ?) AND arrival.number = ?"
)
_INSERT_RAW = (
    "INSERT OR IGNORE INTO raw (digest, base, data, sequence) VALUES "
    "((SELECT ?1 WHERE NOT EXISTS (SELECT 1 FROM packed WHERE digest = ?1)), ?2, ?3, ?4)"
)  # Content that is packed already gets no digest, so that its row is ignored like any other repeat.
_INSERT_TRAIL = f"REPLACE INTO trails VALUES ({', '.join('?' * len(TrailRow._fields))})"
_WITHDRAW = "DELETE FROM journal WHERE id >= ?1 AND sequence = ?1"
_MOVED_PATH = "CAST(:target || substr({}, length(:source) + 1) AS BLOB)"
_IN_SOURCE = "{0} >= :source AND {0} < :end"
_LIMIT_LOG = "PRAGMA wal_autocheckpoint = 8192"
_JOURNAL_END_ENTRIES = 20_000
_CACHED_FILE_IDS = 4096
_REDONE = "redone through"


class SqliteStore:
    """Batches gather in one open transaction, and are safe in the redo log until that is committed."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.readers = Readers(path)
        self.taken_bytes = 0
        """How much content it has been given since it was opened."""
        self.mentioned: set[bytes | None] | None = None
        """While this is a set, it gathers the digests that writes rely on."""
        self._file_ids: dict[bytes, int | None] = {}
        self._lock = threading.RLock()  # For `_db`: whichever thread needs the open transaction ended ends it.
        self._side_lock = threading.Lock()
        self._synced_version: int | None = None
        self._lender: int | None = None
        self._has_failed = False
        self._withdrawn: list[int] = []  # Sequences whose removal SQLite has not committed yet.
        os.close(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))  # SQLite gives its side files the same mode.
        with contextlib.ExitStack() as on_failure:
            with self._failures():
                self._db = self._connect(on_failure)
                formats.bring_up_to_date(self._db, found := formats.check(self._db, path))
                self._side = self._connect(on_failure)  # For slow work in other threads.
                redone = self._db.execute("SELECT value FROM facts WHERE name = ?", (_REDONE,)).fetchone()
                self._redo = RedoLog(f"{path}-redo", int(redone[0]) if redone else 0)
                on_failure.callback(self._redo.close)
                self._replay()
                self._last_id: int = self._db.execute("SELECT coalesce(max(id), 0) FROM journal").fetchone()[0]
            # A file of its own, because one write to it costs a fiftieth of a transaction.
            self._applied_fd = os.open(f"{path}-applied", os.O_RDWR | os.O_CREAT | os.O_CLOEXEC, 0o600)
            self._last_id = max(self._last_id, self._applied())  # The journal's end may have expired.
            if found == 1:
                self._use(formats.estimate_horizon, self._db, self._last_id)
            on_failure.pop_all()

    def _connect(self, on_failure: contextlib.ExitStack) -> sqlite3.Connection:
        db = sqlite3.connect(self.path, isolation_level=None, check_same_thread=False)
        on_failure.callback(db.close)
        if formats.check(db, self.path) == 0:
            db.execute("PRAGMA auto_vacuum = INCREMENTAL")
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA secure_delete = OFF")  # It doubles the writing, and a purge rebuilds the file anyway.
        db.execute("PRAGMA synchronous = NORMAL")
        # `sync` does the work in another thread. This bounds the log when commits leave it no gap.
        db.execute(_LIMIT_LOG)
        db.execute("PRAGMA temp_store = MEMORY")
        return db

    def _unreachable(self, problem: sqlite3.Error) -> Unreachable:
        full = getattr(problem, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
        return Unreachable(f"{self.path}: {problem}", errno.ENOSPC if full else errno.EIO)

    @contextlib.contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as problem:
            raise self._unreachable(problem) from problem

    def _replay(self) -> None:
        try:
            self._commit()
        except sqlite3.IntegrityError:
            # A power cut has spared the log, but not a transaction that came before its records.
            self._file_ids.clear()
            self._db.rollback()
            self._redo.restart()
            self._begin()
            self._commit()

    def _begin(self) -> None:
        """Opens the transaction, with all that the redo log holds in it."""
        self._db.execute("BEGIN IMMEDIATE")
        for sequence, batch in self._redo if self._redo else ():
            self._write(batch, sequence)
        for sequence in self._withdrawn:
            self._db.execute(_WITHDRAW, (sequence,))

    def _commit(self) -> None:
        if self._redo and not self._db.in_transaction:
            self._begin()
        if self._db.in_transaction:
            self._db.execute("REPLACE INTO facts VALUES (?, ?)", (_REDONE, str(self._redo.last)))
            self._db.execute("COMMIT")
            self._redo.restart()
            self._withdrawn.clear()
            self._has_failed = False

    def _use(self, action: Callable[..., T], *arguments: object) -> T:
        """A failure takes back the whole transaction. The next use makes it again from the redo log."""
        with self._lock:
            try:
                if not self._db.in_transaction and (self._redo or self._withdrawn):
                    self._begin()
                return action(*arguments)
            except BaseException as problem:
                self._file_ids.clear()
                self._db.rollback()
                if isinstance(problem, sqlite3.IntegrityError):
                    raise Conflict("another step came first", errno.EAGAIN) from problem
                if isinstance(problem, sqlite3.Error):
                    self._has_failed = True
                    raise self._unreachable(problem) from problem
                raise

    def _query(self, sql: str, *parameters: object) -> list[Any]:
        return self._read(lambda db: db.execute(sql, parameters).fetchall())

    def _read(self, read: Callable[[sqlite3.Connection], T]) -> T:
        if self._lender is not None and self._lender == threading.get_ident():
            with self.reading() as db:
                return read(db)
        return self._use(read, self._db)

    @contextlib.contextmanager
    def lent(self) -> Iterator[None]:
        """Every write is committed at once meanwhile, so a snapshot has it."""
        self._use(self._commit)
        self._lender = threading.get_ident()
        try:
            yield
        finally:
            self._lender = None

    def _last_entry(self, where: str, *parameters: object) -> Entry | None:
        rows = self._query(f"SELECT {_COLUMNS} FROM journal WHERE {where} {LAST}", *parameters)
        return Entry(*rows[0]) if rows else None

    @contextlib.contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """A snapshot, for any thread."""
        if self._redo or self._withdrawn:
            self._use(self._commit)
        with self._failures(), self.readers.snapshot() as db:
            yield db

    @contextlib.contextmanager
    def history(self) -> Iterator[SqliteHistory]:
        with self.reading() as db:
            yield SqliteHistory(db)

    @contextlib.contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """The writer's own connection, for upkeep. A transaction begun on it ends with the block."""
        with self._lock:
            self._use(self._commit)
            try:
                with self._failures(), self._db:
                    yield self._db
            finally:
                self._file_ids.clear()

    def write(self, batch: Batch) -> int:
        sequence = self._use(self._add, batch)
        if self.mentioned is not None:
            for *_, record in batch.refusals:
                self.mentioned.update(decode_stored_refusal(record).digests())
            self.mentioned.update(entry.digest for entry in batch.entries)
            self.mentioned.update(digest for blob in batch.blobs for digest in (blob.digest, blob.base))
        return sequence

    def _add(self, batch: Batch) -> int:
        sequence = self._last_id + 1
        if not self._db.in_transaction:
            self._begin()
        self._write(batch, sequence)
        # After a failure nothing is promised on the strength of the redo log alone.
        if self._has_failed or self._lender or not self._redo.append(sequence, batch):
            self._commit()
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
            execute(_INSERT_RAW, (*blob, sequence))
            self.taken_bytes += len(blob.data)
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
        for kind, name, record in batch.records:
            if record is None:
                execute("DELETE FROM records WHERE kind = ? AND key = ?", (kind, name))
            else:
                execute("REPLACE INTO records VALUES (?, ?, ?)", (kind, name, record))
        if batch.trails:
            self._db.executemany(_INSERT_TRAIL, batch.trails)
            self._db.executemany("REPLACE INTO reads VALUES (?, ?, ?)", batch.reads)

    def _file_id(self, path: bytes) -> int | None:
        file_id = self._file_ids.get(path)
        if file_id is None:
            if len(self._file_ids) >= _CACHED_FILE_IDS:
                self._file_ids.clear()
            file_id = self._file_ids[path] = self._find_or_add_file(path)
        return file_id

    def _find_or_add_file(self, path: bytes) -> int | None:
        row = self._db.execute("SELECT id FROM files WHERE path = ?", (path,)).fetchone()
        return int(row[0]) if row else self._db.execute("INSERT INTO files (path) VALUES (?)", (path,)).lastrowid

    def _move_folder(self, source: bytes, target: bytes) -> None:
        self._file_ids.clear()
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
        with self._lock:
            self._withdrawn.append(sequence)
            self._use(self._db.execute, _WITHDRAW, (sequence,))
            self._use(self._commit)

    def mark_applied(self) -> None:
        os.pwrite(self._applied_fd, self._last_id.to_bytes(8, "little"), 0)

    def marked_at(self) -> float:
        return os.fstat(self._applied_fd).st_mtime

    def _applied(self) -> int:
        return int.from_bytes(os.pread(self._applied_fd, 8, 0), "little")

    def unapplied(self) -> list[tuple[int, list[tuple[Entry | None, Entry]]]]:
        applied = self._applied()
        rows = self._query(
            f"SELECT sequence, file, {_COLUMNS} FROM journal WHERE id > ? AND file IS NOT NULL ORDER BY id", applied
        )
        return [
            (sequence, [self._with_previous(row[1], Entry(*row[2:])) for row in group])
            for sequence, group in itertools.groupby(rows, lambda row: row[0])
        ]

    def _with_previous(self, file_id: int, entry: Entry) -> tuple[Entry | None, Entry]:
        return self._last_entry("file = ? AND (number, part) < (?, ?)", file_id, entry.number, entry.part), entry

    def begun(self) -> list[tuple[Entry | None, Entry, Entry | None]]:
        # A save is amended within seconds, so one that a daemon left behind is near the journal's end.
        rows = self._query(
            f"SELECT file, {_COLUMNS} FROM journal AS entry WHERE id > ? AND cause = ? "
            f"AND id = (SELECT id FROM journal WHERE file = entry.file {LAST})",
            self._last_id - _JOURNAL_END_ENTRIES,
            Cause.BEGUN.value,
        )
        return [
            (*self._with_previous(file, Entry(*fields)), self._last_entry("file = ? AND size > 0", file))
            for file, *fields in rows
        ]

    def sync(self) -> None:
        """A checkpoint beside commits is the pattern of the WAL-reset bug, which SQLite had until 3.51.3.

        That needs a checkpoint that starts on a log which is all checkpointed already, since only such a log can be
        reset by a commit. So each one here follows a commit of its own, with no other checkpoint in between.
        """
        self._use(self._commit)
        with self._side_lock, self._failures():
            if self._data_version() == self._synced_version:
                return
            try:
                self._use(self._add_to_log)
                version = self._data_version()
                is_busy, pages, copied = self._side.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
                self._synced_version = None if is_busy or copied < pages else version
            finally:
                with self._lock:
                    self._db.execute(_LIMIT_LOG)

    def _data_version(self) -> int:
        """It changes with each commit."""
        return int(self._side.execute("PRAGMA data_version").fetchone()[0])

    def _add_to_log(self) -> None:
        self._db.execute("PRAGMA wal_autocheckpoint = 0")
        self._db.execute("REPLACE INTO facts VALUES ('synced', hex(randomblob(8)))")
        self._commit()

    def empty_log(self, wait_seconds: float = 0) -> bool:
        """Cuts the write-ahead log to nothing, unless a reader needs it. Quick only straight after `sync`."""
        if not wait_seconds and self._side_lock.locked():
            return False
        with self._side_lock, self._lock:
            self._use(self._commit)
            self._redo.wipe()
            with self._failures():
                self._side.execute(f"PRAGMA busy_timeout = {int(wait_seconds * 1000)}")
                return not self._side.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]

    def latest(self, path: bytes) -> Entry | None:
        return self._last_entry("file = (SELECT id FROM files WHERE path = ?)", path)

    def versions(self, path: bytes, below: int | None, until: float) -> list[Entry]:
        where = f"file = (SELECT id FROM files WHERE path = ?) AND {'time <= ?' if below is None else 'number < ?'}"
        last_parts = f"SELECT {_COLUMNS}, max(part) FROM journal WHERE {where} GROUP BY number"
        rows = self._query(
            f"{last_parts} ORDER BY number DESC LIMIT {_PAGE_ROWS}", path, until if below is None else below
        )
        return [Entry(*row[:-1]) for row in rows]

    def moved_from(self, path: bytes, number: int) -> bytes | None:
        rows = self._query(_MOVED_FROM, path, number)
        return rows[0][0] if rows else None

    def content(self, digest: bytes) -> bytes | None:
        return self._read(lambda db: chains.read(db, digest))

    def content_threadsafe(self, digest: bytes) -> bytes | None:
        with self.reading() as db:
            chain = list(chains.links(db, digest))
        return chains.unpack(chain)

    def has_content(self, digest: bytes) -> bool:
        return bool(self._query("SELECT 1 FROM contents WHERE digest = ?", digest))

    def was_purged(self, digest: bytes) -> bool:
        return bool(self._query("SELECT 1 FROM purged WHERE digest = ?", digest))

    def fact(self, name: str) -> str | None:
        rows = self._query("SELECT value FROM facts WHERE name = ?", name)
        return str(rows[0][0]) if rows else None

    def records(self, kind: str) -> Sequence[tuple[bytes, bytes]]:
        return self._query("SELECT key, record FROM records WHERE kind = ? ORDER BY key", kind)

    def last_tick(self) -> int:
        found = self._query("SELECT (SELECT max(tick) FROM reads), (SELECT max(id) FROM trails)")[0]
        return max(tick or 0 for tick in found)

    def trail_of(self, key: str) -> TrailRow | None:
        rows = self._query("SELECT * FROM trails WHERE key = ? AND ended IS NULL ORDER BY id DESC LIMIT 1", key)
        return TrailRow(*rows[0]) if rows else None

    def views(self) -> Iterable[tuple[bytes, bytes]]:
        return self._query("SELECT path, record FROM views")

    def latest_viewed(self) -> dict[bytes, Entry]:
        rows = self._query(
            f"SELECT name, {_COLUMNS} FROM (SELECT path AS name, id AS viewed FROM files JOIN views USING (path)) "
            f"JOIN journal ON id = (SELECT id FROM journal WHERE file = viewed {LAST})"
        )
        return {row[0]: Entry._make(row[1:]) for row in rows}

    def agents(self) -> Iterable[bytes]:
        return [record for (record,) in self._query("SELECT record FROM agents")]

    def refusals(self, limit: int) -> Sequence[bytes]:
        rows = self._query("SELECT record FROM refusals ORDER BY id DESC LIMIT ?", limit)
        return [record for (record,) in reversed(rows)]

    def close(self) -> None:
        self.readers.close()
        with self._side_lock:
            self._side.close()
        with contextlib.suppress(Unreachable):  # The redo log keeps it for the next mount.
            self._use(self._commit)
        self._redo.wipe()
        self._redo.close()
        self._db.close()
        os.close(self._applied_fd)
