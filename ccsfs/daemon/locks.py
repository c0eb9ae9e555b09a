"""The two locks of a mount: one on its folders while it starts, and one on its state while its daemon runs."""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator
from pathlib import PurePath

from ccsfs.base import state_paths
from ccsfs.base.errors import UserError
from ccsfs.base.linux import holders
from ccsfs.base.text import describe_error

_START_WAIT_SECONDS = 15.0
_STATE_WAIT_SECONDS = 5.0
_RETRY_SECONDS = 0.01


@contextlib.contextmanager
def starting(*paths: str) -> Iterator[None]:
    """Keeps mounts of overlapping paths from starting at once, so that each finds the other in the table of mounts.

    The locks are on folders, which every user and every XDG_STATE_HOME share: exclusive on each path's parent (the path
    itself may be a dead mount), and shared on the folders above. Taken from the top down, they cannot deadlock.
    """
    modes = {above: fcntl.LOCK_SH for path in paths for above in PurePath(path).parents}
    modes |= {PurePath(path).parent: fcntl.LOCK_EX for path in paths}
    deadline = time.monotonic() + _START_WAIT_SECONDS
    with contextlib.ExitStack() as held:
        for folder, mode in sorted(modes.items()):
            with contextlib.suppress(OSError):  # Not every folder on the way can be read or locked.
                fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
                held.callback(os.close, fd)
                # Past the deadline, the holder is some other program that locks folders, and no reason to give up.
                if _lock(fd, mode, deadline):
                    held.callback(fcntl.flock, fd, fcntl.LOCK_UN)
        yield


def lock_state(folder: str) -> tuple[str, int]:
    """Makes the workspace's state folder. Returns it, and the descriptor that locks it."""
    state_folder = state_paths.state_folder(folder)
    try:
        os.makedirs(state_paths.state_home(), 0o700, exist_ok=True)
        os.makedirs(state_folder, 0o700, exist_ok=True)
        os.chmod(state_folder, 0o700)
        fd = os.open(os.path.join(state_folder, state_paths.LOCK), os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as problem:
        raise UserError(
            f"cannot keep the workspace's state ({describe_error(problem)}); set XDG_STATE_HOME to a folder of yours."
        ) from None
    # The daemon of a mount that has just gone may still be saving.
    if not _lock(fd, fcntl.LOCK_EX, time.monotonic() + _STATE_WAIT_SECONDS):
        pid = daemon_of(folder)
        remedy = f"end it with `kill {pid}`" if pid else "end it"
        raise UserError(f"a daemon still serves {folder}, through a mount that is not visible here; {remedy} first.")
    return state_folder, fd


def daemon_of(folder: str) -> int | None:
    """The keeper, which holds the workspace's state under whichever XDG_STATE_HOME, and ends after its daemon."""
    return next((pid for pid, _ in _state_locks(folder)), None)


def locked_state(folder: str) -> str | None:
    """The state folder that a keeper holds for the workspace."""
    return next((os.path.dirname(path) for _, path in _state_locks(folder)), None)


def _state_locks(folder: str) -> Iterator[tuple[int, str]]:
    ending = f"/{os.path.basename(state_paths.state_folder(folder))}/{state_paths.LOCK}"
    for pid in holders.of_locks("FLOCK"):
        for path, details in holders.open_files(pid):
            if path.endswith(ending) and b"\nlock:" in details:
                yield pid, path


def _lock(fd: int, mode: int, deadline: float) -> bool:
    while True:
        try:
            fcntl.flock(fd, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                return False
            time.sleep(_RETRY_SECONDS)
        else:
            return True
