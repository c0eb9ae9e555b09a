"""A save in place to a file that has a schema.

Nothing writes through and nothing becomes a stream: every change is staged, and lands once it is whole and conforms.
While it may still grow, whoever else needs the file gets it as it was, and the stage waits out of sight.
"""

import contextlib
import errno
import os
from typing import TYPE_CHECKING

from ccsfs.base import retry
from ccsfs.engine.commit_points import CommitPoint, is_held_elsewhere, is_last_flush
from ccsfs.engine.core import Guard
from ccsfs.engine.merging_save import MergingSave
from ccsfs.engine.refusals import Refused
from ccsfs.engine.save import Save
from ccsfs.engine.suspicion import Suspicion
from ccsfs.workspace.foreign_edits import Care, content_of
from ccsfs.workspace.schemas.validator import TOO_BIG, read_to_check
from ccsfs.workspace.stage import Stage
from coordinator.rules.grants import Grant
from coordinator.rules.model import NOTHING, Act, Cause, File
from coordinator.state.journal import Change

if TYPE_CHECKING:
    from ccsfs.engine.open_files import Handle


class CheckedSave(Save):
    is_checked = True

    def __init__(self, guard: Guard, handle: "Handle", grant: Grant) -> None:
        super().__init__(guard, handle, grant)
        self._is_invalid = False  # The stage was refused as it is. More writes may yet make it whole.
        self._is_closed = False
        self._due: Refused | None = None  # To be raised once the kernel has heard of what the refusal undid.

    # Beginnings

    def created(self, files: list[File], suspicion: Suspicion | None) -> None:
        self.files, self._base = files, files[0].version
        self._removed = self._guard.checks.just_removed(self._agent, files[0])
        self._record(content_of(b"", os.fstat(self._handle.fd).st_mode), None, cause=Cause.BEGUN)
        self._guard.observer.holds(files[0], os.fstat(self._handle.fd))
        self._guard.checks.begun[files[0]] = self._removed
        self._begin_stage(b"", suspicion)

    def truncate_at_open(self, files: list[File]) -> None:
        if files[0].version.size:
            return super().truncate_at_open(files)
        return self._begin_through(files)

    def _begin_through(self, files: list[File]) -> None:
        appends, seen, fd = self._appends, self._seen, self._handle.readable_fd
        if fd is None:
            raise PermissionError(errno.EACCES, "a file that may not be read cannot be checked")
        self.files, self._base, self._passes = files, files[0].version, False
        self._begin_stage(read_to_check(fd) or b"", None)
        self._appends, self._seen = appends, seen

    def _prepare(self, offset: int | None, data: bytes | None, end: int) -> None:
        if self.stage and self.is_update() and self._node.staged is None:  # It has to read what it has written.
            self._node.staged = self
        super()._prepare(offset, data, end)
        self._is_invalid = False

    def write(self, offset: int | None, data: bytes) -> int:
        if offset is None and self.stage is None:
            self._prepare(offset, data, 0)  # The end is that of the stage.
        return super().write(offset, data)

    # Pauses

    def flush(self) -> None:
        self._raise_due()
        self._wait_to_undo()
        if self.stage and self._written and not self._is_invalid and not self._was_cut_short():
            if not is_last_flush(self._agent, self._node):
                return
            if self._objection(bytes(self.stage.data)) and is_held_elsewhere(self._node):
                return
        try:
            if not self._is_invalid:
                super().flush()
        except Refused as refused:
            if self._is_invalid and self._undo_beginning():
                self._due = refused
                raise retry.Retry(lambda _: self._guard.kernel.fresh()) from None
            raise
        if self._is_invalid:
            self._undo_beginning()
            raise Refused(errno.EINVAL)

    def _raise_due(self) -> None:
        due, self._due = self._due, None
        if due:
            raise due

    def sync(self) -> None:
        if self._is_invalid:
            raise Refused(errno.EINVAL)
        super().sync()

    def finish(self) -> None:
        """A mapping may have written since the last flush, or the file was only emptied."""
        self._wait_to_undo()
        self._is_closed = True
        if self.stage and not (self._error or self._refused_at_flush or self._is_invalid):
            self._commit(CommitPoint.FLUSH)

    def release(self) -> None:
        if self.stage and (self._is_invalid or self._guard.staged[self]):
            self._abandon(errno.EINVAL)
        try:
            super().release()
        finally:
            if self.files and not any(one.save and one.save is not self for one in self._node.handles):
                self._undo_beginning()
                self._guard.checks.begun.pop(self.files[0], None)

    def overdue(self) -> None:
        if not self.is_update():
            self._hide()

    def stream(self) -> None:
        """Programs that update a file in turns keep it open, so what one has written may be whole."""
        if self.is_update() or self._is_closed:
            self.give_way()
        else:
            self._hide()

    def give_way(self) -> None:
        if self.stage and self._written and not self._is_invalid and not self._objection(bytes(self.stage.data)):
            with contextlib.suppress(Refused):  # The handle hears of it at its next call.
                self._commit(CommitPoint.SYNC)
            self._end_stage()
        self._hide()

    def _hide(self) -> None:
        if self._node.staged is self:
            self._node.staged = None
            self._guard.kernel.drop_content(self._node)

    def _end_stage(self) -> None:
        shown = self._node.staged
        if self.stage and shown is not self:
            self._guard.kernel.drop_content(self._node)
        super()._end_stage()
        self._node.staged = None if shown is self else shown

    # The verdict

    def _objection(self, data: bytes) -> tuple[File, str] | None:
        """Each hard link may have a schema of its own."""
        for file in self._guard.files(self._node):
            if objection := self._guard.checks.objection(file.path, data):
                return file, objection
        return None

    def _land(self, stage: Stage, data: bytes, pause: CommitPoint, status: os.stat_result, old: bytes | None) -> None:
        found = (self.files[0], TOO_BIG) if pause is CommitPoint.OVERFLOW else self._objection(data)
        if found is None:
            super()._land(stage, data, pause, status, old)
            self._guard.checks.begun.pop(self.files[0], None)
            return
        refused = self._guard.checks.refusal(self._agent, *found, data, Act.APPEND if self._appends else Act.OVERWRITE)
        self._is_invalid = True
        self._hide()
        if pause is CommitPoint.OVERFLOW:
            self._abandon(errno.EINVAL)
        raise refused

    def _wait_to_undo(self) -> None:
        """`_undo_beginning` follows a refusal or a release, when it is too late to raise `Retry`."""
        if self.files and self.files[0] in self._guard.checks.begun:
            self._guard.barrier.wait_for_file(self.files[0].path)

    def _undo_beginning(self) -> bool:
        """A file that was made for this save goes again, and one that the save had taken away comes back."""
        guard, file = self._guard, self.files[0]
        if file not in guard.checks.begun or file.path not in self._node.paths():
            return False
        removed = guard.checks.begun.pop(file)
        guard.observer.look_at_path(file, Care.IF_RECENT)
        if file.version.size or not file.version.digest:
            return False
        if removed and (sides := guard.checks.sides(file, removed)):
            self._made = file.version
            return self._put_back(sides)
        change = Change(file, NOTHING, Cause.PUT_BACK)
        guard.committer.commit(self._agent, [change], lambda: guard.backing.unlink(file.path))
        guard.classes.changed(file.path)
        guard.kernel.changed(file.path)
        self._abandon(errno.EINVAL)
        return True


class CheckedMergingSave(CheckedSave, MergingSave):
    """The draft must conform, and so must what it is merged into."""
