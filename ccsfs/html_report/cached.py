"""Caches over a snapshot of the store. A report asks about neighbouring versions again and again."""

import bisect
import functools
import sqlite3
from collections.abc import Collection
from typing import Final

from coordinator.store.history import Row
from coordinator.store.sqlite import chains
from coordinator.store.sqlite.chains import Form, Link
from coordinator.store.sqlite.history import SqliteHistory
from coordinator.store.sqlite.packing import MOST_LINKS

_BLOCK_VERSIONS: Final = 64
_CACHED_CONTENTS: Final = 256


class CachedHistory(SqliteHistory):
    """Loads a file's versions in blocks."""

    def __init__(self, db: sqlite3.Connection) -> None:
        super().__init__(db)
        self._block = functools.cache(self._load)
        self._file_at = functools.cache(super().file_at)
        self._displaced_by = functools.cache(super().displaced_by)

    def _load(self, file: int | None, block: int) -> tuple[list[tuple[int, int]], list[Row]]:
        query = "WHERE file = ? AND number >= ? AND number < ? ORDER BY number, part"
        rows = list(self.select(query, (file, block * _BLOCK_VERSIONS, (block + 1) * _BLOCK_VERSIONS)))
        return [(row.number, row.part) for row in rows], rows

    def file_at(self, path: bytes) -> int | None:
        return self._file_at(path)

    def displaced_by(self, files: Collection[int]) -> list[int]:
        return self._displaced_by(tuple(files))

    def before(self, file: int | None, number: int, part: int = 0) -> Row | None:
        keys, rows = self._block(file, number // _BLOCK_VERSIONS)
        at = bisect.bisect_left(keys, (number, part))
        return rows[at - 1] if at else super().before(file, number, part)

    def after(self, file: int | None, number: int) -> Row | None:
        keys, rows = self._block(file, number // _BLOCK_VERSIONS)
        at = bisect.bisect_left(keys, (number + 1, 0))
        return rows[at] if at < len(rows) else super().after(file, number)


class CachedContents:
    """To unpack a version is to unpack those before it, which a report asks for next."""

    def __init__(self, db: sqlite3.Connection, most_bytes: int) -> None:
        """No larger content is cached."""
        self._db, self._most_bytes = db, most_bytes
        self._known: dict[bytes, bytes] = {}

    def read(self, digest: bytes) -> bytes | None:
        if digest in self._known:
            return self._known[digest]
        chain = []
        for link in chains.links(self._db, digest):
            chain.append(link)
            if link.base in self._known:
                chain.append(_plain(link.base, self._known[link.base]))
                break
        data = None
        for at in reversed(range(min(len(chain), MOST_LINKS))):
            if (data := chains.unpack(chain[at:])) is None:
                return None
            chain[at:] = [_plain(chain[at].digest, data)]
            if len(data) <= self._most_bytes:
                self._known[chain[at].digest] = data
        while len(self._known) > _CACHED_CONTENTS:
            del self._known[next(iter(self._known))]
        return data


def _plain(digest: bytes, data: bytes) -> Link:
    return Link(digest, Form.RAW, None, 0, data)
