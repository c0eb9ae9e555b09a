"""Requests about open files."""

import mmap
import os

from pyfuse3 import EntryAttributes, FileInfo, RequestContext

from ccsfs.engine.open_files import Handle
from ccsfs.fuse.live.base import Base, sync
from ccsfs.fuse.synthetic_replies import NO_HANDLE
from ccsfs.workspace.nodes import Node
from coordinator.rules.model import Act


class FileRequests(Base):
    def _numbered(self, handle: Handle, flags: int, context: RequestContext) -> FileInfo:
        number = next(self._numbers)
        self._open[number], handle.thread = handle, context.pid
        is_private = bool(self._settings.current.checked) and _must_avoid_cache(handle, flags)
        return FileInfo(number, is_private, handle.keeps_cache)

    def open(self, node_id: int, flags: int, context: RequestContext) -> FileInfo:
        if context.pid == self._notifier:
            return FileInfo(NO_HANDLE, False, True)
        node = self._nodes.by_id[node_id]
        if node.aliases:
            self._links.verify(node)
        if flags & (os.O_ACCMODE | os.O_TRUNC):
            self._check_scope(context, node, Act.APPEND if flags & os.O_APPEND else Act.OVERWRITE)
        opener = self._claims.check_node(context.pid, node, _act_of(flags)) if self._claims.active else None
        if flags & os.O_TRUNC:
            self._will_change(node)
        handle = self._handles.open(node, flags, context.pid)
        handle.opener = opener
        if flags & os.O_TRUNC:
            node.size = 0
            self._announce(node)
        return self._numbered(handle, flags, context)

    def create(
        self, parent_id: int, name: bytes, mode: int, flags: int, context: RequestContext
    ) -> tuple[FileInfo, EntryAttributes]:
        place = self._place(parent_id, name)
        folder = place.folder
        self._check_scope(context, place.path, Act.CREATE)
        opener = self._claims.check_path(context.pid, place.path, Act.CREATE) if self._claims.active else None
        handle = self._handles.create(folder, name, mode, flags, context.pid)
        handle.opener = opener
        self._announce((folder, name))
        self._give_to_creator(handle.fd, folder, context)
        return self._numbered(handle, flags, context), self._entries.found(folder, name, os.fstat(handle.fd))

    def read(self, number: int, offset: int, size: int) -> bytes:
        if self._barrier.hidden:
            self._barrier.wait_to_see(*self._open[number].node.paths())
        return self._handles.read(self._open[number], offset, size)

    def write(self, number: int, offset: int, data: bytes) -> int:
        handle = self._open[number]
        node = handle.node
        self._announce(node)
        if self._backing.witness:
            self._backing.will_change(handle.fd)
        appends = handle.appends and not _comes_from_mapping(node, offset, len(data))
        written = self._handles.write(handle, None if appends else offset, data)
        node.size, node.told = max(node.size, offset + written), None
        if written < len(data):
            self.write_failed(number)
        return written

    def write_failed(self, number: int) -> None:
        if handle := self._open.get(number):
            handle.node.has_false_pages = True
            self._guard.kernel.drop_content(handle.node)

    def flush(self, number: int) -> None:
        if number != NO_HANDLE:
            handle = self._open[number]
            self._before_commit(handle)
            self._handles.flush(handle)

    def fsync(self, number: int, data_only: bool) -> None:
        handle = self._open[number]
        if handle.save:
            self._before_commit(handle)
            handle.save.sync()
        sync(handle.fd, data_only)

    def release(self, number: int) -> None:
        if number != NO_HANDLE:
            handle = self._open[number]
            self._before_commit(handle)
            try:
                if handle.save:
                    handle.save.finish()
            except Exception:
                self._handles.release(self._open.pop(number))
                raise
            self._handles.release(self._open.pop(number))

    def _before_commit(self, handle: Handle) -> None:
        """Watchers on the mount heard of staged bytes when they were written."""
        if handle.node.staged:
            self._announce(handle.node)


def _must_avoid_cache(handle: Handle, flags: int) -> bool:
    """The kernel's pages must not mix what is not judged yet with what readers get.

    A shared mapping needs them, so a handle that may read and write gets them if it is the file's only one.
    """
    handles = handle.node.handles
    if flags & os.O_ACCMODE == os.O_RDWR and len(handles) == 1:
        return False
    return any(one.save and one.save.is_checked for one in handles)


def _act_of(flags: int) -> Act | None:
    """Many programs open to read and write, and only read."""
    if flags & os.O_TRUNC or flags & (os.O_ACCMODE | os.O_APPEND) == os.O_WRONLY:
        return Act.OVERWRITE
    return Act.APPEND if flags & os.O_APPEND and flags & os.O_ACCMODE != os.O_RDONLY else None


def _comes_from_mapping(node: Node, offset: int, size: int) -> bool:
    """A mapping's pages come through its handle even if that appends, and pyfuse3 hides the flag that says so.

    A real append starts at the size that the kernel has cached. That may be old, so it goes to the true end.
    """
    end = offset + size
    return offset % mmap.PAGESIZE == 0 and (end == node.size or (end < node.size and end % mmap.PAGESIZE == 0))
