"""Notices. None is ever queued: they are the difference between what an inbox's agents know and the present versions.

So a commit costs the same however many have read the file, and many changes make one notice.
"""

import itertools
from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import NamedTuple

from coordinator.rules import attention
from coordinator.rules.agents import Agent, Role
from coordinator.rules.model import ABSENT, NEVER, Cause, File, FileClass, Known, Version
from coordinator.rules.strategies import Policy
from coordinator.state.coordinator import Coordinator
from coordinator.state.inboxes import Inbox

PolicyOf = Callable[[bytes], Policy]


class Event(StrEnum):
    CHANGED = "changed"
    CREATED = "created"
    DELETED = "deleted"
    MOVED = "moved"
    EXPIRED = "expired"


class Notice(NamedTuple):
    file: File
    event: Event
    version: Version
    authors: list[str]  # The latest comes last.
    policy: Policy
    known: Known | None  # None for the broadcast of a file that the agent does not know.


class KnownVersions:
    """What the agents of one inbox know, at one moment."""

    def __init__(self, coordinator: Coordinator, inbox: Inbox, policy_of: PolicyOf) -> None:
        self._coordinator = coordinator
        self._inbox = inbox
        self._policy_of = policy_of
        self._recent: dict[File, dict[int, Version]] | None = None
        self.files: dict[File, tuple[Agent, Known]] = {}
        for holder in *inbox.lineage, *inbox.others:
            is_outside_lineage = holder not in inbox.lineage
            for file, view in holder.views.items():
                if view.known and file.kind is FileClass.GUARDED:
                    nearer = self.files.get(file)
                    # What an ancestor has from another child is not known to this one.
                    is_shared = is_outside_lineage or not nearer or nearer[0].role is Role.PROMPT or view.in_person
                    if not nearer or (is_shared and view.known.number > nearer[1].number):
                        self.files[file] = holder, view.known

    def notices(self, now: float, again: bool = False) -> list[Notice]:
        """Those about files that it knows, the latest change first. `again` adds those that it had without a diff."""
        found = []
        for file, (holder, known) in self.files.items():
            version, event, authors = file.version, None, []
            if version.digest != known.digest:
                if (again or version.digest != known.told) and version.cause is not Cause.BEGUN:
                    authors = self._other_authors(file, holder, known.number)
                if authors:
                    event = _event(version, known.told == ABSENT or known.digest == ABSENT)
            elif now >= self._expires_at(file, known):
                event, authors = Event.EXPIRED, [version.changed_by]
            if event:
                found.append(Notice(file, event, version, authors, self._policy_of(file.path), known))
        return sorted(found, key=lambda notice: (notice.event is Event.EXPIRED, -notice.version.time))

    def broadcast(self, file: File, after_number: int) -> Notice | None:
        """The notice of what has become of a file since that version, which is 0 if it is new."""
        policy, version = self._policy_of(file.path), file.version
        is_temporary = not after_number and version.digest == ABSENT
        if not policy.tells_everyone or file in self.files or is_temporary:
            return None
        authors = self._other_authors(file, self._inbox.owner, after_number)
        event = _event(version, not after_number)
        return Notice(file, event, version, authors, policy, None) if authors else None

    def next_expiry(self) -> float:
        fresh = ((file, known) for file, (_, known) in self.files.items() if known.digest == file.version.digest)
        return min((self._expires_at(file, known) for file, known in fresh), default=NEVER)

    def use(self, files: Iterable[File]) -> None:
        """The agent has relied on what it knows of these, without reading them again."""
        for file in files:
            if file in self.files and self._policy_of(file.path).counts_uses:
                holder, known = self.files[file]
                if not known.expired and (view := holder.views.get(file)):
                    known.uses += 1
                    self._coordinator.views.put(holder, file, view)

    def hand_over(self, notice: Notice, now: float, with_diff: bool = False) -> None:
        """It is not given again, and the next diff starts where this one ends. The views stay as stale as they are."""
        file, version = notice.file, notice.version
        for holder in *self._inbox.lineage, *self._inbox.others:
            view = holder.views.get(file)
            if view and view.known and view.known.number <= version.number:
                attention.confirm(holder, file)
                if notice.event is Event.EXPIRED:
                    view.known.expired = True
                elif with_diff:
                    view.known = Known(version.digest, version.number, now)
                else:
                    view.known.told = version.digest
                self._coordinator.views.put(holder, file, view)

    def _expires_at(self, file: File, known: Known) -> float:
        return NEVER if known.expired else self._policy_of(file.path).expires_at(known)

    def _other_authors(self, file: File, holder: Agent, after_number: int) -> list[str]:
        """Who has changed the file since that version, other than this agent."""
        present = file.version
        found = [] if present.authors and self._is_own(present, holder) else [present.changed_by]
        for number in range(present.number - 1, after_number, -1):
            version = self._recent_versions().get(file, {}).get(number)
            if version is None:
                others = (one.label for one in reversed(present.authors) if not self._inbox.has_done(one, holder))
                found = found or list(itertools.islice(others, 1))
                break
            if version.cause not in (Cause.MODE, Cause.PUT_BACK) and not self._is_own(version, holder):
                found.append(version.changed_by)
        return list(dict.fromkeys(found))[::-1]

    def _is_own(self, version: Version, holder: Agent) -> bool:
        if version.cause is Cause.MOVE and version.digest != ABSENT:  # Its authors are those of the content.
            return version.label == holder.label
        return any(self._inbox.has_done(author, holder) for author in version.authors[-1:])

    def _recent_versions(self) -> dict[File, dict[int, Version]]:
        if self._recent is None:
            self._recent = {}
            for file, version in *self._coordinator.foreign_edits, *self._coordinator.commits:
                self._recent.setdefault(file, {})[version.number] = version
        return self._recent


def _event(version: Version, was_absent: bool) -> Event:
    if version.digest == ABSENT:
        return Event.MOVED if version.other_path else Event.DELETED
    return Event.CREATED if was_absent else Event.CHANGED
