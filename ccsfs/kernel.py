"""Takes back what the kernel has cached."""

import contextlib
import functools
from collections.abc import Callable

import pyfuse3
import trio

from ccsfs.nodes import Folder, Node


def _send(notices: list[Callable[[], None]]) -> None:
    for notice in notices:
        with contextlib.suppress(OSError):  # The kernel has forgotten it already, or the mount is ending.
            notice()


class KernelCache:
    """Dropping pages or names waits for locks that requests hold, so that is done in a thread."""

    def __init__(self) -> None:
        self._notices: list[Callable[[], None]] = []
        self._wanted = trio.Event()

    def drop_attributes(self, node: Node) -> None:
        node.told = None
        with contextlib.suppress(OSError):
            pyfuse3.invalidate_inode(node.id, attr_only=True)

    def drop_content(self, node: Node) -> None:
        node.cached = None
        self.drop_attributes(node)
        self._queue(functools.partial(pyfuse3.invalidate_inode, node.id))

    async def drop_pages_now(self, node: Node) -> None:
        """Only from a request that holds no page of the file."""
        await trio.to_thread.run_sync(lambda: _send([functools.partial(pyfuse3.invalidate_inode, node.id)]))

    def drop_name(self, folder: Folder, name: bytes) -> None:
        folder.missing.discard(name)
        self._queue(functools.partial(pyfuse3.invalidate_entry, folder.id, name))

    def _queue(self, notice: Callable[[], None]) -> None:
        self._notices.append(notice)
        self._wanted.set()

    async def run(self) -> None:
        while True:
            await self._wanted.wait()
            notices, self._notices, self._wanted = self._notices, [], trio.Event()
            await trio.to_thread.run_sync(_send, notices)
