"""A real backing folder, used as a dictionary of texts. A change made through this is made behind the daemon."""

import os
import stat
from collections.abc import Iterator, MutableMapping
from pathlib import Path
from typing import Final

from ccsfs.workspace.backing import Backing
from coordinator.rules.model import NOTHING, Content
from coordinator.state.contents import digest_of

_MODE: Final = 0o644


def content_of(text: str | None) -> Content:
    if text is None:
        return NOTHING
    data = text.encode()
    return Content(digest_of(data), len(data), stat.S_IFREG | _MODE, data)


class Disk(MutableMapping[str, str]):
    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self._folder = folder
        self.backing = Backing(str(folder))

    def __getitem__(self, path: str) -> str:
        try:
            fd = os.open(path, os.O_RDONLY, dir_fd=self.backing.fd)
        except FileNotFoundError:
            raise KeyError(path) from None
        try:
            return os.read(fd, os.fstat(fd).st_size).decode()
        finally:
            os.close(fd)

    def __setitem__(self, path: str, text: str) -> None:
        self.make_folders(path)
        file = self._folder / path
        file.write_bytes(text.encode())
        file.chmod(_MODE)

    def __delitem__(self, path: str) -> None:
        try:
            os.unlink(path, dir_fd=self.backing.fd)
        except FileNotFoundError:
            raise KeyError(path) from None

    def __iter__(self) -> Iterator[str]:
        """Sorted, so that a run does not depend on the filesystem."""
        root = str(self._folder)
        paths = (os.path.join(folder, name) for folder, _, names in os.walk(root) for name in names)
        return iter(sorted(path[len(root) + 1 :] for path in paths))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def make_folders(self, path: str) -> None:
        """Those that the file is in."""
        if "/" in path:
            os.makedirs(os.path.join(self._folder, os.path.dirname(path)), exist_ok=True)

    def rename(self, source: str, target: str) -> None:
        self.make_folders(target)
        self.backing.rename(source.encode(), target.encode())
