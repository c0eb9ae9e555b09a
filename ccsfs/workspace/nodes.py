"""The inodes that the kernel knows, and the names by which it knows them."""

import errno
import os
import stat
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Final, TypeVar

import xxhash

from ccsfs.workspace.backing import MISSING, Backing, descriptor_path, shared
from ccsfs.workspace.closer import Closer
from ccsfs.workspace.kernel import name_log
from ccsfs.workspace.kernel.name_log import NameLog

if TYPE_CHECKING:
    from ccsfs.workspace.grant_queue import Waiter
    from ccsfs.workspace.handles import Handle, OpenSave
    from coordinator.rules.model import File, Version

T = TypeVar("T")

ROOT_ID: Final = 1
TREE_SHIFT: Final = 62
"""The bits from here up, in a node id or a handle's number, say which tree it belongs to. The live tree is 0."""

MISSING_NAMES: Final = 4096
"""How many of the names that the kernel remembers as missing are noted for one folder."""

_FIRST_MADE_UP_ID: Final = 1 << (TREE_SHIFT - 1)
_NO_FORMAT: Final = 0
_NO_STAMP: Final = 1 << 60
_GENERATION_SHIFT: Final = 16
_UNCERTAIN_RECORDS: Final = 1024
_SLOW_TO_FREE_BYTES: Final = 4 << 20


def gone() -> OSError:
    """ESTALE makes the kernel look the path up afresh and try once more."""
    return OSError(errno.ESTALE, "the name now leads to another file")


class ById(dict[int, T]):
    """The kernel may have a number from an earlier daemon that this one could not take up."""

    def __missing__(self, number: int) -> T:
        raise gone()


class Node:
    """One inode. Its id is the backing inode's number, which git's index records."""

    __slots__ = (
        *("aliases", "cached", "edits", "fills", "format", "generation", "handles", "id", "last_version", "lookups"),
        *("has_false_pages", "may_have_old_size", "name", "parent", "pin", "queue", "shared", "size", "staged"),
        *("told", "was_replaced"),
    )

    def __init__(self, node_id: int, file_format: int, generation: int) -> None:
        self.id = node_id
        self.format = shared(file_format)
        self.generation = generation
        self.lookups = 0
        self.parent: Folder | None = None
        self.name = b""
        self.aliases: tuple[tuple[Folder, bytes], ...] = ()  # Further hard links.
        self.shared = False  # It has been seen with several links.
        self.pin: int | None = None  # Holds it, and its number, from its last name's end until the kernel forgets it.
        self.was_replaced = False  # By a rename, at which ext4 starts to write: freeing a file waits for that.
        self.last_version: tuple[File, Version] | None = None  # What it was when it lost its name.
        self.told: int | None = None  # The stamp of the attributes that the kernel has, unless it knows them to be old.
        self.size = 0  # As the kernel knows it.
        self.may_have_old_size = False  # If the kernel has ignored the answer that had `size`.
        self.cached: int | None = None  # The stamp of the pages or the listing that the kernel may have.
        self.has_false_pages = False  # They may still hold the bytes of a write that failed.
        self.handles: tuple[Handle, ...] = ()
        self.queue: tuple[Waiter, ...] = ()
        self.staged: OpenSave | None = None
        self.edits = 0  # Counts changes through the mount.
        self.fills = 0  # Counts reads, each of which fills the kernel's cache.

    def links(self) -> tuple[tuple["Folder", bytes], ...]:
        return ((self.parent, self.name), *self.aliases) if self.parent else ()

    def may_be_shared(self) -> bool:
        """An inherited one may, until it has been compared with the disk."""
        return self.shared or self.told == _NO_STAMP

    def end_stages(self) -> None:
        """A call needs the file as it is. A checked file's stage that does not conform stays out of sight."""
        for handle in self.handles:
            if handle.save and handle.save.stage:
                handle.save.give_way()

    def paths(self) -> list[bytes]:
        parent = self.parent
        if parent and not self.aliases:
            return [] if parent.prefix is None else [parent.prefix + self.name]
        return [folder.prefix + name for folder, name in self.links() if folder.prefix is not None]


class Folder(Node):
    __slots__ = ("children", "listed_until", "missing", "prefix", "watch")

    def __init__(self, node_id: int, file_format: int, generation: int) -> None:
        super().__init__(node_id, file_format, generation)
        self.prefix: bytes | None = None  # Its path and a slash; None while it is not in the tree.
        self.children: dict[bytes, Node] = {}
        self.missing: set[bytes] = set()  # Names that the kernel remembers as not there.
        self.watch: int | None = None
        self.listed_until = 0.0  # The kernel has the entries of its last listing for so long, unless it forgets one.

    def paths(self) -> list[bytes]:
        return [] if self.prefix is None else [self.prefix[:-1]]

    def path_of(self, name: bytes) -> bytes:
        if self.prefix is None:
            raise OSError(errno.ENOENT, "the folder is gone") if self.pin else gone()
        return self.prefix + name


class Nodes:
    def __init__(self, backing: Backing, log: NameLog, earlier_daemons: int, hidden_links: Mapping[int, int]) -> None:
        self._backing = backing
        self._log = log
        # A removed inode's number is free again once its daemon has died, though the kernel may still hold the inode.
        self._first_generation = (earlier_daemons << _GENERATION_SHIFT) & 0x7FFFFFFF
        self._closer = Closer()
        status = os.fstat(backing.fd)
        self._device = status.st_dev
        self._root_inode = status.st_ino
        self.root = Folder(ROOT_ID, stat.S_IFDIR, 0)
        self.root.prefix, self.root.lookups = b"", 1
        self.by_id = ById[Node]({ROOT_ID: self.root})
        self.on_drop: Callable[[Folder], None] = lambda _: None
        self.on_lost_name: Callable[[Folder, bytes], None] = lambda *_: None
        self.on_shared: Callable[[Node, os.stat_result], None] = lambda *_: None  # It is about to get another name.
        self.has_moved_to: Callable[[Folder, bytes], bool] = lambda *_: True  # Or was its number reused there?
        self.hidden_links = hidden_links  # How many names each has in the trash.
        self.is_kept: Callable[[Node], bool] = lambda _: False
        self.on_nameless: Callable[[Node], None] = lambda _: None  # Of an open file.

    def resume(self) -> list[tuple[Folder, bytes]]:
        """Takes up the nodes of earlier daemons. Returns the latest names, of which the kernel may not have heard."""
        by_folder = defaultdict[int, dict[bytes, name_log.Record]](dict)
        recent = deque[name_log.Record](maxlen=_UNCERTAIN_RECORDS)
        for record in self._log.read():
            folder_id, _, _, file_format, name = record
            if file_format == name_log.BEGUN:
                by_folder.pop(folder_id, None)
            else:
                by_folder[folder_id][name] = record
                recent.append(record)
        folders, self.root.told = [self.root], _NO_STAMP
        for folder in folders:
            for _, node_id, generation, file_format, name in by_folder.pop(folder.id, {}).values():
                if file_format == name_log.MISSING:
                    folder.missing.add(name)
                elif file_format != name_log.DROPPED:
                    node = self.by_id.get(node_id) or self.inherit(node_id, file_format, generation)
                    if node.parent is None and node is not self.root:
                        folder.children[name], node.parent, node.name = node, folder, name
                        if isinstance(node, Folder):
                            node.prefix = folder.path_of(name) + b"/"
                            folders.append(node)
                    elif not isinstance(node, Folder):
                        folder.children[name], node.shared = node, True
                        node.aliases += ((folder, name),)
        latest = ((self.by_id.get(folder_id), name) for folder_id, *_, name in recent)
        return list(dict.fromkeys((folder, name) for folder, name in latest if isinstance(folder, Folder)))

    def inherit(self, node_id: int, file_format: int, generation: int = 0) -> Node:
        """How often the kernel has looked it up is not known, nor which attributes it has."""
        node = self.by_id[node_id] = (Folder if file_format == stat.S_IFDIR else Node)(node_id, file_format, generation)
        node.lookups, node.told = 1, _NO_STAMP
        return node

    def note_missing(self, folder: Folder, name: bytes) -> None:
        if name not in folder.missing and len(folder.missing) < MISSING_NAMES:
            folder.missing.add(name)
            if not self._log.add(folder.id, 0, 0, name_log.MISSING, name):
                self._log.begin_again(self._names())

    def _names(self) -> Iterator[name_log.Record]:
        for folder in self.folders():
            yield from ((folder.id, 0, 0, name_log.MISSING, name) for name in folder.missing)
            yield from ((folder.id, one.id, one.generation, one.format, name) for name, one in folder.children.items())

    def id_of(self, status: os.stat_result) -> int:
        inode = status.st_ino
        if status.st_dev == self._device:
            if inode == self._root_inode:
                return ROOT_ID
            if ROOT_ID < inode < _FIRST_MADE_UP_ID:
                return inode
        # A submount's numbers collide with the root's. A hash gives them the same id at every mount.
        return _FIRST_MADE_UP_ID | xxhash.xxh3_64_intdigest(b"%d %d" % (status.st_dev, inode)) % _FIRST_MADE_UP_ID

    def known(self, status: os.stat_result) -> Node | None:
        node = self.by_id.get(self.id_of(status))
        return node if node and node.format == stat.S_IFMT(status.st_mode) else None

    def is_at(self, node: Node, path: bytes) -> bool:
        status = self._backing.probe(path)
        return status is not None and self.known(status) is node

    def stand_in(self, file_format: int) -> Node:
        """A node for no inode at all."""
        node_id = _FIRST_MADE_UP_ID + file_format
        return self.by_id.get(node_id) or self._replace(None, node_id, file_format)

    def folder(self, node_id: int) -> Folder:
        node = self.by_id.get(node_id)
        if not isinstance(node, Folder):
            raise gone()
        return node

    def find(self, path: bytes) -> Node | None:
        node: Node | None = self.root
        for name in path.split(b"/") if path else ():
            node = node.children.get(name) if isinstance(node, Folder) else None
        return node

    def folders(self) -> Iterator[Folder]:
        return (node for node in self.by_id.values() if isinstance(node, Folder))

    def open(self, node: Node, flags: int) -> tuple[int, os.stat_result]:
        """Opens that very inode, whatever has happened to its names."""
        for path in node.paths():
            try:
                fd = self._backing.open(path, flags)
            except OSError as problem:
                if problem.errno in MISSING or problem.errno in (errno.EISDIR, errno.ENXIO):
                    continue
                raise
            status = os.fstat(fd)
            if self.id_of(status) == node.id and stat.S_IFMT(status.st_mode) == node.format:
                return fd, status
            os.close(fd)
        held = node.handles[0].fd if node.handles and not node.paths() else node.pin
        if held is None:
            raise gone()
        fd = os.dup(held) if flags & os.O_PATH else os.open(descriptor_path(held), flags)
        return fd, os.fstat(fd)

    def using(self, node: Node, action: Callable[[int], T]) -> T:
        """Calls `action` with some descriptor of the inode, which may be one of O_PATH."""
        if node.handles:
            return action(node.handles[0].fd)
        fd, _ = self.open(node, os.O_PATH)
        try:
            return action(fd)
        finally:
            os.close(fd)

    def status(self, node: Node) -> os.stat_result:
        if node.handles:
            return os.fstat(node.handles[0].fd)
        fd, status = self.open(node, os.O_PATH)
        os.close(fd)
        return status

    def attach(self, parent: Folder, name: bytes, status: os.stat_result, is_new: bool = False) -> Node:
        """The node that `name` leads to on the disk now. A new file is none that had its number before."""
        node_id, file_format = self.id_of(status), stat.S_IFMT(status.st_mode)
        node = self.by_id.get(node_id)
        if node is None or is_new or node.format != file_format:
            node = self._replace(node, node_id, file_format)
        elif parent.children.get(name) is node:
            return node
        elif isinstance(node, Folder) and not self.has_moved_to(node, parent.path_of(name)):
            node = self._replace(node, node_id, file_format)
        if isinstance(node, Folder):
            if node.prefix is not None and parent.path_of(b"").startswith(node.prefix):
                raise gone()
            self._unlink_all(node)
        elif status.st_nlink == 1:
            self._unlink_all(node)
        elif node.parent:
            self.on_shared(node, status)
        self.link(node, parent, name)
        return node

    def _replace(self, old: Node | None, node_id: int, file_format: int) -> Node:
        """A reused number gets a new generation. The kernel goes on counting lookups by number."""
        kind = Folder if file_format == stat.S_IFDIR else Node
        node = self.by_id[node_id] = kind(node_id, file_format, old.generation + 1 if old else self._first_generation)
        if kind is Folder and not self._log.add(node_id, 0, 0, name_log.BEGUN, b"."):
            self._log.begin_again(self._names())
        if old:
            node.lookups = old.lookups
            self._unlink_all(old)
            if isinstance(old, Folder):
                self.on_drop(old)
        return node

    def link(self, node: Node, parent: Folder, name: bytes) -> None:
        self.unlink(parent, name)
        parent.children[name] = node
        parent.missing.discard(name)
        if node.parent is None:
            node.parent, node.name = parent, name
        else:
            node.aliases += ((parent, name),)
        self.by_id[node.id] = node  # One that the kernel does not hold was forgotten with its last name.
        self._unpin(node)
        if isinstance(node, Folder):
            self._set_prefixes(node)
        if not self._log.add(parent.id, node.id, node.generation, node.format, name):
            self._log.begin_again(self._names())

    def unlink(self, parent: Folder, name: bytes) -> Node | None:
        node = parent.children.pop(name, None)
        if node:
            parent.listed_until = 0.0
            links = [link for link in node.links() if link != (parent, name)] if node.aliases else []
            node.parent, node.name = links[0] if links else (None, b"")
            node.aliases = tuple(links[1:])
            if self.by_id.get(parent.id) is parent and not self._log.add(parent.id, 0, 0, name_log.DROPPED, name):
                self._log.begin_again(self._names())
            if node.handles and node.parent is None:
                self.on_nameless(node)
            if isinstance(node, Folder):
                self._set_prefixes(node)
            elif node.lookups <= 0 and node.parent is None:
                self.forget(node, 0)
        return node

    def _unlink_all(self, node: Node) -> None:
        for parent, name in node.links():
            self.lose(parent, name)

    def lose(self, parent: Folder, name: bytes) -> None:
        """The name has changed behind the mount, and the kernel does not know."""
        self.unlink(parent, name)
        self.on_lost_name(parent, name)

    def retire(self, folder: Folder) -> None:
        """The folder has been removed behind the mount, so whatever has its number from now on is another."""
        self._unlink_all(folder)
        folder.format = _NO_FORMAT

    def _set_prefixes(self, top: Folder) -> None:
        folders = [top]
        while folders:
            folder = folders.pop()
            above = folder.parent.prefix if folder.parent else None
            folder.prefix = None if above is None else above + folder.name + b"/"
            folders.extend(child for child in folder.children.values() if isinstance(child, Folder))

    def _unpin(self, node: Node) -> None:
        if node.pin is not None:
            if (is_large := node.size > _SLOW_TO_FREE_BYTES) or node.was_replaced:
                self._closer.close(node.pin, is_large)
            else:
                os.close(node.pin)
            node.pin = node.last_version = None

    def forget(self, node: Node, lookups: int) -> None:
        """A folder stays for as long as something in it is known, because paths are made of its name."""
        node.lookups -= lookups
        if node.lookups < 0:  # It is inherited. One that is open has been looked up again since.
            node.lookups = int(bool(node.handles))
        if node.lookups > 0 or node is self.root or self.by_id.get(node.id) is not node:
            return
        if isinstance(node, Folder):
            if node.children:
                return
            self.on_drop(node)
        elif node.may_be_shared() and self.is_kept(node):
            return
        del self.by_id[node.id]
        self._unpin(node)
        for parent, name in node.links():
            self.unlink(parent, name)
            self.forget(parent, 0)
