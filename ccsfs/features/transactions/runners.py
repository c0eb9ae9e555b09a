"""Tells the next daemon which processes run a command. That outlives its transaction, and must land nothing."""

import functools
from typing import Final

from msgspec import Struct

from ccsfs.base import retry
from ccsfs.features.transactions.registry import Transactions
from ccsfs.workspace.notes import Notes
from ccsfs.workspace.processes import Processes

_NOTE: Final = "runners"


class Runners(Struct, eq=False):
    _transactions: Transactions
    _processes: Processes
    _notes: Notes

    def note(self) -> None:
        commands = self._transactions.commands.items()
        self._notes.put(_NOTE, [(agent.started.pid, agent.key, one.id, one.is_throwaway) for agent, one in commands])

    async def resume(self) -> None:
        """Before the first request."""
        runners = []
        for pid, key, identity, is_throwaway in self._notes.get(_NOTE):
            agent = await retry.run(functools.partial(self._processes.agent, pid, waiting=False))
            if agent and agent.key == key:
                runners.append((agent, identity, is_throwaway))
        self._transactions.restore_runners(runners)
