"""EXCLUSIVE across hosts. The database hands out tickets in order, and keeps each host's asks while its lease lasts.

An ask is granted once no other host has an earlier one that excludes it. Those of one host are left to its own rules.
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
    """A host's asks, given its present term and the ticket of its last exchange. Those of earlier terms are over."""
    asks = [ask for ask in _decode(stored) if ask.term in (None, term)]
    for ask in asks:
        ask.ticket = ask.ticket or ticket
    return asks


def blocker(ask: LockRequest, rivals: Iterable[LockRequest]) -> LockRequest | None:
    """The first that has to end before `ask` is granted."""
    earlier = (one for one in rivals if (one.ticket or 0) < (ask.ticket or 0) and one.footprint.excludes(ask.footprint))
    return min(earlier, key=lambda one: one.ticket or 0, default=None)
