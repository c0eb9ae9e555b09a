"""A hook in a remembered folder that is not mounted: it mounts the folder again where that is safe."""

import contextlib
import fcntl
import os
import time

from ccsfs.base import moved_folders, remembered
from ccsfs.base.errors import UserError
from ccsfs.base.linux import mounts
from ccsfs.base.remembered import Remembered

_PATIENCE_SECONDS = 6.0  # The agent gives up on its hook after 10.
_RETRY_SECONDS = 60.0


def remount(entry: Remembered) -> str:
    """Returns what the agent is to be told."""
    try:
        if obstacle := _obstacle(entry):
            raise UserError(obstacle)
        warnings = _one_at_a_time(entry)
    except (UserError, OSError) as problem:
        return f"{entry.complaint()} The hook did not mount it: {problem}"
    return f"{entry.folder} was not mounted, so nothing in it was guarded; it is mounted again now. {warnings}".strip()


def _obstacle(entry: Remembered) -> str | None:
    if entry.store:
        return "joining the other hosts may change its files."
    if not _is_usual_namespace(entry):
        return "the hook runs in a sandbox, outside which nobody would see the mount."
    return moved_folders.obstacle_to_mounting(entry)


def _is_usual_namespace(entry: Remembered) -> bool:
    """The one that it was mounted in, or else that of process 1. No two namespaces have a mount's id in common."""
    with contextlib.suppress(OSError):
        if os.readlink(mounts.OWN_NAMESPACE) == entry.namespace:
            return True
        return mounts.read_table(1)[0].id == mounts.read_table()[0].id
    return False


def _one_at_a_time(entry: Remembered) -> str:
    """A refusal stands for a minute, so that not every tool call waits for the same one."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    with open(remembered.attempt_path(entry.folder), "a+b", buffering=0) as attempt:
        fcntl.flock(attempt, fcntl.LOCK_EX)
        if entry.is_mounted():
            return ""
        attempt.seek(0)
        if (refusal := attempt.read()) and 0 <= time.time() - os.fstat(attempt.fileno()).st_mtime < _RETRY_SECONDS:
            raise UserError(os.fsdecode(refusal))
        attempt.truncate(0)
        try:
            return remembered.mount_again(entry, deadline - time.monotonic())
        except UserError as problem:
            attempt.write(os.fsencode(str(problem)))
            raise
