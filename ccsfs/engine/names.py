"""Changes to what a name leads to, other than a rename: making, linking, removing."""

import functools
import os
import stat
import time
from collections.abc import Callable

from msgspec import Struct

from ccsfs.engine.check import Judge
from ccsfs.engine.claims import LiveClaims
from ccsfs.engine.commit import Committer
from ccsfs.engine.discards import Discards
from ccsfs.engine.entries import Entries, Entry
from ccsfs.engine.metadata import Metadata
from ccsfs.engine.open_files import OpenFiles
from ccsfs.engine.path_checks import PathChecks
from ccsfs.engine.replication import Replication
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.classes import Classifier
from ccsfs.workspace.content import content_of
from ccsfs.workspace.foreign_edits import Care, Inspector
from ccsfs.workspace.nodes import Node, Nodes
from ccsfs.workspace.processes import Processes
from coordinator.rules.grants import Step
from coordinator.rules.model import ABSENT, NOTHING, Act, Cause, FileClass
from coordinator.rules.proposal import Proposal
from coordinator.state import invariants
from coordinator.state.journal import Change


class Names(Struct, eq=False):
    _backing: Backing
    _nodes: Nodes
    _classes: Classifier
    _processes: Processes
    _inspector: Inspector
    _claims: LiveClaims
    _judge: Judge
    _path_checks: PathChecks
    _committer: Committer
    _entries: Entries
    _open_files: OpenFiles
    _metadata: Metadata
    _discards: Discards
    _replication: Replication

    def make_folder(self, entry: Entry, mode: int, thread: int) -> None:
        self._path_checks.of_name(thread, entry.path + b"/", Act.CREATE)
        acquired = self._replication.acquire_name(thread, entry.path + b"/", Act.CREATE)

        def make() -> None:
            self._in_folder(entry, lambda fd: os.mkdir(entry.name, stat.S_IMODE(mode), dir_fd=fd))

        self._metadata.change_folder(entry.path, thread, make)
        acquired.confirm()

    def make_node(self, entry: Entry, mode: int, device: int, thread: int) -> None:
        self._path_checks.of_name(thread, entry.path, Act.CREATE, mode)
        self._in_folder(entry, lambda fd: os.mknod(entry.name, mode, device, dir_fd=fd))

    def symlink(self, entry: Entry, target: bytes, thread: int) -> None:
        mode = stat.S_IFLNK | 0o777
        self._path_checks.of_name(thread, entry.path, Act.CREATE, mode)
        acquired = self._replication.acquire_name(thread, entry.path, Act.CREATE)
        file = self._inspector.file(entry.path)
        agent = self._processes.agent(thread) if file else None

        def make() -> None:
            self._in_folder(entry, lambda fd: os.symlink(target, entry.name, dir_fd=fd))

        if file and agent and self._inspector.look_at_path(file, Care.NEVER)[0] is None:
            self._committer.commit(agent, [Change(file, content_of(target, mode), Cause.WRITE)], make)
        else:
            make()
        acquired.confirm()

    def link(self, node: Node, entry: Entry, thread: int) -> None:
        self._path_checks.of_node(thread, node, Act.OVERWRITE, may_only_read=True)
        self._path_checks.of_name(thread, entry.path, Act.CREATE, None if node.format == stat.S_IFREG else node.format)
        acquired = self._replication.acquire_link(thread, node, entry.path)
        sources, file, paths = self._inspector.files(node), self._inspector.file(entry.path), node.paths()
        agent = self._processes.agent(thread) if file else None

        def link(source_fd: int) -> None:
            self._backing.link(source_fd, entry.path)
            self._classes.changed(entry.path)

        node.end_stages()
        if file and agent and paths and self._inspector.look_at_path(file, Care.NEVER)[0] is None:
            source = Entry(
                entry.folder, b"", sources[0].path if sources else paths[0], node, sources[0] if sources else None
            )
            version = self._entries.look(source).version
            self._entries.check_arrival(Proposal(agent, entry.path, Act.CREATE), source, file)
            changes = [self._entries.arrival(agent, source, file)] if version.digest != ABSENT else []
            self._committer.commit(agent, changes, lambda: self._nodes.using(node, link))
        else:
            for source_file in sources:
                self._inspector.look_at_path(source_file, Care.NEVER)
            self._nodes.using(node, link)
        status = self._nodes.status(node)
        for linked in [*sources, file] if file else sources:
            if linked.version.digest != ABSENT:
                self._inspector.keep_version(linked, status)
        if file and agent:
            self._open_files.adopt(node, agent, file)
        self._inspector.note_own_change(status.st_ino)
        self._claims.forget_links()
        acquired.confirm()

    def unlink(self, entry: Entry, thread: int) -> None:
        self._path_checks.of_name(thread, entry.path, Act.REMOVE)
        acquired = self._replication.acquire_name(thread, entry.path, Act.REMOVE)
        self._unlink(entry, thread)
        acquired.confirm()

    def _unlink(self, entry: Entry, thread: int) -> None:
        file = entry.file = self._inspector.file(entry.path)
        agent = self._processes.agent(thread) if file else None

        def apply() -> None:
            with self._entries.restamping(entry.node):
                self._entries.remove(entry, lambda: self._backing.unlink(entry.path))

        if file and agent:
            subject = self._entries.examine(agent, entry, Act.REMOVE, Step.UNLINK)
            self._processes.take_jobs_view(agent, subject)
            self._judge.check(Proposal(agent, entry.path, Act.REMOVE, subject))
        if (file is None or file.kind is FileClass.DERIVED) and self._discards.remove(entry, thread, apply):
            return None
        if file and agent and file.version.digest != ABSENT:
            basis = invariants.basis_of(agent, subject, self._judge.facts, time.time(), removes=True)
            change = Change(file, NOTHING, Cause.REMOVE, before=entry.data, basis=basis)
            return self._committer.commit(agent, [change], apply)
        return apply()

    def remove_folder(self, entry: Entry, thread: int) -> None:
        self._path_checks.of_name(thread, entry.path + b"/", Act.REMOVE)
        acquired = self._replication.acquire_name(thread, entry.path + b"/", Act.REMOVE)
        remove = functools.partial(self._backing.remove_folder, entry.path)
        apply = functools.partial(self._entries.remove, entry, remove)
        if not self._discards.remove_folder(entry.path, thread, apply):
            self._metadata.change_folder(entry.path, thread, apply)
        acquired.confirm()

    def _in_folder(self, entry: Entry, make: Callable[[int], None]) -> None:
        self._backing.in_folder(entry.path, lambda fd, _: make(fd))
        self._classes.changed(entry.path)
