"""Recent foreign edits, and work that was replaced unseen, from one mount to the next."""

from typing import Final

import msgspec

from coordinator.rules.agents import Agent, Agents
from coordinator.rules.model import Replacement, Version
from coordinator.state.coordinator import Coordinator
from coordinator.store import records
from coordinator.store.interface import Batch

_FACT: Final = "notices"


class _Version(msgspec.Struct, array_like=True):
    path: bytes
    facts: records.VersionFacts
    label: str
    authors: list[tuple[str, list[str]]]  # Each one's label, and the keys of its lineage.


class _Recents(msgspec.Struct):
    foreign_edits: list[_Version] = []
    replacements: list[tuple[float, str, _Version]] = []


def save(coordinator: Coordinator) -> None:
    recents = _Recents(
        [_stored(file.path, version) for file, version in coordinator.foreign_edits],
        [(one.time, one.by, _stored(one.path, one.version)) for one in coordinator.replacements],
    )
    if recents != _Recents() or coordinator.store.fact(_FACT):
        coordinator.store.write(Batch(facts={_FACT: msgspec.json.encode(recents).decode()}))


def restore(coordinator: Coordinator, since: float) -> None:
    recents, agents = msgspec.json.decode(coordinator.store.fact(_FACT) or "{}", type=_Recents), coordinator.agents
    for one in recents.foreign_edits:
        if (version := _version(one, agents)).time >= since:
            coordinator.foreign_edits.append((coordinator.files.get(one.path), version))
    for time, by, one in recents.replacements:
        if time >= since:
            coordinator.replacements.append(Replacement(time, one.path, _version(one, agents), by))


def _stored(path: bytes, version: Version) -> _Version:
    authors = [(author.label, records.lineage_keys(author)) for author in version.authors]
    return _Version(path, records.facts_of(version), version.label, authors)


def _version(stored: _Version, agents: Agents) -> Version:
    def author(label: str, keys: list[str]) -> Agent:
        agent = agents.author(keys)
        if agent.ended:
            agent.label = label
        return agent

    return Version(*stored.facts, label=stored.label, authors=tuple(author(*one) for one in stored.authors))
