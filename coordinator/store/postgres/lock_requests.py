"""EXCLUSIVE across hosts. The database numbers the requests in order, and keeps a host's while its lease lasts.

A request is granted once no other host has an earlier one that excludes it. Each host orders its own.
"""

from collections.abc import Iterable

import msgspec

from coordinator.store.postgres.footprints import Footprint


class LockRequest(msgspec.Struct, array_like=True):
    """Part of the database's format."""

    footprint: Footprint
    path: bytes  # The first that it is for.
    agent: str  # With its host.
    since: float
    brief: bool = False  # It ends within moments, whatever its agent does.
    term: int | None = None  # Of the host's lease. These two are None until the database has answered.
    ticket: int | None = None


encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[LockRequest]).decode


def standing(stored: bytes, term: int, ticket: int) -> list[LockRequest]:
    """A host's requests, given its present term and the ticket of its last exchange. Earlier terms' are over."""
    requests = [request for request in _decode(stored) if request.term in (None, term)]
    for request in requests:
        request.ticket = request.ticket or ticket
    return requests


def blocker(request: LockRequest, rivals: Iterable[LockRequest]) -> LockRequest | None:
    """The first that has to end before `request` is granted."""
    earlier = (
        one for one in rivals if (one.ticket or 0) < (request.ticket or 0) and one.footprint.excludes(request.footprint)
    )
    return min(earlier, key=lambda one: one.ticket or 0, default=None)
