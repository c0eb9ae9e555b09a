"""The paper's workload on the real coordinator. An agent takes its inbox before each action, as hooks make it do."""

from dataclasses import dataclass
from typing import Final

from ccsfs.simulator.daemon import Daemon
from ccsfs.simulator.oracle import demand
from ccsfs.simulator.runs import scratch
from ccsfs.simulator.workload import AGENTS, FILE_TOKENS, FILES, NOTICE_TOKENS, Action, Schedule
from coordinator.rules.strategies import Policy, Strategy
from coordinator.state.notices import Event

DIFF_TOKENS: Final = 400
"""A tenth of the file, which is about what real edits come to (docs/notices.md)."""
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
    with scratch() as folder:
        daemon = Daemon(folder, {path.encode(): Policy(strategy) for path in _PATHS})
        try:
            daemon.disk.update(dict.fromkeys(_PATHS, "."))
            tally = Tally()
            agents = [_Agent(daemon, str(agent), tally, diff_tokens) for agent in range(AGENTS)]
            for actions in steps:
                daemon.wait(STEP_SECONDS)
                for action in actions:
                    agents[action.agent].act(action)
            return tally
        finally:
            daemon.close()


class _Agent:
    """It goes by its notices alone. Each edit adds one character, so lengths tell how many a diff spans."""

    def __init__(self, daemon: Daemon, name: str, tally: Tally, diff_tokens: int) -> None:
        self._daemon, self._name, self._tally, self._diff_tokens = daemon, name, tally, diff_tokens
        daemon.spawn(name)
        self._heard = {path: daemon.file(path).version.number for path in _PATHS}
        self._in_mind: dict[str, str] = {}
        self._viewed: dict[str, str] = {}  # A diff in a notice does not move this.
        self._doubts: dict[str, Event] = {}

    def act(self, action: Action) -> None:
        daemon, tally, path = self._daemon, self._tally, _PATHS[action.file]
        self._take_inbox()
        is_reuse, doubt = path in self._in_mind, self._doubts.pop(path, None)
        tally.reuses += is_reuse
        if not is_reuse or doubt is Event.EXPIRED:
            daemon.read(self._name, path)
            self._pay(FILE_TOKENS, FILE_TOKENS)
            self._in_mind[path] = self._viewed[path] = daemon.disk[path]
            tally.rereads += is_reuse
        elif doubt or (action.writes and self._viewed[path] != self._in_mind[path]):
            daemon.reacquire(self._name, path)
            self._pay_for_diff(path, self._viewed[path])
            self._viewed[path] = daemon.disk[path]
            tally.rereads += 1
        tally.stale_hits += self._in_mind[path] != daemon.disk[path]
        if action.writes:
            text = self._in_mind[path] = self._viewed[path] = self._in_mind[path] + "."
            refusal = daemon.write(self._name, path, text)
            demand(not refusal, "NoFalseRefusal", f"an agent that heeds its notices was refused as {refusal}")

    def _take_inbox(self) -> None:
        for notice in self._daemon.take_inbox(self._name, self._heard):
            path = notice.file.path.decode()
            self._pay(NOTICE_TOKENS, NOTICE_TOKENS)
            if notice.known and notice.policy.carries_diff:
                self._pay_for_diff(path, self._in_mind[path])
            elif notice.known and self._doubts.get(path) is not Event.EXPIRED:
                self._doubts[path] = notice.event

    def _pay_for_diff(self, path: str, base: str) -> None:
        text = self._in_mind[path] = self._daemon.disk[path]
        self._pay(min(FILE_TOKENS, (len(text) - len(base)) * self._diff_tokens), FILE_TOKENS)

    def _pay(self, with_diffs: int, with_files: int) -> None:
        self._tally.with_diffs += with_diffs
        self._tally.with_files += with_files
