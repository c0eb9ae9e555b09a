"""Upkeep of the store, in steps between which commits go on.

A job is a generator. It yields slow work that only reads, for another thread, and is sent the result. It yields None
after each short transaction, which it makes on the thread that commits.
"""

import sqlite3
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from typing import Any, Final, TypeAlias, TypeVar

from coordinator.store.sqlite.database import SqliteStore

T = TypeVar("T")

Job: TypeAlias = Generator[Callable[[], Any] | None, Any, T]

SLICE_SECONDS: Final = 0.0005


def in_thread(store: SqliteStore, read: Callable[[sqlite3.Connection], T]) -> Job[T]:
    def work() -> T:
        with store.reading() as db:
            return read(db)

    result: T = yield work
    return result


def in_slices(store: SqliteStore, items: Iterable[T], write: Callable[[sqlite3.Connection, T], object]) -> Job[None]:
    left = deque(items)
    while left:
        ends = time.monotonic() + SLICE_SECONDS
        with store.writing() as db:
            db.execute("BEGIN IMMEDIATE")
            write(db, left.popleft())
            while left and time.monotonic() < ends:
                write(db, left.popleft())
        yield None


def complete(job: Job[T]) -> T:
    """Runs a job to its end on this thread, with nothing in between."""
    result = None
    try:
        while True:
            work = job.send(result)
            result = work() if work else None
    except StopIteration as end:
        outcome: T = end.value
        return outcome
