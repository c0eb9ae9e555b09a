"""The answers to the notifier process's calls: the kernel hears that each call has worked, and nothing changes."""

import errno
import os
from typing import Final

from msgspec import Struct
from pyfuse3 import EntryAttributes

from ccsfs.engine.entries import Entry
from ccsfs.fuse.attributes import Attributes
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.kernel.inotify_events import InotifyEvent, InotifyEvents, News
from ccsfs.workspace.nodes import Folder, Node, Nodes

NO_HANDLE: Final = 0
"""The number that the notifier's opens get."""


class SyntheticReplies(Struct, eq=False):
    _backing: Backing
    _nodes: Nodes
    _events: InotifyEvents
    _attributes: Attributes

    def before(self, folder: Folder, name: bytes) -> EntryAttributes | None:
        """The name as it was before the change, or None to tell the truth. The kernel keeps it for this call only."""
        event = self.event_of(folder, name)
        if event is None:
            return None
        entry, exists = EntryAttributes(), self._backing.probe(folder.path_of(name)) is not None
        entry.entry_timeout = entry.attr_timeout = 0
        if News.REMOVED in event.news and not exists:
            node = self._removed(event)
            node.lookups += 1
            node.told = node.cached = None
            entry.st_ino, entry.generation, entry.st_mode = node.id, node.generation, node.format | 0o700
            entry.st_uid, entry.st_gid, entry.st_nlink = os.geteuid(), os.getegid(), 1
        elif not exists or not self._may_hide(event):
            event.news = News.NONE
            return None
        event.staged = True
        return entry

    def make(self, place: Entry) -> EntryAttributes:
        status = self._backing.probe(place.path)
        if status is None:
            raise OSError(errno.ENOENT, "it has gone again")
        if event := self.event_of(place.folder, place.name):
            event.news = News.NONE
        return self._attributes.found(place.folder, place.name, status)

    def remove(self, place: Entry) -> None:
        event = self.event_of(place.folder, place.name)
        if event is None or not event.staged or self._backing.probe(place.path):
            raise OSError(errno.EEXIST, "it has come back")

    def event_of(self, folder: Folder, name: bytes) -> InotifyEvent | None:
        event = self._events.current
        return event if event and event.folder is folder and event.name == name else None

    def _may_hide(self, event: InotifyEvent) -> bool:
        """Whoever uses a name that the kernel is told is missing sees "(deleted)" in /proc, or a failed `getcwd`."""
        if News.CREATED not in event.news:
            return False
        node = event.folder.children.get(event.name)
        return node is None or News.MOVED_HERE in event.news or not (node.handles or isinstance(node, Folder))

    def _removed(self, event: InotifyEvent) -> Node:
        """The file itself, so that its own watchers hear too, unless made-up attributes could reach somebody."""
        node, file_format = event.former, event.removed_format()
        if node and node.format == file_format and self._nodes.by_id.get(node.id) is node:
            is_in_use = isinstance(node, Folder) or node.handles or node.links()
            if not is_in_use:
                return node
        return self._nodes.stand_in(file_format)
