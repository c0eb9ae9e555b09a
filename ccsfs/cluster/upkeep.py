"""Keeps the database's history within its limits, and carries a purge to the database and to every host."""

import contextlib
import logging
import math
import os
import shutil
from collections.abc import Callable
from http import HTTPStatus
from typing import TYPE_CHECKING, TypeVar

import trio

from ccsfs.base import pacing
from ccsfs.cluster.locks import CutOff
from ccsfs.features.requests import Problem, within
from coordinator.state import retention
from coordinator.store.interface import Batch, StoreError
from coordinator.store.postgres import upkeep
from coordinator.store.postgres.database import PostgresClient
from coordinator.store.postgres.footprints import Footprint, record_name
from coordinator.store.postgres.replica import PURGE, PURGED
from coordinator.store.sqlite import purging

if TYPE_CHECKING:
    from ccsfs.cluster.core import Hosts

log = logging.getLogger(__name__)

T = TypeVar("T")


_GAP_SECONDS = 1.0, 3600.0
_FIRST_GAP_SECONDS = 60.0
_PRUNES_PER_LIMIT = 16


class Upkeep:
    def __init__(self, hosts: "Hosts") -> None:
        self._hosts = hosts
        self.grown = trio.Event()
        self.purges_arrived = trio.Event()

    async def _aside(self, work: Callable[[PostgresClient], T]) -> T:
        def run() -> T:
            with contextlib.closing(self._hosts.connect()) as postgres:
                return work(postgres)

        return await trio.to_thread.run_sync(run, abandon_on_cancel=True)

    async def prune(self) -> None:
        shortest, longest = _GAP_SECONDS[0], _FIRST_GAP_SECONDS
        while True:
            limits = self._hosts.guard.settings.current.history.limits
            await trio.sleep(max(shortest, min(longest, limits.keep_seconds / _PRUNES_PER_LIMIT)))
            self.grown, longest, next_seconds = trio.Event(), _GAP_SECONDS[1], math.inf
            try:
                limits = self._hosts.guard.settings.current.history.limits
                next_seconds = await self._aside(lambda postgres: upkeep.prune(postgres, limits))  # noqa: B023
            except StoreError as problem:
                log.info("the database's history is not pruned yet: %s", problem)
            with trio.move_on_after(max(0.0, next_seconds)):
                await self.grown.wait()

    async def purge_elsewhere(self, scope: bytes) -> None:
        """Before this host's own, whose journal knows the path's earlier names. Raises `CutOff`."""
        hosts, replica, name = self._hosts, self._hosts.replica, record_name(PURGE, scope)
        needs = retention.needs_in_memory(hosts.guard.coordinator)

        def survey() -> purging.Purge:
            with replica.reading() as db:
                return purging.plan(db, scope, needs)

        async with hosts.holding(hosts.guard.coordinator.agents.foreign, [name]):
            await hosts.verdicts(hosts.outgoing.fates.values())
            found, mark = await pacing.in_thread(survey), os.urandom(8)
            names = set(found.names)
            try:
                await self._aside(
                    lambda postgres: upkeep.purge(
                        postgres, lambda path: within(path, scope) or path in names, found.digests
                    )
                )
            except StoreError as problem:
                message = f"the database could not be purged ({problem}), and nothing else was; purge again."
                raise Problem(message, HTTPStatus.SERVICE_UNAVAILABLE) from None
            replica.write(Batch(records=[(PURGE, scope, mark), (PURGED, scope, mark)]))
        if (lost := await hosts.verdicts(hosts.outgoing.touching(Footprint.of([name])))) and lost.loss:
            raise CutOff(lost.loss[1])
        self._remove_set_aside(scope)

    def skip_past_purges(self) -> None:
        """A host that has just joined got nothing of what they took."""
        replica = self._hosts.replica
        replica.write_own(Batch(records=[(PURGED, *one) for one in replica.records(PURGE)]))

    async def follow_purges(self) -> None:
        replica = self._hosts.replica
        while True:
            self.purges_arrived = trio.Event()
            for scope, mark in sorted(set(replica.records(PURGE)).difference(replica.records(PURGED))):
                await self._hosts.verdicts(self._hosts.outgoing.fates.values())
                self._remove_set_aside(scope)
                if (await self._hosts.guard.purger.purge_here(scope))[1]:
                    replica.write_own(Batch(records=[(PURGED, scope, mark)]))
            await self.purges_arrived.wait()

    def _remove_set_aside(self, scope: bytes) -> None:
        top = os.fsencode(self._hosts.mirror.aside_folder)
        for day in os.listdir(top) if os.path.isdir(top) and b".." not in scope.split(b"/") else ():
            place = os.path.join(top, day, scope.lstrip(b"/"))
            if os.path.realpath(os.path.dirname(place)).startswith(os.path.realpath(top)):
                with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                    shutil.rmtree(place) if os.path.isdir(place) and not os.path.islink(place) else os.unlink(place)
