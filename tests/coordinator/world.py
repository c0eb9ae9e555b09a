"""A workspace with no mount: a dictionary for a disk, a virtual clock, and the real coordinator and store."""

import itertools
from pathlib import Path

from coordinator import journal, rules
from coordinator.agents import Agent, Role
from coordinator.contents import digest_of
from coordinator.core import Coordinator
from coordinator.journal import Change
from coordinator.model import ABSENT, NOTHING, TICKS_PER_SECOND, Act, Cause, Content, FileClass, Moment, Now
from coordinator.sqlite import SqliteStore

_EPOCH = 1_000_000.0
_STEP_TICKS = 3


def _content(text):
    return NOTHING if text is None else Content(digest_of(text.encode()), len(text), 0o100644, text.encode())


class World:
    """Processes go by words. A change returns the reason for its refusal, or None. Paths under out/ are derived."""

    def __init__(self, folder):
        self._store_path = str(Path(folder, "state.db"))
        self._ticks = 0
        self._pids = itertools.count(100)
        self.disk = {}
        self.in_git = set()
        self.conflicted = set()
        self.agents = {}
        self.coordinator = Coordinator(SqliteStore(self._store_path), self.now())

    def now(self):
        self._ticks += _STEP_TICKS
        return Now(_EPOCH + self._ticks / TICKS_PER_SECOND, Moment(self._ticks, 0))

    def wait(self, seconds):
        self._ticks += int(seconds * TICKS_PER_SECOND)

    def committed(self, file):
        return self.disk.get(file.path.decode()) in self.in_git

    def unmerged(self, file):
        return file.path.decode() in self.conflicted

    # Processes

    def spawn(self, who, parent=None, role=Role.PROGRAM, **options):
        started = Moment(self.now().moment.tick, next(self._pids))
        agent = Agent(f"{started.pid}:{started.tick}", role, who, started, **options)
        self.agents[who] = self.coordinator.agents.start(agent, self.agents[parent] if parent else None)

    def exit(self, who):
        self.coordinator.end(self.agents[who])

    def run(self, parent, verb, *arguments, **options):
        """A command that does one thing and ends."""
        self.spawn("command", parent, **options)
        outcome = getattr(self, verb)("command", *arguments)
        self.exit("command")
        return outcome

    # Files

    def file(self, path):
        file, content = self.coordinator.files.get(path.encode()), _content(self.disk.get(path))
        file.kind = FileClass.DERIVED if path.startswith("out/") else FileClass.GUARDED
        if content.digest == file.version.digest:
            file.version.size, file.version.mode = content.size, content.mode
        elif file.version.digest == ABSENT:
            self.coordinator.found(file, content, _EPOCH)
        else:
            self._commit(self.coordinator.agents.foreign, [Change(file, content, Cause.FOREIGN, seen=False)])
        return file

    def foreign(self, path, text):
        self.file(path)
        self._store_on_disk(path, text)
        self.file(path)

    def read(self, who, *paths):
        for path in paths:
            file = self.file(path)
            self.coordinator.views.read(self.agents[who], file, file.version, self.now().time)

    def reacquire(self, who, path):
        self.coordinator.views.reacquire(self.agents[who], self.file(path), self.now().time)

    def verdict(self, who, path, act=Act.OVERWRITE):
        """What a change would meet, without trying it."""
        return rules.judge(self._judged(who), self.file(path), act, self.now().time, self)

    def doubt(self, who, path, *texts):
        """Which of these older texts a save would be compared with."""
        doubt = rules.doubt(self._judged(who), self.file(path), self.now().time)
        return [text for text in texts if doubt and _content(text).digest in doubt.older]

    def refuse(self, who, path, reason, act=Act.OVERWRITE):
        if reason:
            refusal = self.coordinator.refuse(self.agents[who], self.file(path), act, reason, self.now().time)
            self.coordinator.store_refusal(refusal, None)
        return reason

    def write(self, who, path, text, act=Act.OVERWRITE):
        return self._check(who, path, act) or self.commit(who, path, text, Cause.WRITE)

    def edit(self, who, path, text):
        self.read(who, path)
        return self.write(who, path, text)

    def remove(self, who, path):
        return self._check(who, path, Act.REMOVE) or self.commit(who, path, None, Cause.REMOVE)

    def append(self, who, path, text):
        file = self.file(path)
        seen = file.version.size == 0 or rules.has_seen(self._judged(who), file, self.now().time)
        return self._check(who, path, Act.APPEND) or self.commit(
            who, path, self.disk.get(path, "") + text, Cause.APPEND, seen=seen, carried=file.version.authors
        )

    def chmod(self, who, path):
        file = self.file(path)
        self._commit(self.agents[who], [Change(file, file.version.content(), Cause.MODE, False, file.version.authors)])

    def move(self, who, source, target):
        if reason := self._check(who, source, Act.MOVE) or self._check(who, target, Act.OVERWRITE):
            return reason
        agent, old, new, now = self.agents[who], self.file(source), self.file(target), self.now().time
        seen = rules.has_seen(agent, old, now) or not rules.is_anothers_work(agent, old.version, now)
        cause = Cause.WRITE if target in self.disk else Cause.MOVE
        arrival = Change(new, _content(self.disk[source]), cause, seen, old.version.authors, old.path)
        arrival.before = _content(self.disk.get(target)).data
        self._commit(agent, [arrival, Change(old, NOTHING, Cause.MOVE, other_path=new.path)])
        self.disk[target] = self.disk.pop(source)
        return None

    def move_folder(self, source, target):
        for path in [path for path in self.disk if path.startswith(f"{source}/")]:
            self.disk[target + path.removeprefix(source)] = self.disk.pop(path)
        self.coordinator.move_folders(None, [(source.encode(), target.encode())], self.now().time)

    def commit(self, who, path, text, cause=Cause.WRITE, **options):
        """Past the rules, as through a handle that they have let in already."""
        agent, file = self.agents[who], self.file(path)
        if text == self.disk.get(path):
            self.coordinator.views.wrote(agent, file, file.version, self.now().time)
        else:
            before = _content(self.disk.get(path)).data
            self._commit(agent, [Change(file, _content(text), cause, before=before, **options)])
            self._store_on_disk(path, text)

    def _judged(self, who):
        return self.agents[who].heir() or self.agents[who]

    def _check(self, who, path, act):
        return self.refuse(who, path, self.verdict(who, path, act), act)

    def _commit(self, agent, changes, now=None):
        commit = journal.prepare(agent, changes, now or self.now())
        durable = any(change.is_durable() for change in changes)
        if durable:
            self.coordinator.journal(commit)
        self.coordinator.accept(commit, durable)

    def _store_on_disk(self, path, text):
        if text is None:
            self.disk.pop(path, None)
        else:
            self.disk[path] = text

    # The daemon

    def save_views(self):
        while self.coordinator.views.unsaved:
            self.coordinator.memory.save_some(self.now().time, 1 << 20)

    def sweep(self):
        for _ in range(2):  # A file is forgotten only once the loss of its views is saved.
            self.coordinator.sweep(list(self.coordinator.files), self.now().time)
            self.save_views()

    def restart(self, crash=False):
        """The processes live on. Those that the store does not know are met anew."""
        if not crash:
            self.save_views()
        self.close()
        coordinator = self.coordinator = Coordinator(SqliteStore(self._store_path), self.now())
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

    def close(self):
        self.coordinator.store.close()
