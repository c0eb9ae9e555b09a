"""A client's side of HTTP on the daemon's socket, written once for blocking and for asynchronous callers.

The code is `async`, and all that it awaits is a `Wait`. With `block` it never suspends, and needs no event loop.
"""

import _socket
import contextlib
import json
import os
import select
from collections.abc import Awaitable, Callable, Coroutine, Mapping

from ccsfs.base import TYPE_CHECKING
from ccsfs.base.linux.pipes import Stream, descriptor
from ccsfs.protocol.encoding import Report

if TYPE_CHECKING:
    from typing import Any, TypeVar

    T = TypeVar("T")

Wait = Callable[[Stream, bool, float | None], Awaitable[None]]
"""Returns when the socket can be read (or, if the flag is set, written). Raises `TimeoutError` after those seconds."""

_CHUNK_BYTES = 64 << 10
_IDLE_CONNECTIONS = 8
_LONGEST_POLL_SECONDS = 2_000_000
_CLOSED_IDLE = 408


class NotReceived(ConnectionError):
    """The daemon had closed the connection, and did not act on the request."""


class Pool:
    """Idle connections. The daemon knows a caller by the process that connected, so a fork starts with none."""

    def __init__(self) -> None:
        self._idle: list[tuple[int, Stream]] = []

    def take(self) -> Stream | None:
        with contextlib.suppress(IndexError):
            while True:
                pid, connection = self._idle.pop()
                if pid == os.getpid():
                    return connection
                connection.close()
        return None

    def keep(self, connection: Stream) -> None:
        if len(self._idle) < _IDLE_CONNECTIONS:
            self._idle.append((os.getpid(), connection))
        else:
            connection.close()

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for _, connection in idle:
            connection.close()

    __del__ = close


async def block(connection: Stream, to_write: bool, seconds: float | None) -> None:
    poll = select.poll()
    poll.register(descriptor(connection, to_write), select.POLLOUT if to_write else select.POLLIN)
    if not poll.poll(None if seconds is None or seconds > _LONGEST_POLL_SECONDS else seconds * 1000):
        raise TimeoutError


def run_blocking(coroutine: "Coroutine[Any, Any, T]") -> "T":
    try:
        coroutine.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    coroutine.close()
    raise RuntimeError("a blocking call cannot await anything; use ccsfs.AsyncWorkspace.")


def request(method: str, target: str, arguments: Mapping[str, object] | None, agent: str | None) -> bytes:
    body = json.dumps(arguments).encode() if arguments else b""
    name = f"Ccsfs-Agent: {agent}\r\n" if agent else ""
    fields = f"Host: ccsfs\r\nConnection: keep-alive\r\n{name}Content-Length: {len(body)}\r\n"
    return f"{method} {target} HTTP/1.1\r\n{fields}\r\n".encode() + body


async def exchange(connection: Stream, request: bytes, patience: float | None, wait: Wait) -> tuple[int, Report, bool]:
    """The answer's status and report, and whether the connection can be used again."""
    rest, cut_off = memoryview(request), False
    while rest and not cut_off:
        try:
            rest = rest[connection.send(rest, _socket.MSG_NOSIGNAL) :]
        except BlockingIOError:
            await wait(connection, True, patience)
        except ConnectionError:
            cut_off = True  # An answer may say why.
    answer, start, end = bytearray(), 0, None
    while end is None or len(answer) < end:
        await wait(connection, False, patience)
        try:
            data = connection.recv(_CHUNK_BYTES)
        except BlockingIOError:
            continue
        except ConnectionResetError:  # It was closed with some of the request unread.
            data, cut_off = b"", True
        if not data:
            raise NotReceived if cut_off and not answer else ConnectionError
        answer += data
        if end is None and (start := answer.find(b"\r\n\r\n") + 4) >= 4:
            head = answer[:start].lower()
            end = start + int(head.partition(b"\r\ncontent-length:")[2].partition(b"\r")[0])
    status = int(head[9:12])
    if status == _CLOSED_IDLE:
        raise NotReceived
    return status, json.loads(answer[start:]), b"\r\nconnection: close" not in head
