"""The workload of arXiv:2603.15183, and what it costs under that paper's own rules."""

import random
from typing import Final, NamedTuple

AGENTS: Final = 4
FILES: Final = 3
STEPS: Final = 40
ACTION_RATE: Final = 0.75
FILE_TOKENS: Final = 4096
NOTICE_TOKENS: Final = 12

REPORTED: Final = {0.05: 98_055, 0.10: 152_295, 0.25: 231_196, 0.50: 312_149}
"""The paper's Table 1: lazy's tokens for each rate of writes."""
REPORTED_RUNS: Final = 10


class Action(NamedTuple):
    agent: int
    file: int
    writes: bool


Schedule = list[list[Action]]
"""Each step's actions, in the order of the agents."""


def schedule(seed: int, write_rate: float) -> Schedule:
    dice = random.Random(seed)
    return [
        [
            Action(agent, dice.randrange(FILES), dice.random() < write_rate)
            for agent in range(AGENTS)
            if dice.random() < ACTION_RATE
        ]
        for _ in range(STEPS)
    ]


class Cost(NamedTuple):
    tokens: int
    stale_hits: int  # Actions on a copy that was out of date, writes among them.


def paper_lazy(steps: Schedule) -> Cost:
    """A notice goes to each who has fetched since the last write. It voids whatever copy it finds a step later."""
    tokens = stale_hits = 0
    versions = [0] * FILES
    copies: dict[tuple[int, int], int] = {}
    holders: list[set[int]] = [set() for _ in range(FILES)]
    for actions in steps:
        notices: list[tuple[int, int]] = []
        for agent, file, writes in actions:
            if (agent, file) not in copies:
                tokens += FILE_TOKENS
                copies[agent, file] = versions[file]
                holders[file].add(agent)
            stale_hits += copies[agent, file] != versions[file]
            if writes:
                notices += ((peer, file) for peer in holders[file] - {agent})
                copies[agent, file] = versions[file] = versions[file] + 1
                holders[file] = {agent}
        tokens += NOTICE_TOKENS * len(notices)
        for agent, file in notices:
            copies.pop((agent, file), None)
            holders[file].discard(agent)
    return Cost(tokens, stale_hits)


def paper_eager(steps: Schedule) -> int:
    """Each write sends the whole file to everybody else who has ever fetched it."""
    holders: list[set[int]] = [set() for _ in range(FILES)]
    pushes = 0
    for actions in steps:
        for agent, file, writes in actions:
            holders[file].add(agent)
            pushes += writes * (len(holders[file]) - 1)
    return FILE_TOKENS * (pushes + sum(map(len, holders)))


def paper_broadcast(steps: Schedule) -> int:
    """Everything goes to everyone after each step, so only the first step has misses."""
    return FILE_TOKENS * (AGENTS * FILES * STEPS + len(steps[0]))
