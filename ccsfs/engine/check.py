"""Puts proposals before the one verdict, gives it the facts that it asks for, and records its answer."""

import errno
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Self

import trio
from msgspec import Struct, structs

from ccsfs.base import pacing, retry, running_time
from ccsfs.engine import merge
from ccsfs.engine.claims import LiveClaims
from ccsfs.engine.refusals import Draft, Refusals, Refused
from ccsfs.engine.retry_queue import RetryQueue
from ccsfs.engine.scopes import Scopes
from ccsfs.workspace import grant_queue
from ccsfs.workspace.classes import Classifier, is_note_or_setting
from ccsfs.workspace.git import Git
from ccsfs.workspace.nodes import Node
from ccsfs.workspace.processes import Processes
from ccsfs.workspace.schemas.checks import SchemaChecks
from ccsfs.workspace.settings import LiveSettings
from coordinator import tuning
from coordinator.rules import ownership, staleness, verdict
from coordinator.rules.agents import GITS, Agent, Role
from coordinator.rules.bases import Bases
from coordinator.rules.git_commands import Aside, GitCommand
from coordinator.rules.git_warnings import GitWarnings
from coordinator.rules.grants import Step, Use
from coordinator.rules.model import (
    ABSENT,
    Act,
    Cause,
    Content,
    Extent,
    File,
    FileClass,
    OnStale,
    Reason,
    Replacement,
    Version,
)
from coordinator.rules.proposal import Bar, Basis, Merge, Outcome, Proposal, Verdict
from coordinator.state import drafts
from coordinator.state.contents import digest_of
from coordinator.state.coordinator import Coordinator
from coordinator.state.observe_mode import ObserveMode

_DESTROYING = Act.OVERWRITE, Act.REMOVE


class LiveFacts(Struct, eq=False):
    """The daemon's `verdict.Facts`. One that takes time raises `Retry`."""

    _settings: LiveSettings
    _coordinator: Coordinator
    _processes: Processes
    _git: Git
    _observe_mode: ObserveMode
    _scopes: Scopes
    _claims: LiveClaims
    _schemas: SchemaChecks
    _time: Callable[[], float] = time.time
    _head: bytes | None = None

    def against(self, head: bytes) -> Self:
        """For one file that is known to differ from this content of HEAD's."""
        return structs.replace(self, _head=head)

    def after(self, contents: Mapping[bytes, Content]) -> Self:
        """For one commit, whose files are held to the schemas that it leaves behind."""
        return structs.replace(self, _schemas=self._schemas.after(contents))

    def restricts(self) -> bool:
        """Can a change be refused for its path alone?"""
        return self._claims.active or bool(self._settings.current.scopes)

    def observes(self) -> bool:
        return self._observe_mode.is_on

    def on_stale(self, path: bytes) -> OnStale:
        rule = self._settings.current.rule_for(path, "on_stale")
        return rule.on_stale if rule and rule.on_stale else OnStale.REFUSE

    def scope_objection(self, proposal: Proposal) -> tuple[bytes, str] | None:
        return self._scopes.objection(proposal) if self._settings.current.scopes else None

    def bar(self, proposal: Proposal) -> Bar | None:
        """A claim that was made while work was aside does not keep that work out of the tree."""
        if not self._claims.active:
            return None
        commands, file = self._coordinator.git_commands, self._coordinator.files.peek(proposal.path)
        return None if commands.is_putting_back(proposal.agent, file) else self._claims.bar(proposal)

    def committed(self, file: File) -> bool:
        contents, digest = self._coordinator.contents, file.version.digest
        if self._head is not None:  # Another branch does not count, and a stash may bring work from before a commit.
            return False
        if file is self._coordinator.files.peek(file.path):  # Git can read the present version from the disk.
            return self._git.committed(file.path, contents.in_memory(digest))
        return (data := contents.get(digest)) is not None and self._git.committed(file.path, data)

    def unmerged(self, file: File) -> bool:
        return self._git.unmerged(file.path)

    def in_repository(self, file: File) -> bool:
        return self._git.in_repository(file.path)

    def at_head(self, file: File) -> bytes | None:
        return self._git.at_head(file.path) if self._head is None else self._head

    def was_work(self, file: File, found: Version, also_untracked: bool) -> bool:
        data, counts = self.content(found.digest), also_untracked or is_note_or_setting(file.path)
        if data is None and found is not file.version:
            return False
        return self._git.is_changed(file.path, found.time, found.size, data, counts)

    def versions(self, file: File) -> Iterator[Version]:
        return self._coordinator.files.history(file)

    def present(self, path: bytes) -> Version:
        return self._coordinator.files.get(path).version

    def is_running(self, name: str) -> bool:
        return any(one.name == name and one.role is not Role.NAME for one in self._coordinator.agents.running.values())

    def put_aside_by(self, agent: Agent, file: File) -> Agent | None:
        commands = self._coordinator.git_commands
        return commands.holder_against(agent, file) if commands.aside else None

    def git_warnings(self) -> GitWarnings:
        return self._coordinator.git_warnings

    def may_put_aside(self, agent: Agent, file: File) -> bool:
        command = self._coordinator.git_commands.of(agent)
        if command is None or agent.forced or self.observes():
            return False
        if command.outer is None and command.has_autostash is None:
            command.has_autostash = self._git.has_autostash(file.path)
        return bool(command.outer or command.has_autostash)

    def aside(self, agent: Agent, file: File, also_own: bool = False) -> Aside | None:
        """What git would take out of the tree, if the file holds work."""
        version, now = file.version, self._time()
        if version.cause is Cause.MOVE and version.digest == ABSENT:  # That half of a move has only a label.
            is_work = version.label != agent.label and file.kind is FileClass.GUARDED and self.at_head(file)
            return Aside(version, ownership.Work([version], None), None) if is_work else None
        # Git replaces a file by removing it and making it anew, and those steps hold nothing.
        holds_any = version.size or (version.authors and ownership.is_anothers(agent, version, self, now))
        work = ownership.others_work(agent, file, self, now) if holds_any and file.kind is FileClass.GUARDED else None
        if work:
            return Aside(version, work, self.at_head(file))
        is_own = also_own and version.size and file.kind is FileClass.GUARDED and not self.committed(file)
        return Aside(version, None, None) if is_own else None

    def drain_pipeline(self, agent: Agent, file: File) -> bool:
        return self._processes.drain_pipeline(agent, file)

    def content(self, digest: bytes) -> bytes | None:
        return self._coordinator.contents.get(digest)

    def draft_bases(self, agent: Agent, file: File, digests: Sequence[bytes] | None) -> tuple[bytes, ...]:
        if digests is None:
            return drafts.bases(self._coordinator, agent, file, self._time())
        return drafts.since_last_merge(self._coordinator, file, digests)

    def was_merged(self, file: File, digest: bytes) -> bool:
        return drafts.merge_of(self._coordinator, file, digest) is not None

    def merge(self, proposal: Proposal, bases: Bases) -> Merge:
        draft = proposal.data or b""

        def work() -> Merge:
            return merge.attempt(proposal.path, draft, Extent.WHOLE, list(bases.older.values()), bases.present)

        question = "merge", digest_of(draft), bases.version.digest, bases.digests
        return retry.answer(question, lambda: pacing.in_thread(work)) if proposal.may_wait else work()

    def schema_objection(self, path: bytes, mode: int | None, data: bytes | None) -> str | None:
        return self._schemas.objection(path, mode, data)


class Judge(Struct, eq=False):
    """Its methods may raise `Retry`, before they have recorded anything."""

    facts: LiveFacts
    _coordinator: Coordinator
    _classes: Classifier
    _claims: LiveClaims
    _observe_mode: ObserveMode
    _refusals: Refusals
    _retry_queue: RetryQueue
    _time: Callable[[], float] = time.time

    def check(self, proposal: Proposal) -> Verdict:
        """Raises `Refused`, or records that the change goes ahead."""
        answer = self.verdict(proposal)
        if answer.outcome is Outcome.REFUSE:
            raise self.refuse(proposal, answer)
        self.let_in(proposal, answer)
        return answer

    def verdict(self, proposal: Proposal, facts: LiveFacts | None = None) -> Verdict:
        """Records no answer. Follow with `refuse` or `let_in`, unless the change is only rehearsed."""
        file = proposal.file
        if file and file.version.product and file.kind is FileClass.GUARDED:
            file.kind = self._classes.of(file.path, product=True).kind
        if file and proposal.agent.product:
            waited_seconds = running_time.now() - call.arrived if (call := retry.current_call()) else 0
            self._coordinator.views.begins_change(proposal.agent, file, waited_seconds, self._time())
        return verdict.judge(proposal, facts or self.facts, self._time())

    def take_turn(self, agent: Agent, node: Node, file: File, use: Use, step: Step, act: Act) -> None:
        """Waits for other handles. An EXCLUSIVE grant that outlasts the wait goes before the verdict."""
        if use is not Use.READ and step is Step.OPEN and self.facts.put_aside_by(agent, file):
            retry.answer(("aside", file), lambda: self._wait_until_back(agent, file))
        is_contested = (node.handles or node.queue) and file.kind is FileClass.GUARDED
        if is_contested and (grant := grant_queue.take_turn(node, agent, use, step)):
            self.check(Proposal(agent, file.path, act, file, holder=grant.agent))

    async def _wait_until_back(self, agent: Agent, file: File) -> None:
        with trio.move_on_after(tuning.WAIT_SECONDS):
            while self.facts.put_aside_by(agent, file):
                await trio.sleep(tuning.RELEASE_SECONDS)

    def refuse(
        self, proposal: Proposal, answer: Verdict, keeps_draft: bool = True, is_rehearsal: bool = False
    ) -> Refused:
        """Records the refusal, with the bytes as a draft. Returns the error to raise."""
        agent, reason, bases, file = proposal.agent, answer.reason, answer.bases, proposal.file
        assert reason
        if file is None or answer.path not in (None, file.path):
            file = self._coordinator.files.get((answer.path or proposal.path).removesuffix(b"/") or b".")
        if reason is Reason.STALE and agent.role is Role.PROGRAM:
            self._retry_queue.refused(agent, file)
        refused = self._refusals.refuse(
            agent,
            file,
            proposal.act,
            reason,
            holder=answer.bar.claim.holder if answer.bar else proposal.holder if reason is Reason.BUSY else None,
            draft=_draft(proposal, answer, self._time()) if keeps_draft else None,
            against=bases.version if bases else None,
            detail=self._claims.tell(agent, answer.bar) if answer.bar else answer.detail,
            missed=answer.missed,
            is_rehearsal=is_rehearsal,
        )
        if answer.merge and answer.merge.is_invalid:
            refused.errno = errno.EINVAL
        refused.bar = answer.bar
        return refused

    def let_in(self, proposal: Proposal, answer: Verdict) -> None:
        """Records what the change replaces unseen: by `--observe`, by `on_stale`, by force or by git."""
        agent, file, act = proposal.agent, proposal.file, proposal.act
        if file is None or answer.outcome is Outcome.MERGE:
            return
        command = self._coordinator.git_commands.of(agent) if proposal.basis is not Basis.NOT_NEEDED else None
        if command and command.is_refused:
            raise Refused(errno.ECANCELED)
        if command and self.facts.may_put_aside(agent, file):
            for aside in self._asides(agent, file, command.outer) if act is not Act.MOVE else ():
                self._coordinator.git_commands.put_aside(command, file, aside)
        elif answer.reason is Reason.BUSY or proposal.basis is Basis.OPEN_UNLINKED:
            self._observe_mode.note(agent, file, act, answer.reason or Reason.STALE, None, self._time())
        elif answer.reason:
            replaced = answer.bases.version if answer.bases else file.version if act in _DESTROYING else None
            self._note_overruled(agent, file, act, answer.reason, replaced)
        elif proposal.basis not in (Basis.OPEN, Basis.NOT_NEEDED):
            was_overruled, file.overruled_for = file.overruled_for, None
            if was_overruled and staleness.was_just_removed(file, self._time()):  # As the first step of this save.
                self._note_overruled(agent, file, Act.OVERWRITE, Reason.STALE, file.removed)
            elif act in _DESTROYING and (agent.forced or agent.role in GITS):
                self._note_buried(agent, file)

    def note_merge(self, proposal: Proposal, bases: Bases, files: Sequence[File], tells: bool = True) -> None:
        """The save has landed merged. Its writer's view becomes its own bytes: the base of its next save."""
        agent, file, data = proposal.agent, proposal.file, proposal.data or b""
        assert file
        self._refusals.note_merge(agent, file, Draft(data, Extent.WHOLE, bases.digests), bases.version, tells)
        # Bytes that added nothing may be a backup's, and say nothing of the buffer.
        added_nothing = bases.reason is Reason.STALE and file.version.digest == bases.version.digest
        digest = bases.digests[-1] if added_nothing else digest_of(data)
        for one in files:
            self._coordinator.views.merged(agent, one, digest, self._time())

    def _asides(self, agent: Agent, file: File, outer: GitCommand | None) -> list[Aside]:
        """The file's work, and what others have saved while a hook ran. The hook's rollback knows nothing of that."""
        asides = [aside] if (aside := self.facts.aside(agent, file, also_own=bool(outer))) else []
        if outer and file.version.size and file.kind is FileClass.GUARDED:
            saved = ownership.others_changes_after(agent, file, self.facts, self._time(), outer.top.started)
            asides += [Aside(*saved)] if saved else []
        return asides

    def _note_buried(self, agent: Agent, file: File) -> None:
        if staleness.buries_work(agent.heir() or agent, file, now := self._time(), self.facts):
            self._coordinator.replacements.append(Replacement(now, file.path, file.version, agent.label))

    def _note_overruled(self, agent: Agent, file: File, act: Act, reason: Reason, replaced: Version | None) -> None:
        file.overruled_for, replacements = agent, self._coordinator.replacements
        if self.facts.on_stale(file.path) is not OnStale.ALLOW:
            self._observe_mode.note(agent, file, act, reason, replaced, self._time())
        elif replaced and replaced.size and not (replacements and replacements[-1].version is replaced):
            replacements.append(Replacement(self._time(), file.path, replaced, agent.label))


def _draft(proposal: Proposal, answer: Verdict, now: float) -> Draft | None:
    """An editor that puts its backup back after a failed save must not displace the draft of that save."""
    bases, made_from = answer.bases, None
    if proposal.data is None or (bases and proposal.data == bases.present):
        return None
    if bases:
        made_from = bases.digests
    elif proposal.basis is Basis.STATED and proposal.file:
        digest = verdict.stated_digest(proposal, proposal.file, now)
        made_from = (digest,) if digest else ()
    elif answer.reason in (Reason.INVALID, Reason.BUSY):
        made_from = ()
    obstacle = answer.merge.obstacle if answer.merge else ""
    return Draft(proposal.data, proposal.extent, made_from, obstacle, proposal.mode)
