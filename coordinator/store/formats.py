"""The store's format, and the way from each released one to the next."""

import errno
import sqlite3
from collections.abc import Callable
from importlib import resources
from typing import Final

from coordinator.store.interface import Unreachable

FORMAT: Final = 2
HORIZON: Final = "horizon"
"""The fact that holds the last commit whose removal of a file, or move of a folder, has expired without a trace."""

_AFTER_LAST_GAP: Final = """
    SELECT iif(:last_id > (SELECT coalesce(max(id), 0) FROM journal), :last_id + 1, (
        SELECT sequence FROM journal AS entry
        WHERE id > 1 AND NOT EXISTS (SELECT 1 FROM journal WHERE id = entry.id - 1) ORDER BY id DESC LIMIT 1
    ))
"""


def _script(name: str) -> Callable[[sqlite3.Connection], None]:
    statements = (resources.files(__package__) / "schema" / name).read_text().split(";\n")

    def run(db: sqlite3.Connection) -> None:
        for statement in statements:  # `executescript` would end the transaction.
            db.execute(statement)

    return run


MIGRATIONS: Final[dict[int, Callable[[sqlite3.Connection], None]]] = {0: _script("1.sql"), 1: _script("2.sql")}
"""What turns each format into the next, from an empty store on. They run in one transaction, and must not end it."""


def check(db: sqlite3.Connection, path: str) -> int:
    """The format of a store that this release can open, or 0 for a new one. Writes nothing."""
    found: int = db.execute("PRAGMA user_version").fetchone()[0]
    if found not in (FORMAT, *MIGRATIONS):
        raise Unreachable(f"{path} has format {found} and this ccsfs knows {FORMAT}", errno.EPROTO)
    return found


def bring_up_to_date(db: sqlite3.Connection, found: int) -> None:
    if found < FORMAT:
        with db:
            db.execute("BEGIN IMMEDIATE")
            for earlier in range(found, FORMAT):
                MIGRATIONS[earlier](db)
            db.execute(f"PRAGMA user_version = {FORMAT}")


def estimate_horizon(db: sqlite3.Connection, last_id: int) -> None:
    """Format 1 did not note what had expired, so any entry that is missing may have been a removal."""
    if horizon := db.execute(_AFTER_LAST_GAP, {"last_id": last_id}).fetchone()[0]:
        db.execute("REPLACE INTO facts VALUES (?, ?)", (HORIZON, str(horizon)))
