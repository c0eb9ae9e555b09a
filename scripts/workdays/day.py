"""One day: four workers take seeded steps in one checkout."""

import contextlib
import random
import time

from workdays import file_steps, git_steps
from workdays.agents import Agent, ShellAgent
from workdays.ledger import ERROR, Ledger
from workdays.office import Office
from workdays.person import Person
from workdays.projects import NOTES

STEPS = {
    file_steps.read: 200,
    file_steps.read_part: 130,
    file_steps.search: 110,
    file_steps.edit: 270,
    file_steps.save: 130,
    file_steps.create: 5,
    file_steps.reformat: 12,
    file_steps.test: 10,
    file_steps.install: 3,
    file_steps.restart: 15,
    git_steps.diff: 50,
    git_steps.commit: 25,
    git_steps.commit_with_hooks: 6,
    git_steps.discard: 14,
    git_steps.stash: 8,
    git_steps.pull: 6,
    git_steps.switch: 6,
}
"""How many of 1,000 steps are of each kind."""

_BUSY_MODULES = 5
_BUSY_SHARE = 0.7


class Day:
    def __init__(self, root, kind, place, seed):
        self.choose = random.Random(seed)
        self.project = kind(self.choose)
        self.office = Office(root, self.project, place)
        self._title = f"--place {place} --project {kind.name} --seed {seed}"
        self.is_interlude = False  # A commit's hooks are running.
        self.switched_under = set()  # Who has not committed since another switched the branch.
        self.incoming = set()  # The marks that the next pull adds or removes.

    def editable(self):
        return [path for path in self.ledger.texts if path not in (self.project.manifest, self.project.lock)]

    def some_file(self, among=None):
        """Most work goes into a few files."""
        paths = [path for path in self.editable() if path in among] if among else []
        paths = paths or self.editable()
        busy = [path for path in paths if path in (*self.project.modules[:_BUSY_MODULES], NOTES, self.project.ignored)]
        return self.choose.choice(busy if busy and self.choose.random() < _BUSY_SHARE else paths)

    def play(self, steps, deadline):
        """Returns the ledger. Each kind of step comes at least once, if there are that many."""
        office, choose = self.office, self.choose
        plan = [*STEPS, *choose.choices(list(STEPS), list(STEPS.values()), k=max(0, steps - len(STEPS)))][:steps]
        choose.shuffle(plan)
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(office.close)
            office.open()
            self.ledger, self.person = Ledger(office, self._title), Person("person", office, choose)
            agents = (
                Agent("claude", office, choose),
                ShellAgent("codex", office, choose),
                Agent("gemini", office, choose),
            )
            self.workers = [*agents, self.person]
            for worker in self.workers:
                cleanup.callback(worker.end)
                worker.start(resumes=False)
            for step in plan:
                if time.monotonic() > deadline:
                    break
                self.ledger.step += 1
                step(self, choose.choices(self.workers, [3, 3, 3, 1])[0])
                office.check_mount()
        for line in office.daemon_errors():
            self.ledger.report(ERROR, line)
        return self.ledger
