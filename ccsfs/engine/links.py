"""Hard links are one file, but views are kept by path: so a node keeps each name by which somebody has seen it."""

import contextlib
import os
import stat
from collections.abc import Callable, Iterator

from ccsfs.engine.core import Guard
from ccsfs.workspace.backing import stamp
from ccsfs.workspace.nodes import Folder, Node


@contextlib.contextmanager
def restamping(guard: Guard, node: Node) -> Iterator[None]:
    """Surrounds a change to one name, which moves the stamp of all. A big file is known by that stamp alone."""
    before = stamp(guard.nodes.status(node))
    yield
    with contextlib.suppress(OSError):  # The other names have just gone too.
        for path in node.paths():
            if (file := guard.coordinator.files.peek(path)) and file.stamp == before:
                guard.observer.holds(file, guard.nodes.status(node))


class Links:
    def __init__(self, guard: Guard, watch: Callable[[Folder], object]) -> None:
        self._guard = guard
        self._files = guard.coordinator.files
        self._watch = watch
        guard.nodes.is_kept, guard.nodes.on_shared = self._has_views, self._note_further_name
        for file in [file for file in self._files if file.views]:
            with contextlib.suppress(OSError):  # It has changed since the last mount.
                self._recall(file.path)

    def verify(self, node: Node | None) -> None:
        """Drops the names that have gone to other files behind the mount, which would be taken for this one."""
        if node and node.aliases:
            for folder, name in node.links():
                if folder.prefix is not None and not self._guard.nodes.is_at(node, folder.prefix + name):
                    self._guard.nodes.lose(folder, name)

    def _has_views(self, node: Node) -> bool:
        return any(file.views for path in node.paths() if (file := self._files.peek(path)))

    def _note_further_name(self, node: Node, status: os.stat_result) -> None:
        """What the guard knows under one name is no foreign edit under the next."""
        if any(file.stamp == stamp(status) for path in node.paths() if (file := self._files.peek(path))):
            self._guard.observer.note_own_change(status.st_ino)

    def _recall(self, path: bytes) -> None:
        backing, nodes = self._guard.backing, self._guard.nodes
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
