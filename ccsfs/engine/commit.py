"""The one commit: the journal first, then the disk, then everything that the daemon remembers of the files."""

import contextlib
import logging
import os
import stat
import time
from collections.abc import Awaitable, Callable, Sequence

import trio
from msgspec import Struct

from ccsfs.base import pacing
from ccsfs.base.retry import Retry
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.classes import Classifier
from ccsfs.workspace.clock import Clock
from ccsfs.workspace.disk_space import DiskSpace
from ccsfs.workspace.foreign_edits import restamp
from ccsfs.workspace.kernel.cache import KernelCache
from ccsfs.workspace.overwrite import write_whole
from coordinator.rules.agents import Agent
from coordinator.rules.bases import Bases
from coordinator.rules.model import ABSENT, Cause, Content, File, Now, Version
from coordinator.state import journal
from coordinator.state.contents import digest_of
from coordinator.state.coordinator import Coordinator
from coordinator.state.journal import Change, Commit
from coordinator.store.interface import Batch, StoreError

log = logging.getLogger(__name__)

Apply = Callable[[], os.stat_result | None]
"""Puts a commit on the disk, or fails and leaves that as it was. It may return the status of the file that it wrote."""


class Committer(Struct, eq=False):
    _coordinator: Coordinator
    _clock: Clock
    _space: DiskSpace
    _backing: Backing
    _classes: Classifier
    _kernel: KernelCache
    _has_store_failed: bool = False
    _is_applying: bool = False  # A commit of `commit_in_slices`.

    def commit(self, agent: Agent, changes: list[Change], apply: Apply, files: Sequence[File] = ()) -> None:
        """Makes the changes as one. `files` are all that the inode is known as, where some of them do not change."""
        commit = journal.prepare(agent, changes, self._clock.now())
        sequence = self._journal(commit)
        try:
            status = apply()
        except (Exception, Retry) as problem:
            raise self._withdraw(sequence, problem) from problem.__cause__
        self._accept(commit, sequence, status, files)

    async def commit_in_slices(
        self, agent: Agent, changes: list[Change], apply: Callable[[], Awaitable[None]], is_alone: bool
    ) -> int | None:
        """Like `commit`, while other commits go on. The caller keeps those away from these files, and is shielded.

        With `is_alone` it keeps all others waiting until `apply` is called, and the journal is written in a thread.
        """
        commit, sequence = Commit(agent, self._clock.now(), changes, []), None
        self._is_applying = True
        try:
            if is_alone and changes:
                sequence = await self._journal_in_slices(commit)
            else:
                sequence = self._journal(commit := journal.prepare(agent, changes, commit.now))
            await apply()
        except (Exception, Retry) as problem:
            failure = self._withdraw(sequence, problem)
            self._mark_applied()  # For the saves that were acknowledged meanwhile.
            raise failure from problem.__cause__
        finally:
            self._is_applying = False
        self._mark_applied()
        async for places in pacing.slices(range(len(changes))):
            part = commit._replace(
                changes=[changes[at] for at in places], versions=[commit.versions[at] for at in places]
            )
            self._coordinator.accept_part(part, sequence is not None)
            self._note_changed(part)
        self._coordinator.announce(commit)
        return sequence

    async def _journal_in_slices(self, commit: Commit) -> int:
        """Adds the versions to the commit."""
        coordinator, batch = self._coordinator, Batch()
        coordinator.secrets.follow(commit, coordinator.commits)
        async for changes in pacing.slices(commit.changes):
            part = journal.prepare(commit.agent, list(changes), commit.now)
            commit.versions.extend(part.versions)
            batch.entries += coordinator.journal_ahead(part)
        with coordinator.store.lent():
            return await trio.to_thread.run_sync(coordinator.store.write, batch)

    def record(
        self,
        agent: Agent,
        changes: list[Change],
        status: os.stat_result | None = None,
        files: Sequence[File] = (),
        now: Now | None = None,
    ) -> None:
        """Commits what is on the disk already. If the store fails, the next change to the file journals this too."""
        commit = journal.prepare(agent, changes, now or self._clock.now())
        try:
            sequence = self._journal(commit)
        except StoreError as problem:
            log.error("a change is not journaled yet: %s", problem)
            sequence = None
        self._accept(commit, sequence, status, files)

    def record_foreign(self, change: Change, now: Now) -> None:
        self.record(self._coordinator.agents.foreign, [change], now=now)

    def put_back(
        self, agent: Agent, files: list[File], version: Version, bases: Bases | None = None, fd: int | None = None
    ) -> bool:
        """Restores a version that the first steps of a refused save have removed, if its content is kept.

        It goes into the open file, or else into a new one.
        """
        backing, replaced = self._backing, files[0].version
        data = bases.present if bases else self._coordinator.contents.get(version.digest)
        if not data:
            return False

        def apply() -> os.stat_result:
            if fd is not None:
                backing.will_change(fd)
                return write_whole(fd, data, version.mode)
            flags, mode = os.O_WRONLY | os.O_CREAT | os.O_EXCL, stat.S_IMODE(version.mode)
            return backing.using(files[0].path, lambda new: write_whole(new, data, version.mode), flags, mode)

        content, heir = version.content(data), agent.heir()
        self.commit(agent, [Change(file, content, Cause.PUT_BACK, False, version.authors) for file in files], apply)
        if heir:
            for file in files:
                self._coordinator.views.put_back(heir, file, replaced, bases.digests if bases else (), time.time())
        return True

    def check_store(self, agent: Agent, file: File) -> None:
        """After a failure, rehearses a commit, so that a save can be turned down before its bytes arrive."""
        if self._has_store_failed:
            now = self._clock.now()
            data = repr(now).encode()
            change = Change(file, Content(digest_of(data), len(data), file.version.mode, data), Cause.WRITE)
            self._coordinator.store.withdraw(self._coordinator.journal(journal.prepare(agent, [change], now)))
            self._has_store_failed = False

    def _journal(self, commit: Commit) -> int | None:
        if not any(change.is_durable() for change in commit.changes):
            return None
        try:
            return self._coordinator.journal(commit)
        except StoreError as problem:
            self._has_store_failed = True
            # Removing something is how a person gets out of a full disk.
            if all(change.cause is Cause.REMOVE for change in commit.changes) and self._space.drop_ballast(problem):
                return self._coordinator.journal(commit)
            raise

    def _withdraw(self, sequence: int | None, problem: Exception | Retry) -> Exception:
        """Returns the error to raise. To run the request again would repeat what the commit has done so far."""
        if sequence is not None:
            self._coordinator.store.withdraw(sequence)
        return RuntimeError("a commit that had begun asked for a retry") if isinstance(problem, Retry) else problem

    def _accept(
        self, commit: Commit, sequence: int | None, status: os.stat_result | None = None, files: Sequence[File] = ()
    ) -> None:
        self._coordinator.accept(commit, sequence is not None)
        if sequence is not None and not self._is_applying:
            self._mark_applied()
        self._note_changed(commit, status, files)

    def _note_changed(self, commit: Commit, status: os.stat_result | None = None, files: Sequence[File] = ()) -> None:
        for file in files or [change.file for change in commit.changes]:
            self._classes.changed(file.path.removesuffix(b"/"))
            if status and file.version.digest != ABSENT:
                restamp(file, status)
        for change in commit.changes:
            if change.cause is Cause.PUT_BACK:  # No request has told the kernel of it.
                self._kernel.changed(change.file.path)

    def _mark_applied(self) -> None:
        with contextlib.suppress(OSError):  # Without the mark, the next mount compares the disk itself.
            self._coordinator.store.mark_applied()
