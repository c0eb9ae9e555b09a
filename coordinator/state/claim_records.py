"""Claims, gates and the epoch, in the store."""

from collections.abc import Callable
from typing import Final

import msgspec

from coordinator.rules.claim import RECORD_KIND, Claim
from coordinator.rules.claims import Claims
from coordinator.state.coordinator import Coordinator
from coordinator.store import records
from coordinator.store.interface import Batch, Store

_EPOCH: Final = "claim epoch"


def save(table: Claims, coordinator: Coordinator, write: Callable[[Batch], object]) -> None:
    """With the holders, so that the next mount follows those that still run."""
    batch = Batch(facts={_EPOCH: str(table.epoch)})
    for epoch, claim in table.unsaved.items():
        batch.records.append((RECORD_KIND, b"%d" % epoch, msgspec.json.encode(claim) if claim else None))
        holder = coordinator.agents.running.get(claim.holder.keys[0]) if claim else None
        for agent in holder.lineage() if holder else ():
            batch.agents[agent.key] = records.encode_agent(agent)
    write(batch)
    coordinator.saved_views.saved(batch, [])
    table.unsaved.clear()


def load(store: Store) -> Claims:
    stored = [msgspec.json.decode(record, type=Claim) for _, record in store.records(RECORD_KIND)]
    return Claims(stored, int(store.fact(_EPOCH) or 0))
