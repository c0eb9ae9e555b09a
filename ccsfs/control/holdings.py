"""Who holds what: views and open handles, merged to one grant for each path and label."""

import heapq
import time
from collections import Counter
from collections.abc import Sequence
from enum import IntEnum
from operator import itemgetter
from typing import Final, NamedTuple

from ccsfs.control.pacing import slices
from ccsfs.guard.core import Guard
from ccsfs.reports import Report, as_text
from coordinator import views
from coordinator.grants import Grant, Use
from coordinator.model import ABSENT, File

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

    def as_data(self, now: float) -> Report:
        data = {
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
    """The grants on some files, by mode, and how many of each mode each label has."""

    def __init__(self) -> None:
        self.by_mode: dict[Mode, list[Holding]] = {mode: [] for mode in Mode}
        self.counts: Counter[tuple[str, Mode]] = Counter()

    async def gather(self, guard: Guard, files: Sequence[File], with_absent: bool) -> None:
        """`with_absent`: to know that a file is gone counts as a grant too."""
        handles, now = _open_grants(guard), time.time()
        async for some in slices(files):
            found = [holding for file in some for holding in _on(file, handles.get(file, ()), now, with_absent)]
            self.counts.update(map(itemgetter(3, 0), found))
            for holding in found:
                self.by_mode[holding.mode].append(holding)

    async def newest(self, mode: Mode, limit: int | None) -> list[Holding]:
        if limit is None:
            return sorted(self.by_mode[mode], key=itemgetter(1), reverse=True)
        best: list[Holding] = []
        async for some in slices(self.by_mode[mode], 4000):
            best = heapq.nlargest(limit, [*best, *reversed(some)], key=itemgetter(1))
        return best


def _on(file: File, grants: Sequence[Grant], now: float, with_absent: bool) -> list[Holding]:
    present = file.version.digest
    held: dict[str, Holding] = {}
    for agent, view in file.views.items():
        if views.has_expired(view, now) or (view.digest == present == ABSENT and not with_absent):
            continue
        mode, rival = Mode.SHARED if view.digest == present else Mode.INVALID, held.get(agent.label)
        if rival is None or (mode, view.at) > rival[:2]:
            held[agent.label] = Holding(mode, view.at, view.number, agent.label, file, False)
    for grant in grants:
        label, since = grant.agent.label, time.time() - (time.monotonic() - grant.since)
        mode, rival = Mode.EXCLUSIVE if grant.use in _WRITING else Mode.SHARED, held.get(label)
        if rival and mode is Mode.SHARED:  # Holding a file open does not make a stale view fresh.
            held[label] = rival._replace(is_open=True)
        elif rival is None or (mode, since) > rival[:2]:
            held[label] = Holding(mode, since, file.version.number, label, file, True)
    return list(held.values())


def _open_grants(guard: Guard) -> dict[File, list[Grant]]:
    found: dict[File, list[Grant]] = {}
    for node in [node for node in guard.nodes.by_id.values() if node.handles]:
        if grants := [handle.grant for handle in node.handles if handle.grant]:
            for path in node.paths():
                if file := guard.coordinator.files.peek(path):
                    found.setdefault(file, []).extend(grants)
    return found
