"""Turns: what an agent and its sub-agents change from one prompt to the next. Its hooks report the prompts."""

import bisect
import math
from http import HTTPStatus
from typing import Final

import msgspec

from ccsfs.base.text import listed, printable
from ccsfs.features.history import events
from ccsfs.features.requests import Problem
from ccsfs.protocol.history import TurnRow
from coordinator.rules.model import Cause
from coordinator.store.history import ON_ANY_HOST, TURN, Filter, History, Row, is_by
from coordinator.store.interface import Batch, Store
from coordinator.text.masking import mask_command

_LAST_NUMBER: Final = "last turn"
_PROMPT_CHARACTERS: Final = 80
_MASKED_CHARACTERS: Final = 1000  # More than is kept, so that a cut hides no secret from the mask.


class Turn(msgspec.Struct, frozen=True):
    number: int  # Counted through the whole workspace.
    agent: str
    time: float
    prompt: str  # The start of its first line, without secrets.

    def row(self) -> TurnRow:
        return {"turn": self.number, "agent": self.agent, "time": self.time, "prompt": self.prompt}


_decode = msgspec.json.Decoder(Turn).decode


def begin(store: Store, agent: str, prompt: str, now: float) -> None:
    line = printable(mask_command(" ".join(prompt.strip().partition("\n")[0][:_MASKED_CHARACTERS].split())))
    line = line if len(line) <= _PROMPT_CHARACTERS else line[: _PROMPT_CHARACTERS - 1] + "…"
    number = int(store.fact(_LAST_NUMBER) or 0) + 1
    record = TURN, b"%012d" % number, msgspec.json.encode(Turn(number, agent, now, line))
    store.write(Batch(facts={_LAST_NUMBER: str(number)}, records=[record]))


class Turns:
    """Those that a snapshot of the history has."""

    def __init__(self, history: History) -> None:
        self._history = history
        self.all = [_decode(record) for record in history.records(TURN)]
        """Oldest first."""
        self._by_agent: dict[str, list[Turn]] = {}
        for turn in sorted(self.all, key=_time):
            self._by_agent.setdefault(turn.agent, []).append(turn)

    def of(self, row: Row) -> Turn | None:
        """The turn in which that entry was made."""
        return self.at(row.agent, row.time)

    def at(self, agent: str, time: float) -> Turn | None:
        own = self._by_agent.get(self._prompted(agent), [])
        index = bisect.bisect_right(own, time, key=_time)
        return own[index - 1] if index else None

    def _prompted(self, label: str) -> str:
        """The agent itself if it has turns, or else the nearest above it that has."""
        while label and label not in self._by_agent:
            label = label.rpartition("/")[0]
        return label

    def changes_in(self, turn: Turn) -> Filter:
        """Admits exactly the entries for which `of` gives that turn."""
        own = self._by_agent[turn.agent]
        end = next((math.nextafter(one.time, 0) for one in own[own.index(turn) + 1 :]), math.inf)
        others = tuple(agent for agent in self._by_agent if agent.startswith(f"{turn.agent}/"))
        return Filter(turn.agent, turn.time, end, other_agents=others)

    def numbered(self, number: int, agent: str | None) -> Turn:
        turn = next((one for one in self.all if one.number == number), None)
        if turn is None:
            raise Problem(f"the history has no turn {number}; `ccsfs log` lists them.", HTTPStatus.NOT_FOUND)
        if agent and not self._takes_part(agent, turn):
            raise Problem(f"turn {number} is {turn.agent}'s; give either the number or the agent.")
        return turn

    def last(self, agent: str, is_caller: bool) -> Turn:
        """The last that has changed a file. So an agent that is asked to undo its last turn gets the one before."""
        own = self._prompted(agent)
        turns = {one for one in self.all if (one.agent == own if is_caller else self._takes_part(agent, one))}
        if not turns:
            who = "you have" if is_caller else f"{agent.removesuffix(ON_ANY_HOST)} has"
            agents = listed(one.agent for one in reversed(self.all))
            remedy = f"give --agent NAME: {agents} had some" if agents else "they need the hooks of `ccsfs setup`"
            raise Problem(f"{who} had no turns; {remedy}.", HTTPStatus.NOT_FOUND)
        wanted = Filter(own if is_caller else agent, min(map(_time, turns)))
        for row, *_ in events.of_folder(self._history, b"", wanted):
            if row.cause not in (Cause.UNDO, Cause.DISCARD) and not row.message and (turn := self.of(row)) in turns:
                return turn
        return max(turns, key=_time)

    def _takes_part(self, agent: str, turn: Turn) -> bool:
        return is_by(turn.agent, agent) or self._prompted(agent.removesuffix(ON_ANY_HOST)) == turn.agent


def _time(turn: Turn) -> float:
    return turn.time
