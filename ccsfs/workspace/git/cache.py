"""Keeps git's answers, so that few operations have to wait for one."""

import time
from array import array
from bisect import bisect_left
from collections.abc import Awaitable, Callable, Hashable, Iterable
from typing import Generic, TypeVar

import trio
from xxhash import xxh3_64_intdigest

from ccsfs.workspace.git.runner import RETRY_SECONDS, GitFailed

T = TypeVar("T")


class CompactSet:
    """A set of paths or object ids at eight bytes a member."""

    def __init__(self, members: Iterable[bytes] = ()) -> None:
        self._hashes = array("Q", sorted(map(xxh3_64_intdigest, members)))

    def __len__(self) -> int:
        return len(self._hashes)

    def __contains__(self, member: bytes) -> bool:
        wanted = xxh3_64_intdigest(member)
        position = bisect_left(self._hashes, wanted)
        return position < len(self._hashes) and self._hashes[position] == wanted


class Cached(Generic[T]):
    """One answer, kept with the stamp of the files that it came from. It is None if git failed."""

    def __init__(self, ask: Callable[[], Awaitable[T]], lifetime_seconds: float = float("inf")) -> None:
        self.value: T | None = None
        self._ask = ask
        self._lifetime_seconds = lifetime_seconds
        self._stamp: Hashable = None
        self._expires = 0.0
        self._lock = trio.Lock()

    def holds(self, stamp: Hashable) -> bool:
        return stamp == self._stamp and time.monotonic() < self._expires

    async def load(self, stamp: Hashable) -> T | None:
        """Those who ask at the same time share one child."""
        async with self._lock:
            if not self.holds(stamp):
                try:
                    self.value, seconds = await self._ask(), self._lifetime_seconds
                except GitFailed:
                    self.value, seconds = None, RETRY_SECONDS
                self._stamp, self._expires = stamp, time.monotonic() + seconds
            return self.value
