"""Claims and gates. Events and the time go in; `unsaved` says which records to store before anybody is told.

1. A claim bars every writer but its holder from its paths. A gate bars every writer. Force changes neither.
2. A claim is granted whole, when no other holder's overlaps it and no waiter is ahead of it (see `claim_queue`).
3. It is reclaimed when its holder ends, its lease lapses, or it is broken. Activity renews a lease that has not lapsed.
4. Each grant and each reclaim takes the next epoch.
5. A claim that lapsed or was broken leaves a fence, which bars its former holder whatever the files hold. That ends
   when the holder claims or releases the paths, or has been refused and has read again.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Final

from msgspec.structs import replace

from coordinator import tuning
from coordinator.rules import ages, claim_queue
from coordinator.rules.agents import Agent
from coordinator.rules.claim import Claim, Holder, Kind, State, Who
from coordinator.rules.model import NEVER
from coordinator.text.globs import Glob, Globs

MOST_RECLAIMS: Final = 100
"""Of those that fence nobody."""

_SAVES_PER_LEASE: Final = 10


class Claims:
    def __init__(self, stored: Iterable[Claim] = (), epoch: int = 0) -> None:
        self.epoch = epoch
        self.held: dict[int, Claim] = {}
        self.reclaimed: dict[int, Claim] = {}
        self.fences: dict[int, Claim] = {}
        self.queue: dict[Claim, Who] = {}
        self.elsewhere: set[Claim] = set()  # Waiters that only another host grants or refuses.
        self.obstacles: dict[Claim, claim_queue.Obstacles] = {}  # Of each waiter, and of each that was just refused.
        self.unsaved: dict[int, Claim | None] = {}  # By epoch. None deletes.
        self.newly_fenced: list[Claim] = []  # Their holders' open handles are to be barred for good.
        self._saved_renewals: dict[int, float] = {}
        for claim in sorted(stored, key=lambda claim: claim.raised_to or claim.epoch):
            self._put(claim)
        self.unsaved.clear()

    def advance(self, now: float, is_running: Callable[[str], bool]) -> None:
        """Call this before any other event."""
        epoch, holders = self.epoch, False
        for claim in [*self.held.values(), *self.fences.values()]:
            if claim.state is State.HELD and now >= claim.expires:
                claim = self._reclaim(claim, State.LAPSED, claim.expires)
            if claim.holder.server and not is_running(claim.holder.server):
                claim.holder, holders = replace(claim.holder, server=None), True
                self._put(claim)
            if not is_running(claim.holder.keys[0]):
                self._pass_on(claim, is_running, now)
                holders = True
            elif claim.fences and ages.is_older(claim.ended_at or now, now, tuning.RECLAIM_REMEMBERED_SECONDS):
                self.lift(claim)
        if holders or self.epoch != epoch:
            self.serve(now)

    def would_pass_on(self, key: str) -> list[Claim]:
        """The claims that somebody inherits when this agent ends."""
        claims = (claim for claim in self.held.values() if claim.kind is Kind.CLAIM)
        return [claim for claim in claims if key in claim.holder.keys[:-1]]

    def killed(self, key: str) -> None:
        """An agent that is killed passes nothing on."""
        for claim in self.would_pass_on(key):
            keys = claim.holder.keys
            claim.holder = replace(claim.holder, keys=keys[: keys.index(key) + 1])
            self._put(claim)

    def request(self, wanted: Claim, who: Who, now: float) -> None:
        """Afterwards `wanted.state` tells the outcome. A waiting claim changes by itself, unless it is withdrawn."""
        wanted.since, self.queue[wanted] = now, who
        self.serve(now)

    def withdraw(self, wanted: Claim, now: float) -> None:
        if self.queue.pop(wanted, None):
            self.serve(now)

    def cancel(self, wanted: Claim, now: float) -> None:
        """Withdraws a request, and ends it if its turn has come meanwhile."""
        self.withdraw(wanted, now)
        if wanted.epoch in self.held:
            self.end(wanted, now)

    def release(self, who: Who, globs: Globs | None, now: float, heir: Holder | None = None) -> list[Claim]:
        """Ends its claims on what `globs` cover, or all of them. An `heir` gets them ahead of the queue."""
        if heir and self.would_share(who, globs):
            return []
        ended = []
        for claim, chosen in self._named(who, globs).items():
            ended.append(part := self._cut(claim, chosen))
            part.state, part.ended_at = State.HANDED_OVER if heir else State.RELEASED, now
        if heir:
            for part in ended:
                part.ended_by = heir.label
                self._grant(Claim(Kind.CLAIM, part.globs, heir, part.reason, part.ttl), heir.as_who(), now)
        self.serve(now)
        return ended

    def would_share(self, who: Who, globs: Globs | None) -> Glob | None:
        """A glob that would stay behind and overlap what is handed over. Then nothing is."""
        named = self._named(who, globs)
        leaving = Globs(glob for chosen in named.values() for glob in chosen)
        claims = (claim for claim in self.held.values() if claim.kind is Kind.CLAIM)
        staying = (glob for claim in claims for glob in claim.globs if glob not in named.get(claim, ()))
        return next(filter(leaving.meets, staying), None)

    def give_up(self, who: Who, globs: Globs | None) -> list[Claim]:
        """The holder knows that it has no claim there. Returns those that it had lost."""
        lost = [claim for claim in self._own(self.fences, who) if globs is None or globs.overlaps(claim.paths)]
        for claim in lost:
            self.lift(claim)
        return lost

    def break_(self, globs: Globs, by: str, now: float) -> list[Claim]:
        """Takes away each glob that meets `globs`, whoever holds it, and each such gate as a whole."""
        broken = []
        for claim in list(self.held.values()):
            hit = {glob for glob in claim.globs if globs.meets(glob)}
            if hit and claim.kind is Kind.CLAIM and len(hit) < len(claim.globs):
                part = self._cut(claim, hit)
                part.epoch = self._next_epoch()  # The rest keeps the record.
                broken.append(self._reclaim(part, State.BROKEN, now, by))
            elif hit:
                broken.append(self._reclaim(claim, State.BROKEN, now, by))
        self.serve(now)
        return broken

    def end(self, claim: Claim, now: float) -> None:
        """Releases one claim or gate. If its grant was taken back, its epoch may be another's by now."""
        stored = self.held.get(claim.epoch) or self.reclaimed.get(claim.epoch)
        if stored and (stored.kind, stored.holder.label) == (claim.kind, claim.holder.label):
            self._drop(claim.epoch)
        claim.state, claim.ended_at = State.RELEASED, now
        self.serve(now)

    def touch(self, who: Who, now: float) -> None:
        for claim in self.held.values():
            if claim.ttl and claim.holder.includes(who):
                claim.renewed = max(claim.renewed, now)
                if now - self._saved_renewals[claim.epoch] > claim.ttl / _SAVES_PER_LEASE:
                    self._put(claim)

    def bars(self, who: Who, path: bytes) -> Iterator[Claim]:
        """Each that keeps `who` from changing `path`. A fence does not stand where its holder has a claim anew."""
        is_own = False
        for claim in self.held.values():
            if claim.paths.covers(path):
                if claim.kind is Kind.GATE or not claim.holder.includes(who):
                    yield claim
                is_own = is_own or (claim.kind is Kind.CLAIM and claim.holder.includes(who))
        if not is_own:
            yield from (fence for fence in self._own(self.fences, who) if fence.paths.covers(path))

    def refused(self, who: Who, path: bytes, now: float) -> Claim | None:
        """`who` is being refused a change to `path`. Returns its lost claim there, of which it must be told."""
        lost = [claim for claim in self._own(self.fences, who) if claim.paths.covers(path)]
        for claim in lost:
            if claim.told_at is None:
                claim.told_at = now
                self._put(claim)
        return lost[-1] if lost else None

    def is_heeded(self, agent: Agent, claim: Claim) -> bool:
        """Has a fenced holder read again since it was told, or reacquired a file? That lifts the fence."""
        if not claim.fences:
            return False
        for holder in agent.lineage():
            for file, view in holder.views.items():
                has_looked = view.at > (claim.told_at or NEVER) or view.reacquired_at >= (claim.ended_at or NEVER)
                if has_looked and claim.paths.covers(file.path):
                    self.lift(claim)
                    return True
        return False

    def lift(self, fence: Claim) -> None:
        fence.fences = False
        self._put(fence)

    def _named(self, who: Who, globs: Globs | None) -> dict[Claim, set[Glob]]:
        """What a release means. A script that has claimed the paths itself leaves its caller's claim on them alone."""
        own = self._own(self.held, who)
        named = {claim: {glob for glob in claim.globs if not globs or globs.covers(glob.text)} for claim in own}
        keepers = {claim.holder.keys[-1] for claim, chosen in named.items() if chosen}
        nearest = next((key for key in who.keys if key in keepers), None)
        return {claim: chosen for claim, chosen in named.items() if chosen and nearest in (None, claim.holder.keys[-1])}

    def _own(self, claims: dict[int, Claim], who: Who) -> list[Claim]:
        return [claim for claim in claims.values() if claim.kind is Kind.CLAIM and claim.holder.includes(who)]

    def serve(self, now: float) -> None:
        self.obstacles, queue = {}, dict(self.queue)
        while queue:
            waits, victim = claim_queue.obstacles_of(queue, list(self.held.values()))
            self.obstacles |= waits
            if victim:
                del queue[victim]
                if victim not in self.elsewhere:
                    victim.state = State.CYCLE
                    del self.queue[victim]
            elif free := next((one for one in queue if one not in self.elsewhere and self.has_turn(one)), None):
                del queue[free]
                self._grant(free, self.queue.pop(free), now)
            else:
                break

    def has_turn(self, waiter: Claim) -> bool:
        """As of the last `serve`."""
        return waiter in self.obstacles and not any(self.obstacles[waiter])

    def _grant(self, claim: Claim, who: Who, now: float) -> None:
        """To claim a glob again renews it, on the new terms."""
        if claim.kind is Kind.CLAIM:
            texts = {glob.text for glob in claim.globs}
            for earlier in self._own(self.held, who):
                again = {glob for glob in earlier.globs if glob.text in texts}
                if again and claim.holder.succeeds(earlier.holder):
                    self._cut(earlier, again)
            for fence in self._own(self.fences, who):
                if all(claim.paths.covers(glob.text) for glob in fence.globs):
                    self.lift(fence)
        claim.state, claim.epoch, claim.since, claim.renewed = State.HELD, self._next_epoch(), now, now
        self._put(claim)

    def _cut(self, claim: Claim, chosen: set[Glob]) -> Claim:
        """Takes globs out of a held claim, and returns them as one of their own."""
        if rest := tuple(glob for glob in claim.globs if glob not in chosen):
            self._put(claim.over(rest))
        else:
            self._drop(claim.epoch)
        return claim.over(tuple(glob for glob in claim.globs if glob in chosen))

    def _pass_on(self, claim: Claim, is_running: Callable[[str], bool], now: float) -> None:
        if heirs := tuple(filter(is_running, claim.holder.keys)):
            claim.holder = replace(claim.holder, keys=heirs)
            self._put(claim)
        elif claim.state is State.HELD:
            self._reclaim(claim, State.HOLDER_ENDED, now)
        else:
            self.lift(claim)

    def _reclaim(self, claim: Claim, why: State, now: float, by: str | None = None) -> Claim:
        claim.state, claim.ended_at, claim.ended_by, claim.raised_to = why, now, by, self._next_epoch()
        claim.fences = claim.kind is Kind.CLAIM and why is not State.HOLDER_ENDED
        if claim.fences:
            self.newly_fenced.append(claim)
        self._put(claim)
        past = [one for one in self.reclaimed.values() if not one.fences]
        for old in past[:-MOST_RECLAIMS]:
            self._drop(old.epoch)
        return claim

    def _next_epoch(self) -> int:
        self.epoch += 1
        return self.epoch

    def _put(self, claim: Claim) -> None:
        epoch = claim.epoch
        self.unsaved[epoch] = claim
        if claim.state is State.HELD:
            self.held[epoch], self._saved_renewals[epoch] = claim, claim.renewed
            return
        self._let_go(epoch)
        self.reclaimed[epoch] = claim
        if claim.fences:
            self.fences[epoch] = claim

    def _drop(self, epoch: int) -> None:
        self._let_go(epoch)
        self.reclaimed.pop(epoch, None)
        self.unsaved[epoch] = None

    def _let_go(self, epoch: int) -> None:
        for table in self.held, self.fences, self._saved_renewals:
            table.pop(epoch, None)
