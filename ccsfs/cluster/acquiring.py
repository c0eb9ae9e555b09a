"""Gets a change its lock in the database, and puts another host's grant before the verdict."""

import contextlib
import time
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ccsfs.base import retry, running_time
from ccsfs.cluster.locks import Busy, CutOff, Lock, Locks, cut_off
from ccsfs.cluster.outgoing import TOO_BIG
from ccsfs.cluster.writers import Writers
from ccsfs.engine.check import Judge
from ccsfs.engine.refusals import Draft, Refusals, Refused
from ccsfs.workspace.stage import Stage
from coordinator.rules.agents import Agent, Role
from coordinator.rules.model import Act, Extent, Reason
from coordinator.rules.proposal import Basis, Proposal
from coordinator.state.coordinator import Coordinator
from coordinator.store.postgres.footprints import Footprint
from coordinator.store.postgres.lock_requests import LockRequest
from coordinator.store.postgres.replica import Replica


class Intent(NamedTuple):
    """What a file operation is about to change."""

    paths: list[bytes]
    agent: Agent
    act: Act
    stage: Stage | None = None
    data: bytes | None = None
    is_for_handle: bool = False
    locks_file: bool = True  # The kernel lets nobody write to it meanwhile.

    def draft(self) -> Draft:
        return Draft(bytes(self.stage.data), self.stage.extent()) if self.stage else Draft(self.data, Extent.FRAGMENT)


@dataclass(eq=False)
class Acquirer:
    _coordinator: Coordinator
    _replica: Replica
    _judge: Judge
    _refusals: Refusals
    _locks: Locks
    _writers: Writers

    def is_cut_off(self) -> bool:
        return bool(self._locks.outage)

    def for_call(self, intent: Intent) -> Lock | None:
        """Raises `Retry` until the database has granted it. It lasts as long as the call, or a handle that takes it.

        None if the verdict lets the change past another host's grant. The database still checks it for collisions.
        """
        locks, footprint, call = self._locks, Footprint.of(intent.paths), retry.current_call()
        path, agent, appends = intent.paths[0], intent.agent, intent.act is Act.APPEND
        found = call.answers.get(footprint) if call else None
        if isinstance(found, Busy):
            file, draft = self._coordinator.files.get(path), intent.draft()
            proposal = Proposal(agent, path, intent.act, file, Basis.OPEN, None, draft.data, draft.extent)
            proposal.holder = self.holder(found)
            self._judge.check(proposal)
            return None
        if isinstance(found, Lock) and found in locks.all:
            return found
        if lock := self._writers.covering(footprint, intent.is_for_handle):
            return lock
        if isinstance(found, CutOff) or locks.outage:
            raise self._refuse(intent, Reason.CUT_OFF, cut_off(locks.outage) if locks.outage else str(found))
        request = self._request(agent, footprint, path, appends or not intent.is_for_handle)

        def holds_up() -> LockRequest | None:
            return self._writers.rewriting(footprint, agent) if intent.locks_file else None

        async def wait(call: retry.Call) -> None:
            try:
                call.answers[footprint] = lock = await locks.acquire(request, appends, holds_up)
                call.cleanups.append(lambda: locks.release(lock))
            except (Busy, CutOff) as problem:
                call.answers[footprint] = problem
            call.arrived = running_time.now()  # Its wait for this host's own handles begins now.

        raise retry.Retry(wait)

    @contextlib.asynccontextmanager
    async def locked(self, agent: Agent, written: list[bytes], read: Iterable[bytes] = ()) -> AsyncIterator[Lock]:
        """For work that is no file operation. Raises `Busy` or `CutOff`."""
        footprint = Footprint.of(written, read)
        lock = self._writers.covering(footprint, only_streams=True) if written and not footprint.reads else None
        if lock:
            lock.users += 1
        else:
            request = self._request(agent, footprint, written[0] if written else b"", True)
            lock = await self._locks.acquire(request, is_patient=True)
        try:
            yield lock
        finally:
            self._locks.release(lock)

    async def catch_up(self) -> None:
        """With all that any host has been told is saved, if the database is within reach."""
        with contextlib.suppress(CutOff):
            async with self.locked(self._coordinator.agents.foreign, []):
                pass

    def holder(self, busy: Busy) -> Agent:
        return Agent("", Role.PROGRAM, busy.blocker.agent.removesuffix(f"@{self._replica.host_name}"))

    def too_big(self, intent: Intent) -> Refused:
        return self._refuse(intent, Reason.TOO_BIG, TOO_BIG)

    def _request(self, agent: Agent, footprint: Footprint, path: bytes, is_brief: bool) -> LockRequest:
        return LockRequest(footprint, path, f"{agent.label}@{self._replica.host_name}", time.time(), brief=is_brief)

    def _refuse(self, intent: Intent, reason: Reason, why: str) -> Refused:
        file, draft = self._coordinator.files.get(intent.paths[0]), intent.draft()
        kept = None if draft.data is None else draft
        return self._refusals.refuse(intent.agent, file, intent.act, reason, draft=kept, detail=why)
