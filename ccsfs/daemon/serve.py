"""The daemon: one process that serves a workspace's mount and its control socket, as a child of the keeper."""

import errno
import gc
import importlib.util
import logging
import os
import resource
import signal
import socket
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Final

import pyfuse3
import trio

from ccsfs.base import state_paths
from ccsfs.base.errors import UserError
from ccsfs.base.mount_options import MountOptions
from ccsfs.base.text import say
from ccsfs.daemon.assembly import Daemon, assemble
from ccsfs.daemon.handover import Handover
from ccsfs.daemon.holdings import Holdings
from ccsfs.daemon.line import Kind, Line
from ccsfs.daemon.log import Log
from ccsfs.engine.recovery import recover
from ccsfs.fuse import session
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.inheritance import Inheritance
from ccsfs.workspace.own_code import keep_out_of_mount
from ccsfs.workspace.settings import LiveSettings
from coordinator.store.interface import MEMBERSHIP, StoreError
from coordinator.store.postgres.replica import Replica
from coordinator.store.sqlite.database import SqliteStore

if TYPE_CHECKING:
    from ccsfs.cluster.hosting import Hosting

log = logging.getLogger(__name__)

EXIT_RESTART: Final = 75
"""The daemon has saved all, and asks for a successor."""
ENDING_SIGNALS: Final = signal.SIGTERM, signal.SIGINT, signal.SIGHUP

_MOST_DESCRIPTORS = 1 << 20
_RESTART_SECONDS = 1.0
# A full collection of a large tree stalls the mount for a second. Maintenance makes one, seldom and in a lull.
_COLLECT_ONLY_THE_YOUNG = 4000, 4, 1 << 30
_BELONGS_ELSEWHERE = (
    "this folder is a host of a workspace in PostgreSQL; mount it with --store, or with --leave to go on by itself."
)
_REMEDIES = {errno.ENOSPC: "free some space there", errno.EPROTO: "use the ccsfs that wrote it, or a later one"}


def hosting_for(options: MountOptions) -> "Hosting | None":
    if options.shared is None:
        return None
    if importlib.util.find_spec("psycopg") is None:
        raise UserError("--store needs psycopg; install it with `pip install 'ccsfs[postgres]'`.")
    from ccsfs.cluster.hosting import Hosting

    return Hosting(options.shared)


def prepare(options: MountOptions, backing_fd: int) -> None:
    """In the keeper, for all of its daemons. Call `hosting_for` first, which imports."""
    keep_out_of_mount((options.mountpoint, options.folder), backing_fd)
    os.chdir("/")
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, _MOST_DESCRIPTORS), hard_limit))
    gc.freeze()
    gc.set_threshold(*_COLLECT_ONLY_THE_YOUNG)
    gc.enable()


def serve(held: Holdings, line: Line, own_log: Log) -> int:
    """Returns the exit code, once the mount has ended or a restart is due, and the state is saved."""
    options, inheritance, state_folder = held.options, held.inheritance, held.state_folder
    is_first = inheritance.earlier_daemons == 0
    os.umask(0)  # The kernel has applied the caller's.
    backing, hosting = Backing(options.folder, held.backing), hosting_for(options)
    settings = LiveSettings(backing, inheritance.settings, resumes=not is_first, mountpoint=options.mountpoint)
    leave = options.leave and is_first

    def hold(number: int, fd: int | None) -> None:
        line.send(Kind.RELEASE if fd is None else Kind.HOLD, number, fd)

    def ready() -> None:
        own_log.take_stderr()
        line.send(Kind.READY)

    gc.disable()  # Loading the state makes no garbage to look for.
    try:
        store = (Replica if hosting or leave else SqliteStore)(os.path.join(state_folder, state_paths.DATABASE))
        try:
            for finding in recover(backing, store):
                say(finding)
            if leave and isinstance(store, Replica):
                store.leave()
            if not hosting and store.fact(MEMBERSHIP):
                raise UserError(_BELONGS_ELSEWHERE)
            listener = socket.socket(fileno=held.listener)
            daemon = assemble(
                backing,
                settings,
                store,
                options.mountpoint,
                state_folder,
                listener,
                inheritance,
                hold,
                hosting,
                options.observe,
                options.allow_other,
            )
            if options.allow_root:
                daemon.operations.refuse_other_users()
            gc.freeze()  # This pair makes all of it old, without the two collections that would look through it.
            gc.unfreeze()
            gc.enable()
            return trio.run(_run, daemon, line, inheritance, ready)
        finally:
            store.close()
    except StoreError as problem:
        remedy = _REMEDIES.get(problem.errno, f"move {state_folder} aside to start afresh; the files are not affected")
        raise UserError(f"the workspace's state cannot be used ({problem}); {remedy}.") from problem


async def _run(daemon: Daemon, line: Line, inheritance: Inheritance, ready: Callable[[], None]) -> int:
    if hosts := daemon.hosts:
        await hosts.prepare()
    daemon.maintenance.start()

    def stop() -> None:
        pyfuse3.terminate()
        daemon.server.stop()

    handover = Handover(line, daemon.held_opens.drain, daemon.obstacles, stop)
    with trio.open_signal_receiver(*ENDING_SIGNALS) as signals:

        async def stop_at_signal() -> None:
            await anext(signals)
            pyfuse3.terminate()

        await _connect(daemon, line)
        try:
            await daemon.open_table.resume(inheritance.held_files, inheritance.ended_at)
            await daemon.runners.resume()
            daemon.held_opens.resume()
            async with trio.open_nursery() as nursery:
                for task in *daemon.tasks, *(hosts.tasks() if hosts else ()):
                    nursery.start_soon(_keep_running, task)
                nursery.start_soon(stop_at_signal)
                nursery.start_soon(handover.run)
                if hosts:
                    nursery.start_soon(hosts.announce, ready)
                else:
                    ready()
                await daemon.loop.run()
                if handover.is_restart:
                    await daemon.server.stopped()
                nursery.cancel_scope.cancel()
        finally:
            pyfuse3.close(unmount=False)
        daemon.maintenance.finish()
        if handover.is_restart:
            daemon.open_table.hand_over()
            daemon.held_opens.hand_over()
        if hosts:
            await hosts.finish()
    return EXIT_RESTART if handover.is_restart else 0


async def _connect(daemon: Daemon, line: Line) -> None:
    """The keeper mounts now, if it has not yet."""
    line.send(Kind.CONNECT)
    answer = line.receive()
    if answer is None or answer.fd is None:
        raise UserError(answer.value if answer else "the keeper has gone.")
    daemon.notifier.device = answer.fd
    reply = await session.start(daemon.operations, daemon.loop, answer.fd, bytes.fromhex(answer.value))
    line.send(Kind.INIT_REPLY, reply.hex())


async def _keep_running(task: Callable[[], Awaitable[None]]) -> None:
    """A fault in background work must not take the mount with it."""
    while True:
        try:
            return await task()
        except Exception:
            log.exception("background work failed, and starts again")
            await trio.sleep(_RESTART_SECONDS)
