"""The messages in an inbox. To take them is a commit, or a part of the transaction that asks.

What an open transaction has taken is held for it, so that a second consumer goes on to the next message.
"""

import time
from typing import Final, NamedTuple

from msgspec import Struct

from ccsfs.engine.batch import MessageEdit, Publisher
from ccsfs.engine.refusals import Refused
from ccsfs.features.inbox.messages import Messages
from ccsfs.features.inbox.sending import transaction_of
from ccsfs.features.requests import Request
from ccsfs.features.transactions.registry import Transaction, Transactions
from ccsfs.protocol.inbox import InboxRequest, MessageRow
from coordinator.rules.model import NOTHING, Cause, File, Version
from coordinator.state.coordinator import Coordinator

MOST_MESSAGES: Final = 50
MOST_BYTES: Final = 4 << 20
"""Of all messages in one answer, unless the first alone is larger."""


class Collected(NamedTuple):
    versions: list[tuple[File, Version]]
    messages: list[MessageRow]
    more: int
    held: int  # For open transactions. No commit tells when one gives them back.
    transaction: Transaction | None


class Delivery(Struct, eq=False):
    _coordinator: Coordinator
    _publisher: Publisher
    _transactions: Transactions
    _messages: Messages

    async def collect(self, request: Request[InboxRequest], receiver: str) -> Collected:
        """The oldest first."""
        limit, session = request.arguments.get("limit"), request.arguments.get("session")
        pending = await self._messages.pending()
        matters = session is not None or pending.count(receiver)
        transaction = transaction_of(self._transactions, request.caller, session) if matters else None
        if not (request.from_owner and pending.count(receiver)):
            return Collected([], [], 0, 0, transaction)
        held = {
            one for other in self._transactions.open.values() for one in other.messages if pending.holds(receiver, one)
        }
        most, files, size = MOST_MESSAGES if limit is None else limit, list[File](), 0
        for address in pending.of(receiver):
            if len(files) >= most:
                break
            if address not in held:
                file = self._coordinator.files.get(address.path)
                size += file.version.size
                if files and size > MOST_BYTES:
                    break
                files.append(file)
        more = pending.count(receiver) - len(held) - len(files)
        versions = [(file, file.version) for file in files]
        return Collected(versions, list(map(self._messages.open, files)), more, len(held), transaction)

    async def hand_over(self, request: Request[object], collected: Collected, takes: bool) -> bool:
        """False if somebody else came first, and then nothing is taken."""
        transaction = collected.transaction
        edits = [
            MessageEdit(file.message, version.digest, NOTHING) for file, version in collected.versions if file.message
        ]
        if edits and takes and transaction is None:
            try:
                await self._publisher.publish(request.caller, [], Cause.API, messages=edits)
            except Refused:
                return False
        elif edits and takes and transaction and not transaction.read_only:
            transaction.ensure_open()
            transaction.messages.update((edit.address, edit) for edit in edits)
        for file, version in collected.versions:
            self._coordinator.trails.read(request.caller, file, version, time.time())
        return True
