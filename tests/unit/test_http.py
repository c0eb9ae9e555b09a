"""The HTTP server, on a virtual clock."""

import socket
from http import HTTPStatus

import pytest

from ccsfs.features.requests import Problem
from ccsfs.server import http


async def test_patience_has_an_end(autojump_clock):
    client, server = socket.socketpair()
    with client, server:
        server.setblocking(False)
        exchange = http.Exchange(server)
        with pytest.raises(Problem) as raised:
            await exchange.receive()
        assert raised.value.status == HTTPStatus.REQUEST_TIMEOUT
        with pytest.raises(ConnectionError):
            await exchange.reply(raised.value.status, b"never read" * 1_000_000)
