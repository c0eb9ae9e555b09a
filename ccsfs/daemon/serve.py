"""One process for each workspace: the mount, the coordinator and the control socket."""

import errno
import gc
import logging
import os
import resource
import signal
import socket
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import pyfuse3
import trio

from ccsfs.base import state_paths
from ccsfs.base.errors import UserError
from ccsfs.base.linux import mounts
from ccsfs.daemon.assembly import MakeTree, assemble
from ccsfs.daemon.maintenance import Maintenance
from ccsfs.engine.recovery import recover
from ccsfs.features.guard import Guard
from ccsfs.features.router import Router
from ccsfs.fuse.control import ControlTree
from ccsfs.fuse.fence import Fence
from ccsfs.fuse.loop import RequestLoop
from ccsfs.fuse.operations import Operations
from ccsfs.fuse.overlay_access import OverlayAccess
from ccsfs.fuse.overlay_tree import OverlayTree
from ccsfs.server.socket import Server, listening
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.own_code import keep_out_of_mount
from ccsfs.workspace.settings import LiveSettings
from coordinator.store.interface import MEMBERSHIP, StoreError
from coordinator.store.postgres.replica import Replica
from coordinator.store.sqlite.database import SqliteStore

if TYPE_CHECKING:
    from ccsfs.cluster.hosting import Hosting

log = logging.getLogger(__name__)

_MOST_DESCRIPTORS = 1 << 20
_RESTART_SECONDS = 1.0
# A full collection of a large tree stalls the mount for a second. The chores make one, seldom and in a lull.
_COLLECT_ONLY_THE_YOUNG = 4000, 4, 1 << 30
_BELONGS_ELSEWHERE = (
    "this folder is a host of a workspace in PostgreSQL; mount it with --store, or with --leave to go on by itself."
)
_REMEDIES = {errno.ENOSPC: "free some space there", errno.EPROTO: "use the ccsfs that wrote it, or a later one"}


def serve(
    folder: str,
    mountpoint: str,
    *,
    allow_other: bool,
    observe: bool = False,
    hosting: "Hosting | None" = None,
    leave: bool = False,
    ready: Callable[[], None],
) -> None:
    """Mounts `folder`, calls `ready`, and returns once it is unmounted and its state is saved."""
    backing = Backing(folder)
    settings = LiveSettings(backing)
    keep_out_of_mount(mountpoint)
    os.chdir("/")
    os.umask(0)  # The kernel has applied the caller's.
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, _MOST_DESCRIPTORS), hard_limit))
    gc.set_threshold(*_COLLECT_ONLY_THE_YOUNG)
    state_folder = state_paths.state_folder(folder)
    try:
        store = (Replica if hosting or leave else SqliteStore)(os.path.join(state_folder, state_paths.DATABASE))
        try:
            recover(backing, store)
            if leave and isinstance(store, Replica):
                store.leave()
            if not hosting and store.fact(MEMBERSHIP):
                raise UserError(_BELONGS_ELSEWHERE)
            with listening(state_folder) as listener:
                guard, router, make_tree = assemble(backing, settings, store, mountpoint, state_folder, hosting)
                if observe:
                    guard.observe_mode.begin()
                trio.run(_run, guard, router, make_tree, state_folder, listener, allow_other, ready)
        finally:
            store.close()
    except StoreError as problem:
        remedy = _REMEDIES.get(problem.errno, f"move {state_folder} aside to start afresh; the files are not affected")
        raise UserError(f"the workspace's state cannot be used ({problem}); {remedy}.") from problem


async def _run(
    guard: Guard,
    router: Router,
    make_tree: MakeTree,
    state_folder: str,
    listener: socket.socket,
    allow_other: bool,
    ready: Callable[[], None],
) -> None:
    if hosts := guard.hosts:
        await hosts.prepare()
    chores = Maintenance(guard)
    loop = RequestLoop(chores.notice_activity)
    control = ControlTree(router, guard.processes, state_folder)
    server = Server(router, guard.processes, listener, chores.notice_activity)
    loop.wake_for(server.arrivals.fileno())
    live, watcher = make_tree(control.folder_entry)
    access = OverlayAccess(
        guard.settings, guard.classes, guard.processes, guard.scopes, guard.path_checks, guard.cut_versions
    )
    overlays = OverlayTree(guard.coordinator, guard.kernel, guard.transactions, access, control)
    fence = Fence(guard.mountpoint, guard.settings, guard.nodes, guard.classes, guard.processes, guard.transactions)
    operations = Operations([live, control, overlays], loop, live.statfs)
    guard.transactions.on_commands = lambda any_runs: operations.set_fence(fence if any_runs else None)
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:

        async def stop_at_signal() -> None:
            await anext(signals)
            pyfuse3.terminate()

        _mount(operations, guard, allow_other)
        try:
            async with trio.open_nursery() as nursery:
                for task in chores.run, chores.upkeep.run, watcher.run, guard.kernel.run, server.run:
                    nursery.start_soon(_keep_running, task)
                nursery.start_soon(_keep_running, guard.lifecycle.end_abandoned)
                nursery.start_soon(stop_at_signal)
                if hosts:
                    for part in hosts.tasks():
                        nursery.start_soon(_keep_running, part)
                    nursery.start_soon(hosts.announce, ready)
                else:
                    ready()
                await loop.run()
                nursery.cancel_scope.cancel()
        finally:
            pyfuse3.close(unmount=_is_mounted(guard))
        chores.finish()
        if hosts:
            await hosts.finish()


def _is_mounted(guard: Guard) -> bool:
    """If only a copy in another namespace is left, to unmount would take away what the mountpoint shows now."""
    return any(one.is_ccsfs and one.mountpoint == guard.mountpoint for one in mounts.read_table())


def _mount(operations: Operations, guard: Guard, allow_other: bool) -> None:
    options = {"default_permissions", "subtype=ccsfs", f"fsname={mounts.source_name(guard.backing.folder)}"}
    if allow_other:
        options.add("allow_other")
        operations.enable_acl = True  # Else the kernel would take an access list's mask for the group's rights.
    try:
        pyfuse3.init(operations, guard.mountpoint, options)
    except RuntimeError as problem:
        raise UserError(f"{guard.mountpoint} could not be mounted; `ccsfs doctor` tells what is missing") from problem


async def _keep_running(task: Callable[[], Awaitable[None]]) -> None:
    """A fault in background work must not take the mount with it."""
    while True:
        try:
            return await task()
        except Exception:
            log.exception("background work failed, and starts again")
            await trio.sleep(_RESTART_SECONDS)
