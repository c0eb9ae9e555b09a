"""This host's commits that the database has neither accepted nor turned down yet, and the waits for them."""

import contextlib
import errno
import time
from collections.abc import Iterable, Iterator

import trio

from ccsfs.cluster.locks import Wakeup
from ccsfs.engine.refusals import Refused
from coordinator.rules.agents import Agent
from coordinator.rules.model import Reason
from coordinator.store.interface import Blob
from coordinator.store.postgres.footprints import Footprint
from coordinator.store.postgres.replica import Replica, Undecided


class PendingCommit:
    """What this daemon keeps in memory of one undecided commit."""

    def __init__(self, tails: dict[bytes, Blob]) -> None:
        self.since = time.monotonic()
        self.agent: Agent | None = None
        self.tails = tails  # Of its appends, by digest.
        self.known = trio.Event()
        self.loss: tuple[Reason, str] | None = None  # Why it was rolled back.
        self.line: str | None = None  # The same for its agent's stderr.

    def error(self, pid: int, code: int) -> Refused:
        """`code` is for a collision. An outage is no reason to read again."""
        assert self.loss
        return Refused({Reason.CUT_OFF: errno.EIO, Reason.TOO_BIG: errno.EFBIG}.get(self.loss[0], code), pid, self.line)


async def first_lost(commits: Iterable[PendingCommit]) -> PendingCommit | None:
    """Waits until all are decided. Returns the first that was rolled back."""
    commits = list(commits)
    for one in commits:
        await one.known.wait()
    return next((one for one in commits if one.loss), None)


class PendingCommits:
    def __init__(self, replica: Replica, wakeup: Wakeup) -> None:
        self._replica = replica
        self._wakeup = wakeup
        self._gatherers: dict[object, tuple[Footprint, list[PendingCommit]]] = {}
        self.by_id = {commit_id: PendingCommit({}) for commit_id in replica.outbox}
        self.added = trio.Event()

    def add(self, one: Undecided, tails: dict[bytes, Blob]) -> PendingCommit:
        new = self.by_id[one.commit.id] = PendingCommit(tails)
        for footprint, gathered in self._gatherers.values():
            if footprint.collides_after(one.footprint):
                gathered.append(new)
        self.added.set()
        self._wakeup.set()
        return new

    def decide(self, commit_id: bytes) -> None:
        if one := self.by_id.pop(commit_id, None):
            one.known.set()

    def undecided(self) -> list[Undecided]:
        return [one for commit_id, one in self._replica.outbox.items() if commit_id in self.by_id]

    def touching(self, paths: Iterable[bytes]) -> list[PendingCommit]:
        """Those that write there. One that has only read there may be lost without harm to what is written."""
        footprint = Footprint.of(paths)
        return [self.by_id[one.commit.id] for one in self.undecided() if footprint.collides_after(one.footprint)]

    @contextlib.contextmanager
    def gathering(self, paths: list[bytes]) -> Iterator[list[PendingCommit]]:
        """The same for a caller that waits between its commit and its look, since a decided commit is forgotten."""
        key = object()
        self._gatherers[key] = Footprint.of(paths), (gathered := self.touching(paths))
        try:
            yield gathered
        finally:
            del self._gatherers[key]
