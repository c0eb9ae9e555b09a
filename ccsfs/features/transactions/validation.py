"""Puts a transaction's premises, the cut and the disk before the rule. It is synchronous, and may raise `Retry`."""

import os
import stat

from ccsfs.features.guard import Guard
from ccsfs.features.transactions.differences import Difference
from ccsfs.features.transactions.keeping import list_folder
from ccsfs.features.transactions.path_classes import PathClass, is_gits_record, weight
from ccsfs.features.transactions.registry import Transaction
from ccsfs.features.transactions.source import Lost, SnapshotEntry, Source
from ccsfs.workspace.backing import stamp
from coordinator.rules import transactions
from coordinator.rules.model import KEPT_BYTES
from coordinator.rules.transactions import Precondition, State, Use
from coordinator.state.contents import digest_of

_SAME = State(), State()
_DIFFERENT = State(), State(-1)


def digest_then(source: Source, then: SnapshotEntry) -> bytes:
    """Of a file that is small enough to be known by its content."""
    if then.digest is None:
        then.digest = digest_of(source.read(then, 0, then.status.st_size))
    return then.digest


def is_hashed(status: os.stat_result) -> bool:
    return (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)) and status.st_size <= KEPT_BYTES


class Validation:
    def __init__(self, guard: Guard, transaction: Transaction, writes: list[Difference]) -> None:
        self._guard = guard
        self._transaction = transaction
        self._writes = writes
        self._premises = dict(transaction.overlay.premises)
        self._written = {one.path for one in writes if one.weight >= PathClass.TOOLS}
        for one in writes:
            # Two who make the same folder, or the same object in `.git`, agree.
            is_agreed = one.old is None and (one.is_folder or (b"/.git/objects/" in b"/" + one.path))
            if is_agreed:
                self._written.discard(one.path)
            elif one.weight >= PathClass.TOOLS and (one.old or Precondition(one.path, Use.WROTE) not in self._premises):
                self._premises[Precondition(one.path, Use.WROTE)] = one.old
        self._removed = {one.path for one in writes if one.is_folder and one.new is None}
        # Who commits or stages builds on the branch and the index as it read them.
        self._writes_git = any(map(is_gits_record, self._written))

    def conflicts(self) -> list[Precondition]:
        lost = [Precondition(path, Use.LOST) for path in sorted(self._transaction.lost)]
        return lost or transactions.conflicts(self._premises, self._states)

    def _states(self, premise: Precondition) -> tuple[State, State]:
        (path, use), then = premise, self._premises[premise]
        status = self._guard.backing.probe(path)
        if then is None or status is None:
            if then is None and status is None:
                return _SAME
        elif stamp(status) == stamp(then.status):
            return _SAME
        kinds = [stat.S_IFMT(side.st_mode) if side else 0 for side in (then and then.status, status)]
        if not self._counts(premise, stat.S_IFDIR in kinds):
            return _SAME
        if then is None or status is None or kinds[0] != kinds[1] or use in (Use.FOUND, Use.MISSING):
            return State(kinds[0]), State(kinds[1])
        try:
            return self._listings(then) if use is Use.LISTED else self._contents(then, status)
        except (Lost, FileNotFoundError, PermissionError):
            return _DIFFERENT

    def _counts(self, premise: Precondition, is_folder: bool) -> bool:
        path, use = premise
        if use is Use.WROTE or path in self._removed:
            return True
        if self._writes_git and use is not Use.LISTED and is_gits_record(path):
            return True
        return weight(self._guard, path, is_folder) >= PathClass.DERIVED

    def _contents(self, then: SnapshotEntry, status: os.stat_result) -> tuple[State, State]:
        kind, backing = stat.S_IFMT(status.st_mode), self._guard.backing
        if then.is_folder:
            return _SAME
        if not is_hashed(then.status) or status.st_size != then.status.st_size:
            return _DIFFERENT
        data = backing.read_link(then.path) if kind == stat.S_IFLNK else backing.read(then.path)
        return State(kind, digest_then(self._transaction.cut, then)), State(kind, digest_of(data))

    def _listings(self, folder: SnapshotEntry) -> tuple[State, State]:
        """Caches and build products come and go unnoticed, except in a folder that is to be removed."""
        cut, backing = self._transaction.cut, self._guard.backing
        then, now = frozenset(cut.names(folder)), frozenset(backing.using(folder.path, list_folder))
        slight = set()
        for name in then ^ now:
            path = folder.path_of(name)
            old, status = cut.child(folder, name), backing.probe(path)
            is_folder = old.is_folder if old else status is not None and stat.S_ISDIR(status.st_mode)
            blocks_removal = folder.path in self._removed and name in now
            if path == b".ccsfs" or not (blocks_removal or weight(self._guard, path, is_folder) >= PathClass.DERIVED):
                slight.add(name)
        return State(stat.S_IFDIR, names=then - slight), State(stat.S_IFDIR, names=now - slight)
