"""The control socket: who may connect, and who the caller is."""

import contextlib
import logging
import os
import socket
import struct
from collections.abc import Awaitable, Callable, Iterator
from http import HTTPStatus
from typing import Final
from urllib.parse import unquote_to_bytes

import trio

from ccsfs import later, options, state
from ccsfs.backing import descriptor_path
from ccsfs.control import pacing, routes
from ccsfs.control.http import MADE_WAY, Exchange
from ccsfs.control.requests import Problem, Request
from ccsfs.errors import UserError
from ccsfs.guard.core import Guard
from ccsfs.reports import Report, as_text
from coordinator.agents import Agent

log = logging.getLogger(__name__)

MOST_CONNECTIONS: Final = 256
"""Of those that are idle, or whose request is still arriving."""
MOST_WAITING: Final = 4096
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
        self._idle: dict[trio.CancelScope, None] = {}  # The connections that are waited for, the oldest first.
        self._waiting = 0

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            while True:
                stream = await self._listener.accept()
                while len(self._idle) >= MOST_CONNECTIONS:
                    # The oldest makes way, so that stalled clients cannot shut the others out.
                    oldest = next(iter(self._idle))
                    del self._idle[oldest]
                    oldest.cancel()
                scope = trio.CancelScope()
                self._idle[scope] = None
                nursery.start_soon(self._serve, stream, scope)

    async def _serve(self, stream: trio.SocketStream, scope: trio.CancelScope) -> None:
        exchange = Exchange(stream)
        try:
            with scope, contextlib.suppress(trio.BrokenResourceError):
                while True:
                    status, report = await self._answer(stream, exchange, scope)
                    await exchange.reply(status, await pacing.encode(report))
                    self._idle[scope] = None
                    if not await exchange.await_another():
                        break
            if scope.cancelled_caught:
                with contextlib.suppress(OSError):  # So a client whose request crossed this knows to send it again.
                    os.write(stream.socket.fileno(), MADE_WAY)
        except Exception:
            log.exception("an answer could not be sent")
        finally:
            self._idle.pop(scope, None)
            stream.socket.close()

    async def _answer(
        self, stream: trio.SocketStream, exchange: Exchange, scope: trio.CancelScope
    ) -> tuple[HTTPStatus, Report]:
        try:
            method, resource, arguments, name = await exchange.receive()
            if scope.cancel_called:
                await trio.lowlevel.checkpoint()
            del self._idle[scope]
            request = Request(self._guard, await self._caller(stream, name), True, arguments)
            if routes.may_wait(method, resource):
                report = await self._while_connected(exchange, lambda: routes.answer(method, resource, request))
            else:
                report = await routes.answer(method, resource, request)
        except Problem as problem:
            return problem.status, {"error": str(problem), **problem.facts}
        except trio.BrokenResourceError:
            raise
        except Exception:
            log.exception("a request on the socket failed")
            return HTTPStatus.INTERNAL_SERVER_ERROR, {"error": f"the daemon failed at this; see its {state.LOG}."}
        finally:
            self._on_activity()
        return HTTPStatus.OK, report

    async def _while_connected(self, exchange: Exchange, answer: Callable[[], Awaitable[Report]]) -> Report:
        """Cancels the handler when its client leaves."""
        if self._waiting >= MOST_WAITING:
            message = f"{MOST_WAITING} requests are waiting already; end some of them."
            raise Problem(message, HTTPStatus.SERVICE_UNAVAILABLE)
        outcome: Report | Exception = trio.BrokenResourceError()

        async def watch() -> None:
            await exchange.await_departure()
            nursery.cancel_scope.cancel()

        self._waiting += 1
        async with trio.open_nursery() as nursery:
            nursery.start_soon(watch)
            try:
                outcome = await answer()
            except Exception as problem:  # The nursery would wrap it in a group.
                outcome = problem
            finally:
                self._waiting -= 1
                nursery.cancel_scope.cancel()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def _caller(self, stream: trio.SocketStream, name: bytes | None) -> Agent:
        pid, user, _ = _CREDENTIALS.unpack(stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
        if not is_owner(user):
            raise Problem(f"the socket is its owner's; read {state.CONTROL_FOLDER}/ instead.", HTTPStatus.FORBIDDEN)
        agent = await later.run(lambda: self._guard.processes.agent(pid, waiting=False))
        if agent is None or agent.started.pid != pid:
            raise Problem("the process that connected is gone; connect from the one that asks.", HTTPStatus.FORBIDDEN)
        if name is None:
            return agent
        text = as_text(unquote_to_bytes(name))
        if fault := options.name_fault(text):
            raise Problem(f"the name in Ccsfs-Agent {fault}; choose another.")
        return self._guard.processes.guise(agent, text)
