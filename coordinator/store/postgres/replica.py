"""A host's store: its own things, the shared journal as far as it has followed that, and its undecided commits."""

import itertools
from collections.abc import Callable, Iterable
from typing import Final, Protocol

import msgspec

from coordinator.rules.claim import RECORD_KIND as CLAIM
from coordinator.rules.model import ABSENT
from coordinator.store.interface import MEMBERSHIP, Batch, Entry
from coordinator.store.postgres.commits import Record, SharedCommit, is_inside
from coordinator.store.postgres.footprints import Footprint
from coordinator.store.sqlite.database import SqliteStore

HOST: Final = "host"
_HOST_NAME: Final = "shared host name"
PLACE: Final = "shared place"
PATH: Final = "shared path"
OUTBOX: Final = "undecided"
INBOX: Final = "arriving"
EPOCH: Final = "claim epoch"
WAITER: Final = "claim waiter"
PURGE: Final = "purge"
PURGED: Final = "purged here"
OWN_KINDS: Final = PATH, OUTBOX, INBOX, PURGED
SHARED_KINDS: Final = frozenset({CLAIM, EPOCH, WAITER, PURGE})
"""Of records: those that go to the other hosts."""


class Membership(msgspec.Struct):
    name: str
    id: str  # Tells it from a workspace of the same name in another database.
    is_complete: bool = False


class Undecided(msgspec.Struct, array_like=True):
    """A commit that is in this host's journal and on its disk, and all that it takes to roll it back."""

    commit: SharedCommit
    footprint: Footprint
    term: int | None = None  # Of the lease under which its grant was taken, if it had one.
    is_foreign: bool = False  # Nobody waits for it, so it may wait for the database for as long as that takes.
    sequence: int | None = None  # Of its entries in this host's journal.
    paths: list[bytes] = []  # Of all those entries, shared or not.
    moves: list[tuple[bytes, bytes]] = []
    found: list[Entry] = []  # What it replaced, where that had not been journaled before.
    records_before: list[Record] = []
    serial: int = 0
    replaced: list[Entry] = []  # The empty folder that a moved one has taken the place of.

    def moves_back(self) -> list[tuple[bytes, bytes]]:
        return [(target, source) for source, target in reversed(self.moves)]


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Undecided).decode


def with_dependents(outbox: Iterable[Undecided], is_lost: Callable[[Undecided], bool]) -> list[Undecided]:
    """Those that are lost, and all that were made on top of them, oldest first."""
    lost: list[Undecided] = []
    writes, under = set[int](), set[int]()
    for one in outbox:
        if is_lost(one) or one.footprint.collides_after(Footprint(writes, under)):
            lost.append(one)
            writes |= one.footprint.writes
            under |= one.footprint.under
    return lost


class Sender(Protocol):
    """Takes a replica's commits to the other hosts."""

    def describe(self, batch: Batch) -> Undecided | None:
        """What they get of the batch."""

    def add(self, one: Undecided) -> None: ...

    def remove(self, one: Undecided) -> None: ...


class Replica(SqliteStore):
    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._sender: Sender | None = None
        self.host_name = self.fact(_HOST_NAME) or ""
        self.paths = {path for path, _ in self.records(PATH)}
        """Of the shared files and folders that exist."""
        position, _, commit_id = (self.fact(PLACE) or "0").partition(" ")
        self.position, self.commit_id = int(position), bytes.fromhex(commit_id)
        self.outbox = {one.commit.id: one for one in (_decode(record) for _, record in self.records(OUTBOX))}
        self._serials = itertools.count(max((one.serial for one in self.outbox.values()), default=0) + 1)
        for one in reversed(list(self.outbox.values())):
            if one.sequence and not self._query("SELECT 1 FROM journal WHERE id = ?", one.sequence):
                self.drop(one)  # A daemon died as it withdrew this.

    def begin_sharing(self, sender: Sender) -> None:
        """Until now, all that was written was this host's own."""
        self._sender = sender

    def set_host_name(self, name: str) -> None:
        self.write_own(Batch(facts={_HOST_NAME: name}))
        self.host_name = name

    def membership(self) -> Membership | None:
        stored = self.fact(MEMBERSHIP)
        return msgspec.json.decode(stored, type=Membership) if stored else None

    def set_membership(self, membership: Membership, batch: Batch, place: tuple[int, bytes] | None = None) -> None:
        batch.facts[MEMBERSHIP] = msgspec.json.encode(membership).decode()
        self.advance(*(place or (self.position, self.commit_id)), batch)

    def record(self, kind: str, name: bytes) -> bytes | None:
        rows = self._query("SELECT record FROM records WHERE kind = ? AND key = ?", kind, name)
        return bytes(rows[0][0]) if rows else None

    def write(self, batch: Batch) -> int:
        one = self._sender.describe(batch) if self._sender else None
        return self.write_own(batch) if one is None else self.write_shared(batch, one)

    def write_shared(self, batch: Batch, one: Undecided) -> int:
        changed = [(kind, name) for kind, name, _ in batch.records]
        one.records_before = [(kind, name, self._present(kind, name)) for kind, name in changed]
        one.sequence = self._last_id + 1 if batch.entries else None
        one.serial = next(self._serials)
        batch.records.append((OUTBOX, _key(one), _encode(one)))
        sequence = self.write_own(batch)
        self.outbox[one.commit.id] = one
        if self._sender:
            self._sender.add(one)
        return sequence

    def _present(self, kind: str, name: bytes) -> bytes | None:
        return (b"" if name in self.paths else None) if kind == PATH else self.record(kind, name)

    def write_own(self, batch: Batch) -> int:
        """No other host hears of it."""
        sequence = super().write(batch)
        for kind, path, record in batch.records:
            if kind == PATH:
                (self.paths.discard if record is None else self.paths.add)(path)
        return sequence

    def path_records(self, commit: SharedCommit) -> list[Record]:
        """What the commit changes in `paths`."""
        exists = {}
        for source, target in commit.moves():
            for path in self.paths_in(source):
                exists[path], exists[target + path[len(source) :]] = False, True
        exists.update((entry.path, entry.digest != ABSENT) for entry in commit.versions())
        return [(PATH, path, b"" if now else None) for path, now in exists.items() if now != (path in self.paths)]

    def paths_in(self, folder: bytes) -> list[bytes]:
        return [path for path in self.paths if is_inside(path, folder)]

    def advance(self, position: int, commit_id: bytes, batch: Batch) -> int:
        """The batch is all that this host still lacked of the commit at that position."""
        batch.facts[PLACE] = f"{position} {commit_id.hex()}"
        if own := self.outbox.get(commit_id):
            batch.records.append((OUTBOX, _key(own), None))
        sequence = self.write_own(batch)
        self.position, self.commit_id = position, commit_id
        self.outbox.pop(commit_id, None)
        return sequence

    def withdraw(self, sequence: int) -> None:
        own = next((one for one in reversed(self.outbox.values()) if one.sequence == sequence), None)
        try:
            super().withdraw(sequence)
        finally:
            if own:
                self.drop(own)

    def roll_back(self, one: Undecided) -> None:
        if one.sequence:
            self.withdraw(one.sequence)
        else:
            self.drop(one)

    def before(self, path: bytes, sequence: int | None) -> Entry | None:
        """The path's last entry before that commit, or at all."""
        where = "file = (SELECT id FROM files WHERE path = ?) AND +id < ?"
        return self._last_entry(where, path, sequence or self._last_id + 1)

    def drop(self, one: Undecided) -> None:
        """Puts its records back. Of two that depend on each other, the later goes first."""
        del self.outbox[one.commit.id]
        if self._sender:
            self._sender.remove(one)
        records = [*reversed(one.records_before), (OUTBOX, _key(one), None)]
        self.write_own(Batch(one.replaced, folder_moves=one.moves_back(), records=records))

    def leave(self) -> None:
        """Files and history stay, as those of a workspace on this host alone."""
        with self.writing() as db:
            db.execute("BEGIN IMMEDIATE")
            db.executemany("DELETE FROM records WHERE kind = ?", zip((*OWN_KINDS, *SHARED_KINDS)))
            db.execute("DELETE FROM facts WHERE name LIKE 'shared %'")
        self.paths.clear()
        self.outbox.clear()
        self.position, self.commit_id, self.host_name = 0, b"", ""

    def end_own_history(self, entry: Entry) -> None:
        """Ends a history that this host had at the path by itself, if the entry's number cannot follow it."""
        latest = self.latest(entry.path)
        if latest is None or (latest.number, latest.part) < (entry.number, entry.part):
            return
        with self.writing() as db:
            db.execute("BEGIN IMMEDIATE")
            [ended] = db.execute("SELECT id FROM files WHERE path = ?", (entry.path,)).fetchone()
            db.execute("UPDATE files SET path = NULL WHERE id = ?", (ended,))
            new = db.execute("INSERT INTO files (path) VALUES (?)", (entry.path,)).lastrowid
            db.execute("UPDATE files SET continued_by = ? WHERE id = ?", (new, ended))


def _key(one: Undecided) -> bytes:
    return one.serial.to_bytes(8, "big")
