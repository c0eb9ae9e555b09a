"""One host's client of its workspace in PostgreSQL. A call that is no `Query` waits, so it is for a thread."""

import contextlib
import errno
import itertools
import math
import struct
import time
import uuid
from collections.abc import Iterator, Sequence
from typing import Any, Final, NamedTuple

import msgspec

from coordinator.store.interface import Blob, Unreachable
from coordinator.store.postgres import commits, lock_requests, queries
from coordinator.store.postgres.commits import SharedCommit
from coordinator.store.postgres.connection import UPGRADE, DatabaseAddress
from coordinator.store.postgres.lock_requests import LockRequest
from coordinator.store.postgres.queries import Query
from coordinator.store.postgres.replica import Undecided

LEASE_SECONDS: Final = 8.0
END: Final = (1 << 63) - 1
"""Beyond every position."""

_TERM_AND_TICKET = struct.Struct(">qq")
_ANSWER = struct.Struct(">iqqqd")
_EXCHANGE = b"SELECT * FROM ccsfs.exchange($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)"
_PAGE = b"SELECT ccsfs.page($1, $2, $3)"
CONNECTED: Final = """hashtext(id::text)::oid IN (
    SELECT objid FROM pg_locks WHERE locktype = 'advisory' AND classid = workspace::oid AND objsubid = 2
)"""
_HOSTS = f"""
    SELECT name, extract(epoch FROM clock_timestamp() - until)::float8, term, ticket, asks, {CONNECTED}
    FROM ccsfs.hosts WHERE workspace = %s ORDER BY name
"""


class Logged(NamedTuple):
    position: int
    commit: SharedCommit
    blob: Blob | None = None  # Its content, if that is one and small.


class Answer(NamedTuple):
    accepted: int
    last: int  # The journal's end.
    term: int
    ticket: int
    rivals: list[LockRequest]
    page: list[Logged]  # The journal after what the host had seen, perhaps not to its end.


class Host(NamedTuple):
    name: str
    is_connected: bool
    requests: list[LockRequest]


class PostgresClient:
    def __init__(self, address: DatabaseAddress, workspace: str, host_id: str) -> None:
        self.address = address
        self.db = address.connect()
        self.host_id = uuid.UUID(host_id)
        self.name = ""
        self.heard = 0
        """The furthest position that another host has announced."""
        self._is_listening = False
        self.was_notified = False
        """Another host has committed, or has given up a grant."""
        try:
            find = "SELECT id, identity::text FROM ccsfs.workspaces WHERE name = %s"
            if not self.query(find, workspace):
                self.query("INSERT INTO ccsfs.workspaces (name) VALUES (%s) ON CONFLICT DO NOTHING", workspace)
            self.space, self.identity = self.query(find, workspace)[0]
            sent_at, [(seconds,)] = time.time(), self.query("SELECT extract(epoch FROM clock_timestamp())::float8")
            self.clock_ahead: tuple[float, float] = seconds - time.time(), seconds - sent_at
            """By how many seconds the database's clock is ahead of this host's, at least and at most."""
        except BaseException:
            self.db.close()
            raise

    def query(self, sql: str, *parameters: object) -> list[Any]:
        with self.address.failures():
            cursor = self.db.execute(sql, parameters, binary=True)
            return cursor.fetchall() if cursor.description is not None else []

    def enrol(self, wanted: str) -> str:
        """Returns the name that this host has in the workspace."""
        find = "SELECT name FROM ccsfs.hosts WHERE workspace = %s AND id = %s"
        add = "INSERT INTO ccsfs.hosts (workspace, id, name) VALUES (%s, %s, %s) ON CONFLICT DO NOTHING"
        names = itertools.chain([wanted], (f"{wanted}-{number}" for number in itertools.count(2)))
        while not (found := self.query(find, self.space, self.host_id)):
            self.query(add, self.space, self.host_id, next(names))
        return str(found[0][0])

    def listen(self) -> None:
        """The lock shuts nobody out. It shows the other hosts that this one is connected."""
        if self._is_listening:
            return
        self._is_listening = True
        self.query("SELECT pg_advisory_lock_shared(%s::integer, hashtext(%s))", self.space, str(self.host_id))
        self.db.add_notify_handler(lambda notice: self._note(notice.payload))
        self.query(f"LISTEN ccsfs_{self.space}")

    def _note(self, payload: str) -> None:
        position, _, host = payload.partition(" ")
        if host != str(self.host_id) and position.isdecimal():
            self.heard, self.was_notified = max(self.heard, int(position)), True

    def take_notices(self) -> None:
        """Never waits. Only while no other call runs."""
        with self.address.failures():
            self.db.pgconn.consume_input()
            self._read_notices()

    def _read_notices(self) -> None:
        while notice := self.db.pgconn.notifies():
            self._note(notice.extra.decode(errors="replace"))

    def last(self) -> int:
        return int(self.query("SELECT position FROM ccsfs.workspaces WHERE id = %s", self.space)[0][0])

    @contextlib.contextmanager
    def between_commits(self) -> Iterator[int]:
        """One transaction, for which every host's commits wait. Gives the journal's end."""
        with self.address.failures(), self.db.transaction():
            yield self.query("SELECT position FROM ccsfs.workspaces WHERE id = %s FOR NO KEY UPDATE", self.space)[0][0]

    def holds(self, position: int, commit_id: bytes) -> bool:
        """Is this still the journal that had that commit? One that was restored from a backup may not be."""
        first = "SELECT position, is_base, CASE WHEN position = %s THEN body END FROM ccsfs.commits"
        rows = self.query(
            f"{first} WHERE workspace = %s AND position >= %s ORDER BY 1 LIMIT 1", position, self.space, position
        )
        if not position or not rows:
            return not position
        return bool(rows[0][1]) if rows[0][0] > position else _decoded(position, rows[0][2]).id == commit_id

    def exchange(
        self, seen: int, own: bytes | None, has_released: bool, offers: Sequence[Undecided], blobs: Sequence[Blob]
    ) -> Query[Answer]:
        """`own` is this host's lock requests, encoded."""
        bodies, sizes = [commits.encode(one.commit) for one in offers], {one.digest: len(one.data) for one in blobs}
        facts = [
            one.footprint._asdict()
            | {
                "term": one.term,
                "digests": [f"\\x{digest.hex()}" for digest in one.commit.digests()],
                "bytes": len(body) + sum(sizes.get(digest, 0) for digest in one.commit.digests()),
            }
            for one, body in zip(offers, bodies, strict=True)
        ]
        own_facts = self.space.to_bytes(4), self.host_id.bytes, seen.to_bytes(8), struct.pack(">d", LEASE_SECONDS), own
        described = msgspec.json.encode(facts) if offers else None
        columns = [queries.array([blob[field] for blob in blobs]) for field in range(len(Blob._fields))]
        parameters = [*own_facts, bytes([has_released]), described, queries.array(bodies), *columns]
        sent_at = time.time()
        *numbers, rivals, news = yield from self._row(_EXCHANGE, parameters)
        accepted, last, term, ticket, seconds = _ANSWER.unpack(b"".join(numbers))
        self.clock_ahead = seconds - time.time(), seconds - sent_at
        at, page = _TERM_AND_TICKET.size, _logged(news)
        standing = [
            request
            for one in queries.elements(rivals)
            for request in lock_requests.standing(one[at:], *_TERM_AND_TICKET.unpack_from(one))
        ]
        if (page[-1].position if page else seen) == last - accepted:
            page += (Logged(at, one.commit) for at, one in enumerate(offers[:accepted], last - accepted + 1))
        return Answer(accepted, last, term, ticket, standing, page)

    def page(self, seen: int) -> Query[list[Logged]]:
        """The next commits, or none at the journal's end."""
        [page] = yield from self._row(_PAGE, [self.space.to_bytes(4), seen.to_bytes(8), END.to_bytes(8)])
        return _logged(page)

    def _row(self, sql: bytes, parameters: list[bytes | None]) -> Query[list[bytes]]:
        with self.address.failures():
            row = yield from queries.row(self.db, sql, parameters)
            self._read_notices()
            return row

    def journal(self, seen: int = 0, through: float = math.inf) -> Iterator[Logged]:
        while seen < through and (page := queries.run_blocking(self.db, self.page(seen))):
            yield from (one for one in page if one.position <= through)
            seen = page[-1].position

    def contents(self, digests: Sequence[bytes]) -> list[Blob]:
        """Each in one piece. What was purged or has expired is left out."""
        query = "SELECT digest, ccsfs.content(%s::integer, digest) FROM unnest(%b::bytea[]) AS digest"
        rows = self.query(query, self.space, list(digests))
        return [Blob(digest, None, data) for digest, data in rows if data is not None]

    def hosts(self) -> list[Host]:
        return [
            Host(
                name,
                is_connected,
                lock_requests.standing(stored, term, ticket) if stored and lapsed_seconds <= 0 else [],
            )
            for name, lapsed_seconds, term, ticket, stored, is_connected in self.query(_HOSTS, self.space)
        ]

    def close(self) -> None:
        self.db.close()


def _logged(page: bytes) -> list[Logged]:
    found, parts = [], queries.elements(page)
    for start in range(0, len(parts), 5):
        number, body, digest, base, data = parts[start : start + 5]
        position = int.from_bytes(number)
        found.append(Logged(position, _decoded(position, body), Blob(digest, base or None, data) if digest else None))
    return found


def _decoded(position: int, body: bytes) -> SharedCommit:
    try:
        commit = commits.decode(body)
    except msgspec.DecodeError as problem:
        raise Unreachable(
            f"step {position} in the database cannot be read ({problem}); {UPGRADE}", errno.EPROTO
        ) from None
    if (path := commit.stray_path()) is not None:
        raise Unreachable(f"step {position} in the database names {path!r}, which is never shared", errno.EPROTO)
    return commit
