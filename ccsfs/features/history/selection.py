"""Which entries an undo takes out, given those that earlier undos have taken out already."""

import math
from http import HTTPStatus
from typing import Final

import msgspec

from ccsfs.features.requests import Problem
from ccsfs.protocol.history import ChangeFilter
from coordinator.rules.model import Cause
from coordinator.store.history import ON_ANY_HOST, Filter, History, Row
from coordinator.store.interface import Batch, Store

_UNDOS: Final = "undos"
"""The store's fact that lists them."""

_MOST_UNDOS: Final = 1000


class Undo(msgspec.Struct, frozen=True):
    agent: str  # Whose changes it took out.
    since: float | None
    only_commit: int | None
    first_id: int
    last_id: int
    spared_files: frozenset[int] = frozenset()
    spared_moves: frozenset[int] = frozenset()  # Single entries, such as those that moved spared folders.
    commit: int | None = None  # Its own, unless it had nothing to change.
    until: float | None = None
    other_agents: tuple[str, ...] = ()  # See `Filter`.
    committed: dict[int, int] = {}  # For a file, the last of the entries that it left to git's commits.

    def wanted(self) -> Filter:
        return Filter(self.agent, self.since or -math.inf, self.until or math.inf, other_agents=self.other_agents)


def load_undos(store: Store) -> list[Undo]:
    return msgspec.json.decode(store.fact(_UNDOS) or "[]", type=list[Undo])


def save_undos(store: Store, undos: list[Undo]) -> None:
    store.write(Batch(facts={_UNDOS: msgspec.json.encode(undos[-_MOST_UNDOS:]).decode()}))


def filter_of(arguments: ChangeFilter, host: str | None) -> Filter:
    """`host` is this one's name, if several share the workspace."""
    agent = arguments.get("agent", "").encode(errors="replace").decode() or None
    if agent and host is not None:
        is_name = "@" not in agent and not agent.rpartition(":")[2].isdecimal()
        agent = agent + ON_ANY_HOST if is_name else agent.removesuffix(f"@{host}")
    since = arguments.get("since")
    return Filter(agent, -math.inf if since is None else since, commit=arguments.get("commit"))


def no_such_changes(wanted: Filter, recent_agents: list[str]) -> Problem:
    if wanted.commit:
        return Problem(f"the history has no step {wanted.commit}; `ccsfs log` lists them.", HTTPStatus.NOT_FOUND)
    agent = (wanted.agent or "").removesuffix(ON_ANY_HOST)
    when = " in that time" if wanted.since > -math.inf else ""
    others = f"the latest are by {', '.join(recent_agents)}" if recent_agents else "see `ccsfs log`"
    return Problem(f"the history has no changes by {agent}{when}; {others}.", HTTPStatus.NOT_FOUND)


class Selection:
    def __init__(self, history: History, wanted: Filter, undos: list[Undo]) -> None:
        first_ids = history.first_ids(wanted)
        if not first_ids:
            raise no_such_changes(wanted, history.recent_agents(8))
        self._commits = {undo.commit: undo for undo in undos if undo.commit}
        self._in_force: list[Undo] = []
        for undo in reversed(undos):
            row = _first_change(history, undo.commit) if undo.commit and self._in_force else None
            if not (row and self._undone_by(row)):
                self._in_force.insert(0, undo)
        self.taken_back = self._commits.keys() - {undo.commit for undo in self._in_force}
        """The commits of the undos that have been undone."""
        first_id = min(first_ids.values())
        change = _first_change(history, first_id)
        since = wanted.since if wanted.since > -math.inf else None
        agent = wanted.agent or (change.agent if change else "")
        until, others = wanted.until if wanted.until < math.inf else None, wanted.other_agents
        self.undo = Undo(agent, since, wanted.commit, first_id, history.last_id(), until=until, other_agents=others)
        self._later = [undo for undo in self._in_force if undo.last_id >= first_id]
        self.start = min([first_id, *(undo.first_id for undo in self._later)])
        self.files = None if None in first_ids else {file for file in first_ids if file}
        """Those to replay, or None for all: a folder's move concerns files that the agent never touched."""
        self._reverted: set[int] = set()

    def leave_committed(self, rows: list[Row]) -> None:
        committed = self.undo.committed
        committed.update({row.file: max(row.id, committed.get(row.file, 0)) for row in rows if row.file})
        if moves := {row.id for row in rows if row.file is None}:
            self.undo = msgspec.structs.replace(self.undo, spared_moves=self.undo.spared_moves | moves)

    def _takes_out(self, undo: Undo, row: Row) -> bool:
        if not undo.first_id <= row.id <= undo.last_id or row.cause == Cause.FOUND:
            return False
        is_committed = row.id <= undo.committed.get(row.file or 0, 0)
        if is_committed or row.file in undo.spared_files or row.id in undo.spared_moves:
            return False
        if undo.only_commit:
            return row.commit == undo.only_commit
        # When an agent undoes its own work, that is no further change of its own to take out.
        is_own_undo = row.commit in self._commits and self._commits[row.commit].agent == row.agent
        return undo.wanted().admits(row) and not is_own_undo

    def _undone_by(self, row: Row) -> Undo | None:
        return next((undo for undo in self._in_force if self._takes_out(undo, row)), None)

    def chooses(self, row: Row) -> bool:
        chosen = self._takes_out(self.undo, row) and self._undone_by(row) is None
        if chosen and row.commit in self._commits:
            self._reverted.add(row.commit)
        return chosen

    def hidden_by_deletion(self, rows: list[Row]) -> list[Row]:
        """Those of a deleted file's entries that undos since were asked for, whether git has committed them or not."""
        since = (undo for undo in self._later if undo.last_id >= rows[-1].id)
        undos = [msgspec.structs.replace(undo, spared_moves=frozenset(), committed={}) for undo in since]
        return [row for row in rows if any(self._takes_out(undo, row) for undo in undos)]

    def chooses_or_was_undone(self, row: Row) -> bool:
        """With the undos since, and what they took out: a change that was hidden then must not come to light now."""
        undo = self._undone_by(row) or self._commits.get(row.commit)
        return self.chooses(row) or (undo in self._later and undo is not None and undo.commit not in self._reverted)


def _first_change(history: History, start: int) -> Row | None:
    rows = (row for row in history.rows(start, None) if row.cause != Cause.FOUND)
    return next(rows, None)
