"""Claims and gates across hosts. Each host has the whole table, and any two changes to it collide, so they take turns.

A holder's end is noticed on its own host, and a lapse on any.
"""

import contextlib
import math
import time
from collections.abc import Awaitable, Callable, Iterator
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, Final

import msgspec
import trio

from ccsfs.cluster.locks import Busy, Locks
from ccsfs.cluster.waiters import Place, Waiters
from ccsfs.engine.claims import LiveClaims
from ccsfs.features.requests import Problem, Reply, Request
from ccsfs.protocol.encoding import as_text
from coordinator.rules.claim import RECORD_KIND, Claim, Kind, Who
from coordinator.rules.claims import Claims
from coordinator.state.coordinator import Coordinator
from coordinator.store.interface import Batch
from coordinator.store.postgres.footprints import Footprint, record_name
from coordinator.store.postgres.replica import EPOCH, WAITER
from coordinator.store.postgres.translation import Inward, Outward

if TYPE_CHECKING:
    from ccsfs.cluster.core import Hosts

KINDS: Final = frozenset({RECORD_KIND, EPOCH, WAITER})

HOST_NAME: Final = "shared host name"
_TABLE: Final = record_name(EPOCH, b"")
_AHEAD: Final = "shared clock"
_ATTEMPTS = 50
_CLOCK_SLACK_SECONDS = 0.1
_CLOCK_STEPS_PER_SECOND = 1024  # A power of two, so that a time comes back from its record exactly as it was.


class SharedClaims(LiveClaims):
    def __init__(self, coordinator: Coordinator, parts: tuple[Any, ...], holds: Locks) -> None:
        self._holds = holds
        self._ahead_seconds = float(coordinator.store.fact(_AHEAD) or 0)
        self.waiters = Waiters(coordinator.store.fact(HOST_NAME) or "")
        super().__init__(coordinator, *parts)

    def set_clock(self, least_seconds: float, most_seconds: float) -> None:
        """The database's clock is that far ahead of this host's."""
        ahead_seconds = min(max(self._ahead_seconds, least_seconds), most_seconds)
        if abs(ahead_seconds - self._ahead_seconds) > _CLOCK_SLACK_SECONDS:
            self._ahead_seconds = round(ahead_seconds * _CLOCK_STEPS_PER_SECOND) / _CLOCK_STEPS_PER_SECOND
            self._coordinator.store.write(Batch(facts={_AHEAD: repr(self._ahead_seconds)}))
            self.table.held.clear()  # Their renewals went by the wrong difference.
            self.reload()

    def _is_running(self, key: str) -> bool:
        return key.startswith("/") or super()._is_running(key)

    def _is_unsaved(self) -> bool:
        return super()._is_unsaved() or bool(self.waiters.news(self.table))

    def _store(self, batch: Batch) -> None:
        """Each change also writes the epoch, which is where two of them collide."""
        out, news = Outward(self.waiters.host, self._ahead_seconds), self.waiters.news(self.table)
        changed = [(RECORD_KIND, b"%d" % epoch, one and out.claim(one)) for epoch, one in self.table.unsaved.items()]
        places = [(WAITER, key, place and place.translated(out)) for key, place in news.items()]
        batch.records = [
            (kind, key, msgspec.json.encode(one) if one else None) for kind, key, one in (*changed, *places)
        ]
        batch.records.append((EPOCH, b"", b"%d" % self.table.epoch))
        super()._store(batch)
        self.waiters.saved(news)

    def _load(self) -> Claims:
        store, inward = self._coordinator.store, Inward(self.waiters.host, self._ahead_seconds)
        stored = [inward.claim(msgspec.json.decode(record, type=Claim)) for _, record in store.records(RECORD_KIND)]
        table = Claims(stored, max((int(record) for _, record in store.records(EPOCH)), default=0))
        places = ((key, msgspec.json.decode(record, type=Place)) for key, record in store.records(WAITER))
        self.waiters.load((key, place.translated(inward)) for key, place in places)
        self.waiters.line_up(table)
        return table

    @contextlib.contextmanager
    def changing(self) -> Iterator[Claims]:
        with super().changing() as table:
            table.serve(time.time())  # Another host may have released what a waiter wants.
            yield table

    def ask(self, wish: Claim, who: Who) -> None:
        with self.changing() as table:
            self.waiters.enter(table, wish, who)
            table.request(wish, who, time.time())

    def reload(self) -> None:
        """The records have changed under the table. Its own waiters stay, and may have their turn now."""
        old, new = self.table, self._load()
        for epoch, claim in new.held.items():
            if (earlier := old.held.get(epoch)) and earlier.since == claim.since:
                claim.renewed = max(claim.renewed, earlier.renewed)
        new.newly_fenced = [fence for epoch, fence in new.fences.items() if epoch not in old.fences]
        new.queue, new.elsewhere, self.table = old.queue, old.elsewhere, new
        self.waiters.line_up(new)
        self.active = bool(new.held or new.fences)
        self.forget_links()
        self.wake()

    async def tend(self) -> None:
        """Clears the queue of requests that have ended here, and of hosts that are away."""
        while True:
            seconds = math.inf
            if self.waiters.stored and not self._holds.outage:
                with self.changing() as table:
                    seconds = self.waiters.pass_over(table)
            with trio.move_on_after(max(0, seconds)):
                await self.changed.wait()


async def answer(
    hosts: "Hosts", resource: str, request: Request[Any], handler: Callable[[], Awaitable[Reply]]
) -> Reply:
    claims = hosts.guard.claims
    assert isinstance(claims, SharedClaims)
    try:
        with claims.waiters.request() if request.arguments.get("wait") else contextlib.nullcontext():
            return await _until_accepted(hosts, resource, request, handler)
    finally:
        claims.wake()


async def _until_accepted(
    hosts: "Hosts", resource: str, request: Request[Any], handler: Callable[[], Awaitable[Reply]]
) -> Reply:
    """Runs a request about claims until the database accepts what it has changed."""
    claims = hosts.guard.claims
    asked = request.arguments
    argument, kind = ("paths", Kind.GATE) if resource == "/gate" else ("globs", Kind.CLAIM)
    wish = (
        hosts.guard.claiming.new_claim(request.caller, kind, asked[argument], asked)
        if resource in ("/claim", "/gate")
        else None
    )
    for _ in range(_ATTEMPTS):
        starts = dict(claims.starts)
        async with contextlib.AsyncExitStack() as held:
            await _hold(hosts, held, request, wish if wish and kind is Kind.GATE else None)
            if resource == "/claim":  # It may wait for long.
                await held.aclose()
            with hosts.outgoing.gathering(Footprint.of([_TABLE])) as fates:
                report = await handler()
            lost = await hosts.verdicts(fates if wish else fates[-1:])  # An end is its handler's last change.
            if not lost or (wish and _stands(hosts, report)):
                break
        claims.starts |= starts
    else:
        raise Problem("claims keep changing on other hosts; try again.", HTTPStatus.CONFLICT, reason="busy")
    if wish and kind is Kind.CLAIM:  # Saves that were granted before it end first.
        with contextlib.suppress(Problem):
            async with contextlib.AsyncExitStack() as held:
                await _hold(hosts, held, request, wish)
    return report


def _stands(hosts: "Hosts", report: Reply) -> bool:
    made = report.get("claim") or report.get("gate")
    held = hosts.guard.claims.table.held.get(made["epoch"]) if made and made["ended_at"] is None else None
    return held is not None and made is not None and (held.since, held.holder.label) == (made["since"], made["agent"])


async def _hold(hosts: "Hosts", held: contextlib.AsyncExitStack, request: Request[Any], wish: Claim | None) -> None:
    """The table, and the folders that the globs lie in, unless a long save of some other file there prevents that."""
    stems = [glob.stem() for glob in wish.globs] if wish else []
    try:
        await held.enter_async_context(hosts.holding(request.caller, [_TABLE, *stems]))
    except Busy as busy:
        path, holder = busy.blocker.path, busy.blocker.agent
        if wish is None or wish.paths.covers(path):
            what = "the claims are being changed" if path == _TABLE else f"{as_text(path)} is being written"
            message = f"{what} by {holder}; try again in a moment."
            raise Problem(message, HTTPStatus.CONFLICT, reason="busy", holder=holder) from None
        await _hold(hosts, held, request, None)
