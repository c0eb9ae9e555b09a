"""The git commands that run, and what each has done to the work tree.

A command is a git process with the git processes and scripts that it starts. One that a hook starts is a command of its
own. A refused command is taken back whole. A hook's command, or one with an autostash, may put others' work aside, and
what is not back at the end is put back.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from coordinator.rules.agents import GITS, Agent, Role
from coordinator.rules.model import File, Version
from coordinator.rules.ownership import Work


class Aside(NamedTuple):
    """A version with others' work, which git has taken out of the tree."""

    version: Version
    work: Work
    base: bytes | None  # What HEAD had then.


class Replaced(NamedTuple):
    before: Version
    after: Version


@dataclass(slots=True, eq=False)
class GitCommand:
    top: Agent
    outer: "GitCommand | None"  # The command whose hook runs it.
    replaced: dict[File, Replaced] = field(default_factory=dict)
    aside: dict[File, list[Aside]] = field(default_factory=dict)  # Oldest first.
    has_autostash: bool | None = None  # None until it is asked.
    is_refused: bool = False
    can_be_taken_back: bool = True


class GitCommands:
    def __init__(self) -> None:
        self.running: dict[Agent, GitCommand] = {}  # By its top process.
        self.aside: dict[File, GitCommand] = {}
        self.refused = 0  # How many of those that run.
        self.on_due: list[Callable[[GitCommand], None]] = []
        """Each is called when a command is first refused, and when it ends."""

    def of(self, agent: Agent) -> GitCommand | None:
        if agent.role not in GITS or agent.ended:
            return None
        if command := self.running.get(agent):
            return command
        above = list(agent.lineage())
        own = next((place for place, one in enumerate(above) if not _is_part_of_git(one)), len(above))
        top = next(one for one in reversed(above[:own]) if one.role in GITS)
        if top not in self.running:
            self.running[top] = GitCommand(top, next(filter(None, map(self.of, above[own:])), None))
        return self.running[top]

    def refuse(self, agent: Agent) -> GitCommand | None:
        """Once one change of a command is refused, so is the rest."""
        command = self.of(agent)
        if command and not command.is_refused:
            command.is_refused = True
            self.refused += 1
            self._tell(command)
        return command

    def end(self, agent: Agent) -> None:
        if command := self.running.pop(agent, None):
            self.refused -= command.is_refused
            self._tell(command)

    def changed(self, agent: Agent, file: File, previous: Version) -> None:
        """`agent` has made the file's present version. What another did between two of git's changes stays."""
        if (command := self.of(agent)) and not command.is_refused:
            earlier = command.replaced.get(file)
            goes_on = earlier is not None and earlier.after.digest == previous.digest
            command.replaced[file] = Replaced(earlier.before if earlier and goes_on else previous, file.version)
        if (holder := self.aside.get(file)) and file.version.digest != previous.digest:
            holder.aside[file] = [one for one in holder.aside[file] if one.version.digest != file.version.digest]
            if not holder.aside[file]:
                self.release(file)

    def put_aside(self, command: GitCommand, file: File, aside: Aside) -> None:
        holder = self.aside.setdefault(file, command.outer or command)
        taken = holder.aside.setdefault(file, [])
        if not (taken and taken[-1].version is aside.version):
            taken.append(aside)

    def release(self, file: File) -> None:
        if holder := self.aside.pop(file, None):
            del holder.aside[file]

    def holder_against(self, agent: Agent, file: File) -> Agent | None:
        """The git that has put the file's work aside, unless `agent` is part of it."""
        holder = self.aside.get(file)
        return holder.top if holder and not (agent.forced or agent.runs_under(holder.top)) else None

    def _tell(self, command: GitCommand) -> None:
        for listener in self.on_due:
            listener(command)


def _is_part_of_git(agent: Agent) -> bool:
    return agent.role in GITS or (agent.role is Role.SHELL and "/git-core/git-" in agent.command)
