"""Handles that write shared files: when they hold EXCLUSIVE in the database, and what became of their commits.

A rewrite holds it until the handle is closed. An append holds it for a moment, so that other hosts can add theirs.
"""

import errno
import time
from typing import Final

from ccsfs.cluster.locks import Lock, Locks
from ccsfs.cluster.outgoing import PendingCommit
from ccsfs.engine.refusals import Refused
from ccsfs.features.guard import Guard
from ccsfs.workspace.handles import Handle
from coordinator import tuning
from coordinator.rules.agents import Agent
from coordinator.rules.grants import Use
from coordinator.rules.model import Reason
from coordinator.state.journal import Commit
from coordinator.store.postgres.footprints import Footprint
from coordinator.store.postgres.lock_requests import LockRequest

APPEND_SECONDS: Final = 0.02
SETTLE_SECONDS: Final = 0.5
"""How long the other hosts may go without what a handle that stays open has written."""


class Writer:
    def __init__(self, handle: Handle) -> None:
        self.handle = handle
        self.hold: Lock | None = None
        self.since = 0.0  # When it got that, or was last settled.
        self.fates: list[PendingCommit] = []


def error_for(fate: PendingCommit, pid: int, code: int) -> Refused:
    """`code` is for a collision. An outage is no reason to read again."""
    assert fate.loss
    code = {Reason.CUT_OFF: errno.EIO, Reason.TOO_BIG: errno.EFBIG}.get(fate.loss[0], code)
    return Refused(code, pid, fate.line)


class Writers:
    def __init__(self, guard: Guard, holds: Locks) -> None:
        self._guard = guard
        self._holds = holds
        self.all: dict[Handle, Writer] = {}
        self.holding: set[Writer] = set()
        holds.on_lapse = self._lapsed

    def _of(self, handle: Handle) -> Writer:
        return self.all.get(handle) or self.all.setdefault(handle, Writer(handle))

    def attach(self, handle: Handle, hold: Lock) -> None:
        writer = self._of(handle)
        if writer.hold is None:
            writer.hold, writer.since = hold, time.monotonic()
            hold.users += 1
            self.holding.add(writer)
            self._holds.look_again()

    def rewriting(self, footprint: Footprint, agent: Agent) -> LockRequest | None:
        """The grant of another agent here that has one of these files open to rewrite it."""
        for writer in self.holding:
            hold, grant = writer.hold, writer.handle.grant
            is_rewrite = grant and grant.use in (Use.REWRITE, Use.WILL_REWRITE) and grant.binds(agent)
            if hold and is_rewrite and not footprint.writes.isdisjoint(hold.ask.footprint.writes):
                return hold.ask
        return None

    def holds_for(self, handle: Handle) -> bool:
        return (writer := self.all.get(handle)) is not None and writer.hold is not None

    def covering(self, footprint: Footprint, only_streams: bool) -> Lock | None:
        """An open handle's, where to queue behind another host's ask would be to wait for oneself."""
        young = time.monotonic() - tuning.WAIT_SECONDS
        for hold in (writer.hold for writer in self.holding):
            if hold and footprint.writes <= hold.ask.footprint.writes:
                return hold if not only_streams or (hold.granted_at or 0) < young else None
        return None

    def note(self, commit: Commit, fate: PendingCommit) -> None:
        for change in commit.changes:
            node = self._guard.nodes.find(change.file.path)
            for handle in node.handles if node else ():
                if handle.save and handle.save.agent is commit.agent:
                    self._of(handle).fates.append(fate)

    def check(self, handle: Handle) -> None:
        """Raises if one of its commits was taken back. What follows that would make no sense, unless it is appended."""
        writer = self.all.get(handle)
        if writer and writer.fates:
            lost = next((fate for fate in writer.fates if fate.loss), None)
            writer.fates = [fate for fate in writer.fates if not fate.known.is_set()]
            if lost and handle.save:
                if not handle.appends:
                    handle.save.abandon(errno.EIO)
                raise error_for(lost, handle.save.agent.started.pid, errno.ESTALE)

    def tick_seconds(self) -> float:
        return APPEND_SECONDS if any(writer.handle.appends for writer in self.holding) else SETTLE_SECONDS / 5

    def tick(self) -> None:
        now = time.monotonic()
        for writer in list(self.holding):
            use = writer.handle.grant.use if writer.handle.grant else Use.READ
            if now - writer.since > (APPEND_SECONDS if writer.handle.appends else SETTLE_SECONDS):
                if use is Use.REWRITE and not (writer.handle.appends and not writer.handle.node.staged):
                    self._settle(writer)
                    writer.since = now
                else:
                    self._let_go(writer)

    def close(self, handle: Handle) -> None:
        if writer := self.all.pop(handle, None):
            self._let_go(writer)

    def _lapsed(self, hold: Lock) -> None:
        for writer in [writer for writer in self.holding if writer.hold is hold]:
            self._let_go(writer)

    def is_unsettled(self, handle: Handle) -> bool:
        save = handle.save
        return bool(save and save.files and self._guard.inspector.unsettled.get(save.files[0]) == save.settle)

    def _settle(self, writer: Writer) -> None:
        if writer.handle.save and self.is_unsettled(writer.handle):
            writer.handle.save.settle()

    def _let_go(self, writer: Writer) -> None:
        if hold := writer.hold:
            try:
                self._settle(writer)
            finally:
                writer.hold = None
                self.holding.discard(writer)
                self._holds.release(hold)
