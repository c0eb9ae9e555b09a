"""The HTTP requests of one connection and their answers, with limits on size and time."""

import contextlib
import json
from http import HTTPStatus
from typing import Final, NamedTuple

import h11
import trio

from ccsfs.control.requests import Problem, parse_query

MOST_HEAD_BYTES: Final = 64 << 10
MOST_BODY_BYTES: Final = 64 << 20
PATIENCE_SECONDS: Final = 10.0
"""For a whole request to arrive, and again for the whole answer to be taken."""

_WHY_CLOSED = b'{"error": "this idle connection made way for others, and nothing was done; connect again."}\n'
MADE_WAY: Final = b"HTTP/1.1 408 Request Timeout\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s" % (
    len(_WHY_CLOSED),
    _WHY_CLOSED,
)

_CHUNK_BYTES = 32 << 10


class Question(NamedTuple):
    method: str
    resource: str
    arguments: dict[str, object]
    agent: bytes | None  # The header `Ccsfs-Agent`.


class Exchange:
    def __init__(self, stream: trio.abc.Stream) -> None:
        self._stream = stream
        self._http = h11.Connection(h11.SERVER, max_incomplete_event_size=MOST_HEAD_BYTES)
        self._wants_body = True

    async def await_another(self) -> bool:
        """After a reply: does the connection go on? It may lie idle for any time."""
        if self._http.our_state is not h11.DONE or self._http.their_state is not h11.DONE:
            return False
        self._http.start_next_cycle()
        if not self._http.trailing_data[0]:
            self._http.receive_data(bytes(await self._stream.receive_some(_CHUNK_BYTES)))
        return True

    async def await_departure(self) -> None:
        """While a request is being answered: returns once the client has left, or sends on without end."""
        with contextlib.suppress(trio.BrokenResourceError):
            while data := await self._stream.receive_some(_CHUNK_BYTES):
                self._http.receive_data(bytes(data))
                if len(self._http.trailing_data[0]) > MOST_HEAD_BYTES:
                    return

    async def receive(self) -> Question:
        try:
            with trio.fail_after(PATIENCE_SECONDS):
                head, body = await self._receive()
        except trio.TooSlowError:
            message = f"the request took more than {PATIENCE_SECONDS:.0f} s to arrive; send it at once."
            raise Problem(message, HTTPStatus.REQUEST_TIMEOUT) from None
        except h11.RemoteProtocolError as problem:
            message = f"the request cannot be read; send HTTP/1.1 with a head of {MOST_HEAD_BYTES >> 10} KiB at most."
            raise Problem(message, HTTPStatus(problem.error_status_hint)) from None
        resource, _, query = head.target.partition(b"?")
        arguments, agent = parse_query(query) | _parse_body(body), dict(head.headers).get(b"ccsfs-agent")
        return Question(head.method.decode(), resource.decode(errors="replace"), arguments, agent)

    async def _receive(self) -> tuple[h11.Request, bytearray]:
        head = await self._next_event()
        if not isinstance(head, h11.Request):
            raise trio.BrokenResourceError
        self._wants_body = head.method != b"HEAD"
        _check_size(int(dict(head.headers).get(b"content-length", 0)))
        if self._http.they_are_waiting_for_100_continue:
            await self._send(h11.InformationalResponse(status_code=HTTPStatus.CONTINUE, headers=[]))
        body = bytearray()
        while isinstance(event := await self._next_event(), h11.Data):
            body += event.data
            _check_size(len(body))
        return head, body

    async def _next_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(bytes(await self._stream.receive_some(_CHUNK_BYTES)))
        return event

    async def reply(self, status: HTTPStatus, body: bytes) -> None:
        headers = [("Content-Type", "application/json"), ("Content-Length", str(len(body)))]
        if self._http.their_state is not h11.DONE:
            headers.append(("Connection", "close"))
        with trio.move_on_after(PATIENCE_SECONDS):
            await self._send(h11.Response(status_code=status, reason=status.phrase, headers=headers))
            if self._wants_body:
                await self._send(h11.Data(body))
            await self._send(h11.EndOfMessage())

    async def _send(self, event: h11.Event) -> None:
        for data in self._http.send_with_data_passthrough(event) or ():
            if data:
                await self._stream.send_all(data)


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
