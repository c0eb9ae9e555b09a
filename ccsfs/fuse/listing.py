"""Listings of folders. pyfuse3 cannot ask the kernel to cache them, so the daemon keeps its answers ready."""

import os
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Final

from pyfuse3 import EntryAttributes

from ccsfs.workspace.backing import stamp
from ccsfs.workspace.nodes import Folder, Node

KEPT_ENTRIES: Final = 40_000

Row = tuple[bytes, Node, EntryAttributes]


@dataclass(slots=True)
class Listing:
    """An open folder."""

    folder: Folder
    fd: int
    is_unread: bool = True
    names: list[bytes] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)  # The answers for the first names. They hold while it is `listed`.
    stamp: int | None = None  # The folder's, when `names` was read.


class KeptListings:
    """A change through the mount, or one that the watcher hears of, ends a folder's being `listed`."""

    def __init__(self) -> None:
        self._kept: OrderedDict[Folder, tuple[int | None, list[bytes], list[Row]]] = OrderedDict()
        self._entries = 0

    def recall(self, listing: Listing, status: os.stat_result) -> bool:
        kept = self._kept.get(listing.folder)
        if kept is None or not listing.folder.listed or kept[0] != stamp(status):
            return False
        listing.stamp, listing.names, listing.rows = kept
        return True

    def rows(self, listing: Listing) -> list[Row]:
        """Those that still hold. The listing may add to them."""
        kept = self._kept.get(listing.folder)
        if listing.rows and not (kept and kept[2] is listing.rows and listing.folder.listed):
            listing.rows, listing.stamp = [], None
        return listing.rows

    def keep(self, listing: Listing) -> None:
        """The oldest stay when there is no room, because a walk over a larger tree would push out each in turn."""
        if old := self._kept.pop(listing.folder, None):
            self._entries -= len(old[1])
        if listing.stamp is not None and self._entries + len(listing.names) <= KEPT_ENTRIES:
            self._kept[listing.folder] = listing.stamp, listing.names, listing.rows
            self._entries += len(listing.names)
            listing.folder.listed = True
        elif listing.stamp is not None:
            self.tidy()

    def tidy(self) -> None:
        """Lets go of the oldest listing if it is outdated, with the nodes that it holds; else sends it to the back."""
        if folder := next(iter(self._kept), None):
            kept = self._kept.pop(folder)
            if folder.listed and folder.prefix is not None:
                self._kept[folder] = kept
            else:
                self._entries -= len(kept[1])
