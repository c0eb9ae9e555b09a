"""Requests about open folders."""

import os
import stat

import pyfuse3
from pyfuse3 import EntryAttributes, ReaddirToken, RequestContext

from ccsfs.fuse.live.base import CONTROL_NAME, Base, Listing, sync
from ccsfs.nodes import ROOT_ID


class ListingRequests(Base):
    def opendir(self, node_id: int, context: RequestContext) -> int:
        folder, number = self._nodes.folder(node_id), next(self._numbers)
        self._listings[number] = Listing(folder, self._nodes.open(folder, os.O_RDONLY | os.O_DIRECTORY)[0], [])
        return number

    def readdir(self, number: int, start: int, token: ReaddirToken) -> None:
        listing = self._listings[number]
        folder, fd = listing.folder, listing.fd
        seconds = self._watcher.cover(folder)
        if start == 0 or not listing.names:
            listing.names = [b".", b"..", *map(os.fsencode, os.listdir(fd))]
            if folder.id == ROOT_ID and CONTROL_NAME in listing.names:
                listing.names.remove(CONTROL_NAME)
        names, attach, attributes = listing.names, self._nodes.attach, self._entries.attributes
        for index in range(start, len(names)):
            name = names[index]
            if index < 2:  # The kernel takes only their numbers, and counts no lookup.
                entry = EntryAttributes()
                entry.st_ino, entry.st_mode = ((index and folder.parent) or folder).id, stat.S_IFDIR
                pyfuse3.readdir_reply(token, name, entry, index + 1)
                continue
            try:
                status = os.stat(name, dir_fd=fd, follow_symlinks=False)
            except FileNotFoundError:
                continue
            node = attach(folder, name, status)
            told = node.told
            if not pyfuse3.readdir_reply(token, name, attributes(node, status, seconds), index + 1):
                node.told = told
                self._nodes.forget(node, 0)
                break
            node.lookups += 1

    def fsyncdir(self, number: int, data_only: bool) -> None:
        sync(self._listings[number].fd, data_only)

    def releasedir(self, number: int) -> None:
        os.close(self._listings.pop(number).fd)
