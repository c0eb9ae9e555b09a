"""What a shared workspace adds to the requests on the control socket."""

import contextlib
import functools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, Final

import trio

from ccsfs.cluster.acquiring import Acquirer
from ccsfs.cluster.claims import SharedClaims
from ccsfs.cluster.link import Link
from ccsfs.cluster.locks import Busy, CutOff, Locks, Wakeup
from ccsfs.cluster.pending import PendingCommits, first_lost
from ccsfs.cluster.sharing import Sharing
from ccsfs.features.claims.claims import Claiming
from ccsfs.features.requests import Handler, Problem, Reply, Request, Route
from ccsfs.protocol.encoding import Report, as_text
from coordinator.rules.agents import Agent
from coordinator.rules.claim import Claim, Kind
from coordinator.store.interface import StoreError
from coordinator.store.postgres.database import Host, PostgresClient
from coordinator.store.postgres.footprints import record_name
from coordinator.store.postgres.replica import EPOCH, Replica
from coordinator.text.globs import within

_TABLE: Final = record_name(EPOCH, b"")
_NEW_CLAIMS: Final = {"/claim": (Kind.CLAIM, "globs"), "/gate": (Kind.GATE, "paths")}
_ATTEMPTS = 50
_STATUS_SECONDS = 0.5


@dataclass(eq=False)
class HostRoutes:
    _replica: Replica
    _sharing: Sharing
    _wakeup: Wakeup
    _locks: Locks
    _acquirer: Acquirer
    _pending: PendingCommits
    _link: Link
    _claims: SharedClaims

    async def answer(self, claiming: Claiming, route: Route, request: Request[Any], handler: Handler) -> Reply:
        """Surrounds every handler."""
        try:
            if route.from_history:
                await self._acquirer.catch_up()
            if not route.changes_claims:
                return await handler(request)
            arguments, wanted = request.arguments, None
            if route.resource in _NEW_CLAIMS:
                kind, globs = _NEW_CLAIMS[route.resource]
                wanted = claiming.new_claim(request.caller, kind, arguments[globs], arguments)
            try:
                with self._claims.records.waiters.request() if arguments.get("wait") else contextlib.nullcontext():
                    return await self._until_accepted(request.caller, wanted, functools.partial(handler, request))
            finally:
                self._claims.live.wake()
        except CutOff as problem:
            message = f"{problem}; try again when `ccsfs status` shows it connected."
            raise Problem(message, HTTPStatus.SERVICE_UNAVAILABLE, reason="cut off") from None

    async def _until_accepted(
        self, caller: Agent, wanted: Claim | None, handler: Callable[[], Awaitable[Reply]]
    ) -> Reply:
        """Runs a request about claims until the database accepts what it has changed."""
        claims, is_claim = self._claims.live, wanted is not None and wanted.kind is Kind.CLAIM
        for _ in range(_ATTEMPTS):
            starts = dict(claims.starts)
            async with contextlib.AsyncExitStack() as held:
                await self._lock(held, caller, None if is_claim else wanted)
                if is_claim:  # It may wait for long.
                    await held.aclose()
                with self._pending.gathering([_TABLE]) as commits:
                    reply = await handler()
                lost = await first_lost(commits if wanted else commits[-1:])  # An end is its handler's last change.
                if not lost or (wanted and self._stands(reply)):
                    break
            claims.starts |= starts
        else:
            raise Problem("claims keep changing on other hosts; try again.", HTTPStatus.CONFLICT, reason="busy")
        if is_claim:  # Saves that were granted before it end first.
            with contextlib.suppress(Problem):
                async with contextlib.AsyncExitStack() as held:
                    await self._lock(held, caller, wanted)
        return reply

    def _stands(self, reply: Reply) -> bool:
        made = reply.get("claim") or reply.get("gate")
        held = self._claims.live.table.held.get(made["epoch"]) if made and made["ended_at"] is None else None
        return (
            held is not None and made is not None and (held.since, held.holder.label) == (made["since"], made["agent"])
        )

    async def _lock(self, held: contextlib.AsyncExitStack, caller: Agent, wanted: Claim | None) -> None:
        """The table, and the folders that the globs lie in, unless a long save of another file there prevents that."""
        stems = [glob.stem() for glob in wanted.globs] if wanted else []
        try:
            await held.enter_async_context(self._acquirer.locked(caller, [_TABLE, *stems]))
        except Busy as busy:
            path, holder = busy.blocker.path, busy.blocker.agent
            if wanted is None or wanted.paths.covers(path):
                what = "the claims are being changed" if path == _TABLE else f"{as_text(path)} is being written"
                message = f"{what} by {holder}; try again in a moment."
                raise Problem(message, HTTPStatus.CONFLICT, reason="busy", holder=holder) from None
            await self._lock(held, caller, None)

    async def status(self, scope: bytes, from_owner: bool) -> Report:
        """It waits only briefly for what the database knows of the other hosts."""
        found: list[Host] = []
        link, name, answered = self._link, self._replica.host_name, trio.Event()

        async def list_hosts() -> None:
            with contextlib.suppress(StoreError):
                found.extend(await link.call(PostgresClient.hosts))
            self._wakeup.set()
            answered.set()

        if not self._locks.outage:
            trio.lowlevel.spawn_system_task(list_hosts)  # To cancel it would be to hang up.
            with trio.move_on_after(_STATUS_SECONDS):
                await answered.wait()
        outage = self._locks.outage
        locks = [(host, one) for host in found if host.name != name for one in host.requests]
        return {
            "workspace": link.workspace,
            "store": repr(link.address) if from_owner else None,
            "host": name,
            "connected": not outage,
            "outage": outage and (outage if from_owner else "the database is out of reach"),
            "outage_since": link.outage_began if outage else None,
            "position": self._replica.position,
            "undecided": len(self._pending.by_id),
            "hosts": [{"host": host.name, "connected": host.is_connected} for host in found],
            "grants": [
                {
                    "path": as_text(one.path),
                    "agent": one.agent,
                    "mode": "EXCLUSIVE",
                    "host": host.name,
                    "since": one.since,
                }
                for host, one in locks
                if one.path and not one.path.startswith(b"\0") and within(one.path, scope)
            ],
            "too_big": sorted(as_text(path) for path in self._sharing.too_big if within(path, scope)),
        }
