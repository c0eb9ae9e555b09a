"""Random process trees, changes and restarts, against an oracle that knows only texts and who has met them."""

import itertools
import tempfile
from collections import defaultdict

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from scripted_workspace import ScriptedWorkspace

from coordinator.rules.agents import Role
from coordinator.rules.model import Reason
from coordinator.state.contents import Contents, digest_of

FOLDERS = ["a", "b", "c"]
PATHS = [f"{folder}/x" for folder in FOLDERS] + ["a/y", "b/y", "c/y"]
SETTINGS = settings(
    max_examples=60,
    stateful_step_count=50,
    suppress_health_check=list(HealthCheck),
)

paths = st.sampled_from(PATHS[:2] * 2 + PATHS)
picks = st.integers(0, 11)
verbs = st.sampled_from(["read", "read", "edit", "edit", "write", "write", "append", "remove", "move", "chmod"])


class Workspace(RuleBasedStateMachine):
    """What holds whoever is at work. Every text is new, so a text stands for a version."""

    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.simulated = ScriptedWorkspace(self.folder.name)
        self.simulated.disk.update({"a/x": "found x", "a/y": "found y"})
        self.counter = itertools.count()
        self.replaced = set()
        self.numbers = {}

    def teardown(self):
        stored = Contents(self.simulated.coordinator.store)
        lost = {text for text in self.replaced if stored.get(digest_of(text.encode())) != text.encode()}
        self.simulated.close()
        self.folder.cleanup()
        assert not lost

    def fresh(self, word):
        return f"{word} {next(self.counter)}"

    def do(self, who, verb, path, other):
        """Returns the refusal, and the paths whose content has changed."""
        simulated, before = self.simulated, dict(self.simulated.disk)
        if verb in ("write", "append") or (verb == "edit" and path in before):
            refusal = getattr(simulated, verb)(who, path, self.fresh("text"))
        elif path not in before or (verb == "move" and other == path):
            refusal = None
        else:
            refusal = getattr(simulated, verb)(who, *([path, other] if verb == "move" else [path]))
        changed = [name for name in PATHS if before.get(name) != simulated.disk.get(name)]
        self.replaced.update(before[name] for name in changed if name in before)
        return refusal, changed

    def folder_moved(self, source, target):
        pass

    @rule(folders=st.permutations(FOLDERS))
    def move_folder(self, folders):
        source, target, _ = folders
        occupied = {path[0] for path in self.simulated.disk}
        if source in occupied and target not in occupied:
            self.simulated.move_folder(source, target)
            self.numbers = {path: number for path, number in self.numbers.items() if path[0] not in (source, target)}
            self.folder_moved(source, target)

    @rule(chore=st.sampled_from(["save_views", "sweep", "restart"]))
    def chore(self, chore):
        getattr(self.simulated, chore)()

    @invariant()
    def numbers_only_grow_and_memory_agrees_with_the_store(self):
        coordinator = self.simulated.coordinator
        for path in PATHS:
            entry, file = coordinator.store.latest(path.encode()), coordinator.files.peek(path.encode())
            number = entry.number if entry else 0
            assert number >= self.numbers.get(path, 0)
            self.numbers[path] = number
            if file:
                assert file.version.number == number if file.version.journaled else file.version.number >= number
                assert all(view.number <= file.version.number for view in file.views.values())

    @invariant()
    def views_belong_to_running_agents_and_files_in_play(self):
        coordinator = self.simulated.coordinator
        by_file = {(agent, file, view) for file in coordinator.files for agent, view in file.views.items()}
        running = coordinator.agents.running.values()
        assert by_file == {(agent, file, view) for agent in running for file, view in agent.views.items()}


class Crowd(Workspace):
    def __init__(self):
        super().__init__()
        self.running = []
        self.programs = set()
        self.lineages = {None: []}
        self.met = defaultdict(set)  # The texts that each process's descendants have read or written.
        self.last_seen = defaultdict(dict)  # By path, the text that each program last read or wrote in person.

    @initialize()
    def begin(self):
        for role in Role.PROGRAM, Role.PROGRAM, Role.PROMPT:
            self.start(None, role, None)

    def start(self, parent, role, name):
        who = self.fresh("process")
        self.simulated.spawn(who, parent, role, name=name)
        self.running.append(who)
        self.lineages[who] = [who] if self.takes_name(who) else [who, *self.lineages[parent]]
        if role is Role.PROGRAM:
            self.programs.add(who)
        return who

    def takes_name(self, who):
        return self.simulated.agents[who].launcher is not None

    def meet(self, who, path):
        for process in self.lineages[who][1:]:
            self.met[process].add(self.simulated.disk[path])

    def pick(self, index):
        return self.running[index % len(self.running)]

    @rule(
        parent=picks,
        role=st.sampled_from([Role.PROGRAM, Role.PROGRAM, Role.SHELL, Role.PROMPT]),
        name=st.sampled_from([None, None, None, "one", "two"]),
    )
    def spawn(self, parent, role, name):
        self.start(self.pick(parent), role, name)

    @precondition(lambda self: len(self.running) > 2)
    @rule(who=picks)
    def exit(self, who):
        who = self.pick(who)
        self.running.remove(who)
        self.simulated.exit(who)

    @rule(steps=st.lists(st.tuples(picks, verbs, paths, paths, st.booleans()), min_size=1, max_size=4))
    def work(self, steps):
        for index, verb, path, other, by_command in steps:
            who = self.start(self.pick(index), Role.PROGRAM, None) if by_command else self.pick(index)
            self.step(who, verb, path, other)
            if by_command:
                self.simulated.exit(self.running.pop())

    def step(self, who, verb, path, other):
        simulated, before = self.simulated, dict(self.simulated.disk)
        if verb in ("read", "edit") and path in before:
            simulated.wait(2)  # Or it could be the backup that follows a refused move.
            simulated.read(who, path)
            self.last_seen[path][who] = before[path]
            self.meet(who, path)
            assert simulated.verdict(who, path) is None
        _, changed = self.do(who, verb, path, other)
        for name in changed:
            seen = self.last_seen[name].pop(who, None)
            if verb in ("write", "edit"):
                self.last_seen[name][who] = simulated.disk[name]
            elif verb == "append" and seen and name in before:
                self.last_seen[name][who] = simulated.disk[name] if seen == before[name] else seen
            if name in simulated.disk:
                self.meet(who, name)

    @rule(path=paths, removes=st.booleans())
    def foreign_edit(self, path, removes):
        self.simulated.foreign(path, None if removes else self.fresh("foreign"))

    @invariant()
    def a_program_may_replace_only_what_it_saw_last_or_a_child_has_met(self):
        for path, text in self.simulated.disk.items():
            for who, seen in self.last_seen[path].items():
                if who in self.programs and who in self.running and seen != text and text not in self.met[who]:
                    assert self.simulated.verdict(who, path) is Reason.STALE

    def folder_moved(self, source, target):
        for name in "xy":
            self.last_seen[f"{target}/{name}"] = self.last_seen.pop(f"{source}/{name}", {})

    def verdicts(self):
        return {(who, path): self.simulated.verdict(who, path) for who in self.running for path in self.simulated.disk}

    @rule()
    def a_restart_changes_nobodys_staleness(self):
        stale = {case for case, verdict in self.verdicts().items() if verdict is Reason.STALE}
        self.simulated.restart()
        assert stale == {case for case, verdict in self.verdicts().items() if verdict is Reason.STALE}

    @rule()
    def a_crash_forgets_no_programs_stale_view(self):
        simulated = self.simulated
        cases = [(who, path) for path in simulated.disk for who in self.last_seen[path] if who in self.running]
        stale = [case for case in cases if case[0] in self.programs and simulated.verdict(*case) is Reason.STALE]
        simulated.restart(crash=True)
        assert [case for case in stale if simulated.verdict(*case) is None] == []
        kept = {(who, path): self.last_seen[path][who] for who, path in stale}
        self.last_seen.clear()  # The latest fresh views may be gone.
        for (who, path), text in kept.items():
            self.last_seen[path][who] = text


class LoneAgent(Workspace):
    """One agent, whose commands and scripts run one after another."""

    @initialize(role=st.sampled_from([Role.PROGRAM, Role.PROMPT]), name=st.sampled_from([None, "one"]))
    def begin(self, role, name):
        self.stack = ["agent"]
        self.simulated.spawn("agent", None, role, name=name)

    @rule(role=st.sampled_from([Role.PROGRAM, Role.SHELL]))
    def call(self, role):
        self.stack.append(self.fresh("process"))
        self.simulated.spawn(self.stack[-1], self.stack[-2], role)

    @precondition(lambda self: len(self.stack) > 1)
    @rule()
    def finish(self):
        self.simulated.exit(self.stack.pop())

    @rule(steps=st.lists(st.tuples(verbs, paths, paths), min_size=1, max_size=3))
    def is_never_refused(self, steps):
        for verb, path, other in steps:
            assert self.do(self.stack[-1], verb, path, other)[0] is None


TestCrowd, TestLoneAgent = Crowd.TestCase, LoneAgent.TestCase
TestCrowd.settings = TestLoneAgent.settings = SETTINGS
