"""A claim as a plain record, and who counts as its holder."""

from enum import StrEnum
from functools import cached_property
from typing import Final, NamedTuple

import msgspec

from coordinator.rules.agents import Agent
from coordinator.rules.model import NEVER
from coordinator.text.globs import Glob, Globs

RECORD_KIND: Final = "claim"


class Who(NamedTuple):
    name: str | None
    keys: tuple[str, ...]  # Its own, and its running ancestors'.
    is_server: bool = False

    @classmethod
    def of(cls, agent: Agent) -> "Who":
        return cls(agent.name, tuple(one.key for one in agent.lineage()), agent.host is not None)


class Holder(msgspec.Struct, frozen=True):
    """A name, or else a process with its descendants."""

    label: str
    name: str | None
    keys: tuple[str, ...]
    """The agent whose life the claim shares, then each that inherits it in turn."""
    program: str | None = None
    """The program whose long-lived shell is the last of `keys`. That shell acts for it."""
    server: str | None = None
    """The tool server that asked for its host. While it runs, the host's other servers are kept out."""

    def includes(self, who: Who) -> bool:
        if self.name or who.name:
            return self.name == who.name
        if self.server and who.is_server and self.server != who.keys[0]:
            return False
        return self.keys[0] in who.keys or (len(self.keys) == 1 and self.program in who.keys[:1])

    def succeeds(self, earlier: "Holder") -> bool:
        """Does a claim of this one's take the place of that one's on the same glob?"""
        return earlier.keys[-1] in (self.keys[-1], f"@{self.name or ''}")

    def as_who(self) -> Who:
        return Who(self.name, self.keys)


class Kind(StrEnum):
    CLAIM = "claim"
    GATE = "gate"


class State(StrEnum):
    WAITING = "waiting"
    HELD = "held"
    CYCLE = "cycle"  # Refused, since it would have waited for ever.
    RELEASED = "released"
    HANDED_OVER = "handed over"
    LAPSED = "lapsed"
    BROKEN = "broken"
    HOLDER_ENDED = "holder ended"


class Claim(msgspec.Struct, eq=False, dict=True):
    kind: Kind
    globs: tuple[Glob, ...]  # Only ever replaced with the whole record.
    holder: Holder
    reason: str | None = None
    ttl: float | None = None
    state: State = State.WAITING
    epoch: int = 0  # Of its grant. No two claims have the same.
    since: float = 0.0
    renewed: float = 0.0
    ended_at: float | None = None
    ended_by: str | None = None
    raised_to: int = 0  # The epoch of its paths after it was reclaimed.
    fences: bool = False  # It was taken from a holder that may still believe in it.
    told_at: float | None = None  # When that holder was first refused for it.

    @cached_property
    def paths(self) -> Globs:
        return Globs(self.globs)

    @property
    def expires(self) -> float:
        return NEVER if self.ttl is None else self.renewed + self.ttl

    def over(self, globs: tuple[Glob, ...]) -> "Claim":
        return msgspec.structs.replace(self, globs=globs)

    def excludes(self, other: "Claim") -> bool:
        """Gates share their paths with each other."""
        return Kind.CLAIM in (self.kind, other.kind) and self.paths.overlaps(other.paths)
