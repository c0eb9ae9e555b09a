"""The entries below a folder of the backing tree."""

import os
from collections.abc import Callable, Iterator

from ccsfs.workspace.backing import MISSING, Backing


def entries(backing: Backing, folder: bytes) -> list[tuple[bytes, bool]]:
    """Each name in the folder, and whether it is a folder's."""

    def read(fd: int) -> list[tuple[bytes, bool]]:
        with os.scandir(fd) as found:
            return sorted((os.fsencode(entry.name), entry.is_dir(follow_symlinks=False)) for entry in found)

    return backing.using(folder, read, os.O_RDONLY | os.O_DIRECTORY)


def below(backing: Backing, folder: bytes, enters: Callable[[bytes], bool]) -> Iterator[tuple[bytes, bool]]:
    """Each path, and whether it is a folder. It follows no symlink, and skips what it may not list."""
    waiting = [folder] if enters(folder) else []
    while waiting:
        folder = waiting.pop()
        try:
            names = entries(backing, folder)
        except OSError as problem:
            if problem.errno not in MISSING and not isinstance(problem, PermissionError):
                raise
            continue
        for name, is_folder in names:
            path = folder + b"/" + name if folder else name
            yield path, is_folder
            if is_folder and enters(path):
                waiting.append(path)
