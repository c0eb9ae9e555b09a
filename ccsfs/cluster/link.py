"""The one connection to the database: it carries asks and commits out, and the journal in. It never gives up."""

import contextlib
import errno
import functools
import logging
import math
import time
from collections.abc import Awaitable, Callable
from typing import Final, TypeVar

import trio

from ccsfs.base.text import printable
from ccsfs.cluster.following import Follower
from ccsfs.cluster.locks import Lock, Locks
from ccsfs.cluster.outgoing import TOO_BIG, Outgoing
from ccsfs.cluster.rollback import Rollback
from ccsfs.features.guard import Guard
from coordinator.rules.model import KEPT_BYTES, Reason
from coordinator.store.interface import Blob, StoreError, Unreachable
from coordinator.store.postgres import database, lock_requests, queries
from coordinator.store.postgres.connection import hang_up
from coordinator.store.postgres.database import END, PostgresClient
from coordinator.store.postgres.queries import Query
from coordinator.store.postgres.replica import Replica, Undecided

log = logging.getLogger(__name__)

T = TypeVar("T")

ANSWER_SECONDS: Final = 3.0
"""A database that is silent for this long is taken to be out of reach."""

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


class Link:
    def __init__(
        self,
        guard: Guard,
        replica: Replica,
        connect: Callable[[], PostgresClient],
        holds: Locks,
        outgoing: Outgoing,
        follower: Follower,
        taking: Rollback,
    ) -> None:
        self._guard = guard
        self._replica = replica
        self._connect = connect
        self._holds = holds
        self._outgoing = outgoing
        self._follower = follower
        self._taking = taking
        self._lock = trio.Lock()
        self._threads = trio.CapacityLimiter(math.inf)  # So that it never waits for the threads of others.
        self._idle = trio.CancelScope()
        self._is_wanted = False
        self._holding = trio.Event()
        self._exchanged_at = 0.0
        self._slack = 1  # Doubles while the journal's next page keeps taking too long.
        self.postgres: PostgresClient | None = None
        self.failed_at = -math.inf
        self.failure = ""
        self.outage_began = time.time()
        self.on_connected: Callable[[], None] = lambda: None
        self.on_clock: Callable[[float, float], None] = lambda *_: None
        self.tried = trio.Event()
        """Set once it has caught up, or has failed to."""

    def wake(self) -> None:
        self._is_wanted = True
        self._idle.cancel()

    async def run(self) -> None:
        pause_seconds = 0.0
        while True:
            was_connected = False
            try:
                await self.open()
                await self.catch_up()
                is_return = self._holds.outage and self.failed_at > 0
                if is_return or not self._outgoing.fates:
                    await self._exchange(must_ask=True)  # One that is read-only or full answers all else.
                if is_return:
                    log.info("connected to the database again")
                self._holds.outage, self._holds.has_news = None, True
                self.tried.set()
                self.on_connected()
                await self._serve()
            except* (StoreError, OSError) as problems:
                problem = problems.exceptions[0]
                while isinstance(problem, ExceptionGroup):
                    problem = problem.exceptions[0]
                # A connection that was dropped while it was idle is no outage yet.
                was_connected = not self._holds.outage and time.monotonic() - self.failed_at > ANSWER_SECONDS
                self.failed_at, self.failure = time.monotonic(), _cause(problem)
                if isinstance(problem, Silent) or not was_connected:
                    self._cut_off()
            except* Exception:
                self.failed_at, self.failure = time.monotonic(), "a fault in ccsfs, which its log shows"
                self._cut_off()
                raise
            finally:
                self.close()
            shortest, longest = _RETRY_SECONDS
            pause_seconds = 0 if was_connected else min(longest, max(shortest, 2 * pause_seconds))
            await trio.sleep(pause_seconds)

    def _cut_off(self) -> None:
        cause = self.failure
        if not self._holds.outage or not self.tried.is_set():
            log.warning("cut off from the workspace: %s", cause)
            self.outage_began = time.time()
        self._holds.begin_outage(cause)
        self.tried.set()

    async def open(self) -> PostgresClient:
        if self.postgres is None:
            self.postgres = await trio.to_thread.run_sync(self._connect, abandon_on_cancel=True, limiter=self._threads)
        return self.postgres

    def close(self) -> None:
        if postgres := self.postgres:
            self.postgres = None
            hang_up(postgres.db)
            with postgres.db.lock:  # A thread that was left waiting has its error by now.
                postgres.close()

    async def call(self, work: Callable[[PostgresClient], T]) -> T:
        """In a thread."""
        return await self._in_turn(
            lambda postgres: trio.to_thread.run_sync(work, postgres, abandon_on_cancel=True, limiter=self._threads)
        )

    async def _talk(self, begin: Callable[[PostgresClient], Query[T]], size_bytes: int = 0) -> T:
        """Only for the task that also waits for notifications, since one task at a time may wait for the socket."""

        async def converse(postgres: PostgresClient) -> T:
            with contextlib.closing(begin(postgres)) as talk:
                try:
                    while True:
                        wait = trio.lowlevel.wait_writable if next(talk) else trio.lowlevel.wait_readable
                        with postgres.address.failures():
                            fd = postgres.db.fileno()
                        await wait(fd)
                except StopIteration as end:
                    result: T = end.value
                    return result

        return await self._in_turn(converse, size_bytes)

    async def _in_turn(self, work: Callable[[PostgresClient], Awaitable[T]], size_bytes: int = 0) -> T:
        try:
            self._lock.acquire_nowait()  # Saves a turn of the scheduler.
        except trio.WouldBlock:
            await self._lock.acquire()
        postgres, is_answered = self.postgres, False
        try:
            if postgres is None:
                raise Unreachable(self._holds.outage or "the connection was lost", errno.EIO)
            seconds = ANSWER_SECONDS * self._slack + size_bytes / _BYTES_PER_SECOND
            with trio.move_on_after(seconds):
                result, is_answered = await work(postgres), True
                self.on_clock(*postgres.clock_ahead)
                return result
            raise Silent(f"the database has not answered for {seconds:.0f} s", errno.EIO)
        finally:
            self._lock.release()
            if postgres and not is_answered:
                hang_up(postgres.db)

    async def check_journal(self) -> None:
        replica = self._replica
        if not await self.call(
            functools.partial(PostgresClient.holds, position=replica.position, commit_id=replica.commit_id)
        ):
            remedy = "unmount, then mount with --leave, and join again"
            raise Unreachable(
                f"the database lacks commits that this host has, as after a restore; {remedy}", errno.EPROTO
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
        page = await self._talk(functools.partial(PostgresClient.page, seen=self._replica.position))
        await self._follower.follow(page, self._fetch)
        return bool(page)

    async def _fetch(self, digests: list[bytes]) -> list[Blob]:
        return await self.call(lambda postgres: postgres.contents(digests))

    async def _serve(self) -> None:
        postgres, holds = self.postgres, self._holds
        assert postgres
        self._is_wanted = True
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._renew)
            while True:
                if not (self._is_wanted or postgres.was_called):
                    with postgres.address.failures():
                        fd = postgres.db.fileno()
                    with trio.CancelScope() as self._idle:
                        await trio.lowlevel.wait_readable(fd)
                        async with self._lock:
                            postgres.take_notices()
                    continue
                must_ask = postgres.was_called and holds.is_waiting()
                self._is_wanted = postgres.was_called = False
                await self._exchange(must_ask)
                if postgres.heard > self._replica.position:
                    has_followed = await self._follow_page()  # A wake may come meanwhile, and must not be lost.
                    self._is_wanted |= has_followed and postgres.heard > self._replica.position

    async def _exchange(self, must_ask: bool) -> None:
        replica, holds, outgoing = self._replica, self._holds, self._outgoing
        offers, blobs, hopeless = outgoing.offers()
        if hopeless:
            is_big = any(entry.size > KEPT_BYTES for entry in hopeless[0].commit.entries)
            cause = TOO_BIG if is_big else "its content was purged before the database had it"
            self.wake()
            return await self.take_back(
                lambda one: one is hopeless[0], Reason.TOO_BIG if is_big else Reason.CUT_OFF, cause
            )
        going = {one.commit.id for one in offers}
        has_released = holds.prune(one.footprint for one in outgoing.undecided() if one.commit.id not in going)
        if not (offers or must_ask or has_released or holds.has_news):
            return None
        sent, seen = self._standing(), replica.position
        own = lock_requests.encode([hold.ask for hold in sent]) if sent else None
        holds.has_news = False
        answer = await self._talk(
            lambda postgres: postgres.exchange(seen, own, has_released, offers, blobs),
            sum(len(blob.data) for blob in blobs),
        )
        holds.stamp(sent, answer.term, answer.ticket)
        for one in offers[: answer.accepted]:
            outgoing.decide(one.commit.id)
        await self._follower.follow(answer.page, self._fetch)
        while replica.position < answer.last and await self._follow_page():
            pass
        await self.take_back(
            lambda one: one.term not in (None, answer.term),
            Reason.CUT_OFF,
            "this host was out of touch with the database, and its grant lapsed",
        )
        holds.grant(sent, answer.rivals)
        self._is_wanted |= bool(offers and outgoing.fates)
        return None

    def _standing(self) -> list[Lock]:
        self._exchanged_at = time.monotonic()
        if self._holds.all:
            self._holding.set()
        return list(self._holds.all)

    async def take_back(self, is_lost: Callable[[Undecided], bool], reason: Reason, cause: str) -> None:
        if any(map(is_lost, self._outgoing.undecided())):
            async with self._guard.barrier.closed():
                await self._taking.take_back(is_lost, reason, cause)

    async def _renew(self) -> None:
        """Also while the exchanges wait for a long commit on this host."""
        period_seconds = database.LEASE_SECONDS / _RENEWALS_PER_LEASE
        while True:
            await self._holding.wait()
            await trio.sleep(max(0, self._exchanged_at + period_seconds - time.monotonic()))
            if not self._holds.all:
                self._holding = trio.Event()
            elif time.monotonic() - self._exchanged_at >= period_seconds:
                await self._renew_once()

    async def _renew_once(self) -> None:
        sent = [hold for hold in self._standing() if hold.ask.ticket is not None]
        own = lock_requests.encode([hold.ask for hold in sent])
        answer = await self.call(
            lambda postgres: queries.run_blocking(postgres.db, postgres.exchange(END, own, False, (), ()))
        )
        self._holds.stamp(sent, answer.term, answer.ticket)
        self._holds.has_news = True
        self.wake()
