"""Saves that arrive whole, by request: one commit, with the files that were only read as its preconditions."""

import functools
import stat
import time
from typing import Final, NamedTuple

from msgspec import Struct

from ccsfs.base.linux import proc
from ccsfs.base.text import printable
from ccsfs.engine.batch import Edit, Published, Publisher
from ccsfs.engine.drafts import Base, DraftKeeper
from ccsfs.engine.refusals import Refusals, Refused
from ccsfs.engine.retry_queue import RetryQueue
from ccsfs.protocol.transactions import KeptWork
from ccsfs.workspace.content import content_of
from ccsfs.workspace.foreign_edits import Inspector
from coordinator.rules import verdict
from coordinator.rules.agents import Agent
from coordinator.rules.model import ABSENT, NOTHING, Act, Cause, File, Reason
from coordinator.rules.proposal import Basis, Proposal
from coordinator.state.coordinator import Coordinator

_ATTEMPTS: Final = 50


class Member(NamedTuple):
    path: bytes
    data: bytes | None = None  # None removes the file, or is for one that was only read.
    number: int | None = None  # The version that it must be at. 0: it must not exist.
    digest: bytes | None = None  # The content that it must have. This decides where both are given.
    is_strict: bool = False

    @property
    def basis(self) -> Basis:
        if self.number is not None or self.digest is not None:
            return Basis.STATED
        return Basis.STRICT_VIEW if self.is_strict else Basis.VIEW


class Submissions(Struct, eq=False):
    _coordinator: Coordinator
    _inspector: Inspector
    _refusals: Refusals
    _publisher: Publisher
    _drafts: DraftKeeper
    _retry_queue: RetryQueue

    async def land(
        self,
        agent: Agent,
        writes: list[Member],
        reads: list[Member],
        why: str | None,
        may_merge: bool,
        keeps_drafts: bool,
    ) -> Published:
        """Raises what `publish` raises."""
        new_mode = functools.cache(lambda: _new_mode(agent))

        def mode_of(path: bytes) -> int:
            file = self._coordinator.files.peek(path)
            return file.version.mode if file and stat.S_ISREG(file.version.mode) else new_mode()

        edits = [
            Edit(
                one.path,
                one.digest,
                NOTHING if one.data is None else content_of(one.data, mode_of(one.path)),
                reason=why,
                basis=one.basis,
                expected_number=one.number,
                is_save=True,
                may_merge=may_merge,
            )
            for one in writes
        ]

        def validate() -> None:
            for member in reads:
                self._check_read(agent, member)

        attempts_left, read = _ATTEMPTS, [one.path for one in reads]
        try:
            while True:
                try:
                    return await self._publisher.publish(
                        agent, edits, Cause.API, keeps_drafts=keeps_drafts, validate=[validate], read=read
                    )
                except Refused as refused:
                    if refused.reason is not Reason.CHANGED or not (attempts_left := attempts_left - 1):
                        raise
        finally:
            for one in writes if self._retry_queue.open else ():
                self._retry_queue.ended(agent, self._coordinator.files.get(one.path))

    async def keep_the_others(self, agent: Agent, writes: list[Member], refused_path: bytes) -> KeptWork:
        """The refusal itself has the draft of only one member. Returns the facts that tell where the others are."""
        others = [one for one in writes if one.path != refused_path]
        drafts = self._drafts.begin(agent, f"a publish that was refused at {printable(refused_path)}")
        for one in others:
            if one.data is None:
                await drafts.note(one.path, Act.REMOVE, "removed")
            else:
                await drafts.keep(one.path, one.data, _new_mode(agent), self._stated_base(agent, one))
        return drafts.facts() if others else {}

    def stated_digest(self, agent: Agent, member: Member) -> bytes | None:
        file = self._coordinator.files.get(member.path)
        return verdict.stated_digest(_reading(agent, member, file), file, time.time())

    def _stated_base(self, agent: Agent, member: Member) -> Base | None:
        """A stated version that is not the agent's view decides what the member was made from."""
        digest = self.stated_digest(agent, member)
        if member.basis is not Basis.STATED or (digest and member.digest is None):
            return None
        return Base(digest != ABSENT, self._coordinator.contents.get(digest) if digest else None)

    def _check_read(self, agent: Agent, member: Member) -> None:
        """A file that was only read must be at the stated version, or else at the agent's view."""
        file = self._inspector.present(member.path)
        if not verdict.is_as_stated(_reading(agent, member, file), file, time.time()):
            is_deleted = file.version.digest == ABSENT and member.basis is not Basis.STATED
            raise self._refusals.refuse(agent, file, Act.OVERWRITE, Reason.DELETED if is_deleted else Reason.STALE)


def _reading(agent: Agent, member: Member, file: File) -> Proposal:
    return Proposal(agent, file.path, Act.OVERWRITE, file, Basis.STATED, member.digest, expected_number=member.number)


def _new_mode(agent: Agent) -> int:
    return stat.S_IFREG | 0o666 & ~proc.umask(agent.started.pid)
