"""Mounting: checks the folder, takes its locks and starts the daemon."""

import contextlib
import gc
import importlib.util
import logging
import os
import shlex
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from ccsfs.base.errors import UserError
from ccsfs.base.linux import mounts
from ccsfs.base.mount_options import MountOptions, Shared
from ccsfs.base.text import printable, say
from ccsfs.daemon import doctor, folder_users, fusermount, locks, mount_checks, remembering
from ccsfs.daemon.detach import DaemonFork, notify_service_manager
from ccsfs.daemon.log import Log

if TYPE_CHECKING:
    from ccsfs.cluster.hosting import Hosting

logger = logging.getLogger(__name__)


def in_foreground(request: MountOptions) -> int:
    earlier = mounts.read_table()

    def ready(_: Log) -> None:
        notify_service_manager()
        # In a thread, because requests are waiting to be served.
        arguments = (request.folder, request.mountpoint, earlier, ())
        threading.Thread(target=folder_users.warn, args=arguments, daemon=True).start()

    _serve(request, ready, launcher_pid=None)
    return 0


def detached(request: MountOptions) -> int:
    """Returns twice: in the caller's process when the mount is ready, and in the daemon when it has ended."""
    earlier = mounts.read_table()
    fork = DaemonFork()

    def ready(log: Log) -> None:
        log.take_stderr()
        fork.announce()

    if fork.in_daemon:
        _serve(request, ready, fork.launcher_pid)
        return 0
    if exit_code := fork.wait():
        return exit_code
    where = "in place" if request.mountpoint == request.folder else f"at {request.mountpoint}"
    where += ", only to observe: nothing is refused" * request.observe
    undo = f"ccsfs unmount {shlex.quote(request.mountpoint)}"
    print(printable(f"Mounted {request.folder} {where}; `{undo}` ends it."), flush=True)
    folder_users.warn(request.folder, request.mountpoint, earlier, ignore=[fork.daemon_pid])
    return 0


def _warn_of_outer_repository(folder: str, mountpoint: str) -> None:
    tops = (top for top in (Path(folder), *Path(folder).parents) if os.path.lexists(top / ".git"))
    if mountpoint == folder and (top := str(next(tops, folder))) != folder:
        say(
            f"git stops at a mount, so in {folder} it will not find the repository {top}; "
            "mount that instead, or set GIT_DISCOVERY_ACROSS_FILESYSTEM=1."
        )


def _hosting(shared: Shared) -> "Hosting":
    if importlib.util.find_spec("psycopg") is None:
        raise UserError("--store needs psycopg; install it with `pip install 'ccsfs[postgres]'`.")
    from ccsfs.cluster.hosting import Hosting

    return Hosting(shared)


def _serve(request: MountOptions, on_ready: Callable[[Log], None], launcher_pid: int | None) -> None:
    folder, mountpoint, allow_other = request.folder, request.mountpoint, request.allow_other
    mount_checks.check(folder, mountpoint)
    doctor.require(allow_other)
    gc.disable()  # Importing makes no garbage to look for.
    # Everything slow, this import above all, comes before a dead mount is cleared: from then until the new mount is
    # up, the folder is unguarded.
    from ccsfs.daemon.serve import serve

    hosting = _hosting(request.shared) if request.shared else None
    gc.freeze()
    gc.enable()
    with contextlib.ExitStack() as starting:
        starting.enter_context(locks.starting(folder, mountpoint))
        dead = mount_checks.check(folder, mountpoint)  # Again, now that no other mount can come up in between.
        remember = remembering.prepare(request, foreground=launcher_pid is None)
        log = Log(locks.lock_state(folder), foreground=launcher_pid is None)
        folder_users.refuse_writers(folder, ignore=[launcher_pid or os.getpid()])

        def ready() -> None:
            dead.clear()
            remember()
            starting.close()
            on_ready(log)

        for mount in dead:
            logger.info("clearing the dead mount at %s", mount.mountpoint)
            fusermount.unmount(mount, lazily=True)
        _warn_of_outer_repository(folder, mountpoint)
        try:
            serve(
                folder,
                mountpoint,
                allow_other=allow_other,
                observe=request.observe,
                hosting=hosting,
                leave=request.leave,
                ready=ready,
            )
        except UserError:
            raise
        except Exception as problem:
            logger.critical("the daemon failed", exc_info=True)
            raise UserError(f"the daemon failed ({problem!r}); see {log.baseFilename}, then mount again.") from None
        finally:
            if dead:
                say(f"the dead mount is cleared, so {folder} is unguarded until it is mounted again.")
