"""What git refuses an agent once: to commit another's work or on another's branch, to drop another's stash, and to
undo another's removal.

Git writes COMMIT_EDITMSG once the index of the commit is ready and the pre-commit hook has passed. A commit by jj
gives its working copy another parent.
"""

import os
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from ccsfs.base import retry
from ccsfs.base.pacing import Pacer
from ccsfs.base.text import age, listed, printable
from ccsfs.engine.check import LiveFacts
from ccsfs.engine.git.branches import Branches, Switch
from ccsfs.engine.git.records import Records, work_tree_of
from ccsfs.engine.refusals import Refusals, Refused
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.classes import is_note_or_setting
from ccsfs.workspace.foreign_edits import Inspector
from ccsfs.workspace.git import Git, Repository, jj, reftables
from ccsfs.workspace.git.history import Staged
from ccsfs.workspace.processes import Processes, roles
from coordinator.rules import ownership
from coordinator.rules.agents import Agent
from coordinator.rules.git_commands import GitCommand
from coordinator.rules.model import ABSENT, LONG_AGO, Act, Cause, FileClass, Reason
from coordinator.state.files import Files

_REMEMBERED = 10_000
_HEADS = b".git/HEAD", b".git/logs/HEAD"


class Held(NamedTuple):
    """Another's work in a commit."""

    path: bytes
    owner: str
    old_blob: bytes  # Once the file is committed, new work in it is worth another refusal.


@dataclass(eq=False)
class Warnings:
    _files: Files
    _backing: Backing
    _git: Git
    _processes: Processes
    _inspector: Inspector
    _facts: LiveFacts
    _refusals: Refusals
    _branches: Branches
    _given: dict[tuple[str, Held | bytes], None] = field(default_factory=dict)  # By the agent's label, oldest first.
    _stashed_by: dict[bytes, str] = field(default_factory=dict)
    _removals_told: dict[tuple[str, str, str], float] = field(default_factory=dict)  # By agent, command and remover.

    def check(self, agent: Agent, path: bytes, act: Act, source: bytes | None, records: Records) -> None:
        """Before git changes one of its own files. `source` is what it renames there."""
        is_warned = self._is_warned(agent)
        if path.endswith(b"/logs/refs/stash"):
            if is_warned and (source or act is Act.REMOVE):
                self._check_stashes(agent, path, self._stashes(path) - (self._stashes(source) if source else set()))
        elif path.endswith(reftables.LIST):
            if source and self._runs(agent, b"stash"):
                old, new = self._stashes(path), self._stashes(source)
                self._stashed_by |= dict.fromkeys(new - old - self._stashed_by.keys(), agent.label)
                if is_warned:
                    self._check_stashes(agent, path, old - new)
        elif path.endswith(b"/refs/stash"):
            if source:
                self._stashed_by.setdefault(self._backing.read(source).strip(), agent.label)
        elif path.endswith(b"/COMMIT_EDITMSG") and is_warned:
            if self._runs(agent, b"commit"):
                self._check_commit(agent, path.removesuffix(b"/COMMIT_EDITMSG"), records)
        elif is_warned and (commit := self._commit_by_jj(agent, path, source)):
            repository, parent = commit
            changes = partial(repository.history.changes_in, parent)
            self._warn(agent, path, retry.answer((self, agent), partial(self._others_work, agent, repository, changes)))

    def _commit_by_jj(self, agent: Agent, path: bytes, source: bytes | None) -> tuple[Repository, bytes] | None:
        """Beside a `.git`, jj first moves HEAD: it fills HEAD.lock, and then adds to the reflog."""
        disk, absolute = self._git.disk, self._git.disk.absolute(path)
        is_checkout = absolute.endswith(jj.CHECKOUT)
        facts = self._processes.facts_of(agent) if is_checkout or path.endswith(_HEADS) else None
        if facts is None or not roles.is_jj(facts):
            return None
        repository = self._git.repository_at(disk.absolute(work_tree_of(path)))
        if repository is None or repository.location.has_head == is_checkout:
            return None
        if is_checkout:
            copy = jj.working_copy(disk, repository.location.top, disk.absolute(source)) if source else b""
            return (repository, copy + b"^") if copy else None
        head = disk.read(repository.location.git_dir + b"/HEAD.lock").strip()
        return (repository, head) if head.isalnum() else None

    def check_creation(self, agent: Agent, command: GitCommand, path: bytes) -> None:
        """One refusal stands for all that the remover has removed so far, or each file would take a try of its own."""
        file = self._files.get(path)
        removal = file.version
        if removal.digest != ABSENT or removal.cause is Cause.FOUND or not self._is_warned(agent):
            return
        key = agent.label, command.top.command, removal.changed_by
        if removal.time <= self._removals_told.get(key, LONG_AGO) or self._facts.may_put_aside(agent, file):
            return
        if self._facts.aside(agent, file):
            if len(self._removals_told) > _REMEMBERED:
                self._removals_told.clear()
            self._removals_told[key] = max(removal.time, time.time())
            fate = f"moved to {printable(removal.other_path)}" if removal.other_path else "deleted"
            sentence = f"This would bring back {printable(path)}, which {removal.changed_by} has {fate}"
            raise self._refuse(agent, path, Reason.OTHERS_REMOVAL, sentence)

    def _is_warned(self, agent: Agent) -> bool:
        return not (agent.is_person or agent.forced or self._facts.observes())

    def _runs(self, agent: Agent, subcommand: bytes) -> bool:
        facts = self._processes.facts_of(agent)
        return facts is not None and roles.git_subcommand(facts) == subcommand

    def _stashes(self, path: bytes) -> set[bytes]:
        """Those in a reflog, or in a list of reftables."""
        disk = self._git.disk
        text, folder = disk.read(disk.absolute(path)), os.path.dirname(disk.absolute(path))
        if folder.endswith(b"/reftable"):
            return reftables.stashes_in(text, lambda name: disk.read(os.path.join(folder, name)))
        return {stash for line in text.splitlines() for stash in line.split()[1:2]}

    def _check_stashes(self, agent: Agent, path: bytes, dropped: set[bytes]) -> None:
        theirs = [stash for stash in dropped if self._stashed_by.get(stash, agent.label) != agent.label]
        if self._is_news(agent, theirs):
            makers = listed(self._stashed_by[stash] for stash in theirs)
            raise self._refuse(agent, path, Reason.OTHERS_STASH, f"That stash was made by {makers}")

    def _check_commit(self, agent: Agent, git_folder: bytes, records: Records) -> None:
        # With -a the commit is of index.lock, and with paths of next-index-PID.lock, which is made after that.
        indexes = [lock for lock in records.locks if b"index" in lock.rpartition(b"/")[2] and self._backing.probe(lock)]
        index = (indexes[-1] if indexes else git_folder + b"/index").rpartition(b"/")[2]
        repository = self._repository_of(agent, git_folder)
        held = []
        if repository:
            changes = partial(repository.history.staged, index)
            held = retry.answer((self, agent), partial(self._others_work, agent, repository, changes))
        self._warn(agent, git_folder + b"/HEAD", held, self._branches.take(agent, git_folder))

    def _warn(self, agent: Agent, head: bytes, held: list[Held], switch: Switch | None = None) -> None:
        clauses = []
        if switch:
            when = f"{age(time.time() - switch.time)} ago"
            clauses.append(f"{switch.by} has switched the branch from {switch.old} to {switch.new} ({when})")
        if holds_news := self._is_news(agent, held):
            owners, paths = listed(one.owner for one in held), listed(printable(one.path) for one in held)
            clauses.append(f"This commit holds work by {owners}, in {paths}")
        if clauses:
            path, reason = (held[0].path, Reason.OTHERS_WORK) if holds_news else (head, Reason.SWITCHED)
            raise self._refuse(agent, path, reason, ". ".join(clauses))

    def _repository_of(self, agent: Agent, git_folder: bytes) -> Repository | None:
        """Git works from the top of its work tree."""
        disk = self._git.disk
        top = disk.folder_of(agent.started.pid)
        repository = None if top is None else self._git.repository_at(disk.absolute(top))
        return repository if repository and disk.within(repository.location.git_dir) == git_folder else None

    async def _others_work(
        self, agent: Agent, repository: Repository, changes: Callable[[], Awaitable[list[Staged]]]
    ) -> list[Held]:
        held, pacer, top = [], Pacer(), self._git.disk.within(repository.location.top)
        for staged in await changes():
            path = os.path.join(top or b"", staged.path)
            owners = await retry.run(partial(self._owners_in, agent, repository, path, staged))
            held += [Held(path, owner, staged.old_blob) for owner in owners]
            await pacer.yield_if_due()
        return held

    def _owners_in(self, agent: Agent, repository: Repository, path: bytes, staged: Staged) -> list[str]:
        version = self._files.get(path).version
        if staged.is_new and version.cause is Cause.FOUND and not is_note_or_setting(path):
            return []  # It was untracked before the mount, and is nobody's work.
        if agent in version.authors[-1:]:
            return []  # Jj has just checked it out.
        file = self._inspector.inspect(path)
        if file is None or file.kind is not FileClass.GUARDED:
            return []
        work = ownership.others_work(agent, file, self._facts, time.time())
        if work is None:
            return []
        present, owners = self._facts.content(file.version.digest), work.owners
        if present is not None and work.differences:
            owners = work.kept_by(present, repository.history.blob(staged.blob, present))
        return [owner.changed_by or "the user" for owner in owners]

    def _is_news(self, agent: Agent, subjects: list[Held] | list[bytes]) -> bool:
        """From now on it is none."""
        new = [key for subject in subjects if (key := (agent.label, subject)) not in self._given]
        if new and len(self._given) > _REMEMBERED:
            self._given = {key: None for key in self._given if key[0] == agent.label and key[1] in subjects}
        self._given.update(dict.fromkeys(new))
        return bool(new)

    def _refuse(self, agent: Agent, path: bytes, reason: Reason, sentence: str) -> Refused:
        return self._refusals.refuse(agent, self._files.get(path), Act.OVERWRITE, reason, detail=sentence)
