"""Transactions and snapshots on the socket: beginning one, keeping it alive, and ending it."""

import dataclasses
from http import HTTPStatus
from typing import Final

import trio

from ccsfs.base import retry
from ccsfs.engine.refusals import Refused
from ccsfs.features.files.conflicts import of_refused
from ccsfs.features.requests import Problem
from ccsfs.features.transactions.commit import Conflicted
from ccsfs.features.transactions.registry import MOST_OPEN, Transaction
from ccsfs.features.transactions.routes import session_files
from ccsfs.features.transactions.routes.session_files import session_of
from ccsfs.features.transactions.source import Lost, find
from ccsfs.features.unconverted import Request
from ccsfs.protocol.encoding import Report, as_text
from ccsfs.protocol.text import transactions as words
from coordinator.rules.model import Reason
from coordinator.rules.transactions import Precondition, Use
from coordinator.store.interface import StoreError

LEASE_SECONDS: Final = 60.0
MOST_LEASE_SECONDS: Final = 86400.0
_DESCRIBED_CONFLICTS: Final = 100


async def begin(request: Request) -> Report:
    guard, seconds = request.guard, request.seconds("ttl", LEASE_SECONDS)
    declared = request.paths("paths") if request.arguments.get("paths") is not None else None
    read_only, runs_command = request.flag("read_only"), request.flag("runs_command")
    if not 0 < seconds <= MOST_LEASE_SECONDS:
        raise Problem(f"`ttl` is out of range; give more than 0 and at most {MOST_LEASE_SECONDS:.0f} seconds.")
    if guard.transactions.of(request.caller):
        raise Problem("this process runs in a transaction already, and they do not nest; work on the files directly.")
    if len(guard.transactions.open) >= MOST_OPEN:
        raise Problem(f"{MOST_OPEN} transactions are open; end some first.", HTTPStatus.TOO_MANY_REQUESTS)
    transaction = await guard.lifecycle.begin(request.caller, read_only, seconds, runs_command)
    transaction.declared, versions = declared, {}
    try:
        with session_files.answering(transaction):
            for path in declared or ():
                entry = find(transaction.cut, path)
                if entry is None or not entry.is_folder:
                    versions[as_text(path)] = entry and await guard.cut_versions.number_of(transaction.cut, entry)
    except BaseException:
        guard.transactions.end(transaction)
        raise
    return _described(transaction) | {"versions": versions}


def _described(transaction: Transaction) -> Report:
    return {
        "session": transaction.id,
        "agent": transaction.agent.label,
        "read_only": transaction.read_only,
        "ttl": transaction.lease.seconds,
        "time": transaction.cut.time_ns / 1e9,
        "root": transaction.root,
    }


async def listing(request: Request) -> Report:
    transactions = request.guard.transactions
    own = transactions.of(request.caller)
    return {"sessions": [_described(one) for one in transactions.open.values()], "own": own.id if own else None}


async def heartbeat(request: Request) -> Report:
    return _described(session_of(request))


async def abort(request: Request) -> Report:
    guard, keeps_drafts = request.guard, request.flag("keep_drafts")
    transaction = guard.transactions.open.get(request.text("session"))
    lost = [one.strerror for one in transaction.lost.values()] if transaction else []
    report: Report = {"session": request.text("session"), "lost": lost, "drafts": []}
    if transaction and transaction.is_open:
        with trio.CancelScope(shield=True):
            report |= await guard.lifecycle.abandon(transaction, keeps_drafts)
    return report


async def commit(request: Request) -> Report:
    guard, transaction, writes = request.guard, session_of(request), request.arguments.get("writes", [])
    if not isinstance(writes, list) or not all(isinstance(one, dict) for one in writes):
        raise Problem('`writes` is not a list of objects; give one such as [{"path": "a.md", "text": "..."}].')
    is_last_try, transaction.why = not request.flag("will_retry"), request.why()
    for write in [session_files.Write.of(dataclasses.replace(request, arguments=one)) for one in writes]:
        await write.apply(request, transaction)
    session_of(request)  # Another request may have ended it meanwhile.
    with trio.CancelScope(shield=True):
        try:
            kept = await guard.lifecycle.abandon(transaction, True) if transaction.read_only else {}
            published = await guard.transaction_committer.commit(transaction)
        except (Conflicted, OSError, StoreError) as cause:
            problem = await _problem(request, transaction, cause)
            wants_drafts = is_last_try or not problem.facts["retry"]
            problem.facts |= await guard.transaction_drafts.keep_work(transaction) if wants_drafts else {"drafts": []}
            raise problem from None
        finally:
            guard.transactions.end(transaction)
    versions = {as_text(path): one.number for path, one in published.versions.items() if not path.endswith(b"/")}
    report: Report = {"commit": published.commit, "versions": versions}
    return report | kept if any(kept.values()) else report


async def _problem(request: Request, transaction: Transaction, cause: Exception) -> Problem:
    if isinstance(cause, Conflicted):
        conflicts = [
            await _conflict(request, transaction, precondition, index < _DESCRIBED_CONFLICTS)
            for index, precondition in enumerate(cause.preconditions)
        ]
        for conflict, (path, _) in zip(conflicts, cause.preconditions, strict=True):
            conflict |= {"reason": cause.reasons[path].value} if path in cause.reasons else {}
        path, use = cause.preconditions[0]
        # A program that is refused, reads and saves again at once has no old buffer, as on the mount.
        may_retry = use != Use.UNSEEN or (path in transaction.informed and not transaction.runs_command)
        lost = transaction.lost.get(path)
        message = f"{lost.strerror} Nothing landed. Run it again." if lost else words.conflict(conflicts)
        return Problem(message, HTTPStatus.CONFLICT, reason="conflict", conflicts=conflicts, retry=may_retry)
    if isinstance(cause, Refused):
        problem, may_retry = of_refused(cause), cause.reason in (Reason.BUSY, Reason.CLAIMED, Reason.GATED)
        return Problem(f"nothing landed, because {problem}", HTTPStatus.CONFLICT, **problem.facts, retry=may_retry)
    name = getattr(cause, "filename", None)
    subject, detail = as_text(name) if isinstance(name, bytes) else "the commit", getattr(cause, "strerror", cause)
    message = f"nothing landed, because {subject} cannot be written ({detail}); mend that, and run it again."
    return Problem(message, HTTPStatus.SERVICE_UNAVAILABLE, retry=False)


async def _conflict(request: Request, transaction: Transaction, precondition: Precondition, in_full: bool) -> Report:
    guard, (path, use) = request.guard, precondition
    report: Report = {"path": as_text(path), "use": use.value, "seen_version": None, "version": None, "agent": None}
    if in_full and path and use is not Use.LISTED:
        try:
            file = await retry.run(lambda: guard.inspector.inspect(path))
            if file and file.version.number:
                report.update(version=file.version.number, agent=file.version.changed_by or None)
            if (entry := find(transaction.cut, path)) and not entry.is_folder:
                report["seen_version"] = await guard.cut_versions.number_of(transaction.cut, entry)
        except (Lost, PermissionError):
            pass
    return report
