"""The work that follows requests, off their path. With no requests there is none."""

import functools
import gc
import logging
import math
import time
from collections.abc import Callable
from typing import Final

import trio
from msgspec import Struct

from ccsfs.base import pacing, retry, running_time
from ccsfs.daemon.upkeep import Upkeep
from ccsfs.engine.refusals import Refused
from ccsfs.engine.save import Saves
from ccsfs.workspace.barrier import Barrier
from ccsfs.workspace.disk_space import DiskSpace
from ccsfs.workspace.foreign_edits import Inspector
from ccsfs.workspace.processes import Processes
from ccsfs.workspace.settings import LiveSettings
from coordinator import tuning
from coordinator.rules import ages
from coordinator.state import recents
from coordinator.state.coordinator import Coordinator
from coordinator.store.interface import StoreError

log = logging.getLogger(__name__)

PERIOD_SECONDS: Final = 0.4
SCAN_BYTES_PER_PERIOD: Final = 1 << 19
"""How much of what searches read is kept as the base for later diffs."""

_TICK_SECONDS = 0.2
_YOUNG_SECONDS = 1.0
_MOST_STAGED_BYTES = 64 << 20
_FLOOD_FILES = 500
_SWEEP_FILES = 20_000
_SWEEP_SECONDS = 3600.0
_SWEEP_FILES_PER_TURN = 1000


class Maintenance(Struct, eq=False, dict=True):
    _settings: LiveSettings
    _coordinator: Coordinator
    _space: DiskSpace
    _barrier: Barrier
    _processes: Processes
    _inspector: Inspector
    _saves: Saves
    _upkeep: Upkeep
    _after_exits: Callable[[], None] | None
    _has_peers: bool  # Readers on other hosts cannot ask for a slow save.

    def __post_init__(self) -> None:
        self._wanted = trio.Event()
        self._is_ticking = trio.Event()
        self._was_flood = self._is_restart_waiting = False
        self._sweep_above = _SWEEP_FILES
        self._swept_at = self._collected_at = time.monotonic()

    def start(self) -> None:
        """Before the mount, and after a host has joined."""
        self._coordinator.secrets.start()
        recents.restore(self._coordinator, ages.cutoff(time.time(), self._settings.current.history.limits.keep_seconds))

    def notice_activity(self) -> None:
        self._upkeep.active_at = time.monotonic()
        self._wanted.set()
        if not self._is_ticking.is_set():
            self._is_ticking.set()
            running_time.will_run_within(_TICK_SECONDS)

    def before_restart(self) -> None:
        """It waits for the staged saves, as a reader would."""
        self._is_restart_waiting = True
        self.notice_activity()

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._follow_exits)
            nursery.start_soon(self._tick)
            while True:
                await self._wanted.wait()
                await trio.sleep(PERIOD_SECONDS)
                self._wanted = trio.Event()
                await self._stream_slow_saves()
                try:
                    await self._barrier.writable()
                    for _ in self._coordinator.trails.batches():
                        await self._give_way()
                    if not self._postpones_views():
                        await self._save_views()
                    await self._sweep(_SWEEP_SECONDS)
                    self._space.restore_ballast()
                    await trio.to_thread.run_sync(self._coordinator.store.sync)
                except StoreError as problem:
                    log.error("views are not saved yet: %s", problem)
                self._upkeep.wake()
                if not self._wanted.is_set() and time.monotonic() - self._collected_at > _SWEEP_SECONDS:
                    self._collected_at = time.monotonic()
                    gc.collect()

    async def run_upkeep(self) -> None:
        await self._upkeep.run(self._let_go)

    async def _tick(self) -> None:
        """For as long as a handle may be young."""
        while True:
            await self._is_ticking.wait()
            active_at, ends = None, math.inf
            try:
                while active_at != self._upkeep.active_at or running_time.now() < ends:
                    if active_at != self._upkeep.active_at:
                        active_at, ends = self._upkeep.active_at, running_time.now() + _YOUNG_SECONDS
                    running_time.will_run_within(_TICK_SECONDS)
                    await trio.sleep(_TICK_SECONDS / 2)
            finally:
                self._is_ticking = trio.Event()
                running_time.will_run_within(math.inf)

    async def _follow_exits(self) -> None:
        processes = self._processes
        while True:
            await trio.lowlevel.wait_readable(processes.exits_fd())
            processes.reap()
            if self._after_exits:
                self._after_exits()
            self.notice_activity()
            if not self._coordinator.git_commands.running:  # Work that one leaves aside is put back at once.
                await trio.sleep(PERIOD_SECONDS / 2)

    async def _stream_slow_saves(self) -> None:
        staged = self._saves.staged
        staged_bytes = sum(len(save.stage.data) for save in staged if save.stage)
        is_needed, self._is_restart_waiting = self._is_restart_waiting or staged_bytes > _MOST_STAGED_BYTES, False
        for save in list(staged):
            if not (since := staged.get(save)):
                continue
            if running_time.now() - since <= tuning.STAGED_SECONDS:
                self._wanted.set()
                continue
            try:
                await retry.run(functools.partial(save.overdue, is_needed or self._has_peers))
            except Refused as refused:
                await refused.tell()

    def _postpones_views(self) -> bool:
        """A flood of views is a search's, and most searches end, and take their views along, within another period."""
        is_flood = len(self._coordinator.views.unsaved) > _FLOOD_FILES
        postpones, self._was_flood = is_flood and not self._was_flood, is_flood
        if postpones:
            self.notice_activity()
        return postpones

    async def _save_views(self) -> None:
        coordinator, budget = self._coordinator, SCAN_BYTES_PER_PERIOD
        deadline = time.monotonic() + PERIOD_SECONDS
        while coordinator.views.unsaved:
            budget = coordinator.saved_views.save_some(time.time(), budget)
            await self._give_way()
            if time.monotonic() > deadline:
                return self.notice_activity()

    async def _give_way(self) -> None:
        await trio.lowlevel.checkpoint()
        await self._barrier.writable()

    async def _let_go(self, period_seconds: float) -> None:
        """Views and files in memory pin their content. A file is forgotten only once the loss of its views is saved."""
        if time.monotonic() - self._swept_at >= period_seconds:
            for _ in range(2):
                await self._sweep(0)
                await self._barrier.writable()
                await self._save_views()

    async def _sweep(self, period_seconds: float) -> None:
        coordinator, unsettled = self._coordinator, self._inspector.unsettled
        if coordinator.files.count < self._sweep_above and time.monotonic() - self._swept_at < period_seconds:
            return
        files, held, staying = list(coordinator.files), self._barrier.paths, 0
        async for some in pacing.slices(files, _SWEEP_FILES_PER_TURN):
            in_use = {file for save in self._saves.staged for file in save.files} | unsettled.keys()
            coordinator.sweep([file for file in some if file not in in_use and file.path not in held], time.time())
            staying += sum(1 for file in some if file.views)
        # The others go at the next sweep, once the loss of their views is saved.
        self._sweep_above = staying + _SWEEP_FILES
        self._swept_at = time.monotonic()

    def finish(self) -> None:
        """At unmount. A staged save was never acknowledged, so its file stays at the last whole version."""
        for settle in set(self._inspector.unsettled.values()):
            settle()
        self._processes.reap()
        while self._coordinator.views.unsaved:
            self._coordinator.saved_views.save_some(time.time(), 0)
        self._coordinator.trails.close()
        recents.save(self._coordinator)
        self._upkeep.finish()
