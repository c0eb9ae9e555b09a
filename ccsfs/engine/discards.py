"""Keeps what an unguarded file held when it was removed, unless a tool would make it again.

That is a derived file, a database's log, and all of a repository. The journal gets an entry for each. The content goes
to the store, or to the trash if it is large.
"""

import logging
import math
import os
import stat
import time
from collections.abc import Callable
from typing import Final

from msgspec import Struct, field

from ccsfs.engine.commit import Committer
from ccsfs.engine.entries import Entry
from ccsfs.workspace import repositories
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.classes import Classifier, by_name, is_product, is_remade
from ccsfs.workspace.foreign_edits import Care, Inspector
from ccsfs.workspace.nodes import Nodes
from ccsfs.workspace.processes import Processes, programs, roles
from ccsfs.workspace.trash import Trash
from coordinator.rules.agents import GITS
from coordinator.rules.model import ABSENT, DISCARDED_SECONDS, KEPT_BYTES, NOTHING, Cause, File, FileClass
from coordinator.state.files import Files
from coordinator.state.journal import Change
from coordinator.store.interface import StoreError

log = logging.getLogger(__name__)

DAILY_BYTES: Final = 512 << 20
"""What the store takes. Removing a large data set must not push the history of guarded files out."""

_DAY_SECONDS: Final = 24 * 3600.0
_PACK_BYTES: Final = 128 << 10  # A repository's larger files are not even read.
_REMOVING_GITS: Final = (b"clean", b"rm")  # Whatever else git removes of a repository is housekeeping.
_OTHER_SYSTEMS: Final = frozenset({"hg", "chg", "svn"})


class Discards(Struct, eq=False):
    _files: Files
    _backing: Backing
    _nodes: Nodes
    _classes: Classifier
    _processes: Processes
    _inspector: Inspector
    _committer: Committer
    _trash: Trash
    _allowance_bytes: float = DAILY_BYTES
    _reckoned_at: float = field(default_factory=time.monotonic)

    def remove(self, entry: Entry, thread: int, apply: Callable[[], None]) -> bool:
        """Returns whether it has called `apply`. The removal never fails for the sake of the history."""
        path, kind = entry.path, self._classes.of(entry.path).kind
        if kind is FileClass.UNTOUCHED:
            is_missed, seconds = self._removes_repository(path, thread), math.inf
        elif database := by_name.database_of(path):
            is_missed, seconds = self._removes_database(entry, database), math.inf
        else:
            is_missed, seconds = not is_remade(path), DISCARDED_SECONDS
        if kind is FileClass.GUARDED or not is_missed:
            return False
        agent, status = self._processes.agent(thread), self._backing.probe(path)
        if agent is None or status is None or not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
            return False
        try:
            file = self._files.get(path)
            file.kind, data = kind, None
            is_pack = kind is FileClass.UNTOUCHED and status.st_size > _PACK_BYTES and self._trash.has_room(status)
            if is_pack or not self._affords(status):
                file.stamp = None  # It is known by its inode from here on, like a large file.
                self._inspector.look(file, None, status, Care.NEVER)
            else:
                _, data = self._inspector.look_at_path(file, Care.ALWAYS)
            if file.version.digest == ABSENT or (kind is FileClass.DERIVED and self._is_product(file, data)):
                return False
            if data is None:
                entry.for_trash = file, seconds
            self._committer.commit(agent, [Change(file, NOTHING, Cause.DISCARD, before=data)], apply)
        except StoreError as problem:
            log.error("an unguarded file is removed without history: %s", problem)
            entry.for_trash = None
            return False
        self._allowance_bytes -= len(data or b"")
        return True

    def remove_folder(self, path: bytes, thread: int, apply: Callable[[], None]) -> bool:
        """Returns whether it has called `apply`. Git needs some of its folders even when they are empty."""
        if not self._removes_repository(path, thread) or (agent := self._processes.agent(thread)) is None:
            return False
        try:
            file = self._inspector.read(path + b"/")[0]
        except StoreError as problem:
            log.error("a repository's folder is removed without history: %s", problem)
            return False
        apply()
        self._committer.record(agent, [Change(file, NOTHING, Cause.DISCARD, seen=False)])
        return True

    def before_replacement(self, entry: Entry) -> None:
        """A rename onto a derived file that is too large for the store sends that to the trash as well."""
        path, status = entry.path, entry.status
        if status is None or status.st_size <= KEPT_BYTES or is_remade(path) or not self._trash.has_room(status):
            return
        file = self._inspector.inspect(path) if self._classes.of(path).kind is FileClass.DERIVED else None
        if file and not file.version.product:
            entry.file, entry.for_trash = file, (file, DISCARDED_SECONDS)

    def _removes_repository(self, path: bytes, thread: int) -> bool:
        """One that a build or a package manager has fetched does not count."""
        place = repositories.place_of(path)
        if place is None or place.is_temporary() or (agent := self._processes.agent(thread)) is None:
            return False
        if facts := self._processes.facts_of(agent):
            if agent.role in GITS and roles.git_subcommand(facts) not in _REMOVING_GITS:
                return False
            if not _OTHER_SYSTEMS.isdisjoint(programs.names_of(facts)):
                return False
        return not place.work_tree or self._classes.has_history(place.work_tree)

    def _removes_database(self, entry: Entry, database: bytes) -> bool:
        """A database is done with its log when it closes and removes that, while its main file is still open."""
        if (main := self._nodes.find(database)) and main.handles and not (entry.node and entry.node.handles):
            return False
        return not is_remade(database) or self._classes.of(database).kind is FileClass.GUARDED

    def _is_product(self, file: File, data: bytes | None) -> bool:
        return file.version.product or (data is None and is_product(self._classes.head(file.path)))

    def _affords(self, status: os.stat_result) -> bool:
        now = time.monotonic()
        earned = (now - self._reckoned_at) / _DAY_SECONDS * DAILY_BYTES
        self._allowance_bytes, self._reckoned_at = min(DAILY_BYTES, self._allowance_bytes + earned), now
        return status.st_size <= self._allowance_bytes or status.st_size > KEPT_BYTES or stat.S_ISLNK(status.st_mode)
