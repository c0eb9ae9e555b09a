"""The control socket, and the pipes that stand in for it in a sandbox: who may connect, and who the caller is."""

import contextlib
import functools
import logging
import os
import select
import socket
import struct
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Final
from urllib.parse import unquote_to_bytes

import trio
from msgspec import Struct

from ccsfs.base import options, retry, state_paths
from ccsfs.base.linux.pipes import Pipes, Stream
from ccsfs.features import report_json
from ccsfs.features.requests import Problem, Reply, Request, is_owner
from ccsfs.features.router import Router
from ccsfs.protocol.encoding import as_text
from ccsfs.server.http import Exchange
from ccsfs.workspace.processes import Processes
from coordinator.rules.agents import Agent

log = logging.getLogger(__name__)

MOST_CONNECTIONS: Final = 256
"""Of those that are idle, or whose request is still arriving."""
MOST_WAITING: Final = 4096
_CREDENTIALS = struct.Struct("iII")
_POSTS_FROM_SANDBOX: Final = frozenset(
    {
        *("/reacquire", "/merge", "/hook", "/borrow", "/lend", "/inbox", "/send", "/claim", "/release", "/gate"),
        *("/gate/end", "/work/files", "/work/view", "/session/heartbeat", "/session/abort"),
    }
)
"""None of these writes a file of the caller's choice, which its sandbox may protect. A draft was saved from within."""


class _Connection(Struct, eq=False):
    socket: Stream
    exchange: Exchange
    scope: trio.CancelScope
    process: Agent | None = None


class Server:
    def __init__(
        self, router: Router, processes: Processes, listener: socket.socket, on_activity: Callable[[], None]
    ) -> None:
        self._router = router
        self._processes = processes
        self._listener = listener
        self._on_activity = on_activity
        self._idle: dict[_Connection, None] = {}  # Those that are waited for, the oldest first.
        self._waiting: set[_Connection] = set()
        self._connections = 0
        self._accepting = trio.CancelScope()
        self._stopped = trio.Event()
        self._nursery: trio.Nursery
        self.arrivals = select.epoll()
        """Readable while a client waits to be accepted or read."""
        self.arrivals.register(listener, select.EPOLLIN)
        listener.setblocking(False)

    async def run(self) -> None:
        self._accepting = trio.CancelScope()
        async with trio.open_nursery() as self._nursery:
            with self._accepting:
                while True:
                    await trio.lowlevel.wait_readable(self._listener)
                    await trio.lowlevel.checkpoint_if_cancelled()
                    with contextlib.suppress(BlockingIOError, ConnectionAbortedError):
                        self._admit(self._listener.accept()[0])
        self._stopped.set()

    async def connect_pipes(self, caller: Agent, thread: int, requests: int, replies: int) -> None:
        """Serves a process of the mount's owner on two of its descriptors."""
        pipes = await trio.to_thread.run_sync(Pipes.of_process, thread, requests, replies)
        self._admit(pipes, caller)

    def _admit(self, accepted: Stream, process: Agent | None = None) -> None:
        while len(self._idle) >= MOST_CONNECTIONS:
            # The oldest makes way, so that stalled clients cannot shut the others out.
            oldest = next(iter(self._idle))
            del self._idle[oldest]
            oldest.scope.cancel()
        connection = _Connection(accepted, Exchange(accepted), trio.CancelScope(), process)
        self._idle[connection] = None
        self._connections += 1
        self._nursery.start_soon(self._serve, connection)

    def under_way(self) -> str | None:
        is_busy = self._connections > len(self._idle) + len(self._waiting)
        return "a ccsfs command is still at work" if is_busy else None

    def stop(self) -> None:
        """Those who wait, or are about to ask, are told to ask again. The next daemon answers them."""
        self._accepting.cancel()
        for connection in *self._idle, *self._waiting:
            connection.scope.cancel()
        self._idle.clear()

    async def stopped(self) -> None:
        await self._stopped.wait()

    async def _serve(self, connection: _Connection) -> None:
        exchange = connection.exchange
        try:
            os.set_blocking(connection.socket.fileno(), False)
            self.arrivals.register(connection.socket, select.EPOLLIN)
            with connection.scope, contextlib.suppress(ConnectionError):
                while True:
                    status, report = await self._answer(connection)
                    await exchange.reply(status, await report_json.encode(report))
                    self._idle[connection] = None
                    if not await exchange.await_another():
                        break
            if connection.scope.cancelled_caught:
                exchange.ask_to_reconnect()
        except Exception:
            log.exception("an answer could not be sent")
        finally:
            self._idle.pop(connection, None)
            self._connections -= 1
            with contextlib.suppress(OSError):
                self.arrivals.unregister(connection.socket)
            trio.lowlevel.notify_closing(connection.socket)
            connection.socket.close()

    async def _answer(self, connection: _Connection) -> tuple[HTTPStatus, Reply]:
        try:
            method, resource, arguments, name = await connection.exchange.receive()
            if connection not in self._idle:  # It has just been told to make way.
                await trio.lowlevel.checkpoint()
            del self._idle[connection]
            if isinstance(connection.socket, Pipes) and method != "GET" and resource not in _POSTS_FROM_SANDBOX:
                cause = "this can change files that a sandbox protects, so it needs the socket, which is out of reach"
                raise Problem(f"{cause}; ask for approval to run it outside the sandbox.", HTTPStatus.FORBIDDEN)
            request = Request(await self._caller(connection, name), True, arguments)
            if self._router.may_wait(method, resource):
                answer = functools.partial(self._router.answer, method, resource, request)
                return HTTPStatus.OK, await self._while_connected(connection, answer)
            return HTTPStatus.OK, await self._router.answer(method, resource, request)
        except Problem as problem:
            return problem.status, {"error": str(problem), **problem.facts}
        except ConnectionError:
            raise
        except Exception:
            log.exception("a request on the socket failed")
            return HTTPStatus.INTERNAL_SERVER_ERROR, {"error": f"the daemon failed at this; see its {state_paths.LOG}."}
        finally:
            self._on_activity()

    async def _while_connected(self, connection: _Connection, answer: Callable[[], Awaitable[Reply]]) -> Reply:
        """Cancels the handler when its client leaves."""
        if len(self._waiting) >= MOST_WAITING:
            message = f"{MOST_WAITING} requests are waiting already; end some of them."
            raise Problem(message, HTTPStatus.SERVICE_UNAVAILABLE)
        outcome: Reply | Exception = ConnectionAbortedError()

        async def watch() -> None:
            await connection.exchange.await_departure()
            nursery.cancel_scope.cancel()

        self._waiting.add(connection)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(watch)
            try:
                outcome = await answer()
            except Exception as problem:  # The nursery would wrap it in a group.
                outcome = problem
            finally:
                self._waiting.remove(connection)
                nursery.cancel_scope.cancel()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def _caller(self, connection: _Connection, name: bytes | None) -> Agent:
        processes = self._processes
        processes.reap()
        if connection.process is None or connection.process.ended:
            connection.process = await self._peer(connection.socket)
        return connection.process if name is None else processes.alias(connection.process, _agent_name(name))

    async def _peer(self, accepted: Stream) -> Agent:
        gone = Problem("the process that connected is gone; connect from the one that asks.", HTTPStatus.FORBIDDEN)
        if isinstance(accepted, Pipes):
            raise gone
        pid, user, _ = _CREDENTIALS.unpack(
            accepted.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        )
        if not is_owner(user):
            raise Problem(
                f"the socket is its owner's; read {state_paths.CONTROL_FOLDER}/ instead.", HTTPStatus.FORBIDDEN
            )
        agent = await retry.run(lambda: self._processes.agent(pid, waiting=False))
        if agent is None or agent.started.pid != pid:
            raise gone
        return agent


@functools.lru_cache(maxsize=256)
def _agent_name(header: bytes) -> str:
    name = as_text(unquote_to_bytes(header))
    if fault := options.name_fault(name):
        raise Problem(f"the name in Ccsfs-Agent {fault}; choose another.")
    return name
