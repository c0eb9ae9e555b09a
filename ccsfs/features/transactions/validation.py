"""Checks a transaction's preconditions: compares the cut with the disk. Each step may raise `Retry`."""

import functools
import itertools
import os
import stat
from collections.abc import Callable, Mapping

from ccsfs.base.pacing import SLICE_ITEMS
from ccsfs.features.transactions.differences import Difference
from ccsfs.features.transactions.path_classes import PathClass, classify, is_gits_record
from ccsfs.features.transactions.preserved import list_folder
from ccsfs.features.transactions.registry import Transaction
from ccsfs.features.transactions.source import Lost, SnapshotEntry, digest_in, is_hashed
from ccsfs.workspace.backing import Backing, stamp
from ccsfs.workspace.classes import Classifier
from coordinator.rules import transactions
from coordinator.rules.model import Reason
from coordinator.rules.transactions import Precondition, State, Use
from coordinator.state.contents import digest_of

_SAME = State(), State()
_DIFFERENT = State(), State(-1)


class Conflicted(Exception):
    """Nothing has changed."""

    def __init__(self, preconditions: list[Precondition], reasons: Mapping[bytes, Reason] | None = None) -> None:
        self.preconditions = preconditions
        self.reasons = reasons or {}  # The verdict's, for what it would have replaced unseen.


def check_losses(transaction: Transaction) -> None:
    if transaction.lost:
        raise Conflicted([Precondition(path, Use.LOST) for path in sorted(transaction.lost)])


class Validation:
    def __init__(
        self, backing: Backing, classes: Classifier, transaction: Transaction, writes: list[Difference]
    ) -> None:
        self._backing = backing
        self._classes = classes
        self._transaction = transaction
        self._preconditions = dict(transaction.overlay.preconditions)
        self._written = {one.path for one in writes if one.path_class >= PathClass.TOOLS}
        for one in writes:
            # Two who make the same folder, or the same object in `.git`, agree.
            is_agreed = one.old is None and (one.is_folder or (b"/.git/objects/" in b"/" + one.path))
            if is_agreed:
                self._written.discard(one.path)
            elif one.path_class >= PathClass.TOOLS and (
                one.old or Precondition(one.path, Use.WROTE) not in self._preconditions
            ):
                self._preconditions[Precondition(one.path, Use.WROTE)] = one.old
        self._removed = {one.path for one in writes if one.is_folder and one.new is None}
        # Who commits or stages builds on the branch and the index as it read them.
        self._writes_git = any(map(is_gits_record, self._written))

    def steps(self) -> list[Callable[[], None]]:
        """To be taken in order. The last raises `Conflicted` with all conflicts, if there are any."""
        every, found = list(self._preconditions), dict[int, list[Precondition]]()
        starts = range(0, len(every) or 1, SLICE_ITEMS)

        def step(start: int) -> None:
            check_losses(self._transaction)
            found[start] = transactions.conflicts(every[start : start + SLICE_ITEMS], self._states)
            if start == starts[-1] and any(found.values()):
                raise Conflicted(transactions.one_for_each_path(itertools.chain(*found.values())))

        return [functools.partial(step, start) for start in starts]

    def _states(self, precondition: Precondition) -> tuple[State, State]:
        (path, use), entry = precondition, self._preconditions[precondition]
        status = self._backing.probe(path)
        if entry is None or status is None:
            if entry is None and status is None:
                return _SAME
        elif stamp(status) == stamp(entry.status):
            return _SAME
        kinds = [stat.S_IFMT(side.st_mode) if side else 0 for side in (entry and entry.status, status)]
        if not self._counts(precondition, stat.S_IFDIR in kinds):
            return _SAME
        if entry is None or status is None or kinds[0] != kinds[1] or use in (Use.FOUND, Use.MISSING):
            return State(kinds[0]), State(kinds[1])
        try:
            return self._listings(entry) if use is Use.LISTED else self._contents(entry, status)
        except (Lost, FileNotFoundError, PermissionError):
            return _DIFFERENT

    def _counts(self, precondition: Precondition, is_folder: bool) -> bool:
        path, use = precondition
        if use is Use.WROTE or path in self._removed:
            return True
        if self._writes_git and use is not Use.LISTED and is_gits_record(path):
            return True
        return classify(self._classes, path, is_folder) >= PathClass.DERIVED

    def _contents(self, entry: SnapshotEntry, status: os.stat_result) -> tuple[State, State]:
        kind = stat.S_IFMT(status.st_mode)
        if entry.is_folder:
            return _SAME
        if not is_hashed(entry.status) or status.st_size != entry.status.st_size:
            return _DIFFERENT
        data = self._backing.read_as(entry.path, kind)
        return State(kind, digest_in(self._transaction.cut, entry)), State(kind, digest_of(data))

    def _listings(self, folder: SnapshotEntry) -> tuple[State, State]:
        """Caches and build products come and go unnoticed, except in a folder that is to be removed."""
        cut, backing = self._transaction.cut, self._backing
        before, now = frozenset(cut.names(folder)), frozenset(backing.using(folder.path, list_folder))
        ignored = set()
        for name in before ^ now:
            path = folder.path_of(name)
            old, status = cut.child(folder, name), backing.probe(path)
            is_folder = old.is_folder if old else status is not None and stat.S_ISDIR(status.st_mode)
            blocks_removal = folder.path in self._removed and name in now
            if path == b".ccsfs" or not (
                blocks_removal or classify(self._classes, path, is_folder) >= PathClass.DERIVED
            ):
                ignored.add(name)
        return State(stat.S_IFDIR, names=before - ignored), State(stat.S_IFDIR, names=now - ignored)
