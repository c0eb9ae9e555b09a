"""The table of claims and gates as it is now: which of them bars a change, and their records in the store."""

import contextlib
import itertools
import logging
import os
import stat
import time
from collections.abc import Callable, Collection, Iterator
from typing import Final, NamedTuple

import trio

from ccsfs.engine import explain_claims
from ccsfs.workspace import walk
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.classes import Classifier
from ccsfs.workspace.handles import Handle
from ccsfs.workspace.nodes import Node, Nodes
from ccsfs.workspace.processes import Processes
from coordinator.rules.agents import Agent
from coordinator.rules.claim import Claim, Kind, Who
from coordinator.rules.claims import Claims
from coordinator.rules.proposal import Bar, Proposal
from coordinator.state import claim_records
from coordinator.state.coordinator import Coordinator
from coordinator.store.interface import Batch, StoreError
from coordinator.text.globs import Glob, Globs

log = logging.getLogger(__name__)

_RECHECK_SECONDS: Final = 1.0


class Start(NamedTuple):
    """A gate's files as they were when it began."""

    stamps: dict[bytes, os.stat_result]
    digests: dict[bytes, bytes]  # Of those that were checked. A coarse clock may hide an edit from the stamps.


class ClaimRecords:
    """Keeps the table in the store. With several hosts, the records have the waiters too."""

    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator

    def load(self) -> Claims:
        return claim_records.load(self._coordinator.store)

    def is_behind(self, table: Claims) -> bool:
        return bool(table.unsaved)

    def write(self, table: Claims, batch: Batch) -> None:
        self._coordinator.store.write(batch)

    def enter(self, table: Claims, wanted: Claim, who: Who) -> None:
        """Before the table gets the request."""


class LiveClaims:
    """Callers test `active` first."""

    def __init__(
        self,
        coordinator: Coordinator,
        backing: Backing,
        nodes: Nodes,
        classes: Classifier,
        processes: Processes,
        handles: Collection[Handle],
        clock: Callable[[], float] = time.time,
        records: ClaimRecords | None = None,
    ) -> None:
        self._time = clock
        self._coordinator = coordinator
        self._backing = backing
        self._nodes = nodes
        self._classes = classes
        self._processes = processes
        self.handles = handles  # All that are open.
        self._records = records or ClaimRecords(coordinator)
        self.table = self._records.load()
        self.active = bool(self.table.held or self.table.fences)
        self._due = 0.0  # Until then no lease lapses, and no holder has ended.
        self.changed = trio.Event()
        self.starts: dict[int, Start] = {}  # Of each gate.
        self._inodes: dict[int, dict[int, bytes]] = {}  # For each claim that was asked, its files with several names.

    @contextlib.contextmanager
    def changing(self) -> Iterator[Claims]:
        """The table as it is now. What changes in it is stored at the end."""
        self._advance()
        try:
            self.table.serve(self._time())  # Another host may have released what a waiter wants.
            yield self.table
        finally:
            self._settle()

    def request(self, wanted: Claim, who: Who) -> None:
        with self.changing() as table:
            self._records.enter(table, wanted, who)
            table.request(wanted, who, self._time())

    def touch(self, agent: Agent) -> None:
        """The agent is at work, which renews its leases."""
        self._advance()
        if self.table.held:
            self.table.touch(Who.of(agent), self._time())
            self._settle()

    def bar(self, proposal: Proposal) -> Bar | None:
        """The first claim or gate that keeps the proposal from one of its paths."""
        agent, path = proposal.agent, proposal.path
        self.touch(agent)
        paths = [*proposal.links] or [path]
        if proposal.links and (node := self._nodes.find(path)) and node.may_be_shared():
            if not all(map(self._classes.untouched_folder, paths)):
                claims = *self.table.held.values(), *self.table.fences.values()
                paths += filter(None, (self._name_in(claim, node) for claim in claims))
        elif stat.S_ISLNK(proposal.mode or 0):  # In the place of a folder, it would give the paths in that to others.
            texts = (glob.text for claim in self.table.held.values() for glob in claim.globs)
            paths += (text for text in texts if text.startswith(path + b"/"))
        who = Who.of(agent)
        for path in paths:
            for claim in self.table.bars(who, path.removesuffix(b"/")):
                if not self._is_incidental(claim, path) and not self.table.is_heeded(agent, claim):
                    return Bar(path.removesuffix(b"/"), claim)
        return None

    def may_bar(self, agent: Agent, *folders: bytes) -> bool:
        """From anything in one of these folders."""
        who, table = Who.of(agent), self.table
        others = (one for one in table.held.values() if one.kind is Kind.GATE or not one.holder.includes(who))
        return any(self._may_cover(claim, folder) for claim in (*others, *table.fences.values()) for folder in folders)

    def fence(self, agent: Agent, paths: list[bytes]) -> Bar | None:
        """A claim on one of these paths that `agent` has lost, and may still believe in."""
        bars = (Bar(path, claim) for path in paths for claim in self.table.bars(Who.of(agent), path) if claim.fences)
        return next((bar for bar in bars if not self.table.is_heeded(agent, bar.claim)), None)

    def tell(self, agent: Agent, bar: Bar) -> str:
        """What stands in the way, as the rest of a sentence about the path. The agent counts as told."""
        now = self._time()
        with self.changing() as table:
            lost = table.refused(Who.of(agent), bar.path, now)
        return explain_claims.obstacle(bar.claim, lost, now)

    def covered(self, claim: Claim) -> Iterator[tuple[bytes, os.stat_result | None]]:
        """Each path that it comes across on the disk, with its status if the claim covers it."""
        backing = self._backing
        for stem in {glob.stem() for glob in claim.globs}:
            inside = walk.below(backing, stem, lambda folder: not folder or self._may_cover(claim, folder))
            for path, _ in itertools.chain([(stem, True)], inside):
                with contextlib.suppress(PermissionError):
                    is_covered = claim.paths.covers(path) and not self._is_incidental(claim, path)
                    yield path, backing.probe(path) if is_covered else None

    def note_end(self, key: str, was_killed: Callable[[], bool]) -> None:
        self._due = 0.0
        if self.active and self.table.would_pass_on(key) and was_killed():
            self.table.killed(key)

    def forget_links(self) -> None:
        """A file has got another name."""
        self._inodes.clear()

    def _is_incidental(self, claim: Claim, path: bytes) -> bool:
        """A claim on `.` is none on `.git` or `node_modules`. Only a glob that lies in such a folder covers it."""
        classes = self._classes
        if not classes.untouched_folder(path[: max(0, path.rfind(b"/"))]):
            return False
        stems = (glob.stem() for glob in claim.globs if path.startswith(glob.stem()) and Globs([glob]).covers(path))
        return not any(stem and classes.untouched_folder(stem) for stem in stems)

    def _name_in(self, claim: Claim, node: Node) -> bytes | None:
        """A hard link that the claim covers, which the kernel may never have asked about."""
        if claim.epoch not in self._inodes:
            files = ((path, its) for path, its in self.covered(claim) if its)
            self._inodes[claim.epoch] = {self._nodes.id_of(its): path for path, its in files if its.st_nlink > 1}
        path = self._inodes[claim.epoch].get(node.id)
        return path if path and self._nodes.is_at(node, path) else None

    def _may_cover(self, claim: Claim, folder: bytes) -> bool:
        """Anything in that folder."""
        if not (claim.paths.covers(folder) or claim.paths.meets(Glob(folder))):
            return False
        is_untouched = self._classes.untouched_folder
        return not is_untouched(folder) or any(stem and is_untouched(stem) for stem in map(Glob.stem, claim.globs))

    def writer_of(self, handle: Handle) -> Agent:
        if handle.save:
            return handle.save.agent
        return handle.opener or self._processes.known(handle.thread) or self._processes.stranger()

    # Records

    def _advance(self) -> None:
        self._processes.reap()
        if (now := self._time()) >= self._due:
            self.table.advance(now, self._is_running)
            self._settle()
            self._due = min([now + _RECHECK_SECONDS, *(claim.expires for claim in self.table.held.values())])

    def _is_running(self, key: str) -> bool:
        """A name never ends, and the end of a process on another host is noticed there."""
        return key in self._coordinator.agents.running or key.startswith(("@", "/"))

    def _settle(self) -> None:
        table = self.table
        while table.newly_fenced:
            self._bar_handles(table.newly_fenced.pop())
        if self._records.is_behind(table):
            self._due = 0.0
            self.active = bool(table.held or table.fences)
            self._inodes = {epoch: known for epoch, known in self._inodes.items() if epoch in table.held}
            self.starts = {epoch: known for epoch, known in self.starts.items() if epoch in table.held}
            self.wake()
            try:
                claim_records.save(table, self._coordinator, lambda batch: self._records.write(table, batch))
            except StoreError as problem:  # They hold all the same, and the next change tries again.
                log.error("claims are not stored yet: %s", problem)

    def wake(self) -> None:
        self.changed.set()
        self.changed = trio.Event()

    def _bar_handles(self, lost: Claim) -> None:
        for handle in self.handles:
            if handle.writes and not handle.fence and lost.holder.includes(Who.of(self.writer_of(handle))):
                for path in filter(lost.paths.covers, handle.node.paths()):
                    if not self._is_incidental(lost, path):
                        handle.fence = Bar(path, lost)
