"""A transaction's write set: where its private tree differs from the cut."""

import functools
import stat
from typing import NamedTuple

from ccsfs.base import retry
from ccsfs.base.pacing import Pacer
from ccsfs.features.transactions.overlay import Item, Overlay
from ccsfs.features.transactions.path_classes import PathClass, classify
from ccsfs.features.transactions.source import Lost, SnapshotEntry
from ccsfs.workspace.classes import Classifier
from ccsfs.workspace.git.index import has_same_entries
from coordinator.rules.model import KEPT_BYTES
from coordinator.rules.transactions import Use


class Difference(NamedTuple):
    """Both sides are folders, or neither is."""

    path: bytes
    old: SnapshotEntry | None
    new: Item | None
    path_class: PathClass

    @property
    def is_folder(self) -> bool:
        side = self.old or self.new
        return side is not None and side.is_folder

    @property
    def keeps_content(self) -> bool:
        return self.new is not None and self.old is not None and self.new.original is self.old and not self.new.scratch


async def differences(classes: Classifier, overlay: Overlay, despite_losses: bool = False) -> list[Difference]:
    """A renamed folder comes out as the rename of all that it holds."""
    found, pacer = [], Pacer()
    pending: list[tuple[bytes, SnapshotEntry | None, Item | None]] = [(b"", overlay.source.root, overlay.root)]
    while pending:
        path, old, new = pending.pop()
        if new and not (new.is_folder or stat.S_ISREG(new.mode) or stat.S_ISLNK(new.mode)):
            old, new = None if new.original is old else old, None  # A socket or a FIFO has nothing to publish.
        if old and new and old.is_folder != new.is_folder:
            pending += (path, old, None), (path, None, new)
        elif (side := old or new) and not (old and new and new.original is old and not new.changed):
            if side.is_folder:
                try:
                    pending += _children(overlay, path, old, new)
                except Lost:
                    if not despite_losses:
                        raise
                    pending += [(path + b"/" + name, None, one) for name, one in (new.children if new else {}).items()]
            path_class = await retry.run(functools.partial(classify, classes, path, side.is_folder))
            difference = Difference(path, old, new, path_class)
            if path and (despite_losses or _is_wanted(overlay, difference)):
                found.append(difference)
            await pacer.yield_if_due()
    return sorted(found, key=lambda one: one.path)


def _children(
    overlay: Overlay, path: bytes, old: SnapshotEntry | None, new: Item | None
) -> list[tuple[bytes, SnapshotEntry | None, Item | None]]:
    if new and new.original is old:
        names = set(new.children)
    else:
        overlay.rely_on(old, Use.LISTED)
        names = {*(overlay.source.names(old) if old else ()), *(overlay.names(new) if new else ())}
    prefix = path and path + b"/"
    return [
        (prefix + name, overlay.source.child(old, name) if old else None, overlay.child(new, name) if new else None)
        for name in names
    ]


def _is_wanted(overlay: Overlay, difference: Difference) -> bool:
    path, old, new, path_class = difference
    if new is None:
        return True
    if path_class is PathClass.CACHE or (new.implied and old is None):
        return False
    if old is None or old.status.st_mode != new.mode:
        return True
    if new.is_folder:
        return False
    if (b"/" + path).endswith(b"/index") and b"/.git/" in b"/" + path and new.size <= KEPT_BYTES:
        # `git status` rewrites the index, and must not conflict with a peer's.
        return not has_same_entries(overlay.source.read(old, 0, old.status.st_size), overlay.read(new, 0, new.size))
    return not difference.keeps_content or (new.touched and path_class is not PathClass.TOOLS)
