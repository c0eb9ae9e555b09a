"""A message's address, and the path under which the journal stores the message. No disk holds that path:

    .ccsfs/messages/CONVERSATION/TYPE/RECEIVER/ID

Journal rows, files, reads and refusals give the address as `message`, which is None if they are about a real file.
"""

from collections.abc import Iterable
from typing import Final, NamedTuple, Self
from urllib.parse import unquote

MESSAGE_FOLDER: Final = b".ccsfs/messages/"


class Address(NamedTuple):
    conversation: str
    type: str
    receiver: str
    id: str

    @classmethod
    def of(cls, path: bytes) -> Self | None:
        """None unless it is the path of one message."""
        if not is_reserved(path):
            return None
        parts = path[len(MESSAGE_FOLDER) :].decode(errors="replace").split("/")
        return cls(*map(unquote, parts)) if len(parts) == len(cls._fields) else None

    @property
    def path(self) -> bytes:
        return _path(self)


def is_reserved(path: bytes) -> bool:
    """For messages, so that whatever the disk has there does not count."""
    return path.startswith(MESSAGE_FOLDER)


def folder_of(conversation: str, kind: str) -> bytes:
    """It holds the conversation's messages of that type."""
    return _path((conversation, kind)) + b"/"


def _path(parts: Iterable[str]) -> bytes:
    names = (part.replace("%", "%25").replace("/", "%2F") for part in parts)
    return MESSAGE_FOLDER + "/".join(f"%2E{name[1:]}" if name.startswith(".") else name for name in names).encode()
