"""Who was at work when somebody else switched the branch."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec import Struct, field

from coordinator.rules.agents import Agent, Agents


class Switch(NamedTuple):
    old: str  # The branch that the agent was on.
    new: str
    by: str
    time: float


Missed = dict[str, dict[bytes, Switch]]
"""By the agent's label and the git folder."""


class Branches(Struct, eq=False):
    _agents: Agents
    on_switch: Callable[[], None] = lambda: None
    _unwarned: Missed = field(default_factory=dict)  # Since the agent's last commit.
    _untold: Missed = field(default_factory=dict)  # Since its last notice.

    def switched(self, git: Agent, git_folder: bytes, switch: Switch) -> None:
        """To choose the branch that is checked out already is no switch, but its caller then knows where it is."""
        running = self._agents.running.values()
        labels = {agent.label for agent in running}
        at_work = {agent.label for agent in running if agent.views or agent.wrote_at} | self._unwarned.keys()
        callers = {git.label, *(one.label for one in git.lineage())}
        for table, aware in (self._unwarned, {git.label}), (self._untold, callers):
            for label in table.keys() - labels:
                del table[label]
            for label in aware:
                table.get(label, {}).pop(git_folder, None)
            for label in (at_work & labels) - aware if switch.old != switch.new else ():
                missed = table.setdefault(label, {})
                first = missed.pop(git_folder, switch)
                if first.old != switch.new:
                    missed[git_folder] = switch._replace(old=first.old)
        self.on_switch()

    def missed(self, agent: Agent, git_folder: bytes) -> Switch | None:
        """The switch that the agent's next commit must be stopped for."""
        return self._unwarned.get(agent.label, {}).get(git_folder)

    def warned(self, agent: Agent, git_folder: bytes) -> None:
        """That stands for its notice too."""
        for table in self._unwarned, self._untold:
            table.get(agent.label, {}).pop(git_folder, None)

    def news(self, agent: Agent) -> dict[bytes, Switch]:
        """Those that it has had no notice of, by their git folder."""
        return dict(self._untold.get(agent.label, {}))

    def hand_over(self, agent: Agent, switches: dict[bytes, Switch]) -> None:
        if switches:
            self._untold[agent.label] = dict(self.news(agent).items() - switches.items())
