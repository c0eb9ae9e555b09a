"""May this change land? Every entrance asks here. The first objection decides:

    scope    the path is hidden from the agent, or outside its write scope      (`scopes`)
    claim    another's claim or any gate covers it, or the agent has lost its own   (`claims`)
    git      another's git command has put the file's work aside                (`git_commands`)
    grant    another's EXCLUSIVE grant has outlasted the wait                   (`grants`)
    view     the agent has not seen what it would destroy                       (`staleness`)
    bytes    they undo a change that it has only glanced at, or are an old buffer   (`knowledge`, `old_buffer`)
    schema   they do not conform

A step of a git command, such as a commit, has one question instead: is it to be refused once? (`git_warnings`)

An entrance asks again each time it knows more: at `open` without the bytes, and at the commit with them. `--observe`
and `on_stale` change the answer in `_waive`. Under `--observe` no step of git is refused.
"""

import stat
from collections.abc import Sequence
from typing import Protocol

from coordinator.rules import git_warnings, knowledge, old_buffer, ownership, staleness, views
from coordinator.rules.agents import GITS, Agent
from coordinator.rules.bases import Bases
from coordinator.rules.model import ABSENT, Act, Extent, File, FileClass, OnStale, Reason, Version
from coordinator.rules.proposal import ALLOWED, Bar, Basis, Merge, Outcome, Proposal, Verdict

_BY_VIEW = Basis.VIEW, Basis.STRICT_VIEW, Basis.GIT
_BY_READ = Basis.OWN_READ, Basis.OTHERS_GLANCE, Basis.OTHERS_LOOK
_BY_HANDLE = Basis.OPEN, Basis.OPEN_UNLINKED


class Facts(git_warnings.Facts, Protocol):
    """What the verdict may need to know. A fact is asked for only where it decides.

    One that is not at hand raises, and the entrance asks again once it is.
    """

    def observes(self) -> bool: ...

    def on_stale(self, path: bytes) -> OnStale: ...

    def scope_objection(self, proposal: Proposal) -> tuple[bytes, str] | None:
        """One of its names, and a clause about that."""

    def bar(self, proposal: Proposal) -> Bar | None: ...

    def put_aside_by(self, agent: Agent, file: File) -> Agent | None:
        """Another's git command, which has taken the file's work out of the tree."""

    def drain_pipeline(self, agent: Agent, file: File) -> bool:
        """Has an earlier command of the agent's pipeline just handed on a view?"""

    def draft_bases(self, agent: Agent, file: File, digests: Sequence[bytes] | None) -> tuple[bytes, ...]:
        """Those of `digests`, or else of the agent's view, that can be the base of a merge."""

    def was_merged(self, file: File, digest: bytes) -> bool:
        """Has a draft with this content landed merged?"""

    def merge(self, proposal: Proposal, bases: Bases) -> Merge: ...

    def schema_objection(self, path: bytes, mode: int | None, data: bytes | None) -> str | None: ...


def judge(proposal: Proposal, facts: Facts, now: float) -> Verdict:
    if step := proposal.git_step:
        warning = None if facts.observes() else facts.git_warnings().objection(proposal.agent, step, facts)
        return Verdict(Outcome.REFUSE, warning.reason, warning=warning) if warning else ALLOWED
    if proposal.basis not in _BY_HANDLE and (breach := facts.scope_objection(proposal)):
        return Verdict(Outcome.REFUSE, Reason.OUT_OF_SCOPE, path=breach[0], detail=breach[1])
    if bar := proposal.fence or facts.bar(proposal):
        return Verdict(Outcome.REFUSE, bar.reason, path=bar.path, bar=bar)
    verdict = ALLOWED
    file = proposal.file
    if file and (git := facts.put_aside_by(proposal.agent, file)):
        return Verdict(Outcome.REFUSE, Reason.PUT_ASIDE, detail=f"is put aside by a git command of {git.label}")
    if file and (proposal.holder or not facts.may_put_aside(proposal.agent, file)):
        verdict = _judge_knowledge(proposal, file, facts, now)
        if verdict.reason:
            verdict = _waive(proposal, file, verdict, facts)
    is_whole = proposal.extent is Extent.WHOLE and (proposal.data is not None or proposal.mode is not None)
    if verdict.outcome is Outcome.REFUSE or not is_whole:
        return verdict
    if invalid := _judge_content(proposal, proposal.data, facts):
        return invalid
    return _merge(proposal, verdict, facts) if verdict.outcome is Outcome.MERGE else verdict


def merges(agent: Agent, on_stale: OnStale) -> bool:
    """A person cannot redo an edit as an agent can, so a stale save from the person's editor is always merged."""
    return on_stale is OnStale.MERGE or (agent.is_editor and agent.is_person)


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
    reason = Reason.BUSY if proposal.holder else _view_objection(proposal, agent, file, facts, now)
    if reason is None and _has_bytes_to_come(proposal, agent, file):
        unread = _unread_changes(proposal, agent, file, facts, now)
        bases = Bases.load(*_older_versions(proposal, agent, file, facts, now), facts.content, unread)
        is_whole_file = bases is None or any(work.differences is None for work in unread)
        if unread and is_whole_file and file.version.digest != ABSENT:
            reason = Reason.UNREAD_CHANGE  # Whatever its bytes are.
    if reason:
        return _refusal(proposal, agent, file, reason, None, facts, now)
    if bases is None:
        return ALLOWED
    if bases.reason or _is_old_buffer(proposal, agent, file, bases, facts, now):
        return _refusal(proposal, agent, file, bases.reason or Reason.OLD_BUFFER, bases, facts, now)
    if (save := proposal.data) is None or proposal.extent is not Extent.WHOLE:
        return Verdict(Outcome.ALLOW, bases=bases)
    if missed := [owner for work in bases.unread if (owner := work.undone_by(bases.present, save))]:
        return Verdict(Outcome.REFUSE, Reason.UNREAD_CHANGE, bases, missed=missed)
    changes = knowledge.doubtful_changes(agent, file, facts, now)
    if _may_be_from_memory(agent, file, save, bases, now) and old_buffer.may_be_old_buffer(
        save, bases.present, changes
    ):
        return _refusal(proposal, agent, file, Reason.OLD_BUFFER, bases, facts, now)
    return Verdict(Outcome.ALLOW, bases=bases)


def _refusal(
    proposal: Proposal, agent: Agent, file: File, reason: Reason, bases: Bases | None, facts: Facts, now: float
) -> Verdict:
    missed = staleness.missed_authors(agent, file, reason, now, facts) if proposal.may_wait else ()
    return Verdict(Outcome.REFUSE, reason, bases, missed=missed)


def _view_objection(proposal: Proposal, agent: Agent, file: File, facts: Facts, now: float) -> Reason | None:
    basis = proposal.basis
    if basis in _BY_VIEW or basis is Basis.MADE_FROM_IT:
        if basis is Basis.STRICT_VIEW and (reason := staleness.judge_strictly(agent, file, proposal.act, now)):
            return reason
        reason = staleness.judge(agent, file, proposal.act, now, facts)
        if reason and facts.drain_pipeline(agent, file):
            reason = staleness.judge(agent, file, proposal.act, now, facts)
        return None if reason and basis is Basis.GIT and facts.committed(file) else reason
    if basis is Basis.OTHERS_GLANCE and proposal.act is Act.REMOVE and not agent.forced:
        unread = _unread_changes(proposal, agent, file, facts, now)
        return None if all(work.has_ended(facts, now) for work in unread) else Reason.UNREAD_CHANGE
    if basis is Basis.STATED:
        return None if is_as_stated(proposal, file, now) else Reason.STALE
    return (
        Reason.STALE if basis is Basis.OPEN_UNLINKED or proposal.expected not in (None, file.version.digest) else None
    )


def _has_bytes_to_come(proposal: Proposal, agent: Agent, file: File) -> bool:
    """Is it a save that nobody has vouched for, and whose bases are not known from an earlier verdict?"""
    if proposal.basis not in _BY_VIEW + _BY_READ or agent.forced or file.kind is not FileClass.GUARDED:
        return False
    return proposal.act in (Act.OVERWRITE, Act.CREATE) or (proposal.act is Act.APPEND and file.version.digest == ABSENT)


def _unread_changes(proposal: Proposal, agent: Agent, file: File, facts: Facts, now: float) -> list[ownership.Work]:
    version = file.version
    if version.digest == ABSENT and proposal.basis in _BY_VIEW:
        return knowledge.unread_before_removal(agent, file, facts, now)
    if proposal.basis in (Basis.OWN_READ, Basis.OTHERS_LOOK) or not version.size or stat.S_ISLNK(version.mode):
        return []
    if proposal.basis is Basis.OTHERS_GLANCE:
        refusal = views.refusal_to_answer(agent, file)
        if refusal and refusal.version.digest == version.digest:  # Any read after a refusal is a look.
            return []
    elif not staleness.has_seen(agent, file, now):  # Its view was judged to be all that it needs.
        return []
    if proposal.basis is Basis.GIT and facts.committed(file):
        return []
    unread = list(knowledge.unread_changes(agent, file, facts, now))
    return [] if unread and agent.role in GITS and facts.unmerged(file) else unread


def _older_versions(
    proposal: Proposal, agent: Agent, file: File, facts: Facts, now: float
) -> tuple[Version, tuple[bytes, ...]]:
    if proposal.basis in _BY_READ:
        return file.version, knowledge.older_despite_read(agent, file, proposal.basis is Basis.OWN_READ, now)
    return knowledge.older_versions(agent, file, facts, now)


def _is_old_buffer(proposal: Proposal, agent: Agent, file: File, bases: Bases, facts: Facts, now: float) -> bool:
    data, older = proposal.data, list(bases.older.values())
    if data is None or proposal.extent is Extent.FRAGMENT:
        return False
    if proposal.extent is Extent.START:
        return old_buffer.begun_from_older(data, bases.present, older)
    # To save a merged draft again is no revert, since the file never held that.
    if any(data == content and facts.was_merged(file, digest) for digest, content in bases.older.items()):
        return True
    if old_buffer.is_old_buffer(file.path, data, bases.present, older):
        unformatted = knowledge.before_own_formatter(agent, file, facts, now)
        return all(old_buffer.is_old_buffer(file.path, data, text, older) for text in unformatted)
    if (
        not proposal.may_wait
        or bases.version is not file.version
        or not _may_be_from_memory(agent, file, data, bases, now)
    ):
        return False
    # An old buffer keeps its writer's own edits since, and so seems to undo only a small part of what has changed.
    lacking = (digest for digest, base in bases.older.items() if old_buffer.loses_change(data, bases.present, base))
    buffers = (knowledge.with_own_changes(agent, file, digest, bases.present, facts, now) for digest in lacking)
    return old_buffer.is_old_buffer(file.path, data, bases.present, list(filter(None, buffers)))


def _may_be_from_memory(agent: Agent, file: File, save: bytes, bases: Bases, now: float) -> bool:
    """A revert is not, nor is the save of a loop that has read the file since its last one."""
    if not bases.older or save in bases.older.values():
        return False
    return not (knowledge.is_looping(agent, file, now) and file.views[agent].is_read)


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
    if (
        merges(proposal.agent, on_stale)
        and proposal.may_merge
        and (bases := _merge_bases(proposal, file, refusal, facts))
    ):
        return Verdict(Outcome.MERGE, reason, bases)
    return refusal


def _merge_bases(proposal: Proposal, file: File, refusal: Verdict, facts: Facts) -> Bases | None:
    """None unless the file is text, and every version that the save may have been made from is kept."""
    known, agent = refusal.bases, proposal.agent.heir() or proposal.agent
    if known and known.reason:
        return known
    is_stale = refusal.reason is Reason.STALE and proposal.basis in _BY_VIEW and proposal.act is Act.OVERWRITE
    version = known.version if known else file.version
    if (
        not ((refusal.reason is Reason.OLD_BUFFER and known) or is_stale)
        or file.kind is not FileClass.GUARDED
        or version.binary
    ):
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
