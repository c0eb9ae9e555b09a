"""Git's ignore rules, as they stand in one folder. Paths here are absolute."""

import codecs
import contextlib
import functools
from typing import NamedTuple

from ccsfs.workspace.classes.classification import Classification, shared, shown
from ccsfs.workspace.git.disk import Disk
from coordinator.rules.model import FileClass
from coordinator.text.gitignore import Pattern, PatternTable, parse_pattern

_ANY_NAME = b"\1" * 16  # Only a pattern for all names matches it.


class _Source(NamedTuple):
    label: str
    base_length: int
    """How much of a path leads to the folder that the patterns are relative to."""
    for_files: PatternTable
    for_folders: PatternTable


class Ignores(NamedTuple):
    ignore_case: bool
    sources: tuple[_Source, ...] = ()
    """The strongest first."""
    everything: Classification | None = None
    """Set in an ignored folder, where no pattern can bring a file back."""

    def adding(self, disk: Disk, file: bytes, content: bytes, base: bytes) -> "Ignores":
        if not content or self.everything:
            return self
        tables = _parse(content.lower() if self.ignore_case else content)
        source = _Source(shown(disk.within(file) or file), len(base) + 1, *tables)
        return self._replace(sources=(source, *self.sources))

    def entering(self, folder: bytes) -> "Ignores":
        found = self.classify(folder, is_folder=True)
        return self if found is self.everything else Ignores(self.ignore_case, (), found)

    def classify(self, path: bytes, is_folder: bool = False) -> Classification | None:
        """None if git does not ignore it."""
        if found := self.match(path, is_folder):
            label, pattern = found
            return shared(FileClass.DERIVED, f"ignored by {label} line {pattern.line}: {shown(pattern.text)}")
        return self.everything

    def covers(self, folder: bytes) -> bool:
        """Whether the folder is ignored, or all in it but for exceptions, as by `dist/*`."""
        return bool(self.everything or self.match(folder + b"/" + _ANY_NAME))

    def match(self, path: bytes, is_folder: bool = False) -> tuple[str, Pattern] | None:
        """The pattern that ignores this very path, and its file."""
        if self.ignore_case:
            path = path.lower()
        name = path.rpartition(b"/")[2]
        for label, base_length, for_files, for_folders in self.sources:
            if pattern := (for_folders if is_folder else for_files).last_match(path[base_length:], name):
                return None if pattern.negated else (label, pattern)
        return None


@functools.lru_cache(maxsize=256)
def _parse(content: bytes) -> tuple[PatternTable, PatternTable]:
    patterns = []
    for number, line in enumerate(content.removeprefix(codecs.BOM_UTF8).split(b"\n"), 1):
        if not line.startswith(b"#"):
            with contextlib.suppress(ValueError):  # Git too lets a broken pattern match nothing.
                patterns.append(parse_pattern(line.removesuffix(b"\r").partition(b"\0")[0], number))
    return PatternTable(pattern for pattern in patterns if not pattern.folders_only), PatternTable(patterns)
