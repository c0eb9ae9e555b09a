"""A line on the terminal while work takes long."""

import contextlib
import os
import time
from collections.abc import Iterator

_FIRST_SECONDS = 1.0
_PERIOD_SECONDS = 0.25
_CLEAR_LINE = b"\r\x1b[K"

detail = ""
"""How far the work is, if it can tell."""


@contextlib.contextmanager
def shown(doing: str) -> Iterator[None]:
    """The block must print nothing. A timer draws the line, and no thread, since the block may fork."""
    if not _is_watched():
        yield
        return
    import signal

    began = time.monotonic()

    def draw(*_: object) -> None:
        _write(f"{doing}... {detail and f'{detail}, '}{time.monotonic() - began:.0f} s")

    earlier = signal.signal(signal.SIGALRM, draw)
    signal.setitimer(signal.ITIMER_REAL, _FIRST_SECONDS, _PERIOD_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)
        if time.monotonic() - began >= _FIRST_SECONDS:
            _write("")


def _is_watched() -> bool:
    """A job in the background draws nothing."""
    try:
        return os.environ.get("TERM", "dumb") != "dumb" and os.tcgetpgrp(2) == os.getpgrp()
    except OSError:
        return False


def _write(line: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, _CLEAR_LINE + line.encode())
