"""Copies a large file in a thread, a piece at a time, so that the mount is served and the copy can be given up."""

import contextlib
import errno
import os
import stat
from collections.abc import Callable
from typing import Final

import trio

from ccsfs.workspace.backing import write_all

_PIECE_BYTES: Final = 4 << 20


async def copy(source: int, target: int, is_wanted: Callable[[], bool] = lambda: True) -> None:
    """With its holes, its mode, its times and, where that is allowed, its owner. The target is empty."""
    status, offset = os.fstat(source), 0
    while offset < status.st_size:
        if not is_wanted():
            return
        offset = await trio.to_thread.run_sync(_copy_piece, source, target, offset, status.st_size)
    os.ftruncate(target, status.st_size)
    with contextlib.suppress(PermissionError):
        os.fchown(target, status.st_uid, status.st_gid)
    os.fchmod(target, stat.S_IMODE(status.st_mode))
    os.utime(target, ns=(status.st_atime_ns, os.fstat(source).st_mtime_ns))  # A write meanwhile must show.
    await trio.to_thread.run_sync(os.fsync, target)


def _copy_piece(source: int, target: int, offset: int, size: int) -> int:
    """Returns where to go on."""
    try:
        offset = os.lseek(source, offset, os.SEEK_DATA)
        end = min(os.lseek(source, offset, os.SEEK_HOLE), offset + _PIECE_BYTES, size)
    except OSError as problem:
        if problem.errno != errno.ENXIO:  # Only a hole is left.
            raise
        return size
    data = os.pread(source, max(0, end - offset), offset)
    write_all(target, data, offset)
    return offset + len(data) if data else size
