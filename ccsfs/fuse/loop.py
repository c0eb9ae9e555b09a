"""pyfuse3's request loop, made to serve one request after another without a turn of trio's scheduler.

Waking a sleeping daemon costs more than serving most requests, so the loop polls for a moment before it sleeps.
pyfuse3 reaches trio through a module attribute, the one that `pyfuse3.asyncio` replaces; `RequestLoop` stands there.

Of pyfuse3's worker tasks, only the leader takes requests. When it has to wait in the middle of one,
a worker that was standing by becomes the leader.
"""

import contextlib
import os
import select
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, Final

import pyfuse3
import trio

from ccsfs.fuse.reply_flags import ReplyFlags

POLL_SECONDS: Final = 150e-6
_TURN_SECONDS: Final = 2e-3  # The longest that other tasks wait while requests keep coming.
_NAP_MILLISECONDS: Final = 1  # A sleep without the scheduler, which costs less to wake from.
_MOST_WAITING_REQUESTS: Final = 10_000


class _NoLock:
    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, *_: object) -> None:
        pass


class _Workers:
    def __init__(self, nursery: trio.Nursery, reply_flags: ReplyFlags) -> None:
        self._nursery = nursery
        self._reply_flags = reply_flags

    def start_soon(self, work: Callable[..., Awaitable[None]], *arguments: object, name: str) -> None:
        async def work_on() -> None:
            while True:
                # The kernel withdraws the request of a process that is killed between the poll and the read.
                with contextlib.suppress(BlockingIOError):
                    await work(*arguments)
                    break
            if self._reply_flags.pending:
                self._reply_flags.forward()

        self._nursery.start_soon(work_on, name=name)


class RequestLoop:
    Lock = _NoLock
    ClosedResourceError = trio.ClosedResourceError
    current_task = staticmethod(trio.lowlevel.current_task)
    current_trio_token = staticmethod(trio.lowlevel.current_trio_token)

    def __init__(self, on_activity: Callable[[], None]) -> None:
        self.lowlevel = self
        self.reply_flags = ReplyFlags()
        self._on_activity = on_activity
        self._leader: trio.lowlevel.Task | None = None
        self._standing_by = trio.lowlevel.ParkingLot()
        self._poll = select.poll()
        self._nap_poll = select.poll()
        self._fd: int | None = None
        self._turn_ends = 0.0
        self._waiting = 0
        self._closing = False
        self._loadavg_fd = os.open("/proc/loadavg", os.O_RDONLY)  # Its fourth field counts what is runnable now.
        self._runnable, self._counted_at = 0, 0.0
        self._cores = len(os.sched_getaffinity(0))

    async def run(self) -> None:
        """Serves requests until the filesystem is unmounted or `pyfuse3.terminate` is called."""
        module: Any = pyfuse3
        module.trio, self._leader, self._fd = self, None, None
        await pyfuse3.main(max_tasks=_MOST_WAITING_REQUESTS)

    def under_way(self, held: int) -> str | None:
        """So many of the waiting calls can be left to the next daemon."""
        return "calls on the mount keep waiting for each other" if self._waiting > held else None

    def wake_for(self, fd: int) -> None:
        """A nap ends when this is readable."""
        self._nap_poll.register(fd, select.POLLIN)

    @contextlib.contextmanager
    def handing_over(self) -> Iterator[None]:
        """Surrounds every wait in the middle of a request."""
        if self._leader is trio.lowlevel.current_task():
            self._leader = None
            self._standing_by.unpark()
        self._waiting += 1
        try:
            yield
        finally:
            self._waiting -= 1

    @contextlib.asynccontextmanager
    async def open_nursery(self) -> AsyncIterator[_Workers]:
        async with trio.open_nursery() as nursery:
            yield _Workers(nursery, self.reply_flags)

    def notify_closing(self, fd: int) -> None:
        self._closing = True
        self._standing_by.unpark_all()
        trio.lowlevel.notify_closing(fd)

    async def wait_readable(self, fd: int) -> None:
        if self.reply_flags.pending:
            self.reply_flags.forward()
        task = trio.lowlevel.current_task()
        if self._leader is not task:
            await self._take_lead(task, fd)
        poll, clock = self._poll.poll, time.monotonic
        now = clock()
        if now > self._turn_ends or not self._standing_by:
            await self._let_others_run()
        events = poll(0)
        if not events and not self._waiting:
            if self._has_spare_core(now):
                give_up = now + POLL_SECONDS
                while not (events := poll(0)) and clock() < give_up:
                    pass
            events = events or [event for event in self._nap_poll.poll(_NAP_MILLISECONDS) if event[0] == fd]
        while not events:
            self._on_activity()
            await trio.lowlevel.wait_readable(fd)
            if self._closing:  # libfuse would read the request, and drop it.
                raise trio.ClosedResourceError
            self._turn_ends = clock() + _TURN_SECONDS
            events = poll(0)
        if events[0][1] & select.POLLERR:  # Unmounted.
            self.notify_closing(fd)
            raise trio.ClosedResourceError

    def _has_spare_core(self, now: float) -> bool:
        """Polling pays only while it keeps no other process from running."""
        if now > self._counted_at + POLL_SECONDS:
            self._runnable = int(os.pread(self._loadavg_fd, 128, 0).split()[3].partition(b"/")[0])
            self._counted_at = now
        return self._runnable <= self._cores

    async def _take_lead(self, task: trio.lowlevel.Task, fd: int) -> None:
        if self._fd is None:
            self._fd = fd
            self._poll.register(fd, select.POLLIN)
            self.wake_for(fd)
            os.set_blocking(fd, False)
        while self._leader and not self._closing:
            await self._standing_by.park()
        if self._closing:
            raise trio.ClosedResourceError
        self._leader = task

    async def _let_others_run(self) -> None:
        self._on_activity()
        await trio.lowlevel.checkpoint()
        if self._closing:
            raise trio.ClosedResourceError
        self._turn_ends = time.monotonic() + _TURN_SECONDS
