"""Removes what has expired or is purged, from the store and from memory. `store.sqlite.retention` has the rules."""

import functools
import itertools
from collections.abc import Collection, Iterator

from coordinator.rules.model import File
from coordinator.state.coordinator import Coordinator
from coordinator.store.interface import Limits
from coordinator.store.sqlite import purging, removal, retention, space
from coordinator.store.sqlite.database import SqliteStore
from coordinator.store.sqlite.jobs import Job, in_slices, in_thread

_FILES_PER_STEP = 500


def needs_in_memory(coordinator: Coordinator) -> list[tuple[bytes, bytes]]:
    """Each digest that is pinned in memory, with the path that needs it."""
    return [(file.path, digest) for file in coordinator.files for digest in _pinned_by(file)]


def _pinned_by(file: File) -> Iterator[bytes]:
    """The version itself is among them, because commits trust its `kept`."""
    yield file.version.digest
    for view in file.views.values():
        yield from view.digests()


def prune(
    coordinator: Coordinator, store: SqliteStore, limits: Limits, now: float, unguarded: Collection[int] = ()
) -> Job[float]:
    """Removes all that has expired. Returns when to look again, if nothing happens meanwhile."""
    store.mentioned = mentioned = set[bytes | None]()
    try:
        pinned, files = set[bytes](), iter(list(coordinator.files))
        pinned.update(agent.spec.digest for agent in coordinator.agents.running.values() if agent.spec)
        while some := list(itertools.islice(files, _FILES_PER_STEP)):
            pinned.update(digest for file in some for digest in _pinned_by(file))
            yield None
        expired = yield from in_thread(store, lambda db: retention.plan(db, limits, now, pinned, unguarded))
        yield from retention.drop_rows(store, expired, coordinator.files.peek)
        while coordinator.refusals and coordinator.refusals[0].time < now - limits.keep_seconds:
            coordinator.refusals.popleft()
        for digest in (yield from removal.carry_out(store, expired.contents, mentioned)):
            if digest not in mentioned:
                coordinator.contents.forget(digest)
        yield from in_slices(store, expired.marks, retention.drop_marks)
    finally:
        store.mentioned = None
    return expired.next_expiry


def purge(coordinator: Coordinator, store: SqliteStore, scope: bytes) -> Job[tuple[purging.Purge, bool]]:
    """Its slow work writes too, so no other job may run. Also returns whether the last traces are gone."""
    needs, present = needs_in_memory(coordinator), {file.version.digest for file in coordinator.files}
    planned: list[purging.Purge] = []

    def remove() -> None:
        with store.writing():  # No commit comes between the plan and the removal.
            with store.reading() as db:
                planned.append(found := purging.plan(db, scope, needs))
            purging.carry_out(store, scope, found, present & found.digests)

    try:
        yield remove
    finally:
        for found in planned:
            _forget(coordinator, scope, found)
    return planned[0], (yield functools.partial(space.scrub, store))


def _forget(coordinator: Coordinator, scope: bytes, found: purging.Purge) -> None:
    for file in coordinator.files:
        if file.version.digest in found.digests:
            file.version.kept = False
    for digest in found.digests:
        coordinator.contents.forget(digest)
    for agent in coordinator.agents.running.values():
        if agent.spec and (not scope or agent.spec.digest in found.digests):
            agent.spec.data = None
    gone = set(found.refusals)
    for refusal in [refusal for refusal in coordinator.refusals if refusal.id in gone]:
        coordinator.refusals.remove(refusal)
    for agent in {*coordinator.agents.running.values(), *(refusal.agent for refusal in coordinator.refusals)}:
        agent.command = found.masked(agent.command)
