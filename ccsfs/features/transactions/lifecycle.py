"""A transaction's beginning, and its ends: a commit, a conflict that leaves drafts, a lease that lapses."""

import time
from collections.abc import Mapping
from typing import Final

import trio

from ccsfs.base import retry
from ccsfs.engine.batch import Published
from ccsfs.engine.refusals import Refused
from ccsfs.features.guard import Guard
from ccsfs.features.transactions import drafts, reads
from ccsfs.features.transactions.differences import Difference, differences
from ccsfs.features.transactions.edits import Edits
from ccsfs.features.transactions.registry import Transaction
from ccsfs.features.transactions.source import Lost
from ccsfs.features.transactions.validation import Validation
from ccsfs.protocol.encoding import Report
from coordinator.rules.agents import Agent
from coordinator.rules.grants import Use as GrantUse
from coordinator.rules.model import Cause, Reason
from coordinator.rules.transactions import Precondition, Use

_ATTEMPTS: Final = 5
_SAVE_SECONDS: Final = 0.25
_POLL_SECONDS: Final = 0.002
_CHECK_SECONDS: Final = 1.0


class Conflicted(Exception):
    """Nothing has changed."""

    def __init__(self, premises: list[Precondition], reasons: Mapping[bytes, Reason] | None = None) -> None:
        self.premises = premises
        self.reasons = reasons or {}  # The verdict's, for what it would have replaced unseen.


async def begin(
    guard: Guard, agent: Agent, read_only: bool, lease_seconds: float, runs_command: bool = False
) -> Transaction:
    """The cut falls between commits, and if it can, between saves."""
    give_up_at = time.monotonic() + _SAVE_SECONDS
    while True:
        async with guard.barrier.closed():
            if time.monotonic() > give_up_at or not _is_saving(guard, agent):
                transaction = guard.transactions.add(agent, read_only, lease_seconds, runs_command)
                break
        await trio.sleep(_POLL_SECONDS)
    try:
        await guard.transactions.cuts.settle(transaction.cut)
    except BaseException:
        guard.transactions.end(transaction)
        raise
    return transaction


def _is_saving(guard: Guard, agent: Agent) -> bool:
    """Has another agent just begun to write a file that it has created, so that the disk holds only a part of it?"""
    begun = [save.files[0] for save in guard.saves.staged if save.files[0].version.cause is Cause.BEGUN]
    since = time.monotonic() - _SAVE_SECONDS
    nodes = (guard.nodes.find(file.path) for file in (*guard.inspector.unsettled, *begun))
    grants = (handle.grant for node in nodes if node for handle in node.handles if handle.grant)
    rewrites = GrantUse.REWRITE, GrantUse.WILL_REWRITE
    return any(grant.use in rewrites and grant.since > since and grant.binds(agent) for grant in grants)


async def commit(guard: Guard, transaction: Transaction) -> Published:
    """Raises `Conflicted`, or what `publish` does. The caller ends the transaction."""
    transaction.is_open = False
    try:
        if transaction.read_only:
            if transaction.lost:
                raise Conflicted([Precondition(path, Use.LOST) for path in sorted(transaction.lost)])
            return Published(None, {})
        return await _publish(guard, transaction, await differences(guard, transaction.overlay))
    except Lost as lost:
        transaction.lost[lost.path] = lost
        raise Conflicted([Precondition(lost.path, Use.LOST)]) from None


async def _publish(guard: Guard, transaction: Transaction, writes: list[Difference]) -> Published:
    validation = Validation(guard, transaction, writes)

    def validate() -> None:
        if failed := validation.conflicts():
            raise Conflicted(failed)

    attempts_left, premises = _ATTEMPTS, transaction.overlay.premises
    inputs = await reads.as_inputs(guard, transaction)
    read = [path for path, _ in premises if path]
    listed = [path for path, use in premises if use is Use.LISTED]
    while True:
        edits, attempts_left = Edits(guard, transaction, writes), attempts_left - 1
        try:
            made = await edits.make(transaction.agent, inputs)
            made += (edit._replace(inputs=inputs) for edit in transaction.extra.values())
            every = [edit._replace(reason=edit.reason or transaction.why) for edit in made]
            published = await guard.publisher.publish(
                transaction.agent, every, Cause.TRANSACTION, validate=validate, read=read, listed=listed
            )
            await edits.set_times(published)
            edits.name_large(transaction.agent, published)
            return published
        except Refused as refused:
            if refused.reason is not Reason.OUT_OF_SCOPE:
                await retry.run(validate)
            if refused.unseen:
                raise Conflicted([Precondition(path, Use.UNSEEN) for path in refused.unseen], refused.unseen) from None
            if refused.reason is not Reason.CHANGED:
                raise
            if not attempts_left or refused.path in transaction.extra:
                raise Conflicted([Precondition(refused.path, Use.WROTE)]) from None
        finally:
            edits.clear()


async def abandon(guard: Guard, transaction: Transaction, keeps_drafts: bool) -> Report:
    """Ends it with no commit. Returns the facts that tell where its work is."""
    transaction.is_open = False
    try:
        return await drafts.keep_work(guard, transaction) if keeps_drafts else {"drafts": []}
    finally:
        guard.transactions.end(transaction)


async def end_abandoned(guard: Guard) -> None:
    """Ends those whose lease has lapsed or whose runner has died. With none open, it sleeps."""
    transactions = guard.transactions
    await drafts.keep_leftovers(guard)
    while True:
        if not (transactions.open or transactions.commands):
            transactions.begun = trio.Event()
            await transactions.begun.wait()
        await trio.sleep(_CHECK_SECONDS)
        for transaction in list(transactions.open.values()):
            has_died = transaction.runs_command and transaction.agent.ended
            if transaction.is_open and (has_died or time.monotonic() > transaction.lease.until):
                await abandon(guard, transaction, keeps_drafts=True)
        transactions.forget_ended_runners()
