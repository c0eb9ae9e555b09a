"""An open file."""

import contextlib
import os
from typing import TYPE_CHECKING, Protocol

from msgspec import Struct

from ccsfs.base.linux import syscalls
from ccsfs.workspace.backing import descriptor_path
from ccsfs.workspace.kernel.handle_table import Progress
from ccsfs.workspace.stage import Stage
from coordinator.rules.agents import Agent
from coordinator.rules.grants import Grant
from coordinator.rules.model import File
from coordinator.rules.proposal import Bar

if TYPE_CHECKING:
    from ccsfs.workspace.nodes import Node


class OpenSave(Protocol):
    """What others need of a handle's save. `ccsfs.engine.save` has the class, and describes each member."""

    agent: Agent
    files: list[File]
    stage: Stage | None
    is_checked: bool
    replaced: File | None

    def write(self, offset: int | None, data: bytes) -> int: ...
    def truncate(self, size: int) -> None: ...
    def flush(self) -> None: ...
    def sync(self) -> None: ...
    def finish(self) -> None: ...
    def release(self) -> None: ...
    def stream(self) -> None: ...
    def give_way(self) -> None: ...
    def settle(self) -> None: ...
    def abandon(self, error: int) -> None: ...
    def progress(self) -> Progress: ...
    def is_refused(self) -> bool: ...
    def is_update(self) -> bool: ...
    def is_under_way(self) -> bool: ...
    def will_amend(self, file: File) -> bool: ...


class Handle(Struct, eq=False):
    node: "Node"
    fd: int
    readable_fd: int | None
    writes: bool
    appends: bool
    emptied_at: tuple[int, int]  # The node's `edits` and `fills` when the kernel's pages were last dropped for it.
    keeps_cache: bool = True
    is_direct: bool = False  # Its writes go past the kernel's pages.
    grant: Grant | None = None
    save: OpenSave | None = None
    counts_reads: bool = False  # A text file open to read and write: its reads set the view, so they skip the cache.
    seen_edits: int = -1
    reads_until: float = 0.0
    number: int = 0  # The kernel's name for it, once it has one.
    thread: int = 0  # The one that opened it.
    opener: Agent | None = None  # Known only if there were claims or scopes then.
    fence: Bar | None = None  # A claim on its file that its writer has lost.
    is_barred: bool = False  # A claim has refused one change through it, and later ones may rest on that.
    told_of: int = 0  # The epoch of the last claim that refused its appends.

    @classmethod
    def of(cls, node: "Node", fd: int, flags: int, readable: bool = True) -> "Handle":
        writes, appends = flags & os.O_ACCMODE != os.O_RDONLY, bool(flags & os.O_APPEND)
        return cls(node, fd, fd if readable else None, writes, appends, (node.edits, node.fills))

    def make_readable(self) -> None:
        """So that what it writes can be hashed."""
        if self.readable_fd is None:
            with contextlib.suppress(PermissionError):
                fd = os.open(descriptor_path(self.fd), os.O_RDWR)
                os.close(self.fd)
                self.fd = self.readable_fd = fd

    def write_through(self, offset: int | None, data: bytes) -> int:
        if offset is None:
            return syscalls.append(self.fd, data)
        return os.pwrite(self.fd, data, offset)
