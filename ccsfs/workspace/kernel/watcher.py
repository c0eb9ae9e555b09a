"""Keeps the kernel's caches fresh, and has watchers told, when the backing folder changes behind the mount.

Safety never rests on this. Git's file system monitor does, so it is told whenever something may have been missed.
"""

import contextlib
import errno
import logging
import os
import stat
from collections import defaultdict
from collections.abc import Callable
from typing import Final

import trio

from ccsfs.base import pacing, retry
from ccsfs.base.linux import inotify
from ccsfs.base.linux.queues import unread_bytes
from ccsfs.workspace.backing import Backing, stamp
from ccsfs.workspace.barrier import Barrier
from ccsfs.workspace.classes import Classifier
from ccsfs.workspace.foreign_edits import Inspector
from ccsfs.workspace.kernel.cache import KernelCache
from ccsfs.workspace.kernel.change_feed import ChangeFeed
from ccsfs.workspace.kernel.inotify_events import News
from ccsfs.workspace.nodes import Folder, Node, Nodes
from coordinator.state.files import Files

log = logging.getLogger(__name__)

WATCHED_SECONDS: Final = 3600.0
UNWATCHED_SECONDS: Final = 0.5
"""For how long the kernel may cache what is in a folder, with a watch on it and without."""

_BATCH_SECONDS = 0.01
_NAMES_PER_TURN = 100
_COMPLETE = inotify.CLOSE_WRITE | inotify.MOVED_FROM | inotify.MOVED_TO | inotify.DELETE
_MASK = _COMPLETE | inotify.MODIFY | inotify.ATTRIB | inotify.CREATE | inotify.EXCLUDE_UNLINKED
_FOREIGN = 1 << 32  # Beside an event's own bits: no call on the mount accounts for it.
_NO_WATCH = -1


class Watcher:
    """The daemon's own changes raise events too, so each event is only a reason to compare the disk with the caches."""

    def __init__(
        self,
        files: Files,
        backing: Backing,
        nodes: Nodes,
        kernel: KernelCache,
        barrier: Barrier,
        classes: Classifier,
        inspector: Inspector,
        on_news: Callable[[bytes], None],
    ) -> None:
        self._files = files
        self._backing = backing
        self._nodes = nodes
        self._kernel = kernel
        self._barrier = barrier
        self._classes = classes
        self._inspector = inspector
        self._on_news = on_news
        self._uncached = barrier.uncached
        self._folders: dict[int, Folder] = {}
        self._without_watch: set[Folder] = set()
        self._is_comparing = self._is_catching_up = False
        self._compared, self._pause = trio.Event(), trio.CancelScope()
        self._has_complained = False
        self._inotify: inotify.Inotify | None = None
        try:
            self._inotify = inotify.Inotify()
        except OSError as problem:
            self._complain(problem)
        self._nodes.on_drop, self._nodes.has_moved_to = self._unwatch, self._has_moved_to

    def cover(self, folder: Folder) -> float:
        """Watches a folder before the kernel learns of its content. Returns how long that may be cached."""
        if folder.watch is None:
            folder.watch = _NO_WATCH
            if self._inotify:
                add = self._inotify.add
                try:
                    folder.watch = self._nodes.using(folder, lambda fd: add(fd, _MASK))
                    self._folders[folder.watch] = folder
                except OSError as problem:
                    self._complain(problem)
            if folder.watch == _NO_WATCH:
                self._without_watch.add(folder)
        if self._uncached and folder.prefix in self._uncached:
            return 0.0
        return UNWATCHED_SECONDS if folder.watch == _NO_WATCH else WATCHED_SECONDS

    def lacks_watch(self, prefix: bytes) -> bool:
        """Has the kernel been shown a folder there that could not be watched?"""
        return any(folder.prefix is not None and folder.prefix.startswith(prefix) for folder in self._without_watch)

    async def settle(self) -> bool:
        """Waits until the changes made so far have been compared with the caches. False if some may be unknown."""
        await trio.lowlevel.checkpoint()
        for _ in "the batch under way", "the next":
            if self._inotify and (self._is_comparing or unread_bytes(self._inotify.fd)):
                self._pause.cancel()
                await self._compared.wait()
        return not self._is_catching_up

    def _has_moved_to(self, folder: Folder, path: bytes) -> bool:
        """A watch belongs to an inode, not to its number. Without one, the number has to do."""
        if self._inotify is None or folder.watch in (None, _NO_WATCH):
            return True
        add = self._inotify.add
        try:
            return self._backing.using(path, lambda fd: add(fd, _MASK)) == folder.watch
        except OSError as problem:
            return problem.errno != errno.ENOSPC  # Only another inode needs another watch.

    def _complain(self, problem: OSError) -> None:
        if not self._has_complained:
            self._has_complained = True
            log.info("a folder cannot be watched (%s), so it is cached for only %s s", problem, UNWATCHED_SECONDS)

    def _note_end_of_watch(self, folder: Folder) -> None:
        self._without_watch.discard(folder)
        if self._kernel.feed and folder.prefix:
            self._kernel.feed.unwatched.add(folder.prefix)

    def _unwatch(self, folder: Folder) -> None:
        self._note_end_of_watch(folder)
        if self._inotify and folder.watch is not None and self._folders.get(folder.watch) is folder:
            del self._folders[folder.watch]
            self._inotify.remove(folder.watch)

    async def run(self) -> None:
        while self._inotify:
            await trio.lowlevel.wait_readable(self._inotify.fd)
            self._is_comparing, touched = True, self._collect(self._inotify)
            async for some in pacing.slices(list(touched.items()), _NAMES_PER_TURN):
                for (folder, name), mask in some:
                    with contextlib.suppress(OSError):  # It has changed again, and another event will say so.
                        await (self._compare(folder, name, mask) if name else self._compare_folder(folder))
            if self._kernel.feed:
                self._feed(self._kernel.feed, touched)
            self._compared.set()
            self._is_comparing, self._compared = False, trio.Event()
            if len(touched) < _NAMES_PER_TURN:
                with trio.CancelScope() as self._pause:
                    await trio.sleep(_BATCH_SECONDS)

    def _feed(self, feed: ChangeFeed, touched: dict[tuple[Folder, bytes], int]) -> None:
        for subject, mask in touched.items():
            if mask & inotify.OVERFLOW:
                self._kernel.feed = None
            elif subject[1]:
                feed.names.add(subject)
                if mask & inotify.IS_FOLDER:
                    feed.trees.add(subject)
        if feed.is_full():
            self._kernel.feed = None

    async def catch_up(self) -> None:
        """Watches the folders that earlier daemons have shown the kernel, and compares all in them with the disk."""
        self._is_catching_up, pacer = True, pacing.Pacer()
        for folder in list(self._nodes.folders()):
            if folder.prefix is not None:
                self.cover(folder)
            for name in *folder.children, *folder.missing:
                with contextlib.suppress(OSError):
                    await self._compare(folder, name, 0)
                await pacer.yield_if_due()
        await self._compare_folder(self._nodes.root)
        self._is_catching_up = False

    def _collect(self, source: inotify.Inotify) -> dict[tuple[Folder, bytes], int]:
        """What has happened to each name. The empty name stands for the folder itself."""
        announced = self._kernel.announced
        hidden = self._barrier.hidden  # The commit that is placing these will announce them.
        touched: defaultdict[tuple[Folder, bytes], int] = defaultdict(int)
        for watch, mask, name in source.events():
            if mask & inotify.OVERFLOW:
                self._classes.changed(b"")
                for known in self._nodes.folders():
                    for child in b"", *known.children, *known.missing:
                        touched[known, child] |= inotify.OVERFLOW
            elif folder := self._folders.get(watch):
                if mask & inotify.IGNORED:
                    self._lose(folder)
                    del self._folders[watch]
                is_announced = (folder, name) in announced or folder.children.get(name) in announced
                if not (is_announced or (hidden and (folder.prefix or b"") + name in hidden)):
                    mask |= _FOREIGN
                touched[folder, name] |= mask
                touched[folder, b""] = 0
        announced.clear()
        return touched

    def _lose(self, folder: Folder) -> None:
        """Its watch has ended with it. Another folder may have taken its number already, and be cached unwatched."""
        self._note_end_of_watch(folder)
        nodes, kernel, folder.watch = self._nodes, self._kernel, None
        for name in *folder.children, *folder.missing:
            nodes.lose(folder, name)
        kernel.drop_attributes(folder)
        if folder.prefix is None or not nodes.is_at(folder, folder.prefix[:-1]):
            nodes.retire(folder)

    async def _compare_folder(self, folder: Folder) -> None:
        if folder.prefix is not None and (status := self._backing.probe(folder.prefix[:-1])):
            self._kernel.compare_attributes(folder, status)

    async def _compare(self, folder: Folder, name: bytes, mask: int) -> None:
        kernel, node = self._kernel, folder.children.get(name)
        if folder.prefix is None:  # It has moved out of sight, and may be found again with all that is cached in it.
            if node or name in folder.missing:
                self._nodes.lose(folder, name)
            if node:
                kernel.drop_content(node)
            return
        path = folder.prefix + name
        status, told = self._backing.probe(path), node.told if node else None
        news = kernel.compare(folder, name, status)
        if mask & _FOREIGN:
            news |= _news_in(mask, status is not None)
        elif mask & inotify.OVERFLOW and node and status and told not in (None, stamp(status)):
            news |= News.WRITTEN
        if news and status and (found := self._nodes.known(status)):
            kernel.drop_content(found)
            if found is not node and self._follow(found, folder, name, status):
                news |= News.MOVED_HERE
        kernel.inotify_events.add(folder, name, news, node)
        if mask & _FOREIGN and mask & inotify.CREATE and status and _is_hard_link(status):
            kernel.feed = None  # The file's other names may be unknown, and a write through this one changes them.
        self._classes.changed(path)
        if news:
            self._on_news(path)
        if mask & (_COMPLETE | inotify.OVERFLOW) and self._is_news(path, status):
            await retry.run(lambda: self._inspector.inspect(path))

    def _follow(self, node: Node, folder: Folder, name: bytes, status: os.stat_result) -> bool:
        """Whoever has a moved file open, or stands in a moved folder, goes on without looking its name up."""
        if folder.children.get(name) is node or not (node.handles or isinstance(node, Folder)):
            return False
        return self._nodes.attach(folder, name, status) is node

    def _is_news(self, path: bytes, status: os.stat_result | None) -> bool:
        """Has a file that somebody has seen been edited behind the mount? Then `status` should show it at once."""
        file = self._files.peek(path)
        if file is None or not file.views or file in self._inspector.unsettled:
            return False
        return file.stamp != stamp(status) if status else bool(file.version.digest)


def _is_hard_link(status: os.stat_result) -> bool:
    return status.st_nlink > 1 and not stat.S_ISDIR(status.st_mode)


def _news_in(mask: int, exists: bool) -> News:
    if not exists:
        folder = News.FOLDER if mask & inotify.IS_FOLDER else News.NONE
        return News.REMOVED | folder if mask & (inotify.DELETE | inotify.MOVED_FROM) else News.NONE
    news = News.CREATED if mask & (inotify.CREATE | inotify.MOVED_TO) else News.NONE
    if mask & inotify.MODIFY:
        news |= News.WRITTEN
    return news | News.ATTRIBUTES if mask & inotify.ATTRIB else news
