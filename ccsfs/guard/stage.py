"""The bytes of an overwrite that has not been accepted yet."""

import time


class Stage:
    __slots__ = ("data", "keeps_mtime", "mtime_ns")

    def __init__(self, data: bytes) -> None:
        self.data = bytearray(data)
        self.mtime_ns = time.time_ns()
        self.keeps_mtime = False  # Somebody has seen or set this time, so the commit must not move it.

    def write(self, offset: int, data: bytes) -> None:
        if offset > len(self.data):
            self.resize(offset)
        self.data[offset : offset + len(data)] = data
        self.mtime_ns, self.keeps_mtime = time.time_ns(), False

    def resize(self, size: int) -> None:
        self.data[size:] = bytes(max(0, size - len(self.data)))
        self.mtime_ns, self.keeps_mtime = time.time_ns(), False
