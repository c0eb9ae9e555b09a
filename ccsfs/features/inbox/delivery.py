"""The messages in an inbox. To take them is a commit, or a part of the transaction that asks.

What an open transaction has taken is held for it, so that a second consumer goes on to the next message.
"""

import time
from typing import Final, NamedTuple

from ccsfs.engine.batch import Edit
from ccsfs.engine.refusals import Refused
from ccsfs.features.inbox.sending import transaction_of
from ccsfs.features.transactions.registry import Transaction
from ccsfs.features.unconverted import Request
from ccsfs.protocol.encoding import Report
from coordinator.rules.model import NOTHING, Cause, File, Version

MOST_MESSAGES: Final = 50
MOST_BYTES: Final = 4 << 20
"""Of all messages in one answer, unless the first alone is larger."""


class Delivery(NamedTuple):
    versions: list[tuple[File, Version]]
    messages: list[Report]
    more: int
    held: int  # For open transactions. No commit tells when one gives them back.
    transaction: Transaction | None


async def collect(request: Request, receiver: str) -> Delivery:
    """The oldest first."""
    guard, limit = request.guard, request.number("limit")
    pending = await guard.messages.pending()
    transaction = transaction_of(request) if "session" in request.arguments or pending.count(receiver) else None
    if not (request.from_owner and pending.count(receiver)):
        return Delivery([], [], 0, 0, transaction)
    held = {path for one in guard.transactions.open.values() for path in one.extra if pending.holds(receiver, path)}
    most, files, size = MOST_MESSAGES if limit is None else limit, list[File](), 0
    for path in pending.of(receiver):
        if len(files) >= most:
            break
        if path not in held:
            file = guard.coordinator.files.get(path)
            size += file.version.size
            if files and size > MOST_BYTES:
                break
            files.append(file)
    more = pending.count(receiver) - len(held) - len(files)
    versions = [(file, file.version) for file in files]
    return Delivery(versions, list(map(guard.messages.open, files)), more, len(held), transaction)


async def hand_over(request: Request, delivery: Delivery, takes: bool) -> bool:
    """False if somebody else came first, and then nothing is taken."""
    guard, transaction = request.guard, delivery.transaction
    edits = [Edit(file.path, version.digest, NOTHING, seen=False) for file, version in delivery.versions]
    if edits and takes and transaction is None:
        try:
            await guard.publisher.publish(request.caller, edits, Cause.API)
        except Refused:
            return False
    elif edits and takes and transaction and not transaction.read_only:
        transaction.ensure_open()
        transaction.extra.update((edit.path, edit) for edit in edits)
    for file, version in delivery.versions:
        guard.coordinator.trails.read(request.caller, file, version, time.time())
    return True
