"""Asks git whether content is committed or a file is unmerged, and finds the repository of a path."""

import functools

from ccsfs.workspace.backing import Backing
from ccsfs.workspace.git.disk import Disk
from ccsfs.workspace.git.repository import Repository, locate
from ccsfs.workspace.git.runner import Runner

AUTOSTASHES = b"/rebase-merge/autostash", b"/rebase-apply/autostash", b"/MERGE_AUTOSTASH"
_MOST_REPOSITORIES = 1024


class Git:
    """Make it before mounting. Give `mountpoint` if that is not the backing folder: git records paths under it."""

    def __init__(self, backing: Backing, mountpoint: str | None = None) -> None:
        self.disk = Disk(backing, mountpoint)
        runner = Runner(self.disk)
        self.pids = runner.pids
        """The live children. Each leads a session of its own, which its filters share."""
        self._repository = functools.lru_cache(_MOST_REPOSITORIES)(functools.partial(Repository, self.disk, runner))

    def committed(self, path: bytes, data: bytes | None) -> bool:
        """Whether `data`, or else the file's content, is in a commit. A stash is none. May raise `Retry`."""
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
        return self.repository_above(self.disk.absolute(path)) is not None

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
        return tracked is not None and (tracked or also_untracked) and not repository.history.holds(path, data)

    def repository_at(self, top: bytes) -> Repository | None:
        """The work tree whose top is this absolute path."""
        location = locate(self.disk, top)
        return self._repository(location) if location else None

    def repository_above(self, path: bytes) -> Repository | None:
        """The nearest work tree that holds this absolute path."""
        while path:
            path = path.rpartition(b"/")[0]
            if repository := self.repository_at(path):
                return repository
        return None
