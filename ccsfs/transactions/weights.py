"""How much a path matters to a transaction, by its class. Each function may raise `Later`."""

from enum import IntEnum

from ccsfs.classes import is_remade, names
from ccsfs.classes.verdicts import AGENTS_LOG
from ccsfs.guard.core import Guard
from coordinator.model import FileClass


class Weight(IntEnum):
    CACHE = 0  # Writes are dropped.
    PRODUCT = 1  # Writes land, and the last writer wins.
    TOOLS = 2  # Writes land, and can conflict: packages, environments, git's own files.
    DERIVED = 3  # Reads can conflict too.
    GUARDED = 4  # A snapshot may not write it.


def weight(guard: Guard, path: bytes, is_folder: bool = False) -> Weight:
    """A folder weighs what an ordinary file in it would."""
    if is_folder:
        path = path + b"/file" if path else b"file"
    verdict = guard.classes.of(path)
    if verdict.kind is FileClass.GUARDED:
        return Weight.GUARDED
    if any(map(names.is_cache_folder, path.split(b"/"))):
        return Weight.CACHE
    if verdict.kind is FileClass.UNTOUCHED or verdict is AGENTS_LOG:
        return Weight.TOOLS
    # A database's side file belongs to one state of that database.
    return Weight.PRODUCT if is_remade(path) and not names.is_side_file(path) else Weight.DERIVED


def is_gits_record(path: bytes) -> bool:
    """A ref, the index or the like: in `.git`, and not an object, which never changes."""
    _, found, inside = (b"/" + path).partition(b"/.git/")
    return bool(found) and b"/objects/" not in b"/" + inside + b"/"
