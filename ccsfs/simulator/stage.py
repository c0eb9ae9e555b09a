"""The actors' deeds. Each is done to the daemon, and its answer put before the oracle."""

from collections import Counter, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Final

from ccsfs.simulator.daemon import Daemon, Died, Session
from ccsfs.simulator.ledger import Hold, Ledger
from ccsfs.simulator.oracle import MISSING, OPEN, PASSES, Expectation, Oracle, demand
from ccsfs.simulator.world import content_of
from coordinator.rules.agents import Role
from coordinator.rules.claim import Claim, Holder, Kind, State
from coordinator.rules.model import HELD, Cause, Reason
from coordinator.rules.strategies import Policy
from coordinator.rules.transactions import Lease
from coordinator.state.invariants import Checker
from coordinator.state.notices import Event

PATHS: Final = "a/1.md", "a/2.md", "b/1.md", "b/2.md"
GLOBS: Final = {path: frozenset({path}) for path in PATHS} | {
    "a/**": frozenset(PATHS[:2]),
    "b/**": frozenset(PATHS[2:]),
    "*/1.md": frozenset(PATHS[::2]),
}
SESSION_SECONDS: Final = 60.0
SAVE_SECONDS: Final = 1.0


class Manner(StrEnum):
    PROGRAM = "program"  # It reads and writes in person.
    SHELL = "shell"  # It runs a command for each deed.
    NAME = "name"  # So does this, with nothing but the name between them.


@dataclass(slots=True)
class Actor:
    name: str
    manner: Manner
    heard: dict[str, int] = field(default_factory=lambda: dict.fromkeys(PATHS, 0))
    rewriting: str | None = None
    wish: Claim | None = None  # A claim that it waits for, or its gate.
    session: tuple[Session, float] | None = None  # With when it began.

    @property
    def hand(self) -> str:
        """The process that acts."""
        return self.name if self.manner is Manner.PROGRAM else f"{self.name}'s command"


class Stage:
    def __init__(self, folder: Path, actors: list[Actor], policies: Mapping[bytes, Policy]) -> None:
        self.actors = actors
        self.daemon = Daemon(folder, policies)
        self.daemon.disk.update({path: f"<{path}>" for path in PATHS})
        self.oracle, self.ledger = Oracle(self.daemon.disk, PATHS), Ledger(GLOBS)
        self.now = self._saved_at = self.daemon.now().time
        self.counts: Counter[str] = Counter()
        self._checker, self._next_row = Checker(), 0
        self._acknowledged: deque[tuple[str, str]] = deque()
        for actor in actors:
            self.start(actor)

    # Processes and time

    def start(self, actor: Actor) -> None:
        self.oracle.meet(actor.name)
        if actor.manner is not Manner.NAME:
            self.daemon.spawn(actor.name, role=Role.SHELL if actor.manner is Manner.SHELL else Role.PROGRAM)

    def begin_command(self, actor: Actor) -> None:
        if actor.manner is Manner.SHELL and not actor.rewriting:
            self.daemon.spawn(actor.hand, actor.name)
        elif actor.manner is Manner.NAME and not actor.rewriting:
            self.daemon.spawn(actor.hand, name=actor.name)

    def end_command(self, actor: Actor) -> None:
        if actor.manner is not Manner.PROGRAM and not actor.rewriting:
            self.daemon.exit(actor.hand)

    def kill(self, actor: Actor) -> None:
        """A name lives on, with its views and claims. A process is followed by a new one."""
        if actor.rewriting:
            del self.daemon.rewrites[actor.rewriting]
            actor.rewriting = None
            self.end_command(actor)
        self.give_up(actor)
        actor.session = None
        if actor.manner is not Manner.NAME:
            self.daemon.exit(actor.name)
            self.ledger.drop(actor.name)
            self.start(actor)

    def pass_time(self, seconds: float) -> None:
        self.daemon.wait(seconds)
        self.now = self.daemon.now().time
        if self.now - self._saved_at >= SAVE_SECONDS:
            self.daemon.save_views()
            self.oracle.saved()
            self._saved_at = self.now
        self.daemon.advance()
        self.audit()

    def restart(self, crash: bool) -> None:
        for actor in self.actors:
            if actor.rewriting:
                actor.rewriting = None
                self.end_command(actor)
            actor.session = None
            if actor.wish and actor.wish.state is State.WAITING:
                actor.wish = None
        self.daemon.restart(crash)
        self.oracle.crashed() if crash else self.oracle.saved()
        self.ledger.restarted()
        self.check_journal()

    # Files

    def read(self, actor: Actor, path: str, reacquires: bool = False) -> str:
        if self.oracle.texts[path] == MISSING:
            return MISSING
        self.ledger.touch(actor.name, self.now)
        self.daemon.touch(actor.hand)
        (self.daemon.reacquire if reacquires else self.daemon.read)(actor.hand, path)
        self.oracle.read(actor.name, path)
        self.ledger.looked(actor.name, path, reacquires)
        return self.oracle.texts[path]

    def open(self, actor: Actor, path: str) -> Reason | None:
        expected = self._hindrances(actor, path) | self.oracle.of_replacing(actor.name, path, self.now)
        reason = self._judged(actor, path, expected, self.daemon.open(actor.hand, path))
        actor.rewriting = None if reason else path
        return reason

    def write(self, actor: Actor, path: str, text: str) -> Reason | None:
        """Also ends a rewrite. `MISSING` removes the file."""
        daemon, hand = self.daemon, actor.hand
        if actor.rewriting:
            actor.rewriting = None
            del daemon.rewrites[path]
        expected = self._hindrances(actor, path) | self.oracle.of_replacing(actor.name, path, self.now)
        deed = (lambda: daemon.remove(hand, path)) if text == MISSING else (lambda: daemon.write(hand, path, text))
        return self._commit(actor, {path: text}, expected, deed)

    def append(self, actor: Actor, path: str, tail: str) -> Reason | None:
        expected = self._hindrances(actor, path) | self.oracle.of_appending(actor.name, path)
        texts = {path: self.daemon.disk.get(path, "") + tail}
        return self._commit(actor, texts, expected, lambda: self.daemon.append(actor.hand, path, tail), is_append=True)

    def foreign(self, path: str, text: str) -> None:
        """The daemon finds it when it next looks."""
        self.daemon.disk[path] = text
        if text == MISSING:
            del self.daemon.disk[path]
        self.oracle.foreign(path, text)

    def begin(self, actor: Actor) -> None:
        actor.session = Session(dict(self.daemon.disk), Lease(SESSION_SECONDS, self.now)), self.now

    def commit(self, actor: Actor, read: list[str], texts: dict[str, str]) -> Reason | None:
        assert actor.session
        (session, began_at), actor.session = actor.session, None
        moved = {path for path in read if session.cut.get(path, MISSING) != self.oracle.texts[path]}
        expected = Expectation("NoLostUpdate" if moved & set(texts) else "NoWriteSkew") if moved else PASSES
        if self.now > began_at + SESSION_SECONDS:
            expected |= Expectation("NoStaleApply")
        for path in texts:
            expected |= self._hindrances(actor, path)
        return self._commit(
            actor, texts, expected, lambda: self.daemon.commit_session(actor.hand, session, read, texts)
        )

    def _hindrances(self, actor: Actor, path: str) -> Expectation:
        self.ledger.touch(actor.name, self.now)
        is_busy = any(other.rewriting == path for other in self.actors)
        return self.ledger.of_changing(actor.name, path) | (Expectation("SingleWriter") if is_busy else PASSES)

    def _judged(self, actor: Actor, path: str, expected: Expectation, reason: Reason | None) -> Reason | None:
        expected.check(reason)
        if reason:
            self.counts[f"refused: {reason}"] += 1
            if reason in HELD and reason is not Reason.BUSY:
                self.ledger.refused(actor.name, path)
            elif reason not in HELD and reason is not Reason.TRANSACTION:
                self.oracle.memories[actor.name][path].was_refused = True
        return reason

    def _commit(
        self,
        actor: Actor,
        texts: dict[str, str],
        expected: Expectation,
        deed: Callable[[], Reason | None],
        is_append: bool = False,
    ) -> Reason | None:
        dies_after, has_died = self.daemon.dies_after, False
        try:
            reason = deed()
        except Died:
            reason, has_died = None, True
        self.daemon.dies_after = None
        path = self.daemon.coordinator.refusals[-1].path.decode() if reason in HELD else next(iter(texts))
        if self._judged(actor, path, expected, reason):
            return reason
        if dies_after != 0:
            self.counts["commits"] += 1
            for path, text in texts.items():
                self.oracle.wrote(actor.name, path, text, self.now, is_append)
                self._acknowledged.append((path, text))
                if self.oracle.memories[actor.name][path].seen == text:
                    self.ledger.looked(actor.name, path)
        if has_died:
            self.counts["crashes inside a commit"] += 1
            self.restart(crash=True)
        return None

    # Claims and gates

    def claim(self, actor: Actor, glob: str, ttl: float) -> State:
        hold = Hold(actor.name, glob, ttl)
        self.ledger.touch(actor.name, self.now)
        is_deadlocked = self.ledger.is_deadlocked(actor.name, hold)
        wish = self.daemon.ask(actor.hand, self._holder(actor), Kind.CLAIM, glob, ttl)
        demand(wish.state is State.CYCLE or not is_deadlocked, "NoDeadlock", f"{hold} would wait for ever")
        demand(wish.state is not State.CYCLE or is_deadlocked, "NoFalseRefusal", f"{hold} is on no cycle")
        if wish.state is State.WAITING:
            actor.wish, self.ledger.waiting[actor.name] = wish, hold
        self.counts[f"claims: {wish.state}"] += 1
        return wish.state

    def gate(self, actor: Actor, path: str) -> Reason | None:
        hold, ledger = Hold(actor.name, path, None), self.ledger
        ledger.touch(actor.name, self.now)
        expected = self.oracle.of_gating(actor.name, path) | ledger.of_fences(actor.name, path)
        if ledger.may_wait(hold):
            expected |= Expectation("SingleHolder") if ledger.holders_against(hold) else OPEN
        outcome = self.daemon.gate(actor.hand, self._holder(actor), path)
        if isinstance(outcome, Claim):
            expected.check(None)
            actor.wish = outcome
            self.counts["gates passed"] += 1
            return None
        expected.check(outcome)
        if outcome is Reason.FENCED:
            ledger.refused(actor.name, path)
        return outcome

    def give_up(self, actor: Actor) -> None:
        """Stops waiting, or ends its gate."""
        if actor.wish:
            self.ledger.waiting.pop(actor.name, None)
            self.ledger.held.pop(actor.wish.epoch, None)
            self.daemon.withdraw(actor.wish)
            actor.wish = None

    def release(self, actor: Actor, heir: Actor | None = None) -> None:
        self.ledger.drop(actor.name)
        self.daemon.release(actor.hand, self._holder(heir) if heir else None)

    def break_(self, glob: str) -> None:
        self.ledger.break_(glob)
        self.daemon.break_(glob)

    def _holder(self, actor: Actor) -> Holder:
        if actor.manner is Manner.NAME:
            return Holder(actor.name, actor.name, (f"@{actor.name}",))
        return Holder(actor.name, None, (self.daemon.agents[actor.name].key,))

    # Notices

    def take_inbox(self, actor: Actor) -> list[str]:
        notices = self.daemon.take_inbox(actor.hand, actor.heard)
        changes = {one.file.path.decode(): one for one in notices if one.known and one.event is not Event.EXPIRED}
        for path in PATHS:
            has_diff = path in changes and changes[path].policy.carries_diff
            self.oracle.told(actor.name, path, path in changes, has_diff)
        self.counts["notices"] += len(notices)
        return [notice.file.path.decode() for notice in notices]

    # After each step

    def audit(self) -> None:
        held = self.daemon.claims.held
        if held or self.ledger.held or self.ledger.waiting:
            listed = {at: Hold(one.holder.label, one.globs[0].text.decode(), one.ttl) for at, one in held.items()}
            for actor in self.actors:
                if actor.wish and actor.wish.state is State.CYCLE:
                    del self.ledger.waiting[actor.name]
                if actor.wish and actor.wish.kind is Kind.CLAIM and actor.wish.state is not State.WAITING:
                    actor.wish = None
            self.ledger.audit(listed, self.now)

    def check_disk(self) -> None:
        for path, text in self.oracle.texts.items():
            if self.daemon.disk.get(path, MISSING) != text:
                demand(False, "NoPartialPublish", f"{path} does not hold {text}")

    def check_journal(self) -> None:
        """It holds each commit that landed, in order and with its content, and no other."""
        store = self.daemon.coordinator.store
        with store.history() as history:
            rows = list(history.rows(self._next_row, None))
        for row in rows:
            self._next_row = row.id + 1
            if violation := self._checker.step(row):
                demand(False, violation.invariant, f"the journal's v{row.number} of {row.path.decode()} does not fit")
            if row.cause not in (Cause.FOUND, Cause.FOREIGN):
                demand(self._acknowledged, "Durable", f"the journal has a commit to {row.path.decode()} that never was")
                path, text = self._acknowledged.popleft()
                content = content_of(None if text == MISSING else text)
                is_kept = not row.exists or store.content(row.digest) == content.data
                is_same = (row.path.decode(), row.digest) == (path, content.digest)
                demand(is_same and is_kept, "Durable", f"the journal lacks {text} of {path}")
        demand(not self._acknowledged, "Durable", "the journal lacks the last commits")
