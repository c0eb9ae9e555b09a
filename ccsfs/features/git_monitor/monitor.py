"""Answers git's hook, in version 2 of its protocol (githooks(5)): a token, then the paths that have changed.

Git takes a path for unchanged only if it has looked at it through the mount since it was last told of it. That look put
a watch on the path's folder, so the watcher hears of each later change, or of the watch's end. A change is reported
only once the kernel has dropped what it had cached, or git would see the old state and keep it.
"""

import contextlib
import os
from collections.abc import Iterator
from typing import Final

import trio
import xxhash
from msgspec import Struct, field

from ccsfs.base import pacing
from ccsfs.base.linux import mounts
from ccsfs.base.state_paths import GIT_QUERY
from ccsfs.features.git_monitor.change_log import ANY_NAME, ChangeLog
from ccsfs.workspace import walk
from ccsfs.workspace.backing import Backing, stamp
from ccsfs.workspace.classes import Classifier
from ccsfs.workspace.kernel.cache import KernelCache
from ccsfs.workspace.kernel.change_feed import ChangeFeed, Name
from ccsfs.workspace.kernel.watcher import Watcher
from ccsfs.workspace.nodes import Folder, Nodes

EVERYTHING: Final = b"none\0/\0"
"""With a token that gets the same answer again."""

_PATIENCE_SECONDS: Final = 2.0
_LIST_FOLDERS: Final = b"+"
"""Ends the token of an answer of "everything". A git command that looks for no untracked files stores that token with
its untracked cache unchecked, and the next would trust the cache. So the next answer names every folder."""


class GitMonitor(Struct, eq=False):
    _backing: Backing
    _nodes: Nodes
    _kernel: KernelCache
    _watcher: Watcher
    _classes: Classifier
    _log: ChangeLog = field(default_factory=ChangeLog)
    _linked: dict[Name, int | None] = field(default_factory=dict)  # Hard links, with their last stamps.
    _last_query: Name | None = None
    _one_at_a_time: trio.Lock = field(default_factory=trio.Lock)

    async def answer(self, folder_id: int, token: bytes, pid: int) -> bytes:
        """For the work tree whose top is that folder."""
        with contextlib.suppress(OSError, trio.TooSlowError):
            folder = self._nodes.folder(folder_id)
            with trio.fail_after(_PATIENCE_SECONDS):
                async with self._one_at_a_time:
                    mark = await self._catch_up()
            self._forget_last_query(folder, token)
            top = folder.path_of(b"")
            if mark and not (b"/.git/" in b"/" + top or self._watcher.lacks_watch(top) or _has_mounts_inside(pid)):
                return await self._changes(top, token, mark)
        return EVERYTHING

    def _forget_last_query(self, folder: Folder, token: bytes) -> None:
        """Else the kernel, and so the daemon, would keep a name for each token."""
        query = folder, GIT_QUERY.encode() + token
        if self._last_query and self._last_query != query:
            self._kernel.drop_name(*self._last_query)
        self._last_query = query

    async def _changes(self, top: bytes, token: bytes, mark: int) -> bytes:
        log = self._log
        series = b"ccsfs:%s:%x:" % (log.id, xxhash.xxh3_64_intdigest(top))  # An index may be copied to another tree.
        new_token, since = b"%s%d" % (series, mark), token.removeprefix(series).removesuffix(_LIST_FOLDERS)
        is_known = token.startswith(series) and since.isdigit()
        changed = list(log.since(int(since))) if is_known else []
        if not is_known or any(path.endswith(b"/") and top.startswith(path) for path in changed):
            return new_token + _LIST_FOLDERS + b"\0/\0"
        paths = [path for path in changed if path.startswith(top)]
        if trees := [top] if token.endswith(_LIST_FOLDERS) else [path for path in paths if path.endswith(b"/")]:
            paths += await pacing.in_thread(lambda: list(self._names_in_folders(trees)))
        return b"".join([new_token, b"\0", *(path[len(top) :] + b"\0" for path in paths)])

    def _names_in_folders(self, prefixes: list[bytes]) -> Iterator[bytes]:
        """A folder's path makes git check the tracked files below it, but list none of the folders there again."""
        last = None
        for prefix in sorted(prefixes):
            if last is None or not prefix.startswith(last):
                last = prefix
                yield prefix + ANY_NAME
                below = walk.below(self._backing, prefix[:-1], lambda path: os.path.basename(path) != b".git")
                yield from (path + b"/" + ANY_NAME for path, is_folder in below if is_folder)

    async def _catch_up(self) -> int | None:
        """Logs all that has happened until now, and returns the log's mark."""
        kernel = self._kernel
        if kernel.feed is None or self._log.is_full():
            self._begin()
        if not await self._watcher.settle() or (feed := kernel.feed) is None:
            return None
        kernel.feed = following = ChangeFeed()
        try:
            await self._take(feed, following)
        except BaseException:
            kernel.feed = None  # Some of it is lost.
            raise
        await kernel.fresh()
        return self._log.mark()

    def _begin(self) -> None:
        """No earlier token holds from here on."""
        self._log, self._linked = ChangeLog(), {}
        known = self._nodes.by_id.values()
        staged = {name for node in known if node.staged for name in node.links()}
        linked = {name for node in known if node.shared for name in node.links()}
        self._kernel.feed = ChangeFeed(names=staged, linked=linked)

    async def _take(self, feed: ChangeFeed, following: ChangeFeed) -> None:
        """A folder that is out of the tree has no path to tell, but its leaving was an event in the folder above."""
        add = self._log.add
        for prefix in feed.unwatched:
            add(prefix)
        for folder, name in feed.trees:
            if folder.prefix is not None:
                add(folder.prefix + name + b"/")
        for folder, name in feed.names:
            if folder.prefix is not None:
                add(folder.prefix + name)
            if (node := folder.children.get(name)) and node.staged:
                following.names.add((folder, name))  # Its bytes may yet be refused, which leaves no trace on the disk.
        for folder, name in feed.linked:
            if not (folder.prefix and self._classes.untouched_folder(folder.prefix[:-1])):
                self._linked.setdefault((folder, name), None)  # Installers link packages by the ten thousand.
        await self._compare_linked()

    async def _compare_linked(self) -> None:
        """A write through another link raises no event here."""
        pacer = pacing.Pacer()
        for (folder, name), last in list(self._linked.items()):
            status = None
            if folder.prefix is not None:
                status = self._backing.probe(folder.prefix + name)
                if status is None or stamp(status) != last:
                    self._log.add(folder.prefix + name)
                    if node := folder.children.get(name):
                        self._kernel.drop_attributes(node)
            if status and status.st_nlink > 1:
                self._linked[folder, name] = stamp(status)
            else:
                del self._linked[folder, name]
            await pacer.yield_if_due()


def _has_mounts_inside(pid: int) -> bool:
    """The daemon hears nothing of a filesystem that is mounted on one of its files or folders."""
    table = mounts.read_table(pid or "self")
    ours = {mount.id for mount in table if mount.is_ccsfs}
    return any(mount.parent_id in ours for mount in table)
