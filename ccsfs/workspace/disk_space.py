"""Space on the disks. A staged save must hear of a full one at `write`, because shells and git ignore `close`."""

import contextlib
import errno
import os
import time
from typing import Final

import trio

from coordinator.store.interface import StoreError, Unreachable

BALLAST_BYTES: Final = 2 << 20
"""Kept beside the state, and given up when that is the only way to journal a removal."""

_BALLAST = "ballast"
_JOURNAL_SLACK_BYTES = 64 << 10
_AMPLE_BYTES, _AMPLE_SECONDS = 1 << 30, 0.05  # No disk loses that much in that time by being written to.


def free_bytes(fd: int) -> int:
    found = os.statvfs(fd)
    return found.f_bavail * found.f_frsize if found.f_blocks else 1 << 62


class DiskSpace:
    def __init__(self, backing_fd: int, state_folder: str) -> None:
        self._backing_fd = backing_fd
        self._state_folder = state_folder
        self._state_fd = os.open(state_folder, os.O_RDONLY | os.O_DIRECTORY)
        self.upkeep = trio.Lock()
        """Held by whatever packs or removes stored content."""
        self._has_ballast = False
        self._is_ample_until = 0.0
        self.restore_ballast()

    def for_save(self, size: int, old_size: int) -> int:
        """Raises unless an overwrite of `size` bytes fits, with its journal. Returns how large it could be."""
        if time.monotonic() < self._is_ample_until:
            return _AMPLE_BYTES
        journal_room = free_bytes(self._state_fd) - old_size - _JOURNAL_SLACK_BYTES
        if size > journal_room:
            raise Unreachable(f"the disk under {self._state_folder} is full", errno.ENOSPC)
        file_room = free_bytes(self._backing_fd) + old_size
        if size > file_room:
            raise OSError(errno.ENOSPC, "the disk under the workspace is full")
        room = min(journal_room, file_room) // 2
        if room > _AMPLE_BYTES:
            self._is_ample_until = time.monotonic() + _AMPLE_SECONDS
        return room

    def drop_ballast(self, problem: StoreError) -> bool:
        """Returns whether that has made room."""
        if problem.errno != errno.ENOSPC or not self._has_ballast:
            return False
        self._has_ballast = False
        with contextlib.suppress(FileNotFoundError):
            os.unlink(_BALLAST, dir_fd=self._state_fd)
        return True

    def restore_ballast(self) -> None:
        if not self._has_ballast and free_bytes(self._state_fd) > 2 * BALLAST_BYTES:
            with contextlib.suppress(OSError):  # The next try may find room.
                fd = os.open(_BALLAST, os.O_WRONLY | os.O_CREAT, 0o600, dir_fd=self._state_fd)
                try:
                    os.posix_fallocate(fd, 0, BALLAST_BYTES)
                finally:
                    os.close(fd)
                self._has_ballast = True
