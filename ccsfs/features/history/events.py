"""The journal as people read it: one event for each version, newest first."""

import heapq
from collections.abc import Iterator
from enum import StrEnum
from typing import Final, NamedTuple

from ccsfs.features.history import saves
from coordinator.rules.model import Cause
from coordinator.store.history import Filter, History, Row, files_at

_FEW_FILES: Final = 2000
"""Up to here, merging the files' own histories is quicker than to go through the whole journal."""


class Action(StrEnum):
    FOUND = "found"
    CREATED = "created"
    EDITED = "edited"
    APPENDED = "appended"
    MODE = "mode changed"
    DELETED = "deleted"
    MOVED_HERE = "moved from"
    MOVED_AWAY = "moved to"


class Event(NamedTuple):
    row: Row
    action: Action
    previous: Row | None = None  # What the file was before.


def of_file(history: History, path: bytes, wanted: Filter) -> Iterator[Event]:
    """Also under the file's earlier names."""
    queue: list[tuple[int, Row, Iterator[Row]]] = []
    shown: set[int] = set()

    def follow(rows: Iterator[Row]) -> None:
        if (row := next(rows, None)) and row.id not in shown:
            shown.add(row.id)
            heapq.heappush(queue, (-row.id, row, rows))

    def earlier_name(departure: Row) -> Iterator[Row]:
        """Back to where the file came to that name."""
        assert departure.file
        for row in history.of_file(departure.file, Filter(since=wanted.since), departure.number):
            if not row.exists and not saves.begins_save(history, row):
                return
            yield row

    for file in files_at(history, path):
        follow(history.of_file(file, wanted))
    while queue:
        _, row, rows = heapq.heappop(queue)
        if departure := saves.origin_of(history, row):
            shown.discard(departure.id)
            follow(earlier_name(departure))
        if wanted.admits(row) and (event := _event(history, row)):
            yield event
        follow(rows)


def of_folder(history: History, folder: bytes, wanted: Filter) -> Iterator[Event]:
    """With the entries of folders themselves. A rename inside the folder is one event."""
    files = history.files_in(folder, _FEW_FILES + 1)
    if folder and len(files) <= _FEW_FILES:
        streams = [history.of_file(file, wanted) for file in files + history.displaced_by(files)]
    else:
        streams = [history.of_folder(folder, wanted)]
    moves = [move for move in history.folder_moves() if _concerns(move, folder)]
    for row in heapq.merge(*streams, moves, key=lambda row: -row.id):
        if row.cause == Cause.FOUND or not wanted.admits(row):
            continue
        if row.file is None:
            yield Event(row, Action.MOVED_HERE)
        elif not saves.is_temporary(history, row) and (event := _event(history, row)):
            arrival = history.counterpart(row) if event.action is Action.MOVED_AWAY else None
            is_told_there = arrival and (arrival.present_path or b"").startswith(folder)
            if not (arrival and is_told_there and saves.origin_of(history, arrival)):
                yield event


def _concerns(move: Row, folder: bytes) -> bool:
    ends = (path + b"/" for path in (move.path, move.other_path or b""))
    return any(end.startswith(folder) or folder.startswith(end) for end in ends)


def _event(history: History, row: Row) -> Event | None:
    """None for a step that the next version completes, and for a save that was refused and put back."""
    if is_step(history, row):
        return None
    previous = history.before(row.file, row.number)
    while previous and is_step(history, previous):
        previous = history.before(previous.file, previous.number)
    if row.cause == Cause.PUT_BACK and not (row.exists or (previous and previous.exists)):
        return None
    if not row.exists:
        return Event(row, Action.MOVED_AWAY if row.other_path else Action.DELETED, previous)
    if row.cause == Cause.FOUND:
        return Event(row, Action.FOUND, previous)
    if departure := saves.origin_of(history, row):
        return Event(row, Action.MOVED_HERE, history.before(departure.file, departure.number))
    if saves.creates(row, previous):
        return Event(row, Action.CREATED, previous)
    if previous and previous.digest == row.digest:
        if previous.mode != row.mode:
            return Event(row, Action.MODE, previous)
        if row.cause == Cause.PUT_BACK:
            return None
    return Event(row, Action.APPENDED if row.cause == Cause.APPEND else Action.EDITED, previous)


def is_step(history: History, row: Row) -> bool:
    if row.cause == Cause.BEGUN:
        return history.after(row.file, row.number) is not None
    return saves.begins_save(history, row)
