"""A workspace with no mount: the engine's verdict, commit and recovery on a real folder, with a virtual clock."""

import itertools
from pathlib import Path
from typing import Any

from ccsfs.base.linux import proc
from ccsfs.engine import recovery
from ccsfs.engine.apply import Applier, DiskChange
from ccsfs.engine.check import Judge, LiveFacts
from ccsfs.engine.claims import LiveClaims
from ccsfs.engine.commit import Committer
from ccsfs.engine.incidentals import Incidentals
from ccsfs.engine.refusals import Refusals, Refused
from ccsfs.engine.retry_queue import RetryQueue
from ccsfs.engine.scopes import Scopes
from ccsfs.simulator import stand_ins
from ccsfs.simulator.disk import Disk, content_of
from ccsfs.workspace.processes import BOOT
from ccsfs.workspace.schemas.checks import SchemaChecks
from ccsfs.workspace.schemas.validator import Validator
from ccsfs.workspace.settings import LiveSettings
from coordinator.rules import staleness
from coordinator.rules.agents import Agent, Role
from coordinator.rules.model import ABSENT, Act, Cause, File, Moment, Now, Reason
from coordinator.rules.proposal import Proposal
from coordinator.state import invariants
from coordinator.state.coordinator import Coordinator
from coordinator.state.journal import Change
from coordinator.state.observe_mode import ObserveMode
from coordinator.store.interface import Batch
from coordinator.store.sqlite.database import SqliteStore


class Crashed(BaseException):
    """The daemon was killed inside a commit. This is no `Exception`, so that nothing cleans up after it."""


class SimulatedWorkspace:
    """A process goes by any word. A change returns the reason for its refusal, or None."""

    def __init__(self, folder: str | Path, step_ticks: int = 3) -> None:
        """The clock moves by `step_ticks` whenever it is read."""
        self._store_path = Path(folder, "state.db")
        self._pids = itertools.count(100)
        self._clock, self._classes = stand_ins.VirtualClock(step_ticks), stand_ins.FixedClasses()
        self.disk = Disk(Path(folder, "files"))
        self.git = stand_ins.ScriptedGit(self.disk)
        self._validator = Validator(self.disk.backing)
        self.agents: dict[str, Agent] = {}
        self.crashes_after: int | None = None
        """How many files of the next commit reach the disk before the daemon is killed."""
        self._start_daemon()
        self.coordinator.store.write(Batch(facts={BOOT: proc.boot_id()}))

    def now(self) -> Now:
        return self._clock.now()

    def wait(self, seconds: float) -> None:
        self._clock.wait(seconds)

    # Processes

    def spawn(self, who: str, parent: str | None = None, role: Role = Role.PROGRAM, **options: Any) -> None:
        started = Moment(self.now().moment.tick, next(self._pids))
        agent = Agent(f"{started.pid}:{started.tick}", role, who, started, **options)
        self.agents[who] = self.coordinator.agents.start(agent, self.agents[parent] if parent else None)

    def exit(self, who: str) -> None:
        self.claims.note_end(self.agents[who].key, was_killed=lambda: False)
        self.coordinator.end(self.agents[who])

    def run(self, parent: str | None, verb: str, *arguments: object, **options: Any) -> Any:
        """A command that does one thing and ends."""
        self.spawn("command", parent, **options)
        outcome = getattr(self, verb)("command", *arguments)
        self.exit("command")
        return outcome

    # Files

    def file(self, path: str) -> File:
        """Finds foreign edits. The daemon's inspector would go by the file's real times."""
        file, content = self.coordinator.files.get(path.encode()), content_of(self.disk.get(path))
        file.kind = self._classes.of(file.path).kind
        if content.digest == file.version.digest:
            file.version.size, file.version.mode = content.size, content.mode
            if content.data is not None:
                self.coordinator.contents.remember(content.digest, content.data)
        elif file.version.digest == ABSENT:
            self.coordinator.found(file, content, stand_ins.EPOCH)
        else:
            self.committer.record_foreign(Change(file, content, Cause.FOREIGN, seen=False), self.now())
        return file

    def read(self, who: str, *paths: str) -> None:
        self.claims.touch(self.agents[who])
        for path in paths:
            file = self.file(path)
            self.coordinator.views.read(self.agents[who], file, file.version, self.now().time)

    def reacquire(self, who: str, path: str) -> None:
        self.claims.touch(self.agents[who])
        self.coordinator.views.reacquire(self.agents[who], self.file(path), self.now().time)

    def write(self, who: str, path: str, text: str) -> Reason | None:
        return self._change(who, path, Act.OVERWRITE, text, Cause.WRITE)

    def remove(self, who: str, path: str) -> Reason | None:
        return self._change(who, path, Act.REMOVE, None, Cause.REMOVE)

    def append(self, who: str, path: str, text: str) -> Reason | None:
        file = self.file(path)
        seen = file.version.size == 0 or staleness.has_seen(self._heir(who), file, self.now().time)
        whole = self.disk.get(path, "") + text
        return self._change(who, path, Act.APPEND, whole, Cause.APPEND, seen=seen, carried=file.version.authors)

    def commit(self, who: str, path: str, text: str | None, cause: Cause = Cause.WRITE, **options: Any) -> None:
        """Without a verdict, as through a handle that was let in already."""
        agent, file, content = self.agents[who], self.file(path), content_of(text)
        if content.digest == file.version.digest:
            self.coordinator.views.wrote(agent, file, file.version, self.now().time)
        else:
            facts, removes = self.judge.facts, text is None
            basis = None if cause is Cause.APPEND else invariants.basis_of(agent, file, facts, self.now().time, removes)
            self._commit(who, [Change(file, content, cause, basis=basis, **options)])

    def _heir(self, who: str) -> Agent:
        return self.agents[who].heir() or self.agents[who]

    def _proposal(self, who: str, path: str, act: Act = Act.OVERWRITE) -> Proposal:
        return Proposal(self.agents[who], path.encode(), act, self.file(path))

    def _check(self, proposal: Proposal) -> Reason | None:
        try:
            self.judge.check(proposal)
        except Refused as refused:
            return refused.reason
        return None

    def _change(self, who: str, path: str, act: Act, text: str | None, cause: Cause, **options: Any) -> Reason | None:
        proposal = self._proposal(who, path, act)
        if act is Act.OVERWRITE:
            proposal.data = content_of(text).data
        reason = self._check(proposal)
        if reason is None:
            self.commit(who, path, text, cause, **options)
        return reason

    def _commit(self, who: str, changes: list[Change]) -> None:
        on_disk = [DiskChange(change.file.path, change.file.version.content(), change.content) for change in changes]
        for change in on_disk:
            if change.old.digest == ABSENT:
                self.disk.make_folders(change.path.decode())

        def apply() -> None:
            steps = Applier(self.disk.backing, self.coordinator.contents).steps(on_disk)
            for _, step in itertools.islice(steps, self.crashes_after):
                step()
            if self.crashes_after is not None:
                raise Crashed

        self.committer.commit(self.agents[who], changes, apply)

    # The daemon

    def save_views(self) -> None:
        while self.coordinator.views.unsaved:
            self.coordinator.saved_views.save_some(self.now().time, 1 << 20)

    def sweep(self) -> None:
        for _ in range(2):  # A file is forgotten only once the loss of its views is saved.
            self.coordinator.sweep(list(self.coordinator.files), self.now().time)
            self.save_views()

    def restart(self, crash: bool = False) -> None:
        """The processes live on. Those that the store does not know are started anew."""
        self.crashes_after = None
        if crash:
            self._kill_daemon()
        else:
            self.save_views()
            self.coordinator.store.close()
        self._start_daemon()
        coordinator = self.coordinator
        alive = {agent.key: agent for agent in self.agents.values() if not agent.ended}
        gone = [agent for agent in coordinator.restored if agent.key not in alive]
        for agent in sorted(gone, key=lambda agent: -len(list(agent.lineage()))):
            coordinator.end(agent)
        running = coordinator.agents.running
        for old in sorted(alive.values(), key=lambda agent: agent.started):
            if old.key not in running:
                parent = old.parent and old.parent.heir()
                agent = Agent(old.key, old.role, old.label, old.started, old.name, forced=old.forced)
                coordinator.agents.start(agent, parent and running.get(parent.key))
        self.agents = {who: running[old.key] for who, old in self.agents.items() if not old.ended}

    def close(self) -> None:
        self.coordinator.store.close()
        self.disk.backing.close()

    def _start_daemon(self) -> None:
        backing, classes, time = self.disk.backing, self._classes, self._clock.time
        store = SqliteStore(str(self._store_path))
        recovery.recover(backing, store)
        coordinator = self.coordinator = Coordinator(store, self.now())
        settings, observe_mode = LiveSettings(backing), ObserveMode(coordinator)
        processes = stand_ins.ScriptedProcesses()
        schemas = SchemaChecks(settings, backing, coordinator.contents, self._validator)
        scopes = Scopes(
            settings,
            backing,
            coordinator.secrets,
            self._validator,
            Incidentals(settings, backing, classes, coordinator.files),
        )
        claims = self.claims = LiveClaims(coordinator, backing, stand_ins.NoNodes(), classes, processes, (), time)
        facts = LiveFacts(settings, coordinator, processes, self.git, observe_mode, scopes, claims, schemas, time)
        self._refusals = Refusals(coordinator, settings, observe_mode, time)
        self.judge = Judge(facts, coordinator, classes, claims, observe_mode, self._refusals, RetryQueue(), time)
        self.committer = Committer(
            coordinator, self._clock, stand_ins.NoBallast(), backing, classes, stand_ins.NoKernel()
        )

    def _kill_daemon(self) -> None:
        """Leaves the store's files as a kill would: what SQLite has not committed is in the redo log."""
        store = self._store_path
        left = {path: path.read_bytes() for path in store.parent.glob(f"{store.name}*") if path.suffix != ".db-shm"}
        self.coordinator.store.close()
        for path, data in left.items():
            path.write_bytes(data)
