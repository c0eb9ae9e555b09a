"""Journal first, then the disk, then the coordinator's memory."""

import bisect
import logging
import os
from collections.abc import Callable

from ccsfs.backing import write_all
from ccsfs.clock import Clock
from coordinator import journal
from coordinator.agents import Agent
from coordinator.core import Coordinator
from coordinator.journal import Change
from coordinator.model import Now
from coordinator.store import StoreError

log = logging.getLogger(__name__)


class Committer:
    def __init__(self, coordinator: Coordinator, clock: Clock) -> None:
        self._coordinator = coordinator
        self._clock = clock

    def commit(self, agent: Agent, changes: list[Change], apply: Callable[[], object] | None = None) -> None:
        """Makes the changes as one. `apply` puts them on the disk, or fails and leaves it as it was."""
        coordinator = self._coordinator
        commit = journal.prepare(agent, changes, self._clock.now())
        durable = any(change.is_durable() for change in changes)
        sequence = coordinator.journal(commit) if durable else None
        if apply:
            try:
                apply()
            except OSError:
                if sequence is not None:
                    coordinator.store.withdraw(sequence)
                raise
        coordinator.accept(commit, durable)
        if durable:
            coordinator.store.mark_applied()

    def record(self, agent: Agent, changes: list[Change], now: Now) -> None:
        """Notes what was found on the disk. Reading must go on even while the store fails."""
        coordinator = self._coordinator
        commit = journal.prepare(agent, changes, now)
        durable = any(change.is_durable() for change in changes)
        if durable:
            try:
                coordinator.journal(commit)
                coordinator.store.mark_applied()
            except StoreError as problem:
                log.error("a foreign edit is not journaled yet: %s", problem)
                durable = False
        coordinator.accept(commit, durable)


def overwrite(fd: int, data: bytes, old: bytes | None, old_size: int) -> None:
    """Replaces a file's content in its own inode. It grows first, so that a full disk finds the old bytes untouched."""
    view = memoryview(data)
    try:
        if len(data) > old_size:
            write_all(fd, view[old_size:], old_size)
        if old_size and data:
            write_all(fd, view[:old_size], 0)
        if len(data) < old_size:
            os.ftruncate(fd, len(data))
    except OSError:
        os.ftruncate(fd, old_size)
        if old:
            write_all(fd, old, 0)
        raise


def is_torn(found: bytes, old: bytes, new: bytes) -> bool:
    """Is `found` what `overwrite` leaves when it is cut short?"""
    size = len(old)
    if len(found) < size or not new[size:].startswith(found[size:]):
        return False
    done = bisect.bisect_left(range(size), True, key=lambda at: found[: at + 1] != new[: at + 1])
    return found[done:size] == old[done:]
