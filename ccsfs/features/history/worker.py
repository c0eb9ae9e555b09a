"""The workspace as a worker thread may reach it. Whatever touches the daemon's state is done on the daemon's thread."""

import functools
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

import trio
from msgspec import Struct

from ccsfs.base import retry
from ccsfs.base.pacing import Pacer
from ccsfs.engine.refusals import Refused
from ccsfs.features.history.items import Item, Layout, Tree
from ccsfs.workspace import walk
from ccsfs.workspace.backing import MISSING, Backing
from ccsfs.workspace.foreign_edits import Inspector
from ccsfs.workspace.trash import Trash
from coordinator.rules.model import ABSENT, KEPT_BYTES, Cause, Content, FileClass, Reason, Version
from coordinator.state.contents import digest_of
from coordinator.state.coordinator import Coordinator

T = TypeVar("T")

_THREADS = trio.CapacityLimiter(4)


class Found(NamedTuple):
    version: Version
    kind: FileClass


class Worker:
    """Leave `history()` before calling anything else: the daemon's thread may be waiting for readers to end."""

    def __init__(self, coordinator: Coordinator, backing: Backing, inspector: Inspector, trash: Trash) -> None:
        self._trash = trash
        self._coordinator = coordinator
        self._backing = backing
        self._inspector = inspector
        self._began = time.time()
        self._on_disk: dict[bytes, bytes] = {}
        self.history = coordinator.store.history
        self.found: dict[bytes, Found] = {}

    def settle(self) -> None:
        trio.from_thread.run_sync(self._inspector.settle)

    def look(self, paths: Iterable[bytes]) -> None:
        """Fills `found`, and so brings edits behind the mount into the journal."""
        if new := [path for path in paths if path not in self.found]:
            trio.from_thread.run(self._look, new)

    async def _look(self, paths: list[bytes]) -> None:
        pacer = Pacer()
        for path in paths:
            file, _ = await retry.run(functools.partial(self._inspector.read, path))
            self.found[path] = Found(file.version, file.kind)
            self._on_disk[file.version.digest] = path
            await pacer.yield_if_due()

    def present(self, path: bytes) -> Content:
        self.look([path])
        return self.found[path].version.content()

    def look_at_items(self, items: Iterable[Item], layout: Layout) -> None:
        """Adds to each what the disk holds and the journal has not said."""
        paths = {item: layout.path(item) for item in items if item.holds_location()}
        self.look(paths.values())
        for item, path in paths.items():
            version, kind = self.found[path]
            has_gone = version.digest == ABSENT != item.last.content.digest and not item.is_folder
            is_news = version.number == 0 or (version.time > self._began and version.cause is not Cause.FOREIGN)
            if has_gone and is_news and kind is FileClass.GUARDED:  # It may have been renamed since the replay.
                raise Refused.of(path, Reason.CHANGED)
            item.learn(version.content())

    def lacking(self, digests: Iterable[bytes]) -> set[bytes]:
        """Those whose content is not kept."""
        return trio.from_thread.run(self._lacking, set(digests))

    async def _lacking(self, digests: set[bytes]) -> set[bytes]:
        pacer, lacking = Pacer(), set()
        for digest in digests:
            if not self._coordinator.store.has_content(digest):
                lacking.add(digest)
            await pacer.yield_if_due()
        return lacking

    def is_in_trash(self, content: Content) -> bool:
        return self._trash.status(content.digest) is not None

    def has_changed_in_trash(self, content: Content) -> bool:
        return self._trash.has_changed(content)

    def data(self, content: Content) -> bytes | None:
        """From the store, or from a file that was looked at and holds it."""
        if content.data is not None or content.digest == ABSENT:
            return content.data or b""
        data, backing = self._coordinator.contents.get_threadsafe(content.digest), self._backing
        if data is not None or content.size > KEPT_BYTES or (path := self._on_disk.get(content.digest)) is None:
            return data
        try:
            data = backing.read_as(path, content.mode)
        except OSError:
            return None
        return data if digest_of(data) == content.digest else None

    def is_folder(self, path: bytes) -> bool:
        return self._backing.is_folder(path)

    def listing(self, folder: bytes) -> list[bytes]:
        """The paths of what is in it, those of folders with their slash."""
        try:
            return [folder + name + b"/" * is_folder for name, is_folder in walk.entries(self._backing, folder[:-1])]
        except OSError as problem:
            if problem.errno in MISSING:
                return []
            raise

    def items_in(self, tree: Tree, folder: bytes) -> Iterator[Item]:
        """All that the disk has in a folder, however deep, whether the journal knows of it or not."""
        waiting = [folder]
        while waiting:
            for path in self.listing(waiting.pop()):
                yield tree.at(path)
                if path.endswith(b"/"):
                    waiting.append(path)


class Workers(Struct, eq=False):
    _coordinator: Coordinator
    _backing: Backing
    _inspector: Inspector
    _trash: Trash

    async def run(self, task: Callable[[Worker], T]) -> T:
        worker = Worker(self._coordinator, self._backing, self._inspector, self._trash)
        return await trio.to_thread.run_sync(task, worker, limiter=_THREADS, abandon_on_cancel=True)
