"""`ccsfs checkpoint`: keeps the guarded files of one cut under a name, and restores them."""

import contextlib
import stat
from collections.abc import AsyncIterator
from http import HTTPStatus

from msgspec import Struct

from ccsfs.base import state_paths
from ccsfs.engine.scopes import Scopes
from ccsfs.features.history.plan import Plan, Remark
from ccsfs.features.history.routes.reverting import RevertRoutes
from ccsfs.features.history.worker import Workers
from ccsfs.features.requests import Problem, Request, Route
from ccsfs.features.transactions.cut import Cut
from ccsfs.features.transactions.cut_versions import CutVersions
from ccsfs.features.transactions.lifecycle import Lifecycle
from ccsfs.features.transactions.registry import MOST_LEASE_SECONDS, Transactions
from ccsfs.features.transactions.source import SnapshotEntry, find, is_hashed
from ccsfs.protocol.encoding import as_bytes, as_text
from ccsfs.protocol.fields import Nothing
from ccsfs.protocol.transactions import (
    CheckpointReply,
    CheckpointsReply,
    FilesReply,
    KeepReply,
    OneCheckpoint,
    RestoreCheckpoint,
    RestoreCheckpointReply,
)
from ccsfs.workspace.content import folder_content
from ccsfs.workspace.disk_space import DiskSpace
from coordinator.rules.agents import Agent
from coordinator.rules.model import KEPT_BYTES, Cause, Content, Reason
from coordinator.state.contents import digest_of
from coordinator.state.coordinator import Coordinator
from coordinator.store import checkpoints
from coordinator.store.checkpoints import Member, Summary
from coordinator.store.interface import Batch, Blob
from coordinator.text.globs import within


class CheckpointRoutes(Struct, eq=False):
    _coordinator: Coordinator
    _space: DiskSpace
    _scopes: Scopes
    _transactions: Transactions
    _cut_versions: CutVersions
    _lifecycle: Lifecycle
    _workers: Workers
    _reverter: RevertRoutes

    def _members(self, name: bytes) -> list[Member]:
        members = checkpoints.load(self._coordinator.store, name)
        if members is None:
            message = f"there is no checkpoint {as_text(name)}; `ccsfs checkpoint list` names those that there are."
            raise Problem(message, HTTPStatus.NOT_FOUND)
        return members

    @contextlib.asynccontextmanager
    async def _cut(self, caller: Agent) -> AsyncIterator[Cut]:
        """Inside `ccsfs txn`, that transaction's."""
        outer = self._transactions.of(caller)
        transaction = outer or await self._lifecycle.begin(caller, True, MOST_LEASE_SECONDS)
        try:
            with transaction.answering():
                yield transaction.cut
        finally:
            if outer is None:
                self._transactions.end(transaction)

    @Route("POST", "/checkpoint/keep", waits=True)
    async def keep(self, request: Request[OneCheckpoint]) -> KeepReply:
        store, name = self._coordinator.store, as_bytes(request.arguments["name"])
        async with self._space.upkeep:  # Until the checkpoint pins its contents, retention would take them.
            if any(other == name for other, _ in checkpoints.summaries(store)):
                message = f"there is a checkpoint {as_text(name)} already; drop it first, or choose another name."
                raise Problem(message, reason="exists")
            async with self._cut(request.caller) as cut:
                members = [
                    await self._member(cut, entry) async for entry in self._cut_versions.guarded_in(cut, cut.root)
                ]
            files = [member for member in members if not stat.S_ISDIR(member.mode)]
            summary = Summary(cut.time_ns / 1e9, request.caller.label, len(files), sum(one.size for one in files))
            checkpoints.save(store, name, summary, members)
        return {**_described(name, summary), "not_kept": [as_text(one.path) for one in files if not one.digest]}

    async def _member(self, cut: Cut, entry: SnapshotEntry) -> Member:
        store, status = self._coordinator.store, entry.status
        member = Member(entry.path, status.st_mode, 0 if entry.is_folder else status.st_size, status.st_mtime_ns)
        if not entry.is_folder:
            with contextlib.suppress(PermissionError):
                if is_hashed(status):
                    data = cut.read(entry, 0, status.st_size)
                    member.digest = entry.digest = digest_of(data)
                    if not store.has_content(member.digest):
                        store.write(Batch(blobs=[Blob(member.digest, None, data)]))
                member.version = await self._cut_versions.number_of(cut, entry)
        return member

    @Route("GET", "/checkpoints")
    async def listing(self, request: Request[Nothing]) -> CheckpointsReply:
        found = sorted(checkpoints.summaries(self._coordinator.store), key=lambda one: -one[1].time)
        return {"checkpoints": [_described(name, summary) for name, summary in found]}

    @Route("GET", "/checkpoint/files")
    async def files(self, request: Request[OneCheckpoint]) -> FilesReply:
        members = [
            member for member in self._members(as_bytes(request.arguments["name"])) if not stat.S_ISDIR(member.mode)
        ]
        return {"files": [{"path": as_text(one.path), "version": one.version, "size": one.size} for one in members]}

    @Route("POST", "/checkpoint/drop")
    async def drop(self, request: Request[OneCheckpoint]) -> OneCheckpoint:
        """A checkpoint holds the whole workspace, so no write scope covers another agent's."""
        store, name = self._coordinator.store, as_bytes(request.arguments["name"])
        self._members(name)
        owner = dict(checkpoints.summaries(store))[name].agent
        if owner != request.caller.label and self._scopes.binds(request.caller):
            message = f"{owner} has kept that checkpoint, and you have a write scope; leave it to someone who has none."
            raise Problem(message, HTTPStatus.CONFLICT, reason=Reason.OUT_OF_SCOPE.value)
        checkpoints.drop(store, name)
        self._transactions.on_drop(name)
        return {"name": as_text(name)}

    @Route("POST", "/checkpoint/restore", live=True)
    async def restore(self, request: Request[RestoreCheckpoint]) -> RestoreCheckpointReply:
        """Guarded files that the checkpoint lacks are removed. All that is replaced stays in history."""
        scope, plan = as_bytes(request.arguments.get("path", "")), Plan()
        members = [
            member
            for member in self._members(as_bytes(request.arguments["name"]))
            if member.path and within(member.path, scope)
        ]
        if scope and not members:
            message = f"the checkpoint has no {as_text(scope)}; `ccsfs checkpoint list NAME` lists what it has."
            raise Problem(message, HTTPStatus.NOT_FOUND)
        async with self._cut(request.caller) as cut:
            top = find(cut, scope)
            present = (
                {entry.path: entry.status async for entry in self._cut_versions.guarded_in(cut, top)} if top else {}
            )
        for member in members:
            status = present.get(member.path)
            if stat.S_ISDIR(member.mode):
                plan.wanted[member.path + b"/"] = folder_content(member.mode)
            elif member.digest:
                plan.wanted[member.path] = Content(member.digest, member.size, member.mode)
            else:
                present.pop(member.path, None)
                if status is None or (status.st_size, status.st_mtime_ns) != (member.size, member.mtime_ns):
                    plan.lost.append(
                        Remark(member.path, "cannot be brought back: it was too big to keep, or unreadable")
                    )
        for path, status in present.items():
            if stat.S_ISREG(status.st_mode) and status.st_size > KEPT_BYTES:
                plan.wanted.pop(path, None)
                plan.left.append(Remark(path, "stays, because it is too big for the history to keep"))
            elif path:
                plan.vacated.add(path + b"/" * stat.S_ISDIR(status.st_mode))
        await self._workers.run(plan.finish)
        reply = await self._reverter.carry_out(
            request.caller, plan, Cause.RESTORE, request.arguments.get("dry_run", False)
        )
        return {"name": request.arguments["name"], "path": as_text(scope), **reply}


def _described(name: bytes, summary: Summary) -> CheckpointReply:
    root = f"{state_paths.CONTROL_FOLDER}/{state_paths.CHECKPOINTS}/{as_text(name)}"
    return {
        "name": as_text(name),
        "time": summary.time,
        "agent": summary.agent,
        "files": summary.files,
        "size": summary.size,
        "root": root,
    }
