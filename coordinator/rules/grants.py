"""The grants of open handles, and who waits for whom.

Readers see one whole version: an open waits for a rewrite to end, and a rewrite waits for open readers. Nobody waits
for its own or an ancestor's handle, nor for one that has been open so long that it is a stream.
"""

from collections.abc import Iterable
from enum import StrEnum
from typing import Final, NamedTuple

from coordinator import tuning
from coordinator.rules.agents import Agent


class Use(StrEnum):
    """What a handle does with its file."""

    READ = "read"  # Also a handle that may write but has not, or whose program locks for itself.
    WILL_APPEND = "will append"
    APPEND = "append"
    WILL_REWRITE = "will rewrite"  # Of an empty file, which may be just a lock: `9> lock`.
    REWRITE = "rewrite"


class Step(StrEnum):
    """The call that asks. All but an open hold kernel locks that another grant's holder may need."""

    OPEN = "open"
    CHANGE = "change"
    UNLINK = "unlink"  # Also a rename onto the file.


EXCLUSIVE: Final = frozenset({Use.APPEND, Use.REWRITE})
_ALONE: Final = frozenset({Use.WILL_REWRITE, Use.REWRITE})


class Grant:
    __slots__ = ("agent", "since", "use")

    def __init__(self, agent: Agent, use: Use, since: float) -> None:
        self.agent = agent
        self.use = use
        self.since = since

    def binds(self, agent: Agent) -> bool:
        """Is its holder someone else to `agent`? A handle outlives its opener in the processes that inherit it."""
        return not agent.runs_under(self.agent)


class Obstacle(NamedTuple):
    grant: Grant
    until: float  # When to stop waiting for it.
    refuses: bool  # Whether the call then fails, or goes ahead.


def compatible(one: Use, other: Use) -> bool:
    return one not in _ALONE and other not in _ALONE


def obstacle(grants: Iterable[Grant], wanted: Grant, step: Step, now: float) -> Obstacle | None:
    """The grant that `wanted`, which arrived at `wanted.since`, has to wait for or be refused by."""
    limit = wanted.since + (tuning.WAIT_SECONDS if step is Step.OPEN else tuning.RELEASE_SECONDS)
    found = None
    for grant in grants:
        if compatible(grant.use, wanted.use) or not grant.binds(wanted.agent):
            continue
        if wanted.use is not Use.READ and grant.use in EXCLUSIVE:
            return Obstacle(grant, limit, True)
        young_until = grant.since + tuning.WAIT_SECONDS
        # A call that waited along with it may just have begun. To go ahead would show a reader half a save.
        until = min(limit + tuning.WAIT_SECONDS * (Use.READ in (wanted.use, grant.use)), young_until)
        if step is Step.OPEN and now < until:
            found = Obstacle(grant, until, False)
        elif step is Step.UNLINK and grant.use is not Use.READ and now < young_until:
            # Its bytes are on the way, and would land in a file that is gone.
            return Obstacle(grant, limit, True)
    return found
