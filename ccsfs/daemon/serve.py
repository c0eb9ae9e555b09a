"""One process for each workspace: the mount, the coordinator and the control socket."""

import errno
import gc
import logging
import os
import resource
import signal
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import pyfuse3
import trio

from ccsfs.base import state_paths
from ccsfs.base.errors import UserError
from ccsfs.base.linux import mounts
from ccsfs.daemon.assembly import Daemon, assemble
from ccsfs.engine.recovery import recover
from ccsfs.fuse.operations import Operations
from ccsfs.server.socket import listening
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
# A full collection of a large tree stalls the mount for a second. Maintenance makes one, seldom and in a lull.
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
                daemon = assemble(backing, settings, store, mountpoint, state_folder, listener, hosting, observe)
                trio.run(_run, daemon, backing.folder, mountpoint, allow_other, ready)
        finally:
            store.close()
    except StoreError as problem:
        remedy = _REMEDIES.get(problem.errno, f"move {state_folder} aside to start afresh; the files are not affected")
        raise UserError(f"the workspace's state cannot be used ({problem}); {remedy}.") from problem


async def _run(daemon: Daemon, folder: str, mountpoint: str, allow_other: bool, ready: Callable[[], None]) -> None:
    if hosts := daemon.hosts:
        await hosts.prepare()
    daemon.maintenance.start()
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:

        async def stop_at_signal() -> None:
            await anext(signals)
            pyfuse3.terminate()

        _mount(daemon.operations, folder, mountpoint, allow_other)
        try:
            async with trio.open_nursery() as nursery:
                for task in *daemon.tasks, *(hosts.tasks() if hosts else ()):
                    nursery.start_soon(_keep_running, task)
                nursery.start_soon(stop_at_signal)
                if hosts:
                    nursery.start_soon(hosts.announce, ready)
                else:
                    ready()
                await daemon.loop.run()
                nursery.cancel_scope.cancel()
        finally:
            pyfuse3.close(unmount=_is_mounted(mountpoint))
        daemon.maintenance.finish()
        if hosts:
            await hosts.finish()


def _is_mounted(mountpoint: str) -> bool:
    """If only a copy in another namespace is left, to unmount would take away what the mountpoint shows now."""
    return any(one.is_ccsfs and one.mountpoint == mountpoint for one in mounts.read_table())


def _mount(operations: Operations, folder: str, mountpoint: str, allow_other: bool) -> None:
    options = {"default_permissions", "subtype=ccsfs", f"fsname={mounts.source_name(folder)}"}
    if allow_other:
        options.add("allow_other")
        operations.enable_acl = True  # Else the kernel would take an access list's mask for the group's rights.
    try:
        pyfuse3.init(operations, mountpoint, options)
    except RuntimeError as problem:
        raise UserError(f"{mountpoint} could not be mounted; `ccsfs doctor` tells what is missing") from problem


async def _keep_running(task: Callable[[], Awaitable[None]]) -> None:
    """A fault in background work must not take the mount with it."""
    while True:
        try:
            return await task()
        except Exception:
            log.exception("background work failed, and starts again")
            await trio.sleep(_RESTART_SECONDS)
