"""What the calls give back."""

import binascii
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Literal

from ccsfs.base import times
from ccsfs.base.errors import UserError
from ccsfs.client.api import errors
from ccsfs.protocol.encoding import Report

StrPath = str | os.PathLike[str]
Data = str | bytes | bytearray | memoryview
"""Text is written as UTF-8, with its line ends as they are."""
Duration = float | str | timedelta
"""Seconds, or a length as the commands take it, such as "10m"."""


def seconds(given: Duration) -> float:
    if isinstance(given, timedelta):
        return given.total_seconds()
    try:
        return times.length(given) if isinstance(given, str) else given
    except UserError as problem:
        raise errors.BadRequest(str(problem)) from None


@dataclass(frozen=True, slots=True)
class File:
    """One whole version of a file. What a transaction has written itself has the version 0."""

    path: str
    version: int
    data: bytes = field(repr=False)
    author: str | None = None
    digest: str | None = field(default=None, repr=False)
    time: float | None = field(default=None, repr=False, compare=False)  # When it was written.

    @property
    def text(self) -> str:
        """Without a byte order mark. UTF-8, unless that mark says UTF-16 or UTF-32."""
        from coordinator.text import decoding

        try:
            return decoding.decode(self.data)
        except decoding.NotText as problem:
            message = f"{self.path} is binary or in another encoding: {problem}. Use its `data`."
            raise errors.NotText(message, {"path": self.path}) from None


@dataclass(frozen=True, slots=True)
class Written:
    path: str
    version: int
    commit: int | None  # None if the file held these bytes already.
    merged: bool = False  # It landed merged with another's change, so the file holds other bytes than were given.


@dataclass(frozen=True, slots=True)
class Published:
    commit: int | None  # None if nothing had to change.
    versions: dict[str, int]


@dataclass(frozen=True, slots=True)
class Undone:
    commit: int | None  # None if nothing had to change.
    paths: tuple[str, ...]
    left: tuple[str, ...]  # A sentence for each change that could not be undone.


@dataclass(frozen=True, slots=True)
class Reacquired:
    path: str
    version: int
    seen_version: int | None
    diff: str | None  # From the version last seen. None if there is no change, no base, or no text.
    file: File | None  # None if it does not exist.


@dataclass(frozen=True, slots=True)
class Claim:
    """A claim or a gate."""

    globs: tuple[str, ...]  # From the workspace's root.
    agent: str
    epoch: int


@dataclass(frozen=True, slots=True)
class Change:
    """An entry of the journal. A `gap` stands for entries that the history no longer has."""

    cursor: int
    event: Literal["written", "deleted", "moved folder", "gap"]
    path: str
    version: int | None = None
    agent: str | None = None
    commit: int | None = None
    time: float | None = None
    why: str | None = None
    other_path: str | None = None  # The other name, where it was renamed.


@dataclass(frozen=True, slots=True)
class Notice:
    """Somebody else has changed a file, or what the agent knows of it has expired."""

    path: str
    version: int
    event: Literal["changed", "created", "deleted", "moved", "expired"]
    agent: str | None
    time: float
    seen_version: int | None
    other_path: str | None  # Where it was moved to.
    diff: str | None  # Under the strategy `eager`.


@dataclass(frozen=True, slots=True)
class Message:
    id: str
    type: str
    sender: str
    receiver: str
    conversation: str
    time: float
    spec: str | None  # The digest of the file that the sender was given with `ccsfs run --spec`.
    content: Any
    purged: bool = False  # Then its content is None.


@dataclass(frozen=True, slots=True)
class Inbox:
    """False if it holds nothing."""

    notices: tuple[Notice, ...]
    more: int  # How many notices are left for the next call.
    refusals: tuple[Report, ...]  # As `ccsfs why --json` gives one.
    text: str  # All of it in words, for a model. Its paths start at the workspace's root.
    messages: tuple[Message, ...] = ()
    more_messages: int = 0

    def __bool__(self) -> bool:
        return bool(self.text)


def content_fields(data: Data | None) -> Report:
    """None deletes."""
    if data is None:
        return {"delete": True}
    if isinstance(data, str):
        data = data.encode()
    if not isinstance(data, bytes | bytearray | memoryview):
        raise TypeError(f"content is str or bytes, not {type(data).__name__}.")
    return {"base64": binascii.b2a_base64(data, newline=False).decode()}  # JSON can make text six times as long.


def required(data: Data) -> Data:
    """A function that forgot its `return` must not delete the file."""
    if data is None:
        raise TypeError("content is str or bytes, not None; to remove a file, call `delete`.")
    return data


def several(given: Iterable[StrPath]) -> list[str]:
    if isinstance(given, str):
        raise TypeError(f"a list is needed here; give [{given!r}].")
    return [os.fspath(one) for one in given]
