"""Folders in the journal. A folder's history is that of a file whose path ends with a slash; nobody has views of it."""

import stat
from collections.abc import Callable, Iterator

from ccsfs.guard.core import Guard
from coordinator.journal import Change
from coordinator.model import DAWN, FOLDER, NOTHING, Cause, Content, File, Now


def folder_content(mode: int) -> Content:
    return Content(FOLDER, 0, stat.S_IFDIR | stat.S_IMODE(mode))


def folders_above(path: bytes) -> Iterator[bytes]:
    """Each with its slash, the nearest first, without the root."""
    end = len(path) - 1
    while (end := path.rfind(b"/", 0, end)) > 0:
        yield path[: end + 1]


def look_at_folder(guard: Guard, path: bytes) -> File:
    """`path` ends with its slash."""
    file, status = guard.coordinator.files.get(path), guard.backing.probe(path[:-1])
    content = folder_content(status.st_mode) if status and stat.S_ISDIR(status.st_mode) else NOTHING
    if content != file.version.content():
        now = Now(status.st_mtime, DAWN) if status else guard.clock.now()
        guard.committer.record(guard.coordinator.agents.foreign, [Change(file, content, Cause.FOUND, seen=False)], now)
    return file


def change_folder(guard: Guard, path: bytes, thread: int, mode: int | None, apply: Callable[[], None]) -> None:
    """Commits the making of a folder or its new mode; without a mode, its removal."""
    guard.gate.wait_for_file(path + b"/")
    agent = None if not path or guard.classes.untouched_folder(path) else guard.processes.agent(thread)
    if agent is None:
        return apply()
    file, content = look_at_folder(guard, path + b"/"), NOTHING if mode is None else folder_content(mode)
    if content == file.version.content():
        return apply()
    cause = Cause.REMOVE if mode is None else Cause.MODE if file.version.digest == FOLDER else Cause.WRITE
    return guard.committer.commit(agent, [Change(file, content, cause, seen=False)], apply)
