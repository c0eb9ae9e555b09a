"""The control socket: who may connect, and who the caller is."""

import contextlib
import logging
import os
import socket
import struct
from collections.abc import Callable, Iterator
from http import HTTPStatus
from typing import Final

import trio

from ccsfs import later, state
from ccsfs.backing import descriptor_path
from ccsfs.control import pacing, routes
from ccsfs.control.http import Exchange
from ccsfs.control.requests import Problem, Request
from ccsfs.errors import UserError
from ccsfs.guard.core import Guard
from ccsfs.reports import Report
from coordinator.agents import Agent

log = logging.getLogger(__name__)

MOST_CONNECTIONS: Final = 256
_CREDENTIALS = struct.Struct("iII")


def is_owner(user: int) -> bool:
    return user in (0, os.geteuid())


@contextlib.contextmanager
def listening(state_folder: str) -> Iterator[socket.socket]:
    """The caller holds the state's lock, so a socket that is there already is a dead one."""
    with contextlib.ExitStack() as stack:
        folder_fd = os.open(state_folder, os.O_PATH | os.O_DIRECTORY)
        stack.callback(os.close, folder_fd)
        address = f"{descriptor_path(folder_fd)}/{state.SOCKET}"  # The real path may be too long for an address.
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        try:
            _remove(address)
            listener.bind(address)
            stack.callback(_remove, address)
            os.chmod(address, 0o600)
        except OSError as problem:
            raise UserError(
                f"cannot make a socket in {state_folder} ({problem.strerror}); set XDG_STATE_HOME to a local folder."
            ) from None
        listener.listen(socket.SOMAXCONN)
        yield listener


def _remove(address: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(address)


class Server:
    def __init__(self, guard: Guard, listener: socket.socket, on_activity: Callable[[], None]) -> None:
        self._guard = guard
        self._listener = trio.SocketListener(trio.socket.from_stdlib_socket(listener))
        self._on_activity = on_activity
        self._connections: dict[trio.SocketStream, trio.CancelScope] = {}

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            while True:
                stream = await self._listener.accept()
                if len(self._connections) >= MOST_CONNECTIONS:
                    # The oldest makes way, so that stalled clients cannot shut the others out.
                    self._connections.pop(next(iter(self._connections))).cancel()
                self._connections[stream] = scope = trio.CancelScope()
                nursery.start_soon(self._serve, stream, scope)

    async def _serve(self, stream: trio.SocketStream, scope: trio.CancelScope) -> None:
        exchange = Exchange(stream)
        try:
            with scope, contextlib.suppress(trio.BrokenResourceError):
                status, report = await self._answer(stream, exchange)
                await exchange.reply(status, await pacing.encode(report))
        except Exception:
            log.exception("an answer could not be sent")
        finally:
            self._connections.pop(stream, None)
            stream.socket.close()

    async def _answer(self, stream: trio.SocketStream, exchange: Exchange) -> tuple[HTTPStatus, Report]:
        try:
            method, resource, arguments = await exchange.receive()
            request = Request(self._guard, await self._caller(stream), True, arguments)
            report = await routes.answer(method, resource, request)
        except Problem as problem:
            return problem.status, {"error": str(problem), **problem.facts}
        except trio.BrokenResourceError:
            raise
        except Exception:
            log.exception("a request on the socket failed")
            return HTTPStatus.INTERNAL_SERVER_ERROR, {"error": f"the daemon failed at this; see its {state.LOG}."}
        self._on_activity()
        return HTTPStatus.OK, report

    async def _caller(self, stream: trio.SocketStream) -> Agent:
        pid, user, _ = _CREDENTIALS.unpack(stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
        if not is_owner(user):
            raise Problem(f"the socket is its owner's; read {state.CONTROL_FOLDER}/ instead.", HTTPStatus.FORBIDDEN)
        agent = await later.run(lambda: self._guard.processes.agent(pid, waiting=False))
        if agent is None or agent.started.pid != pid:
            raise Problem("the process that connected is gone; connect from the one that asks.", HTTPStatus.FORBIDDEN)
        return agent
