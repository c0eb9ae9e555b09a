"""The merge of a draft with the present version: by itself under `on_stale = "merge"`, or on request."""

import errno
import time
from collections.abc import Sequence
from typing import NamedTuple, Self

from ccsfs.base import retry
from ccsfs.base.pacing import in_thread
from ccsfs.engine.core import Guard
from ccsfs.engine.refusals import Draft, Refused
from ccsfs.engine.suspicion import Suspicion
from coordinator.rules.agents import Agent
from coordinator.rules.model import KEPT_BYTES, Act, Cause, Content, Extent, File, FileClass, OnStale, Reason
from coordinator.rules.staleness import Doubt
from coordinator.state import drafts
from coordinator.state.contents import digest_of
from coordinator.state.journal import Change
from coordinator.text import merging, syntax


class Outcome(NamedTuple):
    """The merged bytes, or a clause that says why there are none."""

    data: bytes | None
    obstacle: str = ""
    conflicts: tuple[merging.Conflict, ...] = ()


def attempt(path: bytes, draft: bytes, extent: Extent, bases: Sequence[bytes], present: bytes) -> Outcome:
    """Pure, and slow on big files."""
    base = drafts.nearest(draft, bases)
    if extent is not Extent.WHOLE and not (extent is Extent.START and drafts.reaches_end(draft, base)):
        return Outcome(None, "it may be only a part of the save")
    if draft == present:
        # Two workers that both add one to a counter agree.
        return Outcome(None, "the other writer made the very same edit")
    data, conflicts = merging.merge(base, draft, present)
    if conflicts:
        return Outcome(None, f"the edits touch at line {conflicts[0].theirs.line}", conflicts)
    if data is None:
        return Outcome(None, "the two are not text in one encoding")
    if len(data) > KEPT_BYTES:
        return Outcome(None, "the result would be too big to keep")
    breakage = syntax.breakage(path, present, data)
    return Outcome(None, breakage) if breakage else Outcome(data)


class Merger:
    """For one save that is stale, or that may turn out to be an old buffer."""

    def __init__(self, guard: Guard, agent: Agent, file: File, reason: Reason, sides: Suspicion) -> None:
        self._guard = guard
        self._agent = agent
        self._file = file
        self.reason = reason
        self.sides = sides
        self._is_invalid = False

    @classmethod
    def of_stale(cls, guard: Guard, agent: Agent, file: File) -> Self | None:
        """None unless the rules find the writer stale, and its save could be merged."""
        if not merges(guard, file) or guard.objection(agent, file, Act.OVERWRITE) is not Reason.STALE:
            return None
        bases = drafts.bases(guard.coordinator, agent.heir() or agent, file, time.time())
        return cls._of(guard, agent, file, Reason.STALE, Doubt(file.version, bases))

    @classmethod
    def of_old_buffer(cls, guard: Guard, agent: Agent, file: File, suspicion: Suspicion) -> Self | None:
        if not merges(guard, file):
            return None
        bases = drafts.since_last_merge(guard.coordinator, file, suspicion.older_digests)
        return cls._of(guard, agent, file, Reason.OLD_BUFFER, Doubt(suspicion.version, bases))

    @classmethod
    def _of(cls, guard: Guard, agent: Agent, file: File, reason: Reason, doubt: Doubt) -> Self | None:
        sides = Suspicion.about(doubt, file, guard.coordinator)
        if sides is None or len(sides.older) < len(doubt.older) or doubt.present.binary:
            return None
        return cls(guard, agent, file, reason, sides)

    def merge(self, draft: bytes, may_wait: bool = True) -> Outcome:
        """Raises `Retry`, if it may."""
        path, sides = self._file.path, self.sides

        def work() -> Outcome:
            return attempt(path, draft, Extent.WHOLE, sides.older, sides.present)

        question = "merge", digest_of(draft), sides.version.digest, sides.older_digests
        outcome = retry.answer(question, lambda: in_thread(work)) if may_wait else work()
        objection = self._guard.checks.objection(path, outcome.data) if may_wait and outcome.data is not None else None
        self._is_invalid = objection is not None
        return Outcome(None, f"the result {objection}") if objection else outcome

    def change(self, file: File, content: Content, before: bytes | None) -> Change:
        return Change(file, content, Cause.MERGE, False, self.sides.version.authors, before=before)

    def refuse(self, code: int, data: bytes, extent: Extent, obstacle: str, mode: int | None = None) -> Refused:
        """An editor that puts its backup back after a failed save must not displace the draft of that save."""
        draft = Draft(data, extent, self.sides.older_digests, obstacle, mode) if data != self.sides.present else None
        code = errno.EINVAL if self._is_invalid else code
        return self._guard.refusals.refuse(
            self._agent, self._file, Act.OVERWRITE, self.reason, code, draft=draft, against=self.sides.version
        )

    def landed(self, data: bytes, files: list[File], tells: bool = True) -> None:
        """Tells the writer, whose view becomes its own bytes: the base of its next save."""
        guard, agent, sides = self._guard, self._agent, self.sides
        draft = Draft(data, Extent.WHOLE, sides.older_digests)
        guard.refusals.note_merge(agent, self._file, draft, sides.version, tells)
        # Bytes that added nothing may be a backup's, and say nothing of the buffer.
        added_nothing = self.reason is Reason.STALE and self._file.version.digest == sides.version.digest
        self.set_view(sides.older_digests[-1] if added_nothing else digest_of(data), files)

    def set_view(self, digest: bytes, files: list[File]) -> None:
        for file in files:
            self._guard.coordinator.views.merged(self._agent, file, digest, time.time())


def merges(guard: Guard, file: File) -> bool:
    return file.kind is FileClass.GUARDED and guard.on_stale(file) is OnStale.MERGE
