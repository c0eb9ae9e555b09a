"""Before an overwrite in place, a file that is too large for the store is copied to the trash."""

import math
import os
import time
from dataclasses import dataclass

from ccsfs.base import retry
from ccsfs.engine.check import Judge
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.foreign_edits import Inspector
from ccsfs.workspace.trash import Trash
from coordinator.rules.model import DISCARDED_SECONDS, KEPT_BYTES, Cause, File, FileClass
from coordinator.rules.proposal import Outcome, Proposal


@dataclass(eq=False)
class LargeOverwrites:
    _backing: Backing
    _inspector: Inspector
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
        seconds = DISCARDED_SECONDS if is_recent else math.inf
        retry.answer(("kept", files[0]), lambda: self._copy(files, version.digest, status, seconds))

    async def _copy(self, files: list[File], digest: bytes, before: os.stat_result, seconds: float) -> None:
        """The copy takes the place of the trash's hard link, if there is one. That moves the file's stamp."""
        is_linked = before.st_ino in self._trash.links
        await self._trash.keep_copy([file.path for file in files], digest, seconds)
        for file in files if is_linked else ():
            after = self._backing.probe(file.path)
            is_unwritten = after and (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
            if after and is_unwritten and file.version.digest == digest:
                self._inspector.keep_version(file, after)
