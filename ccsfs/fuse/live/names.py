"""Requests that look up, make, remove or move a name."""

import os
import stat

from pyfuse3 import EntryAttributes, RequestContext

from ccsfs.fuse.live.base import CONTROL_NAME, Base
from ccsfs.guard.folders import change_folder
from ccsfs.guard.names import Place
from ccsfs.nodes import ROOT_ID


class NameRequests(Base):
    def lookup(self, parent_id: int, name: bytes, context: RequestContext) -> EntryAttributes:
        if parent_id == ROOT_ID and name == CONTROL_NAME:
            return self._control_entry()
        folder = self._nodes.folder(parent_id)
        self._watcher.cover(folder)
        if context.pid == self._courier and (entry := self._pretence.before(folder, name)):
            return entry
        status = self._backing.probe(folder.path_of(name))
        return self._entries.found(folder, name, status) if status else self._entries.missing(folder, name)

    def forget(self, node_id: int, lookups: int) -> None:
        self._nodes.forget(self._nodes.by_id[node_id], lookups)
        self._kept.tidy()

    def _made(self, place: Place, context: RequestContext) -> EntryAttributes:
        def describe(fd: int) -> os.stat_result:
            self._give_to_creator(fd, place.folder, context)
            return os.fstat(fd)

        self._announce((place.folder, place.name))
        return self._entries.found(place.folder, place.name, self._backing.using(place.path, describe))

    def mkdir(self, parent_id: int, name: bytes, mode: int, context: RequestContext) -> EntryAttributes:
        place = self._place(parent_id, name)
        if context.pid == self._courier:
            return self._pretence.make(place)

        def make() -> None:
            self._backing.in_folder(place.path, lambda fd, _: os.mkdir(name, stat.S_IMODE(mode), dir_fd=fd))
            self._guard.classes.changed(place.path)

        change_folder(self._guard, place.path, context.pid, make)
        return self._made(place, context)

    def mknod(self, parent_id: int, name: bytes, mode: int, device: int, context: RequestContext) -> EntryAttributes:
        place = self._place(parent_id, name)
        if context.pid == self._courier:
            return self._pretence.make(place)
        self._backing.in_folder(place.path, lambda fd, _: os.mknod(name, mode, device, dir_fd=fd))
        entry = self._made(place, context)
        self._guard.observer.note_own_change(entry.st_ino)
        return entry

    def symlink(self, parent_id: int, name: bytes, target: bytes, context: RequestContext) -> EntryAttributes:
        place = self._place(parent_id, name)
        if context.pid == self._courier:
            return self._pretence.make(place)
        self._names.symlink(place, target, context.pid)
        return self._made(place, context)

    def link(self, node_id: int, parent_id: int, name: bytes, context: RequestContext) -> EntryAttributes:
        node, place = self._nodes.by_id[node_id], self._place(parent_id, name)
        self._links.verify(node)
        self._will_change(node, only_names=True)
        self._names.link(node, place, context.pid)
        self._announce((place.folder, name))
        return self._entries.found(place.folder, name, self._nodes.status(node))

    def unlink(self, parent_id: int, name: bytes, context: RequestContext) -> None:
        place = self._place(parent_id, name)
        if context.pid == self._courier:
            return self._pretence.remove(place)
        self._links.verify(place.node)
        self._names.unlink(place, context.pid)
        self._announce((place.folder, name))

    def rmdir(self, parent_id: int, name: bytes, context: RequestContext) -> None:
        place = self._place(parent_id, name)
        if context.pid == self._courier:
            return self._pretence.remove(place)
        change_folder(self._guard, place.path, context.pid, lambda: self._names.remove_folder(place))
        self._announce((place.folder, name))

    def rename(
        self, parent_id: int, name: bytes, new_parent_id: int, new_name: bytes, flags: int, context: RequestContext
    ) -> None:
        source, target = self._place(parent_id, name), self._place(new_parent_id, new_name)
        self._links.verify(source.node)
        self._links.verify(target.node)
        self._names.rename(source, target, flags, context.pid)
        self._announce((source.folder, name))
        self._announce((target.folder, new_name))
