"""Gives the store's unused space back to the disk."""

import contextlib
import os
import sqlite3
from typing import Final

from coordinator.store.sqlite.database import SqliteStore
from coordinator.store.sqlite.jobs import Job

ENTRY_BYTES: Final = 200
"""What an entry or a piece of content is reckoned to take beside its data."""

_SPARE_PAGES = 64
_PAGES_PER_STEP = 32
_STEPS_PER_JOB = 64
_SPARE_LOG_BYTES = 512 << 10
_READERS_WAIT_SECONDS = 10.0


def used_bytes(store: SqliteStore) -> int:
    with store.writing() as db:
        return used_bytes_in(db)


def used_bytes_in(db: sqlite3.Connection) -> int:
    return (_pragma(db, "page_count") - _pragma(db, "freelist_count")) * _pragma(db, "page_size")


def has_free_pages(store: SqliteStore) -> bool:
    with store.writing() as db:
        return _pragma(db, "freelist_count") > _SPARE_PAGES


def release_some(store: SqliteStore) -> Job[None]:
    for _ in range(_STEPS_PER_JOB):
        if not has_free_pages(store):
            break
        with store.writing() as db:
            db.executescript(f"PRAGMA incremental_vacuum({_PAGES_PER_STEP})")  # `execute` would free one page.
        yield None


def has_long_log(store: SqliteStore) -> bool:
    with contextlib.suppress(FileNotFoundError):
        return sum(os.path.getsize(f"{store.path}-{log}") for log in ("wal", "redo")) > _SPARE_LOG_BYTES
    return False


def prepare_to_empty_log(store: SqliteStore) -> None:
    """The slow part of `empty_log`, for another thread. Most of that is the kernel dropping the log from its cache."""
    store.sync()
    with contextlib.suppress(OSError), open(f"{store.path}-wal", "rb") as log:  # SQLite keeps no locks on this file.
        os.posix_fadvise(log.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def scrub(store: SqliteStore) -> bool:
    """Leaves no trace of deleted rows in any file. Returns False if a reader kept the old pages in use.

    `secure_delete` would miss the copies that a page keeps of rows which have moved to its neighbours.
    """
    folder = os.path.dirname(os.path.abspath(store.path))
    with store.writing() as db:
        # The copy may be too large for memory, and the usual folder for it may be shared, or lie in the mount.
        with contextlib.suppress(UnicodeEncodeError):
            db.execute("PRAGMA temp_store_directory = '{}'".format(folder.replace("'", "''")))
            db.execute("PRAGMA temp_store = FILE")
        try:
            db.execute("VACUUM")
        finally:
            db.execute("PRAGMA temp_store = MEMORY")
            db.execute("PRAGMA temp_store_directory = ''")
    return store.empty_log(_READERS_WAIT_SECONDS)


def _pragma(db: sqlite3.Connection, name: str) -> int:
    return int(db.execute(f"PRAGMA {name}").fetchone()[0])
