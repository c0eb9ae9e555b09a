"""Handles that write shared files: when they hold a lock in the database, and what became of their commits.

A rewrite holds it until the handle is closed. An append holds it for a moment, so that other hosts can add theirs.
"""

import errno
import time
from typing import Final

import trio

from ccsfs.cluster.locks import Lock, Locks
from ccsfs.cluster.pending import PendingCommit
from ccsfs.workspace.barrier import Barrier
from ccsfs.workspace.foreign_edits import Inspector
from ccsfs.workspace.handles import Handle
from ccsfs.workspace.nodes import Nodes
from coordinator import tuning
from coordinator.rules.agents import Agent
from coordinator.rules.grants import Use
from coordinator.state.journal import Commit
from coordinator.store.postgres.footprints import Footprint
from coordinator.store.postgres.lock_requests import LockRequest

APPEND_SECONDS: Final = 0.02
SETTLE_SECONDS: Final = 0.5
"""How long the other hosts may go without what a handle that stays open has written."""


class Writer:
    def __init__(self, handle: Handle) -> None:
        self.handle = handle
        self.lock: Lock | None = None
        self.since = 0.0  # When it got that, or was last settled.
        self.commits: list[PendingCommit] = []
        self.is_past_lock = False  # `--observe` has let it past another host's lock.


class Writers:
    def __init__(self, nodes: Nodes, barrier: Barrier, inspector: Inspector, locks: Locks) -> None:
        self._nodes = nodes
        self._barrier = barrier
        self._inspector = inspector
        self._locks = locks
        self.all: dict[Handle, Writer] = {}
        self.holding: set[Writer] = set()
        self._attached = trio.Event()

    def _of(self, handle: Handle) -> Writer:
        return self.all.get(handle) or self.all.setdefault(handle, Writer(handle))

    def attach(self, handle: Handle, lock: Lock | None) -> None:
        writer = self._of(handle)
        if lock is None:
            writer.is_past_lock = not handle.appends
        elif writer.lock is None:
            writer.lock, writer.since = lock, time.monotonic()
            lock.users += 1
            self.holding.add(writer)
            self._locks.wake_waiters()
            self._attached.set()

    def rewriting(self, footprint: Footprint, agent: Agent) -> LockRequest | None:
        """The grant of another agent here that has one of these files open to rewrite it."""
        for writer in self.holding:
            lock, grant = writer.lock, writer.handle.grant
            is_rewrite = grant and grant.use in (Use.REWRITE, Use.WILL_REWRITE) and grant.binds(agent)
            if lock and is_rewrite and not footprint.writes.isdisjoint(lock.request.footprint.writes):
                return lock.request
        return None

    def has_lock(self, handle: Handle) -> bool:
        return (writer := self.all.get(handle)) is not None and (writer.lock is not None or writer.is_past_lock)

    def covering(self, footprint: Footprint, only_streams: bool) -> Lock | None:
        """An open handle's, where to queue behind another host's request would be to wait for oneself."""
        young = time.monotonic() - tuning.WAIT_SECONDS
        for lock in (writer.lock for writer in self.holding):
            if lock and footprint.writes <= lock.request.footprint.writes:
                return lock if not only_streams or (lock.granted_at or 0) < young else None
        return None

    def note(self, commit: Commit, pending: PendingCommit) -> None:
        for change in commit.changes:
            node = self._nodes.find(change.file.path)
            for handle in node.handles if node else ():
                if handle.save and handle.save.agent is commit.agent:
                    self._of(handle).commits.append(pending)

    def check(self, handle: Handle) -> None:
        """Raises if one of its commits was rolled back. After that, the handle can only append."""
        writer = self.all.get(handle)
        if writer and writer.commits:
            lost = next((pending for pending in writer.commits if pending.loss), None)
            if lost and handle.save and handle.save.stage:  # `abandon` must put nothing back on top of a lost commit.
                self._barrier.wait_for_file(handle.save.files[0].path)
            writer.commits = [pending for pending in writer.commits if not pending.known.is_set()]
            if lost and handle.save:
                if not handle.appends:
                    handle.save.abandon(errno.EIO)
                raise lost.error(handle.save.agent.started.pid, errno.ESTALE)

    async def run(self) -> None:
        """Shares what open handles have written, and gives back the locks that they no longer need."""
        while True:
            if not self.holding:
                self._attached = trio.Event()
                await self._attached.wait()
            appends = any(writer.handle.appends for writer in self.holding)
            await trio.sleep(APPEND_SECONDS if appends else SETTLE_SECONDS / 5)
            self._tick()

    def _tick(self) -> None:
        now = time.monotonic()
        for writer in list(self.holding):
            use = writer.handle.grant.use if writer.handle.grant else Use.READ
            if now - writer.since > (APPEND_SECONDS if writer.handle.appends else SETTLE_SECONDS):
                if use is Use.REWRITE and not (writer.handle.appends and not writer.handle.node.staged):
                    self._settle(writer)
                    writer.since = now
                else:
                    self._release(writer)

    def close(self, handle: Handle) -> None:
        if writer := self.all.pop(handle, None):
            self._release(writer)

    def lapse(self, lock: Lock) -> None:
        for writer in [writer for writer in self.holding if writer.lock is lock]:
            self._release(writer)

    def is_unsettled(self, handle: Handle) -> bool:
        save = handle.save
        return bool(save and save.files and self._inspector.unsettled.get(save.files[0]) == save.settle)

    def _settle(self, writer: Writer) -> None:
        if writer.handle.save and self.is_unsettled(writer.handle):
            writer.handle.save.settle()

    def _release(self, writer: Writer) -> None:
        if lock := writer.lock:
            try:
                self._settle(writer)
            finally:
                writer.lock = None
                self.holding.discard(writer)
                self._locks.release(lock)
