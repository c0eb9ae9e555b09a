"""This host's asks for EXCLUSIVE, from the call that wants one to the end of its last user."""

import time
from collections.abc import Callable, Iterable
from typing import Final

import trio

from coordinator import tuning
from coordinator.store.postgres import lock_requests
from coordinator.store.postgres.footprints import Footprint
from coordinator.store.postgres.lock_requests import LockRequest

PATIENT_SECONDS: Final = 12.0
"""The longest wait behind grants that keep changing hands. It outlasts the lease of a host that has died."""

_POLL_SECONDS = 0.25  # Nobody announces that a lease has lapsed.


class CutOff(Exception):
    """Its text is a clause that says why."""


def cut_off(cause: str) -> str:
    return f"this host is cut off from the workspace's database ({cause})"


class Busy(Exception):
    def __init__(self, blocker: LockRequest) -> None:
        self.blocker = blocker


class Lock:
    def __init__(self, ask: LockRequest) -> None:
        self.ask = ask
        self.users = 1
        self.granted_at: float | None = None
        self.blocker: LockRequest | None = None
        self.blocked_since = 0.0
        self.changed = trio.Event()


class Locks:
    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self.all: dict[Lock, None] = {}
        self.outage: str | None = "it has not connected yet"
        """Why no grant can be had now."""
        self.has_news = False
        """The database has an older list."""
        self.on_lapse: Callable[[Lock], None] = lambda _: None

    async def acquire(
        self, ask: LockRequest, is_patient: bool = False, holds_up: Callable[[], LockRequest | None] = lambda: None
    ) -> Lock:
        """Returns once this host has also caught up with all that the earlier holders have committed.

        `holds_up` gives a grant of this host that cannot end while the caller waits, and so keeps the others waiting.
        """
        hold, began = Lock(ask), time.monotonic()
        self.all[hold] = None
        try:
            self._tell()
            while hold.granted_at is None:
                if self.outage:
                    raise CutOff(cut_off(self.outage))
                if blocker := hold.blocker:
                    if own := holds_up():
                        raise Busy(own)
                    now = time.monotonic()
                    is_stuck = now - hold.blocked_since > tuning.WAIT_SECONDS and not (is_patient and blocker.brief)
                    if is_stuck or now - began > max(PATIENT_SECONDS, tuning.WAIT_SECONDS):
                        raise Busy(blocker)
                hold.changed = trio.Event()
                with trio.move_on_after(_POLL_SECONDS) as poll:
                    await hold.changed.wait()
                if poll.cancelled_caught and hold.blocker:
                    self._tell()
        except BaseException:
            self.release(hold)
            raise
        return hold

    def release(self, hold: Lock) -> None:
        hold.users -= 1
        if not hold.users:
            self._tell()

    def _tell(self) -> None:
        self.has_news = True
        self._wake()

    def is_waiting(self) -> bool:
        return any(hold.users and hold.granted_at is None for hold in self.all)

    def term_for(self, footprint: Footprint) -> int | None:
        """That of the grant under which this is written, if there is one."""
        for hold in self.all:
            if hold.granted_at is not None and not hold.ask.footprint.writes.isdisjoint(footprint.writes):
                return hold.ask.term
        return None

    def prune(self, unsent: Iterable[Footprint]) -> bool:
        """Drops those that nobody uses, unless their commits have yet to go. Returns whether there were any."""
        idle, waiting = [hold for hold in self.all if not hold.users], list(unsent)
        ended = [hold for hold in idle if all(hold.ask.footprint.writes.isdisjoint(one.writes) for one in waiting)]
        for hold in ended:
            del self.all[hold]
        return bool(ended)

    def stamp(self, sent: list[Lock], term: int, ticket: int) -> None:
        """The database has answered. What was granted in an earlier term is over, and what waited queues again."""
        for hold in sent:
            if hold.ask.term is None:
                hold.ask.term, hold.ask.ticket = term, ticket
            elif hold.ask.term != term and hold.granted_at is None:
                hold.ask.term = hold.ask.ticket = None
                self._tell()
            elif hold.ask.term != term:
                self.on_lapse(hold)
                self.all.pop(hold, None)

    def grant(self, sent: list[Lock], rivals: list[LockRequest]) -> None:
        """This host has followed the journal as far as the answer that named these rivals."""
        for hold in sent:
            if hold.granted_at is None and hold.ask.ticket is not None:
                blocker, now = lock_requests.blocker(hold.ask, rivals), time.monotonic()
                if blocker is None:
                    hold.granted_at = now
                elif hold.blocker is None or hold.blocker.ticket != blocker.ticket:
                    hold.blocked_since = now
                hold.blocker = blocker
                hold.changed.set()

    def look_again(self) -> None:
        for hold in self.all:
            hold.changed.set()

    def begin_outage(self, cause: str) -> None:
        self.outage, self.has_news = cause, True
        self.look_again()
