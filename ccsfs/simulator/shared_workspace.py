"""Adds what agents coordinate by: rewrites that stay open, transactions, claims, gates and inboxes."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ccsfs.simulator.disk import content_of
from ccsfs.simulator.workspace import SimulatedWorkspace
from coordinator.rules import grants, staleness, transactions
from coordinator.rules.claim import Claim, Holder, Kind, State, Who
from coordinator.rules.grants import Grant, Step, Use
from coordinator.rules.model import Act, Cause, Reason
from coordinator.rules.proposal import Basis, Proposal
from coordinator.rules.strategies import Policy
from coordinator.state.inboxes import Inbox
from coordinator.state.journal import Change
from coordinator.state.notices import KnownVersions, Notice
from coordinator.text.globs import Glob, Globs


class Transaction(NamedTuple):
    snapshot: dict[str, str]
    lease: transactions.Lease


def _glob_of(text: str) -> Glob:
    return Glob(text.encode(), is_leaf=not text.endswith("**"))


class SharedWorkspace(SimulatedWorkspace):
    def __init__(self, folder: str | Path, policies: Mapping[bytes, Policy]) -> None:
        super().__init__(folder, step_ticks=0)
        self.policies = policies
        self.rewrites: dict[str, Grant] = {}

    def restart(self, crash: bool = False) -> None:
        self.rewrites.clear()
        super().restart(crash)

    # Saves

    def open(self, who: str, path: str) -> Reason | None:
        """Begins a rewrite. `write` ends it, and asks for a verdict again."""
        reason = self._check(self._proposal(who, path))
        if reason is None:
            self.rewrites[path] = Grant(self.agents[who], Use.REWRITE, self.now().time)
        return reason

    def commit_transaction(
        self, who: str, transaction: Transaction, read: list[str], texts: dict[str, str]
    ) -> Reason | None:
        """It has read every file that it writes, so its preconditions take the place of its views."""

        def digest_then(path: str) -> bytes:
            return content_of(transaction.snapshot.get(path)).digest

        def states(precondition: transactions.Precondition) -> tuple[transactions.State, transactions.State]:
            path = precondition.path.decode()
            return transactions.State(0, digest_then(path)), transactions.State(0, self.file(path).version.digest)

        for path in texts:
            proposal = self._proposal(who, path)
            proposal.basis, proposal.is_transaction = Basis.OWN_READ, True
            if reason := self._check(proposal):
                return reason
        preconditions = [transactions.Precondition(path.encode(), transactions.Use.READ) for path in read]
        if not transaction.lease.renew(self.now().time) or transactions.conflicts(preconditions, states):
            return Reason.TRANSACTION
        changes = [
            Change(self.file(path), content_of(text), Cause.TRANSACTION, basis=digest_then(path))
            for path, text in texts.items()
        ]
        self._commit(who, changes)
        return None

    def _proposal(self, who: str, path: str, act: Act = Act.OVERWRITE) -> Proposal:
        """Nobody waits here: another's open rewrite has outlasted the wait already."""
        proposal = super()._proposal(who, path, act)
        if grant := self.rewrites.get(path):
            now = self.now().time
            obstacle = grants.obstacle([grant], Grant(proposal.agent, Use.REWRITE, now), Step.OPEN, now)
            if obstacle and obstacle.refuses:
                proposal.holder = grant.agent
        return proposal

    # Claims and gates

    def expire_claims(self) -> None:
        if self.claims.active:
            with self.claims.changing():
                pass

    def request(self, who: str, holder: Holder, kind: Kind, glob: str, ttl: float | None) -> Claim:
        claim = Claim(kind, (_glob_of(glob),), holder, ttl=ttl)
        self.claims.touch(self.agents[who])
        self.claims.request(claim, Who.of(self.agents[who]))
        return claim

    def withdraw(self, claim: Claim) -> None:
        """Also ends a gate."""
        with self.claims.changing() as table:
            table.cancel(claim, self.now().time)

    def release(self, who: str, heir: Holder | None) -> None:
        caller = Who.of(self.agents[who])
        with self.claims.changing() as table:
            table.give_up(caller, None)
            table.release(caller, None, self.now().time, heir)

    def break_(self, glob: str) -> None:
        with self.claims.changing() as table:
            table.break_(Globs([_glob_of(glob)]), "a person", self.now().time)

    def gate(self, who: str, holder: Holder, path: str) -> Claim | Reason:
        agent, file = self.agents[who], self.file(path)
        gate = self.request(who, holder, Kind.GATE, path, None)
        if gate.state is not State.HELD:
            reason = Reason.CLAIMED
        elif fence := self.claims.fence(agent, [file.path]):
            self.claims.tell(agent, fence)
            reason = Reason.FENCED
        elif not staleness.has_seen(agent, file, self.now().time):
            reason = Reason.STALE
        else:
            return gate
        self.withdraw(gate)
        return reason

    # Notices

    def take_inbox(self, who: str, last_numbers: dict[str, int]) -> list[Notice]:
        """`last_numbers` has the version of each file at the inbox's last call, and is brought up to date."""
        files, now = {path: self.file(path) for path in last_numbers}, self.now().time
        known = KnownVersions(
            self.coordinator, Inbox.of(self.agents[who], self.coordinator.agents), self.policies.__getitem__
        )
        notices = known.notices(now)
        for path, file in files.items():
            if file.version.number > last_numbers[path] and (news := known.broadcast(file, last_numbers[path])):
                notices.append(news)
            last_numbers[path] = file.version.number
        for notice in notices:
            known.hand_over(notice, now, with_diff=notice.policy.carries_diff)
        known.use(known.files)
        return notices
