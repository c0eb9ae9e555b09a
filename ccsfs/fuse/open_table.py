"""The handles that the kernel has in the live tree, by number. They outlast the daemon that opened them."""

import contextlib
import functools
import os
import stat
import time
from collections.abc import Callable

import trio
from msgspec import Struct, field

from ccsfs.base import retry
from ccsfs.base.text import printable
from ccsfs.engine.reopening import Reopener
from ccsfs.workspace.handles import Handle
from ccsfs.workspace.kernel.cache import KernelCache
from ccsfs.workspace.kernel.handle_table import HandleTable, Progress
from ccsfs.workspace.nodes import ById, Folder, Node, Nodes, gone

_LATE_OPEN_SECONDS = 1.0  # An open may have passed a name just before that expired.


class OpenTable(Struct, eq=False, dict=True):
    _nodes: Nodes
    _table: HandleTable
    _reopener: Reopener
    files: dict[int, Handle]
    _hold: Callable[[int, int | None], None]  # Has the keeper hold a handle's descriptor, or release it.
    folders: dict[int, int] = field(default_factory=ById)  # The node id of each.
    _held: set[int] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._nodes.on_nameless = self._keep_alive
        self.renamed = self._table.last_renamed()
        """The kernel may have these nodes under their old names, if the last daemon died before it could answer."""
        self._sent_back: set[int] = set()

    def will_rename(self, source: Node | None, target: Node | None) -> None:
        self._table.note_rename(source.id if source else 0, target.id if target else 0)

    def confirm_name(self, thread: int) -> None:
        """Has the kernel look the path up again. Else a write to `plan.tmp` could land in what is `plan.md` by now."""
        if thread not in self._sent_back:
            self._sent_back.add(thread)
            raise gone()

    async def expire_names(self, kernel: KernelCache, uncertain: list[tuple[Folder, bytes]]) -> None:
        renamed = filter(None, map(self._nodes.by_id.get, self.renamed))
        await kernel.expire_names([*(link for node in renamed for link in node.links()), *uncertain])
        await trio.sleep(_LATE_OPEN_SECONDS)
        self.renamed.clear()

    def add_file(self, handle: Handle, flags: int) -> int:
        progress = handle.save.progress() if handle.save else Progress.SETTLED
        granted_at = time.monotonic() if handle.grant else 0.0
        number = handle.number = self._table.add(handle.node.id, flags, handle.thread, progress, granted_at)
        self.files[number] = handle
        return number

    def add_folder(self, node_id: int) -> int:
        number = self._table.add(node_id, os.O_DIRECTORY, 0, Progress.SETTLED, 0.0)
        self.folders[number] = node_id
        return number

    def will_change(self, handle: Handle) -> None:
        """The daemon may die just after the change has reached the disk."""
        if handle.save:
            self._table.unsettle(handle.number)

    def note_progress(self, handle: Handle) -> None:
        """Call this before the reply to whatever may have changed the handle's save."""
        if handle.save and handle.number:
            self._table.mark(handle.number, handle.save.progress())

    def remove(self, number: int) -> Handle | None:
        """None for a folder, and for a file that could not be opened again."""
        self._table.remove(number)
        if number in self._held:
            self._held.remove(number)
            self._hold(number, None)
        self.folders.pop(number, None)
        return self.files.pop(number, None)

    def _keep_alive(self, node: Node) -> None:
        """No path leads to it now. Its writer may not know that another has replaced the file."""
        for handle in node.handles:
            if handle.number and handle.number not in self._held:
                self._held.add(handle.number)
                self._hold(handle.number, handle.fd)
            if handle.number and handle.save:
                self._table.mark(handle.number, Progress.IN_MEMORY)

    def under_way(self) -> str | None:
        """A save that a restart would lose."""
        for handle in self.files.values():
            if (save := handle.save) and save.progress() is Progress.IN_MEMORY and not save.is_refused():
                return f"{save.agent.label} is still saving {printable(next(iter(handle.node.paths()), b'a file'))}"
        return None

    def hand_over(self) -> None:
        """The next daemon may lack the right to open a file again."""
        self.will_rename(None, None)
        for number, handle in self.files.items():
            self.note_progress(handle)
            self._hold(number, handle.fd)

    async def resume(self, held: dict[int, int], ended_at: float) -> None:
        """Opens what earlier daemons had open. `held` has descriptors for some, and is used up.

        No grant has aged since the last daemon ended, so a rewrite still waits for a reader.
        """
        self._table.postpone_grants(time.monotonic() - ended_at)
        for number, row in self._table.inherited.items():
            if row.flags & os.O_DIRECTORY:
                self.folders[number] = row.node_id
                continue
            fd = held.pop(number, None)
            if fd is not None and row.node_id not in self._nodes.by_id:
                self._nodes.inherit(row.node_id, stat.S_IFREG)
            with contextlib.suppress(OSError):  # Its calls get ESTALE.
                reopen = functools.partial(self._reopener.reopen, self._nodes.by_id[row.node_id], row, fd)
                handle = self.files[number] = await retry.run(reopen)
                handle.number = number
                self.note_progress(handle)
            if fd is not None:
                os.close(fd)
                if number in self.files and not self.files[number].node.parent:
                    self._held.add(number)
                else:
                    self._hold(number, None)
        for number, fd in held.items():
            os.close(fd)
            self._hold(number, None)
