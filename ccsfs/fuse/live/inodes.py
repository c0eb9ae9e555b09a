"""Requests about an inode: its attributes, its extended attributes, a symlink's target."""

import os
import stat
from collections.abc import Callable

import pyfuse3
from pyfuse3 import EntryAttributes, RequestContext, SetattrFields

from ccsfs.base.linux import notifier_child
from ccsfs.engine.metadata import Target, change_metadata
from ccsfs.fuse.live.base import Base
from ccsfs.workspace.backing import descriptor_path
from ccsfs.workspace.nodes import Node
from coordinator.rules.model import Act


class InodeRequests(Base):
    def getattr(self, node_id: int, context: RequestContext) -> EntryAttributes:
        node = self._nodes.by_id[node_id]
        if self._barrier.hidden and node.parent:
            self._barrier.wait_to_see(*node.paths())
        if node.handles:
            self._handles.before_attributes(node, context.pid)
        return self._entries.attributes(node, self._nodes.status(node))

    def setattr(
        self, node_id: int, new: EntryAttributes, fields: SetattrFields, number: int | None, context: RequestContext
    ) -> EntryAttributes:
        node = self._nodes.by_id[node_id]
        if context.pid == self._notifier:
            return self._entries.attributes(node, self._nodes.status(node))
        self._links.verify(node)
        if number is None:  # Whoever opened a handle has been checked.
            self._check_scope(context, node, Act.OVERWRITE)
        self._will_change(node)
        if fields.update_size:
            self._truncate(node, new.st_size, number, context)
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
            change_metadata(self._guard, node, context.pid, change, mode)
            if sets_times and fields.update_mtime and node.staged and node.staged.stage:
                node.staged.stage.mtime_ns = new.st_mtime_ns
        self._announce(node)
        return self._entries.attributes(node, self._nodes.status(node))

    def _truncate(self, node: Node, size: int, number: int | None, context: RequestContext) -> None:
        if number is not None:
            return self._handles.truncate(self._open[number], size)
        opener = self._claims.check_node(context.pid, node, Act.OVERWRITE) if self._claims.active else None
        handle = self._handles.open(node, os.O_WRONLY, context.pid, waits=False)
        handle.opener = opener
        try:
            self._handles.truncate(handle, size)
            if handle.save:
                handle.save.finish()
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
        if context.pid == self._notifier and name == notifier_child.PROOF:
            return self._guard.kernel.notifier.secret
        node = self._nodes.by_id[node_id]
        if node.handles:  # The kernel asks before every write.
            return os.getxattr(node.handles[0].fd, name)
        return self._nodes.using(node, lambda fd: os.getxattr(descriptor_path(fd), name))

    def listxattr(self, node_id: int, context: RequestContext) -> list[bytes]:
        names = self._nodes.using(self._nodes.by_id[node_id], lambda fd: os.listxattr(descriptor_path(fd)))
        return [os.fsencode(name) for name in names]

    def setxattr(self, node_id: int, name: bytes, value: bytes, context: RequestContext) -> None:
        node = self._nodes.by_id[node_id]
        self._change_xattr(node, context, lambda path: os.setxattr(path, name, value))

    def removexattr(self, node_id: int, name: bytes, context: RequestContext) -> None:
        self._change_xattr(self._nodes.by_id[node_id], context, lambda path: os.removexattr(path, name))

    def _change_xattr(self, node: Node, context: RequestContext, change: Callable[[Target], None]) -> None:
        self._links.verify(node)
        self._check_scope(context, node, Act.OVERWRITE)
        self._will_change(node)
        change_metadata(self._guard, node, context.pid, change)
        self._guard.kernel.drop_attributes(node)  # An access list changes the mode.
        self._announce(node)


def _set_times(path: Target, new: EntryAttributes, fields: SetattrFields) -> None:
    accessed_ns = new.st_atime_ns if fields.update_atime else os.stat(path).st_atime_ns
    try:
        os.utime(path, ns=(accessed_ns, new.st_mtime_ns if fields.update_mtime else os.stat(path).st_mtime_ns))
    except PermissionError:
        # The kernel has let a writer who is not the owner through, which it does only for the present time.
        os.utime(path)
