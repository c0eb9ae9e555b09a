"""The paper's workload on the real coordinator. An agent takes its inbox before each action, as hooks make it do."""

from contextlib import closing
from dataclasses import dataclass
from typing import Final

from ccsfs.simulator.oracle import require
from ccsfs.simulator.runs import scratch
from ccsfs.simulator.shared_workspace import SharedWorkspace
from ccsfs.simulator.workload import AGENTS, FILE_TOKENS, FILES, NOTICE_TOKENS, Action, Schedule
from coordinator.rules.strategies import Policy, Strategy
from coordinator.state.notices import Event

DIFF_TOKENS: Final = 400
"""A tenth of the file, which is about what real edits come to (docs/internals/measurements.md)."""
STEP_SECONDS: Final = 10.0

_PATHS: Final = [f"{file}.md" for file in range(FILES)]


@dataclass(slots=True)
class Tally:
    with_diffs: int = 0
    with_files: int = 0  # The same run, with the whole file in the place of each diff.
    stale_hits: int = 0
    reuses: int = 0  # Actions on a file that the agent has had before.
    rereads: int = 0  # Those of them for which it fetched the file or a diff.


def cost(steps: Schedule, strategy: Strategy, diff_tokens: int) -> Tally:
    policies, tally = {path.encode(): Policy(strategy) for path in _PATHS}, Tally()
    with scratch() as folder, closing(SharedWorkspace(folder, policies)) as workspace:
        workspace.disk.update(dict.fromkeys(_PATHS, "."))
        agents = [_Agent(workspace, str(agent), tally, diff_tokens) for agent in range(AGENTS)]
        for actions in steps:
            workspace.wait(STEP_SECONDS)
            for action in actions:
                agents[action.agent].act(action)
    return tally


class _Agent:
    """It goes by its notices alone. Each edit adds one character, so lengths tell how many a diff spans."""

    def __init__(self, workspace: SharedWorkspace, name: str, tally: Tally, diff_tokens: int) -> None:
        self._workspace, self._name, self._tally, self._diff_tokens = workspace, name, tally, diff_tokens
        workspace.spawn(name)
        self._last_numbers = {path: workspace.file(path).version.number for path in _PATHS}
        self._known: dict[str, str] = {}
        self._viewed: dict[str, str] = {}  # A diff in a notice does not move this.
        self._outdated: dict[str, Event] = {}

    def act(self, action: Action) -> None:
        workspace, tally, path = self._workspace, self._tally, _PATHS[action.file]
        self._take_inbox()
        is_reuse, outdated = path in self._known, self._outdated.pop(path, None)
        tally.reuses += is_reuse
        if not is_reuse or outdated is Event.EXPIRED:
            workspace.read(self._name, path)
            self._pay(FILE_TOKENS, FILE_TOKENS)
            self._known[path] = self._viewed[path] = workspace.disk[path]
            tally.rereads += is_reuse
        elif outdated or (action.writes and self._viewed[path] != self._known[path]):
            workspace.reacquire(self._name, path)
            self._pay_for_diff(path, self._viewed[path])
            self._viewed[path] = workspace.disk[path]
            tally.rereads += 1
        tally.stale_hits += self._known[path] != workspace.disk[path]
        if action.writes:
            text = self._known[path] = self._viewed[path] = self._known[path] + "."
            refusal = workspace.write(self._name, path, text)
            require(not refusal, "NoFalseRefusal", f"an agent that heeds its notices was refused as {refusal}")

    def _take_inbox(self) -> None:
        for notice in self._workspace.take_inbox(self._name, self._last_numbers):
            path = notice.file.path.decode()
            self._pay(NOTICE_TOKENS, NOTICE_TOKENS)
            if notice.known and notice.policy.carries_diff:
                self._pay_for_diff(path, self._known[path])
            elif notice.known and self._outdated.get(path) is not Event.EXPIRED:
                self._outdated[path] = notice.event

    def _pay_for_diff(self, path: str, base: str) -> None:
        text = self._known[path] = self._workspace.disk[path]
        self._pay(min(FILE_TOKENS, (len(text) - len(base)) * self._diff_tokens), FILE_TOKENS)

    def _pay(self, with_diffs: int, with_files: int) -> None:
        self._tally.with_diffs += with_diffs
        self._tally.with_files += with_files
