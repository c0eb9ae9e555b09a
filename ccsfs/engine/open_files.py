"""Open files: which grant an open takes, and which view it sets."""

import contextlib
import errno
import logging
import os
import time
from typing import Final

from ccsfs.base import retry
from ccsfs.engine.checked_save import CheckedMergingSave, CheckedSave
from ccsfs.engine.claims import Bar
from ccsfs.engine.core import Guard
from ccsfs.engine.merger import merges
from ccsfs.engine.merging_save import MergingSave
from ccsfs.engine.save import Save
from ccsfs.engine.suspicion import Suspicion
from ccsfs.workspace import grant_queue
from ccsfs.workspace.backing import descriptor_path, stamp
from ccsfs.workspace.foreign_edits import Care, is_old_enough
from ccsfs.workspace.nodes import Folder, Node, gone
from coordinator.rules import attention, staleness
from coordinator.rules.agents import Agent
from coordinator.rules.grants import Grant, Step, Use
from coordinator.rules.model import Act, File, FileClass, Reason
from coordinator.state.trails import BURST_READS
from coordinator.store.interface import StoreError

log = logging.getLogger(__name__)

_FOR_EXEC: Final = 0x20  # The kernel's own flag on the open that execve makes.
_SENT_BACK: Final = 4096
_ABOUT_TO_READ_SECONDS: Final = 0.005
_AHEAD_BYTES: Final = 64 << 10


class Handle:
    __slots__ = (
        *("barred", "opener", "told_of", "was_told"),
        *("appends", "counts_reads", "emptied_at", "fd", "grant", "keeps_cache", "node", "readable_fd", "reads_until"),
        *("save", "seen_edits", "thread", "writes"),
    )

    def __init__(self, node: Node, fd: int, flags: int, readable: bool = True) -> None:
        self.node = node
        self.fd = fd
        self.readable_fd = fd if readable else None
        self.writes = flags & os.O_ACCMODE != os.O_RDONLY
        self.appends = bool(flags & os.O_APPEND)
        self.keeps_cache = True
        self.grant: Grant | None = None
        self.save: Save | None = None
        # A text file that is open to read and write: its reads set the view, so they have to get past the cache.
        self.counts_reads = False
        self.seen_edits = -1
        self.emptied_at = (node.edits, node.fills)
        self.reads_until = 0.0
        self.thread = 0  # The one that opened it.
        self.opener: Agent | None = None  # Known only if there were claims then.
        self.barred: Bar | None = None  # For good.
        self.was_told = False
        self.told_of = 0  # The epoch of the last claim that refused its appends.

    def make_readable(self) -> None:
        """So that what it writes can be hashed."""
        if self.readable_fd is None:
            with contextlib.suppress(PermissionError):
                fd = os.open(descriptor_path(self.fd), os.O_RDWR)
                os.close(self.fd)
                self.fd = self.readable_fd = fd

    def write_through(self, offset: int | None, data: bytes) -> int:
        if offset is None:
            return os.pwritev(self.fd, [data], 0, os.RWF_APPEND)
        return os.pwrite(self.fd, data, offset)


def _use_of(flags: int) -> Use:
    if flags & os.O_TRUNC:
        return Use.WILL_REWRITE
    return Use.WILL_APPEND if flags & os.O_APPEND and flags & os.O_ACCMODE != os.O_RDONLY else Use.READ


def _must_read_first(agent: Agent, file: File) -> bool:
    """Opening to read and write shows nothing. A binary file's first read settles it; a text file's all count."""
    return file.kind is FileClass.GUARDED and not (file.version.binary and staleness.has_seen(agent, file, time.time()))


class OpenFiles:
    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        # The opens that the kernel is making anew, by thread. It does so just once, and then the caller gets ESTALE.
        self._sent_back: dict[int, File] = {}

    def open(self, node: Node, flags: int, thread: int, waits: bool = True) -> Handle:
        guard, access, use = self._guard, flags & os.O_ACCMODE, _use_of(flags)
        reads = access != os.O_WRONLY and not flags & os.O_TRUNC
        if node.parent is None and node.pin is None and flags & (os.O_ACCMODE | os.O_TRUNC):
            raise gone()  # It has lost its name behind the mount since the lookup, and only a reader keeps it alive.
        if not flags & (os.O_ACCMODE | os.O_TRUNC) and (handle := self._open_in_long_search(node, flags, thread)):
            return handle
        try:
            files = [] if flags & _FOR_EXEC else guard.files(node, reads)
        except StoreError as problem:
            if access != os.O_RDONLY or not reads:
                raise
            log.error("a file is read without a view: %s", problem)
            files = []
        agent = guard.processes.agent(thread) if files or node.last_version else None
        if agent and not files:
            self._open_replaced(node, flags, agent, thread)
        if not files or agent is None:
            return self._open_unguarded(node, flags)
        subject = guard.subject(agent, files)
        if guard.lanes.open and access == os.O_RDONLY:
            guard.lanes.before_read(agent, subject)
        if node.handles:
            self.adopt(node, agent, subject, thread)
        act = Act.OVERWRITE if flags & os.O_TRUNC else Act.APPEND
        # Appends to a checked file take turns, since each is judged with all that went before it.
        turn = Use.WILL_REWRITE if use is Use.WILL_APPEND and self._is_checked(node) else use
        guard.take_turn(agent, node, subject, turn, Step.OPEN if waits else Step.CHANGE, act, errno.EAGAIN)
        if self._sent_back:  # Only after the wait, in which the name may change hands again.
            self._sent_back.pop(thread, None)
        if node.staged and use is not Use.READ:
            node.staged.give_way()
        elif node.staged and reads:
            with contextlib.suppress(OSError):  # That is for the writer to hear, at its next call.
                node.staged.stream()
        (handle, status), data = self._open_fd(node, flags, to_hash=True), None
        try:
            if reads or use is not Use.READ:
                care = Care.ALWAYS if flags & os.O_TRUNC else Care.IF_RECENT if reads else Care.NEVER
                for file in files:
                    data = guard.observer.look(file, handle.readable_fd, status, care)
            save = self._grant(handle, agent, turn, subject, flags, may_merge=waits)
            if use is not Use.READ and not (flags & os.O_TRUNC and isinstance(save, MergingSave)):
                guard.check(agent, subject, act)
            if save and flags & os.O_TRUNC:
                save.truncate_at_open(files)
        except BaseException:
            os.close(handle.fd)
            raise
        if reads and access == os.O_RDWR and _must_read_first(agent, subject):
            handle.counts_reads, node.cached = True, None
            guard.kernel.drop_attributes(node)
        elif reads:
            now = time.time()
            for file in files:
                guard.coordinator.views.read(agent, file, file.version, now)
        return self._opened(handle, status, reads, data)

    def _open_in_long_search(self, node: Node, flags: int, thread: int) -> Handle | None:
        """A scan that never writes has no use for views, so the file is not hashed. A rewrite still waits for it."""
        guard = self._guard
        agent = guard.processes.known(thread)
        if agent is None or agent.files_read < BURST_READS or not attention.never_writes(agent):
            return None
        if node.handles or node.queue or node.parent is None or guard.barrier.paths:
            return None
        if guard.processes.agent(thread) is not agent:
            return None
        handle = self._open_unguarded(node, flags)
        handle.grant = Grant(agent, Use.READ, time.monotonic())
        guard.coordinator.trails.leave_unlisted(agent, time.time())
        return handle

    def create(self, parent: Folder, name: bytes, mode: int, flags: int, thread: int) -> Handle:
        """The kernel may not know of a file made behind the mount; then it is sent to look again, and opens that."""
        guard, path = self._guard, parent.path_of(name)
        file = guard.file(path)
        agent = guard.processes.agent(thread) if file else None
        suspicion = None
        try:
            if file and agent:
                if guard.observer.look_at_path(file, Care.NEVER)[0]:
                    raise FileExistsError(errno.EEXIST, "made behind the mount")
                act = Act.CREATE if flags & os.O_EXCL else Act.APPEND if flags & os.O_APPEND else Act.OVERWRITE
                guard.check(agent, file, act)
                suspicion = Suspicion.of(agent, file, guard.coordinator)
            fd = guard.backing.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode & 0o7777)
        except FileExistsError:
            guard.kernel.drop_name(parent, name)
            if flags & os.O_EXCL:
                raise
            raise (self._send_back(thread, file) if file else gone()) from None
        status = os.fstat(fd)
        handle = Handle(guard.nodes.attach(parent, name, status), fd, flags)
        if file and agent:
            use = _use_of(flags | os.O_TRUNC if flags & (os.O_ACCMODE | os.O_APPEND) == os.O_WRONLY else flags)
            save = self._grant(handle, agent, use, file, flags | os.O_TRUNC)
            handle.counts_reads = use is Use.READ and flags & os.O_ACCMODE == os.O_RDWR and not flags & os.O_EXCL
            if save:
                save.created([file], suspicion)
        guard.classes.changed(path)
        handle.node.handles += (handle,)
        return handle

    def _grant(
        self, handle: Handle, agent: Agent, use: Use, file: File, flags: int, may_merge: bool = True
    ) -> Save | None:
        grant = Grant(agent, use, time.monotonic())
        if file.kind is FileClass.GUARDED:
            handle.grant = grant
        if handle.writes or flags & os.O_TRUNC:
            kind = MergingSave if may_merge and merges(self._guard, file) else Save
            if self._is_checked(handle.node):
                kind = CheckedMergingSave if kind is MergingSave else CheckedSave
            handle.save = kind(self._guard, handle, grant)
        return handle.save

    def _is_checked(self, node: Node) -> bool:
        return bool(self._guard.settings.current.checked) and any(map(self._guard.checks.covers, node.paths()))

    def _open_replaced(self, node: Node, flags: int, agent: Agent, thread: int) -> None:
        """Between the kernel's lookup and this open, the name went to another file, or to none."""
        if node.last_version is None:
            return
        file, version = self._guard.coordinator.files.get(node.last_version[0].path), node.last_version[1]
        is_last_try = self._sent_back.get(thread) is file
        if flags & os.O_ACCMODE == os.O_RDONLY:
            if retry.Call.current and not is_last_try:
                # It has waited for its turn, which the version before would waste.
                raise self._send_back(thread, file)
            self._guard.coordinator.views.read(agent, file, version, time.time())
        elif not is_last_try:  # Only an open through /proc/PID/fd comes back to the same inode.
            raise self._send_back(thread, file)
        else:
            is_own = any(handle.grant and not handle.grant.binds(agent) for handle in node.handles)
            if not (is_own or self._guard.only_observes(agent, file, Act.OVERWRITE, Reason.STALE)):
                del self._sent_back[thread]
                raise self._guard.refusals.refuse(agent, file, Act.OVERWRITE, Reason.STALE, errno.EAGAIN)
        self._sent_back.pop(thread, None)

    def _send_back(self, thread: int, file: File) -> OSError:
        if len(self._sent_back) >= _SENT_BACK:  # Those whose name was gone by then never return.
            del self._sent_back[next(iter(self._sent_back))]
        self._sent_back[thread] = file
        return gone()

    def _open_unguarded(self, node: Node, flags: int) -> Handle:
        handle, status = self._open_fd(node, flags, to_hash=False)
        if flags & os.O_TRUNC:
            try:
                os.ftruncate(handle.fd, 0)
            except OSError:
                os.close(handle.fd)
                raise
        return self._opened(handle, status, flags & os.O_ACCMODE != os.O_WRONLY)

    def _open_fd(self, node: Node, flags: int, to_hash: bool) -> tuple[Handle, os.stat_result]:
        """O_NONBLOCK, in case a FIFO has taken the name behind the mount."""
        access = flags & os.O_ACCMODE
        if access == os.O_ACCMODE or (access == os.O_RDONLY and flags & os.O_TRUNC):  # Both need both rights.
            access = os.O_RDWR
        if access == os.O_WRONLY and to_hash:
            with contextlib.suppress(PermissionError):
                fd, status = self._guard.nodes.open(node, os.O_RDWR | os.O_NONBLOCK)
                return Handle(node, fd, flags), status
        fd, status = self._guard.nodes.open(node, access | os.O_NONBLOCK)
        return Handle(node, fd, flags, access != os.O_WRONLY), status

    def _opened(self, handle: Handle, status: os.stat_result, reads: bool, data: bytes | None = None) -> Handle:
        """Nothing that the kernel cached of another version may outlive this open."""
        node, present = handle.node, stamp(status)
        if node.told not in (None, present) or node.may_have_old_size:
            self._guard.kernel.drop_attributes(node)
        if reads:
            handle.keeps_cache = node.cached == present
            if not handle.keeps_cache:
                node.cached = present if is_old_enough(status) else None
                if node.told == present and not (handle.writes or node.handles) and 0 < status.st_size <= _AHEAD_BYTES:
                    handle.keeps_cache = self._guard.kernel.fill(node, handle.fd, status.st_size, data)
        node.handles += (handle,)
        return handle

    def read(self, handle: Handle, offset: int, size: int) -> bytes:
        node = handle.node
        node.fills += 1
        if handle.counts_reads or len(node.handles) > 1:
            self._count_read(handle)
        if node.staged and node.staged.stage and (node.staged is handle.save or not node.staged.is_checked):
            return bytes(memoryview(node.staged.stage.data)[offset : offset + size])
        return os.pread(handle.fd, size, offset)

    def _count_read(self, reader: Handle) -> None:
        """Whoever was about to read gets these bytes from the cache, so the read counts for them too."""
        guard, node, now = self._guard, reader.node, time.monotonic()
        for handle in node.handles:
            if not (handle.counts_reads and handle.grant and (handle is reader or now < handle.reads_until)):
                continue
            if node.staged:
                if node.staged is handle.save or not node.staged.is_update():
                    continue
                node.staged.give_way()
            if handle.save and handle.save.is_under_way():
                continue
            status, agent = os.fstat(handle.fd), handle.grant.agent
            for file in guard.files(node):
                guard.observer.look(file, handle.fd, status, Care.IF_RECENT)
                guard.coordinator.views.read(agent, file, file.version, time.time())
                handle.counts_reads = not file.version.binary
            handle.seen_edits, handle.reads_until = node.edits, 0.0

    def before_attributes(self, node: Node, thread: int) -> None:
        """With no attributes cached, the kernel asks for them before each read: the moment to empty its pages."""
        behind = [handle for handle in node.handles if handle.counts_reads and handle.seen_edits != node.edits]
        if not behind and not node.has_false_pages:
            return
        state = node.edits, node.fills
        stage = node.staged.stage if node.staged else None
        size = len(stage.data) if stage else os.fstat(node.handles[0].fd).st_size
        # A new size empties the pages by itself, and the kernel ignores an answer that an invalidation has overtaken.
        if size == node.size and (node.has_false_pages or any(handle.emptied_at != state for handle in behind)):
            retry.answer("pages dropped", lambda: self._guard.kernel.drop_pages_now(node))
        node.has_false_pages = False
        asker = self._guard.processes.known(thread)
        for handle in behind:
            handle.emptied_at = state
            if handle.grant and handle.grant.agent is asker:
                handle.reads_until = time.monotonic() + _ABOUT_TO_READ_SECONDS

    def write(self, handle: Handle, offset: int | None, data: bytes) -> int:
        """Without an offset, appends."""
        if self._guard.claims.active or handle.barred:
            self._guard.claims.check_handle(handle, data, offset)
        if handle.node.staged and not handle.save:
            handle.node.staged.give_way()
        return handle.save.write(offset, data) if handle.save else handle.write_through(offset, data)

    def truncate(self, handle: Handle, size: int) -> None:
        if self._guard.claims.active or handle.barred:
            self._guard.claims.check_handle(handle, None)
        if handle.save:
            handle.save.truncate(size)
        else:
            if handle.node.staged:
                handle.node.staged.give_way()
            os.ftruncate(handle.fd, size)

    def flush(self, handle: Handle) -> None:
        if handle.save:
            handle.save.flush()
        elif handle.writes:
            self._note_unguarded_change(handle.node)

    def _note_unguarded_change(self, node: Node) -> None:
        self._guard.observer.note_own_change(node.id)
        for path in node.paths():
            self._guard.classes.changed(path)

    def release(self, handle: Handle) -> None:
        node = handle.node
        try:
            if handle.save:
                handle.save.release()
                if self._guard.lanes.open and handle.grant and handle.save.files:
                    self._guard.lanes.ended(handle.grant.agent, handle.save.files[0])
            elif handle.writes:
                self._guard.observer.note_own_change(node.id)
        finally:
            others = node.handles
            node.handles = tuple(other for other in others if other is not handle) if len(others) > 1 else ()
            handle.save = None
            os.close(handle.fd)
            if node.queue:
                grant_queue.wake(node)

    def adopt(self, node: Node, agent: Agent, file: File, thread: int | None = None) -> None:
        """An open file has come under the guard: what its handles, or a thread's, write from now on is `agent`'s."""
        for handle in node.handles:
            if handle.save and not handle.save.is_checked and self._is_checked(node) and not handle.save.stage:
                handle.save.release()
                self._grant(handle, handle.grant.agent if handle.grant else agent, Use.READ, file, 0)
            if handle.writes and handle.save is None and thread in (None, handle.thread):
                handle.make_readable()
                self._grant(handle, agent, Use.READ, file, 0)
