"""What the kernel is told of the live tree's inodes, and for how long it may believe it."""

import os
import stat
import time
from collections.abc import Mapping

import pyfuse3

from ccsfs.workspace.backing import stamp
from ccsfs.workspace.kernel.cache import KernelCache
from ccsfs.workspace.kernel.watcher import UNWATCHED_SECONDS, Watcher
from ccsfs.workspace.nodes import Folder, Node, Nodes

_SHARED_INODE_SECONDS = 1.0
_BLOCK_BYTES = 512


class Attributes:
    def __init__(self, nodes: Nodes, kernel: KernelCache, watcher: Watcher, held: Mapping[int, object]) -> None:
        """The kernel may not cache a name of the nodes in `held`."""
        self._held = held
        self._kernel = kernel
        self._nodes = nodes
        self._watcher = watcher

    def of(self, node: Node, status: os.stat_result, seconds: float | None = None) -> pyfuse3.EntryAttributes:
        if seconds is None:
            folder = node.parent or (node if node is self._nodes.root else None)
            seconds = self._watcher.cover(folder) if isinstance(folder, Folder) else UNWATCHED_SECONDS
        entry = pyfuse3.EntryAttributes()
        entry.st_ino = node.id
        entry.generation = node.generation
        entry.st_mode = status.st_mode
        entry.st_nlink = status.st_nlink
        if node.id in self._nodes.hidden_links:
            entry.st_nlink = max(0, status.st_nlink - self._nodes.hidden_links[node.id])
        entry.st_uid = status.st_uid
        entry.st_gid = status.st_gid
        entry.st_rdev = status.st_rdev
        entry.st_size = status.st_size
        entry.st_blocks = status.st_blocks
        entry.st_atime_ns = status.st_atime_ns
        entry.st_mtime_ns = status.st_mtime_ns
        entry.st_ctime_ns = status.st_ctime_ns
        entry.entry_timeout = entry.attr_timeout = seconds
        if self._held and node.id in self._held:
            entry.entry_timeout = 0
        present = stamp(status)
        if node.told != present:
            # Of two answers that are under way together, the kernel heeds only the first.
            node.may_have_old_size |= node.told is not None and node.size != status.st_size
            if node.format == stat.S_IFLNK and node.told is not None:
                self._kernel.drop_pages(node.id)
            node.told = present
        if isinstance(node, Folder):
            if node.watch is None:  # Only a folder's own watch hears of changes to its times.
                self._watcher.cover(node)
                entry.attr_timeout = UNWATCHED_SECONDS  # `status` is older than the watch.
            elif self._watcher.cover(node) < seconds:
                entry.attr_timeout = UNWATCHED_SECONDS
        elif status.st_nlink > 1:  # A change through a name elsewhere raises no event here.
            entry.attr_timeout = min(seconds, _SHARED_INODE_SECONDS)
            self._kernel.note_shared(node)
        if node.handles:
            self._show_open_file(node, entry)
        node.size = entry.st_size
        return entry

    def _show_open_file(self, node: Node, entry: pyfuse3.EntryAttributes) -> None:
        if node.staged and (stage := node.staged.stage):
            entry.st_size = len(stage.data)
            entry.st_blocks = -(-len(stage.data) // _BLOCK_BYTES)
            entry.st_mtime_ns = stage.mtime_ns
            entry.st_ctime_ns = max(entry.st_ctime_ns, min(stage.mtime_ns, time.time_ns()))
            stage.keeps_mtime = True
        for handle in node.handles:
            if handle.counts_reads:
                entry.attr_timeout = 0

    def found(self, folder: Folder, name: bytes, status: os.stat_result) -> pyfuse3.EntryAttributes:
        """An answer that the kernel counts as a lookup."""
        node = self._nodes.attach(folder, name, status)
        node.lookups += 1
        return self.of(node, status, self._watcher.cover(folder))

    def missing(self, folder: Folder, name: bytes) -> pyfuse3.EntryAttributes:
        self._nodes.unlink(folder, name)
        entry = pyfuse3.EntryAttributes()
        self._nodes.note_missing(folder, name)
        seconds = self._watcher.cover(folder)
        entry.entry_timeout = seconds if name in folder.missing else min(seconds, UNWATCHED_SECONDS)
        return entry
