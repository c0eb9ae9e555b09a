"""What the backing folder holds under a claim's globs."""

import os
from collections.abc import Iterator

from ccsfs.backing import MISSING, Backing
from ccsfs.classes import Classifier
from coordinator.claim import Claim


class Walk:
    def __init__(self, backing: Backing, classes: Classifier) -> None:
        self._backing = backing
        self._classes = classes

    def below(self, top: bytes, everything: bool = False) -> Iterator[bytes]:
        """Each path in a folder, however deep. Unless it starts in one, it leaves out folders such as `.git`."""
        everything = everything or bool(top and self._classes.untouched_folder(top))
        waiting = [top]
        while waiting:
            folder = waiting.pop()
            for name, is_folder in self._listing(folder):
                path = folder + b"/" + name if folder else name
                if is_folder and not everything and self._classes.untouched_folder(path):
                    continue
                yield path
                if is_folder:
                    waiting.append(path)

    def covered(self, claim: Claim) -> Iterator[tuple[bytes, os.stat_result]]:
        for stem in {glob.stem() for glob in claim.globs}:
            for path in stem, *self.below(stem):
                try:
                    if claim.paths.covers(path) and (status := self._backing.probe(path)):
                        yield path, status
                except PermissionError:
                    continue

    def _listing(self, folder: bytes) -> list[tuple[bytes, bool]]:
        def names(fd: int) -> list[tuple[bytes, bool]]:
            with os.scandir(fd) as entries:
                return [(os.fsencode(one.name), one.is_dir(follow_symlinks=False)) for one in entries]

        try:
            return self._backing.using(folder, names, os.O_DIRECTORY)
        except OSError as problem:
            if problem.errno in MISSING or isinstance(problem, PermissionError):
                return []
            raise
