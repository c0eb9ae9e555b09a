"""Listings of folders. pyfuse3 cannot ask the kernel to cache them, so the daemon keeps its answers ready."""

import os
import stat
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Final

import pyfuse3
from pyfuse3 import EntryAttributes, ReaddirToken

from ccsfs.base.state_paths import CONTROL_FOLDER
from ccsfs.fuse.attributes import Attributes
from ccsfs.workspace.backing import stamp
from ccsfs.workspace.content import is_old_enough
from ccsfs.workspace.kernel.watcher import WATCHED_SECONDS, Watcher
from ccsfs.workspace.nodes import ROOT_ID, Folder, Node, Nodes

KEPT_ENTRIES: Final = 40_000
CONTROL_NAME: Final = CONTROL_FOLDER.encode()
_DOTS = 2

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


class Listings:
    """A change through the mount, or one that the watcher hears of, ends a folder's being `listed`."""

    def __init__(self, nodes: Nodes, watcher: Watcher, attributes: Attributes) -> None:
        self._nodes = nodes
        self._watcher = watcher
        self._attributes = attributes
        self.open: dict[int, Listing] = {}
        self._kept: OrderedDict[Folder, tuple[int | None, list[bytes], list[Row]]] = OrderedDict()
        self._entries = 0

    def begin(self, number: int, folder: Folder) -> None:
        self.open[number] = Listing(folder, self._nodes.open(folder, os.O_RDONLY | os.O_DIRECTORY)[0])

    def reply(self, listing: Listing, start: int, token: ReaddirToken) -> None:
        """Offsets 0 and 1 are those of "." and "..", of which the kernel takes only the numbers."""
        folder, reply = listing.folder, pyfuse3.readdir_reply
        if start == 0 or listing.is_unread:
            self._read_names(listing)
        for offset in range(start, _DOTS):
            dot = EntryAttributes()
            dot.st_ino, dot.st_mode = ((offset and folder.parent) or folder).id, stat.S_IFDIR
            reply(token, b".." if offset else b".", dot, offset + 1)
        index = max(0, start - _DOTS)
        if index >= len(listing.names):
            return
        rows = self._rows(listing)
        while index < len(rows):
            name, node, entry = rows[index]
            index += 1
            if not reply(token, name, entry, index + _DOTS):
                return
            node.lookups += 1
        if index < len(listing.names):
            self._list_from_disk(listing, index, token)

    def _read_names(self, listing: Listing) -> None:
        listing.is_unread = False
        self._watcher.cover(listing.folder)
        status = os.fstat(listing.fd)
        if not self._recall(listing, status):
            listing.names, listing.rows = list(map(os.fsencode, os.listdir(listing.fd))), []
            listing.stamp = stamp(status) if is_old_enough(status) else None
            if listing.folder.id == ROOT_ID and CONTROL_NAME in listing.names:
                listing.names.remove(CONTROL_NAME)

    def _list_from_disk(self, listing: Listing, start: int, token: ReaddirToken) -> None:
        folder, fd, names, rows = listing.folder, listing.fd, listing.names, listing.rows
        seconds, attach, attributes = self._watcher.cover(folder), self._nodes.attach, self._attributes.of
        keeps = listing.stamp is not None and start == len(rows)
        for index in range(start, len(names)):
            name = names[index]
            try:
                status = os.stat(name, dir_fd=fd, follow_symlinks=False)
            except FileNotFoundError:
                keeps = False
                continue
            node = attach(folder, name, status)
            known = node.told, node.size
            entry = attributes(node, status, seconds)
            if not pyfuse3.readdir_reply(token, name, entry, index + 1 + _DOTS):
                node.told, node.size = known
                self._nodes.forget(node, 0)
                break
            node.lookups += 1
            # Only what the kernel itself may keep for long, and what no write can change unannounced.
            keeps = keeps and entry.attr_timeout == WATCHED_SECONDS and not (node.handles and _is_written(node))
            if keeps:
                rows.append((name, node, entry))
        if not keeps:
            listing.stamp = None
        self._keep(listing)

    def _recall(self, listing: Listing, status: os.stat_result) -> bool:
        kept = self._kept.get(listing.folder)
        if kept is None or not listing.folder.listed or kept[0] != stamp(status):
            return False
        listing.stamp, listing.names, listing.rows = kept
        return True

    def _rows(self, listing: Listing) -> list[Row]:
        """Those that still hold. The listing may add to them."""
        kept = self._kept.get(listing.folder)
        if listing.rows and not (kept and kept[2] is listing.rows and listing.folder.listed):
            listing.rows, listing.stamp = [], None
        return listing.rows

    def _keep(self, listing: Listing) -> None:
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


def _is_written(node: Node) -> bool:
    return any(handle.writes for handle in node.handles)
