"""Content that neither age nor size may remove. Whatever else comes to need content adds its digests here.

The present version of every file in the journal stays too, because its entry never expires.
"""

import sqlite3
from collections.abc import Iterator

from coordinator.store import checkpoints, records


def stored(db: sqlite3.Connection, since: float) -> Iterator[tuple[bytes, bytes]]:
    """Each digest with the path that needs it: for checkpoints, stored views, and the drafts refused since then."""
    for (record,) in db.execute("SELECT record FROM records WHERE kind GLOB ?", (checkpoints.MEMBERS + "*",)):
        yield from ((member.path, member.digest) for member in checkpoints.decode_members(record) if member.digest)
    for path, record in db.execute("SELECT path, record FROM views"):
        yield from ((path, digest) for view in records.decode_views(record).values() for digest in view.digests())
    for (record,) in db.execute("SELECT record FROM refusals WHERE time >= ? AND draft IS NOT NULL", (since,)):
        refusal = records.decode_stored_refusal(record)
        yield from ((refusal.path, digest) for digest in refusal.digests())
