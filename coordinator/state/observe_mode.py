"""`mount --observe`: what the rules would have refused, once for each save, and whether it then destroyed a version."""

import contextlib
from collections import deque
from typing import Final

import msgspec

from coordinator import tuning
from coordinator.rules.agents import Agent
from coordinator.rules.model import ABSENT, Act, File, FileClass, Reason, Version
from coordinator.state.coordinator import Coordinator
from coordinator.state.journal import Commit
from coordinator.store.interface import Batch, StoreError

MOST_OBSERVATIONS: Final = 10_000
"""Older ones are only counted."""

REASON: Final = "mount --observe"
_KIND: Final = "observed"
_OPEN_SAVES: Final = 1000


class Observation(msgspec.Struct):
    id: int
    time: float
    path: bytes
    agent: str
    act: Act
    reason: Reason
    version: int  # What stood in the way.
    digest: bytes
    author: str
    destroys: bool = False  # It set out to replace or remove content, which is `lost` unless it wrote the same.
    lost: bool = False
    lost_before: int = 0  # Of those that are no longer kept. Only the oldest has it.


class _Save(msgspec.Struct):
    observation: Observation
    agent: Agent
    at: float


class ObserveMode:
    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator
        stored = coordinator.store.records(_KIND)
        self.observations = deque(msgspec.json.decode(record, type=Observation) for _, record in stored)
        self.is_on = False
        self._saves: dict[File, _Save] = {}
        coordinator.on_folder_move.append(self._follow_folder)

    def begin(self) -> None:
        self.is_on, self._coordinator.overruled_by = True, REASON
        self._coordinator.on_change.append(self._follow_commit)

    def note(self, agent: Agent, file: File, act: Act, reason: Reason, replaced: Version | None, now: float) -> None:
        """One call of a save would have been refused. `replaced` is the version that it sets out to destroy."""
        version, save = replaced or file.version, self._saves.pop(file, None)
        if save is None or not _goes_on(save, agent, file, version, now):
            number = self.observations[-1].id + 1 if self.observations else 1
            facts = version.number, version.digest, version.changed_by
            save = _Save(Observation(number, now, file.path, agent.label, act, reason, *facts), agent, now)
            self.observations.append(save.observation)
        self._saves[file] = save
        if len(self._saves) > _OPEN_SAVES:
            del self._saves[next(iter(self._saves))]
        observation, save.agent, save.at = save.observation, agent, now
        if replaced and replaced.size and replaced.number == observation.version and file.kind is FileClass.GUARDED:
            if not observation.lost:
                observation.agent, observation.reason = agent.label, reason
            observation.act, observation.destroys = act, True
            observation.lost = file.version.digest != observation.digest
        self._store([observation])

    def _follow_commit(self, commit: Commit) -> None:
        """A save that ends with the bytes that were there has lost nothing."""
        for change in commit.changes:
            file = change.file
            if (save := self._saves.get(file)) and save.observation.destroys and file.overruled_for is commit.agent:
                lost = file.version.digest != save.observation.digest
                if lost != save.observation.lost:
                    save.observation.lost = lost
                    self._store([save.observation])

    def _follow_folder(self, source: bytes, target: bytes) -> None:
        """The history goes with the folder, and so must the path to restore."""
        if moved := [one for one in self.observations if one.path.startswith(source + b"/")]:
            for observation in moved:
                observation.path = target + observation.path[len(source) :]
            self._store(moved)

    def _store(self, changed: list[Observation]) -> None:
        batch = Batch()
        while len(self.observations) > MOST_OBSERVATIONS:
            oldest = self.observations.popleft()
            self.observations[0].lost_before = oldest.lost_before + oldest.lost
            batch.records.append((_KIND, _key(oldest), None))
            changed = [*changed, self.observations[0]]
        kept = (one for one in changed if one.id >= self.observations[0].id)
        batch.records += ((_KIND, _key(one), msgspec.json.encode(one)) for one in kept)
        with contextlib.suppress(StoreError):  # No save fails for the sake of the count, which memory still has.
            self._coordinator.store.write(batch)


def _goes_on(save: _Save, agent: Agent, file: File, version: Version, now: float) -> bool:
    """Is this one more call of that save, against the same version or against what its own first steps have left?"""
    observation, is_recent = save.observation, now - save.at < tuning.JUST_REMOVED_SECONDS
    if version.number == observation.version:
        return agent is save.agent or (is_recent and version is not file.version)  # `rm`, then `cp`.
    is_own = version.digest == ABSENT or agent in version.authors[-1:]
    return agent is save.agent and is_recent and is_own and version.number <= observation.version + 2


def _key(observation: Observation) -> bytes:
    return b"%016d" % observation.id
