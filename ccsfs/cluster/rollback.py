"""Rolls back commits that the database has not accepted: first the drafts, then the disk, then the journal."""

import itertools
import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ccsfs.cluster.claims import SharedClaims
from ccsfs.cluster.disk import Disk, content_in
from ccsfs.cluster.pending import PendingCommits
from ccsfs.engine.refusals import Draft, Refusals
from ccsfs.engine.save import Saves
from ccsfs.features.inbox.messages import Messages
from ccsfs.workspace.barrier import Barrier
from ccsfs.workspace.foreign_edits import Inspector
from coordinator.rules.agents import Agent, Role
from coordinator.rules.model import ABSENT, Act, Content, Extent, Reason
from coordinator.state.coordinator import Coordinator
from coordinator.store.postgres.commits import has_content, is_inside
from coordinator.store.postgres.replica import Replica, Undecided, with_dependents

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Rollback:
    _coordinator: Coordinator
    _replica: Replica
    _barrier: Barrier
    _inspector: Inspector
    _refusals: Refusals
    _saves: Saves
    _messages: Messages
    _pending: PendingCommits
    _disk: Disk
    _claims: SharedClaims
    is_under_way: bool = False

    def settle(self, paths: Iterable[bytes], folders: Iterable[bytes] = ()) -> None:
        """Makes commits of the saves that are under way there, so that they can be judged and kept."""
        if self._saves.staged or self._inspector.unsettled:
            paths, folders = set(paths), list(folders)

            def is_concerned(path: bytes) -> bool:
                return path in paths or any(is_inside(path, folder) for folder in folders)

            for save in [save for save in self._saves.staged if any(is_concerned(file.path) for file in save.files)]:
                save.give_way()
            for commit in {commit for file, commit in self._inspector.unsettled.items() if is_concerned(file.path)}:
                commit()

    async def roll_back(self, is_lost: Callable[[Undecided], bool], reason: Reason, cause: str) -> bool:
        """The caller has closed the barrier. Returns whether there were any."""
        is_any = False
        while lost := with_dependents(self._pending.undecided(), is_lost):
            paths = {path for one in lost for path in one.paths}
            self._barrier.paths.update(paths)
            self.settle(paths, (target for one in lost for _, target in one.moves))
            lost, is_any = with_dependents(self._pending.undecided(), is_lost), True
            # The newest run without a folder's move, or the newest move, is all that the present paths hold for.
            run = list(itertools.takewhile(lambda one: not one.moves, reversed(lost))) or lost[-1:]
            self.is_under_way = True
            try:
                await self._roll_back(run, reason, cause)
            finally:
                self.is_under_way = False
        return is_any

    async def _roll_back(self, newest_first: list[Undecided], reason: Reason, cause: str) -> None:
        coordinator = self._coordinator
        goal, told = dict[bytes, Content](), dict[tuple[bytes, Agent], str | None]()
        waiting = [self._pending.by_id[one.commit.id] for one in newest_first]
        for one, pending in zip(newest_first, waiting, strict=True):
            pending.loss = reason, cause  # Even if the database accepts it while the disk is being put back.
            found = {entry.path: entry for entry in one.found}
            before = {
                path: content_in(found.get(path) or self._replica.before(path, one.sequence)) for path in one.paths
            }
            agent = pending.agent or self._agent_of(one)
            for entry in one.commit.entries:
                if entry.message and entry.digest == ABSENT:
                    continue  # It is only pending again.
                if (entry.path, agent) not in told:
                    data = coordinator.contents.get(entry.digest) if has_content(entry) else None
                    base = before.get(entry.path)
                    draft = Draft(data, Extent.WHOLE, (base.digest,) if base and base.size else (), mode=entry.mode)
                    act = Act.MOVE if one.moves else Act.REMOVE if entry.digest == ABSENT else Act.OVERWRITE
                    file = coordinator.files.get(entry.path)
                    refused = self._refusals.refuse(agent, file, act, reason, draft=draft, detail=cause)
                    told[entry.path, agent] = refused.line
                pending.line = pending.line or told[entry.path, agent]
            goal |= before | {entry.path: content_in(entry) for entry in one.replaced}
        known = {entry.digest for one in newest_first for entry in one.commit.entries}
        for source, target in newest_first[0].moves_back():
            self._disk.move_folder(source, target)
        # Content that was purged cannot come back. What is on the disk in its place counts as a foreign edit.
        await self._disk.put({path: old for path, old in goal.items() if self._disk.can_put(old)}, known)
        kinds = self._roll_back_later_records(newest_first, (reason, cause))
        for one, pending in zip(newest_first, waiting, strict=True):
            self._replica.roll_back(one)
            if one.moves:
                coordinator.folders_moved(pending.agent, one.moves_back(), time.time())
        for path in goal:
            coordinator.files.reload(coordinator.files.get(path))
        if any(coordinator.files.get(path).message for path in goal):
            self._messages.forget()
        for versions in coordinator.commits, coordinator.foreign_edits:
            for file, version in [one for one in versions if one[0].path in goal]:
                if (version.number, version.part) > (file.version.number, file.version.part):
                    versions.remove((file, version))
        self._claims.note_records(kinds | {kind for one in newest_first for kind, *_ in one.commit.records})
        log.info("rolled back %d commits: %s", len(newest_first), cause)

    def _roll_back_later_records(self, run: list[Undecided], loss: tuple[Reason, str]) -> set[str]:
        """The barrier holds up no change to the claims while the disk is being put back. Returns their kinds."""
        ids, kinds = {one.commit.id for one in run}, set[str]()
        for one in reversed(with_dependents(self._pending.undecided(), lambda one: one.commit.id in ids)):
            if one.commit.id not in ids and not one.paths:
                self._pending.by_id[one.commit.id].loss = loss
                self._replica.roll_back(one)
                kinds.update(kind for kind, *_ in one.commit.records)
        return kinds

    def _agent_of(self, one: Undecided) -> Agent:
        agents, name = self._coordinator.agents, one.commit.name
        if name or one.is_foreign or not one.commit.entries:
            return agents.named(name) if name else agents.foreign
        return Agent("", Role.PROGRAM, one.commit.entries[-1].agent, ended=True)
