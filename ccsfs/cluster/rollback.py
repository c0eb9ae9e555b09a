"""Takes back commits that the database has not accepted: first the drafts, then the disk, then the journal."""

import itertools
import logging
import time
from collections.abc import Callable, Iterable

from ccsfs.cluster.mirror import Mirror, content_in
from ccsfs.cluster.outgoing import Outgoing
from ccsfs.engine.refusals import Draft
from ccsfs.features.guard import Guard
from coordinator.rules.agents import Agent, Role
from coordinator.rules.model import ABSENT, Act, Content, Extent, Reason
from coordinator.store.postgres.commits import has_content, is_inside
from coordinator.store.postgres.replica import Replica, Undecided, with_dependents

log = logging.getLogger(__name__)


def settle(guard: Guard, paths: Iterable[bytes], folders: Iterable[bytes] = ()) -> None:
    """Makes commits of the saves that are under way there, so that they can be judged and kept."""
    if guard.saves.staged or guard.inspector.unsettled:
        paths, folders = set(paths), list(folders)

        def is_concerned(path: bytes) -> bool:
            return path in paths or any(is_inside(path, folder) for folder in folders)

        for save in [save for save in guard.saves.staged if any(is_concerned(file.path) for file in save.files)]:
            save.give_way()
        for commit in {commit for file, commit in guard.inspector.unsettled.items() if is_concerned(file.path)}:
            commit()


class Rollback:
    def __init__(self, guard: Guard, replica: Replica, outgoing: Outgoing, mirror: Mirror) -> None:
        self._guard = guard
        self._replica = replica
        self._outgoing = outgoing
        self._mirror = mirror
        self.is_under_way = False
        self.on_records: Callable[[set[str]], None] = lambda _: None

    async def take_back(self, is_lost: Callable[[Undecided], bool], reason: Reason, cause: str) -> bool:
        """The caller has closed the barrier. Returns whether there were any."""
        guard, is_any = self._guard, False
        while lost := with_dependents(self._outgoing.undecided(), is_lost):
            paths = {path for one in lost for path in one.paths}
            guard.barrier.paths.update(paths)
            settle(guard, paths, (target for one in lost for _, target in one.moves))
            lost, is_any = with_dependents(self._outgoing.undecided(), is_lost), True
            # The newest run without a folder's move, or the newest move, is all that the present paths hold for.
            run = list(itertools.takewhile(lambda one: not one.moves, reversed(lost))) or lost[-1:]
            self.is_under_way = True
            try:
                await self._take_back(run, reason, cause)
            finally:
                self.is_under_way = False
        return is_any

    async def _take_back(self, newest_first: list[Undecided], reason: Reason, cause: str) -> None:
        guard, coordinator = self._guard, self._guard.coordinator
        goal, told = dict[bytes, Content](), dict[tuple[bytes, Agent], str | None]()
        fates = [self._outgoing.fates[one.commit.id] for one in newest_first]
        for one, fate in zip(newest_first, fates, strict=True):
            fate.loss = reason, cause  # Even if the database accepts it while the disk is being put back.
            found = {entry.path: entry for entry in one.found}
            before = {
                path: content_in(found.get(path) or self._replica.before(path, one.sequence)) for path in one.paths
            }
            agent = fate.agent or self._stand_in(one)
            for entry in one.commit.entries:
                if entry.message and entry.digest == ABSENT:
                    continue  # It is only pending again.
                if (entry.path, agent) not in told:
                    data = coordinator.contents.get(entry.digest) if has_content(entry) else None
                    base = before.get(entry.path)
                    draft = Draft(data, Extent.WHOLE, (base.digest,) if base and base.size else (), mode=entry.mode)
                    act = Act.MOVE if one.moves else Act.REMOVE if entry.digest == ABSENT else Act.OVERWRITE
                    file = coordinator.files.get(entry.path)
                    refused = guard.refusals.refuse(agent, file, act, reason, draft=draft, detail=cause)
                    told[entry.path, agent] = refused.line
                fate.line = fate.line or told[entry.path, agent]
            goal |= before | {entry.path: content_in(entry) for entry in one.replaced}
        known = {entry.digest for one in newest_first for entry in one.commit.entries}
        for source, target in reversed(newest_first[0].moves):
            self._mirror.move_folder(target, source)
        # Content that was purged cannot come back. What is on the disk in its place counts as a foreign edit.
        await self._mirror.put({path: old for path, old in goal.items() if self._is_at_hand(old)}, known)
        kinds = self._take_back_later_records(newest_first, (reason, cause))
        for one, fate in zip(newest_first, fates, strict=True):
            self._replica.take_back(one)
            if one.moves:
                back = [(target, source) for source, target in reversed(one.moves)]
                coordinator.folders_moved(fate.agent, back, time.time())
        for path in goal:
            coordinator.files.reload(coordinator.files.get(path))
        if any(coordinator.files.get(path).message for path in goal):
            guard.messages.forget()
        for versions in coordinator.commits, coordinator.foreign_edits:
            for file, version in [one for one in versions if one[0].path in goal]:
                if (version.number, version.part) > (file.version.number, file.version.part):
                    versions.remove((file, version))
        self.on_records(kinds | {kind for one in newest_first for kind, *_ in one.commit.records})
        log.info("took back %d commits: %s", len(newest_first), cause)

    def _take_back_later_records(self, run: list[Undecided], loss: tuple[Reason, str]) -> set[str]:
        """The barrier holds up no change to the claims while the disk is being put back. Returns their kinds."""
        ids, kinds = {one.commit.id for one in run}, set[str]()
        for one in reversed(with_dependents(self._outgoing.undecided(), lambda one: one.commit.id in ids)):
            if one.commit.id not in ids and not one.paths:
                self._outgoing.fates[one.commit.id].loss = loss
                self._replica.take_back(one)
                kinds.update(kind for kind, *_ in one.commit.records)
        return kinds

    def _is_at_hand(self, content: Content) -> bool:
        return not content.size or self._guard.coordinator.contents.is_kept(content.digest)

    def _stand_in(self, one: Undecided) -> Agent:
        agents, name = self._guard.coordinator.agents, one.commit.name
        if name or one.is_foreign or not one.commit.entries:
            return agents.named(name) if name else agents.foreign
        return Agent("", Role.PROGRAM, one.commit.entries[-1].agent, ended=True)
