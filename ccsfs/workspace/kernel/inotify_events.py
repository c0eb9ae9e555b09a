"""Lets watchers on the mount hear of changes that did not come through it.

The kernel raises an inotify event only for a call on the mount. So the notifier makes the call that would have caused
the change, and the daemon pretends to carry it out (`ccsfs.fuse.synthetic_replies`).
"""

import contextlib
import math
import stat
from enum import Flag, auto
from typing import Final

import trio
from msgspec import Struct

from ccsfs.workspace.backing import Backing
from ccsfs.workspace.kernel.notifier import Notifier
from ccsfs.workspace.nodes import Folder, Node

MOST_WAITING: Final = 16_384
"""As many as an inotify queue holds by default."""

_REPEAT_SECONDS = 0.2  # A file that is written again and again is told of once in this time.


class News(Flag):
    """What has happened to a name."""

    NONE = 0
    CREATED = auto()
    MOVED_HERE = auto()  # A folder that the kernel knows by another name.
    WRITTEN = auto()
    ATTRIBUTES = auto()
    REMOVED = auto()
    FOLDER = auto()


class InotifyEvent(Struct):
    folder: Folder
    name: bytes
    news: News = News.NONE
    former: Node | None = None  # What a removed name led to.
    staged: bool = False  # The kernel has been told how the name was before the change.

    def removed_format(self) -> int:
        return stat.S_IFDIR if News.FOLDER in self.news else stat.S_IFREG


class InotifyEvents:
    def __init__(self, backing: Backing, notifier: Notifier) -> None:
        self._backing = backing
        self._notifier = notifier
        self._one_at_a_time = trio.Lock()
        self._waiting: dict[tuple[Folder, bytes], InotifyEvent] = {}
        self._wanted = trio.Event()
        self._recent: set[tuple[Folder, bytes]] = set()
        self._recent_until = 0.0
        self.current: InotifyEvent | None = None

    def add(self, folder: Folder, name: bytes, news: News, former: Node | None = None) -> None:
        if news and len(self._waiting) < MOST_WAITING:
            event = self._waiting.setdefault((folder, name), InotifyEvent(folder, name))
            event.news |= news
            event.former = event.former or former
            if len(self._waiting) == 1 or not self._is_repeat(event):
                self._wanted.set()

    def _is_repeat(self, event: InotifyEvent) -> bool:
        return event.news is News.WRITTEN and (event.folder, event.name) in self._recent

    async def take(self) -> list[InotifyEvent]:
        while True:
            with trio.move_on_at(self._recent_until if self._waiting else math.inf):
                await self._wanted.wait()
            self._wanted = trio.Event()
            if trio.current_time() >= self._recent_until:
                self._recent, self._recent_until = set(), trio.current_time() + _REPEAT_SECONDS
            if not all(map(self._is_repeat, self._waiting.values())):  # They all go, so that they stay in order.
                due, self._waiting = self._waiting, {}
                self._recent.update(due)
                return list(due.values())

    async def send(self, event: InotifyEvent) -> None:
        """Tells of the name as it is now."""
        async with self._one_at_a_time:
            await self._send(event)

    async def look(self, path: bytes) -> None:
        """Returns once the kernel has asked for the file's attributes, and taken them. Not to be cancelled."""
        async with self._one_at_a_time:
            await self._notifier.raise_events(path, stat.S_IFREG, ["look"])

    async def _send(self, event: InotifyEvent) -> None:
        with contextlib.suppress(OSError):  # Its folder has gone too.
            path = event.folder.path_of(event.name)
            if status := self._backing.probe(path):
                event.news &= ~News.REMOVED
                file_format, steps = stat.S_IFMT(status.st_mode), _steps(event, status.st_mode)
            else:
                file_format, steps = event.removed_format(), ["remove"] if News.REMOVED in event.news else []
            if steps:
                self.current = event
                await self._notifier.raise_events(path, file_format, steps)
        self.current = None


def _steps(event: InotifyEvent, mode: int) -> list[str]:
    news, node = event.news, event.folder.children.get(event.name)
    steps = ["create"] if News.CREATED in news else []
    if stat.S_ISREG(mode) and news & (News.CREATED | News.WRITTEN):
        steps.append("modify")
        # A program cannot be started while it is open for writing, and a file that is being written is not closed.
        if not mode & 0o111 and not (node and any(handle.writes for handle in node.handles)):
            steps.append("close")
    elif news & (News.CREATED | News.WRITTEN):
        steps.append("attributes")
    if News.ATTRIBUTES in news and "attributes" not in steps:
        steps.append("attributes")
    return steps
