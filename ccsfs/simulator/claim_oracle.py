"""The oracle's own account of claims, gates and fences, in which a glob is just the set of its files."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Final, NamedTuple

from ccsfs.simulator.oracle import BY_CLAIM, OPEN, PASSES, Expectation, require

EARLY_AFTER_RESTART: Final = 0.1
"""Of a lease's length."""


class Lock(NamedTuple):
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


class ClaimOracle:
    def __init__(self, globs: Mapping[str, frozenset[str]]) -> None:
        self._globs = globs
        self.held: dict[int, tuple[Lock, Lease]] = {}
        self.waiting: dict[str, Lock] = {}  # Oldest first.
        self.fences: list[Fence] = []
        self.epoch = 0
        self.lapses = 0

    def audit(self, listed: Mapping[int, Lock], now: float) -> None:
        """Compares the daemon's list, by epoch, with this one. Grants are the daemon's to make, within the rules."""
        arrivals = {epoch: lock for epoch, lock in listed.items() if epoch not in self.held}
        for epoch, (lock, lease) in list(self.held.items()):
            left = float("inf") if lock.ttl is None else lease.renewed + lock.ttl - now
            if epoch in listed:
                require(left > -1e-6, "StalledClaimIsReclaimed", f"{lock} has outlived its lease")
                continue
            del self.held[epoch]
            if left <= lease.slack + 1e-6:
                self.fences.append(Fence(lock.actor, self._globs[lock.glob]))
                self.lapses += 1
            else:
                is_renewed = any(one[:2] == lock[:2] for one in arrivals.values())
                require(is_renewed, "NoEarlyReclaim", f"{lock} is gone, with {left:.2f} s of its lease left")
        for epoch, lock in sorted(arrivals.items()):
            require(epoch > self.epoch, "MonotonicEpoch", f"{lock} has epoch {epoch}, after {self.epoch}")
            require(not self.holders_against(lock), "SingleHolder", f"{lock} overlaps another's")
            self.epoch, self.held[epoch] = epoch, (lock, Lease(now))
            if self.waiting.get(lock.actor) == lock:
                del self.waiting[lock.actor]
            if lock.ttl:
                paths = self._globs[lock.glob]
                self.fences = [one for one in self.fences if one.actor != lock.actor or not one.paths <= paths]
        for lock in self.waiting.values():
            require(self.may_wait(lock), "WaiterIsServed", f"{lock} waits for nobody")

    def holders_against(self, request: Lock) -> set[str]:
        return self._against(request, (lock for lock, _ in self.held.values()))

    def may_wait(self, request: Lock) -> bool:
        return bool(self.holders_against(request) or self._against(request, self.waiting.values()))

    def is_deadlocked(self, actor: str, request: Lock) -> bool:
        """Would `request` wait, through the holders of what it asks for, for `actor`?"""
        reached, newest = set(), self.holders_against(request)
        while newest:
            reached |= newest
            requests = (self.waiting[one] for one in newest if one in self.waiting)
            newest = {holder for one in requests for holder in self.holders_against(one)} - reached
        return actor in reached

    def _against(self, request: Lock, others: Iterable[Lock]) -> set[str]:
        paths = self._globs[request.glob]
        rivals = (one for one in others if one.actor != request.actor and (one.ttl or request.ttl))
        return {one.actor for one in rivals if paths & self._globs[one.glob]}

    def touch(self, actor: str, now: float) -> None:
        for lock, lease in self.held.values():
            if lock.actor == actor:
                lease.renewed, lease.slack = now, 0.0

    def drop(self, actor: str) -> None:
        """It has released all, or has ended."""
        self.held = {epoch: entry for epoch, entry in self.held.items() if entry[0].actor != actor}
        self.fences = [fence for fence in self.fences if fence.actor != actor]

    def break_(self, glob: str) -> None:
        for epoch, (lock, _) in list(self.held.items()):
            if self._globs[glob] & (paths := self._globs[lock.glob]):
                del self.held[epoch]
                if lock.ttl:
                    self.fences.append(Fence(lock.actor, paths))

    def restarted(self) -> None:
        self.waiting.clear()
        for lock, lease in self.held.values():
            lease.slack = (lock.ttl or 0) * EARLY_AFTER_RESTART
        for fence in self.fences:
            fence.is_unsure = fence.is_heeded

    def looked(self, actor: str, path: str, reacquires: bool = False, is_sure: bool = True) -> None:
        """A command's read may not have reached the program that ran it."""
        for fence in self._fences(actor, path):
            if fence.is_told or reacquires:
                fence.is_heeded, fence.is_unsure = True, not is_sure

    def refused(self, actor: str, path: str) -> None:
        for fence in self._fences(actor, path):
            fence.is_told = True

    def of_changing(self, actor: str, path: str) -> Expectation:
        for lock, _ in self.held.values():
            if path in self._globs[lock.glob] and (lock.ttl is None or lock.actor != actor):
                return Expectation("OnlyHolderWrites" if lock.ttl else "GateHolds", reasons=BY_CLAIM)
        return self.of_fences(actor, path)

    def of_fences(self, actor: str, path: str) -> Expectation:
        fences = self._fences(actor, path)
        own = (lock for lock, _ in self.held.values() if lock.actor == actor and lock.ttl)
        if not fences or any(path in self._globs[lock.glob] for lock in own):
            return PASSES
        if not all(fence.is_heeded for fence in fences):
            return Expectation("NoStaleApply", reasons=BY_CLAIM)
        return OPEN if any(fence.is_unsure for fence in fences) else PASSES

    def _fences(self, actor: str, path: str) -> list[Fence]:
        return [fence for fence in self.fences if fence.actor == actor and path in fence.paths]
