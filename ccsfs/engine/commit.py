"""Journal first, then the disk, then the coordinator's memory."""

import bisect
import contextlib
import logging
import os
import stat
from collections.abc import Awaitable, Callable

from ccsfs.workspace.backing import write_all
from ccsfs.workspace.clock import Clock
from ccsfs.workspace.disk_space import DiskSpace
from ccsfs.workspace.sparse import extend, replace_start
from coordinator.rules.agents import Agent
from coordinator.rules.model import Cause, Content, File, Now
from coordinator.state import journal
from coordinator.state.contents import digest_of
from coordinator.state.coordinator import Coordinator
from coordinator.state.journal import Change, Commit
from coordinator.store.interface import StoreError

log = logging.getLogger(__name__)


class Committer:
    def __init__(self, coordinator: Coordinator, clock: Clock, room: DiskSpace) -> None:
        self._coordinator = coordinator
        self._clock = clock
        self._room = room
        self._store_failed = False
        self._is_under_way = False

    def commit(self, agent: Agent, changes: list[Change], apply: Callable[[], object]) -> None:
        """Makes the changes as one. `apply` puts them on the disk, or fails and leaves it as it was."""
        coordinator = self._coordinator
        commit = journal.prepare(agent, changes, self._clock.now())
        sequence = self._journal(commit)
        try:
            apply()
        except Exception:
            if sequence is not None:
                coordinator.store.withdraw(sequence)
            raise
        self._accept(commit, sequence)

    async def commit_slowly(
        self, agent: Agent, changes: list[Change], apply: Callable[[], Awaitable[None]]
    ) -> int | None:
        """Like `commit`, while other commits go on. The caller keeps those away from these files, and is shielded."""
        commit = journal.prepare(agent, changes, self._clock.now())
        sequence = self._journal(commit)
        self._is_under_way = True
        try:
            await apply()
        except Exception:
            if sequence is not None:
                self._coordinator.store.withdraw(sequence)
                self._mark_applied()  # For the saves that were acknowledged meanwhile.
            raise
        finally:
            self._is_under_way = False
        self._accept(commit, sequence)
        return sequence

    def record(self, agent: Agent, changes: list[Change], now: Now | None = None) -> None:
        """Commits what is on the disk already. If the store fails, the next change to the file journals this too."""
        commit = journal.prepare(agent, changes, now or self._clock.now())
        try:
            sequence = self._journal(commit)
        except StoreError as problem:
            log.error("a change is not journaled yet: %s", problem)
            sequence = None
        self._accept(commit, sequence)

    def check_store(self, agent: Agent, file: File) -> None:
        """After a failure, rehearses a commit, so that a save can be turned down before its bytes arrive."""
        if self._store_failed:
            now = self._clock.now()
            data = repr(now).encode()
            change = Change(file, Content(digest_of(data), len(data), file.version.mode, data), Cause.WRITE)
            self._coordinator.store.withdraw(self._coordinator.journal(journal.prepare(agent, [change], now)))
            self._store_failed = False

    def _journal(self, commit: Commit) -> int | None:
        if not any(change.is_durable() for change in commit.changes):
            return None
        try:
            return self._coordinator.journal(commit)
        except StoreError as problem:
            self._store_failed = True
            # Removing something is how a person gets out of a full disk.
            if all(change.cause is Cause.REMOVE for change in commit.changes) and self._room.drop_ballast(problem):
                return self._coordinator.journal(commit)
            raise

    def _accept(self, commit: Commit, sequence: int | None) -> None:
        self._coordinator.accept(commit, sequence is not None)
        if sequence is not None and not self._is_under_way:
            self._mark_applied()

    def _mark_applied(self) -> None:
        with contextlib.suppress(OSError):  # Without the mark, the next mount compares the disk itself.
            self._coordinator.store.mark_applied()


def overwrite(fd: int, data: bytes, old: bytes | None, old_size: int) -> None:
    """Replaces a file's content in its own inode. It grows first, so that a full disk finds the old bytes untouched."""
    try:
        if len(data) > old_size:
            extend(fd, data, old_size)
        if old_size and data:
            replace_start(fd, data, min(old_size, len(data)))
        if len(data) < old_size:
            os.ftruncate(fd, len(data))
    except OSError:
        os.ftruncate(fd, old_size)
        if old:
            write_all(fd, old, 0)
        raise


def write_whole(fd: int, data: bytes, mode: int) -> None:
    """Puts a version back, with its mode, into a file that holds nothing worth keeping."""
    overwrite(fd, data, None, os.fstat(fd).st_size)
    with contextlib.suppress(PermissionError):  # Only its owner may.
        os.fchmod(fd, stat.S_IMODE(mode))


def is_torn(found: bytes, old: bytes, new: bytes) -> bool:
    """Is `found` what `overwrite` leaves when it is cut short?"""
    size = len(old)
    if len(found) < size or not new[size:].startswith(found[size:]):
        return False
    done = bisect.bisect_left(range(size), True, key=lambda at: found[: at + 1] != new[: at + 1])
    return found[done:size] == old[done:]
