"""What the journal says of a file besides its content: where it was moved from, and who has set its mode."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from ccsfs.features.history import saves
from ccsfs.features.work.shares import Namer, git_mode
from ccsfs.protocol.text.work import PERSON
from ccsfs.workspace.processes.identity import FILE_TOOLS
from coordinator import tuning
from coordinator.rules.model import Cause
from coordinator.store.history import Filter, History, Row


class Origin(NamedTuple):
    path: bytes
    movers: tuple[str, ...]  # The last mover is last.


class Origins:
    def __init__(self, history: History, namer: Namer) -> None:
        self._history, self._namer = history, namer
        self._folder_moves = history.folder_moves()

    def of(self, path: bytes) -> list[Origin]:
        """The file's earlier names, the latest first."""
        found = self._before(self._history.file_at(path), Origin(path, ()), math.inf)
        origins: dict[bytes, Origin] = {path: Origin(path, ())}
        skipped = range(0)  # The movers of a round trip, counted from the last.
        for name, movers in itertools.islice(found, tuning.MOST_VERSIONS):
            if name in origins:
                skipped = range(len(origins[name].movers), len(movers))
            lasting = [mover for index, mover in enumerate(movers[::-1]) if index not in skipped]
            origins.setdefault(name, Origin(name, tuple(lasting[::-1])))
        return [origin for origin in origins.values() if origin.movers]

    def _before(self, file: int | None, here: Origin, until: float) -> Iterator[Origin]:
        arrivals = [row for row in self._rows(file) if saves.is_arrival(row)]
        for row in sorted(arrivals + self._folder_moves, key=lambda row: -row.id):
            movers, source = (self._owner(row), *here.movers), row.other_path or b""
            if row.id < until and row.file is None and here.path.startswith(row.path + b"/"):
                yield (here := Origin(source + here.path[len(row.path) :], movers))
            elif row.id < until and row.file is not None:
                yield Origin(source, movers)
                if departure := self._history.counterpart(row):
                    yield from self._before(departure.file, Origin(source, movers), min(row.id, departure.id))

    def folder_mover(self, path: bytes) -> str | None:
        """Who has last moved away a folder above that path."""
        moves = (row for row in self._folder_moves if row.moved(path))
        return next(map(self._owner, moves), None)

    def mode_setter(self, path: bytes) -> str:
        """Whose change gave the file the mode that git sees now."""
        rows = [row for row in self._rows(self._history.file_at(path)) if row.exists]
        while rows:
            same = list(next(itertools.groupby(rows, lambda row: git_mode(row.mode)))[1])
            source = self._history.counterpart(same[-1]) if same[-1].cause == Cause.MOVE else None
            if source is None:
                return self._owner(same[-1]) if same[-1].cause != Cause.FOUND else PERSON
            rows = [row for row in self._rows(source.file) if row.exists and row.id < source.id]
        return PERSON

    def _owner(self, row: Row) -> str:
        return self._namer(agent_of(row.agent), row.time)

    def _rows(self, file: int | None) -> Iterator[Row]:
        return itertools.islice(self._history.of_file(file, Filter()) if file else (), tuning.MOST_VERSIONS)


def agent_of(label: str) -> str:
    """A move or a mode has only a label. A file tool has one of its own only where the person has typed it."""
    program, _, pid = label.partition(":")
    return PERSON if not label or (pid and (program in FILE_TOOLS or program == "git")) else label
