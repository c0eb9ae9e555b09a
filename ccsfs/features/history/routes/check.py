"""`ccsfs replay --check`: the invariants, over the whole journal."""

from ccsfs.base import pacing
from ccsfs.features.unconverted import Request
from ccsfs.protocol.encoding import Report, as_text
from coordinator.state.invariants import Checker, Invariant, Violation
from coordinator.store.history import Row
from coordinator.store.interface import Store


async def report(request: Request) -> Report:
    store = request.guard.coordinator.store
    return await pacing.in_thread(lambda: _check(store))


def _check(store: Store) -> Report:
    checker = Checker()
    with store.history() as history:
        violation = next(filter(None, map(checker.step, history.rows(0, None))), None)
    return {
        "invariants": [invariant.value for invariant in Invariant],
        "steps": checker.steps,
        "versions": checker.versions,
        "confirmed": checker.confirmed,
        "overrides": checker.overrides,
        "violation": violation and _describe(violation),
    }


def _describe(violation: Violation) -> Report:
    return {"invariant": violation.invariant.value, **_entry(violation.row), "previous": _entry(violation.previous)}


def _entry(row: Row) -> Report:
    path = as_text(row.present_path or row.path)
    return {"step": row.commit, "path": path, "version": row.number, "agent": row.agent or None, "time": row.time}
