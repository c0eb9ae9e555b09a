"""Who holds what: views and open handles, merged to one grant for each path and label."""

import time
from collections import Counter
from collections.abc import Container, Sequence
from enum import IntEnum
from operator import attrgetter
from typing import Final, NamedTuple

from ccsfs.base import running_time
from ccsfs.base.pacing import slices
from ccsfs.protocol.encoding import as_text
from ccsfs.protocol.status import GrantRow
from ccsfs.workspace.nodes import Nodes
from coordinator.rules import views
from coordinator.rules.grants import Grant, Use
from coordinator.rules.model import ABSENT, File
from coordinator.state.coordinator import Coordinator

_WRITING: Final = frozenset({Use.REWRITE, Use.APPEND, Use.WILL_REWRITE})


class Mode(IntEnum):
    """From the weakest to the strongest."""

    INVALID = 0
    SHARED = 1
    EXCLUSIVE = 2


class Holding(NamedTuple):
    mode: Mode
    since: float
    number: int
    label: str
    file: File
    is_open: bool

    def as_data(self, now: float) -> GrantRow:
        data: GrantRow = {
            "path": as_text(self.file.path),
            "agent": self.label,
            "mode": self.mode.name,
            "version": self.number,
            "since": self.since,
            "age_seconds": round(max(0.0, now - self.since), 3),
            "open": self.is_open,
        }
        if self.mode is Mode.INVALID:
            version = self.file.version
            data["present_version"], data["exists"] = version.number, version.digest != ABSENT
            data["changed_by"], data["changed_at"] = version.changed_by or None, version.time
        return data


class Holdings:
    """The grants on some files: all or the newest of each mode, and how many of each mode each label has."""

    def __init__(self, limit: int | None, unlisted: Container[str]) -> None:
        """The grants of `unlisted` labels are only counted."""
        self._limit = limit
        self._unlisted = unlisted
        self._kept: dict[Mode, list[Holding]] = {mode: [] for mode in Mode}
        self.counts: Counter[tuple[str, Mode]] = Counter()

    async def gather(self, handles: dict[File, list[Grant]], files: Sequence[File], with_absent: bool) -> None:
        """`with_absent`: to know that a file is gone counts as a grant too."""
        now = time.time()
        async for some in slices(files[::-1]):  # Those that came into play last tend to have the newest grants.
            for file in self._count_unlisted(some, handles, now):
                for holding in _on(file, handles.get(file, ()), now, with_absent):
                    self.counts[holding.label, holding.mode] += 1
                    if holding.label not in self._unlisted:
                        self._kept[holding.mode].append(holding)
            if self._limit is not None:
                self._kept = {mode: self._newest(mode) for mode in Mode}

    def listed(self) -> list[Holding]:
        return [holding for mode in (Mode.EXCLUSIVE, Mode.INVALID, Mode.SHARED) for holding in self._newest(mode)]

    def of(self, label: str) -> int:
        return sum(self.counts[label, mode] for mode in Mode)

    def total(self, mode: Mode) -> int:
        return sum(count for (_, counted), count in self.counts.items() if counted is mode)

    def _newest(self, mode: Mode) -> list[Holding]:
        return sorted(self._kept[mode], key=attrgetter("since"), reverse=True)[: self._limit]

    def _count_unlisted(self, files: Sequence[File], handles: Container[File], now: float) -> Sequence[File]:
        """What a search leaves is one fresh view of each file, which a summary only counts. Returns the other files."""
        shared = self._kept[Mode.SHARED]
        if not shared or len(shared) != self._limit:
            return files
        oldest_listed, labels, others = shared[-1].since, [], []
        for file in files:
            if len(file.views) == 1 and file not in handles:
                [(agent, view)] = file.views.items()
                is_fresh = view.digest == file.version.digest != ABSENT and not views.has_expired(view, now)
                if is_fresh and not agent.ended and view.at <= oldest_listed:
                    labels.append(agent.label)
                    continue
            if file.views or file in handles:
                others.append(file)
        self.counts.update({(label, Mode.SHARED): count for label, count in Counter(labels).items()})
        return others


def _on(file: File, grants: Sequence[Grant], now: float, with_absent: bool) -> list[Holding]:
    present = file.version.digest
    held: dict[str, Holding] = {}
    for agent, view in file.views.items():
        if agent.ended or views.has_expired(view, now) or (view.digest == present == ABSENT and not with_absent):
            continue
        mode, rival = Mode.SHARED if view.digest == present else Mode.INVALID, held.get(agent.label)
        if rival is None or (mode, view.at) > rival[:2]:
            held[agent.label] = Holding(mode, view.at, view.number, agent.label, file, False)
    for grant in grants:
        label, since = grant.agent.label, time.time() - (running_time.now() - grant.since)
        mode, rival = Mode.EXCLUSIVE if grant.use in _WRITING else Mode.SHARED, held.get(label)
        if rival and mode is Mode.SHARED:  # Holding a file open does not make a stale view fresh.
            held[label] = rival._replace(is_open=True)
        elif rival is None or (mode, since) > rival[:2]:
            held[label] = Holding(mode, since, file.version.number, label, file, True)
    return list(held.values())


def open_grants(nodes: Nodes, coordinator: Coordinator) -> dict[File, list[Grant]]:
    found: dict[File, list[Grant]] = {}
    for node in [node for node in nodes.by_id.values() if node.handles]:
        if grants := [handle.grant for handle in node.handles if handle.grant]:
            for path in node.paths():
                if file := coordinator.files.peek(path):
                    found.setdefault(file, []).extend(grants)
    return found
