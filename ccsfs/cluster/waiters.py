"""One queue for claims on all hosts: each waiter has a record, which only its own host turns into a claim or a refusal.

1. A place belongs to a request. It outlasts a grant that the database turns down, and ends with the request.
2. A waiter without a record goes to the end. So does one whose record was turned down, or dropped.
3. A host that lets a waiter's turn pass for a whole lease is away, and any other drops all of its records.
"""

import contextlib
import math
import os
import time
from collections.abc import Iterable, Iterator

import msgspec
import trio

from coordinator.rules.claim import Claim, Who
from coordinator.rules.claims import Claims
from coordinator.store.postgres import database
from coordinator.store.postgres.replica import Replica
from coordinator.store.postgres.translation import Translation


class Waiter(msgspec.Struct):
    """Part of the database's format."""

    host: str
    number: int
    claim: Claim = msgspec.field(name="wish")
    who: Who

    def translated(self, way: Translation) -> "Waiter":
        return Waiter(self.host, self.number, way.claim(self.claim), way.who(self.who))


class Waiters:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self.stored: dict[bytes, Waiter] = {}
        self._requests: dict[trio.lowlevel.Task, bytes] = {}
        self._wanted: dict[bytes, Claim] = {}  # The last of each request.
        self._due_since: dict[bytes, float] = {}

    @contextlib.contextmanager
    def request(self) -> Iterator[None]:
        """What this task requests meanwhile has a place on every host."""
        task = trio.lowlevel.current_task()
        self._requests[task] = os.urandom(8)
        try:
            yield
        finally:
            self._wanted.pop(self._requests.pop(task), None)

    def enter(self, table: Claims, wanted: Claim, who: Who) -> None:
        """Before the table gets the request."""
        if key := self._requests.get(trio.lowlevel.current_task()):
            self._wanted[key], table.queue[wanted] = wanted, who
            self.order_queue(table)

    def load(self, waiters: Iterable[tuple[bytes, Waiter]]) -> None:
        self.stored = dict(sorted(waiters, key=lambda one: one[1].number))

    def order_queue(self, table: Claims) -> None:
        """Makes the table's queue that of the records, followed by its own waiters that have none."""
        own = {wanted: who for wanted, who in table.queue.items() if wanted not in table.elsewhere}
        table.queue, table.elsewhere = {}, set()
        for key, waiter in self.stored.items():
            if (wanted := self._wanted.get(key)) and wanted in own:
                table.queue[wanted] = own.pop(wanted)
            elif wanted or waiter.host != self._replica.host_name:  # A wanted one is about to be requested again.
                table.queue[waiter.claim] = waiter.who
                table.elsewhere.add(waiter.claim)
        table.queue |= own

    def drop_absent_hosts(self, table: Claims) -> float:
        """Takes the hosts that are away out of a queue that has just been served. Returns when to look again."""
        now, others = (
            time.monotonic(),
            {key: one for key, one in self.stored.items() if one.host != self._replica.host_name},
        )
        due = (key for key, waiter in others.items() if table.has_turn(waiter.claim))
        self._due_since = {key: self._due_since.get(key, now) for key in due}
        away = {others[key].host for key, since in self._due_since.items() if now - since >= database.LEASE_SECONDS}
        for waiter in others.values():
            if waiter.host in away:
                table.withdraw(waiter.claim, time.time())
        return min(self._due_since.values(), default=math.inf) + database.LEASE_SECONDS - now

    def news(self, table: Claims) -> dict[bytes, Waiter | None]:
        """What the records lack of the table's queue. None deletes."""
        news: dict[bytes, Waiter | None] = {}
        number = 0
        for key, waiter in self.stored.items():
            number, wanted = waiter.number, self._wanted.get(key)
            is_ended = wanted is None and waiter.host == self._replica.host_name
            if is_ended or not (waiter.claim in table.queue or wanted in table.queue):
                news[key] = None
        keys = {wanted: key for key, wanted in self._wanted.items() if key not in self.stored}
        for wanted, who in table.queue.items() if keys else ():
            if wanted in keys:
                number += 1
                news[keys[wanted]] = Waiter(self._replica.host_name, number, msgspec.structs.replace(wanted), who)
        return news

    def saved(self, news: dict[bytes, Waiter | None]) -> None:
        self.stored = {key: waiter for key, waiter in (self.stored | news).items() if waiter}
