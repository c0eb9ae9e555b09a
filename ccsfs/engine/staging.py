"""An overwrite that is held in memory, from its beginning to its commit or its refusal."""

import contextlib
import errno
import os
import time
from typing import TYPE_CHECKING

from ccsfs.base.linux import proc
from ccsfs.engine.commit import overwrite, write_whole
from ccsfs.engine.commit_points import MAY_BE_WHOLE, CommitPoint, is_last_flush
from ccsfs.engine.core import Guard
from ccsfs.engine.refusals import Draft, Refused
from ccsfs.engine.suspicion import Suspicion
from ccsfs.engine.writing import Writing
from ccsfs.workspace import grant_queue
from ccsfs.workspace.foreign_edits import Care, content_of
from ccsfs.workspace.stage import Stage
from coordinator.rules import staleness
from coordinator.rules.grants import Grant, Use
from coordinator.rules.model import Act, Extent, Reason, Version
from coordinator.state import invariants

if TYPE_CHECKING:
    from ccsfs.engine.open_files import Handle


class Staging(Writing):
    is_checked = False

    def __init__(self, guard: Guard, handle: "Handle", grant: Grant) -> None:
        super().__init__(guard, handle, grant)
        self._removed: Version | None = None  # What its program took away before it created the file.
        self._suspicion: Suspicion | None = None
        self._error: int | None = None  # What every later call answers.
        self._refused_at_flush = False
        self.stage: Stage | None = None

    def _begin_stage(self, data: bytes, suspicion: Suspicion | None) -> None:
        self.stage, self._suspicion, self._node.staged = Stage(data), suspicion, self
        self._grant.use, self._appends, self._seen = Use.REWRITE, False, True
        self._basis = invariants.basis_of(self._agent, self._guard.subject(self._agent, self.files), time.time())
        self._guard.staged[self] = time.monotonic()
        self._node.edits += 1

    def stream(self) -> None:
        """The handle has been open for long: what it has written so far goes to the disk."""
        if self._refused_at_flush:
            self._abandon()
        elif not self._error:
            self._commit(CommitPoint.STREAM)

    def overdue(self) -> None:
        """The stage has held bytes for long, though nobody has asked for them."""
        self.stream()

    def give_way(self) -> None:
        """Ends the staging, because another call needs the file as it is."""
        with contextlib.suppress(Refused):  # The handle hears of it at its next call.
            self.stream()
        self._end_stage()

    def _commit(self, pause: CommitPoint) -> None:
        whole = pause in MAY_BE_WHOLE
        if self._error or self._refused_at_flush:
            raise Refused(self._error or errno.ESTALE)
        if self.stage and (self._guard.staged[self] or (whole and self._written)):
            try:
                self._commit_stage(self.stage, pause)
            except Refused:
                raise
            except Exception as problem:
                raise self._fail(problem) from problem
        elif self._unsettled:
            self.settle()
        if whole or not self.stage:
            self._written = False

    def _commit_stage(self, stage: Stage, pause: CommitPoint) -> None:
        guard, data, first = self._guard, bytes(stage.data), self.files[0]
        if guard.claims.active or self._handle.barred:
            guard.claims.check_handle(self._handle, b"")
        status, old = guard.observer.look_at_path(first, Care.ALWAYS)
        if status is None or guard.nodes.id_of(status) != self._node.id or first.version.digest != self._base.digest:
            is_there = status is not None and guard.nodes.id_of(status) == self._node.id
            if not is_there and guard.only_observes(self._agent, first, Act.OVERWRITE, Reason.STALE):
                # As on a disk, the bytes go to the file that was opened, wherever that is now.
                self._guard.backing.will_change(self._handle.fd)
                overwrite(self._handle.fd, data, None, os.fstat(self._handle.fd).st_size)
                return self._end_stage()
            if not (is_there and guard.overrules(self._agent, first, first.version, Reason.STALE)):
                draft = Draft(data, self._extent(stage, pause))
                refused = guard.refusals.refuse(
                    self._agent, first, Act.OVERWRITE, Reason.STALE, errno.ESTALE, draft=draft
                )
                self._abandon()
                raise refused
        if pause in MAY_BE_WHOLE and self._suspicion and self._suspicion.is_confirmed_by(data):
            if not self._tolerates(self._suspicion):
                extent = self._extent(stage, pause)
                self._refused_at_flush = True
                raise self._refuse_old_buffer(self._suspicion, data, extent)
            self._suspicion = None
        assert status
        self._land(stage, data, pause, status, old)

    def _land(self, stage: Stage, data: bytes, pause: CommitPoint, status: os.stat_result, old: bytes | None) -> None:
        guard, fd, keep = self._guard, self._handle.fd, pause is not CommitPoint.OVERFLOW
        size, content = status.st_size, content_of(data, status.st_mode)
        guard.backing.will_change(fd)
        self._record(content if keep else content._replace(data=None), old, lambda: overwrite(fd, data, old, size))
        if stage.keeps_mtime:
            with contextlib.suppress(PermissionError):  # Only a file's owner may set its times.
                os.utime(fd, ns=(status.st_atime_ns, stage.mtime_ns))
        status = os.fstat(fd)
        for file in self.files:
            guard.observer.holds(file, status)
        guard.staged[self] = None
        if self._suspicion is None:
            self._end_stage()

    def _tolerates(self, suspicion: Suspicion) -> bool:
        """The save is an old buffer: may it go on all the same?"""
        file = self._guard.subject(self._agent, self.files)
        return self._guard.overrules(self._agent, file, suspicion.version, Reason.OLD_BUFFER)

    def _extent(self, stage: Stage, pause: CommitPoint) -> Extent:
        """May raise `Retry` at a flush."""
        is_over = pause is CommitPoint.RELEASE or (
            pause is CommitPoint.FLUSH and is_last_flush(self._agent, self._node)
        )
        return Extent.WHOLE if is_over and not proc.fatal_signals(self._agent.started.pid) else stage.extent()

    def _put_back(self, suspicion: Suspicion) -> bool:
        """Puts back the version that earlier steps of this save have removed or cut short, if they have."""
        guard, fd, version = self._guard, self._handle.fd, suspicion.version
        present = guard.subject(self._agent, self.files).version
        if self._made is not present or present.digest == version.digest:
            return False
        guard.backing.will_change(fd)
        guard.put_back(self._agent, self.files, suspicion, lambda: write_whole(fd, suspicion.present, version.mode))
        self._base, self._made = self.files[0].version, None
        return True

    def _refuse_old_buffer(self, suspicion: Suspicion, data: bytes, extent: Extent) -> Refused:
        guard, agent = self._guard, self._agent
        file, draft = guard.subject(agent, self.files), Draft(data, extent, suspicion.older_digests)
        self._put_back(suspicion)
        return guard.refusals.refuse(
            agent, file, Act.OVERWRITE, Reason.OLD_BUFFER, errno.ESTALE, draft=draft, against=suspicion.version
        )

    def _refuse_killed(self, stage: Stage) -> None:
        draft = Draft(bytes(stage.data))
        self._put_back_removed()
        self._guard.refusals.refuse(self._agent, self.files[0], Act.OVERWRITE, Reason.KILLED, 0, draft=draft)
        self._abandon()

    def call_off(self) -> None:
        """A claim or a gate has come in the way."""
        if self.stage:
            self._put_back_removed()
        self._abandon()

    def shut(self, error: int) -> None:
        """The other hosts cannot have this save, so no more of it is taken."""
        if self._unsettled:
            self.settle()
        self._abandon(error)

    def is_shut(self) -> bool:
        return self._error is not None

    def _put_back_removed(self) -> None:
        coordinator = self._guard.coordinator
        if self._removed and (whole := coordinator.contents.get(self._removed.digest)):
            self._put_back(Suspicion(staleness.Doubt(self._removed, ()), whole, [], self.files[0], coordinator))

    def _fail(self, problem: Exception) -> Refused:
        failed = self._guard.refusals.fail(self._agent, self.files[0], problem)
        self._abandon(failed.errno)
        return failed

    def _abandon(self, error: int | None = errno.ESTALE) -> None:
        """Every later change through the handle fails too, so it needs its grant no longer."""
        self._error, self._grant.use = error, Use.READ
        if self.stage:
            self._end_stage()
            self._guard.kernel.drop_content(self._node)
        grant_queue.wake(self._node)

    def _end_stage(self) -> None:
        if self.stage:
            self.stage = self._suspicion = self._node.staged = self._basis = None
            self._guard.staged.pop(self, None)
