"""Messages as versions. Each has a path of its own, which no disk holds:

    .ccsfs/messages/CONVERSATION/TYPE/RECEIVER/ID

To send one is to create that file, with the envelope as its content. To take it is to remove the file. So messages are
ordered, stored, replayed and committed together with files by the journal alone.
"""

from collections.abc import Iterable, Iterator
from typing import Final, NamedTuple, Self
from urllib.parse import unquote

from coordinator.rules.model import MESSAGE_FOLDER
from coordinator.store.history import History

MODE: Final = 0o100600

_BEYOND_ALL: Final = 1 << 62


def is_message(path: bytes) -> bool:
    return path.startswith(MESSAGE_FOLDER)


class Address(NamedTuple):
    conversation: str
    type: str
    receiver: str
    id: str

    @classmethod
    def of(cls, path: bytes) -> Self:
        return cls(*map(unquote, path[len(MESSAGE_FOLDER) :].decode().split("/")))

    @property
    def path(self) -> bytes:
        return _path(self)


def _path(parts: Iterable[str]) -> bytes:
    names = (part.replace("%", "%25").replace("/", "%2F") for part in parts)
    return MESSAGE_FOLDER + "/".join(f"%2E{name[1:]}" if name.startswith(".") else name for name in names).encode()


def new_id(now: float, chance: bytes) -> str:
    """Ids sort by time, and six random bytes keep those of several hosts apart."""
    return f"{int(now * 1000):012x}{chance[:6].hex()}"


def was_sent(history: History, conversation: str, kind: str) -> bool:
    """A commit that was withdrawn leaves a history without entries."""
    folder = _path((conversation, kind)) + b"/"
    return any(history.before(file, _BEYOND_ALL) for most in (1, -1) for file in history.files_in(folder, most))


class Pending:
    """The messages that nobody has taken, for each receiver in the order of the journal."""

    def __init__(self, history: History) -> None:
        self._by_receiver: dict[str, dict[bytes, None]] = {}
        rows = (history.before(history.file_at(path), _BEYOND_ALL) for path in history.paths_in(MESSAGE_FOLDER))
        for row in sorted(filter(None, rows)):
            self.note(row.path, True)

    def note(self, path: bytes, is_sent: bool) -> None:
        receiver = Address.of(path).receiver
        paths = self._by_receiver.setdefault(receiver, {})
        paths.pop(path, None)
        if is_sent:
            paths[path] = None
        elif not paths:
            del self._by_receiver[receiver]

    def count(self, receiver: str) -> int:
        return len(self._by_receiver.get(receiver, ()))

    def holds(self, receiver: str, path: bytes) -> bool:
        return path in self._by_receiver.get(receiver, ())

    def of(self, receiver: str) -> Iterator[bytes]:
        return iter(self._by_receiver.get(receiver, ()))
