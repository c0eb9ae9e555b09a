"""Long work on the daemon's thread goes in slices, between which the mount is served."""

import json
from collections.abc import AsyncIterator, Callable, Sequence
from typing import TypeVar

import trio

from ccsfs.reports import Report

T = TypeVar("T")

_SLICE_ITEMS = 1000
_ONE_AT_A_TIME = trio.CapacityLimiter(1)


async def slices(items: Sequence[T], size: int = _SLICE_ITEMS) -> AsyncIterator[Sequence[T]]:
    for start in range(0, len(items), size):
        if start:
            await trio.lowlevel.checkpoint()
        yield items[start : start + size]


async def aside(work: Callable[[], T]) -> T:
    """Runs pure work in a thread. One at a time, since each takes memory and a share of the interpreter."""
    return await trio.to_thread.run_sync(work, limiter=_ONE_AT_A_TIME, abandon_on_cancel=True)


async def encode(report: Report) -> bytes:
    """The report as one line of JSON."""
    if not any(isinstance(value, list) and len(value) > _SLICE_ITEMS for value in report.values()):
        return f"{json.dumps(report)}\n".encode()
    fields = []
    for key, value in report.items():
        if isinstance(value, list):
            text = f"[{', '.join([json.dumps(some)[1:-1] async for some in slices(value)])}]"
        else:
            text = json.dumps(value)
        fields.append(f"{json.dumps(key)}: {text}")
    return f"{{{', '.join(fields)}}}\n".encode()
