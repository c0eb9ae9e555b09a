"""The bytes of an overwrite that has not been accepted yet."""

import time

from coordinator.rules.model import Extent


class Stage:
    __slots__ = ("_ends_as_found", "data", "keeps_mtime", "mtime_ns")

    def __init__(self, data: bytes) -> None:
        self.data = bytearray(data)
        self._ends_as_found = bool(data)  # Its last bytes are the file's, and not the writer's.
        self.mtime_ns = time.time_ns()
        self.keeps_mtime = False  # Somebody has seen or set this time, so the commit must not move it.

    def write(self, offset: int, data: bytes) -> None:
        if offset > len(self.data):
            self.resize(offset)
        self.data[offset : offset + len(data)] = data
        self._ends_as_found = self._ends_as_found and offset + len(data) < len(self.data)
        self.mtime_ns, self.keeps_mtime = time.time_ns(), False

    def resize(self, size: int) -> None:
        self.data[size:] = bytes(max(0, size - len(self.data)))
        self.mtime_ns, self.keeps_mtime, self._ends_as_found = time.time_ns(), False, False

    def extent(self) -> Extent:
        """How much of its save this is, while more may come."""
        return Extent.FRAGMENT if self._ends_as_found else Extent.START
