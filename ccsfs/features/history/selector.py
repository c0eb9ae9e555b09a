"""Turns the agent, step, turn and time of a request into a filter of the history."""

from collections.abc import Callable

from msgspec import Struct

from ccsfs.features.history.selection import filter_of
from ccsfs.features.history.turns import Turn, Turns
from ccsfs.features.history.worker import Worker, Workers
from ccsfs.features.requests import Problem
from ccsfs.protocol.history import LAST_TURN, ChangeFilter
from coordinator.rules.agents import Agent
from coordinator.rules.conversations import Conversations
from coordinator.store.history import Filter, is_by


class Selector(Struct, eq=False):
    _conversations: Conversations
    _workers: Workers
    _host: Callable[[], str | None]

    async def select(self, given: ChangeFilter, caller: Agent) -> tuple[Filter, Turn | None]:
        """The changes that a request means, and the turn if it names one."""
        wanted, number = filter_of(given, self._host()), given.get("turn")
        if number is None:
            return wanted, None
        if wanted.commit:
            raise Problem("a step and a turn were both given; choose one.")
        agent, own = wanted.agent, self._conversations.served_by(caller)

        def narrow(worker: Worker) -> tuple[Filter, Turn]:
            with worker.history() as history:
                turns = Turns(history)
                turn = turns.last(agent or own, not agent) if number == LAST_TURN else turns.numbered(number, agent)
            whole, label = turns.changes_in(turn), agent if agent and not is_by(turn.agent, agent) else turn.agent
            return whole._replace(agent=label, since=max(whole.since, wanted.since)), turn

        return await self._workers.run(narrow)
