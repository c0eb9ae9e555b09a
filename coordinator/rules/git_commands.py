"""The git commands that run, and what each has done to the work tree.

A command is a git process with the git processes and scripts that it starts. One that a hook starts is a command of its
own. A refused command is taken back whole. A hook's command, or one with an autostash, may put others' work aside, and
what is not back at the end is put back. A hook runner that is started by hand stands for the command around its hooks.
"""

import re
from collections.abc import Callable
from typing import Final, NamedTuple

from msgspec import Struct, field

from coordinator.rules.agents import GITS, Agent, Role
from coordinator.rules.model import File, Version
from coordinator.rules.ownership import Work

_HOOK_RUNNER: Final = re.compile(
    r"(?:\S*(?:python[\d.]*|node) (?:-\S+ )*)?(?:\S*/|-m)?(?:pre[-_]commit|prek|lint-staged(?:\.js)?)(?: |$)"
)


class Aside(NamedTuple):
    """A version with work, which git has taken out of the tree."""

    version: Version
    work: Work | None  # That of others. None if all of it is the caller's.
    base: bytes | None  # What HEAD had then.
    taken_by: "GitCommand | None" = None


class Replaced(NamedTuple):
    before: Version
    after: Version


class GitCommand(Struct, eq=False):
    top: Agent
    outer: "GitCommand | None"  # The command whose hook runs it.
    replaced: dict[File, Replaced] = field(default_factory=dict)
    aside: dict[File, list[Aside]] = field(default_factory=dict)  # Oldest first.
    hooks: list[Agent] = field(default_factory=list)  # Those that took the work out, outermost first.
    has_autostash: bool | None = None  # None until it is asked.
    is_refused: bool = False
    has_refused_hook: bool = False
    can_be_taken_back: bool = True
    is_over: bool = False


class GitCommands:
    def __init__(self) -> None:
        self.running: dict[Agent, GitCommand] = {}  # By its top process.
        self.aside: dict[File, GitCommand] = {}
        self.refused = 0  # How many of those that run.
        self.on_due: list[Callable[[GitCommand], None]] = []
        """Each is called when a command is first refused, and when it ends."""
        self.on_aside: Callable[[File], None] = lambda _: None
        """Called when more or less of a file is aside."""

    def of(self, agent: Agent) -> GitCommand | None:
        if agent.role not in GITS or agent.ended:
            return None
        if command := self.running.get(agent):
            return command
        above = list(agent.lineage())
        own = next((place for place, one in enumerate(above) if not _is_part_of_git(one)), len(above))
        top = next(one for one in reversed(above[:own]) if one.role in GITS)
        if top not in self.running:
            self.running[top] = GitCommand(top, self._around(above[own:]))
        return self.running[top]

    def refuse(self, agent: Agent) -> GitCommand | None:
        """Once one change of a command is refused, so is the rest."""
        command = self.of(agent)
        if command and not command.is_refused:
            command.is_refused = True
            self.refused += 1
            if command.outer:
                command.outer.has_refused_hook = True
            self._tell(command)
        return command

    def end(self, agent: Agent) -> None:
        """A hook that outlives its git may yet bring the work back, so it keeps that until it ends too."""
        if command := self.running.pop(agent, None):
            command.is_over = True
            self.refused -= command.is_refused
            if command.aside and (hook := next((one for one in command.hooks if not one.ended), None)):
                heir = self.running.setdefault(hook, GitCommand(hook, None))
                heir.hooks, heir.has_refused_hook = command.hooks, command.has_refused_hook
                for file in list(command.aside):
                    self._hand_over(file, heir)
            self._tell(command)

    def changed(self, agent: Agent, file: File, previous: Version) -> None:
        """`agent` has made the file's present version. What another did between two of git's changes stays."""
        if command := self.of(agent):
            earlier = command.replaced.get(file)
            goes_on = earlier is not None and earlier.after.digest == previous.digest
            command.replaced[file] = Replaced(earlier.before if earlier and goes_on else previous, file.version)
        if (holder := self.aside.get(file)) and file.version.digest != previous.digest:
            left = [one for one in holder.aside[file] if one.version.digest != file.version.digest]
            if not left:
                self.release(file)
            elif len(left) < len(holder.aside[file]):
                holder.aside[file] = left
                self.on_aside(file)

    def put_aside(self, command: GitCommand, file: File, aside: Aside) -> None:
        callers = list(command.top.lineage())
        if command.outer and command.outer.is_over:
            command.outer = self._around(callers[1:]) or command
        if file not in self.aside or self.aside[file].is_over:
            self._hand_over(file, command.outer or command)
        holder = self.aside[file]
        if holder.top in callers:
            holder.hooks = callers[: callers.index(holder.top)][::-1]
        taken = holder.aside[file]
        is_known = any(one.version.digest == aside.version.digest and one.base == aside.base for one in taken)
        # What stands in for work that is aside, such as the staged text, is not to come back.
        stands_in = any(author.runs_under(holder.top) for author in aside.version.authors[-1:])
        if not taken or (aside.work and not is_known and not stands_in):
            taken.append(aside._replace(taken_by=command))
            self.on_aside(file)

    def release(self, file: File) -> None:
        if holder := self.aside.pop(file, None):
            del holder.aside[file]
        self.on_aside(file)

    def needs(self, file: File) -> bool:
        """Must it stay in memory?"""
        return file in self.aside or any(file in command.replaced for command in self.running.values())

    def is_putting_back(self, agent: Agent, file: File | None) -> bool:
        holder = self.aside.get(file) if file else None
        return holder is not None and holder.is_over and holder.top is agent

    def holder_against(self, agent: Agent, file: File) -> Agent | None:
        """The git that has put the file's work aside, unless `agent` is part of it."""
        holder = self.aside.get(file)
        return holder.top if holder and not (agent.forced or agent.runs_under(holder.top)) else None

    def _around(self, callers: list[Agent]) -> GitCommand | None:
        """The command whose hook these processes are part of. The nearest comes first."""
        if command := next(filter(None, map(self.of, callers)), None):
            return command
        runner = next(
            (one for one in reversed(callers) if one in self.running or _HOOK_RUNNER.match(one.command)), None
        )
        return self.running.setdefault(runner, GitCommand(runner, None)) if runner else None

    def _hand_over(self, file: File, heir: GitCommand) -> None:
        holder = self.aside.get(file)
        heir.aside[file] = holder.aside.pop(file) if holder else []
        self.aside[file] = heir

    def _tell(self, command: GitCommand) -> None:
        for listener in self.on_due:
            listener(command)


def _is_part_of_git(agent: Agent) -> bool:
    return agent.role in GITS or (agent.role is Role.SHELL and "/git-core/git-" in agent.command)
