"""Connections for reading the store in other threads. They never hold up a commit."""

import contextlib
import sqlite3
import threading
from collections.abc import Iterator

_INTERRUPT_SECONDS = 0.01


class Readers:
    def __init__(self, path: str) -> None:
        self._path = path
        self._idle: list[sqlite3.Connection] = []
        self._busy: set[sqlite3.Connection] = set()
        self._returned = threading.Condition()
        self._closed = False

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[sqlite3.Connection]:
        """The store as it is at one moment. Temporary tables end with it."""
        with self._returned:
            if self._closed:
                raise sqlite3.ProgrammingError("the store is closed")
            db = self._idle.pop() if self._idle else self._connect()
            self._busy.add(db)
        try:
            db.execute("BEGIN")
            yield db
        finally:
            with self._returned:
                self._busy.remove(db)
                self._idle.append(db)
                self._returned.notify_all()
                db.rollback()

    def _connect(self) -> sqlite3.Connection:
        db = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
        db.execute("PRAGMA temp_store = MEMORY")
        return db

    def interrupt(self) -> None:
        """Makes the reads under way fail, and returns once they have ended."""
        with self._returned:
            while self._busy:
                for db in self._busy:
                    db.interrupt()
                self._returned.wait(_INTERRUPT_SECONDS)

    def close(self) -> None:
        with self._returned:
            self._closed = True
            self.interrupt()
            while self._idle:
                self._idle.pop().close()
