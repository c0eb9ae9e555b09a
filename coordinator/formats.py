"""The store's format, and the way from each released one to the next."""

import errno
import sqlite3
from collections.abc import Callable
from importlib import resources
from typing import Final

from coordinator.store import Unreachable

FORMAT: Final = 1

MIGRATIONS: Final[dict[int, Callable[[sqlite3.Connection], None]]] = {}
"""For each earlier format, what turns it into the next. They all run in one transaction, and must not end it."""

_SCHEMA = resources.files(__package__).joinpath("schema.sql").read_text()


def check(db: sqlite3.Connection, path: str) -> int:
    """The format of a store that this release can open, or 0 for a new one. Writes nothing."""
    found: int = db.execute("PRAGMA user_version").fetchone()[0]
    if found not in (0, FORMAT, *MIGRATIONS):
        raise Unreachable(f"{path} has format {found} and this ccsfs knows {FORMAT}", errno.EPROTO)
    return found


def bring_up_to_date(db: sqlite3.Connection, found: int) -> None:
    if found == 0:
        db.executescript(f"BEGIN; {_SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT;")
    elif found < FORMAT:
        with db:
            db.execute("BEGIN IMMEDIATE")
            for earlier in range(found, FORMAT):
                MIGRATIONS[earlier](db)
            db.execute(f"PRAGMA user_version = {FORMAT}")
