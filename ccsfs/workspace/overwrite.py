"""Replaces a file's content in its own inode, in an order that a crash or a full disk leaves recognisable."""

import bisect
import contextlib
import os
import stat

from ccsfs.workspace.backing import write_all
from ccsfs.workspace.sparse import extend, replace_start


def overwrite(fd: int, data: bytes, old: bytes | None, old_size: int) -> None:
    """The file grows first, so that a full disk finds the old bytes untouched."""
    try:
        if len(data) > old_size:
            extend(fd, data, old_size)
        if old_size and data:
            replace_start(fd, data, min(old_size, len(data)))
        if len(data) < old_size:
            os.ftruncate(fd, len(data))
    except OSError:
        os.ftruncate(fd, old_size)
        if old:
            write_all(fd, old, 0)
        raise


def write_whole(fd: int, data: bytes, mode: int) -> os.stat_result:
    """Puts a version back, with its mode, into a file that holds nothing worth keeping."""
    overwrite(fd, data, None, os.fstat(fd).st_size)
    with contextlib.suppress(PermissionError):  # Only its owner may.
        os.fchmod(fd, stat.S_IMODE(mode))
    return os.fstat(fd)


def is_torn(found: bytes, old: bytes, new: bytes) -> bool:
    """Is `found` what `overwrite` leaves when it is cut short?"""
    size = len(old)
    if len(found) < size or not new[size:].startswith(found[size:]):
        return False
    done = bisect.bisect_left(range(size), True, key=lambda at: found[: at + 1] != new[: at + 1])
    return found[done:size] == old[done:]
