"""How old something is, where its age ends its protection. Time that the clock has skipped does not count."""

from collections.abc import Callable, Sequence
from typing import NamedTuple


class Jump(NamedTuple):
    """What the clock showed before and after."""

    start: float
    end: float


jumps: Callable[[], Sequence[Jump]] = tuple
"""Those so far, oldest first. A daemon puts its own source here. Only what seems to be old asks it."""


def cutoff(now: float, seconds: float) -> float:
    """Whatever is dated before this is surely older than `seconds`."""
    earliest = now
    for start, end in reversed(jumps()):
        if now - end >= seconds:
            break
        seconds, now, earliest = seconds - max(0.0, now - end), start, min(earliest, end)
    return min(earliest, now - seconds)


def is_older(time: float, now: float, seconds: float) -> bool:
    return now - time > seconds and time < cutoff(now, seconds)
