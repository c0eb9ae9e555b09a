"""The open files and folders of the live tree, in memory that outlasts the daemon. A handle's number is its row."""

import errno
import mmap
import os
import struct
from enum import IntEnum
from typing import Final, NamedTuple

_ROW: Final = struct.Struct("=QIIB7xd")
_LAST_RENAME: Final = struct.Struct("=QQ")  # In the place of row 0.
_STATE_OFFSET: Final = 16
_ROW_BYTES: Final = _ROW.size
_MOST_HANDLES: Final = 1 << 20
_NEVER_USED: Final = 0
_FREE: Final = 1


class Progress(IntEnum):
    """What the daemon's death would mean for a handle."""

    SETTLED = 2  # Nothing: it has no uncommitted change.
    ON_DISK = 3  # Its changes are on the disk, and not yet in the journal.
    IN_MEMORY = 4  # Its changes, or their refusal, would be lost. It must not write again.


class Row(NamedTuple):
    node_id: int
    flags: int
    thread: int
    progress: int
    granted_at: float  # By the monotonic clock; 0 without a grant.


class HandleTable:
    def __init__(self, fd: int) -> None:
        os.ftruncate(fd, _MOST_HANDLES * _ROW_BYTES)
        self._map = mmap.mmap(fd, 0)
        self._free: list[int] = []
        self.inherited: dict[int, Row] = {}
        """What earlier daemons have opened."""
        self._next = 1
        while (row := Row(*_ROW.unpack_from(self._map, self._next * _ROW_BYTES))).progress != _NEVER_USED:
            if row.progress == _FREE:
                self._free.append(self._next)
            else:
                self.inherited[self._next] = row
            self._next += 1

    def add(self, node_id: int, flags: int, thread: int, progress: Progress, granted_at: float) -> int:
        if self._free:
            number = self._free.pop()
        elif (number := self._next) < _MOST_HANDLES - 1:
            self._next += 1
        else:
            raise OSError(errno.ENFILE, "too many files are open in the mount")
        self._write(number, (node_id, flags, thread, progress, granted_at))
        return number

    def _write(self, number: int, row: tuple[int, int, int, int, float]) -> None:
        """`pack_into` would clear the row first, and a death then would make it the table's end."""
        self._map[(offset := number * _ROW_BYTES) : offset + _ROW_BYTES] = _ROW.pack(*row)

    def postpone_grants(self, seconds: float) -> None:
        """Those of the inherited handles."""
        for number, row in self.inherited.items():
            if row.granted_at:
                self.inherited[number] = row._replace(granted_at=row.granted_at + seconds)
                self._write(number, self.inherited[number])

    def note_rename(self, source_id: int, target_id: int) -> None:
        self._map[: _LAST_RENAME.size] = _LAST_RENAME.pack(source_id, target_id)

    def last_renamed(self) -> set[int]:
        return set(_LAST_RENAME.unpack_from(self._map)) - {0}

    def mark(self, number: int, progress: Progress) -> None:
        self._map[number * _ROW_BYTES + _STATE_OFFSET] = progress

    def unsettle(self, number: int) -> None:
        if self._map[offset := number * _ROW_BYTES + _STATE_OFFSET] == Progress.SETTLED:
            self._map[offset] = Progress.ON_DISK

    def remove(self, number: int) -> None:
        self._map[number * _ROW_BYTES + _STATE_OFFSET] = _FREE
        self._free.append(number)
