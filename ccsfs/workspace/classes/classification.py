"""A file's class, with the reason that a person is given for it."""

import functools
from typing import NamedTuple

from coordinator.rules.model import FileClass


class Classification(NamedTuple):
    kind: FileClass
    reason: str


class GuardedThoughIgnored(Classification):
    """Of a file that git ignores, and of which nothing says who writes it: a person or a tool."""

    __slots__ = ()


@functools.lru_cache(maxsize=4096)
def shared(kind: FileClass, reason: str) -> Classification:
    """One object for the many files that have the same reason."""
    return Classification(kind, reason)


def shown(path: bytes) -> str:
    return path.decode(errors="backslashreplace")


ORDINARY = Classification(FileClass.GUARDED, "guarded by default")
TRACKED = Classification(FileClass.GUARDED, "tracked by git")
UNKNOWN = Classification(FileClass.GUARDED, "git gave no answer")
NOTE = Classification(FileClass.GUARDED, "notes or settings, by its name")
AGENTS_FILE = Classification(FileClass.GUARDED, "in an agent's own folder")
AGENTS_LOG = Classification(FileClass.DERIVED, "a log or a lock in an agent's own folder")
SIDE_FILE = Classification(FileClass.DERIVED, "a database's side file, by its name")
EDITORS_FILE = Classification(FileClass.DERIVED, "an editor's swap or backup file, by its name")
PRODUCT_BY_NAME = Classification(FileClass.DERIVED, "a build product, by its name")
PRODUCT_BY_CONTENT = Classification(FileClass.DERIVED, "a build product, by its first bytes")
GITS_OWN = Classification(FileClass.UNTOUCHED, "git's own files")
