"""Refusing: keep the bytes, note it, and tell the process why."""

import errno
import logging
import os
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import trio

from ccsfs.base import retry
from ccsfs.base.linux import stderr
from ccsfs.base.text import listed, printable
from ccsfs.engine import explain
from ccsfs.protocol import advice
from ccsfs.protocol.encoding import as_text
from ccsfs.workspace.processes import programs
from ccsfs.workspace.settings import LiveSettings
from coordinator.rules.agents import SHELLS, Agent, Role
from coordinator.rules.claim import Holder
from coordinator.rules.model import Act, Cause, Extent, File, Reason, Refusal, Version
from coordinator.rules.proposal import Bar
from coordinator.state import drafts
from coordinator.state.coordinator import Coordinator
from coordinator.state.observe_mode import ObserveMode
from coordinator.store.interface import StoreError

log = logging.getLogger(__name__)

_REPEAT_SECONDS = 1.0
_TELL_SECONDS = 0.25
_ERRNOS = {
    Reason.OUT_OF_SCOPE: errno.EACCES,
    Reason.INVALID: errno.EINVAL,
    Reason.CUT_OFF: errno.EROFS,
    Reason.TOO_BIG: errno.EFBIG,
}


class Draft(NamedTuple):
    """The bytes of a save that had arrived."""

    data: bytes | None
    extent: Extent = Extent.FRAGMENT
    bases: tuple[bytes, ...] | None = None  # Where the writer's view no longer tells them.
    obstacle: str = ""
    mode: int | None = None  # None for a save in place, which keeps the file's.


class Refused(OSError):
    """Nothing has changed. With no reason, it repeats an earlier error, or tells of a failure."""

    def __init__(self, code: int, pid: int = 0, line: str | None = None) -> None:
        super().__init__(code, line or os.strerror(code))
        self.pid = pid
        self.line = line  # For that process's stderr.
        self.reason: Reason | None = None
        self.path = b""
        self.clause = ""  # About the path, where there is no record and the reason alone does not say it.
        self.refusal: Refusal | None = None
        self.bar: Bar | None = None
        self.unseen: dict[bytes, Reason] = {}  # Of a transaction: all that it would replace unseen.

    @classmethod
    def of(cls, path: bytes, reason: Reason, refusal: Refusal | None = None) -> "Refused":
        refused = cls(_ERRNOS.get(reason, errno.EAGAIN))
        refused.path, refused.reason, refused.refusal = path, reason, refusal
        return refused

    def sentence(self) -> str:
        """What happened, and what to do next."""
        if self.refusal:
            return f"{explain.what_happened(self.refusal, time.time())} {explain.next_step(self.refusal)}"
        if self.reason:
            return f"{as_text(self.path)} {self.clause or explain.OBSTACLES[self.reason]}."
        return f"{self.strerror}."

    async def tell(self) -> None:
        """Call this before the process gets its error, so that the line comes before its own complaint."""
        if self.line:
            with trio.move_on_after(_TELL_SECONDS):
                await trio.to_thread.run_sync(_write, self.pid, self.line, abandon_on_cancel=True)


def _tell_before_return(agent: Agent, line: str) -> None:
    told = trio.Event()  # The save stands even if the call that brought it about fails.
    trio.lowlevel.spawn_system_task(_tell, Refused(0, agent.started.pid, line), told)
    retry.after_success(told.wait)


async def _tell(note: Refused, told: trio.Event) -> None:
    try:
        await note.tell()
    except Exception:  # In a system task, it would end the daemon.
        log.exception("a writer was not told of its save")
    told.set()


def _write(pid: int, line: str) -> None:
    line = advice.from_folder(line, advice.standing_in(pid)) if advice.is_in(line) else line
    stderr.write_line(pid, line, programs.SHELLS)


class Refusals:
    def __init__(
        self,
        coordinator: Coordinator,
        settings: LiveSettings,
        observe_mode: ObserveMode,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._time = clock
        self._coordinator = coordinator
        self._settings = settings
        self._observe_mode = observe_mode
        self._told: set[tuple[Agent, bytes, str]] = set()
        self._told_since = 0.0

    def refuse(
        self,
        agent: Agent,
        file: File,
        act: Act,
        reason: Reason,
        *,
        holder: Agent | Holder | None = None,
        draft: Draft | None = None,
        against: Version | None = None,
        detail: str = "",
        missed: Sequence[Version] = (),
        is_rehearsal: bool = False,
    ) -> Refused:
        """Returns the error to raise. `against` is the version to name, where that is not the present one."""
        now = self._time()
        other = (
            holder.label
            if holder
            else listed(one.changed_by for one in missed) or _changed_by(against or file.version, agent)
        )
        if is_rehearsal:
            return Refused.of(
                file.path, reason, Refusal(now, file.path, agent, act, reason, file.version, other=other, detail=detail)
            )
        refusal = self._coordinator.refuse(agent, file, act, reason, now, other)
        refusal.version, refusal.detail = against or refusal.version, detail
        refusal.first_missed = min(missed, key=lambda version: version.number, default=None)
        self._store(refusal, file, draft)
        refused, listener = (
            Refused.of(file.path, reason, refusal),
            _listener(agent) if reason is Reason.INVALID else agent,
        )
        if self._may_tell(listener, bool(detail)) and not self._is_repeat(
            listener, file, refusal.obstacle or detail, now
        ):
            refused.pid, refused.line = listener.started.pid, explain.line(refusal, now)
        return refused

    def note_merge(self, agent: Agent, file: File, draft: Draft, theirs: Version, tells: bool) -> None:
        """Keeps the draft that has just landed merged with `theirs`, and tells its writer before the call returns."""
        now = self._time()
        record = self._coordinator.refuse(agent, file, Act.OVERWRITE, Reason.MERGED, now, _changed_by(theirs, agent))
        record.version, record.merged = theirs, file.version.number
        self._store(record, file, draft)
        if tells and self._may_tell(agent):
            _tell_before_return(agent, explain.line(record, now))

    def remark(self, agent: Agent, line: str) -> None:
        """On a save that has landed."""
        if self._may_tell(listener := _listener(agent), also_when_observing=True):
            _tell_before_return(listener, line)

    def _store(self, refusal: Refusal, file: File, draft: Draft | None) -> None:
        coordinator, writer = self._coordinator, refusal.agent.heir()
        if draft:
            refusal.extent, refusal.obstacle, refusal.mode = draft.extent, draft.obstacle, draft.mode
            if draft.bases is not None:
                refusal.bases = drafts.since_last_merge(coordinator, file, draft.bases)
            elif writer and draft.extent is not Extent.FRAGMENT and refusal.reason is not Reason.PARALLEL:
                refusal.bases = drafts.bases(coordinator, writer, file, refusal.time)
        try:
            coordinator.store_refusal(refusal, draft.data if draft else None)
        except StoreError as problem:
            log.error("a refusal and its draft are not stored: %s", problem)

    def fail(self, agent: Agent, file: File, problem: Exception) -> Refused:
        """Returns the error to raise for a save that the rules allow, but a disk or the store does not."""
        if isinstance(problem, OSError | StoreError):
            code, cause = problem.errno or errno.EIO, getattr(problem, "strerror", None) or str(problem)
            log.error("%s was not saved: %s", printable(file.path), cause)
        else:
            code, cause = errno.EIO, "a fault in ccsfs, which its log shows"
            log.error("%s was not saved", printable(file.path), exc_info=problem)
        if not self._may_tell(agent):
            return Refused(code)
        line = f"ccsfs: {printable(file.path)} was not saved: {printable(cause)}."
        return Refused(code, agent.started.pid, line)

    def _may_tell(self, agent: Agent, also_when_observing: bool = False) -> bool:
        """Claims and the settings refuse under `--observe` too, so they say why."""
        return (
            self._settings.current.stderr and not agent.ended and (also_when_observing or not self._observe_mode.is_on)
        )

    def _is_repeat(self, agent: Agent, file: File, obstacle: str, now: float) -> bool:
        """A tool that tries three ways to save, or a retry loop, hears of it once. A shell's commands each do."""
        if agent.role in SHELLS:
            return False
        if now - self._told_since > _REPEAT_SECONDS:
            self._told, self._told_since = set(), now
        news = agent, file.path, obstacle
        repeat = news in self._told
        self._told.add(news)
        return repeat


def _listener(agent: Agent) -> Agent:
    """A save may end only as its writer does, which has no stderr any more. Then whoever started it is told."""
    while agent.ended or not os.path.lexists(f"/proc/{agent.started.pid}/fd/2"):
        above = agent.launcher or agent.parent
        if above is None or above.role is Role.NAME:
            break
        agent = above
    return agent


def _changed_by(version: Version, agent: Agent) -> str:
    """What a writer lacks of a version that its own save was merged into is the others' part."""
    if version.cause is Cause.MERGE and version.label == agent.label:
        return next((author.label for author in reversed(version.authors) if author.label != agent.label), agent.label)
    return version.changed_by
