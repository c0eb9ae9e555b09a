"""Changes that destroy no content and make nobody stale: modes, owners, times, extended attributes, and folders.

A folder's history is that of a file whose path ends with a slash. Nobody has views of it.
"""

import logging
import stat
from collections.abc import Callable

from msgspec import Struct

from ccsfs.engine.commit import Committer
from ccsfs.engine.path_checks import PathChecks
from ccsfs.engine.replication import NOTHING_ACQUIRED, Replication
from ccsfs.workspace.backing import descriptor_path
from ccsfs.workspace.barrier import Barrier
from ccsfs.workspace.classes import Classifier
from ccsfs.workspace.foreign_edits import Care, Inspector
from ccsfs.workspace.nodes import Folder, Node, Nodes
from ccsfs.workspace.processes import Processes
from coordinator.rules.model import ABSENT, FOLDER, NOTHING, Act, Cause, File, FileClass
from coordinator.state.journal import Change
from coordinator.store.interface import StoreError

log = logging.getLogger(__name__)

Target = int | str
"""A descriptor, or a path that reaches the inode itself."""


def mode_changes(file: File, mode: int, data: bytes | None) -> list[Change]:
    """The change that gives a guarded file these permissions, unless it has them. `data` is its bytes, which stay."""
    version = file.version
    mode = stat.S_IFMT(version.mode) | stat.S_IMODE(mode)
    if mode == version.mode or version.digest == ABSENT or file.kind is not FileClass.GUARDED:
        return []
    return [Change(file, version.content()._replace(mode=mode), Cause.MODE, False, version.authors, before=data)]


class Metadata(Struct, eq=False):
    _nodes: Nodes
    _barrier: Barrier
    _classes: Classifier
    _processes: Processes
    _inspector: Inspector
    _path_checks: PathChecks
    _committer: Committer
    _replication: Replication

    def change(
        self,
        node: Node,
        thread: int,
        change: Callable[[Target], None],
        mode: int | None = None,
        sets_access_list: bool = False,
    ) -> None:
        """A new `mode` is journaled, unless a save that is under way takes it into its own commit."""
        self._path_checks.of_node(thread, node, Act.OVERWRITE)
        sets_mode = mode is not None or sets_access_list  # The rest is each host's own.
        acquired = self._replication.acquire_node(thread, node, sets_access_list) if sets_mode else NOTHING_ACQUIRED
        self._change(node, thread, change, mode)
        acquired.confirm()

    def _change(self, node: Node, thread: int, change: Callable[[Target], None], mode: int | None) -> None:
        inspector = self._inspector
        if node.handles and (save := node.handles[0].save) and save.is_under_way():
            return change(node.handles[0].fd)
        files = [] if isinstance(node, Folder) else inspector.files(node)
        files = [file for file in files if file not in inspector.unsettled]
        agent = self._processes.agent(thread) if files and mode is not None else None
        changes = []
        for file in files:
            _, data = inspector.look_at_path(file, Care.NEVER)
            if mode is not None and not (node.staged and node.staged.will_amend(file)):
                changes += mode_changes(file, mode, data)

        def apply() -> None:
            self._nodes.using(node, change if node.handles else lambda fd: change(descriptor_path(fd)))

        if agent and changes:
            self._committer.commit(agent, changes, apply)
        elif isinstance(node, Folder) and node.prefix and mode is not None:
            self.change_folder(node.prefix[:-1], thread, apply)
        else:
            apply()
        inspector.note_own_change(node.id)
        for file in files:
            inspector.keep_version(file, self._nodes.status(node))
        return None

    def change_folder(self, path: bytes, thread: int, apply: Callable[[], None]) -> None:
        """Makes or removes a folder, or sets its mode. That destroys nothing, so the disk goes first."""
        self._barrier.wait_for_file(path + b"/")
        agent = self._processes.agent(thread) if self._classes.has_history(path) else None
        try:
            file = self._inspector.look_at_folder(path + b"/") if agent else None
        except StoreError as problem:
            log.error("a change to a folder is not journaled: %s", problem)
            file = None
        apply()
        if agent and file and (content := self._inspector.folder_on_disk(file.path)[0]) != file.version.content():
            cause = Cause.REMOVE if content == NOTHING else Cause.MODE if file.version.digest == FOLDER else Cause.WRITE
            self._committer.record(agent, [Change(file, content, cause, seen=False)])
