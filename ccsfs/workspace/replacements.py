"""Lets a reader have a file that keeps being replaced behind the mount.

If the name has changed hands between a lookup and the open, ESTALE makes the kernel try again, but only once. So for a
moment after that error, a lookup holds on to the inode that it finds, as it would on a disk. The kernel may not cache
such a name, so whoever asks for the inode has looked it up in the same call.
"""

import errno
import os
import stat
import time
from collections.abc import Callable
from typing import Final, TypeVar

from ccsfs.base import running_time
from ccsfs.workspace.backing import MISSING, Backing, descriptor_path
from ccsfs.workspace.content import read_content
from ccsfs.workspace.foreign_edits import Inspector
from ccsfs.workspace.nodes import Node, Nodes
from coordinator.rules.model import FileClass, Version

T = TypeVar("T")

_ALERT_SECONDS: Final = 2.0
_MOST_HELD: Final = 64


class Replacements:
    def __init__(self, inspector: Inspector, backing: Backing, nodes: Nodes) -> None:
        self._inspector = inspector
        self._backing = backing
        self._nodes = nodes
        self._alerted_at = 0.0
        self._pinned: set[int] = set()
        self.is_alert = False
        self.held: dict[int, tuple[int, bytes]] = {}
        """A descriptor and a path, by node id."""

    def probe(self, path: bytes) -> os.stat_result | None:
        """For a lookup during an alert. It holds only a file that is new, so that a search displaces none."""
        if running_time.now() - self._alerted_at > _ALERT_SECONDS:
            self.is_alert = False
            for node_id in list(self.held):
                self.release(node_id)
        try:
            fd = self._backing.open(path, os.O_PATH)
        except OSError as problem:
            if problem.errno in MISSING:
                return None
            raise
        status = os.fstat(fd)
        if self.is_alert and stat.S_ISREG(status.st_mode) and time.time() - status.st_ctime < _ALERT_SECONDS:
            node_id = self._nodes.id_of(status)
            self.release(node_id if node_id in self.held or len(self.held) < _MOST_HELD else next(iter(self.held)))
            self.held[node_id] = fd, path
        else:
            os.close(fd)
        return status

    def again(self, problem: OSError, node: Node, read: Callable[[], T]) -> T:
        """Repeats a call that has failed, if that was for want of an inode that is held."""
        is_replaced_in_mount = node.pin is not None and node.id not in self._pinned
        if problem.errno != errno.ESTALE or is_replaced_in_mount:
            raise problem
        self.is_alert, self._alerted_at = True, running_time.now()
        if node.id not in self.held:
            raise problem
        if node.pin is None:
            self._pin(node, *self.held[node.id])
        try:
            return read()
        except OSError as second:  # An open that has waited is sent back once.
            if second.errno != errno.ESTALE:
                raise
            return read()

    def _pin(self, node: Node, fd: int, path: bytes) -> None:
        """From now on it is like a file that was replaced through the mount: its reader has a view of its content."""
        file = self._inspector.file(path, reading=True)
        if file and file.kind is FileClass.GUARDED:
            with open(descriptor_path(fd), "rb", 0) as opened:
                found = read_content(opened.fileno(), status := os.fstat(fd))
            version = Version(0, found.digest, found.size, found.mode, status.st_mtime)
            node.last_version = file, file.version if found.digest == file.version.digest else version
        for folder, name in node.links():
            self._nodes.lose(folder, name)
        node.pin = os.dup(fd)
        self._pinned.add(node.id)

    def release(self, node_id: int) -> None:
        self._pinned.discard(node_id)
        if held := self.held.pop(node_id, None):
            os.close(held[0])
