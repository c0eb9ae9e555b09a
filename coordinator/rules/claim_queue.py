"""Who waits for whom among those that have asked for a claim.

1. A waiter waits for each held claim of another that it overlaps, and so for whatever that one's holder waits for.
2. If that leads back to itself, the newest waiter on the cycle is refused.
3. It also waits for each earlier waiter that it overlaps, unless that one is waiting for it: a holder may add to its
   claim ahead of those who wait for it anyway.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from coordinator.rules.claim import Claim, Who


class Obstacles(NamedTuple):
    held: list[Claim]
    waiters: set[Claim]


def held_against(wanted: Claim, who: Who, held: Iterable[Claim]) -> list[Claim]:
    return [claim for claim in held if not claim.holder.includes(who) and claim.excludes(wanted)]


def obstacles_of(queue: Mapping[Claim, Who], held: Sequence[Claim]) -> tuple[dict[Claim, Obstacles], Claim | None]:
    """What each waiter waits for, and the one to refuse if there is a cycle."""
    waits: dict[Claim, Obstacles] = {}
    owners = {claim: {waiter for waiter, who in queue.items() if claim.holder.includes(who)} for claim in held}
    for waiter, who in queue.items():
        claims = held_against(waiter, who, held)
        waits[waiter] = Obstacles(claims, set().union(*(owners[claim] for claim in claims)))
    awaited = set().union(*(obstacles.waiters for obstacles in waits.values()))
    for waiter in reversed(waits):
        if waiter in awaited and waiter in _waiting_for(waiter, waits):
            return waits, waiter
    earlier: list[Claim] = []
    for waiter, who in queue.items():
        behind = _waiting_for(waiter, waits) if waiter in awaited else set()
        others = (other for other in earlier if other not in behind and not other.holder.includes(who))
        waits[waiter].waiters.update(other for other in others if other.excludes(waiter))
        earlier.append(waiter)
    return waits, None


def _waiting_for(waiter: Claim, waits: Mapping[Claim, Obstacles]) -> set[Claim]:
    """All who wait for it, however indirectly."""
    found: set[Claim] = set()
    newest = {waiter}
    while newest := {one for one, its in waits.items() if one not in found and not its.waiters.isdisjoint(newest)}:
        found |= newest
    return found
