"""Changes to a file's mode, owner, times and extended attributes. None of them makes anybody stale."""

import stat
from collections.abc import Callable

from ccsfs.engine.core import Guard
from ccsfs.engine.folders import change_folder
from ccsfs.workspace.backing import descriptor_path
from ccsfs.workspace.foreign_edits import Care
from ccsfs.workspace.nodes import Folder, Node
from coordinator.rules.model import ABSENT, Act, Cause, File, FileClass
from coordinator.state.journal import Change

Target = int | str
"""A descriptor, or a path that reaches the inode itself."""


def mode_changes(file: File, mode: int, data: bytes | None) -> list[Change]:
    """The change that gives a guarded file these permissions, unless it has them. `data` is its bytes, which stay."""
    version = file.version
    mode = stat.S_IFMT(version.mode) | stat.S_IMODE(mode)
    if mode == version.mode or version.digest == ABSENT or file.kind is not FileClass.GUARDED:
        return []
    return [Change(file, version.content()._replace(mode=mode), Cause.MODE, False, version.authors, before=data)]


def change_metadata(
    guard: Guard, node: Node, thread: int, change: Callable[[Target], None], mode: int | None = None
) -> None:
    """A new `mode` is journaled, unless a save that is under way takes it into its own commit."""
    if guard.claims.active:
        guard.claims.check_node(thread, node, Act.OVERWRITE)
    if node.handles and (save := node.handles[0].save) and save.is_under_way():
        return change(node.handles[0].fd)
    files = [] if isinstance(node, Folder) else guard.files(node)
    files = [file for file in files if file not in guard.observer.unsettled]
    agent = guard.processes.agent(thread) if files and mode is not None else None
    changes = []
    for file in files:
        _, data = guard.observer.look_at_path(file, Care.NEVER)
        if mode is not None and not (node.staged and node.staged.will_amend(file.version)):
            changes += mode_changes(file, mode, data)

    def apply() -> None:
        guard.nodes.using(node, change if node.handles else lambda fd: change(descriptor_path(fd)))

    if agent and changes:
        guard.committer.commit(agent, changes, apply)
    elif isinstance(node, Folder) and node.prefix and mode is not None:
        change_folder(guard, node.prefix[:-1], thread, apply)
    else:
        apply()
    guard.observer.note_own_change(node.id)
    for file in files:
        guard.observer.holds(file, guard.nodes.status(node))
