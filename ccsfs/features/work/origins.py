"""What the journal says of a file besides its content: where it was moved from, and who has set its mode."""

import itertools
import math
from collections.abc import Iterator
from functools import partial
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

    def remover(self, path: bytes) -> str | None:
        """Who has last moved away a folder above that path; or, if the file has left that folder, who did that."""
        moves = [row for row in self._folder_moves if row.moved(path)]
        for first in moves:
            name = path
            for move in reversed(self._folder_moves):
                name = (move.id >= first.id and move.moved(name)) or name
            last = self._history.last(self._history.file_at(name))
            if last and not last.exists and (last.id > first.id or last.path != name):
                return self._owner(last)
        return next(map(self._owner, moves), None)

    def mode_setter(self, path: bytes) -> str:
        """Whose change gave the file the mode that git sees now."""
        later = None
        for row in itertools.islice(self._through_names(path), tuning.MOST_VERSIONS):
            if later is None or git_mode(row.mode) == git_mode(later.mode):
                later = row
            elif row.cause == later.cause == Cause.UNDO:
                continue  # An undo that was taken back.
            elif not saves.awaits_mode(self._history, row):
                break
        return self._owner(later) if later and later.cause != Cause.FOUND else PERSON

    def _through_names(self, path: bytes) -> Iterator[Row]:
        """The versions that the file has had, the latest first."""
        rows = self._rows(self._history.file_at(path))
        while row := next((row for row in rows if row.exists), None):
            yield row
            if saves.is_arrival(row):
                # An undo that brings a deleted file back under another name leaves no entry under the last one.
                source = self._history.counterpart(row)
                file = source.file if source else self._history.file_at(row.other_path or b"")
                rows = itertools.dropwhile(partial(_is_since, source or row), self._rows(file))

    def _owner(self, row: Row) -> str:
        return self._namer(agent_of(row.agent), row.time)

    def _rows(self, file: int | None) -> Iterator[Row]:
        return itertools.islice(self._history.of_file(file, Filter()) if file else (), tuning.MOST_VERSIONS)


def _is_since(earlier: Row, row: Row) -> bool:
    return row.id >= earlier.id


def agent_of(label: str) -> str:
    """A move or a mode has only a label. A file tool has one of its own only where the person has typed it."""
    program, _, pid = label.partition(":")
    return PERSON if not label or (pid and (program in FILE_TOOLS or program == "git")) else label
