"""Changes to what a name leads to: removing, renaming, linking."""

import contextlib
import errno
import os
import stat
import time
from collections.abc import Callable
from dataclasses import dataclass

from ccsfs.base.linux.syscalls import RENAME_EXCHANGE, RENAME_NOREPLACE
from ccsfs.engine.core import Guard
from ccsfs.engine.discards import Discards
from ccsfs.engine.links import restamping
from ccsfs.engine.merging_rename import MergingRename
from ccsfs.engine.metadata import mode_changes
from ccsfs.engine.open_files import OpenFiles
from ccsfs.engine.refusals import Draft
from ccsfs.engine.suspicion import Suspicion
from ccsfs.workspace.backing import descriptor_path, write_all
from ccsfs.workspace.foreign_edits import Care, content_of
from ccsfs.workspace.nodes import Folder, Node
from coordinator.rules import staleness
from coordinator.rules.agents import Agent
from coordinator.rules.grants import Step, Use
from coordinator.rules.model import ABSENT, NOTHING, Act, Cause, Extent, File, FileClass, Reason
from coordinator.state import invariants, trails
from coordinator.state.journal import Change
from coordinator.store.interface import StoreError

_EXCHANGE_DETOUR = b"/exchange"  # No real path begins with a slash.
_NOTHING_TO_DO = contextlib.nullcontext()


@dataclass(slots=True)
class Place:
    """A name, and what is there."""

    folder: Folder
    name: bytes
    path: bytes
    node: Node | None
    file: File | None = None
    subject: File | None = None  # The hard link by which the agent is judged.
    status: os.stat_result | None = None
    data: bytes | None = None

    @classmethod
    def at(cls, folder: Folder, name: bytes) -> "Place":
        return cls(folder, name, folder.path_of(name), folder.children.get(name))

    def is_folder(self) -> bool:
        return self.status is not None and stat.S_ISDIR(self.status.st_mode)


class Names:
    def __init__(self, guard: Guard, handles: OpenFiles) -> None:
        self._guard = guard
        self._handles = handles
        self._discards = Discards(guard)

    def unlink(self, place: Place, thread: int) -> None:
        guard = self._guard
        file = place.file = guard.file(place.path)
        agent = guard.processes.agent(thread) if file else None

        def apply() -> None:
            with self._restamping(place.node):
                self._ending(place, lambda: guard.backing.unlink(place.path))

        if file and agent:
            self._examine(agent, place, Act.REMOVE, Step.UNLINK)
            if file.version.digest != ABSENT:
                guard.check(agent, place.subject or file, Act.REMOVE)
        if (file is None or file.kind is FileClass.DERIVED) and self._discards.remove(place.path, thread, apply):
            return None
        if file and agent and file.version.digest != ABSENT:
            basis = invariants.basis_of(agent, place.subject or file, time.time())
            change = Change(file, NOTHING, Cause.REMOVE, before=place.data, basis=basis)
            return guard.committer.commit(agent, [change], apply)
        return apply()

    def remove_folder(self, place: Place) -> None:
        backing = self._guard.backing
        self._ending(place, lambda: backing.in_folder(place.path, lambda fd, name: os.rmdir(name, dir_fd=fd)))

    def symlink(self, place: Place, target: bytes, thread: int) -> None:
        guard = self._guard
        file = guard.file(place.path)
        agent = guard.processes.agent(thread) if file else None

        def make() -> None:
            guard.backing.in_folder(place.path, lambda fd, name: os.symlink(target, name, dir_fd=fd))

        if file and agent and guard.observer.look_at_path(file, Care.NEVER)[0] is None:
            guard.committer.commit(agent, [Change(file, content_of(target, stat.S_IFLNK | 0o777), Cause.WRITE)], make)
        else:
            make()
        guard.classes.changed(place.path)

    def link(self, node: Node, place: Place, thread: int) -> None:
        guard = self._guard
        sources = guard.files(node)
        file = guard.file(place.path)
        agent = guard.processes.agent(thread) if file else None

        def make() -> None:
            def link(fd: int, folder_fd: int, name: bytes) -> None:
                os.link(descriptor_path(fd).encode(), name, dst_dir_fd=folder_fd, follow_symlinks=True)

            guard.nodes.using(node, lambda fd: guard.backing.in_folder(place.path, lambda to, name: link(fd, to, name)))

        paths = node.paths()
        if node.staged:
            node.staged.give_way()
        if file and agent and paths and guard.observer.look_at_path(file, Care.NEVER)[0] is None:
            source = Place(place.folder, b"", sources[0].path if sources else paths[0], node)
            source.file = source.subject = sources[0] if sources else None
            self._look(source)
            changes = [self._arrival(agent, source, file)] if source.file and source.file.version.digest else []
            guard.committer.commit(agent, changes, make)
        else:
            for source_file in sources:
                guard.observer.look_at_path(source_file, Care.NEVER)
            make()
        status = guard.nodes.status(node)
        for linked in [*sources, file] if file else sources:
            if linked.version.digest != ABSENT:
                guard.observer.holds(linked, status)
        if file and agent:
            self._handles.adopt(node, agent, file)
        guard.observer.note_own_change(status.st_ino)
        guard.classes.changed(place.path)

    def rename(self, source: Place, target: Place, flags: int, thread: int) -> None:
        guard, exchange = self._guard, bool(flags & RENAME_EXCHANGE)
        source.status, target.status = guard.backing.probe(source.path), guard.backing.probe(target.path)

        def apply() -> None:
            with self._restamping(source.node), self._restamping(target.node):
                self._move(source, target, flags)

        if source.status is None or (target.status is None if exchange else target.status and flags & RENAME_NOREPLACE):
            return apply()  # It fails, and the disk knows with which error.
        if target.status and os.path.samestat(source.status, target.status):
            return None
        moves = [(source, target), (target, source)] if exchange else [(source, target)]
        folders = [(old.path, new.path) for old, new in moves if old.is_folder()]
        for old_path, new_path in folders:
            guard.barrier.wait_for_folder(old_path)
            guard.barrier.wait_for_folder(new_path)
        files = [(old, new) for old, new in moves if not old.is_folder()]
        if files and (exchange or not target.is_folder()):
            source.file, target.file = guard.file(source.path), guard.file(target.path)
        for old_path, new_path in folders:
            if guard.staged and guard.classes.untouched_folder(new_path):
                self._end_stages_in(old_path)
        if all(guard.classes.untouched_folder(path) for move in folders for path in move):
            folders = []
        agent = guard.processes.agent(thread) if folders or source.file or target.file else None
        if agent is None:
            return apply()
        changes, merging = self._plan(agent, files, flags) if source.file or target.file else ([], None)
        guard.committer.commit(agent, changes, (lambda: merging.apply(apply)) if merging else apply)
        for old, new in files:
            self._after_move(agent, old, new)
        if merging:
            merging.landed()
        if folders:
            self._record_folder_moves(agent, folders, lambda: self._move(target, source, flags & RENAME_EXCHANGE))
        return None

    def _end_stages_in(self, folder: bytes) -> None:
        """A stage is committed by path, and the guard follows nothing that happens in an untouched folder."""
        for save in list(self._guard.staged):
            if any(file.path.startswith(folder + b"/") for file in save.files):
                save.give_way()

    def _plan(
        self, agent: Agent, moves: list[tuple[Place, Place]], flags: int
    ) -> tuple[list[Change], MergingRename | None]:
        """Checks the moves of files, and returns them as changes."""
        guard = self._guard
        source, target = moves[0]
        tracked_source = source.file is not None
        self._examine(agent, source, Act.MOVE, Step.CHANGE)
        self._examine(agent, target, Act.OVERWRITE, Step.UNLINK)
        changes, merging = [], None
        for old, new in moves:
            assert old.file and old.subject and new.file and new.subject
            if old.file.version.digest != ABSENT:
                guard.check(agent, old.subject, Act.MOVE)
            if not flags & RENAME_EXCHANGE and (merging := MergingRename.of(guard, agent, old, new)):
                if merging.outcome.data is None:
                    self._put_back(agent, new, merging.merger.sides)
                    raise merging.refusal()
                changes.append(merging.change)
                continue
            arriving, present = old.file.version, new.file.version
            differs = arriving.digest != present.digest or stat.S_IFMT(arriving.mode) != stat.S_IFMT(present.mode)
            # Equal bytes are no excuse for a stale view: two workers that both add one to a counter agree.
            if differs or not staleness.has_seen(agent, new.subject, time.time()):
                act = Act.CREATE if flags & RENAME_NOREPLACE else Act.OVERWRITE
                guard.check(agent, new.subject, act, draft=Draft(old.data, Extent.WHOLE, mode=arriving.mode))
            if differs:
                self._check_old_buffer(agent, old, new)
                changes.append(self._arrival(agent, old, new.file, new.data))
                changes[-1].basis = invariants.basis_of(agent, new.subject, time.time())
            else:
                changes += mode_changes(new.file, arriving.mode, new.data)
        if len(moves) == 1 and tracked_source and source.file and source.file.version.digest != ABSENT:
            changes.append(Change(source.file, NOTHING, Cause.MOVE, other_path=target.path, before=source.data))
        return changes, merging

    def _arrival(self, agent: Agent, source: Place, file: File, before: bytes | None = None) -> Change:
        """The authorship moves with the content, and the agent has seen it unless it is another's work, unread."""
        assert source.file and source.subject
        version, now = source.file.version, time.time()
        seen = staleness.has_seen(agent, source.subject, now) or not staleness.is_anothers_work(agent, version, now)
        is_move = file.version.digest == ABSENT and source.file.kind is FileClass.GUARDED
        data = None if version.kept or version.product or file.kind is not FileClass.GUARDED else source.data
        cause = Cause.MOVE if is_move else Cause.WRITE
        change = Change(file, version.content(data), cause, seen, version.authors, source.path, before=before)
        if is_move and (version.number > 1 or version.cause is Cause.FOUND):  # Else it may be a temporary file.
            change.follows = version.number
        # An agent that renames what it has written is finishing a save, which is made of what that was made of.
        is_save = version.label == agent.label and version.cause is Cause.WRITE and not change.follows
        if is_move and any(
            (str(one.spec), one.reason) != (str(agent.spec), agent.reason) for one in version.authors[-1:]
        ):
            is_save = False  # Its spec and its reason would drop out of the lineage.
        if is_save and version.inputs:
            change.inputs = version.inputs
        elif source.file.kind is FileClass.GUARDED or not is_save:
            change.inputs = trails.moved_from(source.file, now)
        return change

    def _check_old_buffer(self, agent: Agent, source: Place, target: Place) -> None:
        guard, file = self._guard, target.subject
        suspicion = Suspicion.of(agent, file, guard.coordinator) if file and source.data else None
        if not (file and source.data and suspicion and suspicion.is_confirmed_by(source.data)):
            return
        if guard.overrules(agent, file, suspicion.version, Reason.OLD_BUFFER):
            return
        self._put_back(agent, target, suspicion)
        assert source.file
        draft = Draft(source.data, Extent.WHOLE, suspicion.older_digests, mode=source.file.version.mode)
        raise guard.refusals.refuse(
            agent, file, Act.OVERWRITE, Reason.OLD_BUFFER, errno.EAGAIN, draft=draft, against=suspicion.version
        )

    def _put_back(self, agent: Agent, target: Place, suspicion: Suspicion) -> None:
        if target.status is None and (file := target.subject):
            self._guard.put_back(agent, [file], suspicion, lambda: self._write_new(file.path, suspicion))

    def _write_new(self, path: bytes, suspicion: Suspicion) -> None:
        fd = self._guard.backing.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, stat.S_IMODE(suspicion.version.mode))
        try:
            write_all(fd, suspicion.present, 0)
        finally:
            os.close(fd)

    def _after_move(self, agent: Agent, source: Place, target: Place) -> None:
        guard, file = self._guard, target.file
        if file is None or source.file is None:
            return
        if status := guard.backing.probe(target.path):
            guard.observer.holds(file, status)
        if source.node and file.kind is not FileClass.UNTOUCHED:
            self._handles.adopt(source.node, agent, file)
        if file.kind is not FileClass.GUARDED:
            return
        guard.lanes.ended(agent, file)
        views = guard.coordinator.views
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
            self._guard.coordinator.move_folders(agent, moves, time.time())
        except StoreError:
            undo()
            raise

    def _examine(self, agent: Agent, place: Place, act: Act, step: Step) -> None:
        """Waits for the handles on a name's file, and looks at it."""
        guard, node = self._guard, place.node
        if place.file and node and (node.handles or node.queue):
            guard.take_turn(agent, node, place.file, Use.REWRITE, step, act, errno.EAGAIN)
        if node and node.staged:
            node.staged.give_way()
        self._look(place)
        if place.file and node and node.aliases:
            links = [place.file, *(file for file in guard.files(node) if file is not place.file)]
            for file in links[1:]:
                guard.observer.look_at_path(file, Care.IF_RECENT)
            place.subject = guard.subject(agent, links)

    def _look(self, place: Place) -> None:
        """An unguarded name gets a file of its own for the occasion, so that its content can be told."""
        place.subject = place.file = place.file or File(place.path, kind=FileClass.UNTOUCHED)
        place.status, place.data = self._guard.observer.look_at_path(place.file, Care.ALWAYS)

    def _move(self, source: Place, target: Place, flags: int) -> None:
        guard, nodes = self._guard, self._guard.nodes

        def rename() -> None:
            guard.backing.rename(source.path, target.path, flags)

        if flags & RENAME_EXCHANGE:
            rename()
        else:
            self._ending(target, rename)
            if target.node:
                target.node.was_replaced = True
        moved, exchanged = nodes.unlink(source.folder, source.name), nodes.unlink(target.folder, target.name)
        for node, place in (moved, target), (exchanged, source):
            if node:
                nodes.link(node, place.folder, place.name)
                guard.observer.note_own_change(node.id)
            guard.classes.changed(place.path)

    def _restamping(self, node: Node | None) -> contextlib.AbstractContextManager[None]:
        return restamping(self._guard, node) if node and node.aliases else _NOTHING_TO_DO

    def _ending(self, place: Place, remove: Callable[[], None]) -> None:
        """Takes a name away. The kernel may still ask about its inode, so that is held until it is forgotten."""
        guard, node = self._guard, place.folder.children.get(place.name)
        pin = None
        if node and not node.aliases:
            try:
                pin = guard.nodes.open(node, os.O_PATH)[0]
            except OSError as problem:
                if problem.errno != errno.ESTALE:
                    raise
        try:
            remove()
        except OSError:
            if pin is not None:
                os.close(pin)
            raise
        guard.nodes.unlink(place.folder, place.name)
        if node and pin is not None:
            node.pin = pin
            if place.file and place.file.kind is FileClass.GUARDED:
                node.last_version = place.file, place.file.version
        elif node:
            guard.observer.note_own_change(node.id)
        guard.classes.changed(place.path)
