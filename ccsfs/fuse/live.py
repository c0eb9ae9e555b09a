"""The live tree: the backing folder, through the engine."""

import errno
import mmap
import os
import stat
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import pyfuse3
import trio
from pyfuse3 import EntryAttributes, FileInfo, ReaddirToken, RequestContext, SetattrFields

from ccsfs.base import retry
from ccsfs.base.linux import notifier_child
from ccsfs.base.state_paths import CONTROL_FOLDER, GIT_QUERY
from ccsfs.engine.entries import Entry
from ccsfs.engine.git.settling import Settler
from ccsfs.engine.metadata import Metadata, Target
from ccsfs.engine.names import Names
from ccsfs.engine.open_files import OpenFiles
from ccsfs.engine.rename import Renames
from ccsfs.fuse import direct_io
from ccsfs.fuse.attributes import Attributes
from ccsfs.fuse.held_opens import HeldOpens
from ccsfs.fuse.listing import CONTROL_NAME, Listings
from ccsfs.fuse.open_table import OpenTable
from ccsfs.fuse.operations import Tree
from ccsfs.fuse.reply_flags import CACHE_DIR, KEEP_CACHE, NO_FLUSH, Flagged
from ccsfs.fuse.synthetic_replies import NO_HANDLE, SyntheticReplies
from ccsfs.workspace.backing import Backing, descriptor_path
from ccsfs.workspace.barrier import Barrier
from ccsfs.workspace.foreign_edits import Inspector
from ccsfs.workspace.handles import Handle
from ccsfs.workspace.hard_links import HardLinks
from ccsfs.workspace.kernel.cache import KernelCache
from ccsfs.workspace.kernel.watcher import Watcher
from ccsfs.workspace.nodes import ROOT_ID, TREE_SHIFT, Folder, Node, Nodes
from ccsfs.workspace.replacements import Replacements
from ccsfs.workspace.schemas.checks import SchemaChecks

_ACCESS_LIST = b"system.posix_acl_access"
_GIT_QUERY = GIT_QUERY.encode()


@dataclass(eq=False)
class LiveTree(Tree):
    _backing: Backing
    _nodes: Nodes
    _kernel: KernelCache
    _barrier: Barrier
    _watcher: Watcher
    _inspector: Inspector
    _schemas: SchemaChecks
    _hard_links: HardLinks
    _open_files: OpenFiles
    _names: Names
    _renames: Renames
    _metadata: Metadata
    _settler: Settler
    _has_peers: bool
    _control_entry: Callable[[], EntryAttributes]
    _git_query_entry: Callable[[int, bytes], EntryAttributes]
    _table: OpenTable
    _held_opens: HeldOpens
    _disk_clears_privileges: bool
    _replacements: Replacements

    def __post_init__(self) -> None:
        self._open = self._open_files.handles
        self._announce = self._kernel.announce
        self._notifier = self._kernel.notifier.pid
        self._attributes = Attributes(self._nodes, self._kernel, self._watcher, self._replacements.held)
        self._listings = Listings(self._nodes, self._kernel, self._watcher, self._attributes)
        self._synthetic = SyntheticReplies(self._backing, self._nodes, self._kernel.inotify_events, self._attributes)
        self._identity = os.geteuid(), os.getegid()

    # Names

    def lookup(self, parent_id: int, name: bytes, context: RequestContext) -> EntryAttributes:
        if parent_id == ROOT_ID and name == CONTROL_NAME:
            return self._control_entry()
        folder = self._nodes.folder(parent_id)
        if self._barrier.hidden:
            self._barrier.wait_to_see(folder.path_of(name))
        self._watcher.cover(folder)
        if context.pid == self._notifier and (found := self._synthetic.before(folder, name)):
            return found
        replacements = self._replacements
        if status := (replacements if replacements.is_alert else self._backing).probe(path := folder.path_of(name)):
            return self._attributes.found(folder, name, status)
        if name.startswith(_GIT_QUERY):
            return self._git_query_entry(parent_id, name[len(_GIT_QUERY) :])
        missing = self._attributes.missing(folder, name)
        # The notifier is about to remove it, for which the kernel has to ask again. Or a refused rename may put it
        # back, under a lock that keeps any notice out.
        if (
            self._synthetic.event_of(folder, name)
            or self._schemas.covers(path)
            or self._inspector.was_just_removed(path)
        ):
            missing.entry_timeout = 0
        return missing

    def forget(self, node_id: int, lookups: int) -> None:
        if node := self._nodes.by_id.get(node_id):
            self._nodes.forget(node, lookups)
            if self._replacements.held and node.lookups <= 0:
                self._replacements.release(node_id)

    def mkdir(self, parent_id: int, name: bytes, mode: int, context: RequestContext) -> EntryAttributes:
        return self._make(parent_id, name, context, lambda entry: self._names.make_folder(entry, mode, context.pid))

    def mknod(self, parent_id: int, name: bytes, mode: int, device: int, context: RequestContext) -> EntryAttributes:
        made = self._make(parent_id, name, context, lambda at: self._names.make_node(at, mode, device, context.pid))
        if context.pid != self._notifier:
            self._inspector.note_own_change(made.st_ino)
        return made

    def symlink(self, parent_id: int, name: bytes, target: bytes, context: RequestContext) -> EntryAttributes:
        return self._make(parent_id, name, context, lambda entry: self._names.symlink(entry, target, context.pid))

    def link(self, node_id: int, parent_id: int, name: bytes, context: RequestContext) -> EntryAttributes:
        node, entry = self._nodes.by_id[node_id], self._entry(parent_id, name)
        self._hard_links.verify(node)
        self._names.link(node, entry, context.pid)
        self._announce((entry.folder, name))
        return self._attributes.found(entry.folder, name, self._nodes.status(node))

    def unlink(self, parent_id: int, name: bytes, context: RequestContext) -> None:
        self._remove(parent_id, name, context, self._names.unlink)

    def rmdir(self, parent_id: int, name: bytes, context: RequestContext) -> None:
        self._remove(parent_id, name, context, self._names.remove_folder)

    def rename(
        self, parent_id: int, name: bytes, new_parent_id: int, new_name: bytes, flags: int, context: RequestContext
    ) -> None:
        source, target = self._entry(parent_id, name), self._entry(new_parent_id, new_name)
        self._hard_links.verify(source.node)
        self._hard_links.verify(target.node)
        touched = [node for node in (source.node, target.node) if node]
        self._table.will_rename(source.node, target.node)
        self._renames.rename(source, target, flags, context.pid)
        for handle in (handle for node in touched for handle in node.handles):
            self._table.note_progress(handle)
        self._announce((source.folder, name))
        self._announce((target.folder, new_name))

    def _entry(self, parent_id: int, name: bytes) -> Entry:
        if parent_id >> TREE_SHIFT or (parent_id == ROOT_ID and name == CONTROL_NAME):
            raise OSError(errno.EPERM, f"{CONTROL_FOLDER} is not a real folder")
        folder = self._nodes.folder(parent_id)
        self._watcher.cover(folder)
        return Entry.at(folder, name)

    def _make(
        self, parent_id: int, name: bytes, context: RequestContext, make: Callable[[Entry], None]
    ) -> EntryAttributes:
        entry = self._entry(parent_id, name)
        if context.pid == self._notifier:
            return self._synthetic.make(entry)
        make(entry)
        self._announce((entry.folder, name))
        status = self._backing.using(entry.path, lambda fd: self._give_to_creator(fd, entry.folder, context))
        return self._attributes.found(entry.folder, name, status)

    def _remove(
        self, parent_id: int, name: bytes, context: RequestContext, remove: Callable[[Entry, int], None]
    ) -> None:
        entry = self._entry(parent_id, name)
        if context.pid == self._notifier:
            return self._synthetic.remove(entry)
        self._hard_links.verify(entry.node)
        remove(entry, context.pid)
        return self._announce((entry.folder, name))

    def _give_to_creator(self, fd: int, folder: Folder, context: RequestContext) -> os.stat_result:
        """Only root can; and in a set-group-id folder the group is the folder's."""
        if (context.uid, context.gid) != self._identity and self._identity[0] == 0:
            mode = os.fstat(fd).st_mode
            group = -1 if self._nodes.status(folder).st_mode & stat.S_ISGID else context.gid
            os.chown(descriptor_path(fd), context.uid, group)
            if mode & (stat.S_ISUID | stat.S_ISGID):
                os.chmod(descriptor_path(fd), stat.S_IMODE(mode))
        return os.fstat(fd)

    # Open files

    def open(self, node_id: int, flags: int, context: RequestContext) -> FileInfo | Flagged:
        if context.pid == self._notifier:
            return FileInfo(NO_HANDLE, False, True)
        if node_id in self._table.renamed and flags & (os.O_ACCMODE | os.O_TRUNC):
            self._table.confirm_name(context.pid)
        node = self._nodes.by_id[node_id]
        if self._held_opens.drain.is_on:
            self._held_opens.hold(node, context.pid)
        self._settler.before_open(node, context.pid)
        if node_id in self._kernel.dropping and not flags & os.O_TRUNC:
            # The notice could overtake the answer with the file's size, and the first read would be cut short.
            self._kernel.wait_until_dropped(node)
        if node.aliases:
            self._hard_links.verify(node)
        try:
            handle = self._open_files.open(node, flags, context.pid)
        except OSError as problem:
            if flags & (os.O_ACCMODE | os.O_TRUNC):
                raise
            handle = self._replacements.again(problem, node, partial(self._open_files.open, node, flags, context.pid))
        if flags & os.O_TRUNC:
            node.size = 0
            self._announce(node)
        info = self._numbered(handle, flags)
        return info if self._open_files.needs_flush(handle) else Flagged(info, NO_FLUSH)

    def create(
        self, parent_id: int, name: bytes, mode: int, flags: int, context: RequestContext
    ) -> tuple[FileInfo, EntryAttributes] | Flagged:
        folder = self._entry(parent_id, name).folder
        handle = self._open_files.create(folder, name, mode, flags, context.pid)
        self._announce((folder, name))
        status = self._give_to_creator(handle.fd, folder, context)
        answer = self._numbered(handle, flags), self._attributes.found(folder, name, status)
        return answer if self._open_files.needs_flush(handle) else Flagged(answer, NO_FLUSH)

    def read(self, number: int, offset: int, size: int) -> bytes:
        if self._barrier.hidden:
            self._barrier.wait_to_see(*self._open[number].node.paths())
        return self._open_files.read(self._open[number], offset, size)

    def write(self, number: int, offset: int, data: bytes) -> int:
        handle = self._open[number]
        node = handle.node
        self._announce(node)
        if self._backing.witness:
            self._backing.will_change(handle.fd)
        self._table.will_change(handle)
        written = self._append(handle, offset, data) if handle.appends else self._open_files.write(handle, offset, data)
        self._table.note_progress(handle)
        node.size, node.told = max(node.size, offset + written), None
        if handle.is_direct and handle.emptied_at[1] != node.fills:  # A reader has come since, and has old pages.
            handle.emptied_at = node.edits, node.fills
            retry.after_success(lambda: self._kernel.drop_pages_now(node))
        if written < len(data):
            self.write_failed(number)
        return written

    def _append(self, handle: Handle, offset: int, data: bytes) -> int:
        """The kernel keeps the size that it had while the write waits, whatever it is told meanwhile."""
        node, call = handle.node, retry.current_call()
        size = node.size = call.answers.get("size", node.size) if call else node.size
        try:
            return self._open_files.write(
                handle, offset if _comes_from_mapping(node, offset, len(data)) else None, data
            )
        except retry.Retry as wait:
            raise wait.remembering("size", size) from None

    def write_failed(self, number: int) -> None:
        if handle := self._open.get(number):
            self._table.note_progress(handle)
            handle.node.has_false_pages = True
            self._kernel.drop_content(handle.node)

    def flush(self, number: int) -> None:
        if number != NO_HANDLE:
            handle = self._before_commit(number)
            self._open_files.flush(handle)
            self._table.note_progress(handle)

    def fsync(self, number: int, data_only: bool) -> None:
        handle = self._before_commit(number)
        self._open_files.sync(handle)
        self._table.note_progress(handle)
        retry.answer("synced", lambda: trio.to_thread.run_sync(os.fdatasync if data_only else os.fsync, handle.fd))

    def release(self, number: int) -> None:
        try:
            if number in self._open and (save := self._before_commit(number).save):
                save.finish()
        except Exception:
            self._release(number)
            raise
        self._release(number)

    def _release(self, number: int) -> None:
        if number != NO_HANDLE and (handle := self._table.remove(number)):
            self._open_files.release(handle)

    def _numbered(self, handle: Handle, flags: int) -> FileInfo:
        number = self._table.add_file(handle, flags)
        handle.is_direct = self._disk_clears_privileges and direct_io.is_sole_overwriter(handle, flags)
        is_direct = handle.is_direct or direct_io.must_avoid_pages(handle, flags, self._has_peers, self._kernel)
        return FileInfo(number, is_direct, handle.keeps_cache)

    def _before_commit(self, number: int) -> Handle:
        """Watchers on the mount heard of staged bytes when they were written."""
        handle = self._open[number]
        if handle.node.staged:
            self._announce(handle.node)
        return handle

    # Open folders

    def opendir(self, node_id: int, context: RequestContext) -> Flagged:
        folder = self._nodes.folder(node_id)
        if context.pid != self._notifier:
            self._settler.before_open(folder, context.pid)
        if self._barrier.hidden:
            self._barrier.wait_to_see(folder.prefix)
        flags = CACHE_DIR | KEEP_CACHE if self._listings.is_current(folder) else CACHE_DIR
        return Flagged(self._table.add_folder(node_id), flags)

    def readdir(self, number: int, start: int, token: ReaddirToken) -> None:
        folder = self._nodes.folder(self._table.folders[number])
        if self._barrier.hidden:
            self._barrier.wait_to_see(folder.prefix)
        self._listings.reply(number, folder, start, token)

    def fsyncdir(self, number: int, data_only: bool) -> None:
        async def sync() -> None:
            fd = self._nodes.open(self._nodes.folder(self._table.folders[number]), os.O_RDONLY | os.O_DIRECTORY)[0]
            try:
                await trio.to_thread.run_sync(os.fsync, fd)
            finally:
                os.close(fd)

        retry.answer("synced", sync)

    def releasedir(self, number: int) -> None:
        self._table.remove(number)
        self._listings.end(number)

    # Inodes

    def getattr(self, node_id: int, context: RequestContext) -> EntryAttributes:
        node = self._nodes.by_id[node_id]
        if self._barrier.hidden and node.parent:
            self._barrier.wait_to_see(*node.paths())
        if node.handles:
            self._open_files.before_attributes(node, context.pid)
        try:
            status = self._nodes.status(node)
        except OSError as problem:
            status = self._replacements.again(problem, node, partial(self._nodes.status, node))
        return self._attributes.of(node, status)

    def setattr(
        self, node_id: int, new: EntryAttributes, fields: SetattrFields, number: int | None, context: RequestContext
    ) -> EntryAttributes:
        node = self._nodes.by_id[node_id]
        if context.pid == self._notifier:
            return self._attributes.of(node, self._nodes.status(node))
        self._will_change(node)
        if fields.update_size and number is None:
            self._open_files.truncate_by_path(node, new.st_size, context.pid)
        elif fields.update_size and number is not None:
            self._table.will_change(self._open[number])
            self._open_files.truncate(self._open[number], new.st_size)
            self._table.note_progress(self._open[number])
        owner = new.st_uid if fields.update_uid else -1, new.st_gid if fields.update_gid else -1
        mode = stat.S_IMODE(new.st_mode) if fields.update_mode else None
        # With a new size comes the present time, which the truncation has set by itself.
        sets_times = (fields.update_atime or fields.update_mtime) and not fields.update_size

        def change(path: Target) -> None:
            if owner != (-1, -1):
                os.chown(path, *owner)
            if mode is not None:
                os.chmod(path, mode)
            if sets_times:
                _set_times(path, new, fields)

        if owner != (-1, -1) or mode is not None or sets_times:
            self._metadata.change(node, context.pid, change, mode)
            if sets_times and fields.update_mtime and node.staged and node.staged.stage:
                node.staged.stage.mtime_ns = new.st_mtime_ns
        self._announce(node)
        return self._attributes.of(node, self._nodes.status(node))

    def readlink(self, node_id: int, context: RequestContext) -> bytes:
        return self._nodes.using(self._nodes.by_id[node_id], lambda fd: os.readlink(b"", dir_fd=fd))

    def statfs(self) -> pyfuse3.StatvfsData:
        found, answer = os.statvfs(self._backing.fd), pyfuse3.StatvfsData()
        for name in "bsize", "frsize", "blocks", "bfree", "bavail", "files", "ffree", "favail", "namemax":
            setattr(answer, f"f_{name}", getattr(found, f"f_{name}"))
        return answer

    def getxattr(self, node_id: int, name: bytes, context: RequestContext) -> bytes:
        if context.pid == self._notifier and name == notifier_child.PROOF:
            return self._kernel.notifier.secret
        node = self._nodes.by_id[node_id]
        if node.handles:  # The kernel asks before every write.
            return os.getxattr(node.handles[0].fd, name)
        return self._nodes.using(node, lambda fd: os.getxattr(descriptor_path(fd), name))

    def listxattr(self, node_id: int, context: RequestContext) -> list[bytes]:
        names = self._nodes.using(self._nodes.by_id[node_id], lambda fd: os.listxattr(descriptor_path(fd)))
        return [os.fsencode(name) for name in names]

    def setxattr(self, node_id: int, name: bytes, value: bytes, context: RequestContext) -> None:
        node = self._nodes.by_id[node_id]
        self._change_xattr(node, context, lambda path: os.setxattr(path, name, value), name == _ACCESS_LIST)

    def removexattr(self, node_id: int, name: bytes, context: RequestContext) -> None:
        self._change_xattr(self._nodes.by_id[node_id], context, lambda path: os.removexattr(path, name))

    def _change_xattr(
        self, node: Node, context: RequestContext, change: Callable[[Target], None], sets_access_list: bool = False
    ) -> None:
        self._will_change(node)
        self._metadata.change(node, context.pid, change, sets_access_list=sets_access_list)
        self._kernel.drop_attributes(node)  # An access list changes the mode.
        self._announce(node)

    def _will_change(self, node: Node) -> None:
        self._hard_links.verify(node)
        if self._backing.witness:
            self._nodes.using(node, self._backing.will_change)


def _comes_from_mapping(node: Node, offset: int, size: int) -> bool:
    """A mapping's pages come through its handle even if that appends, and pyfuse3 hides the flag that says so.

    A real append starts at the size that the kernel has cached. That may be old, so it goes to the true end.
    """
    end = offset + size
    return offset % mmap.PAGESIZE == 0 and (end == node.size or (end < node.size and end % mmap.PAGESIZE == 0))


def _set_times(path: Target, new: EntryAttributes, fields: SetattrFields) -> None:
    accessed_ns = new.st_atime_ns if fields.update_atime else os.stat(path).st_atime_ns
    try:
        os.utime(path, ns=(accessed_ns, new.st_mtime_ns if fields.update_mtime else os.stat(path).st_mtime_ns))
    except PermissionError:
        # The kernel has let a writer who is not the owner through, which it does only for the present time.
        os.utime(path)
