"""One run: a seed chooses the actors, how often each deed and fault comes, and every step. Then the faults stop."""

import itertools
import os
import random
import tempfile
from collections import Counter, deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Final, NamedTuple

from ccsfs.simulator.oracle import MISSING, Broken, demand
from ccsfs.simulator.stage import GLOBS, PATHS, Actor, Manner, Stage
from coordinator.rules.claim import Kind
from coordinator.rules.strategies import Policy, Strategy

RUN_STEPS: Final = 2000
TRANSCRIPT_STEPS: Final = 25

_NAMES: Final = "ann", "bob", "cat", "dan", "eve"
_STALL_BUDGET_SECONDS: Final = 12 * 3600.0  # Views that were passed up, and fences, end after a day.
_JOURNAL_STEPS: Final = 500
_ON_FILES: Final = {"read": 25.0, "reacquire": 4, "write": 20, "open": 4, "append": 3, "remove": 1, "inbox": 8}
_DEEDS: Final = _ON_FILES | {"begin": 4, "claim": 4, "release": 3, "hand_over": 0.5, "gate": 2}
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
        play = _Play(seed, Path(folder))
        try:
            play.go(steps)
        except Broken as broken:
            return Failure(seed, play.step, broken.invariant, broken.detail, play.transcript())
        except Exception as problem:
            problem.add_note("\n".join([f"seed {seed}, step {play.step}, after:", *play.transcript()]))
            raise
        finally:
            counts.update(play.stage.counts, steps=play.step, lapses=play.stage.ledger.lapses)
            play.stage.daemon.close()
    return None


class _Play:
    def __init__(self, seed: int, folder: Path) -> None:
        self._dice = dice = random.Random(seed)
        actors = [Actor(name, dice.choice(list(Manner))) for name in _NAMES[: dice.randint(2, len(_NAMES))]]
        policies = {path.encode(): Policy(dice.choice(list(Strategy)), 30.0, 3) for path in PATHS}
        self.stage = Stage(folder, actors, policies)
        self.step = 0
        self._paths = PATHS[: dice.randint(2, len(PATHS))]
        self._globs = list(GLOBS)
        weights = {name: weight * dice.choice((0, 0.3, 1, 1, 3)) for name, weight in (_DEEDS | _FAULTS).items()}
        weights["read"], weights["write"] = weights["read"] or 10, weights["write"] or 10
        self._kinds, self._weights = list(weights), list(itertools.accumulate(weights.values()))
        self._pace_seconds = dice.choice((0.05, 0.3, 3.0))
        self._death_rate = weights["crash"] / 20
        self._stalled_seconds = 0.0
        self._past = {path: deque([self.stage.oracle.texts[path]], 3) for path in PATHS}
        self._mail: dict[str, list[tuple[float, str]]] = {actor.name: [] for actor in actors}
        self._log: deque[list[object]] = deque(maxlen=TRANSCRIPT_STEPS)

    def go(self, steps: int) -> None:
        stage, dice = self.stage, self._dice
        for kind in itertools.islice(self._choices(), steps):
            self.step += 1
            stage.pass_time(0.011 + dice.random() * self._pace_seconds)
            actor, path = dice.choice(stage.actors), dice.choice(self._paths)
            if kind in _FAULTS:
                stage.counts[f"faults: {kind}"] += 1
                self._fault(kind, actor, path)
            else:
                self._deed(kind, actor, path)
            stage.daemon.advance()
            stage.audit()
            stage.check_disk()
            if self.step % _JOURNAL_STEPS == 0:
                stage.check_journal()
        self._converge()

    def transcript(self) -> list[str]:
        cast = ", ".join(f"{actor.name} is a {actor.manner}" for actor in self.stage.actors)
        return [cast] + [f"{step:>5}  {' '.join(map(str, words))}" for step, *words in self._log]

    def _choices(self) -> Iterator[str]:
        while True:
            yield from self._dice.choices(self._kinds, cum_weights=self._weights, k=100)

    def _say(self, *words: object) -> list[object]:
        self._log.append(line := [self.step, *words])
        return line

    def _do(self, actor: Actor, words: str, deed: Callable[..., object], *arguments: object) -> object:
        line = self._say(actor.name, words, *arguments)
        self.stage.begin_command(actor)
        if outcome := deed(actor, *arguments):
            line += "->", outcome
        self.stage.end_command(actor)
        return outcome

    def _fault(self, kind: str, actor: Actor, path: str) -> None:
        stage, dice = self.stage, self._dice
        if kind == "foreign":  # Some take a change back, which makes an old view good again.
            self._past[path].append(stage.oracle.texts[path])
            text = dice.choice((f"<{self.step}>",) * 4 + (MISSING, *self._past[path]))
            self._say("a foreign edit leaves", path, text)
            stage.foreign(path, text)
        elif kind == "stall":
            seconds = min(round(2000 ** dice.random()), _STALL_BUDGET_SECONDS - self._stalled_seconds)
            self._stalled_seconds += seconds
            self._say("all stall for", seconds, "s")
            stage.pass_time(seconds)
        elif kind == "kill":
            self._say(actor.name, "is killed")
            stage.kill(actor)
        elif kind == "break":
            self._say("a person breaks", glob := dice.choice(self._globs))
            stage.break_(glob)
        elif kind == "sweep":
            self._say("the daemon forgets idle files")
            stage.daemon.sweep()
        else:
            self._say("the daemon crashes" if kind == "crash" else "the daemon is restarted")
            stage.restart(crash=kind == "crash")

    def _deed(self, kind: str, actor: Actor, path: str) -> None:
        stage, dice, text, mail = self.stage, self._dice, f"<{self.step}>", self._mail[actor.name]
        if actor.wish:
            if dice.random() < (0.4 if actor.wish.kind is Kind.GATE else 0.1):
                self._say(actor.name, "ends its gate" if actor.wish.kind is Kind.GATE else "stops waiting")
                stage.give_up(actor)
        elif actor.rewriting:
            self._save(actor, "closes", stage.write, actor.rewriting, text)
        elif actor.session and dice.random() < 0.5:
            read = dice.sample(self._paths, dice.randint(1, len(self._paths)))
            self._save(
                actor, "commits, having read", stage.commit, read, dict.fromkeys(read[: dice.randint(1, 3)], text)
            )
        elif mail and mail[0][0] <= stage.now:
            self._do(actor, "has its notice, and reads", stage.read, mail.pop(0)[1])
        elif kind == "read":
            self._do(actor, "reads", stage.read, path)
        elif kind == "reacquire":
            self._do(actor, "reacquires", lambda actor, path: stage.read(actor, path, reacquires=True), path)
        elif kind == "open":
            self._do(actor, "opens to rewrite", stage.open, path)
        elif kind == "append":
            self._save(actor, "appends to", stage.append, path, text)
        elif kind in ("write", "remove"):
            is_removal = kind == "remove" and stage.oracle.texts[path] != MISSING
            self._save(actor, "saves", stage.write, path, MISSING if is_removal else text)
        elif kind == "inbox":
            self._do(actor, "takes its inbox", self._take_inbox)
        elif kind == "begin":
            self._do(actor, "begins a transaction", stage.begin)
        elif kind == "claim":
            self._do(actor, "claims", stage.claim, dice.choice(self._globs), dice.choice((2.0, 10.0, 600.0)))
        elif kind == "gate" and stage.oracle.texts[path] != MISSING:
            self._do(actor, "gates", stage.gate, path)
        elif kind == "hand_over" and (heir := dice.choice(stage.actors)).manner is Manner.NAME and heir is not actor:
            self._do(actor, f"hands over to {heir.name}", lambda actor: stage.release(actor, heir))
        else:
            self._do(actor, "releases", stage.release)

    def _save(self, actor: Actor, words: str, deed: Callable[..., object], *arguments: object) -> None:
        if self._dice.random() < self._death_rate:
            self.stage.daemon.dies_after = files = self._dice.choice((0, 1, 1, 2))
            self._say(f"the daemon will die in the next commit, after {files} of its files")
        self._do(actor, words, deed, *arguments)

    def _take_inbox(self, actor: Actor) -> list[str]:
        paths = self.stage.take_inbox(actor)
        for path in paths:
            fate = self._dice.choice(("lost", "late", "on time", "on time"))
            self.stage.counts[f"notices {fate}"] += 1
            if fate != "lost":
                delay_seconds = 50 * self._pace_seconds * self._dice.random() if fate == "late" else 0
                self._mail[actor.name].append((self.stage.now + delay_seconds, path))
        return paths

    def _converge(self) -> None:
        """Every waiter is served, every actor can change every file, and in the end all agree."""
        stage = self.stage
        self._say("the faults stop")
        for actor in stage.actors:
            if actor.rewriting:
                self._calmly(actor, "closes", stage.write, actor.rewriting, f"<{actor.name} closes>")
            if actor.wish and actor.wish.kind is Kind.GATE:
                stage.give_up(actor)
                stage.audit()
        for actor in stage.actors * len(stage.actors):
            if not actor.wish:
                self._calmly(actor, "releases", stage.release)
        demand(not stage.daemon.claims.queue and not stage.daemon.claims.held, "Converges", "somebody still waits")
        for actor, path in itertools.product(stage.actors, PATHS):
            self._calmly(actor, "reads", stage.read, path)
            tries = 2 if stage.oracle.texts[path] == MISSING else 1  # To bring a file back is refused once.
            refusals = (self._calmly(actor, "saves", stage.write, path, f"<{actor.name}>") for _ in range(tries))
            demand(not all(refusals), "Converges", f"{actor.name} cannot change {path}")
        for actor in stage.actors:
            for path in PATHS:
                self._calmly(actor, "reads", stage.read, path)
            self._calmly(actor, "takes its inbox", stage.take_inbox)
        stage.check_disk()
        stage.check_journal()

    def _calmly(self, actor: Actor, words: str, deed: Callable[..., object], *arguments: object) -> object:
        self.stage.pass_time(0.011)
        outcome = self._do(actor, words, deed, *arguments)
        self.stage.audit()
        return outcome
