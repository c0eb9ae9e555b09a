"""Tells from git's changes to its own files when it commits or drops a stash, and puts that step before the verdict.

Git writes COMMIT_EDITMSG once the index of the commit is ready and the pre-commit hook has passed. A commit by jj
gives its working copy another parent.
"""

import os
import time
from collections.abc import Awaitable, Callable
from functools import partial

from msgspec import Struct

from ccsfs.base import retry
from ccsfs.base.pacing import Pacer
from ccsfs.base.text import age, listed, printable
from ccsfs.engine.check import Judge
from ccsfs.engine.git.records import Records, work_tree_of
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.classes import is_note_or_setting
from ccsfs.workspace.foreign_edits import Inspector
from ccsfs.workspace.git import Git, Repository, jj, reftables
from ccsfs.workspace.git.history import Staged
from ccsfs.workspace.processes import Processes, roles
from coordinator.rules import git_warnings
from coordinator.rules.agents import Agent
from coordinator.rules.git_commands import GitCommand
from coordinator.rules.git_warnings import Committing, Creating, Dropping, GitStep, GitWarning, GitWarnings, Held
from coordinator.rules.model import Act, FileClass
from coordinator.rules.proposal import Proposal
from coordinator.state.files import Files

_HEADS = b".git/HEAD", b".git/logs/HEAD"

_Changes = Callable[[], Awaitable[list[Staged]]]


class GitSteps(Struct, eq=False):
    _files: Files
    _backing: Backing
    _git: Git
    _processes: Processes
    _inspector: Inspector
    _judge: Judge
    _warnings: GitWarnings

    def check(self, agent: Agent, path: bytes, act: Act, source: bytes | None, records: Records) -> None:
        """Before git changes one of its own files. `source` is what it renames there."""
        if path.endswith(b"/logs/refs/stash"):
            if source or act is Act.REMOVE:
                self._ask(agent, path, Dropping(self._stashes(path) - (self._stashes(source) if source else set())))
        elif path.endswith(b"/refs/stash"):
            if source:  # After a drop, the ref goes back to a stash that the reflog had before.
                log = records.before.get(path.removesuffix(b"refs/stash") + b"logs/refs/stash")
                earlier = _in_reflog(log.data if log else b"")
                self._warnings.stashed(agent, {self._backing.read(source).strip()} - earlier)
        elif path.endswith(reftables.LIST):
            if source and self._runs(agent, b"stash"):
                old, new = self._stashes(path), self._stashes(source)
                self._warnings.stashed(agent, new - old)
                self._ask(agent, path, Dropping(old - new))
        elif path.endswith(b"/COMMIT_EDITMSG"):
            if self._runs(agent, b"commit"):
                git_folder = os.path.dirname(path)
                held = partial(self._held_in_index, agent, git_folder, records)
                self._ask(agent, git_folder + b"/HEAD", Committing(held, git_folder))
        elif commit := self._commit_by_jj(agent, path, source):
            repository, parent = commit
            changes = partial(repository.history.changes_in, parent)
            self._ask(agent, path, Committing(partial(self._held, agent, repository, changes)))

    def check_creation(self, agent: Agent, command: GitCommand, path: bytes) -> None:
        self._ask(agent, path, Creating(self._files.get(path), command.top.command))

    def _ask(self, agent: Agent, path: bytes, step: GitStep) -> None:
        proposal = Proposal(agent, path, Act.OVERWRITE, git_step=step)
        verdict = self._judge.verdict(proposal)
        if warning := verdict.warning:
            self._warnings.note_given(agent, step, warning, time.time())
            named = warning.held[0].path if warning.held else path
            raise self._judge.refuse(proposal, verdict._replace(path=named, detail=_sentences(path, warning)))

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

    def _runs(self, agent: Agent, subcommand: bytes) -> bool:
        facts = self._processes.facts_of(agent)
        return facts is not None and roles.git_subcommand(facts) == subcommand

    def _stashes(self, path: bytes) -> set[bytes]:
        """Those in a reflog, or in a list of reftables."""
        disk = self._git.disk
        text, folder = disk.read(disk.absolute(path)), os.path.dirname(disk.absolute(path))
        if folder.endswith(b"/reftable"):
            return reftables.stashes_in(text, lambda name: disk.read(os.path.join(folder, name)))
        return _in_reflog(text)

    def _held_in_index(self, agent: Agent, git_folder: bytes, records: Records) -> list[Held]:
        # With -a the commit is of index.lock, and with paths of next-index-PID.lock, which is made after that.
        indexes = [lock for lock in records.locks if b"index" in lock.rpartition(b"/")[2] and self._backing.probe(lock)]
        index = (indexes[-1] if indexes else git_folder + b"/index").rpartition(b"/")[2]
        repository = self._repository_of(agent, git_folder)
        return self._held(agent, repository, partial(repository.history.staged, index)) if repository else []

    def _repository_of(self, agent: Agent, git_folder: bytes) -> Repository | None:
        """Git works from the top of its work tree."""
        disk = self._git.disk
        top = disk.folder_of(agent.started.pid)
        repository = None if top is None else self._git.repository_at(disk.absolute(top))
        return repository if repository and disk.within(repository.location.git_dir) == git_folder else None

    def _held(self, agent: Agent, repository: Repository, changes: _Changes) -> list[Held]:
        return retry.answer((self, agent), partial(self._others_work, agent, repository, changes))

    async def _others_work(self, agent: Agent, repository: Repository, changes: _Changes) -> list[Held]:
        held, pacer, top = [], Pacer(), self._git.disk.within(repository.location.top)
        for staged in await changes():
            path = os.path.join(top or b"", staged.path)
            owners = await retry.run(partial(self._owners_in, agent, repository, path, staged))
            held += [Held(path, owner, staged.old_blob) for owner in owners]
            await pacer.yield_if_due()
        return held

    def _owners_in(self, agent: Agent, repository: Repository, path: bytes, staged: Staged) -> list[str]:
        is_plain_new_file = staged.is_new and not is_note_or_setting(path)
        if not git_warnings.may_hold_work(agent, self._files.get(path).version, is_plain_new_file):
            return []
        file = self._inspector.inspect(path)
        if file is None or file.kind is not FileClass.GUARDED:
            return []
        content = partial(repository.history.blob, staged.blob)
        return git_warnings.owners_in(agent, file, content, self._judge.facts, time.time())


def _in_reflog(text: bytes) -> set[bytes]:
    return {stash for line in text.splitlines() for stash in line.split()[1:2]}


def _sentences(path: bytes, warning: GitWarning) -> str:
    sentences = []
    if switch := warning.switch:
        when = f"{age(time.time() - switch.time)} ago"
        sentences.append(f"{switch.by} has switched the branch from {switch.old} to {switch.new} ({when})")
    if held := warning.held:
        owners, paths = listed(one.owner for one in held), listed(printable(one.path) for one in held)
        sentences.append(f"This commit holds work by {owners}, in {paths}")
    if warning.stash_makers:
        sentences.append(f"That stash was made by {listed(warning.stash_makers)}")
    if removal := warning.removal:
        fate = f"moved to {printable(removal.other_path)}" if removal.other_path else "deleted"
        sentences.append(f"This would bring back {printable(path)}, which {removal.changed_by} has {fate}")
    return ". ".join(sentences)
