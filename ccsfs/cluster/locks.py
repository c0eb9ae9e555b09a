"""This host's locks in the database, from the call that requests one to the end of its last user."""

import time
from collections.abc import Callable, Iterable
from typing import Final

import trio

from ccsfs.engine.replication import Outage
from coordinator import tuning
from coordinator.store.postgres import lock_requests
from coordinator.store.postgres.footprints import Footprint
from coordinator.store.postgres.lock_requests import LockRequest

PATIENT_SECONDS: Final = 12.0
"""The longest wait behind grants that keep changing hands. It outlasts the lease of a host that has died."""

_POLL_SECONDS = 0.25  # Nobody announces that a lease has lapsed.


class CutOff(Outage):
    """Its text is a clause that says why."""


def cut_off(cause: str) -> str:
    return f"this host is cut off from the workspace's database ({cause})"


class Busy(Exception):
    def __init__(self, blocker: LockRequest) -> None:
        self.blocker = blocker


class Wakeup:
    """Tells the link that there is something to send."""

    def __init__(self) -> None:
        self.is_set = False
        self.idle = trio.CancelScope()  # Of the link's wait for a notification.

    def set(self) -> None:
        self.is_set = True
        self.idle.cancel()


class Lock:
    def __init__(self, request: LockRequest) -> None:
        self.request = request
        self.users = 1
        self.granted_at: float | None = None
        self.blocker: LockRequest | None = None
        self.blocked_since = 0.0
        self.tracked: set[bytes] = set()  # Of its paths, by git. A commit cannot wait to ask.
        self.changed = trio.Event()


class Locks:
    def __init__(self, wakeup: Wakeup) -> None:
        self._wakeup = wakeup
        self.all: dict[Lock, None] = {}
        self.outage: str | None = "it has not connected yet"
        """Why no grant can be had now."""
        self.has_news = False
        """The database has an older list."""

    async def acquire(
        self, request: LockRequest, is_patient: bool = False, holds_up: Callable[[], LockRequest | None] = lambda: None
    ) -> Lock:
        """Returns once this host has also caught up with all that the earlier holders have committed.

        `holds_up` gives a grant of this host that cannot end while the caller waits, and so keeps the others waiting.
        """
        lock, began = Lock(request), time.monotonic()
        self.all[lock] = None
        try:
            self._tell()
            while lock.granted_at is None:
                if self.outage:
                    raise CutOff(cut_off(self.outage))
                if blocker := lock.blocker:
                    if own := holds_up():
                        raise Busy(own)
                    now = time.monotonic()
                    is_stuck = now - lock.blocked_since > tuning.WAIT_SECONDS and not (is_patient and blocker.brief)
                    if is_stuck or now - began > max(PATIENT_SECONDS, tuning.WAIT_SECONDS):
                        raise Busy(blocker)
                lock.changed = trio.Event()
                with trio.move_on_after(_POLL_SECONDS) as poll:
                    await lock.changed.wait()
                if poll.cancelled_caught and lock.blocker:
                    self._tell()
        except BaseException:
            self.release(lock)
            raise
        return lock

    def release(self, lock: Lock) -> None:
        lock.users -= 1
        if not lock.users:
            self._tell()

    def _tell(self) -> None:
        self.has_news = True
        self._wakeup.set()

    def is_waiting(self) -> bool:
        return any(lock.users and lock.granted_at is None for lock in self.all)

    def term_for(self, footprint: Footprint) -> int | None:
        """That of the grant under which this is written, if there is one."""
        for lock in self.all:
            if lock.granted_at is not None and not lock.request.footprint.writes.isdisjoint(footprint.writes):
                return lock.request.term
        return None

    def is_tracked(self, path: bytes) -> bool:
        return any(lock.users and path in lock.tracked for lock in self.all)

    def prune(self, unsent: Iterable[Footprint]) -> bool:
        """Drops those that nobody uses, unless their commits have yet to go. Returns whether there were any."""
        idle, waiting = [lock for lock in self.all if not lock.users], list(unsent)
        ended = [lock for lock in idle if all(lock.request.footprint.writes.isdisjoint(one.writes) for one in waiting)]
        for lock in ended:
            del self.all[lock]
        return bool(ended)

    def stamp(self, sent: list[Lock], term: int, ticket: int, lapse: Callable[[Lock], None]) -> None:
        """The database has answered. What was granted in an earlier term is over, and what waited queues again."""
        for lock in sent:
            if lock.request.term is None:
                lock.request.term, lock.request.ticket = term, ticket
            elif lock.request.term != term and lock.granted_at is None:
                lock.request.term = lock.request.ticket = None
                self._tell()
            elif lock.request.term != term:
                lapse(lock)
                self.all.pop(lock, None)

    def grant(self, sent: list[Lock], rivals: list[LockRequest]) -> None:
        """This host has followed the journal as far as the answer that named these rivals."""
        for lock in sent:
            if lock.granted_at is None and lock.request.ticket is not None:
                blocker, now = lock_requests.blocker(lock.request, rivals), time.monotonic()
                if blocker is None:
                    lock.granted_at = now
                elif lock.blocker is None or lock.blocker.ticket != blocker.ticket:
                    lock.blocked_since = now
                lock.blocker = blocker
                lock.changed.set()

    def wake_waiters(self) -> None:
        for lock in self.all:
            lock.changed.set()

    def begin_outage(self, cause: str) -> None:
        self.outage, self.has_news = cause, True
        self.wake_waiters()
