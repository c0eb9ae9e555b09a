"""Who was at work when somebody else switched the branch."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ccsfs.protocol.encoding import as_text
from coordinator.rules.agents import Agent, Agents


class Switch(NamedTuple):
    old: str  # The branch that the agent was on.
    new: str
    by: str
    time: float


def branch_in(head: bytes) -> str:
    """What the content of a HEAD file names."""
    return as_text(head.strip().removeprefix(b"ref: refs/heads/")) if head.startswith(b"ref: ") else "a detached HEAD"


@dataclass(eq=False)
class Branches:
    _agents: Agents
    _missed: dict[str, dict[bytes, Switch]] = field(default_factory=dict)  # By the agent's label and the git folder.
    _told: dict[str, set[Switch]] = field(default_factory=dict)

    def switched(self, git_folder: bytes, switch: Switch) -> None:
        running = self._agents.running.values()
        for label in self._missed.keys() - {agent.label for agent in running}:
            del self._missed[label]
            self._told.pop(label, None)
        for label in {agent.label for agent in running if agent.views or agent.wrote_at} | self._missed.keys():
            missed = self._missed.setdefault(label, {})
            first = missed.pop(git_folder, switch)
            if label != switch.by and first.old != switch.new:
                missed[git_folder] = switch._replace(old=first.old)

    def take(self, agent: Agent, git_folder: bytes) -> Switch | None:
        """The switch that the agent's next commit must be stopped for."""
        return self._missed.get(agent.label, {}).pop(git_folder, None)

    def news(self, agent: Agent) -> dict[bytes, Switch]:
        """Those that it has had no notice of."""
        told = self._told.get(agent.label, ())
        return {folder: one for folder, one in self._missed.get(agent.label, {}).items() if one not in told}

    def hand_over(self, agent: Agent, switches: list[Switch]) -> None:
        missed = self._missed.get(agent.label, {}).values()
        self._told[agent.label] = {*self._told.get(agent.label, ()), *switches}.intersection(missed)
