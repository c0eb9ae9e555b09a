"""Puts claims and gates in the way of every change, and keeps their records."""

import contextlib
import errno
import itertools
import logging
import os
import stat
import time
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, Final, NamedTuple

import trio

from ccsfs.engine import explain_claims
from ccsfs.engine.refusals import Draft, Refused
from ccsfs.workspace import grant_queue, walk
from ccsfs.workspace.nodes import Node
from coordinator.rules.agents import Agent
from coordinator.rules.claim import Claim, Kind, State, Who
from coordinator.rules.claims import Claims
from coordinator.rules.grants import Use
from coordinator.rules.model import KEPT_BYTES, Act, Extent, Reason
from coordinator.state import claim_records
from coordinator.store.interface import Batch, StoreError
from coordinator.text.globs import Glob, Globs

if TYPE_CHECKING:
    from ccsfs.engine.core import Guard
    from ccsfs.engine.open_files import Handle

log = logging.getLogger(__name__)

_RECHECK_SECONDS: Final = 1.0


class Bar(NamedTuple):
    """Why a path may not be changed."""

    path: bytes
    claim: Claim

    @property
    def reason(self) -> Reason:
        if self.claim.state is not State.HELD:
            return Reason.FENCED
        return Reason.GATED if self.claim.kind is Kind.GATE else Reason.CLAIMED


class Start(NamedTuple):
    """A gate's files as they were when it began."""

    stamps: dict[bytes, os.stat_result]
    digests: dict[bytes, bytes]  # Of those that were checked. A coarse clock may hide an edit from the stamps.


class LiveClaims:
    """Callers test `active` first. Only the checks that take a thread may raise `Retry`."""

    def __init__(self, guard: "Guard") -> None:
        self._guard = guard
        self.table = self._load()
        self.active = bool(self.table.held or self.table.fences)
        guard.processes.on_end = self.note_end
        self._due = 0.0  # Until then no lease lapses, and no holder has ended.
        self.changed = trio.Event()
        self.handles: Collection[Handle] = ()  # All that are open.
        self.starts: dict[int, Start] = {}  # Of each gate.
        self._inodes: dict[int, dict[int, bytes]] = {}  # For each claim that was asked, its files with several names.

    @contextlib.contextmanager
    def changing(self) -> Iterator[Claims]:
        """The table as it is now. What changes in it is stored at the end."""
        self._advance()
        try:
            yield self.table
        finally:
            self._settle()

    def ask(self, wish: Claim, who: Who) -> None:
        with self.changing() as table:
            table.ask(wish, who, time.time())

    def touch(self, agent: Agent) -> None:
        """The agent is at work, which renews its leases."""
        self._advance()
        if self.table.held:
            self.table.touch(Who.of(agent), time.time())
            self._settle()

    def bar(self, agent: Agent, *paths: bytes) -> Bar | None:
        """What keeps `agent` from changing one of these paths, as far as claims and gates go.

        A folder's path may end with a slash.
        """
        self.touch(agent)
        return self._first_bar(agent, list(paths))

    def fence(self, agent: Agent, paths: list[bytes]) -> Bar | None:
        """A claim on one of these paths that `agent` has lost, and may still believe in."""
        bars = (Bar(path, claim) for path in paths for claim in self.table.bars(Who.of(agent), path) if claim.fences)
        return next((bar for bar in bars if not self.table.is_heeded(agent, bar.claim)), None)

    def tell(self, agent: Agent, bar: Bar) -> str:
        """What stands in the way, as the rest of a sentence about the path. The agent counts as told."""
        now = time.time()
        with self.changing() as table:
            lost = table.refused(Who.of(agent), bar.path, now)
        return explain_claims.obstacle(bar.claim, lost, now)

    def refuse(self, agent: Agent, bar: Bar, act: Act, code: int, draft: Draft | None = None) -> Refused:
        guard, note = self._guard, self.tell(agent, bar)
        file, holder = guard.coordinator.files.get(bar.path), bar.claim.holder
        return guard.refusals.refuse(agent, file, act, bar.reason, code, draft=draft, holder=holder, detail=note)

    def covered(self, claim: Claim) -> Iterator[tuple[bytes, os.stat_result | None]]:
        """Each path that it comes across on the disk, with its status if the claim covers it."""
        backing = self._guard.backing
        for stem in {glob.stem() for glob in claim.globs}:
            inside = walk.below(backing, stem, lambda folder: not folder or self._may_cover(claim, folder))
            for path, _ in itertools.chain([(stem, True)], inside):
                with contextlib.suppress(PermissionError):
                    is_covered = claim.paths.covers(path) and not self._is_incidental(claim, path)
                    yield path, backing.probe(path) if is_covered else None

    # The mount's requests

    def check_path(self, thread: int, path: bytes, act: Act) -> Agent | None:
        """Returns the thread's agent."""
        if (agent := self._guard.processes.agent(thread)) and (bar := self.bar(agent, path)):
            raise self.refuse(agent, bar, act, errno.EAGAIN)
        return agent

    def check_symlink(self, thread: int, path: bytes) -> None:
        """A symlink in the place of a missing folder would give the claimed paths in it to other files."""
        if agent := self._guard.processes.agent(thread):
            texts = (glob.text for claim in self.table.held.values() for glob in claim.globs)
            if bar := self._first_bar(agent, [text for text in texts if text.startswith(path + b"/")]):
                raise self.refuse(agent, bar, Act.CREATE, errno.EAGAIN)

    def check_node(self, thread: int, node: Node, act: Act | None) -> Agent | None:
        """Without an act, it is only read. Returns the thread's agent."""
        agent = self._guard.processes.agent(thread)
        if agent and act is None:
            self.touch(agent)
        elif agent and act and (bar := self._bar_on_node(agent, node)):
            raise self.refuse(agent, bar, act, errno.EAGAIN)
        return agent

    def check_rename(self, thread: int, source: bytes, target: bytes, exchanges: bool) -> None:
        agent, backing = self._guard.processes.agent(thread), self._guard.backing
        if agent is None or (status := backing.probe(source)) is None:
            return
        if bar := self.bar(agent, target):
            has_bytes = stat.S_ISREG(status.st_mode) and status.st_size <= KEPT_BYTES
            draft = None
            with contextlib.suppress(PermissionError):
                draft = Draft(backing.read(source), Extent.WHOLE, mode=status.st_mode) if has_bytes else None
            raise self.refuse(agent, bar, Act.OVERWRITE, errno.EAGAIN, draft)
        bar = self._first_bar(agent, [source])
        if stat.S_ISDIR(status.st_mode):
            bar = bar or self._bar_on_contents(agent, source, target)
        elif stat.S_ISLNK(status.st_mode):
            self.check_symlink(thread, target)
        if bar := bar or (self._bar_on_contents(agent, target, source) if exchanges else None):
            raise self.refuse(agent, bar, Act.MOVE, errno.EAGAIN)

    def check_handle(self, handle: "Handle", data: bytes | None, offset: int | None = None) -> None:
        """Before a write, a truncation (no data) or the commit of a stage.

        One refusal stands for all later changes, which may rest on the refused one. An append rests on nothing, so a
        peer's log goes on once the claim has ended.
        """
        code = errno.EAGAIN if data is None else errno.ESTALE
        agent = self._agent_of(handle)
        bar = self._bar_on_node(agent, handle.node) if self.active and not handle.barred else None
        if not (bar := handle.barred or bar):
            return
        only_appends = handle.appends and data is not None and not (handle.save and handle.save.stage)
        if only_appends and not handle.barred and bar.reason is not Reason.FENCED:
            raise self._refuse_append(handle, agent, bar, data)
        handle.barred = bar
        if handle.was_told:
            raise Refused(code)
        handle.was_told, save = True, handle.save
        draft = Draft(data)
        if save and (stage := save.stage):
            if data and (offset or 0) <= KEPT_BYTES:
                stage.write(len(stage.data) if offset is None else offset, data)
            draft = Draft(bytes(stage.data), stage.extent())
        refused = self.refuse(agent, bar, Act.APPEND if handle.appends else Act.OVERWRITE, code, draft)
        if save:
            save.call_off()
        raise refused

    def _refuse_append(self, handle: "Handle", agent: Agent, bar: Bar, data: bytes | None) -> Refused:
        if handle.save and handle.grant and handle.grant.use is Use.APPEND:  # Or it would keep the holder out.
            handle.save.give_way()
            handle.grant.use = Use.WILL_APPEND
            grant_queue.wake(handle.node)
        is_news, handle.told_of = handle.told_of != bar.claim.epoch, bar.claim.epoch
        return self.refuse(agent, bar, Act.APPEND, errno.ESTALE, Draft(data)) if is_news else Refused(errno.ESTALE)

    def note_end(self, key: str, was_killed: Callable[[], bool]) -> None:
        self._due = 0.0
        if self.active and self.table.would_pass_on(key) and was_killed():
            self.table.killed(key)

    def forget_links(self) -> None:
        """A file has got another name."""
        self._inodes.clear()

    def _first_bar(self, agent: Agent, paths: list[bytes]) -> Bar | None:
        who = Who.of(agent)
        for path in paths:
            for claim in self.table.bars(who, path.removesuffix(b"/")):
                if not self._is_incidental(claim, path) and not self.table.is_heeded(agent, claim):
                    return Bar(path.removesuffix(b"/"), claim)
        return None

    def _is_incidental(self, claim: Claim, path: bytes) -> bool:
        """A claim on `.` is none on `.git` or `node_modules`. Only a glob that lies in such a folder covers it."""
        classes = self._guard.classes
        if not classes.untouched_folder(path[: max(0, path.rfind(b"/"))]):
            return False
        stems = (glob.stem() for glob in claim.globs if path.startswith(glob.stem()) and Globs([glob]).covers(path))
        return not any(stem and classes.untouched_folder(stem) for stem in stems)

    def _bar_on_node(self, agent: Agent, node: Node) -> Bar | None:
        paths = node.paths()
        bar = self.bar(agent, *paths)
        if bar is None and node.shared and not all(map(self._guard.classes.untouched_folder, paths)):
            claims = *self.table.held.values(), *self.table.fences.values()
            bar = self._first_bar(agent, [path for claim in claims if (path := self._name_in(claim, node))])
        return bar

    def _name_in(self, claim: Claim, node: Node) -> bytes | None:
        """A hard link that the claim covers, which the kernel may never have asked about."""
        if claim.epoch not in self._inodes:
            files = ((path, its) for path, its in self.covered(claim) if its)
            self._inodes[claim.epoch] = {self._guard.nodes.id_of(its): path for path, its in files if its.st_nlink > 1}
        path = self._inodes[claim.epoch].get(node.id)
        return path if path and self._guard.nodes.is_at(node, path) else None

    def _bar_on_contents(self, agent: Agent, source: bytes, target: bytes) -> Bar | None:
        """To rename a folder removes each path in it, and makes another."""
        who, table = Who.of(agent), self.table
        others = (one for one in table.held.values() if one.kind is Kind.GATE or not one.holder.includes(who))
        claims = *others, *table.fences.values()

        def may_be_covered(folder: bytes) -> bool:
            ends = folder, target + folder[len(source) :]
            return any(self._may_cover(claim, end) for claim in claims for end in ends)

        for path, _ in walk.below(self._guard.backing, source, may_be_covered):
            if bar := self._first_bar(agent, [path, target + path[len(source) :]]):
                return bar
        return None

    def _may_cover(self, claim: Claim, folder: bytes) -> bool:
        """Anything in that folder."""
        if not (claim.paths.covers(folder) or claim.paths.meets(Glob(folder))):
            return False
        is_untouched = self._guard.classes.untouched_folder
        return not is_untouched(folder) or any(stem and is_untouched(stem) for stem in map(Glob.stem, claim.globs))

    def _agent_of(self, handle: "Handle") -> Agent:
        if handle.save:
            return handle.save.writer()
        processes = self._guard.processes
        return handle.opener or processes.known(handle.thread) or processes.stranger()

    # Records

    def _advance(self) -> None:
        self._guard.processes.reap()
        if (now := time.time()) >= self._due:
            self.table.advance(now, self._is_running)
            self._settle()
            self._due = min([now + _RECHECK_SECONDS, *(claim.expires for claim in self.table.held.values())])

    def _is_running(self, key: str) -> bool:
        return key in self._guard.coordinator.agents.running or key.startswith("@")

    def _settle(self) -> None:
        table = self.table
        while table.newly_fenced:
            self._bar_handles(table.newly_fenced.pop())
        if self._is_unsaved():
            self._due = 0.0
            self.active = bool(table.held or table.fences)
            self._inodes = {epoch: known for epoch, known in self._inodes.items() if epoch in table.held}
            self.starts = {epoch: known for epoch, known in self.starts.items() if epoch in table.held}
            self.wake()
            try:
                claim_records.save(table, self._guard.coordinator, self._store)
            except StoreError as problem:  # They hold all the same, and the next change tries again.
                log.error("claims are not stored yet: %s", problem)

    def _is_unsaved(self) -> bool:
        return bool(self.table.unsaved)

    def wake(self) -> None:
        self.changed.set()
        self.changed = trio.Event()

    def _bar_handles(self, lost: Claim) -> None:
        for handle in self.handles:
            if handle.writes and not handle.barred and lost.holder.includes(Who.of(self._agent_of(handle))):
                for path in filter(lost.paths.covers, handle.node.paths()):
                    if not self._is_incidental(lost, path):
                        handle.barred = Bar(path, lost)

    def _store(self, batch: Batch) -> None:
        self._guard.coordinator.store.write(batch)

    def _load(self) -> Claims:
        return claim_records.load(self._guard.coordinator.store)
