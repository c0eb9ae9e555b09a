"""`ccsfs purge`: removes a path's contents from the history, the trash, the drafts and the open cuts."""

import contextlib
import os
import time
from collections.abc import Awaitable, Callable
from http import HTTPStatus

import trio
from msgspec import Struct

from ccsfs.base import pacing, retry
from ccsfs.engine.drafts import DraftKeeper
from ccsfs.engine.refusals import Refusals
from ccsfs.engine.scopes import Scopes
from ccsfs.features.arguments import check_for
from ccsfs.features.requests import Problem, Request, Route
from ccsfs.features.transactions.registry import Transactions
from ccsfs.protocol.encoding import as_bytes, as_text
from ccsfs.protocol.fields import PathOrMessage
from ccsfs.protocol.history import PurgePath, PurgeReply
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.barrier import Barrier
from ccsfs.workspace.disk_space import DiskSpace
from ccsfs.workspace.foreign_edits import Inspector
from ccsfs.workspace.processes import Processes
from ccsfs.workspace.trash import Trash
from coordinator.rules.model import Act, File, Reason
from coordinator.state import retention
from coordinator.state.coordinator import Coordinator
from coordinator.state.saved_views import FILES_PER_BATCH
from coordinator.store import checkpoints
from coordinator.store.sqlite import purging
from coordinator.store.sqlite.database import SqliteStore
from coordinator.store.sqlite.purging import Purge


class Purger(Struct, eq=False):
    _store: SqliteStore
    _coordinator: Coordinator
    _backing: Backing
    _space: DiskSpace
    _processes: Processes
    _inspector: Inspector
    _scopes: Scopes
    _refusals: Refusals
    _drafts: DraftKeeper
    _transactions: Transactions
    _trash: Trash
    _barrier: Barrier
    elsewhere: Callable[[bytes], Awaitable[None]] | None = None  # Purges the database and the other hosts.

    @Route("GET", "/purge")
    async def preview(self, request: Request[PurgePath]) -> PurgeReply:
        scope = _scope(request)
        needs = retention.needs_in_memory(self._coordinator)

        def count() -> Purge:
            with self._store.reading() as db:
                found = purging.plan(db, scope, needs)
            return found._replace(drafts=found.drafts + len(self._set_aside(scope, found)))

        found = await pacing.in_thread(count)
        trashed = await self._trash.chosen(scope, found.digests)
        return await self._report(scope, found._replace(versions=found.versions + len(trashed)), dry_run=True)

    @Route("POST", "/purge")
    async def purge(self, request: Request[PurgePath]) -> PurgeReply:
        scope = _scope(request)
        if breach := await retry.run(lambda: self._scopes.objection_to_tree(request.caller, scope)):
            file = File(scope or b".")
            raise self._refusals.refuse(
                request.caller, file, Act.REMOVE, Reason.OUT_OF_SCOPE, detail=breach[1], is_rehearsal=True
            )
        if self.elsewhere:
            await self.elsewhere(scope)
        found, scrubbed = await self.purge_here(scope)
        if not scrubbed:
            message = "another program is reading the workspace's state, so traces remain; end it and purge again."
            raise Problem(message, HTTPStatus.SERVICE_UNAVAILABLE)
        return await self._report(scope, found, dry_run=False)

    async def purge_here(self, scope: bytes) -> tuple[Purge, bool]:
        async with self._space.upkeep, self._barrier.closed():
            with contextlib.suppress(OSError):  # A file's history can go even if the file is out of reach now.
                await retry.run(lambda: self._inspector.inspect(scope) if scope else None)
            with self._barrier.only_readers(), trio.CancelScope(shield=True):
                await self._bring_store_up_to_date()
                self._transactions.purge(scope)
                for name, _ in checkpoints.summaries(self._store):
                    self._transactions.on_drop(name)  # So that the kernel drops its pages of the checkpoint.
                found, scrubbed = await self._purge_store(scope)
            for path in (paths := self._set_aside(scope, found)):
                os.unlink(path)
            trashed = await self._trash.chosen(scope, found.digests)
            await self._trash.purge(trashed)
            return found._replace(versions=found.versions + len(trashed), drafts=found.drafts + len(paths)), scrubbed

    async def _purge_store(self, scope: bytes) -> tuple[Purge, bool]:
        job, result = retention.purge(self._coordinator, self._store, scope), None
        with self._store.lent(), contextlib.closing(job):
            try:
                while True:
                    work = job.send(result)
                    result = await trio.to_thread.run_sync(work) if work else None
            except StopIteration as end:
                outcome: tuple[Purge, bool] = end.value
                return outcome

    def _set_aside(self, scope: bytes, found: Purge) -> set[bytes]:
        return {file for path in (scope, *found.names) for file in self._drafts.within(path)}

    async def _bring_store_up_to_date(self) -> None:
        """What is still on its way would arrive after the purge. This also drops the commands that have ended."""
        self._inspector.settle()
        self._processes.reap()
        for _ in range(len(self._coordinator.views.unsaved) // FILES_PER_BATCH):
            self._coordinator.saved_views.save_some(time.time(), 0)
            await trio.lowlevel.checkpoint()
        self._coordinator.trails.save()
        self._coordinator.saved_views.save_some(time.time(), 0)
        while self._coordinator.views.unsaved:
            self._coordinator.saved_views.save_some(time.time(), 0)

    def _in_history(self, scope: bytes) -> tuple[bool, bool]:
        """As a file, and as a folder."""
        with self._store.history() as history:
            return history.file_at(scope) is not None, bool(history.files_in(scope + b"/", 1))

    async def _report(self, scope: bytes, found: Purge, dry_run: bool) -> PurgeReply:
        try:
            exists = not scope or self._backing.probe(scope) is not None
        except OSError:
            exists = True
        was_file, was_folder = await pacing.in_thread(lambda: self._in_history(scope))
        contents = len(found.digests.intersection(found.contents.doomed))
        if not (exists or was_file or was_folder or found.versions or found.drafts or contents or found.shared_with):
            has_version = scope.rpartition(b"@")[2].isdigit() and b"@" in scope
            remedy = "purge takes all versions, so give the path alone" if has_version else "check the path"
            message = f"{as_text(scope)} is neither here nor in the history, so none of it was purged; {remedy}."
            raise Problem(message, HTTPStatus.NOT_FOUND)
        reply: PurgeReply = {
            "path": as_text(scope) or ".",
            "dry_run": dry_run,
            "versions": found.versions,
            "drafts": found.drafts,
            "contents": contents,
            "other_names": [as_text(name) for name in found.names],
            "shared_with": [as_text(path) for path in found.shared_with],
            "exists": exists,
            "is_folder": not scope or was_folder or self._backing.is_folder(scope),
        }
        return {**reply, "in_database": True} if self.elsewhere else reply


def _scope(request: Request[PurgePath]) -> bytes:
    if not request.from_owner:
        raise Problem("only the mount's owner can purge; ask them to.", HTTPStatus.FORBIDDEN)
    if not request.arguments["path"]:
        raise Problem("the path is empty; write . for the whole workspace.")
    return as_bytes(check_for(PathOrMessage)("path", request.arguments["path"]))
