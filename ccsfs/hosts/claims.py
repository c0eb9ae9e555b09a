"""Claims and gates across hosts. Each host has the whole table, and any two changes to it collide, so they take turns.

Waiters queue on their own host. A holder's end is noticed on its own host, and a lapse on any.
A record has its last renewal by the database's clock, and a host's table has it by the host's.
"""

import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator
from http import HTTPStatus
from typing import TYPE_CHECKING, Final

import msgspec
from msgspec.structs import replace

from ccsfs.control import claims as requests
from ccsfs.control.requests import Problem, Request
from ccsfs.guard.claims import ClaimGuard
from ccsfs.guard.core import Guard
from ccsfs.hosts.holds import Busy
from ccsfs.reports import Report, as_text
from coordinator.claim import RECORD_KIND, Claim, Holder, Kind
from coordinator.claims import Claims
from coordinator.hosts.footprints import Footprint, record_name
from coordinator.hosts.replica import EPOCH
from coordinator.store import Batch

if TYPE_CHECKING:
    from ccsfs.hosts.core import Hosts

KINDS: Final = frozenset({RECORD_KIND, EPOCH})
ROUTES: Final = frozenset({"/claim", "/release", "/gate", "/gate/end"})

_TABLE: Final = record_name(EPOCH, b"")
_AHEAD: Final = "shared clock"
_ATTEMPTS = 50
_CLOCK_SLACK_SECONDS = 0.1


class SharedClaims(ClaimGuard):
    def __init__(self, guard: Guard, host: str) -> None:
        self.host = host
        self._ahead_seconds = float(guard.coordinator.store.fact(_AHEAD) or 0)
        super().__init__(guard)

    def set_clock(self, least_seconds: float, most_seconds: float) -> None:
        """The database's clock is that far ahead of this host's."""
        ahead_seconds = min(max(self._ahead_seconds, least_seconds), most_seconds)
        if abs(ahead_seconds - self._ahead_seconds) > _CLOCK_SLACK_SECONDS:
            self._ahead_seconds = ahead_seconds
            self._guard.coordinator.store.write(Batch(facts={_AHEAD: repr(ahead_seconds)}))
            self.table.held.clear()  # Their renewals went by the wrong difference.
            self.reload()

    def _is_running(self, key: str) -> bool:
        return key.startswith("/") or super()._is_running(key)

    def _for_others(self, holder: Holder) -> Holder:
        def qualified(key: str) -> str:
            return key if key.startswith(("@", "/")) else f"/{self.host}/{key}"

        is_own = not holder.name and not holder.keys[0].startswith("/")
        label = f"{holder.label}@{self.host}" if is_own else holder.label
        program, server = (key and qualified(key) for key in (holder.program, holder.server))
        return Holder(label, holder.name, tuple(map(qualified, holder.keys)), program, server)

    def _for_here(self, holder: Holder) -> Holder:
        prefix = f"/{self.host}/"
        label = holder.label if holder.name else holder.label.removesuffix(f"@{self.host}")
        keys = tuple(key.removeprefix(prefix) for key in holder.keys)
        program, server = (key and key.removeprefix(prefix) for key in (holder.program, holder.server))
        return Holder(label, holder.name, keys, program, server)

    def _store(self, batch: Batch) -> None:
        """Each change also writes the epoch, which is where two of them collide."""
        batch.records = []
        for epoch, claim in self.table.unsaved.items():
            shared = claim and replace(
                claim, holder=self._for_others(claim.holder), renewed=claim.renewed + self._ahead_seconds
            )
            batch.records.append((RECORD_KIND, b"%d" % epoch, msgspec.json.encode(shared) if shared else None))
        batch.records.append((EPOCH, b"", b"%d" % self.table.epoch))
        super()._store(batch)

    def _load(self) -> Claims:
        store = self._guard.coordinator.store
        stored = [msgspec.json.decode(record, type=Claim) for _, record in store.records(RECORD_KIND)]
        for claim in stored:
            claim.holder, claim.renewed = self._for_here(claim.holder), claim.renewed - self._ahead_seconds
        return Claims(stored, max((int(record) for _, record in store.records(EPOCH)), default=0))

    @contextlib.contextmanager
    def changing(self) -> Iterator[Claims]:
        with super().changing() as table:
            table.serve(time.time())  # Another host may have released what a waiter wants.
            yield table

    def reload(self) -> None:
        """The records have changed under the table. Its waiters stay, and may have their turn now."""
        old, new = self.table, self._load()
        for epoch, claim in new.held.items():
            if (earlier := old.held.get(epoch)) and earlier.since == claim.since:
                claim.renewed = max(claim.renewed, earlier.renewed)
        new.newly_fenced = [fence for epoch, fence in new.fences.items() if epoch not in old.fences]
        new.queue, self.table = old.queue, new
        self.active = bool(new.held or new.fences)
        self.forget_links()
        self.wake()


async def answer(hosts: "Hosts", resource: str, request: Request, handler: Callable[[], Awaitable[Report]]) -> Report:
    """Runs a request about claims until the database accepts what it has changed."""
    claims = hosts.guard.claims
    argument, kind = ("paths", Kind.GATE) if resource == "/gate" else ("globs", Kind.CLAIM)
    wish = requests.wish_for(request, kind, argument, None) if resource in ("/claim", "/gate") else None
    for _ in range(_ATTEMPTS):
        starts = dict(claims.starts)
        async with contextlib.AsyncExitStack() as held:
            await _hold(hosts, held, request, wish if wish and kind is Kind.GATE else None)
            if resource == "/claim":  # It may wait for long.
                await held.aclose()
            with hosts.outgoing.gathering(Footprint.of([_TABLE])) as fates:
                report = await handler()
            lost = await hosts.verdicts(fates)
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


def _stands(hosts: "Hosts", report: Report) -> bool:
    made = report.get("claim") or report.get("gate")
    held = hosts.guard.claims.table.held.get(made["epoch"]) if made and made["ended_at"] is None else None
    return held is not None and made is not None and (held.since, held.holder.label) == (made["since"], made["agent"])


async def _hold(hosts: "Hosts", held: contextlib.AsyncExitStack, request: Request, wish: Claim | None) -> None:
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
