"""Judges each action by the plain folder before and after it, and by what its worker had been shown."""

import functools
import time
from collections import Counter, defaultdict
from typing import NamedTuple

from workdays.edits import marks
from workdays.office import DISK

LOST, HALF_DONE, FALSE, ERROR = FAULTS = "lost update", "half-done git command", "false refusal", "error"
STOPPED = "it would undo an unseen change"

_SETTLE_SECONDS = 0.5  # The kernel reports a last close after the call has returned.
_STEPS_SHOWN = 14


class Change(NamedTuple):
    author: str
    step: int


@functools.lru_cache(256)
def _placed_marks(path, text):
    return frozenset((path, mark) for mark in marks(text))


class Ledger:
    def __init__(self, office, title):
        self._office, self._title = office, title
        self.step, self.counts, self.intended = 0, Counter(), Counter()
        self.texts = office.texts()
        # Who last added or removed each mark. No commit holds the ignored file.
        self.changes = dict.fromkeys(marks(self.texts[office.project.ignored]), Change("person", 0))
        self.writers = defaultdict(set)  # Who has changed each file since it was last as a commit has it.
        self.dishonest_steps = set()
        self._log = []

    def marks(self, texts=None):
        lock = self._office.project.lock
        return set().union(*(_placed_marks(path, text) for path, text in (texts or self.texts).items() if path != lock))

    def note(self, worker, action, path=None):
        """An action with no path may concern any."""
        self._log.append((path, worker, f"{self.step:5} {worker.author}: {action}"))

    def report(self, kind, detail, path=None):
        self.counts[kind] += 1
        if self._office.place != DISK or self.counts[kind] == 1:
            print(f"{kind} ({self._title}, step {self.step}): {detail}", *self._led_to(path), "", sep="\n", flush=True)

    def _led_to(self, path):
        """The last steps that concern the file, and among them those of the last worker that may concern any."""
        named = [at for at, (about, _, _) in enumerate(self._log) if about == path][-_STEPS_SHOWN:]
        general = [at for at, (about, who, _) in enumerate(self._log) if about is None and who is self._log[-1][1]]
        shown = {*named, *general[-_STEPS_SHOWN // 2 :]} if path else range(len(self._log))[-_STEPS_SHOWN:]
        return [self._log[at][2] for at in sorted(shown)]

    def refused(self, result, excuse, path=None):
        """`excuse` is the rule that intends the refusal, if one does."""
        said = [line for line in (result.output + result.told).splitlines() if "ccsfs: " in line]
        line = said[0].strip() if said else " ".join(result.output.split())[-200:]
        self._log.append((path, self._log[-1][1], f"{'':5}   refused: {line}"))
        path = path or next((one for one in self.texts if one in line), None)
        if excuse:
            self.intended[excuse] += 1
        else:
            self.report(FALSE, "no rule intends it", path)

    def unseen(self, worker, flips):
        """Those of the marks that another added or removed without the worker being shown that."""

        def is_unseen(path, mark):
            change = self.changes.get(mark)
            if not change or change.author == worker.author:
                return False
            if mark in marks(self.texts.get(path)):
                return mark not in worker.shown
            return worker.read_at.get(path, -1) < change.step

        return {flip for flip in flips if is_unseen(*flip)}

    def settle(self, worker, expected, optional=frozenset(), is_work=True):
        """After an action, the folder must hold the `expected` marks, give or take the `optional` ones."""
        deadline = time.monotonic() + _SETTLE_SECONDS * (self._office.place != DISK)
        while (wrong := (self.marks(texts := self._office.texts()) ^ expected) - optional) and (
            time.monotonic() < deadline
        ):
            time.sleep(0.02)
        if wrong:
            lost = [self._describe(path, mark, (path, mark) in expected) for path, mark in sorted(wrong)]
            self.report(LOST, "; ".join(lost[:4]), min(wrong)[0])
        for _, mark in self.marks(texts) ^ self.marks():
            self.changes[mark] = Change(worker.author if is_work else "upstream", self.step)
        for path in texts.keys() | self.texts.keys():
            if is_work and (old := self.texts.get(path)) != texts.get(path):
                self.writers[path].add(worker.author)
                for copies in worker.known, worker.looked, worker.surely:
                    if copies.get(path) == old:
                        copies[path] = texts.get(path)
        self.texts = texts

    def _describe(self, path, mark, is_gone):
        change = self.changes.get(mark)
        origin = f"{change.author}, step {change.step}" if change else "this step"
        return f"{mark} ({origin}) is {'gone from' if is_gone else 'back in'} {path}"

    def forget_committed(self):
        """Returns what is not committed."""
        uncommitted = self._office.uncommitted()
        for path in self.writers.keys() - uncommitted.keys() - {self._office.project.ignored}:
            del self.writers[path]
        return uncommitted
