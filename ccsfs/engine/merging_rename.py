"""A save by rename under `on_stale = "merge"`: the merged bytes go into the new file just before it takes the name."""

import errno
import os
import stat
from collections.abc import Callable
from typing import TYPE_CHECKING, Self

from ccsfs.engine.commit import overwrite
from ccsfs.engine.core import Guard
from ccsfs.engine.merger import Merger, merges
from ccsfs.engine.suspicion import Suspicion
from ccsfs.workspace.foreign_edits import content_of
from coordinator.rules.agents import Agent
from coordinator.rules.model import Extent

if TYPE_CHECKING:
    from ccsfs.engine.names import Place


class MergingRename:
    def __init__(self, guard: Guard, merger: Merger, source: "Place", target: "Place") -> None:
        """Merges, and raises `Retry` for that."""
        assert source.data and source.status and target.file
        self._guard, self._source, self._file, self._draft = guard, source, target.file, source.data
        self.merger = merger
        self.outcome = merger.merge(source.data)
        self.change = merger.change(
            target.file, content_of(self.outcome.data or b"", source.status.st_mode), target.data
        )
        self.change.other_path = source.path

    @classmethod
    def of(cls, guard: Guard, agent: Agent, source: "Place", target: "Place") -> Self | None:
        """None where the rename is to be judged as any other. The new file must be one that may be rewritten."""
        file, status = target.subject, source.status
        if not (file and merges(guard, file) and source.data and status):
            return None
        if not (stat.S_ISREG(status.st_mode) and status.st_mode & stat.S_IWUSR and status.st_nlink == 1):
            return None
        merger = Merger.of_stale(guard, agent, file)
        suspicion = None if merger else Suspicion.of(agent, file, guard.coordinator)
        if suspicion and suspicion.is_confirmed_by(source.data):
            merger = Merger.of_old_buffer(guard, agent, file, suspicion)
        return cls(guard, merger, source, target) if merger else None

    def refusal(self) -> OSError:
        return self.merger.refuse(
            errno.EAGAIN, self._draft, Extent.WHOLE, self.outcome.obstacle, self.change.content.mode
        )

    def apply(self, rename: Callable[[], None]) -> None:
        draft, merged = self._draft, self.outcome.data or b""

        def fill_and_rename(fd: int) -> None:
            self._guard.backing.will_change(fd)
            overwrite(fd, merged, draft, len(draft))
            try:
                rename()
            except OSError:
                overwrite(fd, draft, merged, len(merged))
                raise

        self._guard.backing.using(self._source.path, fill_and_rename, os.O_RDWR)

    def landed(self) -> None:
        self.merger.landed(self._draft, [self._file])
        if node := self._source.node:
            node.edits += 1
            self._guard.kernel.drop_content(node)
            for handle in node.handles:
                if handle.save:  # Its offsets no longer fit.
                    handle.save.replaced = self._file
