"""Closes the last descriptors of removed files in a thread, because freeing an inode can wait for the disk."""

import contextlib
import os
import queue
import threading

_MOST_WAITING = 64


class Closer:
    def __init__(self) -> None:
        self._waiting: queue.SimpleQueue[int] = queue.SimpleQueue()
        threading.Thread(target=self._run, name="closer", daemon=True).start()

    def close(self, fd: int) -> None:
        if self._waiting.qsize() < _MOST_WAITING:
            self._waiting.put(fd)
        else:
            os.close(fd)

    def _run(self) -> None:
        while True:
            with contextlib.suppress(OSError):  # Nobody is left to hear of it.
                os.close(self._waiting.get())
