"""Watches what git does to its own files, and fails the rest of a command that has been refused."""

import errno
import os
import signal

from msgspec import Struct, field

from ccsfs.engine.git import records
from ccsfs.engine.git.records import Records
from ccsfs.engine.git.steps import GitSteps
from ccsfs.engine.refusals import Refused
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.classes import Classifier
from ccsfs.workspace.git import Git
from ccsfs.workspace.processes import Processes, roles
from coordinator.rules.agents import Agent
from coordinator.rules.git_commands import GitCommand, GitCommands
from coordinator.rules.model import Act, FileClass


class GitWatch(Struct, eq=False):
    _commands: GitCommands
    _backing: Backing
    _git: Git
    _classes: Classifier
    _processes: Processes
    _steps: GitSteps
    records: dict[GitCommand, Records] = field(default_factory=dict)

    def before_change(self, thread: int, path: bytes, act: Act, source: bytes | None = None) -> None:
        """A folder's path ends with a slash. `source` is what a rename puts there. May raise `Retry` or `Refused`."""
        is_gits = records.is_in_git_folder(path)
        may_bring_back = act is Act.CREATE and not is_gits and self._commands.running and not path.endswith(b"/")
        if not (is_gits or may_bring_back or self._commands.refused or (source and path.endswith(b"/"))):
            return
        agent = self._processes.agent(thread)
        command = self._commands.of(agent) if agent else None
        if command and command.is_refused:
            if agent and is_gits and path.endswith(b"/config.lock"):
                # Git only warns if it cannot write its config, so `git submodule deinit` would go on and succeed.
                self._processes.signal_tree(agent, signal.SIGTERM)
            if act is not Act.REMOVE or not self._may_try_removal(path, is_gits):
                raise Refused(errno.ECANCELED)
        elif command and source and path.endswith(b"/"):
            command.can_be_taken_back = False
        elif is_gits and agent and act is Act.REMOVE and self._removes_repository(agent, command, path):
            self._git.before_removal(records.work_tree_of(path), agent)
            self._note(command, path.removesuffix(b"/"))  # Its objects too.
        elif is_gits and records.is_record(path):
            path = path.removesuffix(b"/")
            if command and agent:
                self._steps.check(agent, path, act, source, self._records_of(command))
            for changed in filter(records.is_record, (path, source) if source else (path,)):
                self._note(command, changed)
        elif command and agent and may_bring_back:
            self._steps.check_creation(agent, command, path)
        elif command and act is Act.CREATE and path.endswith(b".lock"):
            self._records_of(command).locks.append(path)

    def _removes_repository(self, agent: Agent, command: GitCommand | None, path: bytes) -> bool:
        """A git that works in a repository only tidies it. One that works above it may be `git clean -ff`."""
        if _is_temporary(path):
            return False
        if command is None or path.endswith(b"/.git"):
            return True
        if b"/.jj/" in b"/" + path and (facts := self._processes.facts_of(agent)) and not roles.is_jj(facts):
            return True  # To `git clean -x`, that is an ignored folder.
        folder, top = self._git.disk.folder_of(agent.started.pid), records.work_tree_of(path)
        return folder is not None and folder != top and top.startswith(os.path.join(folder, b""))

    def _may_try_removal(self, path: bytes, is_gits: bool) -> bool:
        """Git removes its locks as it fails. A guarded file gets a verdict, so that all in the way are named."""
        if is_gits:
            return _is_temporary(path)
        return not path.endswith(b"/") and self._classes.of(path).kind is FileClass.GUARDED

    def _note(self, command: GitCommand | None, path: bytes) -> None:
        for other, its_records in self.records.items():
            if other is not command and not its_records.give_up(path):
                other.can_be_taken_back = False
        if command:
            command.has_autostash = None
            if not self._records_of(command).keep(path):
                command.can_be_taken_back = False

    def _records_of(self, command: GitCommand) -> Records:
        if command not in self.records:
            self.records[command] = Records(self._backing)
        return self.records[command]


def _is_temporary(path: bytes) -> bool:
    return path.endswith(b".lock") or b"/tmp_" in path
