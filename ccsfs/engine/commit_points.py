"""The points at which a staged save is committed, and whether one is its end."""

import os
import re
from enum import IntEnum, auto
from typing import Final

import trio

from ccsfs.base import retry
from ccsfs.base.linux import holders
from ccsfs.workspace.nodes import Node
from coordinator import tuning
from coordinator.rules.agents import Agent

_FLAGS: Final = re.compile(rb"^flags:\s*(\d+)$", re.MULTILINE)
_INODE: Final = re.compile(rb"^ino:\s*(\d+)$", re.MULTILINE)


class CommitPoint(IntEnum):
    STREAM = auto()  # The save is slow, or another call needs the file.
    OVERFLOW = auto()  # It outgrows what is kept.
    SYNC = auto()
    FLUSH = auto()
    RELEASE = auto()  # Its errors reach nobody, and it cannot wait.


MAY_BE_WHOLE: Final = frozenset({CommitPoint.SYNC, CommitPoint.FLUSH, CommitPoint.RELEASE})


def is_last_flush(opener: Agent, node: Node) -> bool:
    """A flush is not the last while the opener can still write, as a shell can in `{ a; b; } > file`.

    Raises `Retry`: a process that is in the middle of an exec may keep whoever asks waiting.
    """
    names = {os.path.basename(path) for path in node.paths()}

    async def ask() -> bool:
        with trio.move_on_after(tuning.LAST_FLUSH_SECONDS):
            pid = opener.started.pid
            return not await trio.to_thread.run_sync(_can_write, pid, node.id, names, abandon_on_cancel=True)
        return False

    return opener.ended or retry.answer("last flush", ask)


def is_held_elsewhere(node: Node) -> bool:
    """Can any process still write through the file's only writing handle, as one that inherited it? Raises `Retry`."""
    names = {os.path.basename(path) for path in node.paths()}

    def search() -> bool:
        own = os.getpid(), os.getppid()  # The daemon and the keeper hold the file underneath.
        return any(_can_write(pid, node.id, names) for pid in holders.pids() if pid not in own)

    async def ask() -> bool:
        with trio.move_on_after(tuning.INHERITED_HANDLE_SECONDS):
            return await trio.to_thread.run_sync(search, abandon_on_cancel=True)
        return False

    return sum(handle.writes for handle in node.handles) == 1 and retry.answer("held elsewhere", ask)


def _can_write(pid: int, inode: int, names: set[bytes]) -> bool:
    """Before Linux 5.14, only the name tells which file a descriptor has."""
    for path, details in holders.open_files(pid):
        flags, number = _FLAGS.search(details), _INODE.search(details)
        is_it = os.fsencode(os.path.basename(path)) in names and (number is None or int(number[1]) == inode)
        if is_it and flags and int(flags[1], 8) & os.O_ACCMODE != os.O_RDONLY:
            return True
    return False
