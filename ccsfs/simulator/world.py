"""A workspace with no mount: a dictionary for a disk, a virtual clock, and the real coordinator and store."""

import itertools
from pathlib import Path
from typing import Any

from coordinator.rules import staleness
from coordinator.rules.agents import Agent, Role
from coordinator.rules.model import (
    ABSENT,
    NOTHING,
    TICKS_PER_SECOND,
    Act,
    Cause,
    Content,
    File,
    FileClass,
    Moment,
    Now,
    Reason,
)
from coordinator.state import journal
from coordinator.state.contents import digest_of
from coordinator.state.coordinator import Coordinator
from coordinator.state.journal import Change, Commit
from coordinator.store.interface import Store
from coordinator.store.sqlite.database import SqliteStore

_EPOCH = 1_000_000.0


def content_of(text: str | None) -> Content:
    return NOTHING if text is None else Content(digest_of(text.encode()), len(text), 0o100644, text.encode())


class World:
    """Processes go by words. A change returns the reason for its refusal, or None. Paths under out/ are derived."""

    def __init__(self, folder: str | Path, step_ticks: int = 3) -> None:
        """The clock moves by `step_ticks` whenever it is looked at."""
        self._step_ticks = step_ticks
        self._store_path = str(Path(folder, "state.db"))
        self._ticks = 0
        self._pids = itertools.count(100)
        self.disk: dict[str, str] = {}
        self.in_git: set[str] = set()
        self.conflicted: set[str] = set()
        self.agents: dict[str, Agent] = {}
        self.coordinator = Coordinator(SqliteStore(self._store_path), self.now())

    def now(self) -> Now:
        self._ticks += self._step_ticks
        return Now(_EPOCH + self._ticks / TICKS_PER_SECOND, Moment(self._ticks, 0))

    def wait(self, seconds: float) -> None:
        self._ticks += int(seconds * TICKS_PER_SECOND)

    def committed(self, file: File) -> bool:
        return self.disk.get(file.path.decode()) in self.in_git

    def unmerged(self, file: File) -> bool:
        return file.path.decode() in self.conflicted

    # Processes

    def spawn(self, who: str, parent: str | None = None, role: Role = Role.PROGRAM, **options: Any) -> None:
        started = Moment(self.now().moment.tick, next(self._pids))
        agent = Agent(f"{started.pid}:{started.tick}", role, who, started, **options)
        self.agents[who] = self.coordinator.agents.start(agent, self.agents[parent] if parent else None)

    def exit(self, who: str) -> None:
        self.coordinator.end(self.agents[who])

    def run(self, parent: str | None, verb: str, *arguments: object, **options: Any) -> Any:
        """A command that does one thing and ends."""
        self.spawn("command", parent, **options)
        outcome = getattr(self, verb)("command", *arguments)
        self.exit("command")
        return outcome

    # Files

    def file(self, path: str) -> File:
        file, content = self.coordinator.files.get(path.encode()), content_of(self.disk.get(path))
        file.kind = FileClass.DERIVED if path.startswith("out/") else FileClass.GUARDED
        if content.digest == file.version.digest:
            file.version.size, file.version.mode = content.size, content.mode
        elif file.version.digest == ABSENT:
            self.coordinator.found(file, content, _EPOCH)
        else:
            self._commit(self.coordinator.agents.foreign, [Change(file, content, Cause.FOREIGN, seen=False)])
        return file

    def foreign(self, path: str, text: str | None) -> None:
        self.file(path)
        self._store_on_disk(path, content_of(text))
        self.file(path)

    def read(self, who: str, *paths: str) -> None:
        for path in paths:
            file = self.file(path)
            self.coordinator.views.read(self.agents[who], file, file.version, self.now().time)

    def reacquire(self, who: str, path: str) -> None:
        self.coordinator.views.reacquire(self.agents[who], self.file(path), self.now().time)

    def verdict(self, who: str, path: str, act: Act = Act.OVERWRITE) -> Reason | None:
        """What a change would meet, without trying it."""
        return staleness.judge(self._judged(who), self.file(path), act, self.now().time, self)

    def doubt(self, who: str, path: str, *texts: str) -> list[str]:
        """Which of these older texts a save would be compared with."""
        doubt = staleness.older_versions(self._judged(who), self.file(path), self.now().time)
        return [text for text in texts if doubt and content_of(text).digest in doubt.digests]

    def refuse(self, who: str, path: str, reason: Reason | None, act: Act = Act.OVERWRITE) -> Reason | None:
        if reason:
            refusal = self.coordinator.refuse(self.agents[who], self.file(path), act, reason, self.now().time)
            self.coordinator.store_refusal(refusal, None)
        return reason

    def write(self, who: str, path: str, text: str, act: Act = Act.OVERWRITE) -> Reason | None:
        return self._change(who, path, act, text, Cause.WRITE)

    def edit(self, who: str, path: str, text: str) -> Reason | None:
        self.read(who, path)
        return self.write(who, path, text)

    def remove(self, who: str, path: str) -> Reason | None:
        return self._change(who, path, Act.REMOVE, None, Cause.REMOVE)

    def append(self, who: str, path: str, text: str) -> Reason | None:
        file = self.file(path)
        seen = file.version.size == 0 or staleness.has_seen(self._judged(who), file, self.now().time)
        whole = self.disk.get(path, "") + text
        return self._change(who, path, Act.APPEND, whole, Cause.APPEND, seen=seen, carried=file.version.authors)

    def chmod(self, who: str, path: str) -> None:
        file = self.file(path)
        self._commit(self.agents[who], [Change(file, file.version.content(), Cause.MODE, False, file.version.authors)])

    def move(self, who: str, source: str, target: str) -> Reason | None:
        if reason := self._check(who, source, Act.MOVE) or self._check(who, target, Act.OVERWRITE):
            return reason
        agent, old, new, now = self.agents[who], self.file(source), self.file(target), self.now().time
        seen = staleness.has_seen(agent, old, now) or not staleness.is_anothers_work(agent, old.version, now)
        cause = Cause.WRITE if target in self.disk else Cause.MOVE
        arrival = Change(new, content_of(self.disk[source]), cause, seen, old.version.authors, old.path)
        arrival.before = content_of(self.disk.get(target)).data
        self._commit(agent, [arrival, Change(old, NOTHING, Cause.MOVE, other_path=new.path)])
        return None

    def move_folder(self, source: str, target: str) -> None:
        for path in [path for path in self.disk if path.startswith(f"{source}/")]:
            self.disk[target + path.removeprefix(source)] = self.disk.pop(path)
        self.coordinator.move_folders(None, [(source.encode(), target.encode())], self.now().time)

    def commit(self, who: str, path: str, text: str | None, cause: Cause = Cause.WRITE, **options: Any) -> None:
        """Past the rules, as through a handle that they have let in already."""
        agent, file = self.agents[who], self.file(path)
        if text == self.disk.get(path):
            self.coordinator.views.wrote(agent, file, file.version, self.now().time)
        else:
            before = content_of(self.disk.get(path)).data
            self._commit(agent, [Change(file, content_of(text), cause, before=before, **options)])

    def _judged(self, who: str) -> Agent:
        return self.agents[who].heir() or self.agents[who]

    def _check(self, who: str, path: str, act: Act) -> Reason | None:
        return self.refuse(who, path, self.verdict(who, path, act), act)

    def _change(self, who: str, path: str, act: Act, text: str | None, cause: Cause, **options: Any) -> Reason | None:
        reason = self._check(who, path, act)
        if reason is None:
            self.commit(who, path, text, cause, **options)
        return reason

    def _commit(self, agent: Agent, changes: list[Change]) -> None:
        commit = journal.prepare(agent, changes, self.now())
        durable = any(change.is_durable() for change in changes)
        if durable:
            self.coordinator.journal(commit)
        self._apply(commit)
        self.coordinator.accept(commit, durable)

    def _apply(self, commit: Commit) -> None:
        for change in commit.changes:
            self._store_on_disk(change.file.path.decode(), change.content)

    def _store_on_disk(self, path: str, content: Content) -> None:
        if content.digest == ABSENT:
            self.disk.pop(path, None)
        elif content.data is not None and content.base is None:
            self.disk[path] = content.data.decode()

    # The daemon

    def save_views(self) -> None:
        while self.coordinator.views.unsaved:
            self.coordinator.saved_views.save_some(self.now().time, 1 << 20)

    def sweep(self) -> None:
        for _ in range(2):  # A file is forgotten only once the loss of its views is saved.
            self.coordinator.sweep(list(self.coordinator.files), self.now().time)
            self.save_views()

    def restart(self, crash: bool = False) -> None:
        """The processes live on. Those that the store does not know are met anew."""
        if crash:
            self._kill()
        else:
            self.save_views()
            self.close()
        store = SqliteStore(self._store_path)
        self._recover(store)
        coordinator = self.coordinator = Coordinator(store, self.now())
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

    def _recover(self, store: Store) -> None:
        """No commit is cut short here."""

    def _kill(self) -> None:
        """Leaves the store's files as the daemon's death would: what SQLite has not committed is in the redo log."""
        store = Path(self._store_path)
        left = {path: path.read_bytes() for path in store.parent.glob(f"{store.name}*") if path.suffix != ".db-shm"}
        self.close()
        for path, data in left.items():
            path.write_bytes(data)

    def close(self) -> None:
        self.coordinator.store.close()
