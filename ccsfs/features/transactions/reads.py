"""What a transaction or a snapshot has read, as inputs."""

import time

from ccsfs.base import retry
from ccsfs.base.pacing import Pacer
from ccsfs.features.guard import Guard
from ccsfs.features.transactions.cut import Cut
from ccsfs.features.transactions.numbers import number_of
from ccsfs.features.transactions.registry import Transaction
from ccsfs.features.transactions.source import Lost, SnapshotEntry
from ccsfs.workspace.backing import stamp
from coordinator.rules.agents import Agent, Role
from coordinator.rules.model import ABSENT, FileClass
from coordinator.rules.transactions import Use
from coordinator.state import trails


async def as_inputs(guard: Guard, transaction: Transaction) -> bytes | None:
    """Its read set and the messages that it takes. With neither, None: its agent's reads count."""
    coordinator, agent, pacer = guard.coordinator, transaction.agent, Pacer()
    # Like a command that the agent has run, so that its later writes are made from these reads too.
    reader = Agent(f"{agent.key}/{transaction.id}", Role.SHELL, agent.label, parent=agent, ended=True)
    now = time.time()
    for path, edit in transaction.extra.items():
        if edit.content.digest == ABSENT:
            file = coordinator.files.get(path)
            coordinator.trails.read(reader, file, file.version, now)
    for premise, then in list(transaction.overlay.premises.items()):
        if then and premise.use is Use.READ:
            await _note(guard, reader, transaction.cut, then, now)
            if reader.trail and reader.trail.unlisted:
                break
        await pacer.yield_if_due()
    coordinator.trails.end(reader)
    return coordinator.trails.inputs(reader, scope=trails.Scope.TRANSACTION) if reader.trail else None


def in_snapshot(guard: Guard, cut: Cut, then: SnapshotEntry, thread: int) -> None:
    """A process opens a file there."""
    if (agent := guard.processes.agent(thread)) and agent.role is not Role.GIT:
        retry.after_success(lambda: _note(guard, agent, cut, then, time.time()))


async def _note(guard: Guard, agent: Agent, cut: Cut, then: SnapshotEntry, now: float) -> None:
    try:
        number = await number_of(guard, cut, then)
    except (Lost, OSError):
        return guard.coordinator.trails.lose(agent)
    file = guard.coordinator.files.peek(then.path)
    if file and (file.version.number == number or file.stamp == stamp(then.status)):
        guard.coordinator.trails.read(agent, file, file.version, now)
    elif number:
        guard.coordinator.trails.read_past(agent, then.path, number, now)
    elif file and file.kind is not FileClass.UNTOUCHED and not file.version.product:
        guard.coordinator.trails.lose(agent)
    return None
