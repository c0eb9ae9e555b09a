"""Answers one request about a folder that is not mounted, or recovers it. It uses the daemon's own parts."""

import contextlib
import os
import socket
from collections.abc import Iterator
from http import HTTPStatus

import trio

from ccsfs.base import retry, state_paths
from ccsfs.base.errors import UserError
from ccsfs.base.text import say
from ccsfs.daemon import locks
from ccsfs.daemon.assembly import Daemon, assemble
from ccsfs.daemon.log import Log
from ccsfs.engine.recovery import recover
from ccsfs.features import report_json
from ccsfs.features.arguments import parse_query
from ccsfs.features.requests import Problem, Request
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.settings import LiveSettings
from coordinator.store.interface import MEMBERSHIP, StoreError
from coordinator.store.postgres.replica import Replica


def answer(folder: str, method: str, target: str, arguments: dict[str, object]) -> tuple[int, bytes]:
    """The status and the JSON. Call it in a fork: it acts for the parent, and holds the state's lock until it ends."""
    resource, _, query = target.partition("?")
    arguments = parse_query(query.encode()) | arguments
    with _recovered(folder) as daemon:
        if daemon is None:
            raise UserError(f"{folder} shares its history with other hosts; mount it with --store to read that.")
        return trio.run(_answer, daemon, method, resource, arguments)


def finish_writes(folder: str) -> None:
    """Those that a crash has cut short. It holds the state's lock until the process ends."""
    with _recovered(folder) as daemon:
        if daemon:
            daemon.maintenance.start()
            daemon.maintenance.finish()


@contextlib.contextmanager
def _recovered(folder: str) -> Iterator[Daemon | None]:
    """None for one of several hosts, whose daemon needs the database."""
    backing = Backing(folder)
    state_folder, _ = locks.lock_state(folder)
    Log(state_folder, foreground=False)
    os.umask(0)  # The history has each file's whole mode.
    try:
        with contextlib.ExitStack() as opened:
            store = opened.enter_context(contextlib.closing(Replica(os.path.join(state_folder, state_paths.DATABASE))))
            for finding in recover(backing, store):
                say(finding)
            if store.fact(MEMBERSHIP):
                yield None
            else:
                listener = opened.enter_context(socket.socket(socket.AF_UNIX))
                yield assemble(backing, LiveSettings(backing), store, folder, state_folder, listener)
    except StoreError as problem:
        raise UserError(f"the workspace's state cannot be used ({problem}); run `ccsfs doctor`.") from None


async def _answer(daemon: Daemon, method: str, resource: str, arguments: dict[str, object]) -> tuple[int, bytes]:
    daemon.maintenance.start()
    caller = await retry.run(lambda: daemon.processes.agent(os.getppid(), waiting=False))
    request = Request(caller or daemon.processes.stranger(), True, arguments)
    try:
        status, reply = HTTPStatus.OK, await daemon.router.answer(method, resource, request)
    except Problem as problem:
        status, reply = problem.status, {"error": str(problem), **problem.facts}
    daemon.maintenance.finish()
    return status.value, await report_json.encode(reply)
