"""The guard: finds a path's file, and puts each change before the coordinator's rules."""

import errno
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from ccsfs.engine.checks import Checks
from ccsfs.engine.claims import LiveClaims
from ccsfs.engine.commit import Committer
from ccsfs.engine.refusals import Draft, Refusals
from ccsfs.engine.retry_queue import RetryQueue
from ccsfs.engine.scopes import Scopes
from ccsfs.engine.suspicion import Suspicion
from ccsfs.features.inbox.cursors import InboxCursors
from ccsfs.features.inbox.messages import Messages
from ccsfs.features.transactions.registry import Transactions
from ccsfs.workspace import grant_queue
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.barrier import Barrier
from ccsfs.workspace.classes import Classifier, is_side_file
from ccsfs.workspace.clock import Clock
from ccsfs.workspace.disk_space import DiskSpace
from ccsfs.workspace.foreign_edits import Care, Inspector
from ccsfs.workspace.git import Git
from ccsfs.workspace.kernel.cache import KernelCache
from ccsfs.workspace.nodes import Node, Nodes
from ccsfs.workspace.processes import Processes
from ccsfs.workspace.schemas.validator import Validator
from ccsfs.workspace.settings import LiveSettings
from coordinator.rules import staleness, views
from coordinator.rules.agents import GITS, Agent, Role
from coordinator.rules.grants import Step, Use
from coordinator.rules.model import Act, Cause, File, FileClass, OnStale, Reason, Replacement, Version
from coordinator.state.contents import Contents
from coordinator.state.coordinator import Coordinator
from coordinator.state.journal import Change
from coordinator.state.observe_mode import ObserveMode
from coordinator.store.interface import Store

if TYPE_CHECKING:
    from ccsfs.cluster.core import Hosts
    from ccsfs.engine.staging import Staging


class _Repository:
    def __init__(self, git: Git, contents: Contents) -> None:
        self._git = git
        self._contents = contents

    def committed(self, file: File) -> bool:
        return self._git.committed(file.path, self._contents.in_memory(file.version.digest))

    def unmerged(self, file: File) -> bool:
        return self._git.unmerged(file.path)


class Guard:
    """Its methods may raise `Retry`, always before they have changed anything that a second attempt would repeat."""

    def __init__(
        self,
        backing: Backing,
        settings: LiveSettings,
        store: Store,
        mountpoint: str,
        room: DiskSpace,
        classifier: Callable[[Backing, LiveSettings, Git], Classifier] = Classifier,
    ) -> None:
        self.backing = backing
        self.settings = settings
        self.mountpoint = mountpoint
        self.room = room
        self.hosts: Hosts | None = None
        self.clock = Clock()
        self.barrier = Barrier()
        self.lanes = RetryQueue()
        self.transactions = Transactions(backing)
        self.coordinator = Coordinator(store, self.clock.now())
        self.git = Git(backing, mountpoint)
        self.classes = classifier(backing, settings, self.git)
        self.processes = Processes(self.coordinator, settings, mountpoint)
        self.nodes = Nodes(backing)
        self.kernel = KernelCache(backing, self.nodes, mountpoint)
        self.committer = Committer(self.coordinator, self.clock, room)
        self.observer = Inspector(backing, self.coordinator, self.committer, self.clock)
        self.trial = ObserveMode(self.coordinator)
        self.refusals = Refusals(self.coordinator, settings, self.trial)
        self.desk = InboxCursors(self.coordinator)
        self.post = Messages(self.coordinator, self.barrier)
        self.schemas = Validator(backing, mountpoint)
        self.checks = Checks(self)
        self.scopes = Scopes(self)
        self.staged: dict[Staging, float | None] = {}
        """Saves that have a stage, and since when that holds bytes which the disk does not."""
        self.claims = LiveClaims(self)
        self._repository = _Repository(self.git, self.coordinator.contents)

    def file(self, path: bytes, reading: bool = False) -> File | None:
        """The file at `path` with its class, or None where the guard has nothing to do."""
        if self.barrier.paths:
            self.barrier.wait_for_file(path)
        kind = self.classes.of(path).kind
        if kind is FileClass.UNTOUCHED:
            return None
        files = self.coordinator.files
        if kind is FileClass.DERIVED:
            # A database reads its side files and then replaces them, under its own locks.
            file = files.get(path) if reading and not is_side_file(path) else files.peek(path)
            if file is None or not (reading or file.views):
                return None
        else:
            file = files.get(path)
            if file.version.product:
                kind = self.classes.of(path, product=True).kind
        file.kind = kind
        return file

    def files(self, node: Node, reading: bool = False) -> list[File]:
        """One for each hard link, the guarded ones first."""
        files = []
        for path in node.paths():
            if file := self.file(path, reading):
                files.append(file)
        if len(files) > 1:
            files.sort(key=lambda file: file.kind is not FileClass.GUARDED)
        return files

    def inspect(self, path: bytes, care: Care = Care.IF_RECENT) -> File | None:
        """The file at `path`, as it is on the disk now."""
        file = self.file(path, reading=True)
        if file:
            self.observer.look_at_path(file, care)
        return file

    def subject(self, agent: Agent, files: list[File]) -> File:
        """Of the names of one inode, the one under which `agent` saw it last."""
        if len(files) == 1:
            return files[0]
        now = time.time()
        return max(files, key=lambda file: found[1].at if (found := views.judged_by(agent, file, now)) else 0)

    def take_turn(self, agent: Agent, node: Node, file: File, use: Use, step: Step, act: Act, code: int) -> None:
        """Waits for other handles, and refuses if another's EXCLUSIVE grant outlasts that."""
        is_contested = (node.handles or node.queue) and file.kind is FileClass.GUARDED
        grant = grant_queue.take_turn(node, agent, use, step) if is_contested else None
        if grant and not self.only_observes(agent, file, act, Reason.BUSY):
            raise self.refusals.refuse(agent, file, act, Reason.BUSY, code, holder=grant.agent)

    def only_observes(self, agent: Agent, file: File, act: Act, reason: Reason) -> bool:
        """Under `--observe`, records a refusal in the place of making it."""
        if self.trial.is_on:
            self.trial.note(agent, file, act, reason, None, time.time())
        return self.trial.is_on

    def on_stale(self, file: File) -> OnStale:
        return OnStale.ALLOW if self.trial.is_on else self.set_on_stale(file)

    def set_on_stale(self, file: File) -> OnStale:
        rule = self.settings.current.rule_for(file.path, "on_stale")
        return rule.on_stale if rule and rule.on_stale else OnStale.REFUSE

    def objection(self, agent: Agent, file: File, act: Act) -> Reason | None:
        """What the rules have against this. The file has just been looked at."""
        now = time.time()
        if file.version.product and file.kind is FileClass.GUARDED:
            file.kind = self.classes.of(file.path, product=True).kind
        judged = agent.heir() or agent
        reason = staleness.judge(judged, file, act, now, self._repository)
        if reason and self.processes.drain_pipeline(judged, file):
            reason = staleness.judge(judged, file, act, now, self._repository)
        return reason

    def overrules(
        self, agent: Agent, file: File, replaced: Version | None, reason: Reason, act: Act = Act.OVERWRITE
    ) -> bool:
        """Does the last writer win here, whatever the rules object? Then that is recorded."""
        if self.on_stale(file) is not OnStale.ALLOW:
            return False
        file.overruled_for, replacements = agent, self.coordinator.replacements
        if self.trial.is_on and self.set_on_stale(file) is not OnStale.ALLOW:
            self.trial.note(agent, file, act, reason, replaced, time.time())
        elif replaced and replaced.size and not (replacements and replacements[-1].version is replaced):
            replacements.append(Replacement(time.time(), file.path, replaced, agent.label))
        return True

    def check(self, agent: Agent, file: File, act: Act, code: int = errno.EAGAIN, draft: Draft | None = None) -> None:
        """Refuses what the rules refuse. The file has just been looked at."""
        reason, now, judged = self.objection(agent, file, act), time.time(), agent.heir() or agent
        overruled_for, file.overruled_for = file.overruled_for, None
        if reason:
            if self.overrules(agent, file, file.version if act in (Act.OVERWRITE, Act.REMOVE) else None, reason, act):
                return
            if reason is Reason.STALE and agent.role is Role.PROGRAM:
                self.lanes.refused(agent, file)
            raise self.refusals.refuse(agent, file, act, reason, code, draft=draft)
        if overruled_for and file.removed and now - file.version.time < staleness.JUST_REMOVED_SECONDS:
            # The move or removal was the first step of a save.
            self.overrules(agent, file, file.removed, Reason.STALE)
        may_bury = act in (Act.OVERWRITE, Act.REMOVE) and (agent.forced or agent.role in GITS)
        if may_bury and staleness.buries_work(judged, file, now, self._repository):
            self.coordinator.replacements.append(Replacement(now, file.path, file.version, agent.label))

    def put_back(self, agent: Agent, files: list[File], suspicion: Suspicion, apply: Callable[[], None]) -> None:
        """Restores the version that the first steps of an old buffer's save removed, with its authors."""
        version, replaced = suspicion.version, files[0].version
        content = version.content(suspicion.present)
        changes = [Change(file, content, Cause.PUT_BACK, False, version.authors) for file in files]
        self.committer.commit(agent, changes, apply)
        for file in files:
            self.kernel.changed(file.path)
        if heir := agent.heir():
            for file in files:
                self.coordinator.views.put_back(heir, file, replaced, suspicion.older_digests, time.time())
