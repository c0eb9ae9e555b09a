"""What a shared workspace adds to the requests on the control socket."""

import contextlib
import functools
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

import trio

from ccsfs.cluster import claims
from ccsfs.cluster.locks import CutOff
from ccsfs.features.requests import Handler, Problem, Reply, Request, Route, within
from ccsfs.protocol.encoding import Report, as_text
from coordinator.store.interface import StoreError
from coordinator.store.postgres.database import Host, PostgresClient

if TYPE_CHECKING:
    from ccsfs.cluster.core import Hosts

_STATUS_SECONDS = 0.5


async def answer(hosts: "Hosts", route: Route, request: Request[Any], handler: Handler) -> Reply:
    try:
        if route.changes_claims:
            return await claims.answer(hosts, route.resource, request, functools.partial(handler, request))
        if route.from_history:
            await hosts.catch_up()
        return await handler(request)
    except CutOff as problem:
        message = f"{problem}; try again when `ccsfs status` shows it connected."
        raise Problem(message, HTTPStatus.SERVICE_UNAVAILABLE, reason="cut off") from None


async def status(hosts: "Hosts", scope: bytes, from_owner: bool) -> Report:
    """It waits only briefly for what the database knows of the other hosts."""
    found: list[Host] = []
    answered = trio.Event()

    async def ask() -> None:
        with contextlib.suppress(StoreError):
            found.extend(await hosts.link.call(PostgresClient.hosts))
        hosts.link.wake()
        answered.set()

    if not hosts.holds.outage:
        trio.lowlevel.spawn_system_task(ask)  # To cancel it would be to hang up.
        with trio.move_on_after(_STATUS_SECONDS):
            await answered.wait()
    outage = hosts.holds.outage
    asks = [(host, ask) for host in found if host.name != hosts.name for ask in host.requests]
    return {
        "workspace": hosts.workspace,
        "store": repr(hosts.address) if from_owner else None,
        "host": hosts.name,
        "connected": not outage,
        "outage": outage and (outage if from_owner else "the database is out of reach"),
        "outage_since": hosts.link.outage_began if outage else None,
        "position": hosts.replica.position,
        "undecided": len(hosts.outgoing.fates),
        "hosts": [{"host": host.name, "connected": host.is_connected} for host in found],
        "grants": [
            {"path": as_text(ask.path), "agent": ask.agent, "mode": "EXCLUSIVE", "host": host.name, "since": ask.since}
            for host, ask in asks
            if ask.path and not ask.path.startswith(b"\0") and within(ask.path, scope)
        ],
        "too_big": sorted(as_text(path) for path in hosts.outgoing.too_big if within(path, scope)),
    }
