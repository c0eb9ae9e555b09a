"""May this change land? Every entrance asks here. The first objection decides:

    scope    the path is outside the agent's write scope                        (`scopes`)
    claim    another's claim or any gate covers it, or the agent has lost its own   (`claims`)
    grant    another's EXCLUSIVE grant has outlasted the wait                   (`grants`)
    view     the agent has not seen what it would destroy                       (`staleness`)
    bytes    they were made from an older version                               (`old_buffer`)
    schema   they do not conform

An entrance asks again each time it knows more: at `open` without the bytes, and at the commit with them. `--observe`
and `on_stale` change the answer in `_waive`, and nowhere else.
"""

from collections.abc import Sequence
from typing import Protocol

from coordinator.rules import old_buffer, staleness, views
from coordinator.rules.agents import Agent
from coordinator.rules.bases import Bases
from coordinator.rules.model import ABSENT, Act, Extent, File, FileClass, OnStale, Reason
from coordinator.rules.proposal import ALLOWED, Bar, Basis, Merge, Outcome, Proposal, Verdict

_BY_VIEW = Basis.VIEW, Basis.STRICT_VIEW, Basis.GIT
_BY_READ = Basis.OWN_READ, Basis.OTHERS_READ
_BY_HANDLE = Basis.OPEN, Basis.OPEN_UNLINKED


class Facts(staleness.Repository, Protocol):
    """What the verdict may need to know. A fact is asked for only where it decides.

    One that is not at hand raises, and the entrance asks again once it is.
    """

    def observes(self) -> bool: ...

    def on_stale(self, path: bytes) -> OnStale: ...

    def scope_objection(self, proposal: Proposal) -> tuple[bytes, str] | None:
        """One of its names, and a clause about that."""

    def bar(self, proposal: Proposal) -> Bar | None: ...

    def drain_pipeline(self, agent: Agent, file: File) -> bool:
        """Has an earlier command of the agent's pipeline just handed on a view?"""

    def content(self, digest: bytes) -> bytes | None: ...

    def draft_bases(self, agent: Agent, file: File, digests: Sequence[bytes] | None) -> tuple[bytes, ...]:
        """Those of `digests`, or else of the agent's view, that can be the base of a merge."""

    def was_merged(self, file: File, digest: bytes) -> bool:
        """Has a draft with this content landed merged?"""

    def merge(self, proposal: Proposal, bases: Bases) -> Merge: ...

    def schema_objection(self, path: bytes, mode: int | None, data: bytes | None) -> str | None: ...


def judge(proposal: Proposal, facts: Facts, now: float) -> Verdict:
    if proposal.basis not in _BY_HANDLE and (breach := facts.scope_objection(proposal)):
        return Verdict(Outcome.REFUSE, Reason.OUT_OF_SCOPE, path=breach[0], detail=breach[1])
    if bar := proposal.fence or facts.bar(proposal):
        return Verdict(Outcome.REFUSE, bar.reason, path=bar.path, bar=bar)
    verdict = ALLOWED
    if file := proposal.file:
        verdict = _judge_knowledge(proposal, file, facts, now)
        if verdict.reason:
            verdict = _waive(proposal, file, verdict, facts)
    is_whole = proposal.extent is Extent.WHOLE and (proposal.data is not None or proposal.mode is not None)
    if verdict.outcome is Outcome.REFUSE or not is_whole:
        return verdict
    if invalid := _judge_content(proposal, proposal.data, facts):
        return invalid
    return _merge(proposal, verdict, facts) if verdict.outcome is Outcome.MERGE else verdict


def stated_digest(proposal: Proposal, file: File, now: float) -> bytes | None:
    """A handle that writes on amends its version, so the agent's view may tell more than the number does."""
    if proposal.expected is not None:
        return proposal.expected
    if proposal.expected_number == 0:
        return ABSENT
    found = views.judged_by(proposal.agent, file, now)
    return found[1].digest if found and proposal.expected_number in (None, found[1].number) else None


def is_as_stated(proposal: Proposal, file: File, now: float) -> bool:
    digest = stated_digest(proposal, file, now)
    return file.version.number == proposal.expected_number if digest is None else file.version.digest == digest


def _judge_knowledge(proposal: Proposal, file: File, facts: Facts, now: float) -> Verdict:
    """The grant, the view and the bytes."""
    agent, bases = proposal.agent.heir() or proposal.agent, proposal.bases
    if reason := Reason.BUSY if proposal.holder else _view_objection(proposal, agent, file, facts, now):
        return Verdict(Outcome.REFUSE, reason)
    if older := _older_versions(proposal, agent, file, now):
        bases = Bases.load(*older, facts.content)
    if bases is None:
        return ALLOWED
    if bases.reason or _is_old_buffer(proposal, file, bases, facts):
        return Verdict(Outcome.REFUSE, bases.reason or Reason.OLD_BUFFER, bases)
    return Verdict(Outcome.ALLOW, bases=bases)


def _view_objection(proposal: Proposal, agent: Agent, file: File, facts: Facts, now: float) -> Reason | None:
    basis = proposal.basis
    if basis in _BY_VIEW:
        if basis is Basis.STRICT_VIEW and (reason := staleness.judge_strictly(agent, file, proposal.act, now)):
            return reason
        reason = staleness.judge(agent, file, proposal.act, now, facts)
        if reason and facts.drain_pipeline(agent, file):
            reason = staleness.judge(agent, file, proposal.act, now, facts)
        return None if reason and basis is Basis.GIT and facts.committed(file) else reason
    if basis is Basis.STATED:
        return None if is_as_stated(proposal, file, now) else Reason.STALE
    return (
        Reason.STALE if basis is Basis.OPEN_UNLINKED or proposal.expected not in (None, file.version.digest) else None
    )


def _older_versions(proposal: Proposal, agent: Agent, file: File, now: float) -> staleness.Older | None:
    act, basis = proposal.act, proposal.basis
    if act in (Act.REMOVE, Act.MOVE) or (act is Act.APPEND and file.version.digest != ABSENT):
        return None
    if basis in _BY_READ:
        return staleness.older_despite_read(agent, file, basis is Basis.OWN_READ, now)
    return staleness.older_versions(agent, file, now) if basis in _BY_VIEW else None


def _is_old_buffer(proposal: Proposal, file: File, bases: Bases, facts: Facts) -> bool:
    data, older = proposal.data, list(bases.older.values())
    if data is None or proposal.extent is Extent.FRAGMENT:
        return False
    if proposal.extent is Extent.START:
        return old_buffer.begun_from_older(data, bases.present, older)
    # To save a merged draft again is no revert, since the file never held that.
    if any(data == content and facts.was_merged(file, digest) for digest, content in bases.older.items()):
        return True
    return old_buffer.made_from_older(data, bases.present, older)


def _waive(proposal: Proposal, file: File, refusal: Verdict, facts: Facts) -> Verdict:
    """What `--observe` and `on_stale` make of an objection to the grant, the view or the bytes."""
    reason, overruled = refusal.reason, refusal._replace(outcome=Outcome.ALLOW)
    if proposal.basis is Basis.STATED and reason is not Reason.BUSY:
        return refusal
    if facts.observes() and not proposal.is_transaction:
        return overruled
    if reason is Reason.BUSY or proposal.basis is Basis.OPEN_UNLINKED:
        return refusal
    on_stale = facts.on_stale(file.path)
    if on_stale is OnStale.ALLOW:
        return overruled
    if on_stale is OnStale.MERGE and proposal.may_merge and (bases := _merge_bases(proposal, file, refusal, facts)):
        return Verdict(Outcome.MERGE, reason, bases)
    return refusal


def _merge_bases(proposal: Proposal, file: File, refusal: Verdict, facts: Facts) -> Bases | None:
    """None unless the file is text, and every version that the save may have been made from is kept."""
    known, agent = refusal.bases, proposal.agent.heir() or proposal.agent
    if known and known.reason:
        return known
    is_stale = refusal.reason is Reason.STALE and proposal.basis in _BY_VIEW and proposal.act is Act.OVERWRITE
    version = known.version if known else file.version
    if not (known or is_stale) or file.kind is not FileClass.GUARDED or version.binary:
        return None
    bases = Bases.load(version, facts.draft_bases(agent, file, known.digests if known else None), facts.content)
    if bases is None or len(bases.older) < len(bases.digests):
        return None
    bases.reason = refusal.reason
    return bases


def _merge(proposal: Proposal, verdict: Verdict, facts: Facts) -> Verdict:
    assert verdict.bases
    if proposal.data is None:
        return verdict._replace(outcome=Outcome.REFUSE)
    merge = facts.merge(proposal, verdict.bases)
    if merge.data is not None and (invalid := _judge_content(proposal, merge.data, facts)):
        merge = Merge(None, f"the result {invalid.detail}", is_invalid=True)
    return verdict._replace(outcome=Outcome.REFUSE if merge.data is None else Outcome.MERGE, merge=merge)


def _judge_content(proposal: Proposal, data: bytes | None, facts: Facts) -> Verdict | None:
    """Each hard link may have a schema of its own. A save that has one has ended before it can no longer wait."""
    for path in (proposal.links or (proposal.path,)) if proposal.may_wait else ():
        if objection := facts.schema_objection(path, proposal.mode, data):
            return Verdict(Outcome.REFUSE, Reason.INVALID, path=path, detail=objection)
    return None
