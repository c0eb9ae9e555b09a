"""Refusing: keep the bytes, note it, and tell the process why."""

import errno
import logging
import os
import time

import trio

from ccsfs import explain
from ccsfs.linux import stderr
from ccsfs.settings import LiveSettings
from ccsfs.text import printable
from coordinator.agents import SHELLS, Agent
from coordinator.core import Coordinator
from coordinator.model import Act, File, Reason, Version
from coordinator.store import StoreError

log = logging.getLogger(__name__)

_REPEAT_SECONDS = 1.0
_TELL_SECONDS = 0.25


class Refused(OSError):
    def __init__(self, code: int, pid: int = 0, line: str | None = None) -> None:
        super().__init__(code, line or os.strerror(code))
        self.pid = pid
        self.line = line

    async def tell(self) -> None:
        """Call this before the process gets its error, so that the line comes before its own complaint."""
        if self.line:
            with trio.move_on_after(_TELL_SECONDS):
                await trio.to_thread.run_sync(stderr.write_line, self.pid, self.line, abandon_on_cancel=True)


class Refusals:
    def __init__(self, coordinator: Coordinator, settings: LiveSettings) -> None:
        self._coordinator = coordinator
        self._settings = settings
        self._told: set[tuple[Agent, File]] = set()
        self._told_since = 0.0

    def refuse(
        self,
        agent: Agent,
        file: File,
        act: Act,
        reason: Reason,
        code: int,
        *,
        holder: Agent | None = None,
        draft: bytes | None = None,
        against: Version | None = None,
    ) -> Refused:
        """Returns the error to raise. `against` is the version to name, where that is not the present one."""
        now = time.time()
        other = holder.label if holder else against.changed_by if against else ""
        refusal = self._coordinator.refuse(agent, file, act, reason, now, other)
        refusal.version = against or refusal.version
        try:
            self._coordinator.store_refusal(refusal, draft)
        except StoreError as problem:
            log.error("a refusal and its draft are not stored: %s", problem)
        if not self._settings.current.stderr or agent.ended or self._is_repeat(agent, file, now):
            return Refused(code)
        return Refused(code, agent.started.pid, explain.line(refusal, now))

    def fail(self, agent: Agent, file: File, problem: Exception) -> Refused:
        """Returns the error to raise for a save that the rules allow, but a disk or the store does not."""
        if isinstance(problem, OSError | StoreError):
            code, cause = problem.errno or errno.EIO, getattr(problem, "strerror", None) or str(problem)
            log.error("%s was not saved: %s", printable(file.path), cause)
        else:
            code, cause = errno.EIO, "a fault in ccsfs, which its log shows"
            log.error("%s was not saved", printable(file.path), exc_info=problem)
        if not self._settings.current.stderr or agent.ended:
            return Refused(code)
        line = f"ccsfs: {printable(file.path)} was not saved: {printable(cause)}."
        return Refused(code, agent.started.pid, line)

    def _is_repeat(self, agent: Agent, file: File, now: float) -> bool:
        """A tool that tries three ways to save, or a retry loop, hears of it once. A shell's commands each do."""
        if agent.role in SHELLS:
            return False
        if now - self._told_since > _REPEAT_SECONDS:
            self._told, self._told_since = set(), now
        repeat = (agent, file) in self._told
        self._told.add((agent, file))
        return repeat
