"""Saves that arrive whole, by request: judged as saves through the mount are, and published as one commit.

A member that states which version it replaces is held to that instead of its writer's view. Each attempt judges the
files as they are, then publishes on condition that they are still so.
"""

import errno
import functools
import os
import stat
import time
from typing import Final, NamedTuple

from ccsfs.base import retry
from ccsfs.base.linux import proc
from ccsfs.base.pacing import Pacer
from ccsfs.base.text import printable
from ccsfs.engine import batch
from ccsfs.engine.batch import Edit, Hindered, Hindrance
from ccsfs.engine.core import Guard
from ccsfs.engine.drafts import Base, Drafts
from ccsfs.engine.merger import Merger
from ccsfs.engine.refusals import Draft, Refused
from ccsfs.engine.suspicion import Suspicion
from ccsfs.protocol.encoding import Report
from ccsfs.workspace.backing import descriptor_path
from ccsfs.workspace.foreign_edits import content_of
from coordinator.rules import views
from coordinator.rules.agents import Agent
from coordinator.rules.model import ABSENT, NOTHING, Act, Cause, Extent, File, FileClass, Reason, Refusal, Version

_ATTEMPTS: Final = 50


class Member(NamedTuple):
    path: bytes
    data: bytes | None = None  # None removes the file, or is for one that was only read.
    number: int | None = None  # The version that it must be at. 0: it must not exist.
    digest: bytes | None = None  # The content that it must have. This decides where both are given.
    is_strict: bool = False  # Without either, its writer's view holds also where the mount would let it pass.


class TurnedDown(Exception):
    """Nothing has changed. `expected` is set where the member had stated a version."""

    def __init__(self, refusal: Refusal, expected: str = "") -> None:
        self.refusal = refusal
        self.expected = expected


class Submission:
    def __init__(self, guard: Guard, agent: Agent, why: str | None, may_merge: bool, keeps_drafts: bool) -> None:
        self._guard = guard
        self._agent = agent
        self._why = why
        self._may_merge = may_merge
        self._keeps_drafts = keeps_drafts
        self._merger: Merger | None = None
        self._files: dict[bytes, File] = {}
        self.versions: dict[bytes, Version] = {}
        self.commit: int | None = None
        self.merged = False
        self.kept: Report = {}  # After a refusal, where the other members are.

    async def land(self, writes: list[Member], reads: list[Member]) -> None:
        """Raises `TurnedDown`, or what `publish` raises."""
        try:
            for attempts_left in reversed(range(_ATTEMPTS)):
                try:
                    return await self._attempt(writes, reads)
                except Hindered as hindered:
                    member = next((one for one in writes if one.path == hindered.path), None)
                    if hindered.hindrance is Hindrance.BUSY and member:
                        raise self._busy(member) from None
                    if hindered.hindrance is not Hindrance.CHANGED or not attempts_left:
                        raise
        except (Refused, TurnedDown) as problem:
            down = problem if isinstance(problem, TurnedDown) else TurnedDown(self._guard.coordinator.refusals[-1])
            await self._keep_the_others(writes, down.refusal)
            raise down from None
        finally:
            if self._guard.lanes.open:
                for file in self._files.values():
                    self._guard.lanes.ended(self._agent, file)

    async def _keep_the_others(self, writes: list[Member], refusal: Refusal) -> None:
        """The refusal itself has the draft of only one member."""
        others = [one for one in writes if one.path != refusal.path]
        if others and self._keeps_drafts:
            circumstance = f"a publish that was refused at {printable(refusal.path)}"
            unlanded = Drafts(self._guard, self._agent, circumstance)
            for one in others:
                if one.data is None:
                    await unlanded.note(one.path, Act.REMOVE, "removed")
                else:
                    await unlanded.keep(one.path, one.data, self._new_mode(), self._stated_base(one))
            self.kept = unlanded.facts()

    def _new_mode(self) -> int:
        return stat.S_IFREG | 0o666 & ~proc.umask(self._agent.started.pid)

    def _stated_base(self, member: Member) -> Base | None:
        """A stated version that is not the agent's view decides what the member was made from."""
        coordinator = self._guard.coordinator
        if member.digest == ABSENT or (member.digest is None and member.number == 0):
            return Base(False)
        if member.digest is not None:
            return Base(True, coordinator.contents.get(member.digest))
        is_the_view = member.number is None or self._seen(coordinator.files.get(member.path), member.number)
        return None if is_the_view else Base(True)

    async def _attempt(self, writes: list[Member], reads: list[Member]) -> None:
        guard, pacer, edits, current = self._guard, Pacer(), [], {}
        self._merger = None
        for member in writes:
            edits.append(edit := await retry.run(functools.partial(self._judge, member)))
            if edit.content.digest == edit.expected:  # `publish` does not hold a file that stays as it is.
                current[edit.path] = edit.expected
            await pacer.yield_if_due()
        for member in reads:
            digest = await retry.run(functools.partial(self._judge_premise, member))
            if current.setdefault(member.path, digest) != digest:
                raise Hindered(member.path, Hindrance.CHANGED)
            await pacer.yield_if_due()
        cause = Cause.MERGE if self._merger else Cause.API
        published = await batch.publish(guard, self._agent, edits, cause, current=current, validate=self._check_modes)
        self.commit = published.commit
        self.versions |= published.versions
        if self._merger:
            self.merged = True
            # The answer tells the writer, so its stderr need not.
            self._merger.landed(writes[0].data or b"", [self._files[writes[0].path]], tells=False)
        for edit in edits:
            file = self._files[edit.path]
            if edit.seen and edit.path not in published.versions and file.kind is not FileClass.UNTOUCHED:
                guard.coordinator.views.read(self._agent, file, self.versions[edit.path], time.time())

    def _check_modes(self) -> None:
        """A chmod leaves the digest as it is, and must not be undone."""
        for path, file in self._files.items():
            if file.version.mode != self.versions[path].mode:
                raise Hindered(path, Hindrance.CHANGED)

    def _judge(self, member: Member) -> Edit:
        file, _ = batch.look(self._guard, member.path)
        self._files[member.path], self.versions[member.path] = file, file.version
        data, mode, claims = member.data, file.version.mode, self._guard.claims
        if claims.active and (bar := claims.bar(self._agent, member.path)):
            act = Act.REMOVE if data is None else Act.OVERWRITE
            raise claims.refuse(self._agent, bar, act, 0, None if data is None else Draft(data, Extent.WHOLE))
        if data is not None and stat.S_ISREG(mode):
            self._check_permission(member.path, mode)
        elif data is not None:
            mode = self._new_mode()
        if member.number is not None or member.digest is not None:
            self._check_expectation(member, file)
        else:
            if member.is_strict:
                self._check_strictly(file, data)
            if file.kind is not FileClass.UNTOUCHED:
                data = self._check_view(file, data)
        content = NOTHING if data is None else content_of(data, mode)
        return Edit(member.path, file.version.digest, content, seen=self._merger is None, reason=self._why)

    def _check_permission(self, path: bytes, mode: int) -> None:
        """`publish` would open a read-only file to writing, as a restore must."""
        if not mode & stat.S_IWUSR and not self._guard.backing.using(
            path, lambda fd: os.access(descriptor_path(fd), os.W_OK)
        ):
            raise PermissionError(errno.EACCES, "it is read-only", path)

    def _check_strictly(self, file: File, data: bytes | None) -> None:
        """The mount refuses these saves once or never, and a model may just try again."""
        guard, agent, is_gone = self._guard, self._agent, file.version.digest == ABSENT
        if agent.forced or (data is None if is_gone else file.kind is FileClass.GUARDED):
            return
        found = views.judged_by(agent, file, time.time())
        if found and found[1].buffer and found[1].digest != file.version.digest:
            act, reason = Act.REMOVE if data is None else Act.OVERWRITE, Reason.DELETED if is_gone else Reason.STALE
            if not guard.overrules(agent, file, None if is_gone else file.version, reason, act):
                raise guard.refusals.refuse(agent, file, act, reason, 0, draft=self._draft(data))

    def _check_view(self, file: File, data: bytes | None) -> bytes | None:
        """Returns what is to be written."""
        guard, agent = self._guard, self._agent
        if data is None:
            if file.version.digest != ABSENT:
                guard.check(agent, file, Act.REMOVE)
            return None
        merger = Merger.of_stale(guard, agent, file) if self._may_merge else None
        if merger is None:
            guard.check(agent, file, Act.OVERWRITE, draft=self._draft(data))
            suspicion = Suspicion.of(agent, file, guard.coordinator)
            if not (suspicion and suspicion.is_confirmed_by(data)):
                return data
            if guard.overrules(agent, file, suspicion.version, Reason.OLD_BUFFER):
                return data
            merger = Merger.of_old_buffer(guard, agent, file, suspicion) if self._may_merge else None
            if merger is None:
                draft, version = self._draft(data, suspicion.older_digests), suspicion.version
                raise guard.refusals.refuse(
                    agent, file, Act.OVERWRITE, Reason.OLD_BUFFER, 0, draft=draft, against=version
                )
        outcome = merger.merge(data)
        if outcome.data is None:
            raise merger.refuse(0, data, Extent.WHOLE, outcome.obstacle)
        self._merger = merger
        return outcome.data

    def _judge_premise(self, member: Member) -> bytes:
        """A file that was only read must be at the stated version, or else at the agent's view."""
        file, _ = batch.look(self._guard, member.path)
        if member.number is not None or member.digest is not None:
            self._check_expectation(member, file)
        elif file.version.digest != (seen := self._seen(file)):
            reason = Reason.DELETED if file.version.digest == ABSENT else Reason.STALE
            expected = "a file that you have read" if seen is None else ""
            self._guard.refusals.refuse(self._agent, file, Act.OVERWRITE, reason, 0)
            raise TurnedDown(self._guard.coordinator.refusals[-1], expected)
        return file.version.digest

    def _seen(self, file: File, number: int | None = None) -> bytes | None:
        found = views.judged_by(self._agent, file, time.time())
        return found[1].digest if found and number in (None, found[1].number) else None

    def _check_expectation(self, member: Member, file: File) -> None:
        guard, version, digest = self._guard, file.version, member.digest
        if digest is None:
            # A handle that writes on amends its version, so the agent's view may tell more than the number does.
            digest = self._seen(file, member.number) if member.number else ABSENT
        if version.digest == digest or (digest is None and version.number == member.number):
            return
        guard.lanes.refused(self._agent, file)
        draft = self._draft(member.data, (digest,) if digest else ())
        guard.refusals.refuse(self._agent, file, Act.OVERWRITE, Reason.STALE, 0, draft=draft)
        refusal = guard.coordinator.refusals[-1]
        refusal.seen_number = refusal.seen_number if member.number is None else member.number
        wanted = f"what it was at v{member.number}" if member.number else "the content that you expected"
        raise TurnedDown(refusal, "free to be created" if digest == ABSENT else wanted)

    def _busy(self, member: Member) -> Refused:
        node = self._guard.nodes.find(member.path)
        writers = (handle.grant.agent for handle in (node.handles if node else ()) if handle.grant and handle.writes)
        file, draft = self._files[member.path], self._draft(member.data, ())
        return self._guard.refusals.refuse(
            self._agent, file, Act.OVERWRITE, Reason.BUSY, 0, holder=next(writers, None), draft=draft
        )

    def _draft(self, data: bytes | None, bases: tuple[bytes, ...] | None = None) -> Draft | None:
        return Draft(data, Extent.WHOLE, bases) if data is not None and self._keeps_drafts else None
