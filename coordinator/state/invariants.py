"""The properties of formal/ that a journal can confirm, checked one entry at a time.

    MonotonicVersion    a file's version numbers only rise
    SingleWriter        nobody amends a version after another writer has made the next
    NoLostUpdate        a change replaces the very content that its writer had seen
    NoPartialPublish    no other commit comes between the entries of one

Nothing here uses the verdict, so that a fault in it cannot hide itself.
"""

import stat
from enum import StrEnum
from typing import NamedTuple

from coordinator.rules import views
from coordinator.rules.agents import GITS, Agent
from coordinator.rules.model import File, FileClass
from coordinator.store.history import Row


class Invariant(StrEnum):
    MONOTONIC_VERSION = "MonotonicVersion"
    SINGLE_WRITER = "SingleWriter"
    NO_LOST_UPDATE = "NoLostUpdate"
    NO_PARTIAL_PUBLISH = "NoPartialPublish"


class Violation(NamedTuple):
    invariant: Invariant
    row: Row
    previous: Row  # The entry that it does not fit.


def basis_of(agent: Agent, file: File, now: float) -> bytes | None:
    """The digest of what `agent` takes the file to hold, as it sets out to replace that. None if no view binds it."""
    version, agent = file.version, agent.heir() or agent
    if file.kind is not FileClass.GUARDED or not version.size or stat.S_ISLNK(version.mode) or agent.role in GITS:
        return None
    found = views.judged_by(agent, file, now)
    if found is None:
        return None
    digest = found[1].digest
    if digest == version.digest:
        return digest
    is_binding = views.was_ever_shown(agent, file) and not views.lacks_only_own_appends(agent, file, *found)
    return digest if is_binding and (found[1].buffer or not (version.is_output or agent.is_person)) else None


class Checker:
    """Takes the journal's entries in order. A history may have lost its old end, so its first is taken on trust."""

    def __init__(self) -> None:
        self.steps = 0
        self.versions = 0
        self.confirmed = 0
        """How many versions replaced just what their writer had seen."""
        self.overrides = 0
        """How many replaced something else, as force or a setting had asked."""
        self._latest: dict[int, Row] = {}
        self._last: Row | None = None

    def step(self, row: Row) -> Violation | None:
        last, self._last = self._last, row
        if last and row.commit < last.commit:
            return Violation(Invariant.NO_PARTIAL_PUBLISH, row, last)
        self.steps += last is None or row.commit != last.commit
        if row.file is None:
            return None
        previous, self._latest[row.file] = self._latest.get(row.file), row
        self.versions += previous is None or row.number != previous.number
        if previous is None:
            return None
        if (row.number, row.part) <= (previous.number, previous.part):
            is_interleaved = row.part > 0 and row.number < previous.number
            return Violation(Invariant.SINGLE_WRITER if is_interleaved else Invariant.MONOTONIC_VERSION, row, previous)
        if row.basis == previous.digest:
            self.confirmed += 1
        elif row.basis is not None:
            if not row.forced:
                return Violation(Invariant.NO_LOST_UPDATE, row, previous)
            self.overrides += 1
        return None
