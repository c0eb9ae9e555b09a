"""Keeps what a derived file held when it was removed, unless a build would make it again."""

import logging
import os
import stat
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Final

from ccsfs.engine.commit import Committer
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.classes import Classifier, is_remade
from ccsfs.workspace.foreign_edits import Care, Inspector
from ccsfs.workspace.processes import Processes
from coordinator.rules.model import ABSENT, KEPT_BYTES, NOTHING, Cause, FileClass
from coordinator.state.files import Files
from coordinator.state.journal import Change
from coordinator.store.interface import StoreError

log = logging.getLogger(__name__)

DAILY_BYTES: Final = 512 << 20
"""Removing a large data set must neither take long nor push the history of guarded files out."""

_DAY_SECONDS: Final = 24 * 3600.0


@dataclass(eq=False)
class Discards:
    _files: Files
    _backing: Backing
    _classes: Classifier
    _processes: Processes
    _inspector: Inspector
    _committer: Committer
    _allowance_bytes: float = DAILY_BYTES
    _reckoned_at: float = field(default_factory=time.monotonic)

    def remove(self, path: bytes, thread: int, apply: Callable[[], None]) -> bool:
        """Returns whether it has called `apply`. The removal never fails for the sake of the history."""
        if self._classes.of(path).kind is not FileClass.DERIVED or is_remade(path):
            return False
        agent, status = self._processes.agent(thread), self._backing.probe(path)
        if agent is None or status is None or not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
            return False
        try:
            file = self._files.get(path)
            file.kind, data = FileClass.DERIVED, None
            if self._affords(status):
                _, data = self._inspector.look_at_path(file, Care.ALWAYS)
            else:
                self._inspector.look(file, None, status, Care.NEVER)
            if file.version.product or file.version.digest == ABSENT:
                return False
            self._committer.commit(agent, [Change(file, NOTHING, Cause.DISCARD, before=data)], apply)
        except StoreError as problem:
            log.error("a derived file is removed without history: %s", problem)
            return False
        self._allowance_bytes -= len(data or b"")
        return True

    def _affords(self, status: os.stat_result) -> bool:
        now = time.monotonic()
        earned = (now - self._reckoned_at) / _DAY_SECONDS * DAILY_BYTES
        self._allowance_bytes, self._reckoned_at = min(DAILY_BYTES, self._allowance_bytes + earned), now
        return status.st_size <= self._allowance_bytes or status.st_size > KEPT_BYTES or stat.S_ISLNK(status.st_mode)
