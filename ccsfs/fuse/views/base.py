"""What the requests of the private views share: node ids, attributes, and who may do what."""

import contextlib
import errno
import itertools
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Final

from pyfuse3 import EntryAttributes, RequestContext

from ccsfs.base.text import printable
from ccsfs.engine.refusals import Refused
from ccsfs.features.guard import Guard
from ccsfs.features.transactions.overlay import Item, Overlay
from ccsfs.features.transactions.path_classes import PathClass, weight
from ccsfs.features.transactions.registry import Transaction
from ccsfs.features.transactions.source import Lost
from ccsfs.fuse.control import ControlTree
from ccsfs.fuse.operations import Tree
from ccsfs.workspace.nodes import TREE_SHIFT
from coordinator.rules.model import Act
from coordinator.rules.proposal import Proposal

TREE: Final = 2 << TREE_SHIFT
FOR_GOOD_SECONDS: Final = 365 * 86400.0
_INODE_BITS: Final = 32
_SERIALS: Final = 1 << (TREE_SHIFT - _INODE_BITS)
_BLOCK_BYTES: Final = 512


@dataclass(slots=True, eq=False)
class View:
    overlay: Overlay
    transaction: Transaction | None  # None for a checkpoint.
    nodes: dict[int, "Node"] = field(default_factory=dict)
    control_id: int = 0  # Of its own `.ccsfs`.


@dataclass(slots=True, eq=False)
class Node:
    view: View
    item: Item
    lookups: int = 0


class Base(Tree):
    def __init__(self, guard: Guard, control: ControlTree) -> None:
        self._guard = guard
        self._control = control
        self._nodes: dict[int, Node] = {}
        self._serials = itertools.count()
        self._numbers = itertools.count(TREE + 1)
        self._open: dict[int, tuple[int, bool]] = {}  # The node's id, and whether the handle appends.

    def _new_id(self, inode: int = 0) -> int:
        """git compares the low 32 bits with its index. So it need not read every file to see that nothing changed."""
        serial = next(self._serials) % (_SERIALS - 1) + 1
        return TREE | serial << _INODE_BITS | (inode or serial) & ((1 << _INODE_BITS) - 1)

    @contextlib.contextmanager
    def _at(self, node_id: int, context: RequestContext | None = None) -> Iterator[tuple[View, Item]]:
        """Not ESTALE: the kernel would drop the view's name, and with that uncover the workspace beneath it."""
        node = self._nodes.get(node_id)
        if node is None and not node_id >> _INODE_BITS & (_SERIALS - 1):
            raise OSError(errno.EPERM, "not in a view")
        transaction = node.view.transaction if node else None
        if node is None or (transaction and not transaction.renew()):
            raise self._refusal(errno.EIO, context, "this view is gone: it has ended, or its lease has lapsed.")
        try:
            yield node.view, node.item
        except Lost as lost:
            if transaction:
                transaction.lost[lost.path] = lost
            raise self._refusal(errno.EIO, context, lost.strerror or "") from None

    def _refusal(self, code: int, context: RequestContext | None, sentence: str) -> Refused:
        agent = self._guard.processes.agent(context.pid) if context and self._guard.settings.current.stderr else None
        return Refused(code, agent.started.pid, f"ccsfs: {sentence}") if agent else Refused(code)

    def _may_change(self, view: View, item: Item, name: bytes | None, act: Act, context: RequestContext) -> None:
        """The item itself, or else what has that name in it."""
        guard, transaction = self._guard, view.transaction
        if transaction is None:
            raise self._refusal(
                errno.EROFS, context, "a checkpoint cannot be changed; `ccsfs checkpoint` restores one."
            )
        subject, folder = (item, item.parent) if name is None else (view.overlay.child(item, name), item)
        path = (item.path() + (b"" if name is None else b"/" + name)).lstrip(b"/")
        is_folder = subject.is_folder if subject else path.endswith(b"/")
        if not transaction.read_only:
            if agent := guard.processes.agent(context.pid):
                if guard.settings.current.scopes:
                    guard.path_checks.of_scope(Proposal(agent, path.rstrip(b"/") + b"/" * is_folder, act))
                transaction.note_write(agent, path)
            return
        # Tools fill a folder of their own under a passing name, so that is allowed. What stays there becomes a draft.
        is_own = subject.then is None if subject else is_folder or (folder is not None and folder.then is None)
        if not is_own and weight(guard, path, is_folder) is PathClass.GUARDED:
            remedy = "write outside the workspace or to an ignored path, or leave out --read-only"
            raise self._refusal(errno.EROFS, context, f"{printable(path)} is read-only in a snapshot; {remedy}.")

    def _may_read(self, view: View, item: Item, context: RequestContext) -> None:
        if view.transaction and item.then and not view.transaction.may_read(item.then.path):
            raise self._refusal(errno.EACCES, context, f"{printable(item.then.path)} is outside the declared read set.")

    def _counted(self, view: View, item: Item) -> EntryAttributes:
        """An answer that the kernel counts as a lookup."""
        entry = self._attributes(view, item)
        if item.node_id not in self._nodes:
            self._nodes[item.node_id] = view.nodes[item.node_id] = Node(view, item)
        self._nodes[item.node_id].lookups += 1
        return entry

    def _attributes(self, view: View, item: Item) -> EntryAttributes:
        entry, status = EntryAttributes(), item.then.status if item.then else None
        item.node_id = item.node_id or self._new_id(status.st_ino if status else 0)
        entry.st_ino, entry.st_mode, entry.st_size = item.node_id, item.mode, item.size
        entry.st_nlink, entry.st_blocks = item.links, -(-item.size // _BLOCK_BYTES)
        entry.st_uid, entry.st_gid = item.owner
        entry.st_atime_ns = entry.st_mtime_ns = entry.st_ctime_ns = item.mtime_ns
        if status:
            entry.st_rdev = status.st_rdev
            entry.st_ctime_ns = max(status.st_ctime_ns, item.mtime_ns) if item.changed else status.st_ctime_ns
        entry.entry_timeout = entry.attr_timeout = self._cache_seconds(view)
        return entry

    @staticmethod
    def _cache_seconds(view: View) -> float:
        """A view that is also written on the socket cannot be cached."""
        return FOR_GOOD_SECONDS if view.transaction is None or view.transaction.runs_command else 0

    @staticmethod
    def _folder_attributes(node_id: int, mode: int) -> EntryAttributes:
        entry = EntryAttributes()
        entry.st_ino, entry.st_mode, entry.st_nlink = node_id, stat.S_IFDIR | mode, 1
        entry.st_uid, entry.st_gid = os.geteuid(), os.getegid()
        entry.entry_timeout = entry.attr_timeout = FOR_GOOD_SECONDS
        return entry

    def getxattr(self, node_id: int, name: bytes, context: RequestContext) -> bytes:
        raise OSError(errno.ENODATA, "a view has no extended attributes")

    def listxattr(self, node_id: int, context: RequestContext) -> list[bytes]:
        return []

    def setxattr(self, *_: object) -> None:
        raise OSError(errno.EOPNOTSUPP, "a view has no extended attributes")

    removexattr = setxattr
