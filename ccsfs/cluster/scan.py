"""Shares what has reached the backing folder without a commit: before the mount, behind it, or in a renamed folder."""

import contextlib
import functools
import stat
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Final

import trio

from ccsfs.base import retry
from ccsfs.base.pacing import Pacer
from ccsfs.cluster import sharing
from ccsfs.cluster.disk import NOT_FROM_ELSEWHERE
from ccsfs.cluster.sharing import VIRTUAL, Sharing
from ccsfs.engine.commit import Committer
from ccsfs.workspace import walk
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.barrier import Barrier
from ccsfs.workspace.foreign_edits import Care, Inspector
from ccsfs.workspace.nodes import Nodes
from ccsfs.workspace.settings import SETTINGS_FILE
from coordinator.rules.agents import Agent
from coordinator.rules.model import ABSENT, KEPT_BYTES, Cause
from coordinator.state.coordinator import Coordinator
from coordinator.state.journal import Change, Commit
from coordinator.store.interface import Batch, Blob, Entry
from coordinator.store.postgres.replica import Replica

_SCANNED_AT: Final = "shared survey"
_QUIET_SECONDS = 0.2
_CLOCK_SLACK_SECONDS = 5.0


@dataclass(eq=False)
class Scan:
    _coordinator: Coordinator
    _replica: Replica
    _backing: Backing
    _nodes: Nodes
    _barrier: Barrier
    _sharing: Sharing
    _inspector: Inspector
    _committer: Committer
    _noticed: set[bytes] = field(default_factory=set)
    _wanted: trio.Event = field(default_factory=trio.Event)
    _held_back: trio.Event = field(default_factory=trio.Event)

    def note_commit(self, commit: Commit) -> None:
        """New settings may share more."""
        if any(change.file.path == SETTINGS_FILE for change in commit.changes):
            self.notice(b"")

    def notice(self, path: bytes) -> None:
        """Something may have happened at that path, or below it."""
        self._noticed.add(path)
        self._wanted.set()

    def hold_back(self, path: bytes) -> None:
        self._sharing.temporary[path] = time.monotonic() + sharing.TEMPORARY_SECONDS
        self._held_back.set()

    async def share_leftovers(self) -> None:
        """Temporary files that have been closed, and neither renamed nor removed."""
        temporary = self._sharing.temporary
        while True:
            if not temporary:
                self._held_back = trio.Event()
                await self._held_back.wait()
            await trio.sleep(sharing.TEMPORARY_SECONDS / 5)
            now = time.monotonic()
            for path, until in list(temporary.items()):
                if (node := self._nodes.find(path)) and node.handles:
                    self.hold_back(path)
                elif until < now:
                    del temporary[path]
                    if self._backing.probe(path):
                        self.notice(path)

    async def run(self) -> None:
        began, since = time.time(), float(self._replica.fact(_SCANNED_AT) or 0)
        self._noticed.clear()
        await self.folder(b"", since - _CLOCK_SLACK_SECONDS)
        self._replica.write_own(Batch(facts={_SCANNED_AT: repr(began)}))
        while True:
            await self._wanted.wait()
            await trio.sleep(_QUIET_SECONDS)
            paths, self._noticed, self._wanted = self._noticed, set(), trio.Event()
            for path in sorted(paths):
                if not path or path + b"/" in self._replica.paths or self._backing.is_folder(path):
                    await self.folder(path)
                if path:
                    await self._visit_if_shared(path)

    async def candidates(self, folder: bytes = b"", is_thorough: bool = False) -> list[bytes]:
        """What the disk has there that is to be shared. A folder comes with its slash, and before what is in it.

        Only a thorough search finds what git tracks in a folder that it ignores.
        """
        found, waiting, pacer = [], [folder], Pacer()
        while waiting:
            at = waiting.pop()
            if at != b"" and await retry.run(functools.partial(self._sharing.shares, at + b"/")):
                found.append(at + b"/")
            elif at and (at.rpartition(b"/")[2] == b".git" or not (is_thorough or self._sharing.may_share_anywhere())):
                continue
            for path, is_folder in self._listing(at):
                if is_folder:
                    waiting.append(path)
                elif await retry.run(functools.partial(self._is_candidate, path)):
                    found.append(path)
                await pacer.yield_if_due()
        return found

    def _listing(self, folder: bytes) -> Iterator[tuple[bytes, bool]]:
        return (one for one in walk.below(self._backing, folder, folder.__eq__) if one[0] != VIRTUAL[:-1])

    def _is_candidate(self, path: bytes) -> bool:
        if path in self._replica.paths:
            return self._sharing.shares(path)
        status = self._backing.probe(path) if self._sharing.shares_file(path) else None
        return status is not None and (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode))

    async def folder(self, folder: bytes, since: float = 0.0) -> None:
        """A shared file that has not been touched `since` then is not read."""
        replica, pacer = self._replica, Pacer()
        present = await self.candidates(folder) if self._backing.is_folder(folder) else []
        known = replica.paths_in(folder) if folder else [one for one in replica.paths if not one.startswith(VIRTUAL)]
        for path in *sorted(set(known).difference(present), reverse=True), *present:
            status = self._backing.probe(path.removesuffix(b"/")) if since and path in replica.paths else None
            if status is None or status.st_ctime >= since:
                await self._visit_if_shared(path)
            await pacer.yield_if_due()

    async def _visit_if_shared(self, path: bytes) -> None:
        def visit() -> None:
            if not path.startswith(VIRTUAL) and (path in self._replica.paths or self._is_wanted(path)):
                self.visit(path)

        with contextlib.suppress(PermissionError):  # It is shared once it can be read.
            await retry.run(visit)

    def _is_wanted(self, path: bytes) -> bool:
        return self._sharing.shares(path) if path.endswith(b"/") else self._is_candidate(path)

    def visit(self, path: bytes, is_member: bool = True, agent: Agent | None = None) -> None:
        """Brings the path's version, and its mode, into the journal. May raise `Retry`."""
        replica, data = self._replica, None
        self._barrier.wait_for_file(path)
        if path.endswith(b"/"):
            if is_member and path not in replica.paths and (last := replica.latest(path)) and not last.digest:
                return  # Another host has removed it, and it holds only files that stay here.
            file = self._inspector.look_at_folder(path)
        else:
            if (found := self._inspector.file(path, reading=True)) is None or found in self._inspector.unsettled:
                return
            file, (status, data) = found, self._inspector.look_at_path(found, Care.ALWAYS)
            if status and file.version.digest:
                file.version.mode = status.st_mode
        version = file.version
        if version.size > KEPT_BYTES and path not in replica.paths:
            return self._sharing.note_too_big(path)
        batch = Batch(blobs=[Blob(version.digest, None, data)] if data is not None else [])
        last = replica.latest(path) if version.journaled and version.digest and is_member else None
        if last and path in replica.paths and (last.mode ^ version.mode) & ~NOT_FROM_ELSEWHERE:
            change = Change(file, version.content(), Cause.MODE, False, version.authors)
            return self._committer.record(agent or self._coordinator.agents.foreign, [change])
        if version.journaled and is_member:
            if (version.digest != ABSENT) == (path in replica.paths) or not self._sharing.shares(path):
                return
            self._coordinator.found(file, version.content(), version.time)
            version = file.version
        if not version.journaled:
            entry = Entry(
                path, version.number, 0, Cause.FOUND.value, version.digest, version.size, version.mode, version.time
            )
            batch.entries.append(entry)
        replica.write(batch)
        version.journaled, version.kept = True, data is not None
        with contextlib.suppress(OSError):  # Without the mark, the next mount compares the disk itself.
            if not self._barrier.paths:
                replica.mark_applied()
