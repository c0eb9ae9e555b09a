"""Agents: the processes and names that hold views, as a tree."""

import itertools
from collections.abc import Iterator
from enum import StrEnum
from typing import Final, NamedTuple

from msgspec import Struct, field

from coordinator import tuning
from coordinator.rules.addresses import Address
from coordinator.rules.model import DAWN, File, Known, Moment, Refusal, Spec, Version, View

FOREIGN: Final = "foreign"
BY_PERSON, BY_GIT, OUTPUT, ELSEWHERE = "+person", "+git", "+output", "+elsewhere"
"""Marks that follow the keys of an author's lineage in the journal."""
_NOT_YET: Final = Moment(1 << 62, 0)


class Role(StrEnum):
    PROGRAM = "program"
    SHELL = "shell"
    PROMPT = "prompt"  # A shell that takes one command after another from its input.
    GIT = "git"
    GIT_PATCH = "git patch"  # git, while it prints or applies a patch.
    INIT = "init"
    NAME = "name"
    CONVERSATION = "conversation"  # The main agent or a sub-agent inside a process: see `conversations`.


SHELLS: Final = frozenset({Role.SHELL, Role.PROMPT})
GITS: Final = frozenset({Role.GIT, Role.GIT_PATCH})


class Burst(Struct, eq=False):
    """An agent's reads since its last pause."""

    at: float
    last: File
    known_before: dict[File, Known | None] | None  # None once it has proved to be a search.


class Read(NamedTuple):
    tick: int  # The time in microseconds, raised where that is needed to make it later than every earlier one.
    path: bytes
    number: int
    digest: bytes  # Empty where the number alone is known.
    journaled: bool
    is_derived: bool = False

    @property
    def message(self) -> Address | None:
        return Address.of(self.path)


class Trail(Struct, eq=False):
    """An agent's reads in order, for provenance. `state.trails` keeps it, and no verdict rests on it."""

    id: int  # The tick at which it began.
    own: int = 0  # Its listed reads since the mount began.
    total: int = 0  # With its descendants'.
    wide: int = 0  # With those of the named agents that they launched, too.
    ended: int | None = None
    unlisted: tuple[int, int] | None = None  # The ticks of the first and the last read that were only counted.
    lost: bool = False  # A crash may have taken some.
    burst: int = 0
    read_at: float = 0.0
    latest: dict[File, tuple[Version, Read]] = field(default_factory=dict)
    is_whole: bool = True  # `latest` has every file that it has read.
    last: tuple[Read, int] | None = None  # Its last own read, and `wide` after that.
    unsaved: list[Read] = field(default_factory=list)


class Agent(Struct, eq=False):
    key: str  # Never reused: "PID:TICK" for a process, "@NAME" for a name, "PID:TICK@NAME" for one inside a process.
    role: Role
    label: str
    started: Moment = DAWN
    name: str | None = None
    command: str = ""
    forced: bool = False
    reason: str | None = None
    parent: "Agent | None" = None  # Whose views it uses, and who inherits its own.
    launcher: "Agent | None" = None  # At the top of a tree: the process that started it.
    outer_names: frozenset[str] = frozenset()  # Those that it was started under, however far up.
    ended: bool = False
    files_read: int = 0
    wrote_at: float = 0.0
    forgot_since: float | None = None  # When it got the oldest of the views that it had too many to keep.
    views: dict[File, View] = field(default_factory=dict)
    refusals: dict[File, Refusal] = field(default_factory=dict)
    burst: Burst | None = None
    spec: Spec | None = None
    trail: Trail | None = None
    host: "Agent | None" = None  # Of a tool server: the program that it works for.
    is_person: bool = False  # The user's interactive shell outside any agent, or an editor or a file tool typed there.
    has_unknown_tools: bool = False  # Its hooks cannot tell what it reads, so it has no conversations.
    was_put_off: bool = False  # Of a conversation: its last edit was denied, to tell it of changes first.
    is_editor: bool = False  # A terminal editor.
    is_top: bool = False  # A program at the top of a piece of work, or a known agent. Any other process is a command.
    product: str | None = None  # The known agent that it is. Its commands have none.
    shows: bool = False  # It prints whole what it reads, to whoever ran it: a plain `cat`, a pager.
    only_replaces: bool = False  # It opens a file only to replace it, as `rsync` does.
    feeds: frozenset[str] = frozenset()  # The keys of the later commands of its pipeline.
    wide_reads: tuple[float, float] | None = None  # The times of the first and the last by its commands.

    def note_wide_read(self, first: float, last: float) -> None:
        known = self.wide_reads or (first, last)
        self.wide_reads = min(known[0], first), max(known[1], last)

    def heir(self) -> "Agent | None":
        """Itself while it runs, then whoever has inherited its views and its authorship."""
        agent: Agent | None = self
        while agent and agent.ended:
            agent = agent.parent
        return agent

    def lineage(self) -> Iterator["Agent"]:
        """Itself and its ancestors, nearest first, as far as they still run."""
        agent: Agent | None = self
        while agent:
            if not agent.ended:
                yield agent
            agent = agent.parent

    def descends_from(self, other: "Agent") -> bool:
        """True for itself too."""
        return self is other or other in self.lineage()

    def runs_under(self, other: "Agent") -> bool:
        """Like `descends_from`, but across the start of a named tree as well."""
        agent: Agent | None = self
        while agent and agent is not other:
            agent = agent.launcher or agent.parent
        return agent is other

    def is_job_beside(self, command: "Agent") -> bool:
        """Is this part of an earlier job of the shell that runs `command`, or of the program around that shell?

        A program at the top of a piece of work is no mere job: it may be an agent.
        """
        launchers = list(itertools.islice(command.lineage(), 1, 3))
        if len(launchers) == 2 and (launchers[0].role is not Role.SHELL or launchers[1].role in SHELLS):
            launchers.pop()
        job = None
        for one in self.lineage():
            if one in launchers:
                is_same_work = one.role in SHELLS or self.label == command.label
                return job is not None and is_same_work and job.started < command.command_start(one)
            if one.is_top or one.role in (Role.PROMPT, Role.CONVERSATION):
                break
            job = one
        return False

    def command_start(self, below: "Agent") -> Moment:
        """When the command began that this process is part of, counting no further up than `below`'s child."""
        start = _NOT_YET if self.role is Role.CONVERSATION else self.started
        if self.role is not Role.PROMPT:
            for agent in self.lineage():
                if agent is below or agent.role in (Role.PROMPT, Role.CONVERSATION):
                    break
                start = agent.started
        return start

    def is_scan(self) -> bool:
        return self.role is Role.GIT or (self.files_read > tuning.SCAN_FILES and self.role is not Role.GIT_PATCH)


class Agents:
    """Those that run, by key."""

    def __init__(self) -> None:
        self.running: dict[str, Agent] = {}
        self.resumable: dict[str, Agent] = {}  # Conversations whose process has ended, the latest at the end.
        self.foreign = self.named(FOREIGN)

    def knows(self, key: str) -> bool:
        return key in self.running or key in self.resumable

    def name_in(self, label: str) -> str | None:
        """A named agent's sub-agents are labelled "NAME/...", and a name may hold a slash itself."""
        while label and f"@{label}" not in self.running:
            label = label.rpartition("/")[0]
        return label or None

    def named(self, name: str) -> Agent:
        key = f"@{name}"
        if key not in self.running:
            self.running[key] = Agent(key, Role.NAME, name, name=name)
        return self.running[key]

    def start(self, agent: Agent, parent: Agent | None, starts_tree: bool = False) -> Agent:
        """Places a new process under its parent, under its name if that is new, or at the top of a tree."""
        if parent:
            agent.name = agent.name or parent.name
            agent.forced = agent.forced or parent.forced
            agent.reason = agent.reason or parent.reason
            agent.spec = agent.spec or parent.spec
            agent.outer_names = agent.outer_names | parent.outer_names if agent.outer_names else parent.outer_names
            if parent.name not in (None, agent.name):
                agent.outer_names |= {str(parent.name)}
        if agent.name:
            agent.label = agent.name
        if agent.name and (parent is None or agent.name != parent.name):
            agent.parent, agent.launcher = self.named(agent.name), parent
        elif parent and parent.role is not Role.INIT:
            if starts_tree and not agent.name:
                agent.launcher = parent
            else:
                agent.parent = parent
        self.running[agent.key] = agent
        return agent

    def end(self, agent: Agent) -> None:
        """Keeps few ended ancestors in a row, or a script that starts its own successor would grow a chain for ever."""
        agent.ended, agent.burst = True, None
        if self.running.get(agent.key) is agent:
            del self.running[agent.key]
        chain = [agent]
        while (parent := chain[-1].parent) and parent.ended:
            chain.append(parent)
        if len(chain) > tuning.ENDED_ANCESTORS:
            chain[tuning.ENDED_ANCESTORS - 2].parent = chain[-1]

    def forget_idle_names(self, since: float) -> None:
        """A name with no process, no view and no write since then is as good as a new one."""
        in_use = {FOREIGN} | {agent.name for agent in self.running.values() if agent.role is not Role.NAME}
        for agent in list(self.running.values()):
            if agent.role is Role.NAME and agent.name not in in_use and not agent.views and agent.wrote_at < since:
                del self.running[agent.key]

    def author(self, keys: list[str]) -> Agent:
        """The agent with that stored lineage, or a stand-in for it that has ended."""
        heir = self.first_running(keys)
        if heir and heir.key == keys[0]:
            return heir
        role, label = Role.GIT if BY_GIT in keys else Role.PROGRAM, heir.label if heir else ""
        return Agent(keys[0] if keys else "", role, label, parent=heir, ended=True, is_person=BY_PERSON in keys)

    def first_running(self, keys: list[str]) -> Agent | None:
        """Finds the heir of an agent from the stored keys of its lineage. A conversation may yet be resumed."""
        for key in keys:
            if agent := self.running.get(key) or self.resumable.get(key):
                return agent
            if key.startswith("@"):
                return self.named(key[1:])
        return None
