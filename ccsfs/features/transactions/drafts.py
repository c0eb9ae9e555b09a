"""Keeps the work of a transaction that ends with no commit, and of those that were open when the last daemon ended."""

import contextlib
import logging
import os
import stat

from msgspec import Struct

from ccsfs.base import retry
from ccsfs.base.pacing import Pacer
from ccsfs.base.text import printable
from ccsfs.engine.drafts import NEW_MODE, Base, DraftKeeper
from ccsfs.features.transactions import scratch_log
from ccsfs.features.transactions.differences import Difference, differences
from ccsfs.features.transactions.path_classes import PathClass, classify, is_read_only_in_snapshots
from ccsfs.features.transactions.registry import Transaction, Transactions
from ccsfs.features.transactions.source import Lost, SnapshotEntry, is_hashed
from ccsfs.protocol.transactions import KeptWork
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.classes import Classifier
from ccsfs.workspace.disk_space import DiskSpace
from coordinator.rules.agents import Agent, Role
from coordinator.rules.model import KEPT_BYTES, Act
from coordinator.state.coordinator import Coordinator
from coordinator.store.interface import StoreError

log = logging.getLogger(__name__)


class TransactionDrafts(Struct, eq=False):
    _coordinator: Coordinator
    _backing: Backing
    _space: DiskSpace
    _classes: Classifier
    _drafts: DraftKeeper
    _transactions: Transactions

    async def keep_work(self, transaction: Transaction) -> KeptWork:
        """Returns the facts that tell where it is."""
        drafts, read_only = self._drafts.begin(transaction.agent), transaction.read_only
        try:
            found = await differences(self._classes, transaction.overlay, despite_losses=True)
            work = [one for one in found if not one.is_folder and await self._is_work(one.path, read_only)]
            moves = {
                one.new.original: one.path
                for one in work
                if one.new and one.new.original and one.new.original is not one.old
            }
            for one in work:
                if one.new and one.new.scratch and stat.S_ISREG(one.new.mode):
                    source = one.new.original.path if one.new.original and one.new.original in moves else None
                    base = _base(transaction, one.old)._replace(moved_from=source)
                    await drafts.keep(one.path, one.new.scratch, one.new.mode, base)
                if change := _in_words(transaction, one, moves):
                    await drafts.note(one.path, *change)
            for one in work:  # Last, so that written files get the drafts that there is room for.
                if one.keeps_content and one.old and one.new and one.old.status.st_mode != one.new.mode:
                    await drafts.keep_mode(one.path, one.new.mode, _base(transaction, one.old))
        except (OSError, StoreError) as problem:
            log.error("some of a transaction's work is not kept: %s", problem)
        return drafts.facts()

    async def keep_leftovers(self) -> None:
        """A purge waits for this, since it would miss the scratch files."""
        leftovers, pacer = self._transactions.leftovers, Pacer()
        if not leftovers:
            return
        async with self._space.upkeep:
            leftovers.sort(key=lambda path: path.endswith(scratch_log.SUFFIX))
            while leftovers:
                path = leftovers.pop()
                with contextlib.suppress(FileNotFoundError):
                    if path.endswith(scratch_log.SUFFIX) and (found := scratch_log.load(path)):
                        await self._keep_files(*found)
                    os.unlink(path)
                await pacer.yield_if_due()

    async def _is_work(self, path: bytes, read_only: bool) -> bool:
        """A tool can make the other files again."""
        if read_only:
            return await retry.run(lambda: is_read_only_in_snapshots(self._classes, path))
        return await retry.run(lambda: classify(self._classes, path)) >= PathClass.DERIVED

    async def _keep_files(self, head: scratch_log.Head, files: list[scratch_log.Written]) -> None:
        heir, pacer = self._coordinator.agents.first_running(head.lineage), Pacer()
        agent = Agent("", Role.PROGRAM, head.label, command=head.command, parent=heir, ended=True)
        drafts = self._drafts.begin(agent, "a transaction that was open when the daemon ended")
        for written in sorted(files, key=lambda one: one.scratch is None):
            path, scratch, mode = written
            if await self._is_work(path, head.read_only) and (base := self._base_on_disk(head, written)):
                if scratch and os.path.exists(scratch):
                    await drafts.keep(path, scratch, mode or base.mode or NEW_MODE, base)
                elif mode and not scratch:
                    await drafts.keep_mode(path, mode, base)
            await pacer.yield_if_due()

    def _base_on_disk(self, head: scratch_log.Head, written: scratch_log.Written) -> Base | None:
        """None if the file holds that work, as after a commit that the next mount has completed."""
        path, scratch, mode = written
        with contextlib.suppress(OSError):
            status = self._backing.probe(path)
            if status is None:
                return Base(False)
            has_mode = mode in (None, status.st_mode)
            if has_mode and not scratch:
                return None
            if stat.S_ISREG(status.st_mode) and status.st_size <= KEPT_BYTES:
                data = self._backing.read(path)
                if has_mode and scratch:
                    with open(scratch, "rb") as file:
                        if file.read(len(data) + 1) == data:
                            return None
                return Base(True, data if status.st_ctime_ns <= head.time_ns else None, mode=status.st_mode)
        return Base(True)


def _base(transaction: Transaction, old: SnapshotEntry | None) -> Base:
    with contextlib.suppress(Lost):
        if old and is_hashed(old.status):
            return Base(True, transaction.cut.read(old, 0, KEPT_BYTES), mode=old.status.st_mode)
    return Base(old is not None)


def _in_words(transaction: Transaction, one: Difference, moves: dict[SnapshotEntry, bytes]) -> tuple[Act, str] | None:
    old, new = one.old, one.new
    if old and old in moves:
        return Act.MOVE, f"moved to {printable(moves[old])}"
    if new is None:
        return Act.REMOVE, "removed"
    if stat.S_ISLNK(new.mode) and new.scratch:
        return Act.CREATE, f"made a symlink to {printable(transaction.overlay.read(new, 0, new.size))}"
    if not (new.original or new.scratch):
        return Act.CREATE, "left empty"
    if old and old.status.st_mode != new.mode and not (one.keeps_content or (new.scratch and new.size)):
        return Act.OVERWRITE, f"given the mode {stat.S_IMODE(new.mode):o}"
    return None
