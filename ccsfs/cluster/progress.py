"""A bar for whoever waits for the mount at a terminal."""

import math
import sys
import time

_WIDTH = 30
_REDRAW_SECONDS = 0.1


class Progress:
    def __init__(self, what: str) -> None:
        self._what = what
        self._drawn_at = -math.inf if sys.stderr.isatty() else math.inf

    def __enter__(self) -> "Progress":
        return self

    def __call__(self, done: int, total: int) -> None:
        """For any thread."""
        now = time.monotonic()
        if now - self._drawn_at > _REDRAW_SECONDS or (done >= total and now >= self._drawn_at):
            self._drawn_at, done = now, min(done, total)
            bar = "#" * (_WIDTH * done // max(1, total))
            print(f"\r{self._what:<10} [{bar:<{_WIDTH}}] {done:,}/{total:,}", end="", file=sys.stderr, flush=True)

    def __exit__(self, *_: object) -> None:
        if math.isfinite(self._drawn_at):
            print(file=sys.stderr, flush=True)
