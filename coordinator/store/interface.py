"""The store's interface. Everything here is plain data, and files are named by their present path."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Final, NamedTuple, Protocol

from msgspec import Struct, field

from coordinator.rules.addresses import Address
from coordinator.store.history import History, TrailRow

MEMBERSHIP: Final = "shared workspace"
"""The fact that a store has while it follows a workspace in PostgreSQL."""


class StoreError(Exception):
    """The store could not do it, and nothing has changed. `errno` is what a file operation should answer."""

    def __init__(self, message: str, errno: int) -> None:
        super().__init__(message)
        self.errno = errno


class Conflict(StoreError):
    """A file's history is not at the version that the commit expected."""


class Unreachable(StoreError):
    """The store is full, damaged or cut off."""


class Entry(NamedTuple):
    """One row of the journal: a version of a file, or the move of a folder. It expects to follow (number, part)."""

    path: bytes
    number: int
    part: int
    cause: str
    digest: bytes
    size: int
    mode: int
    time: float
    agent: str = ""
    authors: bytes = b"[]"  # JSON: for each author, the keys of its lineage.
    other_path: bytes | None = None
    command: str = ""
    reason: str | None = None
    forced: bool = False
    basis: bytes | None = None  # What its writer meant to replace: see `invariants.basis_of`.
    spec: str | None = None  # See `model.Spec`.
    inputs: bytes | None = None  # See `trails.Inputs`.

    @property
    def message(self) -> Address | None:
        return Address.of(self.path)


class Blob(NamedTuple):
    """Content under its digest. With `base`, `data` is what was appended to that content."""

    digest: bytes
    base: bytes | None
    data: bytes


class Batch(Struct):
    """Stored as one, or not at all. In the dictionaries, None deletes."""

    entries: list[Entry] = field(default_factory=list)
    blobs: list[Blob] = field(default_factory=list)
    folder_moves: list[tuple[bytes, bytes]] = field(default_factory=list)
    views: dict[bytes, bytes | None] = field(default_factory=dict)
    agents: dict[str, bytes | None] = field(default_factory=dict)
    refusals: list[tuple[int, float, bytes | None, bytes]] = field(default_factory=list)  # id, time, draft, record
    facts: dict[str, str] = field(default_factory=dict)
    records: list[tuple[str, bytes, bytes | None]] = field(default_factory=list)  # kind, key, record or None
    trails: list[TrailRow] = field(default_factory=list)
    reads: list[tuple[int, int, bytes]] = field(default_factory=list)  # the last one's tick, trail, list of `Read`


class Limits(NamedTuple):
    """How much of the past to keep."""

    keep_seconds: float
    size_bytes: int


class Store(Protocol):
    def write(self, batch: Batch) -> int:
        """Returns the commit's place in the workspace's one sequence. It survives the process once this returns."""

    def lent(self) -> AbstractContextManager[None]:
        """Meanwhile another thread may write for long, and this thread's reads do not wait for that."""

    def withdraw(self, sequence: int) -> None:
        """Takes back a commit that never reached the disk. If that fails, it is stored with the next write."""

    def mark_applied(self) -> None:
        """Notes that every commit so far has reached the disk."""

    def marked_at(self) -> float:
        """When that was last noted, by the clock that dates files."""

    def unapplied(self) -> list[tuple[int, list[tuple[Entry | None, Entry]]]]:
        """Commits not marked so: each with its sequence, and each of its entries with the one before."""

    def begun(self) -> list[tuple[Entry | None, Entry, Entry | None]]:
        """For each file whose last version is a save that was only begun: the entry before, that one, and the last with
        content."""

    def sync(self) -> None:
        """Makes all that was written survive the machine. Any thread may call this."""

    def latest(self, path: bytes) -> Entry | None: ...

    def versions(self, path: bytes, below: int | None, until: float) -> list[Entry]:
        """A few of its latest versions, newest first: those numbered below that, or else those made by that time."""

    def moved_from(self, path: bytes, number: int) -> bytes | None:
        """The path that now has the history from which that version was moved. Its folder may have moved since."""

    def content(self, digest: bytes) -> bytes | None: ...

    def content_threadsafe(self, digest: bytes) -> bytes | None:
        """Like `content`, for any thread."""

    def has_content(self, digest: bytes) -> bool: ...

    def was_purged(self, digest: bytes) -> bool: ...

    def history(self) -> AbstractContextManager[History]:
        """The journal as it is at one moment, for any thread."""

    def fact(self, name: str) -> str | None: ...

    def records(self, kind: str) -> Sequence[tuple[bytes, bytes]]:
        """Each key with its record, in the order of the keys."""

    def last_tick(self) -> int:
        """No stored trail or read has a later one."""

    def trail_of(self, key: str) -> TrailRow | None:
        """That of an agent that had not ended."""

    def views(self) -> Iterable[tuple[bytes, bytes]]: ...

    def latest_viewed(self) -> dict[bytes, Entry]:
        """`latest` of each path that has views and a history."""

    def agents(self) -> Iterable[bytes]: ...

    def refusals(self, limit: int) -> Sequence[bytes]:
        """The newest, oldest first."""

    def close(self) -> None: ...
