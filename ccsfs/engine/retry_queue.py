"""Lets programs that fight over one file take turns.

If N loops read a file, change it and retry when refused, each commit costs N - 1 refusals, and the last winner tends to
win again. So for a moment after a refusal, such a loop's read waits until the one before it has saved. This only orders
the attempts: each is judged as always, and nobody else waits.
"""

import time
from collections import deque
from typing import Final

import trio
from msgspec import Struct, field

from ccsfs.base import running_time
from ccsfs.base.retry import Retry, current_call
from coordinator import tuning
from coordinator.rules import knowledge
from coordinator.rules.agents import Agent
from coordinator.rules.model import File

TURN_SECONDS: Final = 0.01
"""How long the others wait for a save that may never come."""

_OPEN_SECONDS: Final = 0.1


class _Queue(Struct):
    closes: float
    holder: Agent | None = None
    turn_ends: float = 0.0
    waiting: deque[tuple[Agent, trio.Event]] = field(default_factory=deque)

    def give_to(self, agent: Agent | None) -> None:
        self.holder, self.turn_ends = agent, running_time.now() + TURN_SECONDS

    def advance(self) -> None:
        if self.waiting:
            agent, called = self.waiting.popleft()
            self.give_to(agent)
            self.closes = running_time.now() + _OPEN_SECONDS
            called.set()
        else:
            self.give_to(None)


class RetryQueue:
    def __init__(self) -> None:
        self.open: dict[File, _Queue] = {}

    def refused(self, agent: Agent, file: File) -> None:
        self.open.setdefault(file, _Queue(0.0)).closes = running_time.now() + _OPEN_SECONDS
        self.ended(agent, file)

    def ended(self, agent: Agent, file: File) -> None:
        """`agent` has saved the file, or failed to."""
        queue = self.open.get(file)
        if queue and queue.holder is agent:
            queue.advance()

    def before_read(self, agent: Agent, file: File) -> None:
        now = running_time.now()
        for closed in [other for other, queue in self.open.items() if now > queue.closes and not queue.waiting]:
            del self.open[closed]
        queue = self.open.get(file)
        if queue is None or queue.holder is agent or not knowledge.is_looping(agent, file, time.time()):
            return
        if queue.holder and now > queue.turn_ends:
            queue.advance()
        if queue.holder is None:
            queue.give_to(agent)
        elif current_call() is None:
            raise Retry(lambda call: _wait(queue, agent, call.arrived + tuning.WAIT_SECONDS))


async def _wait(queue: _Queue, agent: Agent, limit: float) -> None:
    place = agent, trio.Event()
    queue.waiting.append(place)
    while not place[1].is_set():
        now = running_time.now()
        if now > limit:
            return queue.waiting.remove(place)
        if now > queue.turn_ends:
            queue.advance()
            continue
        with trio.move_on_after(min(limit, queue.turn_ends) - now):
            await place[1].wait()
