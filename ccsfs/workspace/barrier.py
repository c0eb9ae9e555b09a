"""Keeps calls away from the files of a long commit, while the rest of the mount is served."""

import contextlib
from collections.abc import AsyncIterator

import trio

from ccsfs.base.retry import Retry


class Barrier:
    def __init__(self) -> None:
        self.paths: set[bytes] = set()
        self.hidden: set[bytes] = set()  # Paths that a commit is applying, and their folders' prefixes.
        self.uncached: set[bytes] = set()  # The prefixes of folders whose names the kernel may not cache.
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
