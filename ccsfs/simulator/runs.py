"""One run: a seed chooses the actors, how often each action and fault comes, and every step. Then the faults stop."""

import itertools
import os
import random
import tempfile
from collections import Counter, deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Final, NamedTuple

from ccsfs.simulator.actions import GLOBS, PATHS, Actions, Actor, ActorKind
from ccsfs.simulator.oracle import MISSING, Broken, Reading, lines_of, require
from coordinator.rules.claim import Kind
from coordinator.rules.strategies import Policy, Strategy

RUN_STEPS: Final = 2000
TRANSCRIPT_STEPS: Final = 25

_NAMES: Final = "ann", "bob", "cat", "dan", "eve"
_STALL_BUDGET_SECONDS: Final = 12 * 3600.0  # Passed-up views, fences and work outside git end after a day.
_JOURNAL_STEPS: Final = 500
_MOST_LINES: Final = 8
_READINGS: Final = {"read": Reading.LOOK, "glance": Reading.GLANCE, "reacquire": Reading.REACQUIRE}
_READS: Final = {"read": 18.0, "glance": 14, "reacquire": 4, "wide": 1, "inbox": 8}
_CHANGES: Final = {"write": 22.0, "open": 4, "append": 3, "remove": 1, "git": 1}
_ACTIONS: Final = _READS | _CHANGES | {"begin": 4, "claim": 4, "release": 3, "hand_over": 0.5, "gate": 2}
_FAULTS: Final = {"foreign": 3, "stall": 1.5, "kill": 0.5, "break": 0.5, "sweep": 0.2, "crash": 0.12, "remount": 0.03}


class Failure(NamedTuple):
    seed: int
    step: int
    invariant: str
    detail: str
    transcript: list[str]


def scratch() -> tempfile.TemporaryDirectory[str]:
    """In memory where possible, since no simulated fault is the machine's."""
    return tempfile.TemporaryDirectory(prefix="ccsfs-", dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None)


def run(seed: int, steps: int, counts: Counter[str]) -> Failure | None:
    """Adds what happened to `counts`. A shorter run of a seed is the start of a longer one."""
    with scratch() as folder:
        state = _Run(seed, Path(folder))
        try:
            state.go(steps)
        except Broken as broken:
            return Failure(seed, state.step, broken.invariant, broken.detail, state.transcript())
        except Exception as problem:
            problem.add_note("\n".join([f"seed {seed}, step {state.step}, after:", *state.transcript()]))
            raise
        finally:
            counts.update(state.actions.counts, steps=state.step, lapses=state.actions.claim_oracle.lapses)
            state.actions.workspace.close()
    return None


class _Run:
    def __init__(self, seed: int, folder: Path) -> None:
        self._rng = rng = random.Random(seed)
        actors = [Actor(name, rng.choice(list(ActorKind))) for name in _NAMES[: rng.randint(2, len(_NAMES))]]
        policies = {path.encode(): Policy(rng.choice(list(Strategy)), 30.0, 3) for path in PATHS}
        self.actions = Actions(folder, actors, policies)
        self.step = 0
        self._paths = PATHS[: rng.randint(2, len(PATHS))]
        self._globs = list(GLOBS)
        weights = {name: weight * rng.choice((0, 0.3, 1, 1, 3)) for name, weight in (_ACTIONS | _FAULTS).items()}
        weights["read"], weights["write"] = weights["read"] or 10, weights["write"] or 10
        self._kinds, self._weights = list(weights), list(itertools.accumulate(weights.values()))
        if weights["git"]:  # Or else there is no repository.
            self.actions.git_commit()
        self._pace_seconds = rng.choice((0.05, 0.3, 3.0))
        self._crash_rate = weights["crash"] / 20
        self._stalled_seconds = 0.0
        self._past = {path: deque([self.actions.oracle.texts[path]], 3) for path in PATHS}
        self._due_notices: dict[str, list[tuple[float, str]]] = {actor.name: [] for actor in actors}
        self._log: deque[list[object]] = deque(maxlen=TRANSCRIPT_STEPS)

    def go(self, steps: int) -> None:
        actions, rng = self.actions, self._rng
        for kind in itertools.islice(self._choices(), steps):
            self.step += 1
            actions.pass_time(0.011 + rng.random() * self._pace_seconds)
            actor, path = rng.choice(actions.actors), rng.choice(self._paths)
            if kind in _FAULTS:
                actions.counts[f"faults: {kind}"] += 1
                self._fault(kind, actor, path)
            else:
                self._act(kind, actor, path)
            actions.workspace.expire_claims()
            actions.audit()
            actions.check_disk()
            if self.step % _JOURNAL_STEPS == 0:
                actions.check_journal()
        self._converge()

    def transcript(self) -> list[str]:
        actors = ", ".join(f"{actor.name} is a {actor.kind}" for actor in self.actions.actors)
        steps = (f"{step:>5}  {' '.join(map(str, words))}" for step, *words in self._log)
        return [actors] + [step.replace("\n", "") for step in steps]

    def _choices(self) -> Iterator[str]:
        while True:
            yield from self._rng.choices(self._kinds, cum_weights=self._weights, k=100)

    def _note(self, *words: object) -> list[object]:
        self._log.append(line := [self.step, *words])
        return line

    def _do(self, actor: Actor, words: str, action: Callable[..., object], *arguments: object) -> object:
        line = self._note(actor.name, words, *arguments)
        self.actions.begin_command(actor)
        if outcome := action(actor, *arguments):
            line += "->", outcome
        self.actions.end_command(actor)
        return outcome

    def _fault(self, kind: str, actor: Actor, path: str) -> None:
        actions, rng = self.actions, self._rng
        if kind == "foreign":  # Some take a change back, which makes an old view good again.
            self._past[path].append(actions.oracle.texts[path])
            text = rng.choice((self._edited(actions.oracle.texts[path]),) * 4 + (MISSING, *self._past[path]))
            self._note("a foreign edit leaves", path, text)
            actions.foreign(path, text)
        elif kind == "stall":
            seconds = min(round(2000 ** rng.random()), _STALL_BUDGET_SECONDS - self._stalled_seconds)
            self._stalled_seconds += seconds
            self._note("all stall for", seconds, "s")
            actions.pass_time(seconds)
        elif kind == "kill":
            self._note(actor.name, "is killed")
            actions.kill(actor)
            if rng.random() < 0.5:
                self._begin_with_search(actor, rng.choice(actions.actors), path)
        elif kind == "break":
            self._note("a person breaks", glob := rng.choice(self._globs))
            actions.break_(glob)
        elif kind == "sweep":
            self._note("the daemon forgets idle files")
            actions.workspace.sweep()
        else:
            self._note("the daemon crashes" if kind == "crash" else "the daemon is restarted")
            actions.restart(crash=kind == "crash")

    def _begin_with_search(self, actor: Actor, peer: Actor, path: str) -> None:
        """A new agent saves from what a search has shown it, after a peer's change. Chance alone seldom gets there."""
        actions, text = self.actions, self.actions.oracle.texts[path]
        self._in_turn(actor, "searches all files", actions.read_widely)
        if text != MISSING and not (peer.rewriting or peer.request):
            self._in_turn(peer, "appends to", actions.append, path, f"<{self.step}_peer>\n")
            self._in_turn(actor, "reads", actions.read, path)
            self._in_turn(actor, "saves", actions.write, path, self._edited(text))

    def _act(self, kind: str, actor: Actor, path: str) -> None:
        actions, rng, text, due = self.actions, self._rng, f"<{self.step}>\n", self._due_notices[actor.name]
        if actor.request:
            if rng.random() < (0.4 if actor.request.kind is Kind.GATE else 0.1):
                self._note(actor.name, "ends its gate" if actor.request.kind is Kind.GATE else "stops waiting")
                actions.give_up(actor)
        elif actor.rewriting:
            self._save(actor, "closes", actions.write, actor.rewriting, self._draft(actor, actor.rewriting))
        elif actor.transaction and rng.random() < 0.5:
            read = rng.sample(self._paths, rng.randint(1, len(self._paths)))
            texts = dict.fromkeys(read[: rng.randint(1, 3)], text)
            self._save(actor, "commits, having read", actions.commit, read, texts, files=len(texts))
        elif due and due[0][0] <= actions.now:
            self._do(actor, "has its notice, and reads", actions.read, due.pop(0)[1])
        elif reading := _READINGS.get(kind):
            self._do(actor, reading, lambda actor, path: actions.read(actor, path, reading), path)
        elif kind == "wide":
            self._do(actor, "searches all files", actions.read_widely)
        elif kind == "git":
            self._note("git commits all files")
            actions.git_commit()
        elif kind == "open":
            self._do(actor, "opens to rewrite", actions.open, path)
        elif kind == "append":
            self._save(actor, "appends to", actions.append, path, text)
        elif kind in ("write", "remove"):
            is_removal = kind == "remove" and actions.oracle.texts[path] != MISSING
            self._save(actor, "saves", actions.write, path, MISSING if is_removal else self._draft(actor, path))
        elif kind == "inbox":
            self._do(actor, "takes its inbox", self._take_inbox)
        elif kind == "begin":
            self._do(actor, "begins a transaction", actions.begin)
        elif kind == "claim":
            self._do(actor, "claims", actions.claim, rng.choice(self._globs), rng.choice((2.0, 10.0, 600.0)))
        elif kind == "gate" and actions.oracle.texts[path] != MISSING:
            self._do(actor, "gates", actions.gate, path)
        elif kind == "hand_over" and (heir := rng.choice(actions.actors)).kind is ActorKind.NAME and heir is not actor:
            self._do(actor, f"hands over to {heir.name}", lambda actor: actions.release(actor, heir))
        else:
            self._do(actor, "releases", actions.release)

    def _draft(self, actor: Actor, path: str) -> str:
        """An edit of the present text, or of one that the actor was shown."""
        oracle = self.actions.oracle
        return self._edited(self._rng.choice([oracle.texts[path]] * 2 + oracle.knowledge[actor.name][path].context))

    def _edited(self, text: str) -> str:
        """With one new line: among the others, in the place of one, or in the place of all."""
        lines, rng = lines_of(text), self._rng
        start, count = rng.randint(0, len(lines)), rng.choice((0, 0, 0, 1, 1))
        if len(lines) > _MOST_LINES or rng.random() < 0.15:
            start, count = 0, len(lines)
        lines[start : start + count] = [f"<{self.step}>\n"]
        return "".join(lines)

    def _save(
        self, actor: Actor, words: str, action: Callable[..., object], *arguments: object, files: int = 1
    ) -> None:
        """Few commits have several files, so a crash is likelier in those."""
        if self._rng.random() < self._crash_rate * files**3:
            self.actions.workspace.crashes_after = done = self._rng.choice((0, 1, 1, 2))
            self._note(f"the daemon will crash in the next commit, after {done} of its files")
        self._do(actor, words, action, *arguments)

    def _take_inbox(self, actor: Actor) -> list[str]:
        paths = self.actions.take_inbox(actor)
        for path in paths:
            delivery = self._rng.choice(("lost", "late", "on time", "on time"))
            self.actions.counts[f"notices {delivery}"] += 1
            if delivery != "lost":
                delay_seconds = 50 * self._pace_seconds * self._rng.random() if delivery == "late" else 0
                self._due_notices[actor.name].append((self.actions.now + delay_seconds, path))
        return paths

    def _converge(self) -> None:
        """Every waiter is served, every actor can change every file, and in the end all agree."""
        actions = self.actions
        self._note("the faults stop")
        for actor in actions.actors:
            if actor.rewriting:
                self._in_turn(actor, "closes", actions.write, actor.rewriting, f"<{actor.name}_closes>\n")
            if actor.request and actor.request.kind is Kind.GATE:
                actions.give_up(actor)
                actions.audit()
        for actor in actions.actors * len(actions.actors):
            if not actor.request:
                self._in_turn(actor, "releases", actions.release)
        require(
            not actions.workspace.claims.table.queue and not actions.workspace.claims.table.held,
            "Converges",
            "somebody still waits",
        )
        for actor, path in itertools.product(actions.actors, PATHS):
            self._in_turn(actor, "reacquires", actions.read, path, Reading.REACQUIRE)
            tries = 2 if actions.oracle.texts[path] == MISSING else 1  # To bring a file back is refused once.
            refusals = (self._in_turn(actor, "saves", actions.write, path, f"<{actor.name}>\n") for _ in range(tries))
            require(not all(refusals), "Converges", f"{actor.name} cannot change {path}")
        for actor in actions.actors:
            for path in PATHS:
                self._in_turn(actor, "reads", actions.read, path)
            self._in_turn(actor, "takes its inbox", actions.take_inbox)
        actions.check_disk()
        actions.check_journal()

    def _in_turn(self, actor: Actor, words: str, action: Callable[..., object], *arguments: object) -> object:
        """A step that no seed chooses, and that meets no fault."""
        self.actions.pass_time(0.011)
        outcome = self._do(actor, words, action, *arguments)
        self.actions.audit()
        return outcome
