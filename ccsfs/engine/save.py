"""One handle's changes to a file, from its first to its release.

    idle             nothing is uncommitted
    staged           an overwrite is held in memory, and reaches the disk at its commit
    streaming        writes go to the disk, and are committed after the fact: they destroy nothing that is not in the
                     journal already. A new file, an append, and a handle's writes after its first commit are so.
    passing through  the same, for an update in place to a binary file, whose program locks for itself
    refused          every later change fails

A stage normally becomes a stream when another call needs the file, however long it has been open. Two kinds of save
have to be whole first. One of a checked file is always staged, and others get the file as it was meanwhile. One that is
to be merged is refused if the file is needed.
"""

import contextlib
import errno
import os
import signal
import stat
import time
from enum import Enum, auto

from msgspec import Struct, field

from ccsfs.base import retry, running_time
from ccsfs.base.linux import proc
from ccsfs.engine.check import Judge
from ccsfs.engine.commit import Apply, Committer
from ccsfs.engine.commit_points import MAY_BE_WHOLE, CommitPoint, is_held_elsewhere, is_last_flush
from ccsfs.engine.large_overwrites import LargeOverwrites
from ccsfs.engine.refusals import Draft, Refusals, Refused
from ccsfs.workspace import grant_queue
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.barrier import Barrier
from ccsfs.workspace.content import content_of, read_content
from ccsfs.workspace.disk_space import DiskSpace
from ccsfs.workspace.foreign_edits import Care, Inspector, subject_of
from ccsfs.workspace.handles import Handle
from ccsfs.workspace.kernel.cache import KernelCache
from ccsfs.workspace.kernel.handle_table import Progress
from ccsfs.workspace.nodes import Nodes
from ccsfs.workspace.overwrite import overwrite
from ccsfs.workspace.processes import Processes
from ccsfs.workspace.schemas.validator import TOO_BIG, read_to_check
from ccsfs.workspace.stage import Stage
from coordinator.rules import ownership, staleness
from coordinator.rules.agents import GITS, SHELLS
from coordinator.rules.bases import Bases
from coordinator.rules.grants import Grant, Step, Use
from coordinator.rules.model import (
    KEPT_BYTES,
    NOTHING,
    UNKNOWN,
    Act,
    Cause,
    Content,
    Extent,
    File,
    FileClass,
    Reason,
    Version,
)
from coordinator.rules.proposal import Basis, Merge, Outcome, Proposal, Verdict
from coordinator.state import invariants
from coordinator.state.coordinator import Coordinator
from coordinator.state.journal import Change
from coordinator.store.interface import StoreError
from coordinator.text.decoding import is_binary

_KEPT_DATABASE_BYTES = 1 << 20  # A larger binary file that is updated in place is journaled without its content.
_EVERY_WRITE_BYTES = 1 << 15  # A larger save is compared with its bases only each time it has doubled.


class State(Enum):
    IDLE = auto()
    STAGED = auto()
    STREAMING = auto()
    PASSING_THROUGH = auto()
    REFUSED = auto()


_ON_DISK = State.STREAMING, State.PASSING_THROUGH


class Saves(Struct, eq=False):
    """What all saves work with, and which of them are under way."""

    coordinator: Coordinator
    backing: Backing
    nodes: Nodes
    kernel: KernelCache
    barrier: Barrier
    processes: Processes
    space: DiskSpace
    inspector: Inspector
    judge: Judge
    refusals: Refusals
    committer: Committer
    large_overwrites: LargeOverwrites
    staged: dict["Save", float | None] = field(default_factory=dict)
    """Each that has a stage, and since when that holds bytes which the disk does not."""
    begun: dict[File, Version | None] = field(default_factory=dict)
    """Checked files that are empty for a save that is not judged yet, each with the version to put back."""


class Save:
    def __init__(self, saves: Saves, handle: Handle, grant: Grant, is_checked: bool, may_merge: bool) -> None:
        self._saves = saves
        self._handle = handle
        self._node = handle.node
        self._grant = grant
        self._may_merge = may_merge
        self.agent = grant.agent
        self.is_checked = is_checked
        self.state = State.IDLE
        self.files: list[File] = []  # One for each hard link.
        self.stage: Stage | None = None
        self.replaced: File | None = None  # Another agent has renamed something onto this file.
        self._base = UNKNOWN  # What the disk held when the changes since the last commit began.
        self._basis: bytes | None = None  # What its writer took the file to hold when the stage began.
        self._bases: Bases | None = None
        self._made: list[Version] = []  # What the next commit amends: a version for each hard link.
        self._removed: Version | None = None  # What its program took away before it created the file.
        self._merged_stage: Stage | None = None  # The disk holds the merge, and further writes go on from this.
        self._has_data = self._is_closed = self._appends = self._locks_itself = False
        self._is_whole = self._had_read = False  # It began with an empty file; and its process had read that before.
        self._written = False  # Since the last commit.
        self._only_grew = self._seen = True
        self._room_bytes = self._compared_bytes = 0
        self._error = 0  # Of a refused save. In a staged one, of the stage as it is: more writes may make it whole.
        self._untold: Refused | None = None  # For the handle's next call.
        self._mark = saves.coordinator.trails.mark(self.agent, self._holds) if self.agent.role in SHELLS else None

    def is_refused(self) -> bool:
        return self.state is State.REFUSED

    def progress(self) -> Progress:
        if self.stage or self._merged_stage or self.replaced or self.state is State.REFUSED:
            return Progress.IN_MEMORY
        return Progress.SETTLED if self.state is State.IDLE else Progress.ON_DISK

    def is_update(self) -> bool:
        """Does the handle read the file too, as programs do that take turns under a lock?"""
        return self._handle.counts_reads

    def is_under_way(self) -> bool:
        return self._written and self.state in _ON_DISK

    def will_amend(self, file: File) -> bool:
        return file.version in self._made

    def _holds(self, path: bytes) -> bool:
        node = self._saves.nodes.find(path)
        return bool(node and any(one.grant and one.grant.agent is self.agent for one in node.handles))

    def _must_merge(self) -> bool:
        return self._bases is not None and self._bases.reason is not None

    # Beginning

    def created(self, file: File, bases: Bases | None) -> None:
        """The handle has just created its file. In the place of one just removed, that is the end of an overwrite."""
        now, removed = time.time(), file.removed
        self._is_whole, self._had_read = not self._handle.appends, self.agent in file.views
        is_overwrite = self._grant.use is Use.WILL_REWRITE and file.kind is FileClass.GUARDED and bool(file.views)
        # Git notes a file's ctime before it closes it, and takes a later one for a local change. A stage would move it.
        is_overwrite = is_overwrite and self.agent.role not in GITS
        if not (self.is_checked or bases or (is_overwrite and staleness.was_just_removed(file, now))):
            return self._begin_on_disk([file])
        if self.is_checked:
            self._removed = self._saves.begun[file] = staleness.removed_for_save(self.agent, file, now)
        elif (view := file.views.get(self.agent)) and view.in_person and view.digest == file.version.digest:
            self._removed = removed if removed and stat.S_ISREG(removed.mode) else None
        self.files, status = [file], os.fstat(self._handle.fd)
        self._commit(content_of(b"", status.st_mode), None, status, Cause.BEGUN)
        return self._begin_stage([file], b"", bases)

    def lose(self, refused: Refused) -> None:
        """Its stage was in the memory of a daemon that has died."""
        self.state, self._error, self._untold, self._has_data = State.REFUSED, errno.EIO, refused, True

    def commit_left_on_disk(self, files: list[File]) -> None:
        """What it wrote through under an earlier daemon is its own work, and no foreign edit."""
        self._appends = self._handle.appends
        self._seen = not files[0].version.size or staleness.has_seen(self.agent, files[0], time.time())
        self._begin_on_disk(files)
        self._only_grew = self._appends
        self.settle()

    def truncate_at_open(self, files: list[File], bases: Bases | None) -> None:
        """The open has had its turn, and the verdict has let it in."""
        subject = subject_of(self.agent, files)
        self._is_whole, self._had_read = True, self.agent in subject.views
        if subject.kind is FileClass.GUARDED and subject.version.size:
            self._saves.committer.check_store(self.agent, subject)
            self._begin_stage(files, b"", bases)
        else:
            os.ftruncate(self._handle.fd, 0)
            self._begin_on_disk(files)

    def _begin(self, offset: int | None, data: bytes | None) -> None:
        """Before the first change since the last commit: a write, an append (no offset) or a truncation (no data)."""
        saves, handle, node, agent = self._saves, self._handle, self._node, self.agent
        act, use = (Act.APPEND, Use.APPEND) if offset is None else (Act.OVERWRITE, Use.REWRITE)
        if file := self.replaced:
            saves.judge.check(Proposal(agent, file.path, act, file, Basis.OPEN_UNLINKED, None, data, Extent.FRAGMENT))
            self.replaced = None
        if not (files := saves.inspector.files(node)):
            return None
        if self._locks_itself:
            return self._resume_passing(files)
        subject = subject_of(agent, files)
        self._take_over_from_lockers()
        if node.staged:
            saves.judge.take_turn(agent, node, subject, use, Step.CHANGE, act)
            node.staged.give_way()
        status = os.fstat(handle.fd)
        goes_on = offset is None or bool(self._made and offset >= status.st_size)
        for file in files:
            present = saves.inspector.look(file, handle.readable_fd, status, Care.NEVER if goes_on else Care.ALWAYS)
        version, bases = subject.version, None
        if offset is not None and self._grant.use is Use.READ and _is_binary_update(version, offset, data):
            saves.large_overwrites.keep_linked(files, status)
            self._locks_itself = True
            return self._begin_on_disk(files)
        saves.judge.take_turn(agent, node, subject, use, Step.CHANGE, act)
        goes_on = goes_on or (files[0].version in self._made and self._seen)
        if goes_on:
            saves.large_overwrites.keep_linked(files, status)
        else:
            proposal = Proposal(agent, subject.path, act, subject, data=data, extent=Extent.FRAGMENT)
            proposal.may_merge = self._may_merge and handle.readable_fd is not None
            saves.large_overwrites.keep_old(proposal, files, status)
            bases = saves.judge.check(proposal).bases
            if version.size and (offset or data is not None):  # An edit in place keeps what it does not cover.
                saves.coordinator.trails.read(agent, subject, version, time.time())
        self._appends = offset is None and self._grant.use is not Use.REWRITE
        self._seen = not goes_on or version.size == 0 or staleness.has_seen(agent.heir() or agent, subject, time.time())
        if subject.kind is FileClass.GUARDED:
            self._grant.use = Use.APPEND if self._appends else Use.REWRITE
            if not goes_on and version.size and (present is not None or (offset == 0 and data is None)):
                # A stale writer's offsets are those of the version that it read.
                if present and bases and bases.reason:
                    present = bases.older[bases.digests[-1]]
                return self._begin_stage(files, present or b"", bases)
        return self._begin_on_disk(files)

    def _begin_stage(self, files: list[File], data: bytes, bases: Bases | None) -> None:
        self.files, self._base, self._bases, self._compared_bytes = files, files[0].version, bases, 0
        self.state, self.stage, self._node.staged = State.STAGED, Stage(data), self
        self._grant.use, self._appends, self._seen = Use.REWRITE, False, True
        self._basis = invariants.basis_of(
            self.agent, subject_of(self.agent, files), self._saves.judge.facts, time.time()
        )
        self._saves.staged[self] = running_time.now()
        self._node.edits += 1

    def _begin_on_disk(self, files: list[File]) -> None:
        if self.is_checked:
            appends, seen, fd = self._appends, self._seen, self._handle.readable_fd
            if fd is None:
                raise PermissionError(errno.EACCES, "a file that may not be read cannot be checked")
            self._begin_stage(files, read_to_check(fd) or b"", None)
            self._appends, self._seen, self._locks_itself = appends, seen, False
            return
        self.files, self._base, self._only_grew = files, files[0].version, True
        self.state = State.PASSING_THROUGH if self._locks_itself else State.STREAMING
        for file in files:
            self._saves.inspector.unsettled[file] = self.settle

    def _resume_passing(self, files: list[File]) -> None:
        """Programs that share a database take turns too fast to commit each; the last writer commits for all."""
        if self._node.staged:
            self._node.staged.give_way()
        for handle in self._node.handles:
            if isinstance(handle.save, Save) and handle.save.state is State.PASSING_THROUGH:
                handle.save._end_on_disk()
        if settle := self._saves.inspector.unsettled.get(files[0]):
            settle()
        self._begin_on_disk(files)
        self._only_grew = False

    def _take_over_from_lockers(self) -> None:
        """Programs that update one file in turns keep it open. Whoever has read all that the other wrote may go on."""
        if self._handle.seen_edits == self._node.edits:
            for handle in self._node.handles:
                if handle.save and handle.save is not self and handle.counts_reads and handle.grant:
                    handle.save.give_way()
                    handle.grant.use = Use.READ

    # Changes

    def write(self, offset: int | None, data: bytes) -> int:
        """Without an offset, appends."""
        self._has_data = True
        end = self._prepare(offset, data)
        if (stage := self.stage) is None:
            self._only_grew = self._only_grew and (offset is None or offset >= self._base.size)
            return self._handle.write_through(offset, data)
        stage.write(end - len(data), data)
        if (
            (bases := self._bases)
            and bases.older
            and not bases.reason
            and (end == len(stage.data) or not self._handle.counts_reads)
        ):
            size = len(stage.data)
            if max(size, len(bases.present)) <= _EVERY_WRITE_BYTES or size >= 2 * self._compared_bytes:
                self._compared_bytes = size
                self._judge(self._proposal(stage, Extent.START), stage, CommitPoint.STREAM)
        return len(data)

    def truncate(self, size: int) -> None:
        is_pending = self._node.staged or self._merged_stage or self.stage or self.is_refused()
        if is_pending or size != os.fstat(self._handle.fd).st_size:
            self._prepare(size, None)
        if self.stage:
            self.stage.resize(size)
        else:
            self._only_grew = self._only_grew and size >= self._base.size
            os.ftruncate(self._handle.fd, size)

    def _prepare(self, offset: int | None, data: bytes | None) -> int:
        """Enters the state that takes this change. Returns where the change ends in the stage."""
        saves, node = self._saves, self._node
        if self._untold or self.state is State.REFUSED:
            self._raise_untold()
            raise Refused(self._error)
        if self._merged_stage:
            self._resume_merged()
        elif self.stage and node.staged is None and self.is_update():  # It has to read what it has written.
            node.staged = self
        try:
            if not self._seen and self.state in _ON_DISK and offset is not None and offset < self._base.size:
                self.settle()  # So far it has only added to the file, which nobody checks.
            if self.state is State.IDLE:
                self._begin(offset, data)
            elif self.stage is None and not self._written and self._base.size == 0:
                self._first_change_to_empty(offset, data)
        except Refused as refused:
            self.abandon(refused.errno or errno.EAGAIN)
            raise
        end = (offset if offset is not None else len(self.stage.data) if self.stage else 0) + len(data or b"")
        if self.stage and end > KEPT_BYTES:
            self._reach(CommitPoint.OVERFLOW)
            self._end_stage()
            self._begin_on_disk(self.files)
        elif self.stage:
            if end > self._room_bytes:
                try:
                    self._room_bytes = saves.space.for_save(end, min(self._base.size, KEPT_BYTES))
                except (OSError, StoreError) as problem:
                    raise self._fail(problem) from problem
            saves.staged[self] = saves.staged[self] or running_time.now()
        self._written, self._error = True, 0
        if self._handle.seen_edits == node.edits:
            self._handle.seen_edits += 1
        node.edits += 1
        return end

    def _first_change_to_empty(self, offset: int | None, data: bytes | None) -> None:
        """Nobody has looked at the file since this handle made it, so there is nothing to check."""
        if offset is None:
            self._appends, self._grant.use = True, Use.APPEND
        elif self._grant.use is Use.READ and _is_binary_update(self._base, offset, data):
            self.state, self._locks_itself = State.PASSING_THROUGH, True
        elif self.files[0].kind is FileClass.GUARDED:
            self._grant.use = Use.REWRITE

    def _resume_merged(self) -> None:
        if self._node.staged:
            self._node.staged.give_way()
        merge = self._base  # The commit must still find this on the disk.
        self._begin_stage(self.files, b"", self._bases)
        self.stage, self._merged_stage, self._base = self._merged_stage, None, merge
        self._saves.kernel.drop_content(self._node)

    # Commit points

    def flush(self) -> None:
        self._raise_untold()
        self._wait_to_undo()
        if stage := self.stage:
            if self._was_killed():
                return self._refuse_killed(stage)
            must_be_whole = self.is_checked or (self._bases and (self._may_merge or self._bases.unread))
            if must_be_whole and self._written and not self._error and self._may_go_on(stage):
                return None
        try:
            if self._has_data if self.is_refused() else self._written:  # A refused truncation has had its error.
                self._reach(CommitPoint.FLUSH)
        except Refused as refused:
            if self.stage and refused.errno == errno.EINVAL and self._undo_beginning():
                self._untold = refused  # The kernel has to hear of that first.
                raise retry.Retry(lambda _: self._saves.kernel.fresh()) from None
            raise
        return None

    def sync(self) -> None:
        if not self._locks_itself:
            self._reach(CommitPoint.SYNC)

    def finish(self) -> None:
        """Before `release`, which cannot wait for a schema. A mapping may have written since the last flush."""
        self._wait_to_undo()
        self._is_closed = True
        if self.is_checked and self.stage and not self._error:
            self._reach(CommitPoint.FLUSH)

    def release(self) -> None:
        saves = self._saves
        try:
            if self.stage and (self._error or (self.is_checked and saves.staged[self])):
                self.abandon(self._error or errno.EINVAL)
            elif not self.is_refused():
                self._reach(CommitPoint.RELEASE)
        finally:
            self._end_on_disk()
            self._end_stage()
            if saves.begun and self.files and not any(one.save not in (None, self) for one in self._node.handles):
                self._undo_beginning()
                saves.begun.pop(self.files[0], None)
        self._raise_untold()

    def stream(self) -> None:
        """Another call reads the file: what this one has written so far goes to the disk, if it may."""
        if not self.is_checked:
            self._reach_for_another(CommitPoint.STREAM)
        elif self.is_update() or self._is_closed:  # Programs that update a file in turns keep it open.
            self.give_way()
        else:
            self._hide()

    def overdue(self, is_needed: bool) -> None:
        """The stage has held bytes for long. They stay unless needed. Raises what its writer is to hear."""
        is_needed = is_needed or len(self._node.handles) > 1
        if self.is_checked and not self.is_update():
            self._hide()
        elif not self.is_checked and (self._error or (is_needed and not self._must_merge())):
            self.stream()
            self._raise_untold()

    def give_way(self) -> None:
        """Ends the staging, because another call needs the file as it is."""
        if not self.is_checked:
            self.stream()
            self._end_stage()
        elif self.stage and self._written and not self._error and self._conforms(self.stage):
            self._reach_for_another(CommitPoint.SYNC)
            self._end_stage()
        self._hide()

    def _reach_for_another(self, point: CommitPoint) -> None:
        if self._error:
            return self.abandon(self._error)
        try:
            self._reach(point)
        except Refused as refused:
            self._untold = refused
        return None

    def _reach(self, point: CommitPoint) -> None:
        if self._error:
            raise Refused(self._error)
        is_whole = point in MAY_BE_WHOLE
        if self.stage and (self._saves.staged[self] or (is_whole and self._written)):
            try:
                self._commit_stage(self.stage, point)
            except Refused:
                raise
            except Exception as problem:
                raise self._fail(problem) from problem
        elif self.state in _ON_DISK:
            self.settle()
        if is_whole or not self.stage:
            self._written = False

    def _may_go_on(self, stage: Stage) -> bool:
        """After this flush. A checked file that does not conform yet may be open in a process that inherited it."""
        if not is_last_flush(self.agent, self._node):
            return True
        return self.is_checked and not self._conforms(stage) and is_held_elsewhere(self._node)

    def _conforms(self, stage: Stage) -> bool:
        facts, data = self._saves.judge.facts, bytes(stage.data)
        return not any(facts.schema_objection(path, None, data) for path in self._node.paths())

    def _was_killed(self) -> bool:
        """On SIGKILL, discard the staged bytes. On other signals keep them, if there are any and no merge is due."""
        is_own_creation = self._removed is not None and any(made.cause is Cause.BEGUN for made in self._made)
        if self._error or (self._made and not is_own_creation and not self._must_merge()):
            return False
        signals = proc.fatal_signals(self.agent.started.pid) if self._saves.processes.is_exiting(self.agent) else None
        return bool(signals and (signal.SIGKILL in signals or not self._written or self._must_merge()))

    # Commits

    def settle(self) -> None:
        """Commits what was written to the disk."""
        fd, base, guarded = self._handle.readable_fd, self._base, self.files[0].kind is FileClass.GUARDED
        status, before = os.fstat(self._handle.fd), None
        if fd is not None and guarded and self._only_grew and 0 < base.size < status.st_size <= KEPT_BYTES:
            content, before = self._saves.inspector.read_growth(fd, status, base)
        else:
            content = read_content(fd, status)
            if content.product or not guarded or (self._locks_itself and content.size > _KEPT_DATABASE_BYTES):
                content = content._replace(data=None)
        self._commit(content, before, status)
        self._end_on_disk()

    def _commit_stage(self, stage: Stage, point: CommitPoint) -> None:
        saves, fd = self._saves, self._handle.fd
        if point is not CommitPoint.RELEASE:
            saves.barrier.wait_to_write()
        proposal = self._proposal(stage, Extent.WHOLE if point in MAY_BE_WHOLE else Extent.FRAGMENT)
        assert proposal.file and proposal.data is not None
        status, old = saves.inspector.look_at_path(proposal.file, Care.ALWAYS)
        if status is None or saves.nodes.id_of(status) != self._node.id:
            proposal.basis, status = Basis.OPEN_UNLINKED, None
        proposal.may_wait = point is not CommitPoint.RELEASE
        verdict = self._judge(proposal, stage, point)
        merged = verdict.merge.data if verdict.merge else None
        data, size = proposal.data if merged is None else merged, (status or os.fstat(fd)).st_size

        def apply() -> os.stat_result:
            saves.backing.will_change(fd)
            overwrite(fd, data, old if status else None, size)
            if stage.keeps_mtime and status and merged is None:
                with contextlib.suppress(OSError):  # Only a file's owner may set its times.
                    os.utime(fd, ns=(status.st_atime_ns, stage.mtime_ns))
            return os.fstat(fd)

        if status is None:  # Under `--observe`. As on a disk, the bytes go to the file that was opened.
            apply()
            return self._end_stage()
        content = content_of(data, status.st_mode)
        content = content._replace(data=None) if point is CommitPoint.OVERFLOW else content
        if point not in MAY_BE_WHOLE:
            self._basis = invariants.without_glance(self._basis)
        self._commit(content, old, apply, None if merged is None else Cause.MERGE)
        saves.staged[self] = None
        if self.is_checked:  # This version is whole, so a later refusal goes back no further.
            saves.begun.pop(self.files[0], None)
            self._removed = None
        if merged is not None:
            self._end_merged(proposal, stage)
        elif self._bases is None:
            self._end_stage()
        return None

    def _commit(
        self, content: Content, before: bytes | None, disk: Apply | os.stat_result, cause: Cause | None = None
    ) -> None:
        """`disk` puts the content there, or is the status of a file that has it already."""
        saves, agent, is_merge, changes = self._saves, self.agent, cause is Cause.MERGE, []
        cause, seen = cause or (Cause.APPEND if self._appends else Cause.WRITE), self._seen and not is_merge
        for file in self.files:
            version = file.version
            if (version.digest, version.mode) != (content.digest, content.mode) or version.cause is Cause.BEGUN:
                replaced = self._bases.version if is_merge and self._bases else version
                carried = replaced.authors if self._appends or self._locks_itself or not seen else ()
                change = Change(file, content, cause, seen, carried, amends=version in self._made, before=before)
                change.basis, change.mark = None if is_merge else self._basis, self._mark
                if self._is_whole and agent.files_read and not agent.is_top:
                    change.sources, change.is_output = ownership.sources_of(agent, file, content.digest, self._had_read)
                changes.append(change)
        if callable(disk):
            saves.committer.commit(agent, changes, disk, self.files)
        else:
            saves.committer.record(agent, changes, disk, self.files)
        if changes:
            self._made = [change.file.version for change in changes]
        elif seen:
            for file in self.files:
                if file.kind is FileClass.GUARDED:
                    saves.coordinator.views.wrote(agent, file, file.version, time.time())
        self._base, self._basis = self.files[0].version, None

    def _end_merged(self, proposal: Proposal, stage: Stage) -> None:
        """The disk holds other bytes than the writer thinks. One that reads them is judged afresh from then on."""
        bases = self._bases
        assert bases
        self._saves.judge.note_merge(proposal, bases, self.files)
        self._end_stage()
        self._node.edits += 1
        self._saves.kernel.drop_content(self._node)
        if self._handle.counts_reads:
            self._made = []
        else:
            self._merged_stage, self._bases = stage, bases

    def _end_on_disk(self) -> None:
        if self.state in _ON_DISK:
            self.state = State.IDLE
            for file in self.files:
                self._saves.inspector.unsettled.pop(file, None)

    def _end_stage(self) -> None:
        if self.stage:
            if self._node.staged is self:
                self._node.staged = None
            else:
                self._saves.kernel.drop_content(self._node)
            self.state, self.stage, self._bases, self._basis = State.IDLE, None, None, None
            del self._saves.staged[self]

    def _hide(self) -> None:
        """Others get the file as the disk has it."""
        if self._node.staged is self:
            self._node.staged = None
            self._saves.kernel.drop_content(self._node)

    # The verdict, and refusals

    def _proposal(self, stage: Stage, extent: Extent) -> Proposal:
        file, act = subject_of(self.agent, self.files), Act.APPEND if self._appends else Act.OVERWRITE
        proposal = Proposal(self.agent, file.path, act, file, Basis.OPEN, self._base.digest, bytes(stage.data), extent)
        proposal.bases, proposal.may_merge = self._bases, self._may_merge
        proposal.links, proposal.fence = self._node.paths(), self._handle.fence
        return proposal

    def _judge(self, proposal: Proposal, stage: Stage, point: CommitPoint) -> Verdict:
        """Raises if the verdict refuses. So does a save that has to be whole, and is committed before it is."""
        verdict = self._saves.judge.verdict(proposal)
        if proposal.extent is Extent.FRAGMENT and verdict.outcome is Outcome.MERGE:
            obstacle = (
                "the file was needed before the save had ended" if point is CommitPoint.STREAM else "it is too big"
            )
            verdict = verdict._replace(outcome=Outcome.REFUSE, merge=Merge(None, obstacle))
        elif proposal.extent is Extent.FRAGMENT and self.is_checked and verdict.outcome is Outcome.ALLOW:
            verdict = Verdict(Outcome.REFUSE, Reason.INVALID, detail=TOO_BIG)
        if verdict.outcome is not Outcome.REFUSE:
            self._saves.judge.let_in(proposal, verdict)
            self._bases = None if verdict.reason and verdict.outcome is Outcome.ALLOW else verdict.bases
            return verdict
        may_become_whole = point in MAY_BE_WHOLE and (verdict.bases or verdict.reason is Reason.INVALID)
        if verdict.reason is not Reason.INVALID or not may_become_whole:
            proposal.extent = self._extent(stage, point)
        if verdict.bases:
            self._put_back(verdict.bases.version, verdict.bases)
        refused = self._saves.judge.refuse(proposal, verdict)
        if not may_become_whole:
            self.abandon(refused.errno or errno.EAGAIN)
        elif verdict.reason is Reason.INVALID:
            self._hide()
        self._error = refused.errno or errno.EAGAIN
        raise refused

    def _extent(self, stage: Stage, point: CommitPoint) -> Extent:
        """How much of its save the stage is. May raise `Retry` at a flush."""
        is_over = point is CommitPoint.RELEASE or (point is CommitPoint.FLUSH and is_last_flush(self.agent, self._node))
        return Extent.WHOLE if is_over and not proc.fatal_signals(self.agent.started.pid) else stage.extent()

    def _refuse_killed(self, stage: Stage) -> None:
        draft = Draft(bytes(stage.data))
        if self._bases and self._must_merge():
            self._put_back(self._bases.version, self._bases)
        self.abandon(errno.EAGAIN)
        self._saves.refusals.refuse(self.agent, self.files[0], Act.OVERWRITE, Reason.KILLED, draft=draft)

    def _fail(self, problem: Exception) -> Refused:
        failed = self._saves.refusals.fail(self.agent, self.files[0], problem)
        self._removed = None  # The store or the disk has just failed; the next mount puts it back.
        self.abandon(failed.errno or errno.EIO)
        return failed

    def abandon(self, error: int) -> None:
        """Takes no more of the save. What it has removed comes back, and it needs its grant no longer."""
        if self.stage:
            if self._removed:
                self._put_back(self._removed)
            self._end_stage()
            self._saves.kernel.drop_content(self._node)
        elif self.state in _ON_DISK:
            self.settle()
        self.state, self._error, self._grant.use = State.REFUSED, error, Use.READ
        grant_queue.wake(self._node)

    def _raise_untold(self) -> None:
        untold, self._untold = self._untold, None
        if untold:
            raise untold

    def _put_back(self, version: Version, bases: Bases | None = None) -> bool:
        """Puts back the version that earlier steps of this save have removed or cut short, if they have."""
        saves, present = self._saves, subject_of(self.agent, self.files).version
        if present not in self._made or present.digest == version.digest:
            return False
        if not saves.committer.put_back(self.agent, self.files, version, bases, self._handle.fd):
            return False
        self._base, self._made = self.files[0].version, []
        if bases and bases.reason is Reason.STALE:
            for file in self.files:
                saves.coordinator.views.merged(self.agent, file, bases.digests[-1], time.time())
        return True

    def _wait_to_undo(self) -> None:
        """`_undo_beginning` follows a refusal or a release, when it is too late to raise `Retry`."""
        if self.stage:
            self._saves.barrier.wait_to_write()
        if self._saves.begun and self.files and self.files[0] in self._saves.begun:
            self._saves.barrier.wait_for_file(self.files[0].path)

    def _undo_beginning(self) -> bool:
        """A checked file that was made for this save goes again, and one that the save had taken away comes back."""
        saves, file = self._saves, self.files[0]
        if file not in saves.begun or file.path not in self._node.paths():
            return False
        removed = saves.begun.pop(file)
        saves.inspector.look_at_path(file, Care.IF_RECENT)
        if file.version.size or not file.version.digest:
            return False
        self._made = [file.version]
        if not (removed and self._put_back(removed)):
            change = Change(file, NOTHING, Cause.PUT_BACK)
            saves.committer.commit(self.agent, [change], lambda: saves.backing.unlink(file.path))
            self.abandon(errno.EINVAL)
        return True


def _is_binary_update(version: Version, offset: int, data: bytes | None) -> bool:
    """Truncating to nothing is the start of an overwrite, whatever the file holds."""
    if data is None:
        return offset > 0 and (version.binary or version.size == 0)
    return version.binary if version.size else offset > 0 or is_binary(data)
