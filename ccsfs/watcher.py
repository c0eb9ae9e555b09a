"""Keeps the kernel's caches fresh when the backing folder changes behind the mount. Safety never rests on this."""

import contextlib
import logging
import os
import stat
from typing import Final

import trio

from ccsfs import later
from ccsfs.backing import stamp
from ccsfs.guard.core import Guard
from ccsfs.linux import inotify
from ccsfs.nodes import Folder

log = logging.getLogger(__name__)

WATCHED_SECONDS: Final = 3600.0
UNWATCHED_SECONDS: Final = 0.5
"""For how long the kernel may cache what is in a folder, with a watch on it and without."""

_BATCH_SECONDS = 0.01
_NAMES_PER_TURN = 100
_COMPLETE = inotify.CLOSE_WRITE | inotify.MOVED_FROM | inotify.MOVED_TO | inotify.DELETE
_MASK = _COMPLETE | inotify.MODIFY | inotify.ATTRIB | inotify.CREATE | inotify.EXCLUDE_UNLINKED
_NO_WATCH = -1


class Watcher:
    """The daemon's own changes raise events too, so each event is only a reason to compare the disk with the caches."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._folders: dict[int, Folder] = {}
        self._has_complained = False
        self._inotify: inotify.Inotify | None = None
        try:
            self._inotify = inotify.Inotify()
        except OSError as problem:
            self._complain(problem)
        guard.nodes.on_drop = self._unwatch

    def cover(self, folder: Folder) -> float:
        """Watches a folder before the kernel learns of its content. Returns how long that may be cached."""
        if folder.watch is None:
            folder.watch = _NO_WATCH
            if self._inotify:
                add = self._inotify.add
                try:
                    folder.watch = self._guard.nodes.using(folder, lambda fd: add(fd, _MASK))
                    self._folders[folder.watch] = folder
                except OSError as problem:
                    self._complain(problem)
        return UNWATCHED_SECONDS if folder.watch == _NO_WATCH else WATCHED_SECONDS

    def _complain(self, problem: OSError) -> None:
        if not self._has_complained:
            self._has_complained = True
            log.info("a folder cannot be watched (%s), so it is cached for only %s s", problem, UNWATCHED_SECONDS)

    def _unwatch(self, folder: Folder) -> None:
        if self._inotify and folder.watch is not None and self._folders.get(folder.watch) is folder:
            del self._folders[folder.watch]
            self._inotify.remove(folder.watch)

    async def run(self) -> None:
        while self._inotify:
            await trio.lowlevel.wait_readable(self._inotify.fd)
            touched = self._collect(self._inotify)
            for count, ((folder, name), mask) in enumerate(touched.items(), 1):
                with contextlib.suppress(OSError):  # It has changed again, and another event will say so.
                    await self._compare(folder, name, mask)
                if count % _NAMES_PER_TURN == 0:
                    await trio.lowlevel.checkpoint()
            if len(touched) < _NAMES_PER_TURN:
                await trio.sleep(_BATCH_SECONDS)

    def _collect(self, source: inotify.Inotify) -> dict[tuple[Folder, bytes], int]:
        touched: dict[tuple[Folder, bytes], int] = {}
        for watch, mask, name in source.events():
            if mask & inotify.OVERFLOW:
                self._guard.classes.changed(b"")
                for known in self._guard.nodes.folders():
                    touched |= {(known, child): _COMPLETE for child in (b"", *known.children, *known.missing)}
            elif folder := self._folders.get(watch):
                if mask & inotify.IGNORED:
                    del self._folders[watch]
                    folder.watch = None
                touched[folder, name] = touched.get((folder, name), 0) | mask
                touched[folder, b""] = 0
        return touched

    async def _compare(self, folder: Folder, name: bytes, mask: int) -> None:
        guard = self._guard
        if folder.prefix is None:
            return
        path = folder.prefix + name if name else folder.prefix[:-1]
        node = folder.children.get(name) if name else folder
        status = guard.backing.probe(path)
        if node and status and guard.nodes.id_of(status) == node.id and stat.S_IFMT(status.st_mode) == node.format:
            if node.told is not None and node.told != stamp(status):
                guard.kernel.drop_attributes(node)
        elif name and (node or (status and name in folder.missing)):
            guard.nodes.unlink(folder, name)
            guard.kernel.drop_name(folder, name)
            if node:
                guard.kernel.drop_attributes(node)
        if name:
            guard.classes.changed(path)
            if mask & _COMPLETE and self._is_news(path, status):
                await later.run(lambda: guard.inspect(path))

    def _is_news(self, path: bytes, status: os.stat_result | None) -> bool:
        """Has a file that somebody has seen been edited behind the mount? Then `status` should show it at once."""
        file = self._guard.coordinator.files.peek(path)
        if file is None or not file.views or file in self._guard.observer.unsettled:
            return False
        return file.stamp != stamp(status) if status else bool(file.version.digest)
