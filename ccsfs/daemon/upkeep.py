"""Packs content, expires history and gives space back: at full speed in a lull, and at a trickle between requests."""

import contextlib
import functools
import logging
import math
import time
from collections.abc import Awaitable, Callable
from typing import Final, TypeVar

import trio
from msgspec import Struct

from ccsfs.base import retry
from ccsfs.base.pacing import Pacer
from ccsfs.engine.drafts import DraftKeeper
from ccsfs.workspace.barrier import Barrier
from ccsfs.workspace.classes import Classifier
from ccsfs.workspace.clock import JumpLog
from ccsfs.workspace.disk_space import DiskSpace
from ccsfs.workspace.settings import LiveSettings
from ccsfs.workspace.trash import Trash
from coordinator.rules import ages
from coordinator.rules.model import FileClass
from coordinator.state import retention
from coordinator.state.coordinator import Coordinator
from coordinator.store.interface import Limits, StoreError
from coordinator.store.sqlite import packing, space
from coordinator.store.sqlite.database import SqliteStore
from coordinator.store.sqlite.jobs import Job, complete
from coordinator.store.sqlite.retention import last_published

log = logging.getLogger(__name__)

T = TypeVar("T")
Sweep = Callable[[float], Awaitable[None]]
"""Forgets expired views and idle files, unless that was done within so many seconds."""

LULL_SECONDS: Final = 0.25
BUSY_SHARE: Final = 0.03
"""The part of the time that upkeep takes while requests keep coming."""

MOST_BACKLOG_BYTES: Final = 1 << 30
"""With more raw content than this, or than half of the history's size, packing no longer gives way."""

UNMOUNT_CPU_SECONDS: Final = 2.0
_UNMOUNT_SECONDS = 6.0
_LONGEST_PAUSE_SECONDS = 5.0
_FIRST_PRUNE_SECONDS = 2.0
_PRUNE_GAP_SECONDS = 1.0, 3600.0
_PRUNES_PER_LIMIT = 16
_RETRY_SECONDS = 60.0
_EMPTYING_TRIES = 20


class Upkeep(Struct, eq=False, dict=True):
    _settings: LiveSettings
    _coordinator: Coordinator
    _store: SqliteStore
    _space: DiskSpace
    _classes: Classifier
    _drafts: DraftKeeper
    _trash: Trash
    _jump_log: JumpLog
    _barrier: Barrier

    def __post_init__(self) -> None:
        self.active_at = -math.inf
        self._wanted = trio.Event()
        self._limits = self._present_limits()
        self._prune_at = time.time() + _FIRST_PRUNE_SECONDS
        self._packed_through_bytes = 0  # Of the store's `taken_bytes`.
        self._grown_bytes = 0  # Since the last pruning.

    def wake(self) -> None:
        """After requests, which may have replaced versions, ended views or changed the settings."""
        self._prune_at = min(self._prune_at, time.time() + self._gap_seconds())
        self._wanted.set()
        self._trash.wake()

    async def run(self, sweep: Sweep) -> None:
        while True:
            self._wanted = trio.Event()
            try:
                await self._catch_up(sweep)
            except StoreError as problem:
                log.error("the history is not packed and pruned yet: %s", problem)
                await trio.sleep(_RETRY_SECONDS)
                self.wake()
            else:
                with trio.move_on_after(max(0, self._prune_at - time.time())):
                    await self._wanted.wait()

    def finish(self) -> None:
        """At unmount. What does not fit into a moment is left for the next mount."""
        store = self._store
        store.readers.interrupt()
        self._jump_log.save()
        cpu_ends, ends = time.process_time() + UNMOUNT_CPU_SECONDS, time.monotonic() + _UNMOUNT_SECONDS
        with contextlib.suppress(StoreError):  # Nothing is lost.
            while time.process_time() < cpu_ends and time.monotonic() < ends:
                if packing.is_due(store):
                    complete(packing.pack_some(store))
                elif space.has_free_pages(store):
                    complete(space.release_some(store))
                else:
                    break

    async def _catch_up(self, sweep: Sweep) -> None:
        store = self._store
        while True:
            await self._barrier.writable()
            overgrown = self._is_overgrown()
            if overgrown or time.time() >= self._prune_at or self._limits != self._present_limits():
                await self._prune(sweep, overgrown)
            if packing.is_due(store):
                await self._pack()
                continue
            self._packed_through_bytes = store.taken_bytes
            if space.has_free_pages(store):
                await self._drive(space.release_some(store))
            else:
                break
        for _ in range(_EMPTYING_TRIES):  # A reader may be in the way. Requests bring another round by themselves.
            if not space.has_long_log(store):
                break
            await trio.sleep(LULL_SECONDS)
            await trio.to_thread.run_sync(space.prepare_to_empty_log, store)
            await self._barrier.writable()
            if not self._is_lull() or store.empty_log():
                break

    async def _pack(self) -> None:
        backlog_bytes = self._store.taken_bytes - self._packed_through_bytes
        urgent = backlog_bytes > min(MOST_BACKLOG_BYTES, self._limits.size_bytes // 2)
        raw_bytes, stored_bytes = await self._drive(packing.pack_some(self._store), urgent)
        self._packed_through_bytes += raw_bytes
        self._grown_bytes += stored_bytes

    async def _prune(self, sweep: Sweep, urgent: bool) -> None:
        self._limits, self._grown_bytes, self._prune_at = self._present_limits(), 0, math.inf
        await sweep(self._gap_seconds())
        unguarded, keep_seconds = await self._unguarded(urgent), self._limits.keep_seconds
        await self._barrier.writable()
        self._jump_log.save()
        now = ages.cutoff(time.time(), keep_seconds) + keep_seconds
        skipped_seconds = time.time() - now
        await trio.to_thread.run_sync(self._drafts.expire, now - keep_seconds)
        job = retention.prune(self._coordinator, self._store, self._limits, now, unguarded)
        next_expiry = await self._drive(job, urgent) + skipped_seconds
        self._prune_at = min(self._prune_at, max(next_expiry, time.time() + self._gap_seconds()))

    async def _unguarded(self, urgent: bool) -> list[int]:
        found, pacer = [], Pacer()
        for file_id, path in await self._drive(last_published(self._store), urgent):
            inner = path + b"file" if path.endswith(b"/") else path
            with contextlib.suppress(OSError):
                verdict = await retry.run(functools.partial(self._classes.of, inner))
                found += [file_id] * (verdict.kind is not FileClass.GUARDED)
            await pacer.yield_if_due()
        return found

    def _is_overgrown(self) -> bool:
        size_bytes = self._limits.size_bytes
        return self._grown_bytes * _PRUNES_PER_LIMIT > size_bytes and space.used_bytes(self._store) > size_bytes

    def _present_limits(self) -> Limits:
        return self._settings.current.history.limits

    def _gap_seconds(self) -> float:
        """Pruning reads the whole journal, so it gathers what expires at about the same time."""
        shortest, longest = _PRUNE_GAP_SECONDS
        return max(shortest, min(longest, self._limits.keep_seconds / _PRUNES_PER_LIMIT))

    def _is_lull(self) -> bool:
        return time.monotonic() - self.active_at > LULL_SECONDS

    async def _drive(self, job: Job[T], urgent: bool = False) -> T:
        async with self._space.upkeep:
            with contextlib.closing(job):
                result = None
                while True:
                    await self._barrier.writable()
                    began = time.monotonic()
                    try:
                        work = job.send(result)
                    except StopIteration as end:
                        outcome: T = end.value
                        break
                    result = await trio.to_thread.run_sync(work, abandon_on_cancel=True) if work else None
                    await self._give_way(0 if urgent else time.monotonic() - began)
        if self._is_lull() and space.has_long_log(self._store):
            await trio.to_thread.run_sync(self._store.sync)  # Or the next commit might have to.
        await self._barrier.writable()
        return outcome

    async def _give_way(self, worked_seconds: float) -> None:
        await trio.lowlevel.checkpoint()
        ends = time.monotonic() + min(_LONGEST_PAUSE_SECONDS, worked_seconds / BUSY_SHARE)
        while (left := ends - time.monotonic()) > 0 and not self._is_lull():
            if self._space.upkeep.statistics().tasks_waiting:
                break
            await trio.sleep(min(left, LULL_SECONDS / 2))
