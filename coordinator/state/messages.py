"""Messages in the journal. To send one makes its first version, and to take it makes its last, which is empty.

So messages are ordered, stored, replayed and committed together with files by the journal alone.
"""

from collections.abc import Iterator
from typing import Final

from coordinator.rules.addresses import Address, folder_of
from coordinator.store.history import History

MODE: Final = 0o100600


def new_id(now: float, chance: bytes) -> str:
    """Ids sort by time, and six random bytes keep those of several hosts apart."""
    return f"{int(now * 1000):012x}{chance[:6].hex()}"


def was_sent(history: History, conversation: str, kind: str) -> bool:
    """A commit that was withdrawn leaves a history without entries."""
    folder = folder_of(conversation, kind)
    return any(history.last(file) for most in (1, -1) for file in history.files_in(folder, most))


class Pending:
    """The messages that nobody has taken, for each receiver in the order of the journal."""

    def __init__(self, history: History) -> None:
        self._by_receiver: dict[str, dict[Address, None]] = {}
        for address in history.pending_messages():
            self.note(address, True)

    def note(self, address: Address, is_sent: bool) -> None:
        addresses = self._by_receiver.setdefault(address.receiver, {})
        addresses.pop(address, None)
        if is_sent:
            addresses[address] = None
        elif not addresses:
            del self._by_receiver[address.receiver]

    def count(self, receiver: str) -> int:
        return len(self._by_receiver.get(receiver, ()))

    def holds(self, receiver: str, address: Address) -> bool:
        return address in self._by_receiver.get(receiver, ())

    def of(self, receiver: str) -> Iterator[Address]:
        return iter(self._by_receiver.get(receiver, ()))
