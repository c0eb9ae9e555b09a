"""Moves a host's journal into a workspace that has none yet, whole or not at all."""

import itertools
import os
import sqlite3
from collections.abc import Callable, Container, Iterator
from typing import Final

from coordinator.rules.model import Cause
from coordinator.store.interface import Blob, Entry
from coordinator.store.postgres import commits
from coordinator.store.postgres.commits import SharedCommit
from coordinator.store.postgres.database import PostgresClient
from coordinator.store.sqlite import chains

_FOUND_PER_COMMIT: Final = 500
_ROWS = f"""
    SELECT sequence, files.path, {", ".join(f"journal.{field}" for field in Entry._fields)}
    FROM journal JOIN files ON files.id = file WHERE files.path IS NOT NULL ORDER BY journal.id
"""


def paths_in_history(db: sqlite3.Connection) -> set[bytes]:
    query = "SELECT path FROM files WHERE path IS NOT NULL UNION SELECT path FROM journal WHERE file IS NOT NULL"
    return {path for (path,) in db.execute(query)}


def history(db: sqlite3.Connection, host: str, shared: Container[bytes]) -> list[SharedCommit]:
    """Each version goes by its file's present path, so no folder has to move again."""
    made: list[SharedCommit] = []
    rows = ((sequence, path, Entry(*fields)) for sequence, path, *fields in db.execute(_ROWS))
    for _, group in itertools.groupby(rows, lambda row: row[0]):
        entries = [one._replace(path=path) for _, path, one in group if path in shared and one.path in shared]
        last = made[-1].entries if made else []
        is_found = all(one.cause == Cause.FOUND for one in (*entries, *last[:1], *last[-1:]))
        if is_found and 0 < len(last) < _FOUND_PER_COMMIT:
            last += entries
        elif entries:
            made.append(SharedCommit(os.urandom(16), host, entries, specs=commits.specs_of(entries)))
    return made


def _blobs(db: sqlite3.Connection, digests: list[bytes], stays: Callable[[bytes], bool]) -> Iterator[Blob | None]:
    """None for what is not kept, or stays on this host. An append stays a tail."""
    sent = set()
    for digest in digests:
        link = next(chains.links(db, digest), None)
        is_tail = link is not None and link.base in sent and link.form != chains.Form.DELTA
        data = chains.joined([link]) if link and is_tail else chains.read(db, digest)
        if link is None or data is None or (not is_tail and stays(data)):
            yield None
        else:
            sent.add(digest)
            yield Blob(digest, link.base if is_tail else None, data)


def upload(
    postgres: PostgresClient,
    db: sqlite3.Connection,
    journal: list[SharedCommit],
    stays: Callable[[bytes], bool],
    progress: Callable[[int, int], None],
) -> bool:
    """Returns False, having changed nothing, if another host came first."""
    digests = list(dict.fromkeys(digest for commit in journal for digest in commit.digests()))
    sizes: dict[bytes, int] = {}
    with postgres.between_commits() as last, postgres.db.cursor() as cursor:
        if last:
            return False
        with cursor.copy("COPY ccsfs.contents (workspace, digest, base, data) FROM STDIN (FORMAT binary)") as copy:
            copy.set_types(["integer", "bytea", "bytea", "bytea"])
            for done, blob in enumerate(_blobs(db, digests, stays), 1):
                if blob:
                    copy.write_row((postgres.space, *blob))
                    sizes[blob.digest] = len(blob.data)
                progress(done, len(digests))
        columns = "workspace, position, bytes, digests, body, writes, under"
        with cursor.copy(f"COPY ccsfs.commits ({columns}) FROM STDIN (FORMAT binary)") as copy:
            copy.set_types(["integer", "bigint", "bigint", "bytea[]", "bytea", "bigint[]", "bigint[]"])
            for position, commit in enumerate(journal, 1):
                body, own, (writes, under, _) = commits.encode(commit), commit.digests(), commit.footprint()
                size = len(body) + sum(sizes.pop(digest, 0) for digest in own)
                copy.write_row((postgres.space, position, size, own, body, list(writes), list(under)))
        postgres.query("UPDATE ccsfs.workspaces SET position = %s WHERE id = %s", len(journal), postgres.space)
        postgres.query("SELECT pg_notify(%s, %s)", f"ccsfs_{postgres.space}", f"{len(journal)} {postgres.host_id}")
    return True
