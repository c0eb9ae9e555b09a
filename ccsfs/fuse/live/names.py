"""Requests that look up, make, remove or move a name."""

import os
import stat

from pyfuse3 import EntryAttributes, RequestContext

from ccsfs.base.linux.syscalls import RENAME_EXCHANGE, RENAME_NOREPLACE
from ccsfs.engine.folders import change_folder
from ccsfs.engine.names import Place
from ccsfs.fuse.live.base import CONTROL_NAME, Base
from ccsfs.workspace.nodes import ROOT_ID, Folder, Node
from coordinator.rules.agents import Agent
from coordinator.rules.model import Act, File


class NameRequests(Base):
    def lookup(self, parent_id: int, name: bytes, context: RequestContext) -> EntryAttributes:
        if parent_id == ROOT_ID and name == CONTROL_NAME:
            return self._control_entry()
        folder = self._nodes.folder(parent_id)
        if self._barrier.hidden:
            self._barrier.wait_to_see(folder.path_of(name))
        self._watcher.cover(folder)
        if context.pid == self._notifier and (entry := self._synthetic_replies.before(folder, name)):
            return entry
        status = self._backing.probe(folder.path_of(name))
        if status:
            return self._entries.found(folder, name, status)
        entry = self._entries.missing(folder, name)
        if self._synthetic_replies.nudge_of(folder, name):
            entry.entry_timeout = 0  # The courier is about to remove it, for which the kernel has to ask again.
        elif self._settings.current.checked and self._guard.checks.covers(folder.path_of(name)):
            entry.entry_timeout = 0  # A refused rename may put it back, under a lock that keeps any notice out.
        return entry

    def forget(self, node_id: int, lookups: int) -> None:
        self._nodes.forget(self._nodes.by_id[node_id], lookups)
        self._kept.tidy()

    def _check_claims(self, path: bytes, act: Act, context: RequestContext) -> None:
        if self._claims.active:
            self._claims.check_path(context.pid, path, act)

    def _made(self, place: Place, context: RequestContext) -> EntryAttributes:
        def describe(fd: int) -> os.stat_result:
            self._give_to_creator(fd, place.folder, context)
            return os.fstat(fd)

        self._announce((place.folder, place.name))
        return self._entries.found(place.folder, place.name, self._backing.using(place.path, describe))

    def mkdir(self, parent_id: int, name: bytes, mode: int, context: RequestContext) -> EntryAttributes:
        place = self._place(parent_id, name)
        if context.pid == self._notifier:
            return self._synthetic_replies.make(place)
        self._check_scope(context, place.path + b"/", Act.CREATE)
        self._check_claims(place.path + b"/", Act.CREATE, context)

        def make() -> None:
            self._backing.in_folder(place.path, lambda fd, _: os.mkdir(name, stat.S_IMODE(mode), dir_fd=fd))
            self._guard.classes.changed(place.path)

        change_folder(self._guard, place.path, context.pid, make)
        return self._made(place, context)

    def mknod(self, parent_id: int, name: bytes, mode: int, device: int, context: RequestContext) -> EntryAttributes:
        place = self._place(parent_id, name)
        if context.pid == self._notifier:
            return self._synthetic_replies.make(place)
        self._check_scope(context, place.path, Act.CREATE)
        self._guard.checks.check_special(context.pid, place.path, mode)
        self._check_claims(place.path, Act.CREATE, context)
        self._backing.in_folder(place.path, lambda fd, _: os.mknod(name, mode, device, dir_fd=fd))
        entry = self._made(place, context)
        self._guard.observer.note_own_change(entry.st_ino)
        return entry

    def symlink(self, parent_id: int, name: bytes, target: bytes, context: RequestContext) -> EntryAttributes:
        place = self._place(parent_id, name)
        if context.pid == self._notifier:
            return self._synthetic_replies.make(place)
        self._check_scope(context, place.path, Act.CREATE)
        self._guard.checks.check_special(context.pid, place.path, stat.S_IFLNK)
        self._check_claims(place.path, Act.CREATE, context)
        if self._claims.active:
            self._claims.check_symlink(context.pid, place.path)
        self._names.symlink(place, target, context.pid)
        return self._made(place, context)

    def link(self, node_id: int, parent_id: int, name: bytes, context: RequestContext) -> EntryAttributes:
        node, place = self._nodes.by_id[node_id], self._place(parent_id, name)
        self._links.verify(node)
        self._check_scope(context, node, Act.OVERWRITE)  # The new name would be a way to write to it.
        self._check_scope(context, place.path, Act.CREATE)
        if self._settings.current.checked:
            for source in node.paths()[:1]:
                self._guard.checks.check_arrival(context.pid, source, place.path)
        self._check_claims(place.path, Act.CREATE, context)
        self._will_change(node, only_names=True)
        self._names.link(node, place, context.pid)
        self._claims.forget_links()
        self._announce((place.folder, name))
        return self._entries.found(place.folder, name, self._nodes.status(node))

    def unlink(self, parent_id: int, name: bytes, context: RequestContext) -> None:
        place = self._place(parent_id, name)
        if context.pid == self._notifier:
            return self._synthetic_replies.remove(place)
        self._check_claims(place.path, Act.REMOVE, context)
        self._links.verify(place.node)
        self._check_scope(context, place.path, Act.REMOVE)
        self._names.unlink(place, context.pid)
        self._announce((place.folder, name))

    def rmdir(self, parent_id: int, name: bytes, context: RequestContext) -> None:
        place = self._place(parent_id, name)
        if context.pid == self._notifier:
            return self._synthetic_replies.remove(place)
        self._check_scope(context, place.path + b"/", Act.REMOVE)
        self._check_claims(place.path + b"/", Act.REMOVE, context)
        change_folder(self._guard, place.path, context.pid, lambda: self._names.remove_folder(place))
        self._announce((place.folder, name))

    def rename(
        self, parent_id: int, name: bytes, new_parent_id: int, new_name: bytes, flags: int, context: RequestContext
    ) -> None:
        source, target = self._place(parent_id, name), self._place(new_parent_id, new_name)
        self._links.verify(source.node)
        self._links.verify(target.node)
        exchange, settings = bool(flags & RENAME_EXCHANGE), self._settings.current
        moves = [(source, target), (target, source)][: 1 + exchange]
        if settings.scopes:
            self._guard.scopes.check_rename(context.pid, source.path, target.path, exchange)
        if settings.checked and not (flags & RENAME_NOREPLACE and self._backing.probe(target.path)):
            for old, new in moves:
                self._guard.checks.check_arrival(context.pid, old.path, new.path)
        if self._claims.active:
            self._claims.check_rename(context.pid, source.path, target.path, bool(flags & RENAME_EXCHANGE))
        agent, arriving = self._open_under_schema(moves, context) if settings.checked else (None, [])
        self._names.rename(source, target, flags, context.pid)
        if agent:
            for node, file in arriving:
                self._handles.adopt(node, agent, file)
        self._announce((source.folder, name))
        self._announce((target.folder, new_name))

    def _open_under_schema(
        self, moves: list[tuple[Place, Place]], context: RequestContext
    ) -> tuple[Agent | None, list[tuple[Node, File]]]:
        """The mover, and the files open for writing that will come under a schema with their folder."""
        guard = self._guard
        arriving = [
            (node, file)
            for old, new in moves
            if isinstance(old.node, Folder)
            for node in {handle.node for handle in self._open.values() if handle.writes}
            for path in node.paths()
            if path.startswith(old.path + b"/") and guard.checks.covers(moved := new.path + path[len(old.path) :])
            if (file := guard.file(moved))
        ]
        return guard.processes.agent(context.pid) if arriving else None, arriving
