"""A rename: the move of a file or a folder, an exchange, or the last step of a save."""

import os
import stat
import time
from collections.abc import Callable

from msgspec import Struct

from ccsfs.base.linux.syscalls import RENAME_EXCHANGE, RENAME_NOREPLACE
from ccsfs.engine.check import Judge
from ccsfs.engine.commit import Committer
from ccsfs.engine.discards import Discards
from ccsfs.engine.entries import Entries, Entry
from ccsfs.engine.metadata import mode_changes
from ccsfs.engine.open_files import OpenFiles
from ccsfs.engine.path_checks import PathChecks
from ccsfs.engine.replication import Replication
from ccsfs.engine.retry_queue import RetryQueue
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.barrier import Barrier
from ccsfs.workspace.classes import Classifier
from ccsfs.workspace.content import content_of
from ccsfs.workspace.foreign_edits import Inspector
from ccsfs.workspace.kernel.cache import KernelCache
from ccsfs.workspace.nodes import Nodes
from ccsfs.workspace.overwrite import overwrite
from ccsfs.workspace.processes import Processes
from coordinator.rules import staleness
from coordinator.rules.agents import Agent
from coordinator.rules.grants import Step
from coordinator.rules.model import ABSENT, NOTHING, Act, Cause, FileClass
from coordinator.rules.proposal import Basis, Proposal, Verdict
from coordinator.state import invariants
from coordinator.state.coordinator import Coordinator
from coordinator.state.journal import Change
from coordinator.store.interface import StoreError

_EXCHANGE_DETOUR = b"/exchange"  # No real path begins with a slash.

_Move = tuple[Entry, Entry]


class Renames(Struct, eq=False):
    _coordinator: Coordinator
    _backing: Backing
    _nodes: Nodes
    _kernel: KernelCache
    _barrier: Barrier
    _classes: Classifier
    _processes: Processes
    _inspector: Inspector
    _judge: Judge
    _path_checks: PathChecks
    _committer: Committer
    _entries: Entries
    _discards: Discards
    _open_files: OpenFiles
    _retry_queue: RetryQueue
    _replication: Replication

    def rename(self, source: Entry, target: Entry, flags: int, thread: int) -> None:
        exchange = bool(flags & RENAME_EXCHANGE)
        source.status, target.status = self._backing.probe(source.path), self._backing.probe(target.path)

        def apply() -> None:
            with self._entries.restamping(source.node), self._entries.restamping(target.node):
                self._move(source, target, flags)

        if source.status is None or (target.status is None if exchange else target.status and flags & RENAME_NOREPLACE):
            return apply()  # It fails, and the disk knows with which error.
        if target.status and os.path.samestat(source.status, target.status):
            return None
        moves = [(source, target), (target, source)] if exchange else [(source, target)]
        for old, new in moves:
            self._path_checks.of_move(thread, old.path, new.path, old.status or source.status)
        acquired = self._replication.acquire_move(thread, source.path, target.path, exchange)
        files = [(old, new) for old, new in moves if not old.is_folder()]
        if files and (exchange or not target.is_folder()):
            source.file, target.file = self._inspector.file(source.path), self._inspector.file(target.path)
            if not exchange:
                self._discards.before_replacement(target)
        folders = [(old.path, new.path) for old, new in moves if old.is_folder()]
        for old_path, new_path in folders:
            self._barrier.wait_for_folder(old_path)
            self._barrier.wait_for_folder(new_path)
        adopted = [one for paths in folders for one in self._open_files.before_folder_move(*paths)]
        if all(self._classes.untouched_folder(path) for move in folders for path in move):
            folders = []
        agent = self._processes.agent(thread) if folders or adopted or source.file or target.file else None
        if agent and (source.file or target.file):
            self._move_files(agent, files, flags, apply)
        else:
            apply()
        if agent and folders:
            self._record_folder_moves(agent, folders, lambda: self._move(target, source, flags & RENAME_EXCHANGE))
        for node, file in adopted:
            if agent:
                self._open_files.adopt(node, agent, file)
        return acquired.confirm()

    def _move_files(self, agent: Agent, moves: list[_Move], flags: int, apply: Callable[[], None]) -> None:
        source, target = moves[0]
        is_tracked = source.file is not None
        self._entries.examine(agent, source, Act.MOVE, Step.CHANGE)
        self._entries.examine(agent, target, Act.OVERWRITE, Step.UNLINK)
        changes = []
        for old, new in moves:
            assert old.file and old.subject and new.file and new.subject
            self._judge.check(Proposal(agent, old.path, Act.MOVE, old.subject))
            arriving, present = old.file.version, new.file.version
            differs = arriving.digest != present.digest or stat.S_IFMT(arriving.mode) != stat.S_IFMT(present.mode)
            proposal = Proposal(agent, new.path, Act.CREATE if flags & RENAME_NOREPLACE else Act.OVERWRITE, new.subject)
            # Equal bytes are no excuse for a stale view: two workers that both add one to a counter agree.
            if not differs and staleness.has_seen(agent, new.subject, time.time()):
                proposal.basis = Basis.NOT_NEEDED
            elif present.digest in arriving.sources and staleness.has_seen(agent, new.subject, time.time()):
                proposal.basis = Basis.MADE_FROM_IT
            proposal.may_merge = not flags & RENAME_EXCHANGE and _may_be_rewritten(old)
            verdict = self._entries.check_arrival(proposal, old, new.subject)
            if verdict.merge:
                return self._merge(proposal, verdict, (old, new), _departure(old, new) * is_tracked, apply)
            if differs:
                changes.append(self._entries.arrival(agent, old, new.file, new.data))
                if new.for_trash:
                    changes[-1].cause, changes[-1].other_path = Cause.DISCARD, None
                basis = invariants.basis_of(agent, new.subject, self._judge.facts, time.time())
                changes[-1].basis = invariants.without_glance(basis) if proposal.basis is Basis.MADE_FROM_IT else basis
            else:
                changes += mode_changes(new.file, arriving.mode, new.data)
        self._committer.commit(agent, changes + _departure(source, target) * (is_tracked and len(moves) == 1), apply)
        for old, new in moves:
            self._after_move(agent, old, new)
        return None

    def _merge(
        self, proposal: Proposal, verdict: Verdict, move: _Move, departure: list[Change], rename: Callable[[], None]
    ) -> None:
        """The merged bytes go into the new file just before it takes the name."""
        (source, target), draft, bases = move, proposal.data or b"", verdict.bases
        assert bases and target.file and verdict.merge and verdict.merge.data is not None
        merged, file = verdict.merge.data, target.file

        def fill_and_rename(fd: int) -> None:
            self._backing.will_change(fd)
            overwrite(fd, merged, draft, len(draft))
            try:
                rename()
            except OSError:
                overwrite(fd, draft, merged, len(merged))
                raise

        content = content_of(merged, proposal.mode or 0)
        change = Change(file, content, Cause.MERGE, False, bases.version.authors, source.path, before=target.data)
        self._committer.commit(
            proposal.agent, [change, *departure], lambda: self._backing.using(source.path, fill_and_rename, os.O_RDWR)
        )
        self._after_move(proposal.agent, source, target)
        self._judge.note_merge(proposal, bases, [file])
        if node := source.node:
            node.edits += 1
            self._kernel.drop_content(node)
            for handle in node.handles:
                if handle.save:  # Its offsets no longer fit.
                    handle.save.replaced = file

    def _after_move(self, agent: Agent, source: Entry, target: Entry) -> None:
        file, views = target.file, self._coordinator.views
        assert file and source.file
        if status := self._backing.probe(target.path):
            self._inspector.keep_version(file, status)
        if source.node and file.kind is not FileClass.UNTOUCHED:
            self._open_files.adopt(source.node, agent, file)
        if file.kind is not FileClass.GUARDED:
            return
        self._retry_queue.ended(agent, file)
        if file.version.other_path != source.path and not staleness.has_seen(agent, file, time.time()):
            views.wrote(agent, file, file.version, time.time())  # The same bytes as before: no new version.
        if target.status and source.file.version.digest == ABSENT and list(source.file.views) == [agent]:
            views.drop(agent, source.file)  # A temporary file's name is never used again.
        if target.node and not target.node.paths():
            for handle in target.node.handles:
                if handle.save and handle.grant and handle.grant.binds(agent):
                    handle.save.replaced = file

    def _record_folder_moves(self, agent: Agent, moves: list[tuple[bytes, bytes]], undo: Callable[[], None]) -> None:
        """Moving a folder destroys nothing, so the disk goes first and has the last word on whether it can be done."""
        if len(moves) == 2:
            (one, other), _ = moves
            moves = [(one, _EXCHANGE_DETOUR), (other, one), (_EXCHANGE_DETOUR, other)]
        try:
            self._coordinator.move_folders(agent, moves, time.time())
        except StoreError:
            undo()
            raise

    def _move(self, source: Entry, target: Entry, flags: int) -> None:
        nodes = self._nodes

        def rename() -> None:
            self._backing.rename(source.path, target.path, flags)

        if flags & RENAME_EXCHANGE:
            rename()
        else:
            self._entries.remove(target, rename)
            if target.node:
                target.node.was_replaced = True
        moved, exchanged = nodes.unlink(source.folder, source.name), nodes.unlink(target.folder, target.name)
        for node, entry in (moved, target), (exchanged, source):
            if node:
                nodes.link(node, entry.folder, entry.name)
                self._inspector.note_own_change(node.id)
            self._classes.changed(entry.path)


def _departure(source: Entry, target: Entry) -> list[Change]:
    if source.file is None or source.file.version.digest == ABSENT:
        return []
    return [Change(source.file, NOTHING, Cause.MOVE, other_path=target.path, before=source.data)]


def _may_be_rewritten(entry: Entry) -> bool:
    status = entry.status
    is_plain = status is not None and stat.S_ISREG(status.st_mode) and status.st_nlink == 1
    return bool(is_plain and entry.data and status and status.st_mode & stat.S_IWUSR)
