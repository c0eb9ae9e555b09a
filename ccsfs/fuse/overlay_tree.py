"""Serves the overlays under `.ccsfs/`: one for each transaction, snapshot and checkpoint."""

import contextlib
import errno
import itertools
import os
import stat
from collections.abc import Iterator
from typing import Final

import pyfuse3
from msgspec import Struct, field
from pyfuse3 import EntryAttributes, FileInfo, ReaddirToken, RequestContext, SetattrFields

from ccsfs.base import retry, state_paths
from ccsfs.base.linux.syscalls import RENAME_EXCHANGE, RENAME_NOREPLACE
from ccsfs.base.pacing import Pacer
from ccsfs.features.transactions.overlay import Item, Overlay, error
from ccsfs.features.transactions.registry import Transaction, Transactions
from ccsfs.features.transactions.source import CheckpointSource, Lost
from ccsfs.fuse.control import ControlTree
from ccsfs.fuse.listing import CONTROL_NAME
from ccsfs.fuse.operations import Tree
from ccsfs.fuse.overlay_access import OverlayAccess
from ccsfs.workspace.kernel.cache import KernelCache
from ccsfs.workspace.nodes import TREE_SHIFT, ById
from coordinator.rules.model import Act
from coordinator.rules.transactions import Use
from coordinator.state.coordinator import Coordinator
from coordinator.store import checkpoints

_TREE: Final = 2 << TREE_SHIFT
_FOREVER_SECONDS: Final = 365 * 86400.0
_INODE_BITS: Final = 32
_SERIALS: Final = 1 << (TREE_SHIFT - _INODE_BITS)
_BLOCK_BYTES: Final = 512
_TRANSACTIONS_ID: Final = _TREE | 1
_CHECKPOINTS_ID: Final = _TREE | 2
_DOTS: Final = b".", b".."
_QUICK_COPY_BYTES: Final = 4 << 20


class ServedOverlay(Struct, eq=False):
    """An overlay that the kernel has looked up."""

    overlay: Overlay
    transaction: Transaction | None  # None for a checkpoint.
    nodes: dict[int, "Node"] = field(default_factory=dict)
    control_id: int = 0  # Of its own `.ccsfs`.


class Node(Struct, eq=False):
    tree: ServedOverlay
    item: Item
    lookups: int = 0


class OverlayTree(Tree):
    def __init__(
        self,
        coordinator: Coordinator,
        kernel: KernelCache,
        transactions: Transactions,
        access: OverlayAccess,
        control: ControlTree,
        first_serial: int,
    ) -> None:
        self._coordinator = coordinator
        self._kernel = kernel
        self._transactions = transactions
        self._access = access
        self._control = control
        self._nodes: dict[int, Node] = {}
        self._serials = itertools.count(first_serial)
        self._numbers = itertools.count(_TREE + (first_serial << 16) + 1)
        self._open = ById[tuple[int, bool]]()  # The node's id, and whether the handle appends.
        self._served: dict[tuple[int, bytes], ServedOverlay] = {}
        self._virtual = {_TRANSACTIONS_ID: 0o500, _CHECKPOINTS_ID: 0o500}  # With each overlay's `.ccsfs`: their modes.
        self._roots: dict[bytes, int] = {}  # Of the transactions that the kernel knows, ended ones too.
        self._root_names: dict[int, tuple[bytes, int]] = {}  # With the count of lookups.
        self._listings = ById[tuple[int, list[bytes]]]()
        control.folders[state_paths.VIEWS.encode()] = self._folder_attributes(_TRANSACTIONS_ID, 0o500)
        control.folders[state_paths.CHECKPOINTS.encode()] = self._folder_attributes(_CHECKPOINTS_ID, 0o500)
        transactions.on_end = self._ended
        transactions.on_drop = lambda name: self._close(_CHECKPOINTS_ID, name)

    def lookup(self, parent_id: int, name: bytes, context: RequestContext) -> EntryAttributes:
        if parent_id == _TRANSACTIONS_ID:
            return self._transaction_root(name)
        if parent_id == _CHECKPOINTS_ID:
            return self._checkpoint_root(name)
        if parent_id in self._virtual:
            if name in self._control.folders:  # The kernel lets a folder have only one name.
                raise error(errno.ENOENT)
            return self._control.lookup(self._control.folder_entry().st_ino, name, context)
        with self._at(parent_id, context) as (tree, folder):
            if folder is tree.overlay.root and name == CONTROL_NAME and tree.transaction:
                tree.control_id = tree.control_id or self._new_id()
                self._virtual[tree.control_id] = 0o555
                return self._folder_attributes(tree.control_id, 0o555)
            if item := tree.overlay.look_up(folder, name):
                return self._counted(tree, item)
            entry = EntryAttributes()
            entry.entry_timeout = self._cache_seconds(tree)
            return entry

    def _transaction_root(self, name: bytes) -> EntryAttributes:
        """The name outlasts its transaction. If it failed, the kernel would unmount the bind mount."""
        if transaction := self._transactions.open.get(name.decode(errors="replace")):
            tree = self._served.setdefault((_TRANSACTIONS_ID, name), ServedOverlay(transaction.overlay, transaction))
            entry = self._counted(tree, tree.overlay.root)
        elif name in self._roots:
            entry = self._folder_attributes(self._roots[name], 0o555)
        else:
            raise error(errno.ENOENT)
        self._roots[name] = entry.st_ino
        self._root_names[entry.st_ino] = name, self._root_names.get(entry.st_ino, (name, 0))[1] + 1
        entry.entry_timeout = _FOREVER_SECONDS
        return entry

    def _checkpoint_root(self, name: bytes) -> EntryAttributes:
        tree = self._served.get((_CHECKPOINTS_ID, name))
        if tree is None:
            if (checkpoint := checkpoints.load(self._coordinator.store, name)) is None:
                raise error(errno.ENOENT)
            overlay = Overlay(CheckpointSource(checkpoint, self._coordinator.contents), "")
            tree = self._served[_CHECKPOINTS_ID, name] = ServedOverlay(overlay, None)
        entry = self._counted(tree, tree.overlay.root)
        entry.entry_timeout = 0
        return entry

    def _ended(self, transaction: Transaction) -> None:
        self._close(_TRANSACTIONS_ID, transaction.id.encode())

    def _close(self, folder_id: int, name: bytes) -> None:
        if tree := self._served.pop((folder_id, name), None):
            self._virtual.pop(tree.control_id, None)
            for node_id in tree.nodes:
                del self._nodes[node_id]
            tree.nodes.clear()

    def forget(self, node_id: int, lookups: int) -> None:
        if node_id in self._root_names:
            name, count = self._root_names[node_id]
            self._root_names[node_id] = name, count - lookups
            if count <= lookups:
                del self._root_names[node_id], self._roots[name]
        if node := self._nodes.get(node_id):
            node.lookups -= lookups
            if node.lookups <= 0:
                del self._nodes[node_id], node.tree.nodes[node_id]
                if node.item.links <= 0:
                    node.tree.overlay.discard(node.item)

    def getattr(self, node_id: int, context: RequestContext) -> EntryAttributes:
        if node_id in self._virtual:
            return self._folder_attributes(node_id, self._virtual[node_id])
        with self._at(node_id) as (tree, item):
            return self._attributes(tree, item)

    def opendir(self, node_id: int, context: RequestContext) -> int:
        """Transactions are not listed, or a search through `.ccsfs` would add to what others have read."""
        names: list[bytes] = []
        if node_id == _CHECKPOINTS_ID:
            names = [name for name, _ in checkpoints.summaries(self._coordinator.store)]
        elif node_id not in self._virtual:
            with self._at(node_id, context) as (tree, folder):
                self._access.may_read(tree.transaction, folder, context)
                if folder.original:
                    tree.overlay.source.names(folder.original)  # Only now is there a process to tell if it is lost.
        number = next(self._numbers)
        self._listings[number] = node_id, [*_DOTS, *names]
        return number

    def readdir(self, number: int, start: int, token: ReaddirToken) -> None:
        node_id, names = self._listings[number]
        if node_id in self._virtual:
            for index in range(start, len(names)):
                tree = self._served.get((node_id, names[index]))
                entry = self._attributes(tree, tree.overlay.root) if tree else self._bare_entry(node_id, names[index])
                entry.entry_timeout = 0
                if not pyfuse3.readdir_reply(token, names[index], entry, index + 1):
                    break
                if tree:
                    self._counted(tree, tree.overlay.root)
            return
        with self._at(node_id) as (tree, folder):
            if start == 0:
                names[len(_DOTS) :] = tree.overlay.names(folder)
            for index in range(start, len(names)):
                name = names[index]
                item = None if name in _DOTS else tree.overlay.child(folder, name)
                if item or name in _DOTS:
                    entry = self._attributes(tree, item or (name == b".." and folder.parent) or folder)
                    if not pyfuse3.readdir_reply(token, name, entry, index + 1):
                        break
                    if item:
                        self._counted(tree, item)

    def _bare_entry(self, folder_id: int, name: bytes) -> EntryAttributes:
        """An id that no lookup gives, so that listing the checkpoints loads none."""
        entry = self._folder_attributes(folder_id if name in _DOTS else self._new_id(), 0o555)
        entry.attr_timeout = 0
        return entry

    def releasedir(self, number: int) -> None:
        self._listings.pop(number, None)

    def _numbered(self, tree: ServedOverlay, item: Item, flags: int) -> FileInfo:
        number = next(self._numbers)
        self._open[number] = item.node_id, bool(flags & os.O_APPEND)
        return FileInfo(number, False, self._cache_seconds(tree) > 0)

    def open(self, node_id: int, flags: int, context: RequestContext) -> FileInfo:
        with self._at(node_id, context) as (tree, item):
            if flags & (os.O_ACCMODE | os.O_TRUNC):
                self._access.may_change(
                    tree.transaction, item, None, Act.APPEND if flags & os.O_APPEND else Act.OVERWRITE, context
                )
            if flags & os.O_TRUNC:
                tree.overlay.truncate(item, 0)
            elif flags & os.O_ACCMODE != os.O_WRONLY:
                self._access.may_read(tree.transaction, item, context)
                tree.overlay.read(item, 0, 0)  # Only now is there a process to tell if it is lost.
                tree.overlay.rely_on_content(item)
                self._access.note_read(tree.transaction, item, bool(flags & os.O_ACCMODE), context)
            return self._numbered(tree, item, flags)

    def create(
        self, parent_id: int, name: bytes, mode: int, flags: int, context: RequestContext
    ) -> tuple[FileInfo, EntryAttributes]:
        with self._at(parent_id, context) as (tree, folder):
            self._access.may_change(tree.transaction, folder, name, Act.CREATE, context)
            item = tree.overlay.make(folder, name, stat.S_IFREG | stat.S_IMODE(mode), (context.uid, context.gid))
            entry = self._counted(tree, item)
            return self._numbered(tree, item, flags), entry

    def read(self, number: int, offset: int, size: int) -> bytes:
        with self._at(self._open[number][0]) as (tree, item):
            return tree.overlay.read(item, offset, size)

    def readlink(self, node_id: int, context: RequestContext) -> bytes:
        with self._at(node_id, context) as (tree, item):
            self._access.may_read(tree.transaction, item, context)
            tree.overlay.rely_on(item.original, Use.READ)
            return tree.overlay.read(item, 0, item.size)

    def write(self, number: int, offset: int, data: bytes) -> int:
        node_id, appends = self._open[number]
        with self._at(node_id) as (tree, item):
            self._copy_up(tree, item, item.size)
            tree.overlay.write(item, None if appends and offset == item.size else offset, data)
        return len(data)

    def write_failed(self, number: int) -> None:
        if number in self._open:
            self._kernel.drop_pages(self._open[number][0])

    def _copy_up(self, tree: ServedOverlay, item: Item, size: int) -> None:
        """The mount is served while a large file is copied."""

        async def copy() -> None:
            pacer, steps = Pacer(), tree.overlay.copy_up(item, size)
            while True:
                with self._at(item.node_id):
                    if next(steps, True):
                        return
                await pacer.yield_if_due()

        if item.scratch is None and size > _QUICK_COPY_BYTES:
            retry.answer("copied", copy)

    def setattr(
        self, node_id: int, new: EntryAttributes, fields: SetattrFields, number: int | None, context: RequestContext
    ) -> EntryAttributes:
        with self._at(node_id, context) as (tree, item):
            if fields.update_size or fields.update_mode or tree.transaction is None:
                self._access.may_change(tree.transaction, item, None, Act.OVERWRITE, context)
            if fields.update_size:
                self._copy_up(tree, item, min(item.size, new.st_size))
                tree.overlay.truncate(item, new.st_size)
            elif fields.update_mtime:
                item.mtime_ns, item.touched = new.st_mtime_ns, True
            if fields.update_mode:
                tree.overlay.set_mode(item, new.st_mode)
            user, group = item.owner
            item.owner = new.st_uid if fields.update_uid else user, new.st_gid if fields.update_gid else group
            item.note_change()
            return self._attributes(tree, item)

    def flush(self, number: int) -> None:
        pass

    def fsync(self, number: int, data_only: bool) -> None:
        """Nothing in an overlay outlives a crash."""

    fsyncdir = fsync

    def release(self, number: int) -> None:
        self._open.pop(number, None)

    def mknod(self, parent_id: int, name: bytes, mode: int, device: int, context: RequestContext) -> EntryAttributes:
        with self._at(parent_id, context) as (tree, folder):
            self._access.may_change(tree.transaction, folder, name + b"/" * stat.S_ISDIR(mode), Act.CREATE, context)
            return self._counted(tree, tree.overlay.make(folder, name, mode, (context.uid, context.gid)))

    def mkdir(self, parent_id: int, name: bytes, mode: int, context: RequestContext) -> EntryAttributes:
        return self.mknod(parent_id, name, stat.S_IFDIR | stat.S_IMODE(mode), 0, context)

    def symlink(self, parent_id: int, name: bytes, target: bytes, context: RequestContext) -> EntryAttributes:
        with self._at(parent_id, context) as (tree, folder):
            self._access.may_change(tree.transaction, folder, name, Act.CREATE, context)
            item = Item(stat.S_IFLNK | 0o777, (context.uid, context.gid))
            tree.overlay.write(item, 0, target)
            tree.overlay.attach(folder, name, item)
            return self._counted(tree, item)

    def link(self, node_id: int, parent_id: int, name: bytes, context: RequestContext) -> EntryAttributes:
        with self._at(node_id, context) as (tree, item):
            folder = self._in_same_overlay(tree, parent_id)
            self._access.may_change(tree.transaction, item, None, Act.OVERWRITE, context)
            self._access.may_change(tree.transaction, folder, name, Act.CREATE, context)
            tree.overlay.rely_on_content(item)
            item.note_change()  # Under the name that it has now, too.
            tree.overlay.attach(folder, name, item)
            item.links += 1
            return self._counted(tree, item)

    def unlink(self, parent_id: int, name: bytes, context: RequestContext) -> None:
        with self._at(parent_id, context) as (tree, folder):
            if folder is tree.overlay.root and name == CONTROL_NAME:
                raise error(errno.EPERM)
            self._access.may_change(tree.transaction, folder, name, Act.REMOVE, context)
            self._access.note_removal(tree.transaction, tree.overlay.remove(folder, name), context)

    rmdir = unlink

    def rename(
        self, parent_id: int, name: bytes, new_parent_id: int, new_name: bytes, flags: int, context: RequestContext
    ) -> None:
        with self._at(parent_id, context) as (tree, folder):
            overlay, new_folder = tree.overlay, self._in_same_overlay(tree, new_parent_id)
            if (overlay.root, CONTROL_NAME) in ((folder, name), (new_folder, new_name)):
                raise error(errno.EPERM)
            item, target = overlay.child(folder, name), overlay.child(new_folder, new_name)
            if item is None or not new_folder.links or (target is None and flags & RENAME_EXCHANGE):
                raise error(errno.ENOENT)
            if target and flags & RENAME_NOREPLACE:
                raise error(errno.EEXIST)
            if (item.is_folder or (target and target.is_folder)) and self._access.has_scope(context):
                raise error(errno.EXDEV)  # So that `mv` moves its files one by one, and each is checked.
            if tree.transaction and target:
                tree.transaction.note_rename(item.path(), target.path())
            self._access.may_change(tree.transaction, folder, name, Act.MOVE, context)
            self._access.may_change(
                tree.transaction, new_folder, new_name + b"/" * (item.is_folder and not target), Act.OVERWRITE, context
            )
            if target and not flags & RENAME_EXCHANGE:
                overlay.remove(new_folder, new_name)
            overlay.swap(folder, name, new_folder, new_name)

    def _in_same_overlay(self, tree: ServedOverlay, node_id: int) -> Item:
        if node_id not in tree.nodes:
            raise error(errno.EXDEV)
        return tree.nodes[node_id].item

    def getxattr(self, node_id: int, name: bytes, context: RequestContext) -> bytes:
        raise OSError(errno.ENODATA, "an overlay has no extended attributes")

    def listxattr(self, node_id: int, context: RequestContext) -> list[bytes]:
        return []

    def setxattr(self, *_: object) -> None:
        raise OSError(errno.EOPNOTSUPP, "an overlay has no extended attributes")

    removexattr = setxattr

    def _new_id(self, inode: int = 0) -> int:
        """git compares the low 32 bits with its index. So it need not read every file to see that nothing changed."""
        serial = next(self._serials) % (_SERIALS - 1) + 1
        return _TREE | serial << _INODE_BITS | (inode or serial) & ((1 << _INODE_BITS) - 1)

    @contextlib.contextmanager
    def _at(self, node_id: int, context: RequestContext | None = None) -> Iterator[tuple[ServedOverlay, Item]]:
        """Not ESTALE: the kernel would drop the overlay's name, and with that uncover the workspace beneath it."""
        node = self._nodes.get(node_id)
        if node is None and not node_id >> _INODE_BITS & (_SERIALS - 1):
            raise OSError(errno.EPERM, "not in an overlay")
        transaction = node.tree.transaction if node else None
        if node is None or (transaction and not transaction.renew()):
            raise self._access.refusal(errno.EIO, context, "this view is gone: it has ended, or its lease has lapsed.")
        try:
            yield node.tree, node.item
        except Lost as lost:
            if transaction:
                transaction.lost[lost.path] = lost
            raise self._access.refusal(errno.EIO, context, lost.strerror or "") from None

    def _counted(self, tree: ServedOverlay, item: Item) -> EntryAttributes:
        """An answer that the kernel counts as a lookup."""
        entry = self._attributes(tree, item)
        if item.node_id not in self._nodes:
            self._nodes[item.node_id] = tree.nodes[item.node_id] = Node(tree, item)
        self._nodes[item.node_id].lookups += 1
        return entry

    def _attributes(self, tree: ServedOverlay, item: Item) -> EntryAttributes:
        entry, status = EntryAttributes(), item.original.status if item.original else None
        item.node_id = item.node_id or self._new_id(status.st_ino if status else 0)
        entry.st_ino, entry.st_mode, entry.st_size = item.node_id, item.mode, item.size
        entry.st_nlink, entry.st_blocks = item.links, -(-item.size // _BLOCK_BYTES)
        entry.st_uid, entry.st_gid = item.owner
        entry.st_atime_ns = entry.st_mtime_ns = entry.st_ctime_ns = item.mtime_ns
        if status:
            entry.st_rdev = status.st_rdev
            entry.st_ctime_ns = max(status.st_ctime_ns, item.mtime_ns) if item.changed else status.st_ctime_ns
        entry.entry_timeout = entry.attr_timeout = self._cache_seconds(tree)
        return entry

    @staticmethod
    def _cache_seconds(tree: ServedOverlay) -> float:
        """An overlay that is also written on the socket cannot be cached."""
        return _FOREVER_SECONDS if tree.transaction is None or tree.transaction.runs_command else 0

    @staticmethod
    def _folder_attributes(node_id: int, mode: int) -> EntryAttributes:
        entry = EntryAttributes()
        entry.st_ino, entry.st_mode, entry.st_nlink = node_id, stat.S_IFDIR | mode, 1
        entry.st_uid, entry.st_gid = os.geteuid(), os.getegid()
        entry.entry_timeout = entry.attr_timeout = _FOREVER_SECONDS
        return entry
