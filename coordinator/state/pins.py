"""Content that neither age nor size may take. Whatever else comes to need content adds its digests here.

The present version of every file in the journal stays too, because its entry never expires.
"""

import sqlite3
from collections.abc import Iterable, Iterator

from coordinator.rules.model import File, View
from coordinator.state import checkpoints
from coordinator.store import records


def of_file(file: File) -> Iterator[bytes]:
    """The version itself is among them, because commits take its `kept` at its word."""
    yield file.version.digest
    yield from _of_views(file.views.values())


def stored(db: sqlite3.Connection, since: float) -> Iterator[tuple[bytes, bytes]]:
    """Each digest with the path that needs it: for checkpoints, stored views, and the drafts refused since then."""
    yield from checkpoints.pinned(db)
    for path, record in db.execute("SELECT path, record FROM views"):
        for digest in _of_views(records.decode_views(record).values()):
            yield path, digest
    for (record,) in db.execute("SELECT record FROM refusals WHERE time >= ? AND draft IS NOT NULL", (since,)):
        path, digests = records.needs_of_refusal(record)
        for digest in digests:
            yield path, digest


def _of_views(views: Iterable[View]) -> Iterator[bytes]:
    for view in views:
        yield view.digest
        yield from view.older
        if view.known and view.known.digest != view.digest:
            yield view.known.digest
