"""`ccsfs checkpoint`: keeps the guarded files of one cut under a name, and restores them."""

import contextlib
import stat
from collections.abc import AsyncIterator
from http import HTTPStatus
from typing import Final

import msgspec

from ccsfs.base import state_paths
from ccsfs.base.text import printable
from ccsfs.engine.batch import Edit
from ccsfs.features.history.plan import Plan, Remark
from ccsfs.features.history.routes import reverting
from ccsfs.features.history.worker import Worker
from ccsfs.features.requests import Problem, within
from ccsfs.features.transactions.cut import Cut
from ccsfs.features.transactions.routes.session_files import answering
from ccsfs.features.transactions.routes.sessions import MOST_LEASE_SECONDS
from ccsfs.features.transactions.source import SnapshotEntry, find, is_hashed
from ccsfs.features.unconverted import Request
from ccsfs.protocol.encoding import Report, as_bytes, as_text
from ccsfs.workspace.content import folder_content
from coordinator.rules.model import KEPT_BYTES, Cause, Content, Reason
from coordinator.state.contents import digest_of
from coordinator.store import checkpoints
from coordinator.store.checkpoints import Member, Summary
from coordinator.store.interface import Batch, Blob

_NAME_BYTES: Final = 200


def _name(request: Request) -> bytes:
    name = request.text("name")
    if name in ("", ".", "..") or "/" in name or printable(name) != name or len(as_bytes(name)) > _NAME_BYTES:
        raise Problem(f"that cannot name a checkpoint; give up to {_NAME_BYTES} bytes of plain text without a slash.")
    return as_bytes(name)


def _members(request: Request) -> list[Member]:
    members = checkpoints.load(request.guard.coordinator.store, name := _name(request))
    if members is None:
        message = f"there is no checkpoint {as_text(name)}; `ccsfs checkpoint list` names those that there are."
        raise Problem(message, HTTPStatus.NOT_FOUND)
    return members


def _described(name: bytes, summary: Summary) -> Report:
    root = f"{state_paths.CONTROL_FOLDER}/{state_paths.CHECKPOINTS}/{as_text(name)}"
    return {"name": as_text(name), **msgspec.structs.asdict(summary), "root": root}


@contextlib.asynccontextmanager
async def _cut(request: Request) -> AsyncIterator[Cut]:
    """Inside `ccsfs txn`, that transaction's."""
    guard = request.guard
    outer = guard.transactions.of(request.caller)
    transaction = outer or await guard.lifecycle.begin(request.caller, True, MOST_LEASE_SECONDS)
    try:
        with answering(transaction):
            yield transaction.cut
    finally:
        if outer is None:
            guard.transactions.end(transaction)


async def keep(request: Request) -> Report:
    guard, store, name = request.guard, request.guard.coordinator.store, _name(request)
    async with guard.space.upkeep:  # Until the checkpoint pins its contents, retention would take them.
        if any(other == name for other, _ in checkpoints.summaries(store)):
            message = f"there is a checkpoint {as_text(name)} already; drop it first, or choose another name."
            raise Problem(message, reason="exists")
        async with _cut(request) as cut:
            members = [
                await _member(request, cut, entry) async for entry in guard.cut_versions.guarded_in(cut, cut.root)
            ]
        files = [member for member in members if not stat.S_ISDIR(member.mode)]
        summary = Summary(cut.time_ns / 1e9, request.caller.label, len(files), sum(one.size for one in files))
        checkpoints.save(store, name, summary, members)
    return _described(name, summary) | {"not_kept": [as_text(one.path) for one in files if not one.digest]}


async def _member(request: Request, cut: Cut, entry: SnapshotEntry) -> Member:
    store, status = request.guard.coordinator.store, entry.status
    member = Member(entry.path, status.st_mode, 0 if entry.is_folder else status.st_size, status.st_mtime_ns)
    if not entry.is_folder:
        with contextlib.suppress(PermissionError):
            if is_hashed(status):
                data = cut.read(entry, 0, status.st_size)
                member.digest = entry.digest = digest_of(data)
                if not store.has_content(member.digest):
                    store.write(Batch(blobs=[Blob(member.digest, None, data)]))
            member.version = await request.guard.cut_versions.number_of(cut, entry)
    return member


async def listing(request: Request) -> Report:
    found = sorted(checkpoints.summaries(request.guard.coordinator.store), key=lambda one: -one[1].time)
    return {"checkpoints": [_described(name, summary) for name, summary in found]}


async def files(request: Request) -> Report:
    members = [member for member in _members(request) if not stat.S_ISDIR(member.mode)]
    return {"files": [{"path": as_text(one.path), "version": one.version, "size": one.size} for one in members]}


async def drop(request: Request) -> Report:
    """A checkpoint holds the whole workspace, so no write scope covers another agent's."""
    guard, store, name = request.guard, request.guard.coordinator.store, _name(request)
    _members(request)
    keeper = dict(checkpoints.summaries(store))[name].agent
    if keeper != request.caller.label and guard.scopes.binds(request.caller):
        message = f"{keeper} has kept that checkpoint, and you have a write scope; leave it to someone who has none."
        raise Problem(message, HTTPStatus.CONFLICT, reason=Reason.OUT_OF_SCOPE.value)
    checkpoints.drop(store, name)
    guard.transactions.on_drop(name)
    return {"name": as_text(name)}


async def restore(request: Request) -> Report:
    """Guarded files that the checkpoint lacks are removed. All that is replaced stays in history."""
    guard, scope, plan = request.guard, request.path(""), Plan()
    members = [member for member in _members(request) if member.path and within(member.path, scope)]
    if scope and not members:
        message = f"the checkpoint has no {as_text(scope)}; `ccsfs checkpoint list NAME` lists what it has."
        raise Problem(message, HTTPStatus.NOT_FOUND)
    async with _cut(request) as cut:
        top = find(cut, scope)
        present = {entry.path: entry.status async for entry in guard.cut_versions.guarded_in(cut, top)} if top else {}
    for member in members:
        status = present.get(member.path)
        if stat.S_ISDIR(member.mode):
            plan.wanted[member.path + b"/"] = folder_content(member.mode)
        elif member.digest:
            plan.wanted[member.path] = Content(member.digest, member.size, member.mode)
        else:
            present.pop(member.path, None)
            if status is None or (status.st_size, status.st_mtime_ns) != (member.size, member.mtime_ns):
                plan.lost.append(Remark(member.path, "cannot be brought back: it was too big to keep, or unreadable"))
    for path, status in present.items():
        if stat.S_ISREG(status.st_mode) and status.st_size > KEPT_BYTES:
            plan.wanted.pop(path, None)
            plan.left.append(Remark(path, "stays, because it is too big for the history to keep"))
        elif path:
            plan.vacated.add(path + b"/" * stat.S_ISDIR(status.st_mode))

    def work(worker: Worker) -> list[Edit]:
        plan.drop_what_is_lost(worker)
        return plan.edits(worker)

    edits = await guard.workers.run(work)
    report = await reverting.carry_out(request, plan, edits, Cause.RESTORE)
    return {"name": request.text("name"), "path": as_text(scope)} | report
