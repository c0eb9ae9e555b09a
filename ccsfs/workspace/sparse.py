"""Writes staged bytes out with a hole for each block of zeros, since a stage cannot tell the two apart.

Both calls work from front to back, as a plain write does, which is what recovery expects of a save that was cut short.
"""

import os
from collections.abc import Iterator

from ccsfs.base.linux import syscalls
from ccsfs.workspace.backing import write_all

_BLOCK = 4096
_ZEROS = bytes(_BLOCK)


def extend(fd: int, data: bytes, size: int) -> None:
    """Adds `data[size:]` to a file of that size."""
    for start, end, is_hole in _runs(data, size, len(data)):
        if is_hole:
            os.ftruncate(fd, end)
        else:
            write_all(fd, memoryview(data)[start:end], start)


def replace_start(fd: int, data: bytes, size: int) -> None:
    """Puts `data[:size]` over bytes that the file has."""
    for start, end, is_hole in _runs(data, 0, size):
        if not is_hole or not syscalls.punch_hole(fd, start, end - start):
            write_all(fd, memoryview(data)[start:end], start)


def _runs(data: bytes, start: int, end: int) -> Iterator[tuple[int, int, bool]]:
    if end - start < _BLOCK or data.find(0, start, end) < 0:
        yield start, end, False
        return
    in_hole = False
    for at in range(start + -start % _BLOCK, end, _BLOCK):
        if data.startswith(_ZEROS[: end - at], at) != in_hole:
            yield start, at, in_hole
            start, in_hole = at, not in_hole
    yield start, end, in_hole
