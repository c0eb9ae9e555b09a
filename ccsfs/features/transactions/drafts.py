"""Keeps the work of a transaction that ends with no commit, and of those that were open when the last daemon ended."""

import contextlib
import functools
import logging
import os
import stat

from ccsfs.base import retry
from ccsfs.base.pacing import Pacer
from ccsfs.base.text import printable
from ccsfs.engine.drafts import NEW_MODE, Base
from ccsfs.features.guard import Guard
from ccsfs.features.transactions import trail
from ccsfs.features.transactions.differences import Difference, differences
from ccsfs.features.transactions.path_classes import PathClass, weight
from ccsfs.features.transactions.registry import Transaction
from ccsfs.features.transactions.source import Lost, SnapshotEntry
from ccsfs.features.transactions.validation import is_hashed
from ccsfs.protocol.encoding import Report
from coordinator.rules.agents import Agent, Role
from coordinator.rules.model import KEPT_BYTES, Act
from coordinator.store.interface import StoreError

log = logging.getLogger(__name__)


def _least_weight(read_only: bool) -> PathClass:
    """What weighs less is made again by a tool."""
    return PathClass.GUARDED if read_only else PathClass.DERIVED


async def keep_work(guard: Guard, transaction: Transaction) -> Report:
    """Returns the facts that tell where it is."""
    unlanded, least = guard.drafts.begin(transaction.agent), _least_weight(transaction.read_only)
    try:
        found = await differences(guard, transaction.overlay, despite_losses=True)
        work = [one for one in found if one.weight >= least and not one.is_folder]
        moves = {one.new.then: one.path for one in work if one.new and one.new.then and one.new.then is not one.old}
        for one in work:
            if one.new and one.new.scratch and stat.S_ISREG(one.new.mode):
                source = one.new.then.path if one.new.then and one.new.then in moves else None
                base = _base(transaction, one.old)._replace(moved_from=source)
                await unlanded.keep(one.path, one.new.scratch, one.new.mode, base)
            if change := _in_words(transaction, one, moves):
                await unlanded.note(one.path, *change)
        for one in work:  # Last, so that written files get the drafts that there is room for.
            if one.keeps_content and one.old and one.new and one.old.status.st_mode != one.new.mode:
                await unlanded.keep_mode(one.path, one.new.mode, _base(transaction, one.old))
    except (OSError, StoreError) as problem:
        log.error("some of a transaction's work is not kept: %s", problem)
    return unlanded.facts()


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
    if not (new.then or new.scratch):
        return Act.CREATE, "left empty"
    if old and old.status.st_mode != new.mode and not (one.keeps_content or (new.scratch and new.size)):
        return Act.OVERWRITE, f"given the mode {stat.S_IMODE(new.mode):o}"
    return None


async def keep_leftovers(guard: Guard) -> None:
    """A purge waits for this, since it would miss the scratch files."""
    leftovers, pacer = guard.transactions.leftovers, Pacer()
    if not leftovers:
        return
    async with guard.space.upkeep:
        leftovers.sort(key=lambda path: path.endswith(trail.SUFFIX))
        while leftovers:
            path = leftovers.pop()
            with contextlib.suppress(FileNotFoundError):
                if path.endswith(trail.SUFFIX) and (found := trail.follow(path)):
                    await _keep_files(guard, *found)
                os.unlink(path)
            await pacer.yield_if_due()


async def _keep_files(guard: Guard, head: trail.Head, files: list[trail.Written]) -> None:
    heir, pacer = guard.coordinator.agents.first_running(head.lineage), Pacer()
    agent = Agent("", Role.PROGRAM, head.label, command=head.command, parent=heir, ended=True)
    unlanded = guard.drafts.begin(agent, "a transaction that was open when the daemon ended")
    for written in sorted(files, key=lambda one: one.scratch is None):
        path, scratch, mode = written
        is_work = await retry.run(functools.partial(weight, guard, path)) >= _least_weight(head.read_only)
        if is_work and (base := _base_on_disk(guard, head, written)):
            if scratch and os.path.exists(scratch):
                await unlanded.keep(path, scratch, mode or base.mode or NEW_MODE, base)
            elif mode and not scratch:
                await unlanded.keep_mode(path, mode, base)
        await pacer.yield_if_due()


def _base_on_disk(guard: Guard, head: trail.Head, written: trail.Written) -> Base | None:
    """None if the file holds that work, as after a commit that the next mount has completed."""
    path, scratch, mode = written
    with contextlib.suppress(OSError):
        status = guard.backing.probe(path)
        if status is None:
            return Base(False)
        has_mode = mode in (None, status.st_mode)
        if has_mode and not scratch:
            return None
        if stat.S_ISREG(status.st_mode) and status.st_size <= KEPT_BYTES:
            data = guard.backing.read(path)
            if has_mode and scratch:
                with open(scratch, "rb") as file:
                    if file.read(len(data) + 1) == data:
                        return None
            return Base(True, data if status.st_ctime_ns <= head.time_ns else None, mode=status.st_mode)
    return Base(True)
