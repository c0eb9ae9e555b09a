"""What git refuses an agent once. The same command, run again, lands. The person and a forced agent are not asked.

    others' work      a commit holds another's work
    switched          a commit follows another's switch of the branch
    others' stash     it drops a stash that another has made
    others' removal   it brings back a file that another has deleted or moved

A hook and an autostash may bring such a file back, as they may put any work aside.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

from coordinator import tuning
from coordinator.rules import ownership
from coordinator.rules.agents import Agent, Agents
from coordinator.rules.branches import Branches, Switch
from coordinator.rules.git_commands import Aside
from coordinator.rules.model import ABSENT, LONG_AGO, Cause, File, Reason, Version


class Held(NamedTuple):
    """Another's work in a commit."""

    path: bytes
    owner: str
    old_blob: bytes  # Once the file is committed, new work in it is worth another refusal.


class Committing(NamedTuple):
    held: Callable[[], Sequence[Held]]  # It takes time, and is asked for only where it decides.
    git_folder: bytes | None = None  # Where the branch is chosen. None for jj.


class Dropping(NamedTuple):
    stashes: set[bytes]


class Creating(NamedTuple):
    file: File
    command: str


GitStep = Committing | Dropping | Creating


class GitWarning(NamedTuple):
    """`held` is whole if any of it is new to the agent, and else empty."""

    reason: Reason
    held: Sequence[Held] = ()
    switch: Switch | None = None
    stash_makers: Sequence[str] = ()
    removal: Version | None = None


class Facts(ownership.Facts, Protocol):
    def git_warnings(self) -> "GitWarnings": ...

    def may_put_aside(self, agent: Agent, file: File) -> bool:
        """Is it git, in a hook or with an autostash? What it does not bring back is put back."""

    def aside(self, agent: Agent, file: File) -> Aside | None:
        """What git would take out of the tree, if the file holds another's work."""


class GitWarnings:
    """Who has made each stash, who has missed a switch, and who has been warned of what. An agent is its label."""

    def __init__(self, agents: Agents) -> None:
        self.branches = Branches(agents)
        self._stashed_by: dict[bytes, str] = {}
        self._given: dict[str, set[Held | bytes]] = {}
        self._removals_told: dict[tuple[str, str, str], float] = {}  # By agent, command and remover.

    def stashed(self, agent: Agent, stashes: Iterable[bytes]) -> None:
        """Another may have had the same one before: a stash of the same changes in the same second has the same id."""
        self._stashed_by.update(dict.fromkeys(stashes, agent.label))

    def objection(self, agent: Agent, step: GitStep, facts: Facts) -> GitWarning | None:
        """Records nothing."""
        if agent.is_person or agent.forced:
            return None
        if isinstance(step, Creating):
            return self._to_creating(agent, step, facts)
        return self._to_dropping(agent, step) if isinstance(step, Dropping) else self._to_committing(agent, step)

    def note_given(self, agent: Agent, step: GitStep, warning: GitWarning, now: float) -> None:
        """One refusal stands for all that a remover has removed so far, or each file would take a try of its own."""
        if sum(map(len, self._given.values())) + len(self._removals_told) > tuning.GIT_WARNINGS:
            self._given, self._removals_told = {}, {}
        given = self._given.setdefault(agent.label, set())
        given.update(step.stashes if isinstance(step, Dropping) else warning.held)
        if isinstance(step, Committing) and step.git_folder and warning.switch:
            self.branches.warned(agent, step.git_folder)
        if isinstance(step, Creating):
            self._removals_told[_removal_key(agent, step)] = max(step.file.version.time, now)

    def _to_committing(self, agent: Agent, step: Committing) -> GitWarning | None:
        held, switch = step.held(), self.branches.missed(agent, step.git_folder) if step.git_folder else None
        if self._is_news(agent, held):
            return GitWarning(Reason.OTHERS_WORK, held, switch)
        return GitWarning(Reason.SWITCHED, switch=switch) if switch else None

    def _to_dropping(self, agent: Agent, step: Dropping) -> GitWarning | None:
        theirs = [stash for stash in step.stashes if self._stashed_by.get(stash, agent.label) != agent.label]
        makers = [self._stashed_by[stash] for stash in theirs]
        return GitWarning(Reason.OTHERS_STASH, stash_makers=makers) if self._is_news(agent, theirs) else None

    def _to_creating(self, agent: Agent, step: Creating, facts: Facts) -> GitWarning | None:
        file, removal = step.file, step.file.version
        if removal.digest != ABSENT or removal.cause is Cause.FOUND:
            return None
        if removal.time <= self._removals_told.get(_removal_key(agent, step), LONG_AGO):
            return None
        is_anothers = not facts.may_put_aside(agent, file) and facts.aside(agent, file)
        return GitWarning(Reason.OTHERS_REMOVAL, removal=removal) if is_anothers else None

    def _is_news(self, agent: Agent, subjects: Iterable[Held | bytes]) -> bool:
        return not self._given.get(agent.label, set()).issuperset(subjects)


def owners_in(agent: Agent, file: File, staged: Callable[[bytes], bytes], facts: Facts, now: float) -> list[str]:
    """The others whose work a commit holds in this file. `staged` gives the commit's content, from the present one."""
    work = ownership.others_work(agent, file, facts, now)
    if work is None:
        return []
    present, owners = facts.content(file.version.digest), work.owners
    if present is not None and work.differences:
        owners = work.kept_by(present, staged(present))
    return [owner.changed_by or "the user" for owner in owners]


def may_hold_work(agent: Agent, version: Version, is_plain_new_file: bool) -> bool:
    """Not if it was untracked before the mount and is no note or setting, nor if jj has just checked it out."""
    return not (is_plain_new_file and version.cause is Cause.FOUND) and agent not in version.authors[-1:]


def _removal_key(agent: Agent, step: Creating) -> tuple[str, str, str]:
    return agent.label, step.command, step.file.version.changed_by
