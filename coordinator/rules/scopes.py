"""Write scopes: what an agent may change, whatever it has seen and whether or not it is forced.

An agent is bound by its own name and by every name that it was started under, and each of those must allow a change.
For one name with a scope, the first line that fits decides:

    the settings, or a schema that they name                    refused
    the scope covers the path                                   allowed
    a file that a tool makes in the course of allowed work      allowed
    anything else                                               refused
"""

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple, Protocol

from coordinator.rules.agents import Agent


class Scope(Protocol):
    def covers(self, path: bytes) -> bool: ...


class Facts(Protocol):
    """What the workspace knows of a path. It is asked only where the answer decides."""

    def governs(self, path: bytes) -> bool: ...

    def is_incidental(self, path: bytes, name: str) -> bool: ...


class Ground(StrEnum):
    GOVERNS = "governs"
    OUTSIDE = "outside"


class Breach(NamedTuple):
    name: str
    ground: Ground


def names_of(agent: Agent) -> list[str]:
    """Its own first."""
    return [*filter(None, [agent.name]), *sorted(agent.outer_names - {agent.name})]


def judge(agent: Agent, path: bytes, scopes: Mapping[str, Scope], facts: Facts) -> Breach | None:
    names = [name for name in names_of(agent) if name in scopes]
    if names and facts.governs(path):
        return Breach(names[0], Ground.GOVERNS)
    for name in names:
        if not scopes[name].covers(path) and not facts.is_incidental(path, name):
            return Breach(name, Ground.OUTSIDE)
    return None
