"""Requests that change a file's content or mode."""

import errno
import functools
import os
from collections.abc import Callable
from typing import cast

import trio
from pyfuse3 import EntryAttributes, FileInfo, RequestContext, SetattrFields

from ccsfs.base import retry
from ccsfs.cluster.locks import Lock
from ccsfs.cluster.tree.base import Base, Wish
from ccsfs.engine.commit_points import is_held_elsewhere, is_last_flush
from ccsfs.engine.refusals import Draft, Refused
from ccsfs.engine.save import Save
from ccsfs.fuse.synthetic_replies import NO_HANDLE
from ccsfs.workspace import grant_queue
from ccsfs.workspace.handles import Handle, OpenSave
from ccsfs.workspace.nodes import Folder, gone
from coordinator import tuning
from coordinator.rules.grants import Use
from coordinator.rules.model import KEPT_BYTES, Act
from coordinator.store.postgres.footprints import Footprint

_ACCESS_LIST = b"system.posix_acl_access"
_BRIEF_SECONDS = 0.03


class FileRequests(Base):
    def _opening(self, paths: list[bytes], flags: int, context: RequestContext) -> Lock | None:
        if not paths:
            return None
        act = Act.APPEND if flags & (os.O_APPEND | os.O_TRUNC) == os.O_APPEND else Act.OVERWRITE
        return self._hold(Wish(paths, self._agent(context.pid), act, locks_file=False), opens=True)

    def _opened(self, info: FileInfo, flags: int, hold: Lock | None) -> None:
        if flags & (os.O_ACCMODE | os.O_APPEND) == os.O_WRONLY | os.O_APPEND and self._open[info.fh].grant:
            info.direct_io = True  # Else its write would lock the file's last page while it waits for the database.
        if hold:
            self._writers.attach(self._open[info.fh], hold)
            self._hosts.start_ticking()

    def open(self, node_id: int, flags: int, context: RequestContext) -> FileInfo:
        node = self._nodes.by_id[node_id]
        if node.parent is None and node.pin is None and context.pid != self._notifier:
            raise gone()  # Another host's commit has taken its name since the lookup, and it would give no view.
        is_outage = self._hosts.holds.outage and flags & os.O_ACCMODE == os.O_WRONLY
        if not flags & (os.O_ACCMODE | os.O_TRUNC) or context.pid == self._notifier:
            return super().open(node_id, flags, context)
        paths = self._shared(node) if flags & os.O_TRUNC or is_outage else []
        hold = self._opening(paths, flags, context)
        self._opened(info := super().open(node_id, flags, context), flags, hold)
        return info

    def create(
        self, parent_id: int, name: bytes, mode: int, flags: int, context: RequestContext
    ) -> tuple[FileInfo, EntryAttributes]:
        path = self._entry(parent_id, name).path
        is_temporary = self._sharing.is_temporary(path, mode, flags)
        # Another host's file may have arrived while this call waited for it.
        is_new = not is_temporary and self._sharing.shares(path) and self._backing.probe(path) is None
        hold = self._opening([path] if is_new else [], flags, context)
        info, entry = super().create(parent_id, name, mode, flags, context)
        self._opened(info, flags, hold)
        if is_temporary:
            self._hosts.survey.hold_back(path)
        return info, entry

    def _before_change(self, handle: Handle, end: int, data: bytes | None) -> None:
        """Before a write, a truncation (no data), or the commit of a stage."""
        save = handle.save
        if save is None or save.is_refused():
            return
        self._writers.check(handle)
        is_held = self._writers.holds_for(handle)
        if (is_held and end <= KEPT_BYTES) or not (paths := self._shared(handle.node)):
            return

        def draft() -> Draft:
            return Draft(bytes(save.stage.data), save.stage.extent()) if save.stage else Draft(data)

        act = Act.APPEND if handle.appends else Act.OVERWRITE
        wish, sharing = Wish(paths, save.agent, act, draft), self._sharing
        try:
            # A linker's output or a database may have been shared while it was empty.
            if end > KEPT_BYTES and not sharing.stays_for_content(paths[0], sharing.head(paths[0]), False):
                self._check_size(wish, end)
            if not is_held:
                self._writers.attach(handle, self._hold(wish, opens=True))
                self._hosts.start_ticking()
        except Refused as refused:
            if not handle.appends or save.stage:
                save.abandon(refused.errno or errno.EIO)
            raise

    def write(self, number: int, offset: int, data: bytes) -> int:
        handle, call = self._open[number], retry.Call.current
        if call and "size" in call.answers:  # Whether this is an append is told by the size that the kernel had.
            handle.node.size = call.answers["size"]
        size = handle.node.size
        try:
            self._before_change(handle, offset + len(data), data)
        except retry.Retry as first:
            wait = first.wait

            async def remember_and_wait(call: retry.Call) -> None:
                call.answers["size"] = size
                await wait(call)

            raise retry.Retry(remember_and_wait) from None
        written = super().write(number, offset, data)
        if handle.appends and (call or len(handle.node.handles) > 1):  # The kernel's idea of the end may be old.
            self._hosts.mirror.refresh_soon(handle.node)
        return written

    def _committing(self, number: int, commit: Callable[[], None]) -> None:
        handle = self._open.get(number)
        if handle is None or handle.save is None:
            return commit()
        if handle.save.stage:
            self._before_change(handle, 0, b"")
        commit()
        if self._writers.holds_for(handle) and self._ends_without_a_write(handle, handle.save):
            handle.save.sync()
        if handle in self._writers.all:
            retry.after_success(functools.partial(self._await_own, handle))
        return None

    def _ends_without_a_write(self, handle: Handle, save: OpenSave) -> bool:
        """On one host, a file that was only created or emptied is committed once its caller has long gone on."""
        if save.stage and self._guard.saves.staged[cast(Save, save)]:
            return is_last_flush(save.agent, handle.node) and not is_held_elsewhere(handle.node)
        return self._writers.is_unsettled(handle) and is_last_flush(save.agent, handle.node)

    async def _await_own(self, handle: Handle) -> None:
        """A save of the bytes that the file holds makes no commit, but those bytes may be undecided."""
        if writer := self._writers.all.get(handle):
            if handle.save and handle.save.files and not handle.save.stage:
                others = self._hosts.outgoing.touching(Footprint.of(handle.node.paths()))
                writer.fates += [fate for fate in others if fate not in writer.fates]
            with trio.move_on_after(_BRIEF_SECONDS) as brief:
                await self._hosts.verdicts(writer.fates)
            if brief.cancelled_caught:
                await retry.run(lambda: self._step_aside(handle))
                await self._hosts.verdicts(writer.fates)
            self._writers.check(handle)

    def _step_aside(self, handle: Handle) -> None:
        """A save that is over, but for its verdict, must keep neither readers nor the next writer waiting."""
        grant, node = handle.grant, handle.node
        if grant and handle.save and not handle.save.is_under_way() and is_last_flush(grant.agent, node):
            grant.use, grant.since = Use.READ, grant.since - tuning.WAIT_SECONDS
            grant_queue.wake(node)

    def flush(self, number: int) -> None:
        self._committing(number, functools.partial(super().flush, number))

    def fsync(self, number: int, data_only: bool) -> None:
        self._committing(number, functools.partial(super().fsync, number, data_only))

    def release(self, number: int) -> None:
        handle = None if number == NO_HANDLE else self._open[number]
        try:
            super().release(number)
        finally:
            if handle and number not in self._open:
                self._writers.close(handle)

    def setattr(
        self, node_id: int, new: EntryAttributes, fields: SetattrFields, number: int | None, context: RequestContext
    ) -> EntryAttributes:
        node, paths = self._nodes.by_id[node_id], []
        if context.pid == self._notifier or not (fields.update_size or fields.update_mode):
            pass
        elif number is None and node.parent is None and retry.Call.current and not isinstance(node, Folder):
            raise gone()  # Another host's commit has replaced it while this call waited.
        elif fields.update_size and number is not None:
            self._before_change(self._open[number], new.st_size, None)
        elif (paths := self._shared(node)) and fields.update_size:
            self._check_size(Wish(paths, self._agent(context.pid), Act.OVERWRITE), new.st_size)
        change = functools.partial(super().setattr, node_id, new, fields, number, context)
        if paths and node.handles:  # A save takes the mode into its commit, but may turn out to need none.
            self._hosts.survey.notice(paths[0])
        return self._changing(paths, Act.OVERWRITE, context, change)

    def setxattr(self, node_id: int, name: bytes, value: bytes, context: RequestContext) -> None:
        """An access list sets the mode too, and `cp -a` sets it so."""
        paths = self._shared(self._nodes.by_id[node_id]) if name == _ACCESS_LIST else []
        set_it = functools.partial(super().setxattr, node_id, name, value, context)

        def change() -> None:
            set_it()
            for path in paths:
                self._hosts.survey.visit(path, agent=self._agent(context.pid))

        self._changing(paths, Act.OVERWRITE, context, change)
