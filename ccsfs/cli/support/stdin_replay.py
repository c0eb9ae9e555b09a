"""Gives each run of a command the same standard input. A second run on an emptied pipe would commit emptiness."""

import _socket
import contextlib
import os
import select
import stat
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from ccsfs.base.linux import syscalls
from ccsfs.base.linux.queues import unread_bytes

_CHUNK_BYTES = 64 << 10
_SHORTEST_PAUSE_SECONDS = 0.0001
_LONGEST_PAUSE_SECONDS = 0.05


def repeatable_stdin(is_needed: bool) -> Callable[[], AbstractContextManager[int | None]]:
    """Each call surrounds a run, and gives the descriptor to use as its input, or None for the process's own."""
    with contextlib.suppress(OSError):
        mode = os.fstat(0).st_mode if is_needed else 0
        if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
            return _Recording(stat.S_ISSOCK(mode)).played
        if stat.S_ISREG(mode):
            start = os.lseek(0, 0, os.SEEK_CUR)

            def rewound() -> AbstractContextManager[None]:
                os.lseek(0, start, os.SEEK_SET)
                return contextlib.nullcontext()

            return rewound
    return contextlib.nullcontext


class _Recording:
    """Takes from the real input only what a run has read, so that the rest is left for whoever reads next."""

    def __init__(self, is_socket: bool) -> None:
        self._is_socket = is_socket
        self._chunks: list[bytes] = []

    @contextlib.contextmanager
    def played(self) -> Iterator[int]:
        (read_end, write_end), (ended, end) = os.pipe(), os.pipe()
        os.set_blocking(write_end, False)
        feeder = threading.Thread(target=self._feed, args=(write_end, read_end, ended))
        feeder.start()
        try:
            yield read_end
        finally:
            os.close(end)
            feeder.join()
            os.close(read_end)
            os.close(ended)

    def _feed(self, write_end: int, read_end: int, ended: int) -> None:
        try:
            if all(_feed_chunk(chunk, write_end, read_end, ended) == len(chunk) for chunk in self._chunks):
                while ended not in select.select([0, ended], [], [])[0] and (chunk := self._peek()):
                    if taken := _feed_chunk(chunk, write_end, read_end, ended):
                        self._chunks.append(os.read(0, taken))
        finally:
            os.close(write_end)

    def _peek(self) -> bytes:
        if self._is_socket:
            with contextlib.closing(_socket.socket(fileno=os.dup(0))) as source:
                return source.recv(_CHUNK_BYTES, _socket.MSG_PEEK)
        copy, into = os.pipe()
        try:
            size = syscalls.copy_pipe(0, into, _CHUNK_BYTES)
            return os.read(copy, size) if size else b""
        finally:
            os.close(copy)
            os.close(into)


def _feed_chunk(chunk: bytes, write_end: int, read_end: int, ended: int) -> int:
    """Returns how much of it was read, once that is all or the run has ended."""
    written, has_ended, pause = 0, False, _SHORTEST_PAUSE_SECONDS
    while True:
        waiting = unread_bytes(read_end)
        if has_ended or (written == len(chunk) and not waiting):
            return written - waiting
        if not waiting:
            written += os.write(write_end, chunk[written:])
        has_ended = bool(select.select([ended], [], [], pause)[0])
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
