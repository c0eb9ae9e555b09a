"""One file's uncommitted work, and the share of it that some owners have: what HEAD would hold with only theirs."""

import stat
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ccsfs.protocol.encoding import as_text
from ccsfs.protocol.work import TangleRow
from ccsfs.workspace.content import content_of
from coordinator.rules.model import ABSENT, NOTHING, Content, Version
from coordinator.text import blame
from coordinator.text.globs import within
from coordinator.text.weave import Weave

Takes = Callable[[str], bool]
Namer = Callable[[str, float], str]
"""Under which name a survey lists what an owner has done at some time."""


class Tangle(NamedTuple):
    """Work that is taken and work that is left, one on top of the other."""

    path: bytes
    others: tuple[str, ...]
    lines: range  # Of the live file, from 0. It is empty where the whole file is meant.


class Share(NamedTuple):
    work: "FileWork"
    path: bytes
    content: Content  # Its data is None only if it is the live file's.
    owners: list[str]


class FileWork(NamedTuple):
    """Modes are git's."""

    path: bytes
    head_path: bytes  # Another, if the file has been moved.
    head: Content
    live: Content
    writer: str | None  # Who has made or deleted it, or changed it as a whole.
    movers: tuple[str, ...]
    mode_setter: str | None
    lines: Weave[str] | None = None  # None where the content counts as a whole.
    editors: tuple[str, ...] = ()  # The owners of `lines`.

    def is_within(self, scope: bytes) -> bool:
        return within(self.path, scope) or within(self.head_path, scope)

    def owners(self) -> list[str]:
        return [owner for owner in dict.fromkeys((self.writer, *self.editors, *self.movers, self.mode_setter)) if owner]

    def share(self, takes: Takes) -> Share:
        owners, head, live = list(filter(takes, self.owners())), self.head, self.live
        path = self.path if any(map(takes, self.movers[-1:])) else self.head_path
        if not owners:
            return Share(self, path, head, owners)
        mode = head.mode if self.mode_setter and not takes(self.mode_setter) else live.mode
        if self.lines:
            return Share(self, path, content_of(self.lines.pick(takes), mode), owners)
        content = live if self.writer and takes(self.writer) else head
        return Share(self, path, content._replace(mode=mode) if content.digest != ABSENT else NOTHING, owners)

    def tangles(self, takes: Takes) -> Iterator[Tangle]:
        for line, others in self.lines.entangled(takes) if self.lines else ():
            yield Tangle(self.path, others, range(line, line + 1))
        if self.head.digest == ABSENT and self.writer and not takes(self.writer) and any(map(takes, self.owners())):
            yield Tangle(self.path, (self.writer,), range(0))
        if len(set(map(takes, self.movers))) > 1:
            yield Tangle(self.path, tuple(owner for owner in self.movers if not takes(owner)), range(0))

    def counts(self, owner: str) -> tuple[int, int]:
        """The lines that it has added and removed."""
        return line_counts(self.head, self.share(owner.__eq__).content)


class Survey(NamedTuple):
    head: str | None  # None before the first commit.
    files: list[FileWork]
    strays: list[bytes]  # Untracked files that nobody has changed since the mount.
    versions: dict[str, Version]  # Each owner's latest.

    def choose(self, takes: Takes, scopes: list[bytes]) -> "Chosen":
        return Chosen(self, takes, [work for work in self.files if any(map(work.is_within, scopes))])


class Chosen(NamedTuple):
    survey: Survey
    takes: Takes
    files: list[FileWork]  # Those among the paths that were asked for.

    def shares(self) -> list[Share]:
        return [share for work in self.files if (share := work.share(self.takes)).owners]

    def tangles(self) -> list[TangleRow]:
        found: dict[tuple[bytes, tuple[str, ...]], list[int]] = {}
        for path, others, lines in (tangle for work in self.files for tangle in work.tangles(self.takes)):
            found.setdefault((path, others), []).extend(line + 1 for line in lines)
        return [
            {"path": as_text(path), "agents": [*others], "lines": sorted(set(lines))}
            for (path, others), lines in found.items()
        ]


def line_counts(old: Content, new: Content) -> tuple[int, int]:
    if old.binary or new.binary or (new.data is None and new.digest != ABSENT):
        return 0, 0
    hunks = blame.hunks(blame.plain(old.data or b""), blame.plain(new.data or b""))
    return sum(len(hunk.added) for hunk in hunks), sum(len(hunk.removed) for hunk in hunks)


def git_mode(mode: int) -> int:
    return stat.S_IFLNK if stat.S_ISLNK(mode) else stat.S_IFREG | (0o755 if mode & stat.S_IXUSR else 0o644)


def with_git_mode(mode: int, wanted: int) -> int:
    """A regular file's mode, made executable or not as git's `wanted` says."""
    return mode if git_mode(mode) == wanted else mode & ~0o111 | wanted & 0o111
