"""Lookups and listings: in a view, in the two folders that hold the views, and in a view's own `.ccsfs`."""

import errno
from typing import Final

import pyfuse3
from pyfuse3 import EntryAttributes, ReaddirToken, RequestContext

from ccsfs.base import state_paths
from ccsfs.features.guard import Guard
from ccsfs.features.transactions.checkpoints import Shelved
from ccsfs.features.transactions.overlay import Overlay, error
from ccsfs.features.transactions.registry import Transaction
from ccsfs.fuse.control import ControlTree
from ccsfs.fuse.listing import CONTROL_NAME
from ccsfs.fuse.views.base import FOR_GOOD_SECONDS, TREE, Base, View
from coordinator.store import checkpoints

_VIEWS_ID: Final = TREE | 1
_CHECKPOINTS_ID: Final = TREE | 2
_DOTS: Final = b".", b".."


class DirectoryRequests(Base):
    def __init__(self, guard: Guard, control: ControlTree) -> None:
        super().__init__(guard, control)
        self._views: dict[tuple[int, bytes], View] = {}
        self._control_ids: set[int] = set()
        self._roots: dict[bytes, int] = {}  # Of the transactions that the kernel knows, ended ones too.
        self._root_names: dict[int, tuple[bytes, int]] = {}  # With the count of lookups.
        self._listings: dict[int, tuple[int, list[bytes]]] = {}
        control.folders[state_paths.VIEWS.encode()] = self._folder_attributes(_VIEWS_ID, 0o500)
        control.folders[state_paths.CHECKPOINTS.encode()] = self._folder_attributes(_CHECKPOINTS_ID, 0o500)
        guard.transactions.on_end = self._ended
        guard.transactions.on_drop = lambda name: self._close(_CHECKPOINTS_ID, name)

    def lookup(self, parent_id: int, name: bytes, context: RequestContext) -> EntryAttributes:
        if parent_id == _VIEWS_ID:
            return self._transaction_root(name)
        if parent_id == _CHECKPOINTS_ID:
            return self._checkpoint_root(name)
        if parent_id in self._control_ids:
            if name in self._control.folders:  # The kernel lets a folder have only one name.
                raise error(errno.ENOENT)
            return self._control.lookup(self._control.folder_entry().st_ino, name, context)
        with self._at(parent_id, context) as (view, folder):
            if folder is view.overlay.root and name == CONTROL_NAME and view.transaction:
                view.control_id = view.control_id or self._new_id()
                self._control_ids.add(view.control_id)
                return self._folder_attributes(view.control_id, 0o555)
            if item := view.overlay.look_up(folder, name):
                return self._counted(view, item)
            entry = EntryAttributes()
            entry.entry_timeout = self._cache_seconds(view)
            return entry

    def _transaction_root(self, name: bytes) -> EntryAttributes:
        """The name outlasts its transaction. If it failed, the kernel would unmount the bound view."""
        if transaction := self._guard.transactions.open.get(name.decode(errors="replace")):
            view = self._views.setdefault((_VIEWS_ID, name), View(transaction.overlay, transaction))
            entry = self._counted(view, view.overlay.root)
        elif name in self._roots:
            entry = self._folder_attributes(self._roots[name], 0o555)
        else:
            raise error(errno.ENOENT)
        self._roots[name] = entry.st_ino
        self._root_names[entry.st_ino] = name, self._root_names.get(entry.st_ino, (name, 0))[1] + 1
        entry.entry_timeout = FOR_GOOD_SECONDS
        return entry

    def _checkpoint_root(self, name: bytes) -> EntryAttributes:
        view = self._views.get((_CHECKPOINTS_ID, name))
        if view is None:
            coordinator = self._guard.coordinator
            if (checkpoint := checkpoints.load(coordinator.store, name)) is None:
                raise error(errno.ENOENT)
            overlay = Overlay(Shelved(checkpoint, coordinator.contents), "")
            view = self._views[_CHECKPOINTS_ID, name] = View(overlay, None)
        entry = self._counted(view, view.overlay.root)
        entry.entry_timeout = 0
        return entry

    def _ended(self, transaction: Transaction) -> None:
        self._close(_VIEWS_ID, transaction.id.encode())

    def _close(self, shelf_id: int, name: bytes) -> None:
        if view := self._views.pop((shelf_id, name), None):
            self._control_ids.discard(view.control_id)
            for node_id in view.nodes:
                del self._nodes[node_id]
            view.nodes.clear()

    def forget(self, node_id: int, lookups: int) -> None:
        if node_id in self._root_names:
            name, count = self._root_names[node_id]
            self._root_names[node_id] = name, count - lookups
            if count <= lookups:
                del self._root_names[node_id], self._roots[name]
        if node := self._nodes.get(node_id):
            node.lookups -= lookups
            if node.lookups <= 0:
                del self._nodes[node_id], node.view.nodes[node_id]
                if node.item.links <= 0:
                    node.view.overlay.discard(node.item)

    def getattr(self, node_id: int, context: RequestContext) -> EntryAttributes:
        if node_id in (_VIEWS_ID, _CHECKPOINTS_ID) or node_id in self._control_ids:
            return self._folder_attributes(node_id, 0o555 if node_id in self._control_ids else 0o500)
        with self._at(node_id) as (view, item):
            return self._attributes(view, item)

    def opendir(self, node_id: int, context: RequestContext) -> int:
        """Transactions are not listed, or a search through `.ccsfs` would add to what others have read."""
        names: list[bytes] = []
        if node_id == _CHECKPOINTS_ID:
            names = [name for name, _ in checkpoints.summaries(self._guard.coordinator.store)]
        elif node_id != _VIEWS_ID and node_id not in self._control_ids:
            with self._at(node_id, context) as (view, folder):
                self._may_read(view, folder, context)
                if folder.then:
                    view.overlay.source.names(folder.then)  # Only now is there a process to tell if it is lost.
        number = next(self._numbers)
        self._listings[number] = node_id, [*_DOTS, *names]
        return number

    def readdir(self, number: int, start: int, token: ReaddirToken) -> None:
        node_id, names = self._listings[number]
        if node_id in (_VIEWS_ID, _CHECKPOINTS_ID) or node_id in self._control_ids:
            for index in range(start, len(names)):
                view = self._views.get((node_id, names[index]))
                entry = self._attributes(view, view.overlay.root) if view else self._bare_entry(node_id, names[index])
                entry.entry_timeout = 0
                if not pyfuse3.readdir_reply(token, names[index], entry, index + 1):
                    break
                if view:
                    self._counted(view, view.overlay.root)
            return
        with self._at(node_id) as (view, folder):
            if start == 0:
                names[len(_DOTS) :] = view.overlay.names(folder)
            for index in range(start, len(names)):
                name = names[index]
                item = None if name in _DOTS else view.overlay.child(folder, name)
                if item or name in _DOTS:
                    entry = self._attributes(view, item or (name == b".." and folder.parent) or folder)
                    if not pyfuse3.readdir_reply(token, name, entry, index + 1):
                        break
                    if item:
                        self._counted(view, item)

    def _bare_entry(self, folder_id: int, name: bytes) -> EntryAttributes:
        """An id that no lookup gives, so that listing the checkpoints loads none."""
        entry = self._folder_attributes(folder_id if name in _DOTS else self._new_id(), 0o555)
        entry.attr_timeout = 0
        return entry

    def releasedir(self, number: int) -> None:
        del self._listings[number]
