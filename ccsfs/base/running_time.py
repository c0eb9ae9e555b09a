"""A monotonic clock that stands still while the daemon does, as under SIGSTOP, in swap or in one long step.

A handle that has been open for a second is a stream, unless the second was the daemon's own. To tell a pause from an
idle wait, the daemon says by when it will run next.
"""

import math
import time

_paused_seconds = 0.0
_due = math.inf


def now() -> float:
    return min(time.monotonic(), _due) - _paused_seconds


def will_run_within(seconds: float) -> None:
    """The clock stops after that long, until the next call."""
    global _paused_seconds, _due
    real = time.monotonic()
    _paused_seconds += max(0.0, real - _due)
    _due = real + seconds
