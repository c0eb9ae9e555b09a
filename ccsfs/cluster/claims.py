"""Claims and gates across hosts. Each host has the whole table, and any two changes to it collide, so they take turns.

A holder's end is noticed on its own host, and a lapse on any.
"""

import math
from dataclasses import dataclass
from typing import Final

import msgspec
import trio

from ccsfs.cluster.locks import Locks
from ccsfs.cluster.waiters import Waiter, Waiters
from ccsfs.engine.claims import ClaimRecords, LiveClaims
from coordinator.rules.claim import RECORD_KIND, Claim, Who
from coordinator.rules.claims import Claims
from coordinator.store.interface import Batch
from coordinator.store.postgres.replica import EPOCH, WAITER, Replica
from coordinator.store.postgres.translation import Inward, Outward

_KINDS: Final = frozenset({RECORD_KIND, EPOCH, WAITER})
_AHEAD: Final = "shared clock"
_CLOCK_SLACK_SECONDS = 0.1
_CLOCK_STEPS_PER_SECOND = 1024  # A power of two, so that a time comes back from its record exactly as it was.


class SharedRecords(ClaimRecords):
    """In a form that every host can read, with times by the database's clock."""

    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._ahead_seconds = float(replica.fact(_AHEAD) or 0)
        self.waiters = Waiters(replica)

    def set_clock(self, least_seconds: float, most_seconds: float) -> bool:
        """The database's clock is that far ahead of this host's. Returns whether that is news."""
        ahead_seconds = min(max(self._ahead_seconds, least_seconds), most_seconds)
        if is_news := abs(ahead_seconds - self._ahead_seconds) > _CLOCK_SLACK_SECONDS:
            self._ahead_seconds = round(ahead_seconds * _CLOCK_STEPS_PER_SECOND) / _CLOCK_STEPS_PER_SECOND
            self._replica.write(Batch(facts={_AHEAD: repr(self._ahead_seconds)}))
        return is_news

    def load(self) -> Claims:
        store, inward = self._replica, Inward(self._replica.host_name, self._ahead_seconds)
        stored = [inward.claim(msgspec.json.decode(record, type=Claim)) for _, record in store.records(RECORD_KIND)]
        table = Claims(stored, max((int(record) for _, record in store.records(EPOCH)), default=0))
        waiters = ((key, msgspec.json.decode(record, type=Waiter)) for key, record in store.records(WAITER))
        self.waiters.load((key, one.translated(inward)) for key, one in waiters)
        self.waiters.order_queue(table)
        return table

    def is_behind(self, table: Claims) -> bool:
        return bool(table.unsaved or self.waiters.news(table))

    def write(self, table: Claims, batch: Batch) -> None:
        """Each change also writes the epoch, which is where two of them collide."""
        out, news = Outward(self._replica.host_name, self._ahead_seconds), self.waiters.news(table)
        changed = [(RECORD_KIND, b"%d" % epoch, one and out.claim(one)) for epoch, one in table.unsaved.items()]
        waiters = [(WAITER, key, one and one.translated(out)) for key, one in news.items()]
        batch.records = [
            (kind, key, msgspec.json.encode(one) if one else None) for kind, key, one in (*changed, *waiters)
        ]
        batch.records.append((EPOCH, b"", b"%d" % table.epoch))
        self._replica.write(batch)
        self.waiters.saved(news)

    def enter(self, table: Claims, wanted: Claim, who: Who) -> None:
        self.waiters.enter(table, wanted, who)


@dataclass(eq=False)
class SharedClaims:
    """Keeps this host's table in step with the records, which the other hosts change too."""

    live: LiveClaims
    records: SharedRecords
    _locks: Locks

    def set_clock(self, least_seconds: float, most_seconds: float) -> None:
        if self.records.set_clock(least_seconds, most_seconds):
            self.live.table.held.clear()  # Their renewals went by the wrong difference.
            self.reload()

    def note_records(self, kinds: set[str]) -> None:
        """Records of these kinds have arrived, or were rolled back."""
        if kinds & _KINDS:
            self.reload()

    def note_exits(self) -> None:
        """The other hosts cannot see that a claim's holder has ended."""
        if self.live.active and not self._locks.outage:
            with self.live.changing():
                pass

    def reload(self) -> None:
        """The table's own waiters stay, and may have their turn now."""
        live, old, new = self.live, self.live.table, self.records.load()
        for epoch, claim in new.held.items():
            if (earlier := old.held.get(epoch)) and earlier.since == claim.since:
                claim.renewed = max(claim.renewed, earlier.renewed)
        new.newly_fenced = [fence for epoch, fence in new.fences.items() if epoch not in old.fences]
        new.queue, new.elsewhere, live.table = old.queue, old.elsewhere, new
        self.records.waiters.order_queue(new)
        live.active = bool(new.held or new.fences)
        live.forget_links()
        live.wake()

    async def run(self) -> None:
        """Clears the queue of requests that have ended here, and of hosts that are away."""
        while True:
            seconds = math.inf
            if self.records.waiters.stored and not self._locks.outage:
                with self.live.changing() as table:
                    seconds = self.records.waiters.drop_absent_hosts(table)
            with trio.move_on_after(max(0, seconds)):
                await self.live.changed.wait()
