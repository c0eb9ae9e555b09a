"""One handle's changes to a file, from its first to its release.

An overwrite is staged in memory, and reaches the disk at its commit. The rest writes through and is committed after
the fact, since it destroys nothing that is not in the journal already: a new file, an append, a stream, a handle's
writes after its first commit. So does an update in place to a binary file, whose program locks for itself.
"""

import errno
import os
import signal
import stat
import time
from typing import TYPE_CHECKING

from ccsfs.base.linux import proc
from ccsfs.engine.commit_points import CommitPoint
from ccsfs.engine.core import Guard
from ccsfs.engine.refusals import Draft, Refused
from ccsfs.engine.staging import Staging
from ccsfs.engine.suspicion import Suspicion
from ccsfs.workspace.foreign_edits import Care, content_of
from coordinator.rules import staleness
from coordinator.rules.grants import Grant, Step, Use
from coordinator.rules.model import KEPT_BYTES, Act, Cause, File, FileClass, Reason, Version
from coordinator.store.interface import StoreError
from coordinator.text.decoding import is_binary

if TYPE_CHECKING:
    from ccsfs.engine.open_files import Handle


class Save(Staging):
    """Decides which of the two each change is, and puts it before the rules."""

    def __init__(self, guard: Guard, handle: "Handle", grant: Grant) -> None:
        super().__init__(guard, handle, grant)
        self._has_data = False  # Ever, accepted or not.
        self._room_bytes = 0  # How large the stage may grow before the disks are asked again.
        self.replaced: File | None = None  # Another agent has renamed something onto this file.

    def created(self, files: list[File], suspicion: Suspicion | None) -> None:
        """The handle has just created its file. In the place of one just removed, that is the end of an overwrite."""
        file = files[0]
        self._begin_through(files)
        if suspicion or (self._grant.use is Use.WILL_REWRITE and _was_just_removed(file)):
            self._leave_unsettled()
            if (view := file.views.get(self._agent)) and view.in_person and view.digest == file.version.digest:
                self._removed = file.removed if file.removed and stat.S_ISREG(file.removed.mode) else None
            self._record(content_of(b"", os.fstat(self._handle.fd).st_mode), None, cause=Cause.BEGUN)
            self._begin_stage(b"", suspicion)

    def truncate_at_open(self, files: list[File]) -> None:
        """The open has had its turn, and the rules have allowed it."""
        subject = self._guard.subject(self._agent, files)
        if subject.kind is FileClass.GUARDED and subject.version.size:
            self._guard.committer.check_store(self._agent, subject)
            self.files, self._base = files, files[0].version
            self._begin_stage(b"", Suspicion.of(self._agent, subject, self._guard.coordinator))
        else:
            os.ftruncate(self._handle.fd, 0)
            self._begin_through(files)

    def _begin(self, offset: int | None, data: bytes | None) -> None:
        """Before the first change since the last commit: a write, an append (no offset) or a truncation (no data)."""
        guard, handle, node, agent = self._guard, self._handle, self._node, self._agent
        code = errno.EAGAIN if data is None else errno.ESTALE
        act, use = (Act.APPEND, Use.APPEND) if offset is None else (Act.OVERWRITE, Use.REWRITE)
        if self.replaced and guard.only_observes(agent, self.replaced, act, Reason.STALE):
            self.replaced = None
        if self.replaced:
            raise guard.refusals.refuse(agent, self.replaced, act, Reason.STALE, code, draft=Draft(data))
        files = guard.files(node)
        if not files:
            return
        subject = guard.subject(agent, files)
        if self._passes:
            return self._resume_passing(files)
        self._take_over_from_lockers()
        if node.staged:
            guard.take_turn(agent, node, subject, use, Step.CHANGE, act, code)
            node.staged.give_way()
        status = os.fstat(handle.fd)
        goes_on = offset is None or (self._made is not None and offset >= status.st_size)
        for file in files:
            present = guard.observer.look(file, handle.readable_fd, status, Care.NEVER if goes_on else Care.ALWAYS)
        version = subject.version
        if offset is not None and self._grant.use is Use.READ and _is_binary_update(version, offset, data):
            self._passes = True
            return self._begin_through(files)
        guard.take_turn(agent, node, subject, use, Step.CHANGE, act, code)
        goes_on = goes_on or (files[0].version is self._made and self._seen)
        if not goes_on:
            self._check(subject, act, code, data)
            if version.size and (offset or data is not None):  # An edit in place keeps what it does not cover.
                guard.coordinator.trails.read(agent, subject, version, time.time())
        self._appends = offset is None and self._grant.use is not Use.REWRITE
        self._seen = not goes_on or version.size == 0 or staleness.has_seen(agent.heir() or agent, subject, time.time())
        if subject.kind is FileClass.GUARDED:
            self._grant.use = Use.APPEND if self._appends else Use.REWRITE
            if not goes_on and version.size and (present is not None or (offset == 0 and data is None)):
                self.files, self._base = files, files[0].version
                return self._begin_stage(present or b"", Suspicion.of(agent, subject, guard.coordinator))
        self._begin_through(files)

    def _check(self, file: File, act: Act, code: int, data: bytes | None) -> None:
        self._guard.check(self._agent, file, act, code, Draft(data))

    def _resume_passing(self, files: list[File]) -> None:
        """Programs that share a database take turns too fast to commit each; the last writer commits for all."""
        if self._node.staged:
            self._node.staged.give_way()
        for handle in self._node.handles:
            if handle.save and handle.save._passes:
                handle.save._leave_unsettled()
        if settle := self._guard.observer.unsettled.get(files[0]):
            settle()
        self._begin_through(files)
        self._only_grew = False

    def _take_over_from_lockers(self) -> None:
        """Programs that update one file in turns keep it open. Whoever has read all that the other wrote may go on."""
        if self._handle.seen_edits == self._node.edits:
            for handle in self._node.handles:
                if handle.save and handle.save is not self and handle.counts_reads and handle.grant:
                    handle.save.give_way()
                    handle.grant.use = Use.READ

    def _prepare(self, offset: int | None, data: bytes | None, end: int) -> None:
        if self._error:
            raise Refused(errno.EAGAIN if data is None and self._error == errno.ESTALE else self._error)
        try:
            if self.stage is None:
                if not self._seen and self._unsettled and offset is not None and offset < self._base.size:
                    self.settle()  # So far it has only added to the file, which nobody checks.
                if not self._unsettled:
                    self._begin(offset, data)
                elif not self._written and self._base.size == 0:
                    self._first_change_to_empty(offset, data)
        except Refused:
            self._abandon()
            raise
        if self.stage and end > KEPT_BYTES:
            self._commit(CommitPoint.OVERFLOW)
            self._end_stage()
            self._begin_through(self.files)
        elif self.stage and end > self._room_bytes:
            try:
                self._room_bytes = self._guard.room.for_save(end, min(self._base.size, KEPT_BYTES))
            except (OSError, StoreError) as problem:
                raise self._fail(problem) from problem
        self._written, self._refused_at_flush = True, False
        if self._handle.seen_edits == self._node.edits:
            self._handle.seen_edits += 1
        self._node.edits += 1

    def _first_change_to_empty(self, offset: int | None, data: bytes | None) -> None:
        """Nobody has looked at the file since this handle made it, so there is nothing to check."""
        if offset is None:
            self._appends, self._grant.use = True, Use.APPEND
        elif self._grant.use is Use.READ and _is_binary_update(self._base, offset, data):
            self._passes = True
        elif self.files[0].kind is FileClass.GUARDED:
            self._grant.use = Use.REWRITE

    def write(self, offset: int | None, data: bytes) -> int:
        """Without an offset, appends."""
        self._has_data = True
        end = offset if offset is not None else len(self.stage.data) if self.stage else 0
        self._prepare(offset, data, end + len(data))
        if self.stage is None:
            self._only_grew = self._only_grew and (offset is None or offset >= self._base.size)
            return self._handle.write_through(offset, data)
        self.stage.write(end, data)
        self._guard.staged[self] = self._guard.staged[self] or time.monotonic()
        from_start = not self._handle.counts_reads or end + len(data) == len(self.stage.data)
        if self._suspicion and from_start and self._suspicion.is_confirmed_early_by(self.stage.data):
            if not self._tolerates(self._suspicion):
                refused = self._refuse_old_buffer(self._suspicion, bytes(self.stage.data), self.stage.extent())
                self._abandon()
                raise refused
            self._suspicion = None
        return len(data)

    def truncate(self, size: int) -> None:
        if self._node.staged or self._error or size != os.fstat(self._handle.fd).st_size:
            self._prepare(size, None, size)
        if self.stage:
            self.stage.resize(size)
            self._guard.staged[self] = self._guard.staged[self] or time.monotonic()
        else:
            self._only_grew = self._only_grew and size >= self._base.size
            os.ftruncate(self._handle.fd, size)

    def flush(self) -> None:
        if self.stage and (self._made is None or self._is_begun_by_remover()) and self._was_cut_short():
            self._refuse_killed(self.stage)
        elif self._has_data if self._error else self._written:  # A refused truncation has had its error.
            self._commit(CommitPoint.FLUSH)

    def _is_begun_by_remover(self) -> bool:
        """Has the writer itself just taken the file away and created it again, as editors do?"""
        return self._removed is not None and self._made is not None and self._made.cause is Cause.BEGUN

    def _was_cut_short(self) -> bool:
        """The output of a command that is interrupted is wanted, but not half a save by one that is killed outright."""
        is_exiting = self._guard.processes.is_exiting(self._agent)
        signals = proc.fatal_signals(self._agent.started.pid) if is_exiting else None
        return bool(signals and (signal.SIGKILL in signals or not self._written))

    def sync(self) -> None:
        if not self._passes:
            self._commit(CommitPoint.SYNC)

    def finish(self) -> None:
        """Before `release`, for what may raise `Retry`."""

    def release(self) -> None:
        try:
            if self._refused_at_flush:
                self._abandon()
            elif not self._error:
                self._commit(CommitPoint.RELEASE)
        finally:
            self._leave_unsettled()
            self._end_stage()


def _is_binary_update(version: Version, offset: int, data: bytes | None) -> bool:
    """Truncating to nothing is the start of an overwrite, whatever the file holds."""
    if data is None:
        return offset > 0 and (version.binary or version.size == 0)
    return version.binary if version.size else offset > 0 or is_binary(data)


def _was_just_removed(file: File) -> bool:
    """A temporary file that was renamed onto its target has left no view behind."""
    is_overwrite = file.kind is FileClass.GUARDED and file.removed is not None and file.removed.size > 0
    return is_overwrite and bool(file.views) and time.time() - file.version.time < staleness.JUST_REMOVED_SECONDS
