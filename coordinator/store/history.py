"""Queries of the journal. They may take long, so any thread may run them, on a snapshot of the store."""

import math
from collections.abc import Collection, Iterable, Iterator
from typing import Final, NamedTuple, Protocol

from coordinator.rules.addresses import Address
from coordinator.rules.model import ABSENT, Content
from coordinator.text.masking import mask_command

EXPIRED_NAME: Final = b""
"""The `other_path` of a rename whose first half has expired, so that it does not pass for the file's creation."""

TICKS_PER_SECOND: Final = 1_000_000
"""Of the clock that orders the reads in trails."""

TURN: Final = "turn"
"""The kind of the records that say when an agent got a prompt. Each is a JSON object with a `time`."""

ON_ANY_HOST: Final = "@*"
"""After a name in a filter."""


def is_by(label: str, agent: str) -> bool:
    """An agent includes its sub-agents, such as `claude:4121/Explore-9f3a`."""
    name = agent.removesuffix(ON_ANY_HOST)
    return f"{label}/".startswith(f"{name}/") or (name != agent and label.startswith(f"{name}@"))


class Row(NamedTuple):
    """An entry of the journal, with its place there."""

    id: int
    commit: int
    file: int | None  # None for the move of a folder.
    present_path: bytes | None  # Where renamed folders have taken this history, unless one has displaced it.
    path: bytes
    number: int
    part: int
    cause: str
    digest: bytes
    size: int
    mode: int
    time: float
    agent: str
    other_path: bytes | None
    command: str
    reason: str | None
    forced: bool
    basis: bytes | None = None
    spec: str | None = None
    inputs: bytes | None = None

    @property
    def exists(self) -> bool:
        return self.digest != ABSENT

    @property
    def last_path(self) -> bytes:
        return self.present_path or self.path

    @property
    def shown_command(self) -> str | None:
        """An older release has stored it with its secret values."""
        return mask_command(self.command) or None

    def content(self) -> Content:
        return Content(self.digest, self.size, self.mode)

    def moved(self, path: bytes) -> bytes | None:
        """Where this move of a folder has taken a path, if that lay in it."""
        source = self.other_path
        return self.path + path[len(source) :] if source and path.startswith(source + b"/") else None

    @property
    def message(self) -> Address | None:
        return Address.of(self.path)


class Filter(NamedTuple):
    agent: str | None = None
    since: float = -math.inf
    until: float = math.inf
    commit: int | None = None
    other_agents: tuple[str, ...] = ()  # Labelled like its sub-agents, but not meant. The queries leave them in.

    def admits(self, row: Row) -> bool:
        if not self.since <= row.time <= self.until or any(is_by(row.agent, other) for other in self.other_agents):
            return False
        return (self.agent is None or is_by(row.agent, self.agent)) and self.commit in (None, row.commit)


class TrailRow(NamedTuple):
    """See `agents.Trail`."""

    id: int
    key: str
    label: str
    role: str
    parent: int | None
    launcher: int | None
    tick: int  # When it was last stored.
    total: int
    wide: int
    ended: int | None
    unlisted_from: int
    unlisted_to: int
    lost: bool


class StoredTrails(Protocol):
    def below(self, trail: int, wide: bool) -> list[TrailRow]:
        """The trail and its descendants, each after its parent. `wide` follows launches in place of names."""

    def runs_of(self, trail: int) -> list[bytes]:
        """Its reads, as encoded lists."""

    def runs_since(self, tick: int, agent: str | None) -> Iterator[tuple[str, bytes]]:
        """The lists that end at that tick or later, each with its agent's label."""

    def expired_before(self) -> int:
        """No read from this tick on has expired."""


class History(Protocol):
    """A file is the number of one path's history. A folder is given with its slash, and the root as b""."""

    @property
    def trails(self) -> StoredTrails: ...

    def last_id(self) -> int: ...

    def first_id_after(self, time: float) -> int:
        """No entry before it is later than `time`."""

    def file_at(self, path: bytes) -> int | None: ...

    def files_in(self, folder: bytes, most: int) -> list[int]: ...

    def paths_in(self, folder: bytes) -> list[bytes]:
        """Of the files that the journal takes to be there. No message is among them."""

    def pending_messages(self) -> list[Address]:
        """Those that nobody has taken, oldest first."""

    def displaced_by(self, files: Collection[int]) -> list[int]:
        """The histories that ended when a renamed folder brought these to their paths."""

    def last(self, file: int | None) -> Row | None: ...

    def before(self, file: int | None, number: int, part: int = 0) -> Row | None: ...

    def after(self, file: int | None, number: int) -> Row | None:
        """The first part of the next version."""

    def counterpart(self, row: Row) -> Row | None:
        """The other half of a file's move."""

    def of_file(self, file: int, wanted: Filter, below: int | None = None) -> Iterator[Row]:
        """The last part of each version, newest first. Arrivals from another name come even if they are not wanted."""

    def of_folder(self, folder: bytes, wanted: Filter) -> Iterator[Row]:
        """The last part of each version, newest first."""

    def folder_moves(self, start: int = 0) -> list[Row]:
        """Newest first."""

    def first_ids(self, wanted: Filter) -> dict[int | None, int]:
        """For each file with such entries, the first."""

    def changed_in(self, scope: bytes, start: int) -> set[int]:
        """The files at or under that path, then or now, that have entries from `start` on."""

    def file_moves(self, start: int) -> Iterable[tuple[int, int]]:
        """The commit and the file of each half of a move."""

    def rows(self, start: int, files: Collection[int] | None, with_messages: bool = True) -> Iterable[Row]:
        """Oldest first, with every move of a folder."""

    def recent_agents(self, most: int) -> list[str]: ...

    def records(self, kind: str) -> list[bytes]:
        """In the order of their keys."""


def files_at(history: History, path: bytes) -> list[int]:
    """The path's history, and those that it has displaced."""
    file = history.file_at(path)
    return [file, *history.displaced_by([file])] if file else []
