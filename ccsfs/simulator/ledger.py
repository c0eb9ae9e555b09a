"""The oracle's own account of claims, gates and fences, in which a glob is just the set of its files."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Final, NamedTuple

from ccsfs.simulator.oracle import OPEN, PASSES, Expectation, demand

EARLY_AFTER_RESTART: Final = 0.1
"""Of a lease's length."""


class Hold(NamedTuple):
    """A claim or a gate, as `status` lists it."""

    actor: str
    glob: str
    ttl: float | None  # None for a gate.


@dataclass(slots=True)
class Lease:
    renewed: float
    slack: float = 0.0


@dataclass(slots=True)
class Fence:
    actor: str
    paths: frozenset[str]
    is_told: bool = False
    is_heeded: bool = False
    is_unsure: bool = False  # A restart may have taken the read that heeded it.


class Ledger:
    def __init__(self, globs: Mapping[str, frozenset[str]]) -> None:
        self._globs = globs
        self.held: dict[int, tuple[Hold, Lease]] = {}
        self.waiting: dict[str, Hold] = {}  # Oldest first.
        self.fences: list[Fence] = []
        self.epoch = 0
        self.lapses = 0

    def audit(self, listed: Mapping[int, Hold], now: float) -> None:
        """Compares the daemon's list, by epoch, with this one. Grants are the daemon's to make, within the rules."""
        arrivals = {epoch: hold for epoch, hold in listed.items() if epoch not in self.held}
        for epoch, (hold, lease) in list(self.held.items()):
            left = float("inf") if hold.ttl is None else lease.renewed + hold.ttl - now
            if epoch in listed:
                demand(left > -1e-6, "StalledClaimIsReclaimed", f"{hold} has outlived its lease")
                continue
            del self.held[epoch]
            if left <= lease.slack + 1e-6:
                self.fences.append(Fence(hold.actor, self._globs[hold.glob]))
                self.lapses += 1
            else:
                is_renewed = any(one[:2] == hold[:2] for one in arrivals.values())
                demand(is_renewed, "NoEarlyReclaim", f"{hold} is gone, with {left:.2f} s of its lease left")
        for epoch, hold in sorted(arrivals.items()):
            demand(epoch > self.epoch, "MonotonicEpoch", f"{hold} has epoch {epoch}, after {self.epoch}")
            demand(not self.holders_against(hold), "SingleHolder", f"{hold} overlaps another's")
            self.epoch, self.held[epoch] = epoch, (hold, Lease(now))
            if self.waiting.get(hold.actor) == hold:
                del self.waiting[hold.actor]
            if hold.ttl:
                paths = self._globs[hold.glob]
                self.fences = [one for one in self.fences if one.actor != hold.actor or not one.paths <= paths]
        for hold in self.waiting.values():
            demand(self.may_wait(hold), "WaiterIsServed", f"{hold} waits for nobody")

    def holders_against(self, wish: Hold) -> set[str]:
        return self._against(wish, (hold for hold, _ in self.held.values()))

    def may_wait(self, wish: Hold) -> bool:
        return bool(self.holders_against(wish) or self._against(wish, self.waiting.values()))

    def is_deadlocked(self, actor: str, wish: Hold) -> bool:
        """Would `wish` wait, through the holders of what it asks for, for `actor`?"""
        reached, newest = set(), self.holders_against(wish)
        while newest:
            reached |= newest
            wishes = (self.waiting[one] for one in newest if one in self.waiting)
            newest = {holder for one in wishes for holder in self.holders_against(one)} - reached
        return actor in reached

    def _against(self, wish: Hold, others: Iterable[Hold]) -> set[str]:
        paths = self._globs[wish.glob]
        rivals = (one for one in others if one.actor != wish.actor and (one.ttl or wish.ttl))
        return {one.actor for one in rivals if paths & self._globs[one.glob]}

    def touch(self, actor: str, now: float) -> None:
        for hold, lease in self.held.values():
            if hold.actor == actor:
                lease.renewed, lease.slack = now, 0.0

    def drop(self, actor: str) -> None:
        """It has released all, or has ended."""
        self.held = {epoch: entry for epoch, entry in self.held.items() if entry[0].actor != actor}
        self.fences = [fence for fence in self.fences if fence.actor != actor]

    def break_(self, glob: str) -> None:
        for epoch, (hold, _) in list(self.held.items()):
            if self._globs[glob] & (paths := self._globs[hold.glob]):
                del self.held[epoch]
                if hold.ttl:
                    self.fences.append(Fence(hold.actor, paths))

    def restarted(self) -> None:
        self.waiting.clear()
        for hold, lease in self.held.values():
            lease.slack = (hold.ttl or 0) * EARLY_AFTER_RESTART
        for fence in self.fences:
            fence.is_unsure = fence.is_heeded

    def looked(self, actor: str, path: str, reacquires: bool = False) -> None:
        for fence in self._fences(actor, path):
            if fence.is_told or reacquires:
                fence.is_heeded, fence.is_unsure = True, False

    def refused(self, actor: str, path: str) -> None:
        for fence in self._fences(actor, path):
            fence.is_told = True

    def of_changing(self, actor: str, path: str) -> Expectation:
        for hold, _ in self.held.values():
            if path in self._globs[hold.glob] and (hold.ttl is None or hold.actor != actor):
                return Expectation("OnlyHolderWrites" if hold.ttl else "GateHolds")
        return self.of_fences(actor, path)

    def of_fences(self, actor: str, path: str) -> Expectation:
        fences = self._fences(actor, path)
        own = (hold for hold, _ in self.held.values() if hold.actor == actor and hold.ttl)
        if not fences or any(path in self._globs[hold.glob] for hold in own):
            return PASSES
        if not all(fence.is_heeded for fence in fences):
            return Expectation("NoStaleApply")
        return OPEN if any(fence.is_unsure for fence in fences) else PASSES

    def _fences(self, actor: str, path: str) -> list[Fence]:
        return [fence for fence in self.fences if fence.actor == actor and path in fence.paths]
