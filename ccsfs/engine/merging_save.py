"""A save in place under `on_stale = "merge"`.

A stale one stays staged until it is whole, and never becomes a stream. Once it has landed, the disk holds other bytes
than its writer thinks, so the stage is put by: readers get the file, and further writes go to the stage again.
"""

import errno
import os
from typing import TYPE_CHECKING

from ccsfs.base.linux import proc
from ccsfs.engine.commit import overwrite
from ccsfs.engine.commit_points import CommitPoint, is_last_flush
from ccsfs.engine.core import Guard
from ccsfs.engine.merger import Merger
from ccsfs.engine.refusals import Refused
from ccsfs.engine.save import Save
from ccsfs.engine.suspicion import Suspicion
from ccsfs.workspace.foreign_edits import content_of
from ccsfs.workspace.stage import Stage
from coordinator.rules.grants import Grant
from coordinator.rules.model import Act, Extent, File, Reason

if TYPE_CHECKING:
    from ccsfs.engine.open_files import Handle


class MergingSave(Save):
    def __init__(self, guard: Guard, handle: "Handle", grant: Grant) -> None:
        super().__init__(guard, handle, grant)
        self._merger: Merger | None = None  # Only for a save that is known to be stale.
        self._put_by: Stage | None = None
        self._untold: Refused | None = None  # A refusal that another's call brought about.

    def truncate_at_open(self, files: list[File]) -> None:
        self._check(self._guard.subject(self._agent, files), Act.OVERWRITE, errno.EAGAIN, None)
        super().truncate_at_open(files)

    def _check(self, file: File, act: Act, code: int, data: bytes | None) -> None:
        can_stage = act is Act.OVERWRITE and self._handle.readable_fd is not None
        self._merger = Merger.of_stale(self._guard, self._agent, file) if can_stage else None
        if self._merger is None:
            super()._check(file, act, code, data)

    def _begin_stage(self, data: bytes, suspicion: Suspicion | None) -> None:
        """A stale writer's offsets are those of the version that it read."""
        super()._begin_stage(self._merger.sides.older[-1] if data and self._merger else data, suspicion)

    def _tolerates(self, suspicion: Suspicion) -> bool:
        file = self._guard.subject(self._agent, self.files)
        self._merger = Merger.of_old_buffer(self._guard, self._agent, file, suspicion)
        return self._merger is not None

    # Changes

    def write(self, offset: int | None, data: bytes) -> int:
        self._resume()
        return super().write(offset, data)

    def truncate(self, size: int) -> None:
        self._resume()
        super().truncate(size)

    def _resume(self) -> None:
        self._tell()
        if self._put_by:
            if self._node.staged:
                self._node.staged.give_way()
            super()._begin_stage(b"", None)
            self.stage, self._put_by = self._put_by, None
            self._guard.kernel.drop_content(self._node)

    def _tell(self) -> None:
        untold, self._untold = self._untold, None
        if untold:
            raise untold

    # Commits

    def flush(self) -> None:
        self._tell()
        if self.stage and (self._merger or self._suspicion) and not self._refused_at_flush:
            if self._merger and proc.fatal_signals(self._agent.started.pid):
                self._put_theirs_back(self._merger)
                return self._refuse_killed(self.stage)
            if self._written and not is_last_flush(self._agent, self._node):
                return None
        return super().flush()

    def release(self) -> None:
        super().release()
        self._tell()

    def stream(self) -> None:
        try:
            super().stream()
        except Refused as refused:
            self._untold = refused
            raise

    def overdue(self) -> None:
        if self._merger is None or self._refused_at_flush:
            super().stream()

    def _land(self, stage: Stage, data: bytes, pause: CommitPoint, status: os.stat_result, old: bytes | None) -> None:
        guard, merger, fd = self._guard, self._merger, self._handle.fd
        if merger is None:
            return super()._land(stage, data, pause, status, old)
        if pause in (CommitPoint.STREAM, CommitPoint.OVERFLOW):
            obstacle = (
                "the file was needed before the save had ended" if pause is CommitPoint.STREAM else "it is too big"
            )
            refused = self._refuse(merger, data, stage.extent(), obstacle)
            self._abandon()
            raise refused
        merged, obstacle, _ = merger.merge(data, may_wait=pause is not CommitPoint.RELEASE)
        if merged is None:
            extent = self._extent(stage, pause)
            self._refused_at_flush = True
            raise self._refuse(merger, data, extent, obstacle)
        content = content_of(merged, status.st_mode)
        changes = [merger.change(file, content, old) for file in self.files if file.version.digest != content.digest]
        for change in changes:
            change.amends = change.file.version is self._made
        guard.backing.will_change(fd)
        guard.committer.commit(self._agent, changes, lambda: overwrite(fd, merged, old, status.st_size))
        self._base = self.files[0].version
        self._made = self._base if changes else self._made
        for file in self.files:
            guard.observer.holds(file, os.fstat(fd))
            guard.classes.changed(file.path)
        merger.landed(data, self.files)
        self._end_stage()
        self._node.edits += 1
        guard.kernel.drop_content(self._node)
        if self._handle.counts_reads:  # It may read the result, so its next change is judged afresh.
            self._merger = self._made = None
        else:
            self._put_by = stage
        return None

    def _refuse(self, merger: Merger, data: bytes, extent: Extent, obstacle: str) -> Refused:
        self._put_theirs_back(merger)
        return merger.refuse(errno.ESTALE, data, extent, obstacle)

    def _put_theirs_back(self, merger: Merger) -> None:
        if self._put_back(merger.sides) and merger.reason is Reason.STALE:
            merger.set_view(merger.sides.older_digests[-1], self.files)
