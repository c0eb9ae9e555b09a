"""Which paths have changed after which of git's questions. Paths are relative to the workspace."""

import os
from collections.abc import Iterator

from ccsfs.workspace.kernel.change_feed import MOST_CHANGES

ANY_NAME = b"*"
"""Git lists a folder again when it hears of a name in it, whether or not that exists."""

_MAKE_A_REPOSITORY = b"", b"/HEAD", b"/objects", b"/refs"


class ChangeLog:
    def __init__(self) -> None:
        self.id = os.urandom(8).hex().encode()
        self._serial = 1
        self._changes: dict[bytes, int] = {}  # Oldest first. A path with a slash at its end stands for all below it.

    def add(self, path: bytes) -> None:
        above, is_in_git_folder, rest = (b"/" + path + b"/").partition(b"/.git/")
        if is_in_git_folder:  # All that matters of it is whether the folder above is a repository.
            if (b"/" + rest).rstrip(b"/") not in _MAKE_A_REPOSITORY:
                return
            path = (above + b"/" + ANY_NAME)[1:]
        self._changes.pop(path, None)
        self._changes[path] = self._serial

    def mark(self) -> int:
        """A number that `since` takes for this moment. It stays the same for as long as nothing changes."""
        if next(reversed(self._changes.values()), 0) == self._serial:
            self._serial += 1
        return self._serial

    def since(self, mark: int) -> Iterator[bytes]:
        for path, serial in reversed(self._changes.items()):
            if serial < mark:
                break
            yield path

    def is_full(self) -> bool:
        return len(self._changes) > MOST_CHANGES
