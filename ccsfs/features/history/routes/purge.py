"""The report behind `ccsfs purge`, and the purge itself."""

import contextlib
import os
import time
from http import HTTPStatus

from ccsfs.base import pacing, retry
from ccsfs.features.guard import Guard
from ccsfs.features.requests import Problem, within
from ccsfs.features.unconverted import Request
from ccsfs.protocol.encoding import Report, as_text
from coordinator.rules.model import Act, File, Reason
from coordinator.state import retention
from coordinator.store import checkpoints
from coordinator.store.sqlite import purging
from coordinator.store.sqlite.database import SqliteStore
from coordinator.store.sqlite.purging import Purge


async def preview(request: Request) -> Report:
    scope, store = _subject(request)
    needs = retention.needs_in_memory(request.guard.coordinator)

    def survey() -> Purge:
        with store.reading() as db:
            found = purging.plan(db, scope, needs)
        return found._replace(drafts=found.drafts + len(_set_aside(request.guard, scope, found)))

    return _report(request.guard, scope, await pacing.in_thread(survey), dry_run=True)


async def carry_out(request: Request) -> Report:
    scope, store = _subject(request)
    guard = request.guard
    if breach := await retry.run(lambda: guard.scopes.objection_to_tree(request.caller, scope)):
        file = File(scope or b".")
        raise guard.refusals.refuse(
            request.caller, file, Act.REMOVE, Reason.OUT_OF_SCOPE, detail=breach[1], is_rehearsal=True
        )
    if guard.hosts:
        await guard.hosts.upkeep.purge_elsewhere(scope)
    found, scrubbed = await purge_here(guard, store, scope)
    if not scrubbed:
        message = "another program is reading the workspace's state, so traces remain; end it and purge again."
        raise Problem(message, HTTPStatus.SERVICE_UNAVAILABLE)
    return _report(guard, scope, found, dry_run=False)


async def purge_here(guard: Guard, store: SqliteStore, scope: bytes) -> tuple[Purge, bool]:
    async with guard.space.upkeep:
        with contextlib.suppress(OSError):  # A file's history can go even if the file is out of reach now.
            await retry.run(lambda: guard.inspector.inspect(scope) if scope else None)
        _bring_store_up_to_date(guard, scope)
        guard.transactions.purge(scope)
        for name, _ in checkpoints.summaries(store):
            guard.transactions.on_drop(name)  # With its view go the pages that the kernel has of it.
        found, scrubbed = retention.purge(guard.coordinator, store, scope)
        for place in (places := _set_aside(guard, scope, found)):
            os.unlink(place)
        return found._replace(drafts=found.drafts + len(places)), scrubbed


def _set_aside(guard: Guard, scope: bytes, found: Purge) -> set[bytes]:
    return {place for path in (scope, *found.names) for place in guard.drafts.within(path)}


def _subject(request: Request) -> tuple[bytes, SqliteStore]:
    if not request.from_owner:
        raise Problem("only the mount's owner can purge; ask them to.", HTTPStatus.FORBIDDEN)
    if not request.text("path"):
        raise Problem("the path is empty; write . for the whole workspace.")
    store = request.guard.coordinator.store
    assert isinstance(store, SqliteStore)
    return request.path(of_messages=True), store


def _bring_store_up_to_date(guard: Guard, scope: bytes) -> None:
    """What is still on its way would arrive after the purge. This also drops the commands that have ended."""
    for settle in {settle for file, settle in guard.inspector.unsettled.items() if within(file.path, scope)}:
        settle()
    guard.processes.reap()
    guard.coordinator.trails.save()
    guard.coordinator.saved_views.save_some(time.time(), 0)
    while guard.coordinator.views.unsaved:
        guard.coordinator.saved_views.save_some(time.time(), 0)


def _report(guard: Guard, scope: bytes, found: Purge, dry_run: bool) -> Report:
    try:
        exists = not scope or guard.backing.probe(scope) is not None
    except OSError:
        exists = True
    return {
        "path": as_text(scope) or ".",
        "dry_run": dry_run,
        "versions": found.versions,
        "drafts": found.drafts,
        "contents": len(found.digests.intersection(found.contents.doomed)),
        "other_names": [as_text(name) for name in found.names],
        "shared_with": [as_text(path) for path in found.shared_with],
        "exists": exists,
        **({"in_database": True} if guard.hosts else {}),
    }
