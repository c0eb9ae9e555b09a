"""The time, in the form that the coordinator can compare with the start of a process, and the jumps that it makes."""

import contextlib
import os
import time

import msgspec

from ccsfs.base.linux import proc
from coordinator.rules.ages import Jump
from coordinator.rules.model import DAWN, TICKS_PER_SECOND, Moment, Now
from coordinator.store.interface import Batch, Store, StoreError

_TICK_NS = 10**9 // TICKS_PER_SECOND
_FACT = "clock"
_LEAST_JUMP_SECONDS = 30.0
_MOST_JUMPS = 200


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


class _Reading(msgspec.Struct):
    boot: str
    booted_at: float  # The time, less the uptime. Only a jump changes that.
    time: float
    jumps: list[Jump]


def _read(jumps: list[Jump]) -> _Reading:
    now = time.time()
    return _Reading(proc.boot_id(), now - time.clock_gettime(time.CLOCK_BOOTTIME), now, jumps)


class JumpLog:
    """Compares the clock with the uptime, also across daemons. Nothing vouches for the time between two boots."""

    def __init__(self, store: Store) -> None:
        self._store = store
        stored = store.fact(_FACT)
        last = self._last = msgspec.json.decode(stored, type=_Reading) if stored else _read([])
        if (present := _read(last.jumps)).boot != last.boot:
            last.jumps.append(Jump(last.time, present.booted_at))
            self._last = present
        self.save()

    def jumps(self) -> list[Jump]:
        if self._note_jump():
            self.save()
        return self._last.jumps

    def save(self) -> None:
        """The time up to now will count after a reboot too."""
        self._note_jump()
        with contextlib.suppress(StoreError):  # The next daemon finds the jump by itself.
            self._store.write(Batch(facts={_FACT: msgspec.json.encode(self._last).decode()}))

    def _note_jump(self) -> bool:
        last = self._last
        now = last.time = time.time()
        skipped = now - time.clock_gettime(time.CLOCK_BOOTTIME) - last.booted_at
        if has_jumped := abs(skipped) > _LEAST_JUMP_SECONDS:
            last.jumps.append(Jump(now - skipped, now))
            last.booted_at += skipped
        del last.jumps[:-_MOST_JUMPS]
        return has_jumped
