"""Keeps a command from waiting in silence for a stopped daemon, and from ignoring Ctrl-C meanwhile.

A call on a mount returns only for its answer or for a fatal signal, so no signal handler runs. A thread can still end
the process. It sleeps, and imports nothing, for longer than a command usually takes.
"""

import _thread  # `threading` takes milliseconds to import.
import os
from collections.abc import Callable

from ccsfs.base.errors import EXIT_INTERRUPTED
from ccsfs.base.text import say

_TICK_SECONDS = 0.5
_FIRST_LOOK_TICKS = 2
_TICKS_BETWEEN_LOOKS = 10

on_stopped: Callable[[str], None] = say
"""Gets the sentence about a stopped daemon, once. A command that is not to wait for it ends the process there."""

_keep_watching = _thread.allocate_lock()
_running = _thread.allocate_lock()
_paths: list[str] | None = None  # From `start` to `stop`.


def start(paths: list[str]) -> None:
    """Watches the daemons of the current folder and of those of these words that are paths."""
    global _paths
    _paths = paths
    _start_thread()


def stop() -> None:
    global _paths
    _paths = None
    _end_thread()


def _start_thread() -> None:
    if _paths is None:
        return
    _keep_watching.acquire()
    _running.acquire()
    try:
        _thread.start_new_thread(_watch, (_paths,))
    except RuntimeError:  # The user may start no more threads.
        _running.release()


def _end_thread() -> None:
    """Returns when it is done, so that a forked child finds no lock taken."""
    if _keep_watching.locked():
        _keep_watching.release()
    with _running:
        pass


os.register_at_fork(before=_end_thread, after_in_parent=_start_thread, after_in_child=stop)


def _watch(paths: list[str]) -> None:
    ticks, was_interrupted, has_told = 0, False, False
    try:
        while not _keep_watching.acquire(timeout=_TICK_SECONDS):
            ticks += 1
            is_interrupted = _is_interrupt_pending()
            if is_interrupted and was_interrupted:
                os._exit(EXIT_INTERRUPTED)
            was_interrupted = is_interrupted
            if not has_told and ticks % _TICKS_BETWEEN_LOOKS == _FIRST_LOOK_TICKS and (sentence := _stopped(paths)):
                has_told = True
                on_stopped(sentence)
        _keep_watching.release()
    except OSError:
        pass  # There is no /proc to look at.
    finally:
        _running.release()


def _is_interrupt_pending() -> bool:
    """The kernel leaves the signal to the main thread, which takes it when its call returns."""
    import signal

    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])  # Only blocked signals are listed.
    return signal.SIGINT in signal.sigpending()


def _stopped(paths: list[str]) -> str | None:
    from ccsfs.base import health, unguarded
    from ccsfs.base.linux import mounts

    table, folder = mounts.read_table(), unguarded.current_folder()
    ours = [mount for mount in table if mount.is_ccsfs]
    for path in (*paths, "."):
        real = _resolve(os.path.join(folder, path), [mount.mountpoint for mount in ours])
        for mount in ours:
            if mounts.within(real, mount.mountpoint) or mounts.within(real, mount.folder):
                trouble = health.trouble_of(mount)
                if trouble and trouble.state == "stopped":
                    return str(trouble)
    return None


def _resolve(path: str, mountpoints: list[str]) -> str:
    """Follows symlinks only as far as the first of these mounts."""
    reached, rest = "/", path.split("/")
    for _ in range(len(rest) + 1000):  # Symlinks may lead in a circle.
        if not rest or reached in mountpoints:
            break
        step = os.path.normpath(os.path.join(reached, rest.pop(0)))
        try:
            target = None if step in mountpoints else os.readlink(step)
        except (OSError, ValueError):
            target = None
        if target is None:
            reached = step
        else:
            reached, rest = "/" if target.startswith("/") else reached, target.split("/") + rest
    return reached
