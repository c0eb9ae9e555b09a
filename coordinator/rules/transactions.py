"""When a transaction may commit. It works on a cut of the workspace, and each use of a path is a precondition:

    read, wrote      the path holds the same content, or is still missing
    listed           the folder holds the same names
    found, missing   the path is the same kind of thing, or still nothing

It commits only if every precondition holds at the moment of the commit. It could then have run whole at that moment, so
transactions are serializable: two cannot each change what the other has read. Content is compared, not version
numbers, so a change that was taken back is no conflict.
"""

from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import NamedTuple


class Use(StrEnum):
    """Of several uses of one path that fail, the first of these is reported."""

    READ = "read"
    WROTE = "wrote"
    LISTED = "listed"
    FOUND = "found"
    MISSING = "missing"
    UNSEEN = "unseen"  # No precondition: it replaced a file unread, and the rules on stale writes refuse that.
    LOST = "lost"  # No precondition: the cut could not show the path.


class Precondition(NamedTuple):
    path: bytes
    use: Use


class State(NamedTuple):
    """What is at a path. Only what the use in question compares has to be filled in."""

    kind: int = 0  # A file, a folder or a symlink, by any numbering in which 0 is nothing.
    digest: bytes = b""
    names: frozenset[bytes] = frozenset()


def holds(use: Use, then: State, now: State) -> bool:
    if use in (Use.READ, Use.WROTE):
        return (then.kind, then.digest) == (now.kind, now.digest)
    if use is Use.LISTED:
        return (then.kind, then.names) == (now.kind, now.names)
    return use in (Use.FOUND, Use.MISSING) and then.kind == now.kind


def conflicts(
    preconditions: Iterable[Precondition], states: Callable[[Precondition], tuple[State, State]]
) -> list[Precondition]:
    """The preconditions that fail, one for each path. `states` gives the path as it is in the cut, and as it is now."""
    return one_for_each_path(one for one in preconditions if not holds(one.use, *states(one)))


def one_for_each_path(preconditions: Iterable[Precondition]) -> list[Precondition]:
    chosen: dict[bytes, Precondition] = {}
    order = list(Use)
    for precondition in preconditions:
        other = chosen.get(precondition.path, precondition)
        chosen[precondition.path] = min(other, precondition, key=lambda one: order.index(one.use))
    return sorted(chosen.values())


class Lease:
    """Lapses for good once it has gone unrenewed for its length, whether or not anybody has noticed."""

    def __init__(self, seconds: float, now: float) -> None:
        self.seconds = seconds
        self.until = now + seconds

    def renew(self, now: float) -> bool:
        if now > self.until:
            return False
        self.until = now + self.seconds
        return True
