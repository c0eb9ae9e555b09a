"""What happened in a part of the workspace since some time: changes, refusals and reads, each oldest first."""

import functools
import heapq
import itertools
import math
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Final, NamedTuple

from ccsfs.features.history import events
from ccsfs.features.history.events import Action, Event
from ccsfs.features.history.turns import Turns
from ccsfs.html_report.cached import CachedHistory
from ccsfs.workspace.secret_files import SecretFiles
from coordinator.rules.agents import Agents, Read
from coordinator.rules.model import Refusal
from coordinator.state.lineage import Lineage
from coordinator.store import records
from coordinator.store.history import Filter
from coordinator.text.globs import within

MOST_CHANGES: Final = 100_000
MOST_REFUSALS: Final = 50_000
"""With more of either, the report starts later. So its figures are always those of one unbroken stretch of time."""

MOST_READS: Final = 100_000
"""Earlier ones are only counted."""


class Scope(NamedTuple):
    path: bytes = b""
    is_folder: bool = True
    since: float = 0.0
    until: float = math.inf  # Reads after this may not be stored yet, and would look lost.
    secrets: Iterable[tuple[str, bool]] = ()  # See `SecretFiles`.
    secret_copies: Iterable[str] = ()


class RefusalEvent(NamedTuple):
    refusal: Refusal
    process: str  # Its agent's key. Several processes may share a label.
    path: bytes  # Where renamed folders have taken the file.


class Run:
    def __init__(self, db: sqlite3.Connection, scope: Scope) -> None:
        self.history = CachedHistory(db)
        self.lineage = Lineage(self.history)
        self.path, self.since, self.until, self.is_cut = scope.path, scope.since, scope.until, False
        changes = list(itertools.islice(self._changes(scope.is_folder), MOST_CHANGES + 1))
        if len(changes) > MOST_CHANGES:
            self._start_after(changes.pop().row.time)
        refused = list(itertools.islice(self._refused(db), MOST_REFUSALS + 1))
        if len(refused) > MOST_REFUSALS:
            self._start_after(refused.pop().refusal.time)
        self.changes = [one for one in reversed(changes) if one.row.time >= self.since]
        self.refused = refused[::-1]
        self._is_secret = functools.cache(SecretFiles(scope.secrets, scope.secret_copies).covers)
        self.turns = Turns(self.history)
        self.read_counts = Counter[str]()
        self.reads = heapq.nlargest(MOST_READS, self._reads())[::-1]

    def is_secret(self, *paths: bytes | None) -> bool:
        """Has a secret's content been at one of these?"""
        return any(self._is_secret(path) for path in paths if path)

    def _start_after(self, time: float) -> None:
        self.since, self.is_cut = max(self.since, math.nextafter(time, math.inf)), True

    def _changes(self, is_folder: bool) -> Iterator[Event]:
        history, wanted = self.history, Filter(since=self.since or -math.inf, until=self.until)
        if is_folder:
            found = events.of_folder(history, self.path and self.path + b"/", wanted)
        else:
            found = events.of_file(history, self.path, wanted)
        return (one for one in found if one.action is not Action.FOUND and not one.row.path.endswith(b"/"))

    def _refused(self, db: sqlite3.Connection) -> Iterator[RefusalEvent]:
        nobody = Agents()
        query = "SELECT record FROM refusals WHERE time BETWEEN ? AND ? ORDER BY id DESC"
        for (record,) in db.execute(query, (self.since, self.until)):
            refusal = records.decode_refusal(record, nobody)
            path = self.lineage.present_path(refusal.path, refusal.time)
            if within(path, self.path) or within(refusal.path, self.path):
                yield RefusalEvent(refusal, records.decode_stored_refusal(record).lineage[0], path)

    def _reads(self) -> Iterator[tuple[Read, str]]:
        """To read a message is to take it, which is a change."""
        for agent, read in self.lineage.reads(self.since, self.until):
            if within(read.path, self.path) and not read.message:
                self.read_counts[agent] += 1
                yield read, agent
