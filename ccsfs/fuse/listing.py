"""Listings of folders, and whether the kernel may keep the one that it has.

An entry's offset is a hash of its name. So it stays right while the folder changes, and means the same to every handle
and every daemon: the kernel may begin a listing from its cache, and ask for the rest.
"""

import bisect
import os
import stat
import time
from typing import Final, NamedTuple

import pyfuse3
from pyfuse3 import EntryAttributes, ReaddirToken
from xxhash import xxh3_64_intdigest

from ccsfs.base.state_paths import CONTROL_FOLDER
from ccsfs.fuse.attributes import Attributes
from ccsfs.workspace.backing import is_old_enough, stamp
from ccsfs.workspace.kernel.cache import KernelCache
from ccsfs.workspace.kernel.watcher import WATCHED_SECONDS, Watcher
from ccsfs.workspace.nodes import ROOT_ID, Folder, Nodes

CONTROL_NAME: Final = CONTROL_FOLDER.encode()
_DOTS: Final = 2
_FIRST_OFFSET: Final = 1 << 61
_END: Final = (1 << 62) + 1  # In place of the last entry's offset, so that the request after it needs no listing.


class Listing(NamedTuple):
    fd: int
    entries: list[tuple[int, bytes]]  # Offsets and names, in order.


class Listings:
    def __init__(self, nodes: Nodes, kernel: KernelCache, watcher: Watcher, attributes: Attributes) -> None:
        self._nodes = nodes
        self._kernel = kernel
        self._watcher = watcher
        self._attributes = attributes
        self._open: dict[int, Listing] = {}

    def is_current(self, folder: Folder) -> bool:
        """Whether the kernel's listing holds, and the attributes that came with it are still of use."""
        status = self._nodes.status(folder)
        self._kernel.compare_attributes(folder, status)
        if folder.cached == stamp(status) and time.monotonic() < folder.listed_until:
            return self._watcher.cover(folder) == WATCHED_SECONDS
        return False

    def reply(self, number: int, folder: Folder, start: int, token: ReaddirToken) -> None:
        """Offsets 0 and 1 are those of "." and "..", of which the kernel takes only the numbers."""
        if start == _END:
            return
        seconds, reply = self._watcher.cover(folder), pyfuse3.readdir_reply
        fd, entries = self._open[number] if start and number in self._open else self._read(number, folder, start)
        for offset in range(start, _DOTS):
            dot = EntryAttributes()
            dot.st_ino, dot.st_mode = ((offset and folder.parent) or folder).id, stat.S_IFDIR
            reply(token, b".." if offset else b".", dot, offset + 1)
        attach, attributes, last = self._nodes.attach, self._attributes.of, len(entries) - 1
        for index in range(bisect.bisect_left(entries, (start + 1, b"")), last + 1):
            offset, name = entries[index]
            try:
                status = os.stat(name, dir_fd=fd, follow_symlinks=False)
            except FileNotFoundError:
                continue
            node = attach(folder, name, status)
            known = node.told, node.size
            if not reply(token, name, attributes(node, status, seconds), _END if index == last else offset):
                node.told, node.size = known
                until = folder.listed_until
                self._nodes.forget(node, 0)
                folder.listed_until = until
                break
            node.lookups += 1

    def end(self, number: int) -> None:
        if listing := self._open.pop(number, None):
            os.close(listing.fd)

    def _read(self, number: int, folder: Folder, start: int) -> Listing:
        self.end(number)
        fd, status = self._nodes.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        listing = self._open[number] = Listing(fd, [])
        names = list(map(os.fsencode, os.listdir(fd)))
        if folder.id == ROOT_ID and CONTROL_NAME in names:
            names.remove(CONTROL_NAME)
        listing.entries.extend(sorted([(xxh3_64_intdigest(name) >> 3 | _FIRST_OFFSET, name) for name in names]))
        if start == 0:
            folder.cached = stamp(status) if is_old_enough(status) else None
            folder.listed_until = time.monotonic() + WATCHED_SECONDS
        return listing
