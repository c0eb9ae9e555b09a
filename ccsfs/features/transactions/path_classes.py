"""How much a path matters to a transaction, by its class. Each function may raise `Retry`."""

from enum import IntEnum

from ccsfs.workspace.classes import Classifier, by_name, is_remade
from ccsfs.workspace.classes.classification import AGENTS_LOG, GuardedThoughIgnored
from coordinator.rules.model import FileClass


class PathClass(IntEnum):
    CACHE = 0  # Writes are dropped.
    PRODUCT = 1  # Writes land, and the last writer wins.
    TOOLS = 2  # Writes land, and can conflict: packages, environments, git's own files.
    DERIVED = 3  # Reads can conflict too.
    GUARDED = 4  # A snapshot may not write it.


def classify(classes: Classifier, path: bytes, is_folder: bool = False) -> PathClass:
    """A folder has the class of an ordinary file in it."""
    if is_folder:
        path = path + b"/file" if path else b"file"
    found = classes.of(path)
    if found.kind is FileClass.GUARDED:
        return PathClass.GUARDED
    if any(map(by_name.is_cache_folder, path.split(b"/"))):
        return PathClass.CACHE
    if found.kind is FileClass.UNTOUCHED or found is AGENTS_LOG:
        return PathClass.TOOLS
    # A database's side file belongs to one state of that database.
    return PathClass.PRODUCT if is_remade(path) and not by_name.is_side_file(path) else PathClass.DERIVED


def is_read_only_in_snapshots(classes: Classifier, path: bytes, is_folder: bool = False) -> bool:
    """An ignored file may be a build's output under a name of its own, as `app` is."""
    if not is_folder and isinstance(classes.of(path), GuardedThoughIgnored):
        return False
    return classify(classes, path, is_folder) is PathClass.GUARDED


def is_gits_record(path: bytes) -> bool:
    """A ref, the index or the like: in `.git`, and not an object, which never changes."""
    _, found, inside = (b"/" + path).partition(b"/.git/")
    return bool(found) and b"/objects/" not in b"/" + inside + b"/"
