"""Keeps the database's history within its limits, and carries a purge to the database and to every host."""

import contextlib
import logging
import math
import os
import shutil
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import TypeVar

import trio

from ccsfs.base import pacing
from ccsfs.cluster.acquiring import Acquirer
from ccsfs.cluster.following import Follower
from ccsfs.cluster.link import Link
from ccsfs.cluster.locks import CutOff
from ccsfs.cluster.pending import PendingCommits, first_lost
from ccsfs.features.requests import Problem
from ccsfs.workspace.settings import LiveSettings
from coordinator.state import retention
from coordinator.state.coordinator import Coordinator
from coordinator.state.journal import Commit
from coordinator.store.interface import Batch, StoreError
from coordinator.store.postgres import upkeep
from coordinator.store.postgres.database import PostgresClient
from coordinator.store.postgres.footprints import record_name
from coordinator.store.postgres.replica import PURGE, PURGED, Replica
from coordinator.store.sqlite import purging
from coordinator.text.globs import within

log = logging.getLogger(__name__)

T = TypeVar("T")


_GAP_SECONDS = 1.0, 3600.0
_FIRST_GAP_SECONDS = 60.0
_PRUNES_PER_LIMIT = 16


PurgeHere = Callable[[bytes], Awaitable[tuple[purging.Purge, bool]]]
"""Purges a path on this host. Says also whether no traces remain."""


@dataclass(eq=False)
class Upkeep:
    _coordinator: Coordinator
    _replica: Replica
    _settings: LiveSettings
    _acquirer: Acquirer
    _pending: PendingCommits
    _follower: Follower
    _link: Link
    _aside_folder: str
    _purge_here: PurgeHere
    _grown: trio.Event = field(default_factory=trio.Event)

    def note_commit(self, _: Commit) -> None:
        self._grown.set()

    async def _on_own_connection(self, work: Callable[[PostgresClient], T]) -> T:
        def run() -> T:
            with contextlib.closing(self._link.connect()) as postgres:
                return work(postgres)

        return await trio.to_thread.run_sync(run, abandon_on_cancel=True)

    async def prune(self) -> None:
        shortest, longest = _GAP_SECONDS[0], _FIRST_GAP_SECONDS
        while True:
            limits = self._settings.current.history.limits
            await trio.sleep(max(shortest, min(longest, limits.keep_seconds / _PRUNES_PER_LIMIT)))
            self._grown, longest, next_seconds = trio.Event(), _GAP_SECONDS[1], math.inf
            try:
                limits = self._settings.current.history.limits
                next_seconds = await self._on_own_connection(lambda postgres: upkeep.prune(postgres, limits))  # noqa: B023
            except StoreError as problem:
                log.info("the database's history is not pruned yet: %s", problem)
            with trio.move_on_after(max(0.0, next_seconds)):
                await self._grown.wait()

    async def purge_elsewhere(self, scope: bytes) -> None:
        """Before this host's own, whose journal knows the path's earlier names. Raises `CutOff`."""
        replica, name = self._replica, record_name(PURGE, scope)
        needs = retention.needs_in_memory(self._coordinator)

        def plan() -> purging.Purge:
            with replica.reading() as db:
                return purging.plan(db, scope, needs)

        async with self._acquirer.locked(self._coordinator.agents.foreign, [name]):
            await first_lost(self._pending.by_id.values())
            found, mark = await pacing.in_thread(plan), os.urandom(8)
            names = set(found.names)
            try:
                await self._on_own_connection(
                    lambda postgres: upkeep.purge(
                        postgres, lambda path: within(path, scope) or path in names, found.digests, found.masked
                    )
                )
            except StoreError as problem:
                message = f"the database could not be purged ({problem}), and nothing else was; purge again."
                raise Problem(message, HTTPStatus.SERVICE_UNAVAILABLE) from None
            replica.write(Batch(records=[(PURGE, scope, mark), (PURGED, scope, mark)]))
        if (lost := await first_lost(self._pending.touching([name]))) and lost.loss:
            raise CutOff(lost.loss[1])
        self._remove_set_aside(scope)

    async def follow_purges(self) -> None:
        replica = self._replica
        while True:
            self._follower.purge_arrived = trio.Event()
            for scope, mark in sorted(set(replica.records(PURGE)).difference(replica.records(PURGED))):
                await first_lost(self._pending.by_id.values())
                self._remove_set_aside(scope)
                if (await self._purge_here(scope))[1]:
                    replica.write_own(Batch(records=[(PURGED, scope, mark)]))
            await self._follower.purge_arrived.wait()

    def _remove_set_aside(self, scope: bytes) -> None:
        top = os.fsencode(self._aside_folder)
        for day in os.listdir(top) if os.path.isdir(top) and b".." not in scope.split(b"/") else ():
            place = os.path.join(top, day, scope.lstrip(b"/"))
            if os.path.realpath(os.path.dirname(place)).startswith(os.path.realpath(top)):
                with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                    shutil.rmtree(place) if os.path.isdir(place) and not os.path.islink(place) else os.unlink(place)
