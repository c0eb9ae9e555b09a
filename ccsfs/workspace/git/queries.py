"""Asks git whether content is committed or a file is unmerged, and finds the repository of a path."""

import functools
import time
from collections.abc import Hashable

from ccsfs.base.retry import answer
from ccsfs.workspace.backing import Backing, is_old_enough, stamp
from ccsfs.workspace.git.disk import Disk
from ccsfs.workspace.git.removed import Removed
from ccsfs.workspace.git.repository import Repository, locate
from ccsfs.workspace.git.runner import Location, Runner

AUTOSTASHES = b"/rebase-merge/autostash", b"/rebase-apply/autostash", b"/MERGE_AUTOSTASH"
_MOST_REPOSITORIES = 1024


class Git:
    """Give `mountpoint`, a real path, if that is not the backing folder: git records paths under it."""

    def __init__(self, backing: Backing, mountpoint: str | None = None) -> None:
        self.disk = Disk(backing, mountpoint)
        runner = Runner(self.disk)
        self.pids = runner.pids
        """The live children. Each leads a session of its own, which its filters share."""
        self._repository = functools.lru_cache(_MOST_REPOSITORIES)(functools.partial(Repository, self.disk, runner))
        self._locations: dict[bytes, tuple[int, Location]] = {}  # By top, with the stamp of its `.git` folder.
        self._removed: dict[bytes, Removed] = {}  # By the top of the work tree.

    def before_removal(self, top: bytes, remover: Hashable) -> None:
        """Git's own files in this folder may be about to go. Its commits count a while longer. May raise `Retry`."""
        top = self.disk.absolute(top)
        if (known := self._removed.get(top)) and known.remover is remover and not known.has_expired():
            known.used_at = time.monotonic()
        elif repository := self.repository_at(top):
            self._removed |= answer((self, top), lambda: self._remember(repository, remover))

    def committed(self, path: bytes, data: bytes | None) -> bool:
        """Whether `data`, or else the file's content, is in a commit. A stash is none. May raise `Retry`."""
        if (removed := self._removed_above(path)) and removed.holds(self.disk.absolute(path), data):
            return True
        repository = self.repository_above(self.disk.absolute(path))
        return repository is not None and repository.history.holds(path, data)

    def unmerged(self, path: bytes) -> bool:
        """Whether the index holds a conflict for `path`. May raise `Retry`."""
        repository = self.repository_above(self.disk.absolute(path))
        if repository is None:
            return False
        repository.refresh_index()
        return repository.unmerged(path)

    def has_autostash(self, path: bytes) -> bool:
        repository = self.repository_above(self.disk.absolute(path))
        return repository is not None and any(
            self.disk.status(repository.location.git_dir + one) for one in AUTOSTASHES
        )

    def in_repository(self, path: bytes) -> bool:
        return bool(self._removed_above(path) or self.repository_above(self.disk.absolute(path)))

    def at_head(self, path: bytes) -> bytes | None:
        """What HEAD has there, which is empty for a new file. None if git cannot tell. May raise `Retry`."""
        repository = self.repository_above(self.disk.absolute(path))
        return repository.at_head(path) if repository else None

    def is_changed(self, path: bytes, mtime: float, size: int, data: bytes | None, also_untracked: bool) -> bool:
        """Is the file's version with that time, size and content not committed? May raise `Retry`."""
        repository = self.repository_above(self.disk.absolute(path))
        if repository is None or repository.was_clean(path, mtime, size):
            return False
        repository.refresh_index()
        tracked = repository.tracks(path)
        return tracked is not None and (tracked or also_untracked) and not self.committed(path, data)

    def repository_at(self, top: bytes) -> Repository | None:
        """The work tree whose top is this absolute path."""
        status = self.disk.status(top + b"/.git")
        if status and (known := self._locations.get(top)) and known[0] == stamp(status):
            return self._repository(known[1])
        location = locate(self.disk, top, status)
        if location and status and location.common_dir == top + b"/.git" and is_old_enough(status):
            if len(self._locations) >= _MOST_REPOSITORIES:
                self._locations.clear()
            self._locations[top] = stamp(status), location
        return self._repository(location) if location else None

    def repository_above(self, path: bytes) -> Repository | None:
        """The nearest work tree that holds this absolute path."""
        while path:
            path = path.rpartition(b"/")[0]
            if repository := self.repository_at(path):
                return repository
        return None

    def _removed_above(self, path: bytes) -> Removed | None:
        for top in [top for top, removed in self._removed.items() if removed.has_expired()]:
            del self._removed[top]
        path = self.disk.absolute(path)
        while self._removed and path:
            path = path.rpartition(b"/")[0]
            if path in self._removed:
                return self._removed[path]
        return None

    async def _remember(self, repository: Repository, remover: Hashable) -> dict[bytes, Removed]:
        """Its submodules and linked worktrees lose their commits with it."""
        found, waiting, seen = {}, [repository], {repository}
        while waiting:
            one = waiting.pop()
            if removed := await one.history.before_removal(remover):
                found[one.location.top] = removed
            dependents = set(filter(None, map(self.repository_at, one.dependents()))) - seen
            waiting += dependents
            seen |= dependents
        return found
