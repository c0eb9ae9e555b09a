"""Mounting: checks the folder, takes its locks and becomes the keeper."""

import contextlib
import gc
import logging
import os
import shlex
import socket
from collections.abc import Callable
from pathlib import Path

from ccsfs.base import remembered, state_paths
from ccsfs.base.linux import mounts
from ccsfs.base.mount_options import MountOptions
from ccsfs.base.text import printable, say
from ccsfs.daemon import doctor, folder_users, fusermount, locks, mount_checks, remembering, root_access, sockets
from ccsfs.daemon.detach import KeeperFork, notify_service_manager
from ccsfs.daemon.log import Log

logger = logging.getLogger(__name__)


def in_foreground(request: MountOptions) -> int:
    earlier = mounts.read_table()

    def ready(_: Log, daemon_pid: int) -> None:
        notify_service_manager()
        folder_users.warn(request.folder, request.mountpoint, earlier, [daemon_pid])

    _serve(request, ready, launcher_pid=None)
    return 0


def detached(request: MountOptions) -> int:
    """Returns twice: in the caller's process when the mount is ready, and in the keeper when it has ended."""
    earlier = mounts.read_table()
    fork = KeeperFork()

    def ready(log: Log, daemon_pid: int) -> None:
        log.take_stderr()
        fork.announce(daemon_pid)

    if fork.in_keeper:
        _serve(request, ready, fork.launcher_pid)
        return 0
    if exit_code := fork.wait():
        return exit_code
    where = "in place" if request.mountpoint == request.folder else f"at {request.mountpoint}"
    where += ", only to observe: nothing is refused" * request.observe
    undo = f"ccsfs unmount {shlex.quote(request.mountpoint)}"
    print(printable(f"Mounted {request.folder} {where}; `{undo}` ends it."), flush=True)
    folder_users.warn(request.folder, request.mountpoint, earlier, ignore=[fork.keeper_pid, fork.daemon_pid])
    return 0


def _warn_of_outer_repository(folder: str, mountpoint: str) -> None:
    tops = (top for top in (Path(folder), *Path(folder).parents) if os.path.lexists(top / ".git"))
    if mountpoint == folder and (top := str(next(tops, folder))) != folder:
        say(
            f"git stops at a mount, so in {folder} it will not find the repository {top}; "
            "mount that instead, or set GIT_DISCOVERY_ACROSS_FILESYSTEM=1."
        )


def _serve(request: MountOptions, on_ready: Callable[[Log, int], None], launcher_pid: int | None) -> None:
    folder, mountpoint, allow_other = request.folder, request.mountpoint, request.allow_other
    foreground = launcher_pid is None
    gc.disable()  # Until `serve.prepare`: importing makes no garbage to look for.
    mount_checks.check(folder, mountpoint)
    doctor.require(allow_other)
    # Everything slow, these imports above all, comes before a dead mount is cleared: from then until the new mount is
    # up, the folder is unguarded.
    from ccsfs.workspace.kernel.notifier import NotifierProcess

    notifier = NotifierProcess.start()  # Its Python starts meanwhile.
    from ccsfs.daemon import serve
    from ccsfs.daemon.holdings import Holdings
    from ccsfs.daemon.keeper import Keeper
    from ccsfs.workspace.inheritance import Inheritance

    serve.hosting_for(request)
    with contextlib.ExitStack() as starting:
        starting.enter_context(locks.starting(folder, mountpoint))
        dead = mount_checks.check(folder, mountpoint)  # Again, now that no other mount can come up in between.
        remember = remembering.prepare(request, foreground)
        state_folder, lock = locks.lock_state(folder)
        log = Log(state_folder, foreground=foreground)
        folder_users.refuse_writers(folder, ignore=[launcher_pid or os.getpid()])

        def ready(daemon_pid: int) -> None:
            dead.clear()
            remember()
            starting.close()
            on_ready(log, daemon_pid)

        with contextlib.suppress(FileNotFoundError):
            os.unlink(os.path.join(state_folder, state_paths.FAILURE))
        listener = sockets.listen(state_folder, state_paths.SOCKET, socket.SOCK_STREAM)
        restarts = sockets.listen(state_folder, state_paths.RESTART_SOCKET, socket.SOCK_SEQPACKET)
        inheritance = Inheritance.new(notifier.once_ready())
        if remembered.holding(folder) is None and (finding := doctor.stderr_of_others()).fix:
            say(f"{finding.detail}; run `{finding.fix}`.")
        for mount in dead:
            logger.info("clearing the dead mount at %s", mount.mountpoint)
            fusermount.unmount(mount, lazily=True)
        try:
            _warn_of_outer_repository(folder, mountpoint)
            request = request._replace(allow_root=not allow_other and root_access.decide(folder, mountpoint))
            backing = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            serve.prepare(request, backing)
            holdings = Holdings(request, state_folder, foreground, lock, backing, listener, restarts, inheritance)
            keeper = Keeper(holdings, log, ready)
            if dead:  # Calls wait from now on, and do not reach the plain folder.
                keeper.mount()
            keeper.run()
        finally:
            if dead:
                say(f"the dead mount is cleared, so {folder} is unguarded until it is mounted again.")
