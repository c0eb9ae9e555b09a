"""The time, in the form that the coordinator can compare with the start of a process."""

import os
import time

from coordinator.rules.model import DAWN, TICKS_PER_SECOND, Moment, Now

_TICK_NS = 10**9 // TICKS_PER_SECOND


class Clock:
    def __init__(self) -> None:
        self._loadavg_fd = os.open("/proc/loadavg", os.O_RDONLY)  # Its last field is the newest pid.
        self._moment = DAWN

    def now(self) -> Now:
        tick = time.clock_gettime_ns(time.CLOCK_BOOTTIME) // _TICK_NS
        newest_pid = int(os.pread(self._loadavg_fd, 128, 0).rpartition(b" ")[2])
        if self._moment != (tick, newest_pid):  # Else the versions of one tick share it.
            self._moment = Moment(tick, newest_pid)
        return Now(time.time(), self._moment)
