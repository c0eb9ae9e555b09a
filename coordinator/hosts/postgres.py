"""One host's dealings with its workspace in PostgreSQL. Every call waits, so they are for a thread."""

import errno
import itertools
import math
import struct
import uuid
from collections.abc import Iterator, Sequence
from typing import Any, Final, NamedTuple

import msgspec

from coordinator.hosts import asks, commits
from coordinator.hosts.asks import Ask
from coordinator.hosts.commits import SharedCommit
from coordinator.hosts.connection import UPGRADE, Address
from coordinator.hosts.replica import Undecided
from coordinator.store import Blob, Unreachable

LEASE_SECONDS: Final = 8.0
PAGE_COMMITS: Final = 256
PAGE_BYTES: Final = 2 << 20

_TERM_AND_TICKET = struct.Struct(">qq")
_EXCHANGE = """
    SELECT * FROM ccsfs.exchange(
        %b::integer, %b, %b::bigint, %b, %b::bytea, %b, %s::json, %b::bytea[], %b::bytea[], %b::bytea[], %b::bytea[]
    )
"""
_PAGE = f"""
    SELECT position, body, digest, base, data FROM (
        SELECT *, sum(bytes) OVER (ORDER BY position) - bytes AS earlier_bytes FROM (
            SELECT position, bytes, digests, body FROM ccsfs.commits
            WHERE workspace = %(space)b::integer AND position > %(seen)b::bigint ORDER BY position LIMIT {PAGE_COMMITS}
        ) AS next
    ) AS page LEFT JOIN ccsfs.contents
    ON workspace = %(space)b::integer AND bytes <= {PAGE_BYTES} AND cardinality(digests) = 1 AND digest = digests[1]
    WHERE earlier_bytes < {PAGE_BYTES} ORDER BY position
"""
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
    rivals: list[Ask]


class Host(NamedTuple):
    name: str
    is_connected: bool
    asks: list[Ask]


class Ledger:
    def __init__(self, address: Address, workspace: str, host_id: str) -> None:
        self.address = address
        self.db = address.connect()
        self.host_id = uuid.UUID(host_id)
        self.name = ""
        self.heard = 0
        """The furthest position that another host has announced."""
        self._is_listening = False
        self.was_called = False
        """Another host has committed, or has given up a grant."""
        try:
            find = "SELECT id, identity::text FROM ccsfs.workspaces WHERE name = %s"
            if not self.query(find, workspace):
                self.query("INSERT INTO ccsfs.workspaces (name) VALUES (%s) ON CONFLICT DO NOTHING", workspace)
            self.space, self.identity = self.query(find, workspace)[0]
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
            self.heard, self.was_called = max(self.heard, int(position)), True

    def take_notices(self) -> None:
        """Never waits. Only while no other call runs."""
        with self.address.failures():
            self.db.pgconn.consume_input()
            while notice := self.db.pgconn.notifies():
                self._note(notice.extra.decode(errors="replace"))

    def last(self) -> int:
        return int(self.query("SELECT position FROM ccsfs.workspaces WHERE id = %s", self.space)[0][0])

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
    ) -> Answer:
        """`own` is this host's asks, encoded."""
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
        described = msgspec.json.encode(facts).decode() if offers else None
        columns: list[Any] = [list(column) for column in zip(*blobs, strict=True)] or [None] * 3
        bases = columns[1] if any(columns[1] or ()) else None
        arguments = self.space, self.host_id, seen, LEASE_SECONDS, own, has_released, described, bodies or None
        [(*numbers, rivals)] = self.query(_EXCHANGE, *arguments, columns[0], bases, columns[2])
        at = _TERM_AND_TICKET.size
        standing = [ask for one in rivals for ask in asks.standing(one[at:], *_TERM_AND_TICKET.unpack_from(one))]
        return Answer._make((*numbers, standing))

    def page(self, seen: int) -> list[Logged]:
        """The next commits, or none at the journal's end."""
        with self.address.failures():
            rows = self.db.execute(_PAGE, {"space": self.space, "seen": seen}, binary=True).fetchall()
        return [
            Logged(position, _decoded(position, body), Blob(*blob) if blob[0] else None)
            for position, body, *blob in rows
        ]

    def journal(self, seen: int = 0, through: float = math.inf) -> Iterator[Logged]:
        while seen < through and (page := self.page(seen)):
            yield from (one for one in page if one.position <= through)
            seen = page[-1].position

    def contents(self, digests: Sequence[bytes]) -> list[Blob]:
        """Each in one piece. What was purged or has expired is left out."""
        query = "SELECT digest, ccsfs.content(%s::integer, digest) FROM unnest(%b::bytea[]) AS digest"
        rows = self.query(query, self.space, list(digests))
        return [Blob(digest, None, data) for digest, data in rows if data is not None]

    def hosts(self) -> list[Host]:
        return [
            Host(name, is_connected, asks.standing(stored, term, ticket) if stored and lapsed_seconds <= 0 else [])
            for name, lapsed_seconds, term, ticket, stored, is_connected in self.query(_HOSTS, self.space)
        ]

    def close(self) -> None:
        self.db.close()


def _decoded(position: int, body: bytes) -> SharedCommit:
    try:
        commit = commits.decode(body)
    except msgspec.DecodeError as problem:
        raise Unreachable(
            f"commit {position} in the database cannot be read ({problem}); {UPGRADE}", errno.EPROTO
        ) from None
    if (path := commit.stray_path()) is not None:
        raise Unreachable(f"commit {position} in the database names {path!r}, which is never shared", errno.EPROTO)
    return commit
