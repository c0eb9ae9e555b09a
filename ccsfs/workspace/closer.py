"""Closes the last descriptors of removed files in a thread, because freeing an inode can wait for the disk."""

import contextlib
import os
import queue
import threading

_MOST_WAITING = 64
_GATHER_SECONDS = 0.02  # To wake this thread for each would cost the request loop as much as it saves.


class Closer:
    def __init__(self) -> None:
        self._waiting: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._is_urgent = threading.Event()
        threading.Thread(target=self._run, name="closer", daemon=True).start()

    def close(self, fd: int, frees_much: bool) -> None:
        if self._waiting.qsize() < _MOST_WAITING:
            self._waiting.put(fd)
            if frees_much:  # Somebody may be about to need the space.
                self._is_urgent.set()
        else:
            os.close(fd)

    def _run(self) -> None:
        while True:
            fds = [self._waiting.get()]
            self._is_urgent.wait(_GATHER_SECONDS)
            self._is_urgent.clear()
            fds += (self._waiting.get() for _ in range(self._waiting.qsize()))
            for fd in fds:
                with contextlib.suppress(OSError):  # Nobody is left to hear of it.
                    os.close(fd)
