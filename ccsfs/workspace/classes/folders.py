"""What is known about each folder in use: its repository, its ignore rules, whether it is untouched.

A folder is looked at when first used, and again on its first use after `expire`. If nothing has changed there or
above, it stays the same object and keeps its files' classes.
"""

import os
import time
from typing import NamedTuple

from ccsfs.workspace.backing import Backing
from ccsfs.workspace.classes import by_name
from ccsfs.workspace.classes.classification import Classification, shared, shown
from ccsfs.workspace.classes.ignores import Ignores
from ccsfs.workspace.git import Git, Repository
from coordinator.rules.model import FileClass

MARKERS = {b"pyvenv.cfg": "a virtual environment", b"conda-meta": "a conda environment", b"CACHEDIR.TAG": "a cache"}
SPECIAL_NAMES = (b".git", b".jj", b".gitignore", *MARKERS)

MARKER_GRACE_SECONDS = 60.0
"""How long a folder stays untouched once its marker is gone, since `rm -rf` may remove that first."""


class _Marker(NamedTuple):
    what: str
    inode: int
    seen: float


class Facts(NamedTuple):
    parent: "Folder | None"
    repository: Repository | None
    untouched: Classification | None
    agents_own: bool
    gitignore: bytes
    excludes_stamp: object
    """For the first folder of a repository: moves with the ignore rules that come from elsewhere."""


class Folder:
    __slots__ = ("classes", "facts", "fresh_children", "ignores", "index_stamp", "path")

    def __init__(self, path: bytes, facts: Facts) -> None:
        self.path = path
        self.facts = facts
        self.ignores: Ignores | None = None
        self.fresh_children: set[bytes] | None = None
        self.classes: dict[bytes, Classification] = {}
        self.index_stamp: tuple[int | None] | None = None
        """Set once a class rests on git's index."""


class Folders:
    def __init__(self, backing: Backing, git: Git) -> None:
        self.fresh: dict[bytes, Folder] = {}
        """Those that need no second look yet. The folders above one are always among them."""
        self.known: dict[bytes, Folder] = {}
        self._markers: dict[bytes, _Marker] = {}
        self._backing = backing
        self._git = git
        self._disk = git.disk

    def get(self, path: bytes) -> Folder:
        unchecked = []
        while (folder := self.fresh.get(path)) is None and path:
            unchecked.append(path)
            path = path.rpartition(b"/")[0]
        folder = folder or self._check(b"", None)
        for path in reversed(unchecked):
            folder = self._check(path, folder)
        return folder

    def expire(self, path: bytes) -> None:
        """Has this folder, and all below it, looked at again."""
        paths = [path]
        while paths:
            if folder := self.fresh.pop(paths.pop(), None):
                paths += folder.fresh_children or ()

    def moved(self, path: bytes) -> None:
        """A known folder may have been removed or replaced."""
        self.expire(path)
        if path in self._markers and self._disk.status(self._disk.absolute(path)) is None:
            del self._markers[path]

    def forget(self) -> None:
        self.fresh.clear()
        self.known.clear()
        oldest = time.monotonic() - MARKER_GRACE_SECONDS
        self._markers = {path: marker for path, marker in self._markers.items() if marker.seen > oldest}

    def ignores(self, folder: Folder) -> Ignores | None:
        """The rules for a folder in a repository, or None if git cannot tell. May raise `Retry`."""
        repository, chain, above = folder.facts.repository, [], None
        step: Folder | None = folder
        while step and step.facts.repository is repository and (above := step.ignores) is None:
            chain.append(step)
            step = step.facts.parent
        for step in reversed(chain):
            path = self._disk.absolute(step.path)
            above = above.entering(path) if above else self._first_ignores(repository)
            if above is None:
                return None
            above = step.ignores = above.adding(self._disk, path + b"/.gitignore", step.facts.gitignore, path)
        return above

    def _first_ignores(self, repository: Repository | None) -> Ignores | None:
        """The rules that a repository's first folder in the workspace starts with."""
        if repository is None:
            return Ignores(ignore_case=False)
        if (config := repository.config()) is None:
            return None
        disk, ignores = self._disk, Ignores(config.ignore_case)
        for file in repository.exclude_files(config):
            ignores = ignores.adding(disk, file, disk.read(file), repository.location.top)
        for folder, inner in self._way_down(repository):
            file = folder + b"/.gitignore"
            ignores = ignores.adding(disk, file, disk.read(file), folder).entering(inner)
        # Whoever mounts a folder that is ignored as a whole still wants it guarded.
        return Ignores(config.ignore_case) if ignores.everything else ignores

    def _way_down(self, repository: Repository) -> list[tuple[bytes, bytes]]:
        """Each step from a repository's top down to the workspace's root, if that lies below."""
        steps, path = [], self._disk.root
        while len(path) > len(repository.location.top):
            steps.append((path.rpartition(b"/")[0], path))
            path = steps[-1][0]
        return steps[::-1]

    def _check(self, path: bytes, parent: Folder | None) -> Folder:
        facts = self._look(path, parent)
        folder = self.known.get(path)
        if folder is None or folder.facts != facts:
            folder = self.known[path] = Folder(path, facts)
        elif facts.repository and folder.index_stamp not in (None, (facts.repository.index_stamp,)):
            folder.classes, folder.index_stamp = {}, None
        folder.fresh_children = None
        if parent:
            parent.fresh_children = parent.fresh_children or set()
            parent.fresh_children.add(path)
        self.fresh[path] = folder
        return folder

    def _look(self, path: bytes, parent: Folder | None) -> Facts:
        disk, name = self._disk, path.rpartition(b"/")[2]
        try:
            inode, present = self._backing.using(path, _special_names)
        except OSError:
            inode, present = 0, []
        repository = self._git.repository_at(disk.absolute(path)) if b".git" in present or b".jj" in present else None
        if parent is None:
            repository = repository or self._git.repository_above(disk.root)
        gitignore = disk.read(disk.absolute(path) + b"/.gitignore") if b".gitignore" in present else b""
        untouched = parent.facts.untouched if parent else None
        if repository:
            repository.refresh()
            outer = [disk.stamp(folder + b"/.gitignore") for folder, _ in self._way_down(repository)]
            return Facts(parent, repository, untouched, False, gitignore, (repository.excludes_stamp, outer))
        if parent is None:
            return Facts(None, None, None, False, gitignore, None)
        if not untouched and (what := by_name.untouched_folder(name) or self._marked(path, inode, present)):
            untouched = shared(FileClass.UNTOUCHED, f"{shown(path)}/ holds {what}")
        agents_own = parent.facts.agents_own or by_name.is_agents_folder(name)
        return Facts(parent, parent.facts.repository, untouched, agents_own, gitignore, None)

    def _marked(self, path: bytes, inode: int, present: list[bytes]) -> str | None:
        for name in present:
            if name in MARKERS:
                self._markers[path] = _Marker(MARKERS[name], inode, time.monotonic())
                return MARKERS[name]
        marker = self._markers.get(path)
        if marker and marker.inode == inode and time.monotonic() < marker.seen + MARKER_GRACE_SECONDS:
            return marker.what
        self._markers.pop(path, None)
        return None


def _special_names(fd: int) -> tuple[int, list[bytes]]:
    """A folder's inode, and which of the names that matter it holds."""
    present = [name for name in SPECIAL_NAMES if os.access(name, os.F_OK, dir_fd=fd, follow_symlinks=False)]
    return os.fstat(fd).st_ino, present
