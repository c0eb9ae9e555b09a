"""Folders in the journal. A folder's history is that of a file whose path ends with a slash; nobody has views of it."""

import logging
import stat
import time
from collections.abc import Callable, Iterator

from ccsfs.engine.core import Guard
from ccsfs.workspace.classes import is_remade
from coordinator.rules.model import FOLDER, NOTHING, Cause, Content, File, FileClass
from coordinator.state.journal import Change
from coordinator.store.interface import StoreError

log = logging.getLogger(__name__)


def folder_content(mode: int) -> Content:
    return Content(FOLDER, 0, stat.S_IFDIR | stat.S_IMODE(mode))


def folders_above(path: bytes) -> Iterator[bytes]:
    """Each with its slash, the nearest first, without the root."""
    end = len(path) - 1
    while (end := path.rfind(b"/", 0, end)) > 0:
        yield path[: end + 1]


def look_at_folder(guard: Guard, path: bytes) -> File:
    """`path` ends with its slash."""
    file, (content, since) = guard.coordinator.files.get(path), _on_disk(guard, path)
    if content != file.version.content():
        guard.coordinator.found(file, content, since)
    return file


def change_folder(guard: Guard, path: bytes, thread: int, apply: Callable[[], None]) -> None:
    """Makes or removes a folder, or sets its mode. That destroys nothing, so the disk goes first."""
    guard.barrier.wait_for_file(path + b"/")
    agent = guard.processes.agent(thread) if _has_history(guard, path) else None
    try:
        file = look_at_folder(guard, path + b"/") if agent else None
    except StoreError as problem:
        log.error("a change to a folder is not journaled: %s", problem)
        file = None
    apply()
    if agent and file and (content := _on_disk(guard, file.path)[0]) != file.version.content():
        cause = Cause.REMOVE if content == NOTHING else Cause.MODE if file.version.digest == FOLDER else Cause.WRITE
        guard.committer.record(agent, [Change(file, content, cause, seen=False)])


def _has_history(guard: Guard, path: bytes) -> bool:
    if not path or guard.classes.untouched_folder(path):
        return False
    any_file = path + b"/file"
    return not is_remade(any_file) or guard.classes.of(any_file).kind is FileClass.GUARDED


def _on_disk(guard: Guard, path: bytes) -> tuple[Content, float]:
    status = guard.backing.probe(path[:-1])
    if status and stat.S_ISDIR(status.st_mode):
        return folder_content(status.st_mode), status.st_mtime
    return NOTHING, time.time()
