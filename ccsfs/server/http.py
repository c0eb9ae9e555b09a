"""The HTTP requests of one connection and their answers, with limits on size and time."""

import contextlib
import json
import socket
from http import HTTPStatus
from typing import Final, NamedTuple

import h11
import trio

from ccsfs.base.linux.pipes import Stream, descriptor
from ccsfs.features.arguments import parse_query
from ccsfs.features.requests import Problem

MOST_HEAD_BYTES: Final = 64 << 10
MOST_BODY_BYTES: Final = 64 << 20
PATIENCE_SECONDS: Final = 10.0
"""For a whole request to arrive, and again for the whole answer to be taken."""

_CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
_CLOSE = "Connection: close\r\n"
_CHUNK_BYTES = 32 << 10


class HttpRequest(NamedTuple):
    method: str
    resource: str
    arguments: dict[str, object]
    agent: bytes | None  # The header `Ccsfs-Agent`.


class Exchange:
    """On a socket that does not block. A small request costs one turn of the scheduler, and no timer."""

    def __init__(self, connection: Stream) -> None:
        self._socket = connection
        self._unread = b""  # What has arrived of the next request.
        self._wants_body = True
        self._goes_on = False

    async def await_another(self) -> bool:
        """After a reply: does the connection go on? It may lie idle for any time."""
        if self._goes_on and self._unread:
            await trio.lowlevel.checkpoint()
        elif self._goes_on:
            self._unread = await self._read()
        return self._goes_on and bool(self._unread)

    async def await_departure(self) -> None:
        """While a request is being answered: returns once the client has left, or sends on without end."""
        while len(self._unread) <= MOST_HEAD_BYTES and (data := await self._read()):
            self._unread += data

    async def receive(self) -> HttpRequest:
        self._goes_on, self._wants_body = False, True
        try:
            head, body = await self._receive()
        except trio.TooSlowError:
            message = f"the request took more than {PATIENCE_SECONDS:.0f} s to arrive; send it at once."
            raise Problem(message, HTTPStatus.REQUEST_TIMEOUT) from None
        except h11.RemoteProtocolError as problem:
            message = f"the request cannot be read; send HTTP/1.1 with a head of {MOST_HEAD_BYTES >> 10} KiB at most."
            raise Problem(message, HTTPStatus(problem.error_status_hint)) from None
        resource, _, query = head.target.partition(b"?")
        arguments = parse_query(query) | _parse_body(body) if query else _parse_body(body)
        return HttpRequest(
            head.method.decode(), resource.decode(errors="replace"), arguments, _header(head, b"ccsfs-agent")
        )

    async def _receive(self) -> tuple[h11.Request, bytearray]:
        """h11 only parses: to let it write the answers too would double the cost of a request."""
        parser = h11.Connection(h11.SERVER, max_incomplete_event_size=MOST_HEAD_BYTES)
        if self._unread:
            parser.receive_data(self._unread)
        deadline, head, body = trio.current_time() + PATIENCE_SECONDS, None, bytearray()
        while True:
            event = parser.next_event()
            if type(event) is h11.Request:
                head, self._wants_body = event, event.method != b"HEAD"
                _check_size(int(_header(head, b"content-length") or 0))
                if parser.they_are_waiting_for_100_continue:
                    await self._send(_CONTINUE)
            elif type(event) is h11.Data:
                body += event.data
                _check_size(len(body))
            elif event is h11.NEED_DATA:
                with trio.fail_at(deadline):
                    parser.receive_data(await self._read())
            elif head and type(event) is h11.EndOfMessage:
                # Only on request, since a simple client reads its answer up to the connection's end.
                is_wanted = b"keep-alive" in (_header(head, b"connection") or b"").lower()
                self._unread, self._goes_on = parser.trailing_data[0], is_wanted and parser.their_state is h11.DONE
                return head, body
            else:
                raise ConnectionAbortedError

    async def reply(self, status: HTTPStatus, body: bytes) -> None:
        await self._send(_head(status, len(body), self._goes_on) + body * self._wants_body)

    def ask_to_reconnect(self) -> None:
        """So that a client whose request crosses the closing knows to send it again."""
        body = (
            b'{"error": "this connection made way for others or for a restart, and nothing was done; connect again."}\n'
        )
        with contextlib.suppress(OSError):
            self._socket.send(_head(HTTPStatus.REQUEST_TIMEOUT, len(body), False) + body, socket.MSG_NOSIGNAL)

    async def _read(self) -> bytes:
        while True:
            await trio.lowlevel.wait_readable(self._socket)
            try:
                return self._socket.recv(_CHUNK_BYTES)
            except BlockingIOError:
                continue
            except ConnectionResetError:
                return b""

    async def _send(self, data: bytes) -> None:
        rest, deadline = memoryview(data), None
        while True:
            with contextlib.suppress(BlockingIOError):
                rest = rest[self._socket.send(rest, socket.MSG_NOSIGNAL) :]
            if not rest:
                return
            deadline = deadline or trio.current_time() + PATIENCE_SECONDS
            with trio.move_on_at(deadline) as patience:
                await trio.lowlevel.wait_writable(descriptor(self._socket, to_write=True))
            if patience.cancelled_caught:
                raise ConnectionAbortedError


def _header(head: h11.Request, wanted: bytes) -> bytes | None:
    for name, value in head.headers.raw_items():
        if name.lower() == wanted:
            return value
    return None


def _head(status: HTTPStatus, body_bytes: int, goes_on: bool) -> bytes:
    fields = f"Content-Type: application/json\r\nContent-Length: {body_bytes}\r\n"
    return f"HTTP/1.1 {status:d} {status.phrase}\r\n{fields}{'' if goes_on else _CLOSE}\r\n".encode()


def _check_size(body_bytes: int) -> None:
    if body_bytes > MOST_BODY_BYTES:
        message = f"the body is too large; send {MOST_BODY_BYTES >> 20} MiB at most."
        raise Problem(message, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)


def _parse_body(body: bytearray) -> dict[str, object]:
    try:
        arguments = json.loads(body or b"{}")
    except (ValueError, RecursionError):
        arguments = None
    if not isinstance(arguments, dict):
        raise Problem("the body is not a JSON object; send one, or none.")
    return arguments
