"""Before an overwrite in place, a file that is too large for the store is copied to the trash."""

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
        version = files[0].version
        if version.size <= KEPT_BYTES or files[0].kind is not FileClass.GUARDED:
            return
        if not self._trash.wants_copy(version.digest, status):
            return
        if (verdict := self._judge.verdict(proposal)).outcome is Outcome.REFUSE:
            raise self._judge.refuse(proposal, verdict)
        # A loop of overwrites must push out neither removed files nor the version that it began with.
        is_recent = version.cause is not Cause.FOUND and time.time() - version.time < DISCARDED_SECONDS
        paths, seconds = [file.path for file in files], DISCARDED_SECONDS if is_recent else math.inf
        retry.answer(("kept", files[0]), lambda: self._trash.keep_copy(paths, version.digest, seconds))
