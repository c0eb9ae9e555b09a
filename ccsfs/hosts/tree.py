"""The live tree of a shared workspace. A change takes EXCLUSIVE in the database first, and waits for its verdict last.

In between it is judged and made as on one host, which by then has caught up with the others.
"""

import errno
import functools
import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import trio
from pyfuse3 import EntryAttributes, FileInfo, RequestContext, SetattrFields

from ccsfs import later
from ccsfs.fuse.live import LiveTree
from ccsfs.fuse.pretence import NO_HANDLE
from ccsfs.guard import turns
from ccsfs.guard.core import Guard
from ccsfs.guard.handles import Handle
from ccsfs.guard.pauses import is_last_flush
from ccsfs.guard.refusals import Draft, Refused
from ccsfs.hosts.holds import Busy, CutOff, Hold, cut_off
from ccsfs.hosts.outgoing import TOO_BIG
from ccsfs.hosts.writers import error_for
from ccsfs.linux.syscalls import RENAME_EXCHANGE
from ccsfs.nodes import Folder, Node
from ccsfs.watcher import Watcher
from coordinator import grants
from coordinator.agents import Agent, Role
from coordinator.grants import Use
from coordinator.hosts.asks import Ask
from coordinator.hosts.footprints import Footprint
from coordinator.model import KEPT_BYTES, Act, Reason

if TYPE_CHECKING:
    from ccsfs.hosts.core import Hosts

T = TypeVar("T")

_BRIEF_SECONDS = 0.03


class _Wish(NamedTuple):
    paths: list[bytes]
    agent: Agent
    act: Act
    code: int = errno.EAGAIN  # For a refusal because another host holds one of the paths.
    draft: Callable[[], Draft | None] = lambda: None
    locks_file: bool = True  # The kernel lets nobody write to it meanwhile.


class SharedTree(LiveTree):
    def __init__(
        self, hosts: "Hosts", guard: Guard, watcher: Watcher, control_entry: Callable[[], EntryAttributes]
    ) -> None:
        super().__init__(guard, watcher, control_entry)
        self._hosts = hosts
        self._sharing = hosts.sharing
        self._writers = hosts.writers

    # Grants

    def _shared(self, node: Node) -> list[bytes]:
        return [path for path in node.paths() if self._sharing.shares_file(path)]

    def _agent(self, thread: int) -> Agent:
        return self._guard.processes.agent(thread) or self._guard.processes.stranger()

    def _hold(self, wish: _Wish, opens: bool = False) -> Hold:
        """Raises `Later` until the database has granted it. It lasts as long as the call, or a handle that takes it."""
        holds, footprint, call = self._hosts.holds, Footprint.of(wish.paths), later.Call.current
        found = call.answers.get(footprint) if call else None
        if isinstance(found, Busy):
            raise self._refuse(
                wish,
                Reason.BUSY,
                wish.code,
                holder=Agent("", Role.PROGRAM, found.blocker.agent.removesuffix(f"@{self._hosts.name}")),
            )
        if isinstance(found, Hold) and found in holds.all:
            return found
        if hold := self._writers.covering(footprint, opens):
            return hold
        if isinstance(found, CutOff) or holds.outage:
            raise self._refuse(wish, Reason.CUT_OFF, errno.EROFS, cut_off(holds.outage) if holds.outage else str(found))
        appends, label = wish.act is Act.APPEND, f"{wish.agent.label}@{self._hosts.name}"
        ask = Ask(footprint, wish.paths[0], label, time.time(), brief=appends or not opens)

        def holds_up() -> Ask | None:
            return self._writers.rewriting(footprint, wish.agent) if wish.locks_file else None

        async def wait(call: later.Call) -> None:
            try:
                call.answers[footprint] = hold = await holds.acquire(ask, appends, holds_up)
                call.cleanups.append(lambda: holds.release(hold))
                call.arrived = time.monotonic()  # Its wait for this host's own handles begins now.
            except (Busy, CutOff) as problem:
                call.answers[footprint] = problem

        raise later.Later(wait)

    def _refuse(self, wish: _Wish, reason: Reason, code: int, why: str = "", holder: Agent | None = None) -> Refused:
        file, draft = self._guard.coordinator.files.get(wish.paths[0]), wish.draft()
        return self._guard.refusals.refuse(
            wish.agent, file, wish.act, reason, code, holder=holder, draft=draft, detail=why
        )

    def _check_size(self, wish: _Wish, size: int) -> None:
        if wish.paths and size > KEPT_BYTES:
            raise self._refuse(wish, Reason.TOO_BIG, errno.EFBIG, TOO_BIG)

    def _changing(self, paths: list[bytes], act: Act, context: RequestContext, change: Callable[[], T]) -> T:
        if not paths or context.pid == self._courier:
            return change()
        agent = self._agent(context.pid)
        self._hold(_Wish(paths, agent, act))
        result = change()
        later.sequels.append(functools.partial(self._await_verdicts, paths, agent))
        return result

    async def _await_verdicts(self, paths: list[bytes], agent: Agent) -> None:
        if lost := await self._hosts.verdicts(self._hosts.outgoing.touching(Footprint.of(paths))):
            raise error_for(lost, agent.started.pid, errno.EAGAIN)

    # Open files

    def _opening(self, paths: list[bytes], flags: int, context: RequestContext) -> Hold | None:
        if not paths:
            return None
        act = Act.APPEND if flags & (os.O_APPEND | os.O_TRUNC) == os.O_APPEND else Act.OVERWRITE
        return self._hold(_Wish(paths, self._agent(context.pid), act, locks_file=False), opens=True)

    def _opened(self, info: FileInfo, flags: int, hold: Hold | None) -> None:
        if flags & (os.O_ACCMODE | os.O_APPEND) == os.O_WRONLY | os.O_APPEND and self._open[info.fh].grant:
            info.direct_io = True  # Else its write would lock the file's last page while it waits for the database.
        if hold:
            self._writers.attach(self._open[info.fh], hold)
            self._hosts.start_ticking()

    def open(self, node_id: int, flags: int, context: RequestContext) -> FileInfo:
        is_outage = self._hosts.holds.outage and flags & os.O_ACCMODE == os.O_WRONLY
        if not flags & (os.O_ACCMODE | os.O_TRUNC) or context.pid == self._courier:
            return super().open(node_id, flags, context)
        paths = self._shared(self._nodes.by_id[node_id]) if flags & os.O_TRUNC or is_outage else []
        hold = self._opening(paths, flags, context)
        self._opened(info := super().open(node_id, flags, context), flags, hold)
        return info

    def create(
        self, parent_id: int, name: bytes, mode: int, flags: int, context: RequestContext
    ) -> tuple[FileInfo, EntryAttributes]:
        path = self._place(parent_id, name).path
        # Another host's file may have arrived while this call waited for it.
        is_new = self._sharing.shares(path) and self._backing.probe(path) is None
        hold = self._opening([path] if is_new else [], flags, context)
        info, entry = super().create(parent_id, name, mode, flags, context)
        self._opened(info, flags, hold)
        return info, entry

    def _before_change(self, handle: Handle, end: int, data: bytes | None) -> None:
        """Before a write, a truncation (no data), or the commit of a stage."""
        save = handle.save
        if save is None or save.is_shut():
            return
        self._writers.check(handle)
        is_held = self._writers.holds_for(handle)
        if (is_held and end <= KEPT_BYTES) or not (paths := self._shared(handle.node)):
            return

        def draft() -> Draft:
            return Draft(bytes(save.stage.data), save.stage.extent()) if save.stage else Draft(data)

        act, code = Act.APPEND if handle.appends else Act.OVERWRITE, errno.EAGAIN if data is None else errno.ESTALE
        wish, sharing = _Wish(paths, save.writer(), act, code, draft), self._sharing
        try:
            # A linker's output or a database may have been shared while it was empty.
            if end > KEPT_BYTES and not sharing.stays_for_content(paths[0], sharing.head(paths[0]), False):
                self._check_size(wish, end)
            if not is_held:
                self._writers.attach(handle, self._hold(wish, opens=True))
                self._hosts.start_ticking()
        except Refused as refused:
            if not handle.appends or save.stage:
                save.shut(errno.ESTALE if refused.errno == errno.EAGAIN else refused.errno or errno.EIO)
            raise

    def write(self, number: int, offset: int, data: bytes) -> int:
        handle, call = self._open[number], later.Call.current
        if call and "size" in call.answers:  # Whether this is an append is told by the size that the kernel had.
            handle.node.size = call.answers["size"]
        size = handle.node.size
        try:
            self._before_change(handle, offset + len(data), data)
        except later.Later as first:
            wait = first.wait

            async def remember_and_wait(call: later.Call) -> None:
                call.answers["size"] = size
                await wait(call)

            raise later.Later(remember_and_wait) from None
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
        save = handle.save
        # On one host, a file that was only created is committed once its caller has long gone on.
        if (
            self._writers.holds_for(handle)
            and self._writers.is_unsettled(handle)
            and is_last_flush(save.writer(), handle.node)
        ):
            save.sync()
        if handle in self._writers.all:
            later.sequels.append(functools.partial(self._await_own, handle))
        return None

    async def _await_own(self, handle: Handle) -> None:
        """A save of the bytes that the file holds makes no commit, but those bytes may be undecided."""
        if writer := self._writers.all.get(handle):
            if handle.save and handle.save.files and not handle.save.stage:
                others = self._hosts.outgoing.touching(Footprint.of(handle.node.paths()))
                writer.fates += [fate for fate in others if fate not in writer.fates]
            with trio.move_on_after(_BRIEF_SECONDS) as brief:
                await self._hosts.verdicts(writer.fates)
            if brief.cancelled_caught:
                await later.run(lambda: self._step_aside(handle))
                await self._hosts.verdicts(writer.fates)
            self._writers.check(handle)

    def _step_aside(self, handle: Handle) -> None:
        """A save that is over, but for its verdict, must keep neither readers nor the next writer waiting."""
        grant, node = handle.grant, handle.node
        if grant and handle.save and not handle.save.is_under_way() and is_last_flush(grant.agent, node):
            grant.use, grant.since = Use.READ, grant.since - grants.WAIT_SECONDS
            turns.wake(node)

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
        if context.pid == self._courier or not (fields.update_size or fields.update_mode):
            pass
        elif fields.update_size and number is not None:
            self._before_change(self._open[number], new.st_size, None)
        elif isinstance(node, Folder):
            paths = [node.prefix] if node.prefix and self._sharing.shares(node.prefix) else []
        elif (paths := self._shared(node)) and fields.update_size:
            self._check_size(_Wish(paths, self._agent(context.pid), Act.OVERWRITE), new.st_size)
        change = functools.partial(super().setattr, node_id, new, fields, number, context)
        return self._changing(paths, Act.OVERWRITE, context, change)

    # Names

    def _at(self, parent_id: int, name: bytes, context: RequestContext, suffix: bytes = b"") -> list[bytes]:
        if context.pid == self._courier:
            return []
        path = self._place(parent_id, name).path
        is_shared = self._sharing.shares(path + suffix) if suffix else self._sharing.shares_file(path)
        return [path + suffix] if is_shared else []

    def mkdir(self, parent_id: int, name: bytes, mode: int, context: RequestContext) -> EntryAttributes:
        change = functools.partial(super().mkdir, parent_id, name, mode, context)
        return self._changing(self._at(parent_id, name, context, b"/"), Act.CREATE, context, change)

    def rmdir(self, parent_id: int, name: bytes, context: RequestContext) -> None:
        paths = [both for path in self._at(parent_id, name, context, b"/") for both in (path[:-1], path)]
        self._changing(paths, Act.REMOVE, context, functools.partial(super().rmdir, parent_id, name, context))

    def symlink(self, parent_id: int, name: bytes, target: bytes, context: RequestContext) -> EntryAttributes:
        change = functools.partial(super().symlink, parent_id, name, target, context)
        return self._changing(self._at(parent_id, name, context), Act.CREATE, context, change)

    def unlink(self, parent_id: int, name: bytes, context: RequestContext) -> None:
        paths = self._at(parent_id, name, context)
        if paths and paths[0] in self._hosts.outgoing.too_big:
            paths = []
        self._changing(paths, Act.REMOVE, context, functools.partial(super().unlink, parent_id, name, context))

    def _arriving(self, source: bytes, target: bytes, context: RequestContext) -> list[bytes]:
        paths = [target] if self._sharing.shares_file(target, source) else []
        if paths and (status := self._backing.probe(source)):
            self._check_size(_Wish(paths, self._agent(context.pid), Act.OVERWRITE), status.st_size)
        return paths

    def link(self, node_id: int, parent_id: int, name: bytes, context: RequestContext) -> EntryAttributes:
        target = self._place(parent_id, name).path
        paths = [
            path
            for source in self._nodes.by_id[node_id].paths()[:1]
            for path in self._arriving(source, target, context)
        ]
        return self._changing(
            paths, Act.CREATE, context, functools.partial(super().link, node_id, parent_id, name, context)
        )

    def rename(
        self, parent_id: int, name: bytes, new_parent_id: int, new_name: bytes, flags: int, context: RequestContext
    ) -> None:
        source, target = self._place(parent_id, name).path, self._place(new_parent_id, new_name).path
        change = functools.partial(super().rename, parent_id, name, new_parent_id, new_name, flags, context)
        exchanges = flags & RENAME_EXCHANGE
        if not (self._backing.is_folder(source) or (exchanges and self._backing.is_folder(target))):
            paths = self._arriving(source, target, context)
            paths += self._arriving(target, source, context) if exchanges else self._at(parent_id, name, context)
            return self._changing(paths, Act.MOVE, context, change)
        arrives = self._sharing.shares(target + b"/")
        if not (arrives or self._sharing.shares(source + b"/")):
            return change()
        if exchanges:
            raise OSError(errno.EINVAL, "shared folders cannot be exchanged")
        self._changing([source, target], Act.MOVE, context, change)
        if arrives:  # With files that were not shared under their old names.
            later.sequels.append(functools.partial(self._hosts.survey.folder, target))
            later.sequels.append(functools.partial(self._await_verdicts, [target], self._agent(context.pid)))
        return None
