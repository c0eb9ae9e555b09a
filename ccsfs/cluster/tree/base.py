"""Taking EXCLUSIVE in the database for a request, and what is said where that fails."""

import errno
import functools
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from pyfuse3 import RequestContext

from ccsfs.base import retry
from ccsfs.cluster.locks import Busy, CutOff, Lock, cut_off
from ccsfs.cluster.outgoing import TOO_BIG, PendingCommit
from ccsfs.cluster.writers import error_for
from ccsfs.engine.refusals import Draft, Refused
from ccsfs.fuse.live import LiveTree
from ccsfs.workspace.nodes import Folder, Node
from coordinator.rules.agents import Agent, Role
from coordinator.rules.model import KEPT_BYTES, Act, Reason
from coordinator.store.postgres.footprints import Footprint
from coordinator.store.postgres.lock_requests import LockRequest

if TYPE_CHECKING:
    from ccsfs.cluster.core import Hosts

T = TypeVar("T")


class Wish(NamedTuple):
    paths: list[bytes]
    agent: Agent
    act: Act
    draft: Callable[[], Draft | None] = lambda: None
    locks_file: bool = True  # The kernel lets nobody write to it meanwhile.


class Base(LiveTree):
    def __init__(self, hosts: "Hosts", *parts: Any) -> None:
        super().__init__(*parts)
        self._guard = hosts.guard
        self._hosts = hosts
        self._sharing = hosts.sharing
        self._writers = hosts.writers

    def _shared(self, node: Node) -> list[bytes]:
        if isinstance(node, Folder):
            return [node.prefix] if node.prefix and self._sharing.shares(node.prefix) else []
        return [path for path in node.paths() if self._sharing.shares_file(path)]

    def _agent(self, thread: int) -> Agent:
        return self._guard.processes.agent(thread) or self._guard.processes.stranger()

    def _hold(self, wish: Wish, opens: bool = False) -> Lock:
        """Raises `Retry` until the database has granted it. It lasts as long as the call, or a handle that takes it."""
        holds, footprint, call = self._hosts.holds, Footprint.of(wish.paths), retry.Call.current
        found = call.answers.get(footprint) if call else None
        if isinstance(found, Busy):
            raise self._refuse(
                wish,
                Reason.BUSY,
                holder=Agent("", Role.PROGRAM, found.blocker.agent.removesuffix(f"@{self._hosts.name}")),
            )
        if isinstance(found, Lock) and found in holds.all:
            return found
        if hold := self._writers.covering(footprint, opens):
            return hold
        if isinstance(found, CutOff) or holds.outage:
            raise self._refuse(wish, Reason.CUT_OFF, cut_off(holds.outage) if holds.outage else str(found))
        appends, label = wish.act is Act.APPEND, f"{wish.agent.label}@{self._hosts.name}"
        ask = LockRequest(footprint, wish.paths[0], label, time.time(), brief=appends or not opens)

        def holds_up() -> LockRequest | None:
            return self._writers.rewriting(footprint, wish.agent) if wish.locks_file else None

        async def wait(call: retry.Call) -> None:
            try:
                call.answers[footprint] = hold = await holds.acquire(ask, appends, holds_up)
                call.cleanups.append(lambda: holds.release(hold))
                call.arrived = time.monotonic()  # Its wait for this host's own handles begins now.
            except (Busy, CutOff) as problem:
                call.answers[footprint] = problem

        raise retry.Retry(wait)

    def _refuse(self, wish: Wish, reason: Reason, why: str = "", holder: Agent | None = None) -> Refused:
        file, draft = self._guard.coordinator.files.get(wish.paths[0]), wish.draft()
        return self._guard.refusals.refuse(wish.agent, file, wish.act, reason, holder=holder, draft=draft, detail=why)

    def _check_size(self, wish: Wish, size: int) -> None:
        if wish.paths and size > KEPT_BYTES:
            raise self._refuse(wish, Reason.TOO_BIG, TOO_BIG)

    def _changing(self, paths: list[bytes], act: Act, context: RequestContext, change: Callable[[], T]) -> T:
        if not paths or context.pid == self._notifier:
            return change()
        agent = self._agent(context.pid)
        self._hold(Wish(paths, agent, act))
        result = change()
        fates = self._hosts.outgoing.touching(Footprint.of(paths))
        retry.after_success(functools.partial(self._await_verdicts, fates, agent))
        return result

    async def _await_verdicts(self, fates: list[PendingCommit], agent: Agent) -> None:
        if lost := await self._hosts.verdicts(fates):
            raise error_for(lost, agent.started.pid, errno.EAGAIN)
