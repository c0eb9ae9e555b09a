"""Requests that make, remove or move a name in a private view."""

import errno
import stat

from pyfuse3 import EntryAttributes, RequestContext

from ccsfs.base.linux.syscalls import RENAME_EXCHANGE, RENAME_NOREPLACE
from ccsfs.features.transactions.overlay import Item, error
from ccsfs.fuse.listing import CONTROL_NAME
from ccsfs.fuse.views.base import Base, View
from coordinator.rules.agents import GITS
from coordinator.rules.model import Act


class NameRequests(Base):
    def mknod(self, parent_id: int, name: bytes, mode: int, device: int, context: RequestContext) -> EntryAttributes:
        with self._at(parent_id, context) as (view, folder):
            self._may_change(view, folder, name + b"/" * stat.S_ISDIR(mode), Act.CREATE, context)
            return self._counted(view, view.overlay.make(folder, name, mode, (context.uid, context.gid)))

    def mkdir(self, parent_id: int, name: bytes, mode: int, context: RequestContext) -> EntryAttributes:
        return self.mknod(parent_id, name, stat.S_IFDIR | stat.S_IMODE(mode), 0, context)

    def symlink(self, parent_id: int, name: bytes, target: bytes, context: RequestContext) -> EntryAttributes:
        with self._at(parent_id, context) as (view, folder):
            self._may_change(view, folder, name, Act.CREATE, context)
            item = Item(stat.S_IFLNK | 0o777, (context.uid, context.gid))
            view.overlay.write(item, 0, target)
            view.overlay.attach(folder, name, item)
            return self._counted(view, item)

    def link(self, node_id: int, parent_id: int, name: bytes, context: RequestContext) -> EntryAttributes:
        with self._at(node_id, context) as (view, item):
            folder = self._beside(view, parent_id)
            self._may_change(view, item, None, Act.OVERWRITE, context)
            self._may_change(view, folder, name, Act.CREATE, context)
            view.overlay.rely_on_content(item)
            item.note_change()  # Under the name that it has now, too.
            view.overlay.attach(folder, name, item)
            item.links += 1
            return self._counted(view, item)

    def unlink(self, parent_id: int, name: bytes, context: RequestContext) -> None:
        with self._at(parent_id, context) as (view, folder):
            if folder is view.overlay.root and name == CONTROL_NAME:
                raise error(errno.EPERM)
            self._may_change(view, folder, name, Act.REMOVE, context)
            agent = self._guard.processes.agent(context.pid)
            item = view.overlay.remove(folder, name)
            if view.transaction and item.then and agent and agent.role in GITS:
                view.transaction.removed_by_git.add(item.then.path)

    rmdir = unlink

    def rename(
        self, parent_id: int, name: bytes, new_parent_id: int, new_name: bytes, flags: int, context: RequestContext
    ) -> None:
        with self._at(parent_id, context) as (view, folder):
            overlay, new_folder = view.overlay, self._beside(view, new_parent_id)
            if (overlay.root, CONTROL_NAME) in ((folder, name), (new_folder, new_name)):
                raise error(errno.EPERM)
            item, target = overlay.child(folder, name), overlay.child(new_folder, new_name)
            if item is None or not new_folder.links or (target is None and flags & RENAME_EXCHANGE):
                raise error(errno.ENOENT)
            if target and flags & RENAME_NOREPLACE:
                raise error(errno.EEXIST)
            if self._guard.settings.current.scopes and (item.is_folder or (target and target.is_folder)):
                agent = self._guard.processes.agent(context.pid)
                if agent and self._guard.scopes.binds(agent):
                    raise error(errno.EXDEV)  # So that `mv` moves its files one by one, and each is checked.
            self._may_change(view, folder, name, Act.MOVE, context)
            self._may_change(
                view, new_folder, new_name + b"/" * (item.is_folder and not target), Act.OVERWRITE, context
            )
            if target and not flags & RENAME_EXCHANGE:
                overlay.remove(new_folder, new_name)
            overlay.swap(folder, name, new_folder, new_name)

    def _beside(self, view: View, node_id: int) -> Item:
        if node_id not in view.nodes:
            raise error(errno.EXDEV)
        return view.nodes[node_id].item
