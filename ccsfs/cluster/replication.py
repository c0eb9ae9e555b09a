"""`Replication` in a shared workspace: which paths each kind of change locks, and which commits it waits for."""

import contextlib
import errno
import functools
import os
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from dataclasses import dataclass

import trio

from ccsfs.base import retry
from ccsfs.cluster.acquiring import Acquirer, Intent
from ccsfs.cluster.disk import Disk
from ccsfs.cluster.locks import Busy, CutOff, Lock, Wakeup
from ccsfs.cluster.outgoing import Outgoing
from ccsfs.cluster.pending import PendingCommit, PendingCommits, first_lost
from ccsfs.cluster.scan import Scan
from ccsfs.cluster.sharing import Sharing
from ccsfs.cluster.writers import Writers
from ccsfs.engine.commit_points import is_held_elsewhere, is_last_flush
from ccsfs.engine.refusals import Refused
from ccsfs.engine.replication import NOTHING_ACQUIRED, Acquired, HeldPath, Replication
from ccsfs.engine.save import Save, Saves
from ccsfs.workspace import grant_queue
from ccsfs.workspace.handles import Handle
from ccsfs.workspace.nodes import Folder, Node, gone
from coordinator import tuning
from coordinator.rules.agents import Agent
from coordinator.rules.grants import Use
from coordinator.rules.model import KEPT_BYTES, Act, Content, Reason
from coordinator.store.postgres.footprints import listing_name
from coordinator.store.postgres.replica import Replica

_BRIEF_SECONDS = 0.03


@dataclass(eq=False)
class _Locked(Acquired):
    _pending: PendingCommits
    _writers: Writers
    _intent: Intent
    _lock: Lock | None
    _finish: Callable[[Agent], None]  # Commits what the change has left uncommitted.

    def confirm(self) -> None:
        self._finish(agent := self._intent.agent)
        retry.after_success(functools.partial(_raise_if_lost, self._pending.touching(self._intent.paths), agent))

    def pass_to(self, handle: Handle) -> None:
        self._writers.attach(handle, self._lock)


async def _raise_if_lost(commits: list[PendingCommit], agent: Agent) -> None:
    if lost := await first_lost(commits):
        raise lost.error(agent.started.pid, errno.EAGAIN)


@dataclass(eq=False)
class SharedReplication(Replication):
    _replica: Replica
    _sharing: Sharing
    _saves: Saves
    _wakeup: Wakeup
    _acquirer: Acquirer
    _pending: PendingCommits
    _writers: Writers
    _outgoing: Outgoing
    _scan: Scan
    _disk: Disk

    has_peers = True

    def catch_up(self) -> None:
        retry.answer("caught up", self._acquirer.catch_up)

    def _acquire(
        self,
        thread: int,
        paths: list[bytes],
        act: Act,
        finish: Callable[[Agent], None] = lambda _: None,
        opens: bool = False,
    ) -> Acquired:
        if not paths:
            return NOTHING_ACQUIRED
        intent = Intent(paths, self._agent(thread), act, is_for_handle=opens, locks_file=not opens)
        return _Locked(self._pending, self._writers, intent, self._lock(intent), finish)

    def _lock(self, intent: Intent) -> Lock | None:
        tracked = self._sharing.tracked(intent.paths)
        if lock := self._acquirer.for_call(intent):
            lock.tracked |= tracked
        return lock

    def _agent(self, thread: int) -> Agent:
        return self._saves.processes.agent(thread) or self._saves.processes.stranger()

    def _shared(self, paths: Iterable[bytes]) -> list[bytes]:
        sharing = self._sharing
        return [path for path in paths if (sharing.shares(path) if path.endswith(b"/") else sharing.shares_file(path))]

    # Names

    def acquire_name(self, thread: int, path: bytes, act: Act) -> Acquired:
        paths = self._shared([path])
        if paths and act is Act.REMOVE:
            paths = [] if path in self._sharing.too_big else [path[:-1], path] if path.endswith(b"/") else paths
        return self._acquire(thread, paths, act)

    def acquire_link(self, thread: int, node: Node, path: bytes) -> Acquired:
        sources = node.paths()
        return self._acquire(thread, self._arriving(thread, sources[0], path) if sources else [], Act.CREATE)

    def acquire_move(self, thread: int, source: bytes, target: bytes, exchange: bool) -> Acquired:
        if not (self._saves.backing.is_folder(source) or (exchange and self._saves.backing.is_folder(target))):
            paths = self._arriving(thread, source, target)
            paths += self._arriving(thread, target, source) if exchange else self._shared([source])
            return self._acquire(thread, paths, Act.MOVE)
        shared = self._shared([source + b"/", target + b"/"])
        if shared and exchange:
            raise OSError(errno.EINVAL, "shared folders cannot be exchanged")

        def finish(agent: Agent) -> None:
            if target + b"/" in shared:
                retry.after_success(
                    functools.partial(self._share_arrivals, target, agent, self._pending.touching([source]))
                )

        return self._acquire(thread, [source, target] if shared else [], Act.MOVE, finish)

    def _arriving(self, thread: int, source: bytes, target: bytes) -> list[bytes]:
        if not self._sharing.shares_file(target, source):
            return []
        if (status := self._saves.backing.probe(source)) and status.st_size > KEPT_BYTES:
            raise self._acquirer.too_big(Intent([target], self._agent(thread), Act.OVERWRITE))
        return [target]

    async def _share_arrivals(self, folder: bytes, agent: Agent, move: list[PendingCommit]) -> None:
        """Files that were not shared under their old names."""
        await _raise_if_lost(move, agent)
        with self._pending.gathering([folder]) as commits:
            await self._scan.folder(folder)
        await _raise_if_lost(commits, agent)

    def acquire_node(self, thread: int, node: Node, sets_access_list: bool = False) -> Acquired:
        if node.parent is None and retry.current_call() and not isinstance(node, Folder):
            raise gone()  # Another host's commit has replaced it while this call waited.
        paths = self._shared(filter(None, [node.prefix]) if isinstance(node, Folder) else node.paths())

        def finish(agent: Agent) -> None:
            for path in paths:
                if sets_access_list:  # That sets the mode too, and `cp -a` sets it so.
                    self._scan.visit(path, agent=agent)
                elif node.handles:  # A save takes the mode into its commit, but may turn out to need none.
                    self._scan.notice(path)

        return self._acquire(thread, paths, Act.OVERWRITE, finish)

    # Saves

    def acquire_open(self, thread: int, node: Node, act: Act, flags: int) -> Acquired:
        """Without O_TRUNC, the first write acquires. In an outage, an open that can only write fails at once."""
        is_needed = flags & os.O_TRUNC or (flags & os.O_ACCMODE == os.O_WRONLY and self._acquirer.is_cut_off())
        return self._acquire(thread, self._shared(node.paths()) if is_needed else [], act, opens=True)

    def acquire_create(self, thread: int, path: bytes, act: Act, mode: int, flags: int) -> Acquired:
        if self._sharing.is_temporary(path, mode, flags):
            self._scan.hold_back(path)
            return NOTHING_ACQUIRED
        # Another host's file may have arrived while this call waited for it.
        is_new = self._sharing.shares(path) and self._saves.backing.probe(path) is None
        return self._acquire(thread, [path] if is_new else [], act, opens=True)

    def acquire_save(self, handle: Handle, end: int = 0, data: bytes | None = None) -> None:
        save, node, sharing = handle.save, handle.node, self._sharing
        if handle.appends and data and (retry.current_call() or len(node.handles) > 1):
            self._disk.refresh_soon(node)  # The kernel's idea of the end may be old.
        if save is None or save.is_refused():
            return
        self._writers.check(handle)
        has_lock = self._writers.has_lock(handle)
        if (has_lock and end <= KEPT_BYTES) or not (paths := self._shared(node.paths())):
            return
        intent = Intent(paths, save.agent, Act.APPEND if handle.appends else Act.OVERWRITE, save.stage, data, True)
        try:
            # A linker's output or a database may have been shared while it was empty.
            if end > KEPT_BYTES and not sharing.stays_for_content(paths[0], sharing.head(paths[0]), False):
                raise self._acquirer.too_big(intent)
            if not has_lock:
                self._writers.attach(handle, self._lock(intent))
        except Refused as refused:
            if not handle.appends or save.stage:
                save.abandon(refused.errno or errno.EIO)
            raise

    def confirm_save(self, handle: Handle) -> None:
        if isinstance(save := handle.save, Save) and handle in self._writers.all:
            if self._writers.has_lock(handle) and self._ends_without_a_write(handle, save):
                save.sync()
            retry.after_success(functools.partial(self._await_save, handle))

    def release(self, handle: Handle) -> None:
        self._writers.close(handle)

    def _ends_without_a_write(self, handle: Handle, save: Save) -> bool:
        """On one host, a file that was only created or emptied is committed once its caller has long gone on."""
        if save.stage and self._saves.staged[save]:
            return is_last_flush(save.agent, handle.node) and not is_held_elsewhere(handle.node)
        return self._writers.is_unsettled(handle) and is_last_flush(save.agent, handle.node)

    async def _await_save(self, handle: Handle) -> None:
        """A save of the bytes that the file holds makes no commit, but those bytes may be undecided."""
        if writer := self._writers.all.get(handle):
            if handle.save and handle.save.files and not handle.save.stage:
                writer.commits += [
                    one for one in self._pending.touching(handle.node.paths()) if one not in writer.commits
                ]
            with trio.move_on_after(_BRIEF_SECONDS) as brief:
                await first_lost(writer.commits)
            if brief.cancelled_caught:
                await retry.run(lambda: _downgrade_grant(handle))
                await first_lost(writer.commits)
            await retry.run(lambda: self._writers.check(handle))

    # Batches

    @contextlib.asynccontextmanager
    async def acquire_batch(
        self, agent: Agent, contents: Mapping[bytes, Content], read: Iterable[bytes], listed: Iterable[bytes]
    ) -> AsyncIterator[HeldPath | None]:
        """The database also checks what the batch has read, and the folders that it has listed. Raises `CutOff`."""
        paths = [path for path in contents if await retry.run(functools.partial(self._sharing.shares, path))]
        if not paths:
            yield None
            return
        for path in paths:
            if contents[path].size > KEPT_BYTES and not contents[path].product:
                raise Refused.of(path, Reason.TOO_BIG)
        paths += [path[:-1] for path in paths if path.endswith(b"/") and not contents[path].digest]
        read = [path + b"/" if path + b"/" in self._replica.paths else path for path in set(read).difference(paths)]
        tracked = await retry.run(lambda: self._sharing.tracked(paths))
        task, held = trio.lowlevel.current_task(), None
        async with contextlib.AsyncExitStack() as stack:
            try:
                lock = await stack.enter_async_context(self._acquirer.locked(agent, paths, read))
                lock.tracked |= tracked
            except Busy as busy:
                is_edited = busy.blocker.path in contents
                held = HeldPath(busy.blocker.path if is_edited else paths[0], self._acquirer.holder(busy))
            self._outgoing.reads[task] = [*read, *map(listing_name, listed)]
            try:
                yield held
            finally:
                del self._outgoing.reads[task]
                self._wakeup.set()
            commits = self._pending.touching(paths)
        if (lost := await first_lost(commits)) and lost.loss:
            reason, cause = lost.loss
            if reason is Reason.CUT_OFF:
                raise CutOff(cause)
            raise Refused.of(paths[0], Reason.TOO_BIG if reason is Reason.TOO_BIG else Reason.CHANGED)


def _downgrade_grant(handle: Handle) -> None:
    """A save that only waits for the database must keep neither readers nor the next writer waiting."""
    grant, node = handle.grant, handle.node
    if grant and handle.save and not handle.save.is_under_way() and is_last_flush(grant.agent, node):
        grant.use, grant.since = Use.READ, grant.since - tuning.WAIT_SECONDS
        grant_queue.wake(node)
