"""The names that the kernel may have cached, in memory that outlasts the daemon.

The kernel goes on using a dead daemon's node ids, so the next daemon has to know which path each stands for.
"""

import mmap
import os
import struct
from collections.abc import Iterable, Iterator
from typing import Final

MISSING: Final = 1
"""In place of a file format: the kernel was told that there is no such name."""
DROPPED: Final = 2
"""In place of a file format: the name is no longer known."""
BEGUN: Final = 3
"""In place of a file format: the folder is a new one, and has none of the names of an earlier one with its id."""

_RECORD: Final = struct.Struct("=QQIHH")
_FIRST_BYTES: Final = 1 << 20
_SERIAL: Final = struct.Struct("=Q")


Record = tuple[int, int, int, int, bytes]
"""A folder's id; the id, generation and file format of a node; and its name in that folder."""


class NameLog:
    """The last record of a name holds. When the log is full, the names that are still known go to the other file.

    Each file begins with a serial number, which is written last. The file with the higher one is the log.
    """

    def __init__(self, files: list[int]) -> None:
        self._fd, self._other = sorted(files, key=_serial, reverse=True)
        if not _serial(self._fd):
            _begin(self._fd, b"", 1)
        self._map = mmap.mmap(self._fd, 0)
        self._map.seek(_SERIAL.size)

    def read(self) -> Iterator[Record]:
        """What earlier daemons have written, oldest first. Read it to its end before adding to it."""
        memory, unpack, offset = self._map, _RECORD.unpack_from, _SERIAL.size
        size, end = _RECORD.size, len(memory)
        while (start := offset + size) <= end:
            folder_id, node_id, generation, file_format, length = unpack(memory, offset)
            if not folder_id:
                break
            name = memory[start : (offset := start + length)]
            if name and 0 not in name:  # Else the daemon died as it wrote this.
                yield folder_id, node_id, generation, file_format, name
        memory.seek(min(offset, end))

    def add(self, folder_id: int, node_id: int, generation: int, file_format: int, name: bytes) -> bool:
        """Returns False if the log is full."""
        try:
            self._map.write(_RECORD.pack(folder_id, node_id, generation, file_format, len(name)) + name)
        except ValueError:
            return False
        return True

    def begin_again(self, names: Iterable[Record]) -> None:
        pack = _RECORD.pack
        records = b"".join([pack(*fields, len(name)) + name for *fields, name in names])
        _begin(self._other, records, _serial(self._fd) + 1)
        self._map.close()
        os.ftruncate(self._fd, 0)
        self._fd, self._other = self._other, self._fd
        self._map = mmap.mmap(self._fd, 0)
        self._map.seek(_SERIAL.size + len(records))


def _serial(fd: int) -> int:
    return int(_SERIAL.unpack(os.pread(fd, _SERIAL.size, 0).ljust(_SERIAL.size, b"\0"))[0])


def _begin(fd: int, records: bytes, serial: int) -> None:
    os.ftruncate(fd, 0)
    os.ftruncate(fd, _FIRST_BYTES + 2 * len(records))
    os.pwrite(fd, records, _SERIAL.size)
    os.pwrite(fd, _SERIAL.pack(serial), 0)
