"""Replays the journal into a tree of items. An item is one file or folder, under whatever names it has had.

An item's location is its folder's item and a name there, so all that is in a folder goes wherever the folder goes. A
deleted item keeps its location, and whatever is created there next continues it.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Final, NamedTuple

from msgspec import Struct, field

from ccsfs.base import cycles
from ccsfs.features.history import saves
from coordinator.rules.model import ABSENT, FOLDER, NOTHING, Cause, Content
from coordinator.store.history import EXPIRED_NAME, History, Row

EXPIRED: Final = Content(b"expired", 0, 0)
"""What a file held before the oldest entry that is left of it."""

UNSEEN_FOLDER: Final = Content(FOLDER, 0, 0)


class Location(NamedTuple):
    folder: "Item | None"  # None for the root alone.
    name: bytes  # A folder's ends with a slash.


class State(NamedTuple):
    location: Location
    content: Content


class Step(NamedTuple):
    state: State
    row: Row | None  # None for what the disk holds and the journal does not say.


class Item(Struct, eq=False):
    first: State
    is_known: bool = False  # Until an entry or the disk has told, `first` has only its location right.
    steps: list[Step] = field(default_factory=list)
    children: dict[bytes, "Item"] = field(default_factory=dict)

    @property
    def last(self) -> State:
        return self.steps[-1].state if self.steps else self.first

    @property
    def is_folder(self) -> bool:
        return self.first.location.name.endswith(b"/")

    def rows(self) -> list[Row]:
        return [step.row for step in self.steps if step.row]

    def holds_location(self) -> bool:
        """False once something else has been moved to where it, or its folder, was deleted."""
        item = self
        while (folder := item.last.location.folder) and folder.children.get(item.last.location.name) is item:
            item = folder
        return folder is None

    def learn(self, content: Content, row: Row | None = None) -> None:
        """It was found with this content, which is nobody's change."""
        if self.is_known:
            if content[:3] != self.last.content[:3]:
                self.steps.append(Step(self.last._replace(content=content), row))
        else:
            self.is_known, self.first = True, self.first._replace(content=content)
            self.steps = [step._replace(state=step.state._replace(content=content)) for step in self.steps]


class Circular(Exception):
    """A folder would lie inside itself."""


class Layout:
    """The paths that items have if each is in the given location."""

    def __init__(self, location_of: Callable[[Item], Location]) -> None:
        self._location_of = location_of
        self._paths: dict[Item | None, bytes] = {None: b""}

    def path(self, item: Item) -> bytes:
        pending: dict[Item, bytes] = {}
        above: Item | None = item
        while above is not None and above not in self._paths:
            if above in pending:
                raise Circular
            pending[above], above = self._location_of(above).name, self._location_of(above).folder
        path = self._paths[above]
        for one, name in reversed(pending.items()):
            path = self._paths[one] = path + name
        return path


class Tree:
    def __init__(self, user: object) -> None:
        """Its items are of use for as long as `user` lives."""
        self._root = Item(State(Location(None, b""), UNSEEN_FOLDER))
        self.items: list[Item] = []
        self._deleted: dict[bytes, Item] = {}  # By the path of their history.
        cycles.free_with(user, self._root)

    def at(self, path: bytes) -> Item:
        location = self._locate(path)
        assert location.folder
        return self._child(location.folder, location.name) if path else self._root

    def _locate(self, path: bytes) -> Location:
        *above, name = path.removesuffix(b"/").split(b"/")
        folder = self._root
        for part in above:
            folder = self._child(folder, part + b"/")
        return Location(folder, name + b"/" * path.endswith(b"/"))

    def _child(self, folder: Item, name: bytes) -> Item:
        if name not in folder.children:
            folder.children[name] = Item(
                State(Location(folder, name), UNSEEN_FOLDER if name.endswith(b"/") else NOTHING)
            )
            self.items.append(folder.children[name])
        return folder.children[name]

    def replay(self, history: History, start: int, files: Collection[int] | None) -> None:
        """`files` spares the work for all others, except those that have traded names with them."""
        if files is not None:
            files = _joined_by_moves(history.file_moves(start), files)
        of_files = history.rows(start, files, with_messages=False)
        for _, group in itertools.groupby(of_files, lambda row: row.commit):
            rows = list(group)
            if rows[0].file is None:
                for row in rows:
                    item = self.at((row.other_path or b"") + b"/")
                    self._detach(item)
                    self._put(item, row.path + b"/", item.last.content, row)
            else:
                self._commit(history, rows)

    def _commit(self, history: History, rows: list[Row]) -> None:
        """All paths mean what they did before the commit, so whatever moves is detached before anything is put."""
        changes = {row.path: row for row in rows if row.cause != Cause.FOUND}
        for row in rows:
            item = self.at(row.path)
            if not item.is_known and row.cause != Cause.FOUND:
                item.learn(content_before(history, row))
            if changes.get(row.path) is not row:
                item.learn(row.content(), row)
        movers = {row.path: source for row in changes.values() if (source := self._source(history, row))}
        leaving = set(movers.values())
        for row in changes.values():
            item = self.at(row.path)
            if item not in leaving and (row.path in movers or not row.exists) and item.last.content.digest != ABSENT:
                item.steps.append(Step(State(item.last.location, NOTHING), row))
                self._deleted[row.last_path] = item
        for item in leaving:
            self._detach(item)
        for path, row in sorted(changes.items()):
            if path in movers:
                self._put(movers[path], path, row.content(), row)
            elif row.exists:
                item = self.at(path)
                if not item.is_known:
                    item.learn(NOTHING)
                item.steps.append(Step(State(item.last.location, row.content()), row))

    def _source(self, history: History, row: Row) -> Item | None:
        if not (row.other_path and saves.is_arrival(row)):
            return None
        if row.cause == Cause.MOVE:
            return self.at(row.other_path) if saves.origin_of(history, row) else None
        source = self.at(row.other_path)
        if source.is_known or source.is_folder:
            return source
        # A deleted file's history stays behind when an undo moves its folder back.
        deleted = self._deleted.get(row.other_path)
        return deleted if deleted and deleted.last.content.digest == ABSENT and deleted.holds_location() else None

    @staticmethod
    def _detach(item: Item) -> None:
        folder, name = item.last.location
        assert folder
        folder.children.pop(name, None)

    def _put(self, item: Item, path: bytes, content: Content, row: Row) -> None:
        location = self._locate(path)
        assert location.folder
        replaced = location.folder.children.get(location.name)
        if replaced and replaced.is_known and replaced.last.content.digest != ABSENT:
            replaced.steps.append(Step(State(location, NOTHING), row))
        location.folder.children[location.name] = item
        item.steps.append(Step(State(location, content), row))


def content_before(history: History, row: Row) -> Content:
    if earlier := history.before(row.file, row.number, row.part):
        return earlier.content()
    if saves.is_arrival(row):
        return EXPIRED if row.other_path == EXPIRED_NAME else NOTHING
    return NOTHING if row.number == 1 else EXPIRED


def _joined_by_moves(halves: Iterable[tuple[int, int]], files: Collection[int]) -> set[int]:
    files_of: defaultdict[int, list[int]] = defaultdict(list)
    commits_of: defaultdict[int, list[int]] = defaultdict(list)
    for commit, file in halves:
        files_of[commit].append(file)
        commits_of[file].append(commit)
    joined, waiting = set(files), list(files)
    while waiting:
        for commit in commits_of.pop(waiting.pop(), ()):
            waiting += (others := set(files_of.pop(commit, ())) - joined)
            joined |= others
    return joined


def runs(item: Item, is_chosen: Callable[[Row], bool]) -> Iterator[tuple[State, State]]:
    """The states before and after each unbroken series of chosen steps, oldest first."""
    before = item.first
    steps = iter(item.steps)
    if before.content == EXPIRED and item.steps:
        before = next(steps).state
    for chosen, series in itertools.groupby(steps, lambda step: step.row is not None and is_chosen(step.row)):
        *_, last = series
        if chosen:
            yield before, last.state
        before = last.state
