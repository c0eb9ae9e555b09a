"""What actors can do. Each action is done in the workspace, and its answer is checked against the oracles."""

from collections import Counter, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Final

from ccsfs.simulator.claim_oracle import ClaimOracle, Lock
from ccsfs.simulator.disk import content_of
from ccsfs.simulator.oracle import BUSY, MISSING, OPEN, PASSES, Expectation, Oracle, Reading, require
from ccsfs.simulator.shared_workspace import SharedWorkspace, Transaction
from ccsfs.simulator.workspace import Crashed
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
OTHER_PATHS: Final = tuple(f"lib/{number}.md" for number in range(21))  # Enough to make a read wide.
TRANSACTION_SECONDS: Final = 60.0
SAVE_SECONDS: Final = 1.0


class ActorKind(StrEnum):
    PROGRAM = "program"  # It reads and writes in person.
    SHELL = "shell"  # It runs a command for each action.
    NAME = "name"  # So does this, with nothing but the name between them.


@dataclass(slots=True)
class Actor:
    name: str
    kind: ActorKind
    last_numbers: dict[str, int] = field(default_factory=lambda: dict.fromkeys(PATHS, 0))
    rewriting: str | None = None
    request: Claim | None = None  # A claim that it waits for, or its gate.
    transaction: tuple[Transaction, float] | None = None  # With when it began.

    @property
    def process(self) -> str:
        """The process that acts."""
        return self.name if self.kind is ActorKind.PROGRAM else f"{self.name}'s command"


class Actions:
    def __init__(self, folder: Path, actors: list[Actor], policies: Mapping[bytes, Policy]) -> None:
        self.actors = actors
        self.workspace = SharedWorkspace(folder, policies)
        self.workspace.disk.update({path: f"<{path}>\n" for path in PATHS + OTHER_PATHS})
        self.oracle, self.claim_oracle = Oracle(self.workspace.disk, PATHS), ClaimOracle(GLOBS)
        self.now = self._saved_at = self.workspace.now().time
        self.counts: Counter[str] = Counter()
        self._checker, self._next_row = Checker(lambda digest: self.workspace.coordinator.store.content(digest)), 0
        self._acknowledged: deque[tuple[str, str]] = deque()
        for actor in actors:
            self.start(actor)

    # Processes and time

    def start(self, actor: Actor) -> None:
        self.oracle.meet(actor.name, keeps_running=actor.kind is not ActorKind.NAME)
        if actor.kind is not ActorKind.NAME:
            is_shell = actor.kind is ActorKind.SHELL
            self.workspace.spawn(actor.name, role=Role.SHELL if is_shell else Role.PROGRAM, is_top=not is_shell)

    def begin_command(self, actor: Actor) -> None:
        if actor.kind is ActorKind.SHELL and not actor.rewriting:
            self.workspace.spawn(actor.process, actor.name)
        elif actor.kind is ActorKind.NAME and not actor.rewriting:
            self.workspace.spawn(actor.process, name=actor.name)

    def end_command(self, actor: Actor) -> None:
        if actor.kind is not ActorKind.PROGRAM and not actor.rewriting:
            self.workspace.exit(actor.process)

    def kill(self, actor: Actor) -> None:
        """A name lives on, with its views and claims. A process is followed by a new one."""
        if actor.rewriting:
            del self.workspace.rewrites[actor.rewriting]
            actor.rewriting = None
            self.end_command(actor)
        self.give_up(actor)
        actor.transaction = None
        if actor.kind is not ActorKind.NAME:
            self.workspace.exit(actor.name)
            self.claim_oracle.drop(actor.name)
            self.start(actor)

    def pass_time(self, seconds: float) -> None:
        self.workspace.wait(seconds)
        self.now = self.workspace.now().time
        if self.now - self._saved_at >= SAVE_SECONDS:
            self.workspace.save_views()
            self.oracle.saved()
            self._saved_at = self.now
        self.workspace.expire_claims()
        self.audit()

    def restart(self, crash: bool) -> None:
        for actor in self.actors:
            if actor.rewriting:
                actor.rewriting = None
                self.end_command(actor)
            actor.transaction = None
            if actor.request and actor.request.state is State.WAITING:
                actor.request = None
        self.workspace.restart(crash)
        self.oracle.restarted(crash)
        self.claim_oracle.restarted()
        self.check_journal()

    # Files

    def read(self, actor: Actor, path: str, reading: Reading = Reading.LOOK) -> str:
        if self.oracle.texts[path] == MISSING:
            return MISSING
        workspace, is_program = self.workspace, actor.kind is ActorKind.PROGRAM
        self.claim_oracle.touch(actor.name, self.now)
        if reading is Reading.REACQUIRE:
            workspace.reacquire(actor.process, path)
        elif reading is Reading.LOOK and is_program:
            workspace.read(actor.process, path)
        else:
            workspace.run(actor.process, "read", path, shows=reading is Reading.LOOK)
        self.oracle.read(actor.name, path, reading, is_program)
        is_sure = self.oracle.knowledge[actor.name][path].seen == self.oracle.texts[path]
        self.claim_oracle.looked(actor.name, path, reading is Reading.REACQUIRE, is_sure)
        return self.oracle.texts[path]

    def read_widely(self, actor: Actor) -> None:
        paths = [path for path in PATHS if self.oracle.texts[path] != MISSING]
        self.claim_oracle.touch(actor.name, self.now)
        self.workspace.run(actor.process, "read", *paths, *OTHER_PATHS)
        self.oracle.read_widely(actor.name)

    def open(self, actor: Actor, path: str) -> Reason | None:
        expected = self._obstacles(actor, path) | self.oracle.of_replacing(actor.name, path, None, self.now)
        reason = self._judged(actor, path, expected, self.workspace.open(actor.process, path))
        actor.rewriting = None if reason else path
        return reason

    def write(self, actor: Actor, path: str, text: str) -> Reason | None:
        """Also ends a rewrite. `MISSING` removes the file."""
        workspace, process = self.workspace, actor.process
        if actor.rewriting:
            actor.rewriting = None
            del workspace.rewrites[path]
        expected = self._obstacles(actor, path) | self.oracle.of_replacing(actor.name, path, text, self.now)
        action = (
            (lambda: workspace.remove(process, path))
            if text == MISSING
            else (lambda: workspace.write(process, path, text))
        )
        return self._commit(actor, {path: text}, expected, action)

    def append(self, actor: Actor, path: str, tail: str) -> Reason | None:
        expected = self._obstacles(actor, path) | self.oracle.of_appending(actor.name, path)
        texts = {path: self.workspace.disk.get(path, "") + tail}
        return self._commit(
            actor, texts, expected, lambda: self.workspace.append(actor.process, path, tail), is_append=True
        )

    def foreign(self, path: str, text: str) -> None:
        """The daemon finds it when it next looks."""
        self.workspace.disk[path] = text
        if text == MISSING:
            del self.workspace.disk[path]
        self.oracle.foreign(path, text)

    def git_commit(self) -> None:
        self.workspace.git.commit()
        self.oracle.git_commit()

    def begin(self, actor: Actor) -> None:
        actor.transaction = Transaction(dict(self.workspace.disk), Lease(TRANSACTION_SECONDS, self.now)), self.now

    def commit(self, actor: Actor, read: list[str], texts: dict[str, str]) -> Reason | None:
        assert actor.transaction
        (transaction, began_at), actor.transaction = actor.transaction, None
        moved = {path for path in read if transaction.snapshot.get(path, MISSING) != self.oracle.texts[path]}
        expected = Expectation("NoLostUpdate" if moved & set(texts) else "NoWriteSkew") if moved else PASSES
        if self.now > began_at + TRANSACTION_SECONDS:
            expected |= Expectation("NoStaleApply")
        for path in texts:
            expected |= self._obstacles(actor, path)
        return self._commit(
            actor, texts, expected, lambda: self.workspace.commit_transaction(actor.process, transaction, read, texts)
        )

    def _obstacles(self, actor: Actor, path: str) -> Expectation:
        self.claim_oracle.touch(actor.name, self.now)
        is_busy = any(other.rewriting == path for other in self.actors)
        return self.claim_oracle.of_changing(actor.name, path) | (BUSY if is_busy else PASSES)

    def _judged(self, actor: Actor, path: str, expected: Expectation, reason: Reason | None) -> Reason | None:
        expected.check(reason)
        if reason:
            self.counts[f"refused: {reason}"] += 1
            if reason in HELD and reason is not Reason.BUSY:
                self.claim_oracle.refused(actor.name, path)
            if reason is not Reason.TRANSACTION:
                self.oracle.refused(actor.name, path, self.now, is_about_view=reason not in HELD)
        return reason

    def _commit(
        self,
        actor: Actor,
        texts: dict[str, str],
        expected: Expectation,
        action: Callable[[], Reason | None],
        is_append: bool = False,
    ) -> Reason | None:
        crashes_after, has_crashed = self.workspace.crashes_after, False
        try:
            reason = action()
        except Crashed:
            reason, has_crashed = None, True
        self.workspace.crashes_after = None
        path = self.workspace.coordinator.refusals[-1].path.decode() if reason in HELD else next(iter(texts))
        if self._judged(actor, path, expected, reason):
            return reason
        if crashes_after != 0:
            self.counts["commits"] += 1
            for path, text in texts.items():
                self.oracle.wrote(actor.name, path, text, is_append)
                self._acknowledged.append((path, text))
                if self.oracle.knowledge[actor.name][path].seen == text:
                    self.claim_oracle.looked(actor.name, path)
        if has_crashed:
            self.counts["crashes inside a commit"] += 1
            self.restart(crash=True)
        return None

    # Claims and gates

    def claim(self, actor: Actor, glob: str, ttl: float) -> State:
        lock = Lock(actor.name, glob, ttl)
        self.claim_oracle.touch(actor.name, self.now)
        is_deadlocked = self.claim_oracle.is_deadlocked(actor.name, lock)
        request = self.workspace.request(actor.process, self._holder(actor), Kind.CLAIM, glob, ttl)
        require(request.state is State.CYCLE or not is_deadlocked, "NoDeadlock", f"{lock} would wait for ever")
        require(request.state is not State.CYCLE or is_deadlocked, "NoFalseRefusal", f"{lock} is on no cycle")
        if request.state is State.WAITING:
            actor.request, self.claim_oracle.waiting[actor.name] = request, lock
        self.counts[f"claims: {request.state}"] += 1
        return request.state

    def gate(self, actor: Actor, path: str) -> Reason | None:
        lock, claim_oracle = Lock(actor.name, path, None), self.claim_oracle
        claim_oracle.touch(actor.name, self.now)
        expected = self.oracle.of_gating(actor.name, path) | claim_oracle.of_fences(actor.name, path)
        if claim_oracle.may_wait(lock):
            expected |= Expectation("SingleHolder") if claim_oracle.holders_against(lock) else OPEN
        outcome = self.workspace.gate(actor.process, self._holder(actor), path)
        if isinstance(outcome, Claim):
            expected.check(None)
            actor.request = outcome
            self.counts["gates passed"] += 1
            return None
        expected.check(outcome)
        if outcome is Reason.FENCED:
            self.oracle.refused(actor.name, path, self.now, is_about_view=False)
            claim_oracle.refused(actor.name, path)
        return outcome

    def give_up(self, actor: Actor) -> None:
        """Stops waiting, or ends its gate."""
        if actor.request:
            self.claim_oracle.waiting.pop(actor.name, None)
            self.claim_oracle.held.pop(actor.request.epoch, None)
            self.workspace.withdraw(actor.request)
            actor.request = None

    def release(self, actor: Actor, heir: Actor | None = None) -> None:
        self.claim_oracle.drop(actor.name)
        self.workspace.release(actor.process, self._holder(heir) if heir else None)

    def break_(self, glob: str) -> None:
        self.claim_oracle.break_(glob)
        self.workspace.break_(glob)

    def _holder(self, actor: Actor) -> Holder:
        if actor.kind is ActorKind.NAME:
            return Holder(actor.name, actor.name, (f"@{actor.name}",))
        return Holder(actor.name, None, (self.workspace.agents[actor.name].key,))

    # Notices

    def take_inbox(self, actor: Actor) -> list[str]:
        notices = self.workspace.take_inbox(actor.process, actor.last_numbers)
        changes = {one.file.path.decode(): one for one in notices if one.known and one.event is not Event.EXPIRED}
        for path in PATHS:
            has_diff = path in changes and changes[path].policy.carries_diff
            self.oracle.told(actor.name, path, path in changes, has_diff)
        self.counts["notices"] += len(notices)
        return [notice.file.path.decode() for notice in notices]

    # After each step

    def audit(self) -> None:
        held = self.workspace.claims.table.held
        if held or self.claim_oracle.held or self.claim_oracle.waiting:
            listed = {at: Lock(one.holder.label, one.globs[0].text.decode(), one.ttl) for at, one in held.items()}
            for actor in self.actors:
                if actor.request and actor.request.state is State.CYCLE:
                    del self.claim_oracle.waiting[actor.name]
                if actor.request and actor.request.kind is Kind.CLAIM and actor.request.state is not State.WAITING:
                    actor.request = None
            self.claim_oracle.audit(listed, self.now)

    def check_disk(self) -> None:
        for path, text in self.oracle.texts.items():
            if self.workspace.disk.get(path, MISSING) != text:
                require(False, "NoPartialPublish", f"{path} does not hold {text}")

    def check_journal(self) -> None:
        """It holds each commit that landed, in order and with its content, and no other."""
        store = self.workspace.coordinator.store
        with store.history() as history:
            rows = list(history.rows(self._next_row, None))
        for row in rows:
            self._next_row = row.id + 1
            if violation := self._checker.step(row):
                require(False, violation.invariant, f"the journal's v{row.number} of {row.path.decode()} does not fit")
            if row.cause not in (Cause.FOUND, Cause.FOREIGN):
                require(
                    self._acknowledged, "Durable", f"the journal has a commit to {row.path.decode()} that never was"
                )
                path, text = self._acknowledged.popleft()
                content = content_of(None if text == MISSING else text)
                is_kept = not row.exists or store.content(row.digest) == content.data
                is_same = (row.path.decode(), row.digest) == (path, content.digest)
                require(is_same and is_kept, "Durable", f"the journal lacks {text} of {path}")
        require(not self._acknowledged, "Durable", "the journal lacks the last commits")
