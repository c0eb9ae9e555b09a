"""Scopes: what an agent may read and change, whatever it has seen and whether or not it is forced.

An agent is bound by its own name and by every name that it was started under, and each of those must allow a change.
For one name with a scope, the first line that fits decides:

    hidden from it, as a read is too                            refused
    the settings, or a schema that they name                    refused
    the scope covers the path                                   allowed
    a file that a tool makes in the course of allowed work      allowed
    anything else                                               refused
"""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple, Protocol

from coordinator.rules.agents import Agent


class Scope(Protocol):
    @property
    def hides(self) -> Sequence[str]: ...

    def conceals(self, path: bytes) -> bool: ...

    def covers(self, path: bytes) -> bool: ...


class Facts(Protocol):
    """What the workspace knows of a path. It is asked only where the answer decides."""

    def names_of(self, path: bytes) -> Sequence[bytes]:
        """The path, and that of which it is a copy."""

    def governs(self, path: bytes) -> bool: ...

    def is_incidental(self, path: bytes, name: str) -> bool: ...


class Ground(StrEnum):
    HIDDEN = "hidden"
    GOVERNS = "governs"
    OUTSIDE = "outside"


class Breach(NamedTuple):
    name: str
    ground: Ground


def names_of(agent: Agent) -> list[str]:
    """Its own first."""
    return [*filter(None, [agent.name]), *sorted(agent.outer_names - {agent.name})]


def hidden_from(agent: Agent, paths: Sequence[bytes], scopes: Mapping[str, Scope]) -> str | None:
    """The first of its names from which one of a file's paths is hidden."""
    return next((name for name in names_of(agent) if name in scopes and any(map(scopes[name].conceals, paths))), None)


def judge(agent: Agent, path: bytes, scopes: Mapping[str, Scope], facts: Facts) -> Breach | None:
    if name := hidden_from(agent, facts.names_of(path), scopes):
        return Breach(name, Ground.HIDDEN)
    names = [name for name in names_of(agent) if name in scopes]
    if names and facts.governs(path):
        return Breach(names[0], Ground.GOVERNS)
    for name in names:
        if not scopes[name].covers(path) and not facts.is_incidental(path, name):
            return Breach(name, Ground.OUTSIDE)
    return None
