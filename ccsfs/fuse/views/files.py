"""Requests about a private view's files."""

import os
import stat
from typing import Final

from pyfuse3 import EntryAttributes, FileInfo, RequestContext, SetattrFields

from ccsfs.base import retry
from ccsfs.base.pacing import Pacer
from ccsfs.features.transactions import reads
from ccsfs.features.transactions.overlay import Item
from ccsfs.fuse.views.base import Base, View
from coordinator.rules.model import Act
from coordinator.rules.transactions import Use

_QUICK_COPY_BYTES: Final = 4 << 20


class FileRequests(Base):
    def _numbered(self, view: View, item: Item, flags: int) -> FileInfo:
        number = next(self._numbers)
        self._open[number] = item.node_id, bool(flags & os.O_APPEND)
        return FileInfo(number, False, self._cache_seconds(view) > 0)

    def open(self, node_id: int, flags: int, context: RequestContext) -> FileInfo:
        with self._at(node_id, context) as (view, item):
            if flags & (os.O_ACCMODE | os.O_TRUNC):
                self._may_change(view, item, None, Act.APPEND if flags & os.O_APPEND else Act.OVERWRITE, context)
            if flags & os.O_TRUNC:
                view.overlay.truncate(item, 0)
            elif flags & os.O_ACCMODE != os.O_WRONLY:
                self._may_read(view, item, context)
                view.overlay.read(item, 0, 0)  # Only now is there a process to tell if it is lost.
                view.overlay.rely_on_content(item)
                if view.transaction and view.transaction.read_only and item.then and not item.scratch:
                    reads.in_snapshot(self._guard, view.transaction.cut, item.then, context.pid)
                elif view.transaction and item.then and (agent := self._guard.processes.agent(context.pid)):
                    view.transaction.note_read(agent, item.then.path)
                    if flags & os.O_ACCMODE:
                        view.transaction.note_write(agent, item.then.path)
            return self._numbered(view, item, flags)

    def create(
        self, parent_id: int, name: bytes, mode: int, flags: int, context: RequestContext
    ) -> tuple[FileInfo, EntryAttributes]:
        with self._at(parent_id, context) as (view, folder):
            self._may_change(view, folder, name, Act.CREATE, context)
            item = view.overlay.make(folder, name, stat.S_IFREG | stat.S_IMODE(mode), (context.uid, context.gid))
            entry = self._counted(view, item)
            return self._numbered(view, item, flags), entry

    def read(self, number: int, offset: int, size: int) -> bytes:
        with self._at(self._open[number][0]) as (view, item):
            return view.overlay.read(item, offset, size)

    def readlink(self, node_id: int, context: RequestContext) -> bytes:
        with self._at(node_id, context) as (view, item):
            self._may_read(view, item, context)
            view.overlay.rely_on(item.then, Use.READ)
            return view.overlay.read(item, 0, item.size)

    def write(self, number: int, offset: int, data: bytes) -> int:
        node_id, appends = self._open[number]
        with self._at(node_id) as (view, item):
            self._copy_up(view, item, item.size)
            view.overlay.write(item, None if appends and offset == item.size else offset, data)
        return len(data)

    def write_failed(self, number: int) -> None:
        self._guard.kernel.drop_pages(self._open[number][0])

    def _copy_up(self, view: View, item: Item, size: int) -> None:
        """The mount is served while a large file is copied."""

        async def copy() -> None:
            pacer, steps = Pacer(), view.overlay.copy_up(item, size)
            while True:
                with self._at(item.node_id):
                    if next(steps, True):
                        return
                await pacer.yield_if_due()

        if item.scratch is None and size > _QUICK_COPY_BYTES:
            retry.answer("copied", copy)

    def setattr(
        self, node_id: int, new: EntryAttributes, fields: SetattrFields, number: int | None, context: RequestContext
    ) -> EntryAttributes:
        with self._at(node_id, context) as (view, item):
            if fields.update_size or fields.update_mode or view.transaction is None:
                self._may_change(view, item, None, Act.OVERWRITE, context)
            if fields.update_size:
                self._copy_up(view, item, min(item.size, new.st_size))
                view.overlay.truncate(item, new.st_size)
            elif fields.update_mtime:
                item.mtime_ns, item.touched = new.st_mtime_ns, True
            if fields.update_mode:
                view.overlay.set_mode(item, new.st_mode)
            user, group = item.owner
            item.owner = new.st_uid if fields.update_uid else user, new.st_gid if fields.update_gid else group
            item.note_change()
            return self._attributes(view, item)

    def flush(self, number: int) -> None:
        pass

    def fsync(self, number: int, data_only: bool) -> None:
        """Nothing in a view outlives a crash."""

    fsyncdir = fsync

    def release(self, number: int) -> None:
        del self._open[number]
