"""Keeps calls away from the files of a long commit, while the rest of the mount is served."""

import contextlib
from collections.abc import AsyncIterator, Iterator

import trio

from ccsfs.base.retry import Retry


class Barrier:
    def __init__(self) -> None:
        self.paths: set[bytes] = set()
        self.hidden: set[bytes] = set()  # Paths that a commit is applying, and their folders' prefixes.
        self.uncached: set[bytes] = set()  # The prefixes of folders whose names the kernel may not cache.
        self.sole_writer: trio.lowlevel.Task | None = None
        self._writable = trio.Event()
        self._lock = trio.Lock()
        self._opened = trio.Event()

    @contextlib.asynccontextmanager
    async def closed(self) -> AsyncIterator[None]:
        """One commit at a time. Whatever it adds to `paths` is held until it ends."""
        async with self._lock:
            try:
                yield
            finally:
                for held in self.paths, self.hidden, self.uncached:
                    held.clear()
                self._opened.set()
                self._opened = trio.Event()

    @contextlib.contextmanager
    def only_readers(self) -> Iterator[None]:
        """While it is closed: every other change waits, so that a thread may have the store for long."""
        self.sole_writer, self._writable = trio.lowlevel.current_task(), trio.Event()
        try:
            yield
        finally:
            self.sole_writer = None
            self._writable.set()

    async def writable(self) -> None:
        """For background work, before it writes to the store."""
        while self.sole_writer:
            await self._writable.wait()

    def wait_to_write(self) -> None:
        if self.sole_writer and self.sole_writer is not trio.lowlevel.current_task():
            raise Retry(lambda _: self.writable())

    def wait_for_file(self, path: bytes) -> None:
        if path in self.paths:
            self._wait()

    def wait_to_see(self, *paths: bytes | None) -> None:
        if not self.hidden.isdisjoint(paths):
            self._wait()

    def wait_for_folder(self, path: bytes) -> None:
        prefix = path + b"/"
        if any(held.startswith(prefix) for held in self.paths):
            self._wait()

    def _wait(self) -> None:
        opened = self._opened
        raise Retry(lambda _: opened.wait())
