"""Takes back what the kernel has cached."""

import contextlib
import os
import stat
import struct
from collections.abc import Hashable

import pyfuse3
import trio

from ccsfs.base import retry, running_time
from ccsfs.workspace.backing import Backing, stamp
from ccsfs.workspace.kernel.change_feed import ChangeFeed
from ccsfs.workspace.kernel.inotify_events import InotifyEvents, News
from ccsfs.workspace.kernel.notifier import Notifier
from ccsfs.workspace.nodes import Folder, Node, Nodes

_NOTIFY_INODE, _NOTIFY_ENTRY = 2, 3
_EXPIRE_ONLY = 1
_HEADER = struct.Struct("IiQ")
_DELIVERY_SECONDS = 1.0
_WRONG_SIZE_SECONDS = 2.0  # The notices that follow a daemon's start are over by then.
_MOST_ANNOUNCED = 50_000


def _notice(code: int, body: bytes) -> bytes:
    return _HEADER.pack(_HEADER.size + len(body), code, 0) + body


def _pages_notice(node_id: int) -> bytes:
    return _notice(_NOTIFY_INODE, struct.pack("Qqq", node_id, 0, 0))


def _name_notice(folder: Folder, name: bytes, flags: int) -> bytes:
    return _notice(_NOTIFY_ENTRY, struct.pack("QII", folder.id, len(name), flags) + name + b"\0")


class KernelCache:
    """Dropping pages or names waits for locks that requests hold, so the notifier does that."""

    def __init__(self, backing: Backing, nodes: Nodes, notifier: Notifier) -> None:
        self._backing = backing
        self._nodes = nodes
        self._notices: list[bytes] = []
        self._wanted = trio.Event()
        self._next_delivery = trio.Event()
        self._last_delivery: trio.Event | None = None
        self.notifier = notifier
        self.inotify_events = InotifyEvents(backing, self.notifier)
        self.dropping: dict[int, trio.Event] = {}
        """The nodes whose pages a notice is still to drop, each with its delivery."""
        self._wrong_sizes: dict[int, float] = {}  # By node id: until when.
        self.announced: set[Hashable] = set()
        """The nodes, and the names as (folder, name), whose latest changes watchers on the mount have been told of."""
        self.feed: ChangeFeed | None = None
        """Whoever finds that it has missed something, or that nobody empties it, sets it to None."""
        nodes.on_lost_name = self.drop_name

    def changed(self, path: bytes, keeps_pages: bool = False) -> None:
        """The daemon itself has written, made or removed `path`: drops what the kernel has of it, and tells watchers.

        It never waits, so it may be called anywhere. `fresh` tells when it has taken effect. With `keeps_pages`, those
        of an open file are left for `refresh_pages`.
        """
        folder, (*above, name) = self._nodes.root, path.split(b"/")
        for part in above:
            child = folder.children.get(part)
            if not isinstance(child, Folder) or not self._nodes.is_at(child, folder.path_of(part)):
                if child is None and part not in folder.missing:
                    return  # The kernel knows nothing below here, so nobody watches there.
                name = part
                break
            folder = child
        status, node = self._backing.probe(folder.path_of(name)), folder.children.get(name)
        news = self.compare(folder, name, status) or (News.WRITTEN if node else News.CREATED | News.REMOVED)
        self.drop_attributes(folder)
        if node:
            self.drop_content(node, keeps_pages)
        self.announce((folder, name))
        self.inotify_events.add(folder, name, news, node)

    async def fresh(self) -> None:
        """Returns when all that was dropped so far is gone from the kernel. Not for a request, which may hold locks."""
        if self._last_delivery is not None:
            await self._last_delivery.wait()

    def announce(self, subject: Node | tuple[Folder, bytes]) -> None:
        if len(self.announced) >= _MOST_ANNOUNCED:
            self.announced.clear()
        self.announced.add(subject)
        if self.feed:
            self.feed.names.update(subject.links() if isinstance(subject, Node) else (subject,))

    def note_shared(self, node: Node) -> None:
        """The file has several hard links."""
        node.shared = True
        if self.feed:
            self.feed.linked.update(node.links())

    def compare(self, folder: Folder, name: bytes, status: os.stat_result | None) -> News:
        """Drops what the kernel has of a name if `status` belies it. Returns how the name differs."""
        nodes, node = self._nodes, folder.children.get(name)
        found = nodes.known(status) if status else None
        if status and found:
            if status.st_nlink > 1 and not isinstance(found, Folder):
                self.note_shared(found)
            self.compare_attributes(found, status)
        if (found is node) if node else (status is None or name not in folder.missing):
            return News.NONE
        nodes.unlink(folder, name)
        self.drop_name(folder, name)
        if node:
            self.drop_attributes(node)
        if status:
            return News.CREATED
        return News.REMOVED | News.FOLDER if isinstance(node, Folder) else News.REMOVED

    def compare_attributes(self, node: Node, status: os.stat_result) -> None:
        if node.told not in (None, stamp(status)):
            self.drop_attributes(node)

    def fill(self, node: Node, fd: int, size: int, data: bytes | None) -> bool:
        """Replaces all of a file's pages, which spares its reader a request. Returns whether that has worked.

        It waits for their locks, so nobody may have the file open.
        """
        try:
            data = data or os.pread(fd, size, 0)
            if len(data) != size:
                return False
            node.fills += 1
            pyfuse3.notify_store(node.id, 0, data)
        except OSError:
            return False
        return True

    def drop_attributes(self, node: Node) -> None:
        node.told, node.may_have_old_size = None, False
        with contextlib.suppress(OSError):
            pyfuse3.invalidate_inode(node.id, attr_only=True)
        if node.format == stat.S_IFLNK:  # Another symlink may have taken its number.
            self.drop_pages(node.id)

    def drop_content(self, node: Node, keeps_pages: bool = False) -> None:
        """The next open drops the pages by itself, so a notice is only for those who have the file open now."""
        node.cached = None
        # A read may be waiting for the new size, and a notice would void that answer.
        if not (keeps_pages and node.handles and node.told is None):
            self.drop_attributes(node)
        if node.handles and node.format == stat.S_IFREG and not keeps_pages:
            self.drop_pages(node.id)

    def drop_pages(self, node_id: int) -> None:
        self.dropping[node_id] = self._next_delivery
        self._queue(_pages_notice(node_id))

    def note_lost_save(self, node: Node) -> None:
        """The kernel has that save's size, and ignores each correction that a notice overtakes."""
        self._wrong_sizes[node.id] = running_time.now() + _WRONG_SIZE_SECONDS
        self.drop_content(node)

    def may_have_wrong_size(self, node: Node) -> bool:
        return node.id in self._wrong_sizes and running_time.now() < self._wrong_sizes[node.id]

    def wait_until_dropped(self, node: Node) -> None:
        """Raises `Retry`. It gives up after a while, since a notice may wait behind one that a request holds up."""
        call, delivery = retry.current_call(), self.dropping[node.id]
        deadline = (call and call.answers.get(self)) or trio.current_time() + _DELIVERY_SECONDS

        async def wait(_: retry.Call) -> None:
            with trio.move_on_at(deadline):
                await delivery.wait()

        if trio.current_time() < deadline:
            raise retry.Retry(wait).remembering(self, deadline)

    async def refresh_pages(self, node: Node) -> None:
        """The new size goes first: the kernel ignores attributes that a notice overtakes, and clips that read."""
        for path in node.paths()[:1]:
            await self.inotify_events.look(path)
        self.drop_content(node)

    async def refresh_inherited_pages(self) -> None:
        """Those of the files that an earlier daemon had open."""
        for node in [node for node in self._nodes.by_id.values() if node.handles]:
            await self.refresh_pages(node)

    async def drop_pages_now(self, node: Node) -> None:
        """Only from a request that holds no page of the file."""
        await self.notifier.notify([_pages_notice(node.id)])

    def drop_name(self, folder: Folder, name: bytes) -> None:
        folder.missing.discard(name)
        self._queue(_name_notice(folder, name, 0))

    async def expire_names(self, names: list[tuple[Folder, bytes]]) -> None:
        """The kernel asks for them again. Before Linux 6.2 it drops them, and `getcwd` fails until one is looked up."""
        for folder, name in names:
            self._queue(_name_notice(folder, name, _EXPIRE_ONLY))
        await self.fresh()
        for folder, name in names:
            if isinstance(child := folder.children.get(name), Folder) and child.prefix:
                await self.inotify_events.look(child.prefix[:-1])

    def _queue(self, notice: bytes) -> None:
        self._notices.append(notice)
        self._last_delivery = self._next_delivery
        self._wanted.set()

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._send_events)
            while True:
                await self._wanted.wait()
                notices, self._notices, self._wanted = self._notices, [], trio.Event()
                delivery, self._next_delivery = self._next_delivery, trio.Event()
                try:
                    await self.notifier.notify(notices)
                finally:
                    self.dropping = {node_id: due for node_id, due in self.dropping.items() if due is not delivery}
                    delivery.set()

    async def _send_events(self) -> None:
        """Whoever hears of a change must find it."""
        while True:
            for event in await self.inotify_events.take():
                await self.fresh()
                began = trio.current_time()
                await self.inotify_events.send(event)
                # An event keeps the mount busy, so a flood of them leaves gaps for `unmount` and for real requests.
                await trio.sleep(trio.current_time() - began)


class NothingCached(KernelCache):
    """For a folder that is not mounted."""

    def drop_attributes(self, node: Node) -> None:
        pass

    def drop_pages(self, node_id: int) -> None:
        pass

    def _queue(self, notice: bytes) -> None:
        pass
