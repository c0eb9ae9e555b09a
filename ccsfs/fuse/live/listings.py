"""Requests about open folders."""

import os
import stat

import pyfuse3
from pyfuse3 import EntryAttributes, ReaddirToken, RequestContext

from ccsfs.fuse.listing import Listing
from ccsfs.fuse.live.base import CONTROL_NAME, Base, sync
from ccsfs.workspace.backing import stamp
from ccsfs.workspace.foreign_edits import is_old_enough
from ccsfs.workspace.kernel.watcher import WATCHED_SECONDS
from ccsfs.workspace.nodes import ROOT_ID, Node

_DOTS = 2


class ListingRequests(Base):
    def opendir(self, node_id: int, context: RequestContext) -> int:
        folder, number = self._nodes.folder(node_id), next(self._numbers)
        self._listings[number] = Listing(folder, self._nodes.open(folder, os.O_RDONLY | os.O_DIRECTORY)[0])
        return number

    def readdir(self, number: int, start: int, token: ReaddirToken) -> None:
        """Offsets 0 and 1 are those of "." and "..", of which the kernel takes only the numbers."""
        listing, reply = self._listings[number], pyfuse3.readdir_reply
        folder = listing.folder
        if self._barrier.hidden:
            self._barrier.wait_to_see(folder.prefix)
        if start == 0 or listing.is_unread:
            self._read_names(listing)
        for offset in range(start, _DOTS):
            dot = EntryAttributes()
            dot.st_ino, dot.st_mode = ((offset and folder.parent) or folder).id, stat.S_IFDIR
            reply(token, b".." if offset else b".", dot, offset + 1)
        index = max(0, start - _DOTS)
        if index >= len(listing.names):
            return
        rows = self._kept.rows(listing)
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
        if not self._kept.recall(listing, status):
            listing.names, listing.rows = list(map(os.fsencode, os.listdir(listing.fd))), []
            listing.stamp = stamp(status) if is_old_enough(status) else None
            if listing.folder.id == ROOT_ID and CONTROL_NAME in listing.names:
                listing.names.remove(CONTROL_NAME)

    def _list_from_disk(self, listing: Listing, start: int, token: ReaddirToken) -> None:
        folder, fd, names, rows = listing.folder, listing.fd, listing.names, listing.rows
        seconds, attach, attributes = self._watcher.cover(folder), self._nodes.attach, self._entries.attributes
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
        self._kept.keep(listing)

    def fsyncdir(self, number: int, data_only: bool) -> None:
        sync(self._listings[number].fd, data_only)

    def releasedir(self, number: int) -> None:
        os.close(self._listings.pop(number).fd)


def _is_written(node: Node) -> bool:
    return any(handle.writes for handle in node.handles)
