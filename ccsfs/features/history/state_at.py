"""The guarded files and pending messages as they were just after one commit.

The journal knows only what has changed, so the way there leads back from the disk: each later entry, the newest first,
gives way to the one before it. Whatever the workspace does meanwhile is such an entry too.
"""

import math
from collections.abc import Iterator
from typing import Final, NamedTuple

from msgspec import Struct, field

from ccsfs.features.history.items import EXPIRED, UNSEEN_FOLDER, content_before
from coordinator.rules.addresses import Address
from coordinator.rules.model import ABSENT, PUBLISHED, Cause, Content
from coordinator.store.history import History, Row

CLOCK_SECONDS: Final = 0.02
"""A file's times may lag behind the clock by so much."""

UNSEEN: Final = Content(b"unseen", 0, 0)
"""What a file held before an edit behind the mount, if it was there at all."""

_RULE_FILES: Final = b".gitignore", b"ccsfs.toml"
_SAY_NO_CLASS: Final = PUBLISHED | {Cause.FOUND, Cause.DISCARD}


class PastEntry(NamedTuple):
    """What was at one path."""

    content: Content | None  # None where the disk has not been asked yet.
    source: bytes | None = None  # The file on the disk that may still hold it.
    is_guarded: bool = False  # The journal says so, whatever the settings say today.
    found_at: float = -math.inf  # The file's own time, where no entry says since when it holds this.


class _Node(Struct):
    past: PastEntry
    children: dict[bytes, "_Node"] = field(default_factory=dict)  # A folder's name ends with a slash.


class PathTree:
    """A tree, so that a folder moves in one step. A folder's path ends with a slash."""

    def __init__(self) -> None:
        self._root = _Node(PastEntry(UNSEEN_FOLDER))

    def _locate(self, path: bytes) -> tuple[dict[bytes, _Node], bytes]:
        *above, name = path.removesuffix(b"/").split(b"/")
        folder = self._root
        for part in above:
            folder = folder.children.get(part + b"/") or folder.children.setdefault(part + b"/", _Node(self._root.past))
        return folder.children, name + b"/" * path.endswith(b"/")

    def get(self, path: bytes) -> PastEntry | None:
        names, name = self._locate(path)
        return names[name].past if name in names else None

    def put(self, path: bytes, past: PastEntry) -> None:
        names, name = self._locate(path)
        names.setdefault(name, _Node(past)).past = past

    def move(self, source: bytes, target: bytes) -> None:
        names, name = self._locate(source)
        node = names.pop(name, None) or _Node(self._root.past)
        names, name = self._locate(target)
        names[name] = node

    def __iter__(self) -> Iterator[tuple[bytes, PastEntry]]:
        """What existed, in no order."""
        waiting = [(b"", self._root)]
        while waiting:
            path, node = waiting.pop()
            is_there = node.past.content is None or node.past.content.digest != ABSENT
            if path and is_there and node.past is not self._root.past:
                yield path, node.past
            waiting += ((path + name, child) for name, child in node.children.items())


class StateAt:
    """Reads the journal once. `step` is a commit, or 0 for the time before the first."""

    def __init__(self, history: History, step: int) -> None:
        self.exists = step == 0
        self.time = -math.inf
        self._last: dict[int, Row] = {}  # Each history's entry at the step.
        self._later: list[tuple[Row, Content | None]] = []  # With what it replaced, unless that is its own content.
        latest: dict[int, Row] = {}
        for row in history.rows(0, None):
            if row.commit <= step:
                self.exists |= row.commit == step
                self.time = self.time if row.cause == Cause.FOUND else max(self.time, row.time)
                if row.file:
                    self._last[row.file] = row
            elif row.file is None or (row.cause == Cause.FOUND and row.file not in latest):
                self._later.append((row, None))
            else:
                known = latest.get(row.file)
                self._later.append((row, known.content() if known else content_before(history, row)))
            if row.file:
                latest[row.file] = row
        self._latest = latest
        if step == 0:
            self.time = next((row.time for row, _ in self._later if row.cause != Cause.FOUND), math.inf)

    def apply(self, tree: PathTree) -> None:
        """Turns the tree of the present into that of the step."""
        if any(row.path.endswith(_RULE_FILES) for row, _ in self._later):
            self._add_formerly_guarded(tree)
        discarded = {(row.commit, row.file) for row, _ in self._later if row.cause == Cause.DISCARD}
        for row, before in reversed(self._later):
            if row.file is None:
                tree.move(row.path + b"/", (row.other_path or b"") + b"/")
            elif not row.message:
                newer = tree.get(row.path)
                is_guarded = row.cause not in _SAY_NO_CLASS or bool(newer and newer.is_guarded)
                past = self._before(row, before)._replace(source=newer and newer.source)
                tree.put(row.path, past._replace(is_guarded=is_guarded and (row.commit, row.file) not in discarded))

    def _before(self, row: Row, before: Content | None) -> PastEntry:
        """A change behind the mount is journaled when it is noticed, and dated by the file's own time."""
        if before is None:
            return PastEntry(row.content(), found_at=row.time)
        if row.cause in (Cause.FOUND, Cause.FOREIGN) and not row.path.endswith(b"/"):
            if row.time < self.time - CLOCK_SECONDS:
                return PastEntry(row.content())
            if row.cause == Cause.FOREIGN and row.number == 1 and row.exists:
                return PastEntry(UNSEEN)
        return PastEntry(before)

    def _add_formerly_guarded(self, tree: PathTree) -> None:
        """Those that are ignored today, and have been changing without entries since."""
        for row in self._latest.values():
            path = row.present_path if row.exists and row.cause not in _SAY_NO_CLASS else None
            if path and not path.endswith(b"/") and ((now := tree.get(path)) is None or now.content is None):
                tree.put(path, PastEntry(row.content(), path, True))

    def messages(self) -> tuple[list[Row], list[Address]]:
        """Those that were pending, oldest first; and of those taken, one for each type in each conversation."""
        rows = sorted(row for row in self._last.values() if row.message)
        taken = {address[:2]: address for address in (row.message for row in rows if not row.exists) if address}
        return [row for row in rows if row.exists], list(taken.values())

    def expired_messages(self) -> list[bytes]:
        return [row.path for row, before in self._later if before == EXPIRED and row.message]
