"""Transactions and snapshots on the socket: beginning one, keeping it alive, and ending it."""

from http import HTTPStatus
from typing import Final

import trio
from msgspec import Struct

from ccsfs.base import retry
from ccsfs.engine.refusals import Refused
from ccsfs.features.files.conflicts import of_refused
from ccsfs.features.requests import Problem, Request, Route
from ccsfs.features.transactions.commit import TransactionCommitter
from ccsfs.features.transactions.cut_versions import CutVersions
from ccsfs.features.transactions.drafts import TransactionDrafts
from ccsfs.features.transactions.lifecycle import Lifecycle
from ccsfs.features.transactions.registry import MOST_LEASE_SECONDS, Transaction, Transactions
from ccsfs.features.transactions.routes.files import TransactionFileRoutes, Write
from ccsfs.features.transactions.source import Lost, find
from ccsfs.features.transactions.validation import Conflicted
from ccsfs.protocol.encoding import as_bytes, as_text
from ccsfs.protocol.fields import Nothing
from ccsfs.protocol.text import transactions as words
from ccsfs.protocol.transactions import (
    Abort,
    AbortReply,
    Begin,
    BeginReply,
    CommitReply,
    CommitTransaction,
    Conflict,
    OneTransaction,
    TransactionReply,
    TransactionsReply,
)
from ccsfs.workspace.drain import Drain
from ccsfs.workspace.foreign_edits import Inspector
from coordinator.rules.model import Reason
from coordinator.rules.transactions import Precondition, Use
from coordinator.store.interface import StoreError

LEASE_SECONDS: Final = 60.0
_DESCRIBED_CONFLICTS: Final = 100


class TransactionRoutes(Struct, eq=False):
    _inspector: Inspector
    _transactions: Transactions
    _cut_versions: CutVersions
    _drafts: TransactionDrafts
    _committer: TransactionCommitter
    _lifecycle: Lifecycle
    _files: TransactionFileRoutes
    _drain: Drain

    @Route("POST", "/session/begin", waits=True)
    async def begin(self, request: Request[Begin]) -> BeginReply:
        given, paths = request.arguments, request.arguments.get("paths")
        seconds, declared = given.get("ttl", LEASE_SECONDS), None if paths is None else list(map(as_bytes, paths))
        read_only, runs_command = given.get("read_only", False), given.get("runs_command", False)
        if not 0 < seconds <= MOST_LEASE_SECONDS:
            raise Problem(f"`ttl` is out of range; give more than 0 and at most {MOST_LEASE_SECONDS:.0f} seconds.")
        if self._transactions.of(request.caller):
            message = "this process runs in a transaction already, and they do not nest; work on the files directly."
            raise Problem(message)
        if self._drain.is_on and not any(one.agent is request.caller for one in self._transactions.open.values()):
            await self._drain.wait()
        self._transactions.ensure_room()
        transaction = await self._lifecycle.begin(request.caller, read_only, seconds, runs_command)
        transaction.declared, versions = declared, {}
        try:
            with transaction.answering():
                for path in declared or ():
                    entry = find(transaction.cut, path)
                    if entry is None or not entry.is_folder:
                        versions[as_text(path)] = (
                            await self._cut_versions.number_of(transaction.cut, entry) if entry else None
                        )
        except BaseException:
            self._transactions.end(transaction)
            raise
        return {**described(transaction), "versions": versions}

    @Route("GET", "/sessions")
    async def listing(self, request: Request[Nothing]) -> TransactionsReply:
        transactions = self._transactions
        own = transactions.of(request.caller)
        return {"sessions": [described(one) for one in transactions.open.values()], "own": own.id if own else None}

    @Route("POST", "/session/heartbeat")
    async def heartbeat(self, request: Request[OneTransaction]) -> TransactionReply:
        return described(self._transactions.named(request.arguments["session"]))

    @Route("POST", "/session/abort")
    async def abort(self, request: Request[Abort]) -> AbortReply:
        keeps_drafts = request.arguments.get("keep_drafts", False)
        transaction = self._transactions.open.get(request.arguments["session"])
        lost = [one.strerror for one in transaction.lost.values()] if transaction else []
        reply: AbortReply = {"session": request.arguments["session"], "lost": lost, "drafts": []}
        if transaction and transaction.is_open:
            with trio.CancelScope(shield=True):
                reply = {**reply, **await self._lifecycle.abandon(transaction, keeps_drafts)}
        elif transaction is None:  # An earlier daemon may have begun it.
            self._transactions.free_runner(request.caller, request.arguments["session"])
        return reply

    @Route("POST", "/session/commit")
    async def commit(self, request: Request[CommitTransaction]) -> CommitReply:
        given, transaction = request.arguments, self._transactions.named(request.arguments["session"])
        if transaction.is_throwaway:
            raise Problem("this is a view of one agent's work, and nothing in it can land; abort it.")
        is_last_try, transaction.why = not given.get("will_retry"), given.get("why") or None
        for write in list(map(Write.of, given.get("writes", ()))):
            await self._files.apply(request.caller, transaction, write)
        transaction.ensure_open()  # Another request may have ended it meanwhile.
        with trio.CancelScope(shield=True):
            try:
                kept = await self._lifecycle.abandon(transaction, True) if transaction.read_only else {}
                published = await self._committer.commit(transaction)
            except (Conflicted, OSError, StoreError) as cause:
                problem = await self._problem(transaction, cause)
                wants_drafts = is_last_try or not problem.facts["retry"]
                problem.facts |= await self._drafts.keep_work(transaction) if wants_drafts else {"drafts": []}
                raise problem from None
            finally:
                self._transactions.end(transaction)
        versions = {as_text(path): one.number for path, one in published.versions.items() if not path.endswith(b"/")}
        reply: CommitReply = {"commit": published.commit, "versions": versions}
        return {**reply, **kept} if any(kept.values()) else reply

    async def _problem(self, transaction: Transaction, cause: Exception) -> Problem:
        if isinstance(cause, Conflicted):
            conflicts = [
                await self._conflict(transaction, precondition, index < _DESCRIBED_CONFLICTS)
                for index, precondition in enumerate(cause.preconditions)
            ]
            for conflict, (path, _) in zip(conflicts, cause.preconditions, strict=True):
                if path in cause.reasons:
                    conflict["reason"] = cause.reasons[path].value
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
        subject, detail = as_text(name) if isinstance(name, bytes) else "its work", getattr(cause, "strerror", cause)
        message = f"nothing landed, because {subject} cannot be written ({detail}); mend that, and run it again."
        return Problem(message, HTTPStatus.SERVICE_UNAVAILABLE, retry=False)

    async def _conflict(self, transaction: Transaction, precondition: Precondition, in_full: bool) -> Conflict:
        path, use = precondition
        reply: Conflict = {
            "path": as_text(path),
            "use": use.value,
            "seen_version": None,
            "version": None,
            "agent": None,
        }
        if in_full and path and use is not Use.LISTED:
            try:
                file = await retry.run(lambda: self._inspector.inspect(path))
                if file and file.version.number:
                    reply["version"], reply["agent"] = file.version.number, file.version.changed_by or None
                if (entry := find(transaction.cut, path)) and not entry.is_folder:
                    reply["seen_version"] = await self._cut_versions.number_of(transaction.cut, entry)
            except (Lost, PermissionError):
                pass
        return reply


def described(transaction: Transaction) -> TransactionReply:
    return {
        "session": transaction.id,
        "agent": transaction.agent.label,
        "read_only": transaction.read_only,
        "ttl": transaction.lease.seconds,
        "time": transaction.cut.time_ns / 1e9,
        "root": transaction.root,
    }
