"""Hard links are one file, but views are kept by path: so a node keeps each name by which somebody has seen it."""

import contextlib
import os
import stat
from collections.abc import Callable

from ccsfs.workspace.backing import Backing, stamp
from ccsfs.workspace.foreign_edits import Inspector
from ccsfs.workspace.nodes import Folder, Node, Nodes
from coordinator.state.files import Files


class HardLinks:
    def __init__(
        self, files: Files, backing: Backing, nodes: Nodes, inspector: Inspector, watch: Callable[[Folder], object]
    ) -> None:
        self._files = files
        self._backing = backing
        self._nodes = nodes
        self._inspector = inspector
        self._watch = watch
        nodes.is_kept, nodes.on_shared = self._has_views, self._note_further_name

    def recall(self) -> None:
        """Finds them for a new mount. Its later daemons inherit them."""
        for file in [file for file in self._files if file.views]:
            with contextlib.suppress(OSError):  # It has changed since the last mount.
                self._recall_name(file.path)

    def verify(self, node: Node | None) -> None:
        """Drops the names that have gone to other files behind the mount, which would be taken for this one."""
        if node and node.aliases:
            for folder, name in node.links():
                if folder.prefix is not None and not self._nodes.is_at(node, folder.prefix + name):
                    self._nodes.lose(folder, name)

    def _has_views(self, node: Node) -> bool:
        return any(file.views for path in node.paths() if (file := self._files.peek(path)))

    def _note_further_name(self, node: Node, status: os.stat_result) -> None:
        """What the guard knows under one name is no foreign edit under the next."""
        if any(file.stamp == stamp(status) for path in node.paths() if (file := self._files.peek(path))):
            self._inspector.note_own_change(status.st_ino)

    def _recall_name(self, path: bytes) -> None:
        backing, nodes = self._backing, self._nodes
        status = backing.probe(path)
        if status is None or status.st_nlink == 1 or not stat.S_ISREG(status.st_mode):
            return
        node: Node = nodes.root
        for name in path.split(b"/"):
            if not isinstance(node, Folder):
                return
            self._watch(node)
            node = nodes.attach(node, name, backing.using(node.path_of(name), os.fstat))
        node.shared = True
