"""Before an overwrite in place, a file that is too large for the store is copied to the trash.

So it is before any other write, if the trash holds that very file for another of its hard links.
"""

import math
import os
import time

from msgspec import Struct

from ccsfs.base import retry
from ccsfs.engine.check import Judge
from ccsfs.workspace.trash import Trash
from coordinator.rules.model import DISCARDED_SECONDS, KEPT_BYTES, Cause, File, FileClass
from coordinator.rules.proposal import Outcome, Proposal


class LargeOverwrites(Struct, eq=False):
    _judge: Judge
    _trash: Trash

    def keep_old(self, proposal: Proposal, files: list[File], status: os.stat_result) -> None:
        """Raises `Retry` for the copy. A refusal does not wait for one."""
        if not self._wants_copy(files[0], status):
            return
        if (verdict := self._judge.verdict(proposal)).outcome is Outcome.REFUSE:
            raise self._judge.refuse(proposal, verdict)
        self._copy(files)

    def keep_linked(self, files: list[File], status: os.stat_result) -> None:
        """Before an append, or an update in place. Raises `Retry` for the copy."""
        if self._trash.find(files[0].version.digest) and self._wants_copy(files[0], status):
            self._copy(files)

    def _wants_copy(self, file: File, status: os.stat_result) -> bool:
        is_large = file.version.size > KEPT_BYTES and file.kind is FileClass.GUARDED
        return is_large and self._trash.wants_copy(file.version.digest, status)

    def _copy(self, files: list[File]) -> None:
        version = files[0].version
        # A loop of overwrites must push out neither removed files nor the version that it began with.
        is_recent = version.cause is not Cause.FOUND and time.time() - version.time < DISCARDED_SECONDS
        paths, seconds = [file.path for file in files], DISCARDED_SECONDS if is_recent else math.inf
        retry.answer(("kept", files[0]), lambda: self._trash.keep_copy(paths, version.digest, seconds))
