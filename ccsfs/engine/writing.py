"""A handle's commits, and the writes that go straight to the disk and are committed after the fact."""

import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Final

from ccsfs.engine.core import Guard
from ccsfs.workspace.foreign_edits import read_content
from coordinator.rules.agents import SHELLS, Agent
from coordinator.rules.grants import Grant
from coordinator.rules.model import KEPT_BYTES, UNKNOWN, Cause, Content, File, FileClass, Version
from coordinator.state.journal import Change

if TYPE_CHECKING:
    from ccsfs.engine.open_files import Handle

KEPT_DATABASE_BYTES: Final = 1 << 20
"""A larger binary file that is updated in place is journaled without its content."""


class Writing:
    def __init__(self, guard: Guard, handle: "Handle", grant: Grant) -> None:
        self._guard = guard
        self._handle = handle
        self._node = handle.node
        self._grant = grant
        self._agent = grant.agent
        self.files: list[File] = []
        self._base = UNKNOWN  # What the disk held when the changes since the last commit began.
        self._basis: bytes | None = None  # What its writer took the file to hold when the stage began.
        self._made: Version | None = None  # What the next commit amends.
        self._written = False  # Since the last commit.
        self._unsettled = False  # The disk holds changes that are not committed.
        self._only_grew = True
        self._appends = False
        self._seen = True
        self._passes = False
        self._mark = guard.coordinator.trails.mark(grant.agent, self._is_held) if grant.agent.role in SHELLS else None

    def _is_held(self, path: bytes) -> bool:
        node = self._guard.nodes.find(path)
        return bool(node and any(one.grant and one.grant.agent is self._agent for one in node.handles))

    def writer(self) -> Agent:
        return self._agent

    def is_update(self) -> bool:
        """Does the handle read the file too, as programs do that take turns under a lock?"""
        return self._handle.counts_reads

    def is_under_way(self) -> bool:
        return self._unsettled and self._written

    def will_amend(self, version: Version) -> bool:
        return version is self._made

    def _begin_through(self, files: list[File]) -> None:
        self.files, self._base, self._unsettled, self._only_grew = files, files[0].version, True, True
        for file in files:
            self._guard.observer.unsettled[file] = self.settle

    def settle(self) -> None:
        """Commits what was written through."""
        fd, base, files = self._handle.readable_fd, self._base, self.files
        status = os.fstat(self._handle.fd)
        before, guarded = None, files[0].kind is FileClass.GUARDED
        if fd is not None and guarded and self._only_grew and 0 < base.size < status.st_size <= KEPT_BYTES:
            content, before = self._guard.observer.read_growth(fd, status, base)
        else:
            content = read_content(fd, status)
            if content.product or not guarded or (self._passes and content.size > KEPT_DATABASE_BYTES):
                content = content._replace(data=None)
        self._record(content, before)
        self._leave_unsettled()
        for file in files:
            self._guard.observer.holds(file, status)

    def _leave_unsettled(self) -> None:
        if self._unsettled:
            self._unsettled = False
            for file in self.files:
                self._guard.observer.unsettled.pop(file, None)

    def _record(
        self,
        content: Content,
        before: bytes | None,
        apply: Callable[[], None] | None = None,
        cause: Cause | None = None,
    ) -> None:
        guard, agent = self._guard, self._agent
        cause = cause or (Cause.APPEND if self._appends else Cause.WRITE)
        changes = []
        for file in self.files:
            version = file.version
            if (version.digest, version.mode) != (content.digest, content.mode) or version.cause is Cause.BEGUN:
                amends = version is self._made
                carried = version.authors if self._appends or self._passes or not self._seen else ()
                changes.append(Change(file, content, cause, self._seen, carried, amends=amends, before=before))
                changes[-1].basis, changes[-1].mark = self._basis, self._mark
        if apply:
            guard.committer.commit(agent, changes, apply)
        else:
            guard.committer.record(agent, changes)
        if changes:
            self._made = self.files[0].version
        for file in self.files:
            guard.classes.changed(file.path)
            if not changes and self._seen and file.kind is FileClass.GUARDED:
                guard.coordinator.views.wrote(agent, file, file.version, time.time())
        self._base, self._basis = self.files[0].version, None
