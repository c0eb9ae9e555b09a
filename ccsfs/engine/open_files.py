"""Open files: which grant an open takes, and which view it sets."""

import contextlib
import errno
import logging
import os
import time
from collections.abc import Callable
from typing import Final

from msgspec import Struct, field

from ccsfs.base import retry, running_time
from ccsfs.engine.check import Judge
from ccsfs.engine.claims import LiveClaims
from ccsfs.engine.path_checks import PathChecks
from ccsfs.engine.refusals import Refused
from ccsfs.engine.replication import Replication
from ccsfs.engine.retry_queue import RetryQueue
from ccsfs.engine.save import Save, Saves
from ccsfs.workspace import grant_queue
from ccsfs.workspace.backing import Backing, is_old_enough, stamp
from ccsfs.workspace.barrier import Barrier
from ccsfs.workspace.classes import Classifier
from ccsfs.workspace.foreign_edits import Care, Inspector, subject_of
from ccsfs.workspace.handles import Handle
from ccsfs.workspace.kernel.cache import KernelCache
from ccsfs.workspace.nodes import Folder, Node, Nodes, gone
from ccsfs.workspace.processes import Processes
from ccsfs.workspace.schemas.checks import SchemaChecks
from coordinator import tuning
from coordinator.rules import attention, staleness
from coordinator.rules.agents import Agent
from coordinator.rules.grants import Grant, Step, Use
from coordinator.rules.model import KEPT_BYTES, Act, Extent, File, FileClass, Reason
from coordinator.rules.proposal import Basis, Proposal
from coordinator.rules.verdict import merges
from coordinator.state.coordinator import Coordinator
from coordinator.state.trails import BURST_READS
from coordinator.store.interface import StoreError

log = logging.getLogger(__name__)

_FOR_EXEC: Final = 0x20  # The kernel's own flag on the open that execve makes.
_SENT_BACK: Final = 4096
_AHEAD_BYTES: Final = 64 << 10


def _use_of(flags: int) -> Use:
    if flags & os.O_TRUNC:
        return Use.WILL_REWRITE
    return Use.WILL_APPEND if flags & os.O_APPEND and flags & os.O_ACCMODE != os.O_RDONLY else Use.READ


def must_read_first(agent: Agent, file: File) -> bool:
    """Opening to read and write shows nothing. A binary file's first read settles it; a text file's all count."""
    return file.kind is FileClass.GUARDED and not (file.version.binary and staleness.has_seen(agent, file, time.time()))


class OpenFiles(Struct, eq=False):
    _coordinator: Coordinator
    _backing: Backing
    _nodes: Nodes
    _kernel: KernelCache
    _classes: Classifier
    _processes: Processes
    _inspector: Inspector
    _barrier: Barrier
    _schemas: SchemaChecks
    _claims: LiveClaims
    _judge: Judge
    _path_checks: PathChecks
    _retry_queue: RetryQueue
    _saves: Saves
    _replication: Replication
    handles: dict[int, Handle]  # By the number that the kernel has.
    # The opens that the kernel is making anew, by thread. It does so just once, and then the caller gets ESTALE.
    sent_back: dict[int, File] = field(default_factory=dict)

    def open(self, node: Node, flags: int, thread: int, waits: bool = True) -> Handle:
        opener = acquired = None
        if flags & (os.O_ACCMODE | os.O_TRUNC):
            act = Act.APPEND if flags & (os.O_APPEND | os.O_TRUNC) == os.O_APPEND else Act.OVERWRITE
            may_only_read = flags & (os.O_ACCMODE | os.O_TRUNC | os.O_APPEND) == os.O_RDWR
            opener = self._path_checks.of_node(thread, node, act, may_only_read)
            acquired = self._replication.acquire_open(thread, node, act, flags)
            if flags & os.O_TRUNC and self._backing.witness:
                self._nodes.using(node, self._backing.will_change)
        else:
            self._path_checks.of_read(thread, node.paths)
            if self._claims.active and (opener := self._processes.agent(thread)):
                self._claims.touch(opener)
        handle = self._open(node, flags, thread, waits)
        handle.opener, handle.thread = opener, thread
        if acquired:
            acquired.pass_to(handle)
        return handle

    def _open(self, node: Node, flags: int, thread: int, waits: bool) -> Handle:
        access, use = flags & os.O_ACCMODE, _use_of(flags)
        reads = access != os.O_WRONLY and not flags & os.O_TRUNC
        if (
            node.parent is None
            and node.pin is None
            and (flags & (os.O_ACCMODE | os.O_TRUNC) or self._replication.has_peers)
        ):
            # It has lost its name since the lookup. Only a reader keeps it alive, and not after another host's commit.
            raise gone()
        if not flags & (os.O_ACCMODE | os.O_TRUNC) and (handle := self._open_in_long_search(node, flags, thread)):
            return handle
        try:
            files = [] if flags & _FOR_EXEC else self._inspector.files(node, reads)
        except StoreError as problem:
            if access != os.O_RDONLY or not reads:
                raise
            log.error("a file is read without a view: %s", problem)
            files = []
        agent = self._processes.agent(thread) if files or node.last_version else None
        if agent and not files:
            self._open_replaced(node, flags, agent, thread)
        if not files or agent is None:
            return self._open_unguarded(node, flags)
        subject = subject_of(agent, files)
        if self._retry_queue.open and access == os.O_RDONLY:
            self._retry_queue.before_read(agent, subject)
        if node.handles:
            self.adopt(node, agent, subject, thread)
        act = Act.OVERWRITE if flags & os.O_TRUNC else Act.APPEND
        # Appends to a checked file take turns, since each is judged with all that went before it.
        turn = Use.WILL_REWRITE if use is Use.WILL_APPEND and self._is_checked(node) else use
        self._judge.take_turn(agent, node, subject, turn, Step.OPEN if waits else Step.CHANGE, act)
        if self.sent_back:  # Only after the wait, in which the name may change hands again.
            self.sent_back.pop(thread, None)
        if node.staged and use is not Use.READ:
            node.staged.give_way()
        elif node.staged and reads:
            node.staged.stream()
        (handle, status), data = self.open_fd(node, flags, to_hash=True), None
        try:
            if reads or use is not Use.READ:
                care = Care.ALWAYS if flags & os.O_TRUNC else Care.IF_RECENT if reads else Care.NEVER
                for file in files:
                    data = self._inspector.look(file, handle.readable_fd, status, care)
            may_merge = waits and handle.writes and self._merges(agent, subject)
            save = self._grant(handle, agent, turn, subject, flags, may_merge)
            if use is not Use.READ:
                may_merge = may_merge and handle.readable_fd is not None
                proposal = Proposal(agent, subject.path, act, subject, may_merge=may_merge)
                if flags & os.O_TRUNC:
                    self._saves.large_overwrites.keep_old(proposal, files, status)
                bases = self._judge.check(proposal).bases
                if save and flags & os.O_TRUNC:
                    save.truncate_at_open(files, bases)
        except BaseException:
            os.close(handle.fd)
            raise
        if reads and access == os.O_RDWR and must_read_first(agent, subject):
            handle.counts_reads, node.cached = True, None
            self._kernel.drop_attributes(node)
        elif reads:
            now = time.time()
            for file in files:
                self._coordinator.views.read(agent, file, file.version, now)
        return self._opened(handle, status, reads, data)

    def _open_in_long_search(self, node: Node, flags: int, thread: int) -> Handle | None:
        """A scan that never writes has no use for views, so the file is not hashed. A rewrite still waits for it."""
        agent = self._processes.known(thread)
        if agent is None or agent.files_read < BURST_READS or not attention.never_writes(agent):
            return None
        if node.handles or node.queue or node.parent is None or self._barrier.paths:
            return None
        if self._processes.agent(thread) is not agent:
            return None
        handle = self._open_unguarded(node, flags)
        handle.grant = Grant(agent, Use.READ, running_time.now())
        self._coordinator.trails.leave_unlisted(agent, time.time())
        return handle

    def create(self, parent: Folder, name: bytes, mode: int, flags: int, thread: int) -> Handle:
        """The kernel may not know of a file made behind the mount; then it is sent to look again, and opens that."""
        path = parent.path_of(name)
        opener = self._path_checks.of_name(thread, path, Act.CREATE)
        act = Act.CREATE if flags & os.O_EXCL else Act.APPEND if flags & os.O_APPEND else Act.OVERWRITE
        acquired = self._replication.acquire_create(thread, path, act, mode, flags)
        file = self._inspector.file(path)
        agent = self._processes.agent(thread) if file else None
        bases = None
        try:
            if file and agent:
                if self._inspector.look_at_path(file, Care.NEVER)[0]:
                    raise FileExistsError(errno.EEXIST, "made behind the mount")
                bases = self._judge.check(Proposal(agent, path, act, file)).bases
            fd = self._backing.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode & 0o7777)
        except FileExistsError:
            self._kernel.drop_name(parent, name)
            if flags & os.O_EXCL:
                raise
            raise (self._send_back(thread, file) if file else gone()) from None
        status = os.fstat(fd)
        handle = Handle.of(self._nodes.attach(parent, name, status, is_new=True), fd, flags)
        if file and agent:
            use = _use_of(flags | os.O_TRUNC if flags & (os.O_ACCMODE | os.O_APPEND) == os.O_WRONLY else flags)
            save = self._grant(handle, agent, use, file, flags | os.O_TRUNC, self._merges(agent, file))
            handle.counts_reads = use is Use.READ and flags & os.O_ACCMODE == os.O_RDWR and not flags & os.O_EXCL
            if save:
                save.created(file, bases)
        self._classes.changed(path)
        handle.node.handles += (handle,)
        handle.opener, handle.thread = opener, thread
        acquired.pass_to(handle)
        return handle

    def _grant(self, handle: Handle, agent: Agent, use: Use, file: File, flags: int, may_merge: bool) -> Save | None:
        grant = Grant(agent, use, running_time.now())
        if file.kind is FileClass.GUARDED:
            handle.grant = grant
        if not (handle.writes or flags & os.O_TRUNC):
            return None
        handle.save = save = Save(self._saves, handle, grant, self._is_checked(handle.node), may_merge)
        return save

    def _merges(self, agent: Agent, file: File) -> bool:
        return merges(agent, self._judge.facts.on_stale(file.path))

    def _is_checked(self, node: Node) -> bool:
        return self._schemas.cover_any() and any(map(self._schemas.covers, node.paths()))

    def _open_replaced(self, node: Node, flags: int, agent: Agent, thread: int) -> None:
        """Between the kernel's lookup and this open, the name went to another file, or to none."""
        if node.last_version is None:
            return
        file, version = self._coordinator.files.get(node.last_version[0].path), node.last_version[1]
        is_last_try = self.sent_back.get(thread) is file
        if flags & os.O_ACCMODE == os.O_RDONLY:
            if retry.current_call() and not is_last_try:
                # It has waited for its turn, which the version before would waste.
                raise self._send_back(thread, file)
            self._coordinator.views.read(agent, file, version, time.time())
        elif not is_last_try:  # Only an open through /proc/PID/fd comes back to the same inode.
            raise self._send_back(thread, file)
        elif not any(handle.grant and not handle.grant.binds(agent) for handle in node.handles):
            del self.sent_back[thread]
            self._judge.check(Proposal(agent, file.path, Act.OVERWRITE, file, Basis.OPEN_UNLINKED))
        self.sent_back.pop(thread, None)

    def _send_back(self, thread: int, file: File) -> OSError:
        if len(self.sent_back) >= _SENT_BACK:  # Those whose name was gone by then never return.
            del self.sent_back[next(iter(self.sent_back))]
        self.sent_back[thread] = file
        return gone()

    def _open_unguarded(self, node: Node, flags: int) -> Handle:
        handle, status = self.open_fd(node, flags, to_hash=False)
        if flags & os.O_TRUNC:
            try:
                os.ftruncate(handle.fd, 0)
            except OSError:
                os.close(handle.fd)
                raise
        return self._opened(handle, status, flags & os.O_ACCMODE != os.O_WRONLY)

    def open_fd(self, node: Node, flags: int, to_hash: bool) -> tuple[Handle, os.stat_result]:
        """O_NONBLOCK, in case a FIFO has taken the name behind the mount."""
        access = flags & os.O_ACCMODE
        if access == os.O_ACCMODE or (access == os.O_RDONLY and flags & os.O_TRUNC):  # Both need both rights.
            access = os.O_RDWR
        if access == os.O_WRONLY and to_hash:
            with contextlib.suppress(PermissionError):
                fd, status = self._nodes.open(node, os.O_RDWR | os.O_NONBLOCK)
                return Handle.of(node, fd, flags), status
        fd, status = self._nodes.open(node, access | os.O_NONBLOCK)
        return Handle.of(node, fd, flags, access != os.O_WRONLY), status

    def _opened(self, handle: Handle, status: os.stat_result, reads: bool, data: bytes | None = None) -> Handle:
        """Nothing that the kernel cached of another version may outlive this open."""
        node, present = handle.node, stamp(status)
        if node.told not in (None, present) or node.may_have_old_size:
            self._kernel.drop_attributes(node)
        if reads:
            handle.keeps_cache = node.cached == present
            if not handle.keeps_cache:
                node.cached = present if is_old_enough(status) else None
                if node.told == present and not (handle.writes or node.handles) and 0 < status.st_size <= _AHEAD_BYTES:
                    handle.keeps_cache = self._kernel.fill(node, handle.fd, status.st_size, data)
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
        node, now = reader.node, time.monotonic()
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
            for file in self._inspector.files(node):
                self._inspector.look(file, handle.fd, status, Care.IF_RECENT)
                self._coordinator.views.read(agent, file, file.version, time.time())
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
            retry.answer("pages dropped", lambda: self._kernel.drop_pages_now(node))
        node.has_false_pages = False
        asker = self._processes.known(thread)
        for handle in behind:
            handle.emptied_at = state
            if handle.grant and handle.grant.agent is asker:
                handle.reads_until = time.monotonic() + tuning.ABOUT_TO_READ_SECONDS

    def write(self, handle: Handle, offset: int | None, data: bytes) -> int:
        """Without an offset, appends."""
        if self._claims.active or handle.fence or handle.is_barred:
            self._check_claims(handle, data, offset)
        self._replication.acquire_save(handle, (handle.node.size if offset is None else offset) + len(data), data)
        if handle.node.staged and not handle.save:
            handle.node.staged.give_way()
        return handle.save.write(offset, data) if handle.save else handle.write_through(offset, data)

    def truncate(self, handle: Handle, size: int) -> None:
        if self._claims.active or handle.fence or handle.is_barred:
            self._check_claims(handle, None, None)
        self._replication.acquire_save(handle, size)
        if handle.save:
            handle.save.truncate(size)
        else:
            if handle.node.staged:
                handle.node.staged.give_way()
            os.ftruncate(handle.fd, size)

    def truncate_by_path(self, node: Node, size: int, thread: int) -> None:
        handle = self.open(node, os.O_WRONLY, thread, waits=False)
        try:
            acquired = self._replication.acquire_node(thread, node)
            acquired.pass_to(handle)
            self.truncate(handle, size)
            if handle.save:
                handle.save.finish()
                handle.save.flush()
            else:
                self._note_unguarded_change(node)
        finally:
            self.release(handle)
        acquired.confirm()

    def _check_claims(self, handle: Handle, data: bytes | None, offset: int | None) -> None:
        """Before a write or a truncation (no data).

        One refusal stands for all later changes, which may rest on the refused one. An append rests on nothing, so a
        peer's log goes on once the claim has ended.
        """
        save, paths = handle.save, handle.node.paths() or ([handle.fence.path] if handle.fence else [])
        if handle.is_barred:
            raise Refused(errno.EAGAIN)
        if not paths or (save and save.is_refused()):
            return
        act, stage = Act.APPEND if handle.appends else Act.OVERWRITE, save.stage if save else None
        proposal = Proposal(
            self._claims.writer_of(handle), paths[0], act, None, Basis.OPEN, None, data, Extent.FRAGMENT
        )
        proposal.links, proposal.fence = paths, handle.fence
        verdict = self._path_checks.verdict(proposal)
        if verdict.bar is None:
            return
        if handle.appends and data is not None and not stage and verdict.reason is not Reason.FENCED:
            if save and handle.grant and handle.grant.use is Use.APPEND:  # Or it would keep the holder out.
                save.give_way()
                handle.grant.use = Use.WILL_APPEND
                grant_queue.wake(handle.node)
            is_news, handle.told_of = handle.told_of != verdict.bar.claim.epoch, verdict.bar.claim.epoch
            raise self._judge.refuse(proposal, verdict) if is_news else Refused(errno.EAGAIN)
        if stage:
            if data and (offset or 0) <= KEPT_BYTES:
                stage.write(len(stage.data) if offset is None else offset, data)
            proposal.data, proposal.extent = bytes(stage.data), stage.extent()
        refused, handle.is_barred = self._judge.refuse(proposal, verdict), True
        if save:
            save.abandon(errno.EAGAIN)
        raise refused

    def needs_flush(self, handle: Handle) -> bool:
        """Whether `close` may have something to commit. An open file may yet be moved under the guard."""
        if handle.save or not handle.writes:
            return handle.save is not None
        folder = handle.node.parent.prefix if handle.node.parent else None
        if not folder or self._replication.has_peers or self._schemas.cover_any():
            return True
        return not self._classes.untouched_folder(folder[:-1])

    def flush(self, handle: Handle) -> None:
        if handle.save:
            self._commit(handle, handle.save.flush)
        elif handle.writes:
            self._note_unguarded_change(handle.node)

    def sync(self, handle: Handle) -> None:
        if handle.save:
            self._commit(handle, handle.save.sync)

    def _commit(self, handle: Handle, commit: Callable[[], None]) -> None:
        if handle.save and handle.save.stage:
            self._replication.acquire_save(handle)
        commit()
        self._replication.confirm_save(handle)

    def _note_unguarded_change(self, node: Node) -> None:
        self._inspector.note_own_change(node.id)
        for path in node.paths():
            self._classes.changed(path)

    def release(self, handle: Handle) -> None:
        node = handle.node
        try:
            if handle.save:
                handle.save.release()
                if self._retry_queue.open and handle.grant and handle.save.files:
                    self._retry_queue.ended(handle.grant.agent, handle.save.files[0])
            elif handle.writes:
                self._note_unguarded_change(node)
        finally:
            others = node.handles
            node.handles = tuple(other for other in others if other is not handle) if len(others) > 1 else ()
            handle.save = None
            os.close(handle.fd)
            if node.queue:
                grant_queue.wake(node)
            self._replication.release(handle)

    def adopt(self, node: Node, agent: Agent, file: File, thread: int | None = None) -> None:
        """An open file has come under the guard: what its handles, or a thread's, write from now on is `agent`'s."""
        for handle in node.handles:
            save = handle.save
            if save and not (save.is_checked or save.stage or save.is_refused()) and self._is_checked(node):
                save.release()
                self._grant(handle, save.agent, Use.READ, file, 0, self._merges(save.agent, file))
            elif handle.writes and save is None and thread in (None, handle.thread):
                self.adopt_handle(handle, agent, file)

    def adopt_handle(self, handle: Handle, agent: Agent, file: File) -> None:
        handle.make_readable()
        self._grant(handle, agent, Use.READ, file, 0, self._merges(agent, file))

    def before_folder_move(self, source: bytes, target: bytes) -> list[tuple[Node, File]]:
        """Returns the files open for writing that will come under a schema, to be adopted after the move."""
        prefix = source + b"/"
        # A stage is committed by path, and nothing that happens in an untouched folder is followed.
        if self._saves.staged and self._classes.untouched_folder(target):
            for save in list(self._saves.staged):
                if any(file.path.startswith(prefix) for file in save.files):
                    save.give_way()
        written = {one.node for one in self.handles.values() if one.writes} if self._schemas.cover_any() else ()
        inside = ((node, path) for node in written for path in node.paths() if path.startswith(prefix))
        moved = ((node, target + path[len(source) :]) for node, path in inside)
        return [
            (node, file) for node, path in moved if self._schemas.covers(path) if (file := self._inspector.file(path))
        ]
