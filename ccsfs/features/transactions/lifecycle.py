"""Begins a transaction, and ends one that does not commit: it is aborted, its lease lapses, or its runner dies."""

import time
from typing import Final

import trio
from msgspec import Struct

from ccsfs.base import running_time
from ccsfs.engine.save import Saves
from ccsfs.features.transactions.drafts import TransactionDrafts
from ccsfs.features.transactions.registry import Transaction, Transactions
from ccsfs.protocol.transactions import KeptWork
from ccsfs.workspace.barrier import Barrier
from ccsfs.workspace.foreign_edits import Inspector
from ccsfs.workspace.nodes import Nodes
from coordinator.rules.agents import Agent
from coordinator.rules.grants import Use
from coordinator.rules.model import Cause

_SAVE_SECONDS: Final = 0.25
_POLL_SECONDS: Final = 0.002
_CHECK_SECONDS: Final = 1.0


class Lifecycle(Struct, eq=False):
    _nodes: Nodes
    _barrier: Barrier
    _inspector: Inspector
    _saves: Saves
    _transactions: Transactions
    _drafts: TransactionDrafts

    async def begin(
        self, agent: Agent, read_only: bool, lease_seconds: float, runs_command: bool = False
    ) -> Transaction:
        """The cut falls between commits, and if it can, between saves."""
        give_up_at = time.monotonic() + _SAVE_SECONDS
        while True:
            async with self._barrier.closed():
                if time.monotonic() > give_up_at or not self._is_saving(agent):
                    transaction = self._transactions.add(agent, read_only, lease_seconds, runs_command)
                    break
            await trio.sleep(_POLL_SECONDS)
        try:
            await self._transactions.cuts.settle(transaction.cut)
        except BaseException:
            self._transactions.end(transaction)
            raise
        return transaction

    def _is_saving(self, agent: Agent) -> bool:
        """Has another agent just begun to write a new file, so that the disk holds only a part of it?"""
        begun = [save.files[0] for save in self._saves.staged if save.files[0].version.cause is Cause.BEGUN]
        since = running_time.now() - _SAVE_SECONDS
        nodes = (self._nodes.find(file.path) for file in (*self._inspector.unsettled, *begun))
        grants = (handle.grant for node in nodes if node for handle in node.handles if handle.grant)
        rewrites = Use.REWRITE, Use.WILL_REWRITE
        return any(grant.use in rewrites and grant.since > since and grant.binds(agent) for grant in grants)

    async def abandon(self, transaction: Transaction, keeps_drafts: bool) -> KeptWork:
        """Ends it with no commit. Returns the facts that tell where its work is."""
        transaction.is_open, keeps_drafts = False, keeps_drafts and not transaction.is_throwaway
        try:
            return await self._drafts.keep_work(transaction) if keeps_drafts else {"drafts": []}
        finally:
            self._transactions.end(transaction)

    async def end_abandoned(self) -> None:
        """Ends those whose lease has lapsed or whose runner has died. With none open, it sleeps."""
        transactions = self._transactions
        await self._drafts.keep_leftovers()
        while True:
            if not (transactions.open or transactions.commands):
                transactions.begun = trio.Event()
                await transactions.begun.wait()
            await trio.sleep(_CHECK_SECONDS)
            await self._end_lapsed()
            transactions.forget_ended_runners()

    async def _end_lapsed(self) -> None:
        for transaction in list(self._transactions.open.values()):
            has_died = transaction.runs_command and transaction.agent.ended
            if transaction.is_open and (has_died or time.monotonic() > transaction.lease.until):
                await self.abandon(transaction, keeps_drafts=True)
