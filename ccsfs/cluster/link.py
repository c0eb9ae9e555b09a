"""The one connection to the database: lock requests and commits go out, and the journal comes in. It reconnects."""

import contextlib
import errno
import functools
import logging
import math
import os
import re
import socket
import time
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Final, TypeVar

import trio

from ccsfs.base.text import printable
from ccsfs.cluster.claims import SharedClaims
from ccsfs.cluster.following import Follower
from ccsfs.cluster.locks import Lock, Locks, Wakeup, cut_off
from ccsfs.cluster.named_views import NamedViews
from ccsfs.cluster.outgoing import TOO_BIG, Outgoing
from ccsfs.cluster.pending import PendingCommits
from ccsfs.cluster.rollback import Rollback
from ccsfs.cluster.writers import Writers
from ccsfs.workspace.barrier import Barrier
from coordinator.rules.model import KEPT_BYTES, Reason
from coordinator.store.interface import Batch, Blob, StoreError, Unreachable
from coordinator.store.postgres import database, lock_requests, queries
from coordinator.store.postgres.connection import DatabaseAddress, hang_up
from coordinator.store.postgres.database import END, PostgresClient
from coordinator.store.postgres.queries import Query
from coordinator.store.postgres.replica import HOST, Replica, Undecided

log = logging.getLogger(__name__)

T = TypeVar("T")

ANSWER_SECONDS: Final = 3.0
"""A database that is silent for this long is taken to be out of reach."""

PENDING_SECONDS: Final = 5.0
"""How long a commit waits for a database that is out of reach, before it is rolled back."""

_BYTES_PER_SECOND = 1 << 20  # Allowed for on top of that.
_RENEWALS_PER_LEASE = 4
_RETRY_SECONDS = 0.1, 1.0
_MOST_SLACK = 64


class Silent(Unreachable):
    pass


def _cause(problem: Exception) -> str:
    if isinstance(problem, OSError):
        return f"{printable(problem.filename or 'a file')} cannot be brought up to date: {problem.strerror}"
    return str(problem)


@dataclass(eq=False)
class Link:
    address: DatabaseAddress
    workspace: str
    _replica: Replica
    _barrier: Barrier
    _wakeup: Wakeup
    _locks: Locks
    _pending: PendingCommits
    _writers: Writers
    _outgoing: Outgoing
    _follower: Follower
    _rollback: Rollback
    _claims: SharedClaims
    _named_views: NamedViews

    def __post_init__(self) -> None:
        if (host_id := self._replica.fact(HOST)) is None:
            self._replica.write_own(Batch(facts={HOST: (host_id := str(uuid.uuid4()))}))
        self._host_id = host_id
        self._turn = trio.Lock()
        self._threads = trio.CapacityLimiter(math.inf)  # So that it never waits for the threads of others.
        self._holding = trio.Event()
        self._exchanged_at = 0.0
        self._slack = 1  # Doubles while the journal's next page keeps taking too long.
        self._postgres: PostgresClient | None = None
        self._failed_at = -math.inf
        self._failure = ""
        self.outage_began = time.time()
        self.tried = trio.Event()
        """Set once it has caught up, or has failed to."""

    def connect(self) -> PostgresClient:
        """For a thread. Also makes connections for work on the side."""
        postgres, membership = PostgresClient(self.address, self.workspace, self._host_id), self._replica.membership()
        try:
            if membership and membership.id != postgres.identity:
                remedy = "check --store, or mount with --leave, and join again"
                raise Unreachable(f"this folder belongs to a workspace in another database; {remedy}", errno.EPROTO)
            wanted = os.environ.get("CCSFS_HOST") or socket.gethostname().partition(".")[0]
            postgres.name = postgres.enrol(self._replica.host_name or re.sub(r"[^\w.-]", "-", wanted)[:32] or "host")
        except BaseException:
            postgres.close()
            raise
        return postgres

    async def run(self) -> None:
        pause_seconds = 0.0
        while True:
            was_connected = False
            try:
                await self.open()
                await self.catch_up()
                is_return = self._locks.outage and self._failed_at > 0
                if is_return or not self._pending.by_id:
                    await self._exchange(must_send=True)  # One that is read-only or full answers all else.
                if is_return:
                    log.info("connected to the database again")
                self._locks.outage, self._locks.has_news = None, True
                self.tried.set()
                self._named_views.note_unsaved()
                self._claims.note_exits()
                self._claims.live.wake()
                await self._serve()
            except* (StoreError, OSError) as problems:
                problem = problems.exceptions[0]
                while isinstance(problem, ExceptionGroup):
                    problem = problem.exceptions[0]
                # A connection that was dropped while it was idle is no outage yet.
                was_connected = not self._locks.outage and time.monotonic() - self._failed_at > ANSWER_SECONDS
                self._failed_at, self._failure = time.monotonic(), _cause(problem)
                if isinstance(problem, Silent) or not was_connected:
                    self._cut_off()
            except* Exception:
                self._failed_at, self._failure = time.monotonic(), "a fault in ccsfs, which its log shows"
                self._cut_off()
                raise
            finally:
                self.close()
            shortest, longest = _RETRY_SECONDS
            pause_seconds = 0 if was_connected else min(longest, max(shortest, 2 * pause_seconds))
            await trio.sleep(pause_seconds)

    def _cut_off(self) -> None:
        cause = self._failure
        if not self._locks.outage or not self.tried.is_set():
            log.warning("cut off from the workspace: %s", cause)
            self.outage_began = time.time()
        self._locks.begin_outage(cause)
        self.tried.set()

    async def open(self) -> PostgresClient:
        if self._postgres is None:
            self._postgres = await trio.to_thread.run_sync(self.connect, abandon_on_cancel=True, limiter=self._threads)
        return self._postgres

    def close(self) -> None:
        if postgres := self._postgres:
            self._postgres = None
            hang_up(postgres.db)
            with postgres.db.lock:  # A thread that was left waiting has its error by now.
                postgres.close()

    async def call(self, work: Callable[[PostgresClient], T]) -> T:
        """In a thread."""
        return await self._in_turn(
            lambda postgres: trio.to_thread.run_sync(work, postgres, abandon_on_cancel=True, limiter=self._threads)
        )

    async def _query(self, begin: Callable[[PostgresClient], Query[T]], size_bytes: int = 0) -> T:
        """Only for the task that also waits for notifications, since one task at a time may wait for the socket."""

        async def run(postgres: PostgresClient) -> T:
            with contextlib.closing(begin(postgres)) as query:
                try:
                    while True:
                        wait = trio.lowlevel.wait_writable if next(query) else trio.lowlevel.wait_readable
                        with postgres.address.failures():
                            fd = postgres.db.fileno()
                        await wait(fd)
                except StopIteration as end:
                    result: T = end.value
                    return result

        return await self._in_turn(run, size_bytes)

    async def _in_turn(self, work: Callable[[PostgresClient], Awaitable[T]], size_bytes: int = 0) -> T:
        try:
            self._turn.acquire_nowait()  # Saves a turn of the scheduler.
        except trio.WouldBlock:
            await self._turn.acquire()
        postgres, is_answered = self._postgres, False
        try:
            if postgres is None:
                raise Unreachable(self._locks.outage or "the connection was lost", errno.EIO)
            seconds = ANSWER_SECONDS * self._slack + size_bytes / _BYTES_PER_SECOND
            with trio.move_on_after(seconds):
                result, is_answered = await work(postgres), True
                self._claims.set_clock(*postgres.clock_ahead)
                return result
            raise Silent(f"the database has not answered for {seconds:.0f} s", errno.EIO)
        finally:
            self._turn.release()
            if postgres and not is_answered:
                hang_up(postgres.db)

    async def check_journal(self) -> None:
        replica = self._replica
        if not await self.call(
            functools.partial(PostgresClient.holds, position=replica.position, commit_id=replica.commit_id)
        ):
            remedy = "unmount, then mount with --leave, and join again"
            raise Unreachable(
                f"the database lacks steps that this host has, as after a restore; {remedy}", errno.EPROTO
            )

    async def catch_up(self, progress: Callable[[int, int], None] = lambda *_: None) -> None:
        replica = self._replica
        await self.call(PostgresClient.listen)
        await self.check_journal()
        last = await self.call(PostgresClient.last)
        try:
            while replica.position < last and await self._follow_page():
                progress(replica.position, last)
        except Silent:
            self._slack = min(_MOST_SLACK, 2 * self._slack)
            raise
        self._slack = 1

    async def _follow_page(self) -> bool:
        page = await self._query(functools.partial(PostgresClient.page, seen=self._replica.position))
        await self._follower.follow(page, self._fetch)
        return bool(page)

    async def _fetch(self, digests: list[bytes]) -> list[Blob]:
        return await self.call(lambda postgres: postgres.contents(digests))

    async def _serve(self) -> None:
        postgres, locks = self._postgres, self._locks
        assert postgres
        self._wakeup.is_set = True
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._renew)
            while True:
                if not (self._wakeup.is_set or postgres.was_notified):
                    with postgres.address.failures():
                        fd = postgres.db.fileno()
                    with trio.CancelScope() as self._wakeup.idle:
                        await trio.lowlevel.wait_readable(fd)
                        async with self._turn:
                            postgres.take_notices()
                    continue
                must_send = postgres.was_notified and locks.is_waiting()
                self._wakeup.is_set = postgres.was_notified = False
                await self._exchange(must_send)
                if postgres.heard > self._replica.position:
                    has_followed = await self._follow_page()  # A wake may come meanwhile, and must not be lost.
                    self._wakeup.is_set |= has_followed and postgres.heard > self._replica.position

    async def _exchange(self, must_send: bool) -> None:
        replica, locks, pending = self._replica, self._locks, self._pending
        offers, blobs, unsendable = self._outgoing.offers()
        if unsendable:
            is_big = any(entry.size > KEPT_BYTES for entry in unsendable[0].commit.entries)
            cause = TOO_BIG if is_big else "its content was purged before the database had it"
            self._wakeup.set()
            return await self._roll_back(
                lambda one: one is unsendable[0], Reason.TOO_BIG if is_big else Reason.CUT_OFF, cause
            )
        going = {one.commit.id for one in offers}
        has_released = locks.prune(one.footprint for one in pending.undecided() if one.commit.id not in going)
        if not (offers or must_send or has_released or locks.has_news):
            return None
        sent, seen = self._standing(), replica.position
        own = lock_requests.encode([lock.request for lock in sent]) if sent else None
        locks.has_news = False
        answer = await self._query(
            lambda postgres: postgres.exchange(seen, own, has_released, offers, blobs),
            sum(len(blob.data) for blob in blobs),
        )
        locks.stamp(sent, answer.term, answer.ticket, self._writers.lapse)
        for one in offers[: answer.accepted]:
            pending.decide(one.commit.id)
        await self._follower.follow(answer.page, self._fetch)
        while replica.position < answer.last and await self._follow_page():
            pass
        await self._roll_back(
            lambda one: one.term not in (None, answer.term),
            Reason.CUT_OFF,
            "this host was out of touch with the database, and its grant lapsed",
        )
        locks.grant(sent, answer.rivals)
        self._wakeup.is_set |= bool(offers and pending.by_id)
        return None

    def _standing(self) -> list[Lock]:
        self._exchanged_at = time.monotonic()
        if self._locks.all:
            self._holding.set()
        return list(self._locks.all)

    async def _roll_back(self, is_lost: Callable[[Undecided], bool], reason: Reason, cause: str) -> None:
        if any(map(is_lost, self._pending.undecided())):
            async with self._barrier.closed():
                await self._rollback.roll_back(is_lost, reason, cause)

    async def roll_back_overdue(self) -> None:
        """A database that is only slow is waited for."""
        pending = self._pending

        def is_overdue(one: Undecided) -> bool:
            since = pending.by_id[one.commit.id].since
            has_failed = bool(self._locks.outage) or since < self._failed_at
            return has_failed and not one.is_foreign and time.monotonic() - since > PENDING_SECONDS

        while True:
            if all(one.is_foreign for one in pending.undecided()):
                pending.added = trio.Event()
                await pending.added.wait()
            await trio.sleep(PENDING_SECONDS / 20)
            await self._roll_back(is_overdue, Reason.CUT_OFF, cut_off(self._failure))

    async def _renew(self) -> None:
        """Also while the exchanges wait for a long commit on this host."""
        period_seconds = database.LEASE_SECONDS / _RENEWALS_PER_LEASE
        while True:
            await self._holding.wait()
            await trio.sleep(max(0, self._exchanged_at + period_seconds - time.monotonic()))
            if not self._locks.all:
                self._holding = trio.Event()
            elif time.monotonic() - self._exchanged_at >= period_seconds:
                await self._renew_once()

    async def _renew_once(self) -> None:
        sent = [lock for lock in self._standing() if lock.request.ticket is not None]
        own = lock_requests.encode([lock.request for lock in sent])
        answer = await self.call(
            lambda postgres: queries.run_blocking(postgres.db, postgres.exchange(END, own, False, (), ()))
        )
        self._locks.stamp(sent, answer.term, answer.ticket, self._writers.lapse)
        self._locks.has_news = True
        self._wakeup.set()
