"""The folders in which version control systems keep their own files."""

import re
from typing import Final, NamedTuple

from ccsfs.base.state_paths import COMMIT_PREFIX
from coordinator.rules.model import REPOSITORY_FOLDERS

_FOLDER: Final = re.compile(rb"(?:^|/)(%s)(?:/|\Z)" % b"|".join(map(re.escape, REPOSITORY_FOLDERS)))
_MARKERS: Final = dict(zip(REPOSITORY_FOLDERS, (b"HEAD", b"working_copy/type", b"requires", b"wc.db"), strict=True))
_SETTINGS: Final = b"config", b"config.worktree", b"config.toml", b"hgrc"
_REFS: Final = b"refs/", b"packed-refs", b"reftable/"
_TEMPORARY: Final = re.compile(
    rb".*\.lock|(?:store/)?w?lock|(?:.*/)?(?:objects/(?:.*/)?tmp_.*|%s\w{8}(?:/.*)?)" % COMMIT_PREFIX.encode(),
    re.DOTALL,
)


class Place(NamedTuple):
    """Where a path lies in such a folder."""

    work_tree: bytes
    name: bytes
    rest: bytes  # Empty for the folder itself, and for a file that stands for it.

    @property
    def folder(self) -> bytes:
        return (self.work_tree + b"/" if self.work_tree else b"") + self.name + b"/"

    @property
    def marker(self) -> bytes:
        """The path of a file that every such repository has."""
        return self.folder + _MARKERS[self.name]

    def is_temporary(self) -> bool:
        return _TEMPORARY.fullmatch(self.rest) is not None

    def is_settings(self) -> bool:
        """They may hold a password, as in a remote's address."""
        return self.rest.rpartition(b"/")[2] in _SETTINGS

    def is_object(self) -> bool:
        """It is named by its content, so it can do no harm in any state of the repository."""
        return self.name == b".git" and self.rest.startswith(b"objects/") and not self.rest.startswith(b"objects/info/")

    def is_vital(self) -> bool:
        """Tools remove the others in their ordinary work."""
        return self.rest in (b"", _MARKERS[self.name]) or self.is_object() or self.rest.startswith(_REFS)


def place_of(path: bytes) -> Place | None:
    """A folder's path may end with a slash."""
    found = _FOLDER.search(path)
    return found and Place(path[: found.start()], found[1], path[found.end() :])
