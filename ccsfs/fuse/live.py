"""The live tree: the backing folder, through the guard."""

import errno
import itertools
import os
import stat
from collections.abc import Callable
from dataclasses import dataclass

import pyfuse3
import trio
from pyfuse3 import EntryAttributes, FileInfo, ReaddirToken, RequestContext, SetattrFields

from ccsfs import later
from ccsfs.backing import descriptor_path
from ccsfs.fuse.entries import Entries
from ccsfs.fuse.operations import Tree
from ccsfs.guard.core import Guard
from ccsfs.guard.handles import Handle, Handles
from ccsfs.guard.metadata import change_metadata
from ccsfs.guard.names import Names, Place
from ccsfs.nodes import ROOT_ID, TREE_SHIFT, Folder, Node
from ccsfs.state import CONTROL_FOLDER
from ccsfs.watcher import Watcher

_CONTROL_NAME = CONTROL_FOLDER.encode()


@dataclass(slots=True)
class _Listing:
    folder: Folder
    fd: int
    names: list[bytes]


class LiveTree(Tree):
    def __init__(self, guard: Guard, watcher: Watcher, control_entry: Callable[[], EntryAttributes]) -> None:
        self._guard = guard
        self._nodes = guard.nodes
        self._backing = guard.backing
        self._watcher = watcher
        self._control_entry = control_entry
        self._entries = Entries(guard.nodes, watcher)
        self._handles = Handles(guard)
        self._names = Names(guard, self._handles)
        self._open: dict[int, Handle] = {}
        self._listings: dict[int, _Listing] = {}
        self._numbers = itertools.count(1)
        self._identity = os.geteuid(), os.getegid()

    # Inodes

    def lookup(self, parent_id: int, name: bytes, context: RequestContext) -> EntryAttributes:
        if parent_id == ROOT_ID and name == _CONTROL_NAME:
            return self._control_entry()
        folder = self._nodes.folder(parent_id)
        self._watcher.cover(folder)
        status = self._backing.probe(folder.path_of(name))
        return self._entries.found(folder, name, status) if status else self._entries.missing(folder, name)

    def forget(self, node_id: int, lookups: int) -> None:
        self._nodes.forget(self._nodes.by_id[node_id], lookups)

    def getattr(self, node_id: int, context: RequestContext) -> EntryAttributes:
        node = self._nodes.by_id[node_id]
        if node.handles:
            self._handles.before_attributes(node, context.pid)
        return self._entries.attributes(node, self._nodes.status(node))

    def setattr(
        self, node_id: int, new: EntryAttributes, fields: SetattrFields, number: int | None, context: RequestContext
    ) -> EntryAttributes:
        node = self._nodes.by_id[node_id]
        if fields.update_size:
            self._truncate(node, new.st_size, number, context)
        owner = new.st_uid if fields.update_uid else -1, new.st_gid if fields.update_gid else -1
        mode = stat.S_IMODE(new.st_mode) if fields.update_mode else None
        # With a new size comes the present time, which the truncation has set by itself.
        sets_times = (fields.update_atime or fields.update_mtime) and not fields.update_size

        def change(path: str) -> None:
            if owner != (-1, -1):
                os.chown(path, *owner)
            if mode is not None:
                os.chmod(path, mode)
            if sets_times:
                _set_times(path, new, fields)

        if owner != (-1, -1) or mode is not None or sets_times:
            change_metadata(self._guard, node, context.pid, change, mode)
            if sets_times and fields.update_mtime and node.staged and node.staged.stage:
                node.staged.stage.mtime_ns = new.st_mtime_ns
        return self._entries.attributes(node, self._nodes.status(node))

    def _truncate(self, node: Node, size: int, number: int | None, context: RequestContext) -> None:
        if number is not None:
            return self._handles.truncate(self._open[number], size)
        handle = self._handles.open(node, os.O_WRONLY, context.pid, waits=False)
        try:
            self._handles.truncate(handle, size)
            self._handles.flush(handle)
        finally:
            self._handles.release(handle)

    def readlink(self, node_id: int, context: RequestContext) -> bytes:
        return self._nodes.using(self._nodes.by_id[node_id], lambda fd: os.readlink(b"", dir_fd=fd))

    def statfs(self) -> pyfuse3.StatvfsData:
        found, answer = os.statvfs(self._backing.fd), pyfuse3.StatvfsData()
        for field in "bsize", "frsize", "blocks", "bfree", "bavail", "files", "ffree", "favail", "namemax":
            setattr(answer, f"f_{field}", getattr(found, f"f_{field}"))
        return answer

    def getxattr(self, node_id: int, name: bytes, context: RequestContext) -> bytes:
        return self._nodes.using(self._nodes.by_id[node_id], lambda fd: os.getxattr(descriptor_path(fd), name))

    def listxattr(self, node_id: int, context: RequestContext) -> list[bytes]:
        names = self._nodes.using(self._nodes.by_id[node_id], lambda fd: os.listxattr(descriptor_path(fd)))
        return [os.fsencode(name) for name in names]

    def setxattr(self, node_id: int, name: bytes, value: bytes, context: RequestContext) -> None:
        node = self._nodes.by_id[node_id]
        change_metadata(self._guard, node, context.pid, lambda path: os.setxattr(path, name, value))
        self._guard.kernel.drop_attributes(node)  # An access list changes the mode.

    def removexattr(self, node_id: int, name: bytes, context: RequestContext) -> None:
        change_metadata(self._guard, self._nodes.by_id[node_id], context.pid, lambda path: os.removexattr(path, name))

    # Names

    def _place(self, parent_id: int, name: bytes) -> Place:
        if parent_id >> TREE_SHIFT or (parent_id == ROOT_ID and name == _CONTROL_NAME):
            raise OSError(errno.EPERM, f"{CONTROL_FOLDER} is not a real folder")
        folder = self._nodes.folder(parent_id)
        self._watcher.cover(folder)
        return Place.at(folder, name)

    def _made(self, place: Place, context: RequestContext) -> EntryAttributes:
        def describe(fd: int) -> os.stat_result:
            self._give_to_creator(fd, place.folder, context)
            return os.fstat(fd)

        return self._entries.found(place.folder, place.name, self._backing.using(place.path, describe))

    def _give_to_creator(self, fd: int, folder: Folder, context: RequestContext) -> None:
        """Only root can; and in a set-group-id folder the group is the folder's."""
        if (context.uid, context.gid) != self._identity and self._identity[0] == 0:
            mode = os.fstat(fd).st_mode
            group = -1 if self._nodes.status(folder).st_mode & stat.S_ISGID else context.gid
            os.chown(descriptor_path(fd), context.uid, group)
            if mode & (stat.S_ISUID | stat.S_ISGID):
                os.chmod(descriptor_path(fd), stat.S_IMODE(mode))

    def mkdir(self, parent_id: int, name: bytes, mode: int, context: RequestContext) -> EntryAttributes:
        place = self._place(parent_id, name)
        self._backing.in_folder(place.path, lambda fd, _: os.mkdir(name, stat.S_IMODE(mode), dir_fd=fd))
        self._guard.classes.changed(place.path)
        return self._made(place, context)

    def mknod(self, parent_id: int, name: bytes, mode: int, device: int, context: RequestContext) -> EntryAttributes:
        place = self._place(parent_id, name)
        self._backing.in_folder(place.path, lambda fd, _: os.mknod(name, mode, device, dir_fd=fd))
        entry = self._made(place, context)
        self._guard.observer.note_own_change(entry.st_ino)
        return entry

    def symlink(self, parent_id: int, name: bytes, target: bytes, context: RequestContext) -> EntryAttributes:
        place = self._place(parent_id, name)
        self._names.symlink(place, target, context.pid)
        return self._made(place, context)

    def link(self, node_id: int, parent_id: int, name: bytes, context: RequestContext) -> EntryAttributes:
        node, place = self._nodes.by_id[node_id], self._place(parent_id, name)
        self._names.link(node, place, context.pid)
        return self._entries.found(place.folder, name, self._nodes.status(node))

    def unlink(self, parent_id: int, name: bytes, context: RequestContext) -> None:
        self._names.unlink(self._place(parent_id, name), context.pid)

    def rmdir(self, parent_id: int, name: bytes, context: RequestContext) -> None:
        self._names.remove_folder(self._place(parent_id, name))

    def rename(
        self, parent_id: int, name: bytes, new_parent_id: int, new_name: bytes, flags: int, context: RequestContext
    ) -> None:
        self._names.rename(self._place(parent_id, name), self._place(new_parent_id, new_name), flags, context.pid)

    # Open files

    def _numbered(self, handle: Handle) -> FileInfo:
        number = next(self._numbers)
        self._open[number] = handle
        return FileInfo(number, False, handle.keeps_cache)

    def open(self, node_id: int, flags: int, context: RequestContext) -> FileInfo:
        return self._numbered(self._handles.open(self._nodes.by_id[node_id], flags, context.pid))

    def create(
        self, parent_id: int, name: bytes, mode: int, flags: int, context: RequestContext
    ) -> tuple[FileInfo, EntryAttributes]:
        folder = self._place(parent_id, name).folder
        handle = self._handles.create(folder, name, mode, flags, context.pid)
        self._give_to_creator(handle.fd, folder, context)
        return self._numbered(handle), self._entries.found(folder, name, os.fstat(handle.fd))

    def read(self, number: int, offset: int, size: int) -> bytes:
        return self._handles.read(self._open[number], offset, size)

    def write(self, number: int, offset: int, data: bytes) -> int:
        return self._handles.write(self._open[number], offset, data)

    def flush(self, number: int) -> None:
        self._handles.flush(self._open[number])

    def fsync(self, number: int, data_only: bool) -> None:
        handle = self._open[number]
        if handle.save:
            handle.save.sync()
        _sync(handle.fd, data_only)

    def release(self, number: int) -> None:
        self._handles.release(self._open.pop(number))

    # Listings

    def opendir(self, node_id: int, context: RequestContext) -> int:
        folder, number = self._nodes.folder(node_id), next(self._numbers)
        self._listings[number] = _Listing(folder, self._nodes.open(folder, os.O_RDONLY | os.O_DIRECTORY)[0], [])
        return number

    def readdir(self, number: int, start: int, token: ReaddirToken) -> None:
        listing = self._listings[number]
        folder, fd = listing.folder, listing.fd
        seconds = self._watcher.cover(folder)
        if start == 0 or not listing.names:
            listing.names = [b".", b"..", *map(os.fsencode, os.listdir(fd))]
            if folder.id == ROOT_ID and _CONTROL_NAME in listing.names:
                listing.names.remove(_CONTROL_NAME)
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
        _sync(self._listings[number].fd, data_only)

    def releasedir(self, number: int) -> None:
        os.close(self._listings.pop(number).fd)


def _sync(fd: int, data_only: bool) -> None:
    later.answer("synced", lambda: trio.to_thread.run_sync(os.fdatasync if data_only else os.fsync, fd))


def _set_times(path: str, new: EntryAttributes, fields: SetattrFields) -> None:
    old = os.stat(path)
    accessed_ns = new.st_atime_ns if fields.update_atime else old.st_atime_ns
    try:
        os.utime(path, ns=(accessed_ns, new.st_mtime_ns if fields.update_mtime else old.st_mtime_ns))
    except PermissionError:
        # The kernel has let a writer who is not the owner through, which it does only for the present time.
        os.utime(path)
