"""What the daemon does around the coordinator, in the daemon's order: claims, grants, the rules, journal, disk."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from ccsfs.simulator.world import World, content_of
from coordinator.rules import grants, staleness, transactions
from coordinator.rules.agents import Agent
from coordinator.rules.claim import Claim, Holder, Kind, State, Who
from coordinator.rules.claims import Claims
from coordinator.rules.grants import Grant, Step, Use
from coordinator.rules.model import ABSENT, Act, Cause, Reason
from coordinator.rules.strategies import Policy
from coordinator.state import claim_records, invariants
from coordinator.state.inboxes import Inbox
from coordinator.state.journal import Change, Commit
from coordinator.state.notices import KnownVersions, Notice
from coordinator.store.interface import Store
from coordinator.text.globs import Glob, Globs


class Died(Exception):
    """The daemon was killed between the journal and its answer."""


class Session(NamedTuple):
    cut: dict[str, str]
    lease: transactions.Lease


def glob_of(text: str) -> Glob:
    return Glob(text.encode(), is_leaf=not text.endswith("**"))


class Daemon(World):
    def __init__(self, folder: str | Path, policies: Mapping[bytes, Policy]) -> None:
        super().__init__(folder, step_ticks=0)
        self.policies = policies
        self.claims = Claims()
        self.rewrites: dict[str, Grant] = {}
        self.dies_after: int | None = None
        """How many files of the next commit reach the disk before the daemon dies."""

    # Saves

    def open(self, who: str, path: str) -> Reason | None:
        """Begins a rewrite. `write` ends it, and judges it again."""
        reason = self._check(who, path, Act.OVERWRITE)
        if reason is None:
            self.rewrites[path] = Grant(self.agents[who], Use.REWRITE, self.now().time)
        return reason

    def read(self, who: str, *paths: str) -> None:
        self.touch(who)
        super().read(who, *paths)

    def commit_session(self, who: str, session: Session, read: list[str], texts: dict[str, str]) -> Reason | None:
        def states(premise: transactions.Precondition) -> tuple[transactions.State, transactions.State]:
            then, now = session.cut.get(premise.path.decode()), self.file(premise.path.decode()).version
            return transactions.State(0, content_of(then).digest), transactions.State(0, now.digest)

        for path in texts:
            if reason := self.refuse(who, path, self._hindrance(who, path)):
                return reason
        premises = [transactions.Precondition(path.encode(), transactions.Use.READ) for path in read]
        if not session.lease.renew(self.now().time) or transactions.conflicts(premises, states):
            return Reason.TRANSACTION
        changes = [
            Change(self.file(path), content_of(text), Cause.TRANSACTION, basis=content_of(session.cut.get(path)).digest)
            for path, text in texts.items()
        ]
        self._commit(self.agents[who], changes)
        return None

    def _check(self, who: str, path: str, act: Act) -> Reason | None:
        return self.refuse(who, path, self._hindrance(who, path) or self.verdict(who, path, act), act)

    def _hindrance(self, who: str, path: str) -> Reason | None:
        self.touch(who)
        if bar := self._bar(who, path):
            return Reason.FENCED if bar.fences else Reason.GATED if bar.kind is Kind.GATE else Reason.CLAIMED
        if grant := self.rewrites.get(path):
            now = self.now().time
            obstacle = grants.obstacle([grant], Grant(self.agents[who], Use.REWRITE, now), Step.OPEN, now)
            if obstacle and obstacle.refuses:
                return Reason.BUSY
        return None

    def _commit(self, agent: Agent, changes: list[Change]) -> None:
        for change in changes:
            if change.cause in (Cause.WRITE, Cause.REMOVE):
                change.basis = invariants.basis_of(agent, change.file, self.now().time)
        super()._commit(agent, changes)
        self.coordinator.store.mark_applied()

    def _apply(self, commit: Commit) -> None:
        if self.dies_after is None or commit.changes[0].cause is Cause.FOREIGN:
            return super()._apply(commit)
        super()._apply(commit._replace(changes=commit.changes[: self.dies_after]))
        raise Died

    # Claims and gates

    def advance(self) -> None:
        if self.claims.held or self.claims.fences:
            running = self.coordinator.agents.running
            with self.changing() as table:
                table.advance(self.now().time, lambda key: key in running or key.startswith("@"))

    @contextlib.contextmanager
    def changing(self) -> Iterator[Claims]:
        yield self.claims
        self.claims.newly_fenced.clear()
        if self.claims.unsaved:
            claim_records.save(self.claims, self.coordinator, self.coordinator.store.write)

    def touch(self, who: str) -> None:
        if self.claims.held:
            with self.changing() as table:
                table.touch(Who.of(self.agents[who]), self.now().time)

    def ask(self, who: str, holder: Holder, kind: Kind, text: str, ttl: float | None) -> Claim:
        self.touch(who)
        wish = Claim(kind, (glob_of(text),), holder, ttl=ttl)
        with self.changing() as table:
            table.request(wish, Who.of(self.agents[who]), self.now().time)
        return wish

    def withdraw(self, wish: Claim) -> None:
        """Also ends a gate."""
        with self.changing() as table:
            table.withdraw(wish, self.now().time)
            if wish.epoch in table.held:
                table.end(wish, self.now().time)

    def release(self, who: str, heir: Holder | None) -> None:
        caller = Who.of(self.agents[who])
        with self.changing() as table:
            table.give_up(caller, None)
            table.release(caller, None, self.now().time, heir)

    def break_(self, text: str) -> None:
        with self.changing() as table:
            table.break_(Globs([glob_of(text)]), "a person", self.now().time)

    def gate(self, who: str, holder: Holder, path: str) -> Claim | Reason:
        file, gate = self.file(path), self.ask(who, holder, Kind.GATE, path, None)
        if gate.state is not State.HELD:
            reason = Reason.CLAIMED
        elif self._bar(who, path, only_fences=True):
            reason = Reason.FENCED
        elif not staleness.has_seen(self.agents[who], file, self.now().time):
            reason = Reason.STALE
        else:
            return gate
        self.withdraw(gate)
        return reason

    def _bar(self, who: str, path: str, only_fences: bool = False) -> Claim | None:
        if not (self.claims.held or self.claims.fences):
            return None
        agent = self.agents[who]
        with self.changing() as table:
            bars = [claim for claim in table.bars(Who.of(agent), path.encode()) if claim.fences or not only_fences]
            bar = next((claim for claim in bars if not table.is_heeded(agent, claim)), None)
            if bar:
                table.refused(Who.of(agent), path.encode(), self.now().time)
        return bar

    # Notices

    def take_inbox(self, who: str, heard: dict[str, int]) -> list[Notice]:
        """`heard` has the version of each file at the inbox's last call, and is brought up to date."""
        files, now = {path: self.file(path) for path in heard}, self.now().time
        mind = KnownVersions(
            self.coordinator, Inbox.of(self.agents[who], self.coordinator.agents), self.policies.__getitem__
        )
        notices = mind.notices(now)
        for path, file in files.items():
            if file.version.number > heard[path] and (news := mind.broadcast(file, heard[path])):
                notices.append(news)
            heard[path] = file.version.number
        for notice in notices:
            mind.hand_over(notice, now, with_diff=notice.policy.carries_diff)
        mind.use(mind.files)
        return notices

    # Restarts

    def restart(self, crash: bool = False) -> None:
        self.dies_after = None
        self.rewrites.clear()
        super().restart(crash)
        self.claims = claim_records.load(self.coordinator.store)

    def _recover(self, store: Store) -> None:
        """A commit of which anything is on the disk is completed from the journal. Any other is taken back."""
        for sequence, pairs in store.unapplied():
            entries = [entry for _, entry in pairs if entry.cause != Cause.FOUND]
            if any(content_of(self.disk.get(entry.path.decode())).digest == entry.digest for entry in entries):
                for entry in entries:
                    data = None if entry.digest == ABSENT else store.content(entry.digest)
                    self._store_on_disk(entry.path.decode(), content_of(data.decode() if data else None))
            else:
                store.withdraw(sequence)
        store.mark_applied()
