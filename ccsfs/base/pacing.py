"""Long work on the daemon's thread goes in slices, between which the mount is served."""

import time
from collections.abc import AsyncIterator, Callable, Sequence
from typing import TypeVar

import trio

T = TypeVar("T")

SLICE_ITEMS = 1000
_SLICE_SECONDS = 0.005
_PAUSE_SECONDS = 0.001
_ONE_AT_A_TIME = trio.CapacityLimiter(1)


class Pacer:
    """For work whose steps take unequal time. Call `yield_if_due` after each."""

    def __init__(self) -> None:
        self._due = time.monotonic() + _SLICE_SECONDS

    async def yield_if_due(self) -> None:
        if time.monotonic() > self._due:
            await trio.sleep(_PAUSE_SECONDS)
            self._due = time.monotonic() + _SLICE_SECONDS


async def slices(items: Sequence[T], size: int = SLICE_ITEMS) -> AsyncIterator[Sequence[T]]:
    """For work that takes about the same time for each item."""
    for start in range(0, len(items), size):
        if start:
            await trio.lowlevel.checkpoint()
        yield items[start : start + size]


async def in_thread(work: Callable[[], T]) -> T:
    """Runs pure work in a thread. One at a time, since each takes memory and a share of the interpreter."""
    return await trio.to_thread.run_sync(work, limiter=_ONE_AT_A_TIME, abandon_on_cancel=True)
