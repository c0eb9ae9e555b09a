"""The journal's queries in SQL. They need no index but the one by file and version, since each costs every save."""

import json
import math
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from typing import Final

from coordinator.rules.addresses import MESSAGE_FOLDER, Address
from coordinator.rules.model import Cause
from coordinator.store.history import ON_ANY_HOST, Filter, Row
from coordinator.store.sqlite.trails import SqliteTrails

_NOT_COLUMNS: Final = {"commit": "sequence", "present_path": "(SELECT path FROM files WHERE files.id = file)"}
_ROW: Final = f"SELECT {', '.join(_NOT_COLUMNS.get(field, field) for field in Row._fields)} FROM journal AS entry"
LAST: Final = "ORDER BY number DESC, part DESC LIMIT 1"
_WANTED: Final = (
    "(:agent IS NULL OR substr(agent || '/', 1, length(:agent) + 1) = :agent || '/' "
    f"OR (substr(:agent, -2) = '{ON_ANY_HOST}' "
    "AND substr(replace(substr(agent, length(:agent) - 1), '/', '@') || '@', 1, 1) = '@' "
    "AND substr(agent, 1, length(:agent) - 2) || '@*' = :agent)) "
    "AND time BETWEEN :since AND :until AND (:commit IS NULL OR sequence = :commit)"
)
_IS_ARRIVAL: Final = f"other_path IS NOT NULL AND digest != x'' AND cause != '{Cause.WRITE}'"
_IS_LAST_PART: Final = (
    "NOT EXISTS (SELECT 1 FROM journal WHERE file = entry.file AND number = entry.number AND part > entry.part)"
)
_MOVES_FOLDER: Final = "file IS NULL OR (other_path IS NOT NULL AND substr(path, -1) = x'2f')"
_INSIDE: Final = "path >= :inside AND path < :beyond"
IN_SCOPE: Final = f"(path = :scope OR {_INSIDE})"
_AMONG_FILES: Final = "IN (SELECT value FROM json_each(:files))"
_EXISTS: Final = f"(SELECT digest FROM journal WHERE file = files.id {LAST}) != x''"
_BEYOND_ALL: Final = 1 << 62
_RECENT_ENTRIES: Final = 10_000


def _bounds(folder: bytes) -> dict[str, object]:
    """No name is longer than 255 bytes, and "0" is the byte after "/"."""
    return {"inside": folder, "beyond": folder[:-1] + b"0" if folder else b"\xff" * 256}


def no_message(column: str) -> str:
    """The condition that the path in that column is a real file's or folder's."""
    return f"substr({column}, 1, {len(MESSAGE_FOLDER)}) != x'{MESSAGE_FOLDER.hex()}'"


def scope_parameters(scope: bytes) -> dict[str, object]:
    """For `IN_SCOPE`: a file, a folder without its slash, or b"" for all."""
    return _bounds(scope and scope + b"/") | {"scope": scope}


class SqliteHistory:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self.trails = SqliteTrails(db)

    def select(self, clauses: str, parameters: tuple[object, ...] | dict[str, object] = ()) -> Iterator[Row]:
        """`clauses` is what follows `FROM journal AS entry`."""
        return map(Row._make, self._db.execute(f"{_ROW} {clauses}", parameters))

    def _one(self, clauses: str, parameters: tuple[object, ...] | dict[str, object]) -> Row | None:
        return next(self.select(clauses, parameters), None)

    def last_id(self) -> int:
        return int(self._db.execute("SELECT coalesce(max(id), 0) FROM journal").fetchone()[0])

    def first_id_after(self, time: float) -> int:
        # Times rise with ids, but for what was found or edited behind the mount, which is dated back.
        query = "SELECT id, time FROM journal WHERE id BETWEEN ? AND ? AND cause NOT IN (?, ?) ORDER BY id LIMIT 1"
        start, low, high = 0, 0, self.last_id() if time > -math.inf else -1
        while low <= high:
            middle = (low + high) // 2
            found = self._db.execute(query, (middle, high, Cause.FOUND.value, Cause.FOREIGN.value)).fetchone()
            if found and found[1] < time:
                start = low = found[0] + 1
            else:
                high = middle - 1
        return start

    def file_at(self, path: bytes) -> int | None:
        found = self._db.execute("SELECT id FROM files WHERE path = ?", (path,)).fetchone()
        return int(found[0]) if found else None

    def files_in(self, folder: bytes, most: int) -> list[int]:
        query = f"SELECT id FROM files WHERE {_INSIDE} LIMIT :most"
        return [file for (file,) in self._db.execute(query, _bounds(folder) | {"most": most})]

    def paths_in(self, folder: bytes) -> list[bytes]:
        query = f"SELECT path FROM files WHERE {_INSIDE} AND {no_message('path')} AND {_EXISTS}"
        return [path for (path,) in self._db.execute(query, _bounds(folder))]

    def pending_messages(self) -> list[Address]:
        sent = f"SELECT id FROM journal WHERE file = files.id {LAST}"
        query = f"SELECT path FROM files WHERE {_INSIDE} AND {_EXISTS} ORDER BY ({sent})"
        return [one for (path,) in self._db.execute(query, _bounds(MESSAGE_FOLDER)) if (one := Address.of(path))]

    def displaced_by(self, files: Collection[int]) -> list[int]:
        query = f"SELECT id FROM files WHERE path IS NULL AND continued_by {_AMONG_FILES}"
        found = [file for (file,) in self._db.execute(query, {"files": json.dumps(list(files))})]
        return found and found + self.displaced_by(found)

    def last(self, file: int | None) -> Row | None:
        return self.before(file, _BEYOND_ALL)

    def before(self, file: int | None, number: int, part: int = 0) -> Row | None:
        earlier_part = part and self._one(f"WHERE file = ? AND number = ? AND part < ? {LAST}", (file, number, part))
        return earlier_part or self._one(f"WHERE file = ? AND number < ? {LAST}", (file, number))

    def after(self, file: int | None, number: int) -> Row | None:
        return self._one("WHERE file = ? AND number > ? ORDER BY number, part LIMIT 1", (file, number))

    def counterpart(self, row: Row) -> Row | None:
        return next(self.counterparts(row), None) if row.other_path else None

    def counterparts(self, row: Row) -> Iterator[Row]:
        # The halves are neighbours in their commit, but for an entry of what was found there.
        query = "WHERE id BETWEEN ?1 - 2 AND ?1 + 2 AND sequence = ?2 AND path = ?3 AND other_path = ?4"
        return self.select(query, (row.id, row.commit, row.other_path, row.path))

    def of_file(self, file: int, wanted: Filter, below: int | None = None) -> Iterator[Row]:
        query = f"WHERE file = :file AND number < :below AND (id < :start OR {_WANTED} OR {_IS_ARRIVAL}) {LAST}"
        start = self._start(wanted)
        names = wanted._asdict() | {"file": file, "below": below or _BEYOND_ALL, "start": start}
        while (row := self._one(query, names)) and row.id >= start:
            yield row
            names["below"] = row.number

    def of_folder(self, folder: bytes, wanted: Filter) -> Iterator[Row]:
        scope = f"(+file IN (SELECT id FROM files WHERE {_INSIDE}) OR {_INSIDE})" if folder else "1"
        query = f"WHERE id >= :start AND +file IS NOT NULL AND {_WANTED} AND {scope} AND {_IS_LAST_PART}"
        names = wanted._asdict() | _bounds(folder) | {"start": self._start(wanted)}
        return self.select(f"{query} ORDER BY id DESC", names)

    def _start(self, wanted: Filter) -> int:
        return wanted.commit or (self.first_id_after(wanted.since) if wanted.since > -math.inf else 0)

    def folder_moves(self, start: int = 0) -> list[Row]:
        return list(self.select("WHERE file IS NULL AND +id >= ? ORDER BY +id DESC", (start,)))

    def first_ids(self, wanted: Filter) -> dict[int | None, int]:
        query = f"SELECT file, min(id) FROM journal NOT INDEXED WHERE id >= :start AND {_WANTED} GROUP BY file"
        return dict(self._db.execute(query, wanted._asdict() | {"start": self._start(wanted)}))

    def changed_in(self, scope: bytes, start: int) -> set[int]:
        query = (
            "SELECT DISTINCT file FROM journal NOT INDEXED WHERE id >= :start AND file IS NOT NULL "
            f"AND ({IN_SCOPE} OR file IN (SELECT id FROM files WHERE {IN_SCOPE}))"
        )
        return {file for (file,) in self._db.execute(query, scope_parameters(scope) | {"start": start})}

    def file_moves(self, start: int) -> Iterable[tuple[int, int]]:
        query = "SELECT sequence, file FROM journal NOT INDEXED WHERE id >= ? AND other_path NOTNULL AND file NOTNULL"
        return self._db.execute(query, (start,))

    def rows(self, start: int, files: Collection[int] | None, with_messages: bool = True) -> Iterable[Row]:
        among = "" if files is None else f"AND ({_MOVES_FOLDER} OR file {_AMONG_FILES})"
        among += "" if with_messages else f" AND {no_message('path')}"
        query = f"NOT INDEXED WHERE id >= :start {among} ORDER BY id"
        return self.select(query, {"start": start, "files": json.dumps(list(files or ()))})

    def recent_agents(self, most: int) -> list[str]:
        query = "SELECT agent FROM journal WHERE id > ? AND agent != '' GROUP BY agent ORDER BY max(id) DESC LIMIT ?"
        return [agent for (agent,) in self._db.execute(query, (self.last_id() - _RECENT_ENTRIES, most))]

    def records(self, kind: str) -> list[bytes]:
        query = "SELECT record FROM records WHERE kind = ? ORDER BY key"
        return [record for (record,) in self._db.execute(query, (kind,))]
