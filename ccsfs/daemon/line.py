"""Messages between the keeper and its daemon, and from `ccsfs restart` to the keeper.

During an upgrade the two ends are of different releases, so a message keeps its name and its fields.
"""

import contextlib
import json
import os
import socket
from enum import StrEnum
from typing import Any, NamedTuple

_MOST_BYTES = 1 << 17


class Kind(StrEnum):
    CONNECT = "connect"  # The daemon asks for the device. It comes with the kernel's INIT.
    INIT_REPLY = "init reply"
    READY = "ready"
    FAILED = "failed"  # With the sentence for the user.
    HOLD = "hold"  # A handle's number, and a descriptor for the next daemon.
    RELEASE = "release"
    PING = "ping"  # The daemon sends it back.
    RESTART = "restart"  # To the keeper with the Python to use, and from there to the daemon.
    BUSY = "busy"  # Why the daemon does not restart.


class Message(NamedTuple):
    kind: str
    value: Any
    fd: int | None


class Line:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection

    @classmethod
    def pair(cls) -> tuple["Line", "Line"]:
        one, other = socket.socketpair(type=socket.SOCK_SEQPACKET)
        return cls(one), cls(other)

    def fileno(self) -> int:
        return self.socket.fileno()

    def send(self, kind: Kind, value: object = None, fd: int | None = None) -> None:
        """Whether the other end has gone shows at `receive`."""
        with contextlib.suppress(ConnectionError):
            socket.send_fds(self.socket, [json.dumps([kind, value]).encode()], [] if fd is None else [fd])

    def receive(self) -> Message | None:
        """None once the other end has gone."""
        try:
            data, fds, *_ = socket.recv_fds(self.socket, _MOST_BYTES, 1)
        except ConnectionResetError:  # It left a message unread. What it had sent is still to come.
            return self.receive()
        for fd in fds:
            os.set_inheritable(fd, False)
        if not data:
            return None
        kind, value = json.loads(data)
        return Message(kind, value, fds[0] if fds else None)
