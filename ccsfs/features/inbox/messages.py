"""What the daemon keeps for messages: which are pending. Until somebody asks, that costs a commit nothing."""

import json

from ccsfs.protocol.inbox import MessageRow
from ccsfs.workspace.barrier import Barrier
from coordinator.rules.addresses import Address
from coordinator.rules.model import ABSENT, Content, File
from coordinator.state.contents import digest_of
from coordinator.state.coordinator import Coordinator
from coordinator.state.journal import Commit
from coordinator.state.messages import MODE, Pending


def message_row(address: Address, sender: str, time: float, spec: str | None, content: object) -> MessageRow:
    return {
        "id": address.id,
        "type": address.type,
        "sender": sender,
        "receiver": address.receiver,
        "conversation": address.conversation,
        "time": time,
        "spec": spec,
        "content": content,
    }


def stored(message: MessageRow) -> Content:
    """Raises ValueError for a number that JSON cannot hold."""
    data = f"{json.dumps(message, allow_nan=False)}\n".encode()
    return Content(digest_of(data), len(data), MODE, data)


class Messages:
    def __init__(self, coordinator: Coordinator, barrier: Barrier) -> None:
        self._coordinator = coordinator
        self._barrier = barrier
        self._pending: Pending | None = None

    async def pending(self) -> Pending:
        if self._pending is None:
            async with self._barrier.closed():  # A commit that is under way may yet be taken back.
                if self._pending is None:
                    with self._coordinator.store.history() as history:
                        self._pending = Pending(history)
                    self._coordinator.on_change.append(self._follow)
        return self._pending

    def forget(self) -> None:
        """After commits were taken back, the journal has to be asked again."""
        if self._pending:
            self._pending = None
            self._coordinator.on_change.remove(self._follow)

    def _follow(self, commit: Commit) -> None:
        for change in commit.changes:
            if address := change.file.message:
                assert self._pending
                self._pending.note(address, change.content.digest != ABSENT)

    def open(self, file: File) -> MessageRow:
        """Of a message that was purged, the journal still tells all but the content."""
        address, version = file.message, file.version
        assert address
        if (data := self._coordinator.contents.get(version.digest)) is None:
            return {**message_row(address, version.label, version.time, None, None), "purged": True}
        message: MessageRow = json.loads(data)
        return message
