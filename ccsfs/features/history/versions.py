"""Finds one version of a file."""

from ccsfs.features.history import events, saves
from ccsfs.features.history.events import Action
from coordinator.store.history import EXPIRED_NAME, Filter, History, Row


def numbered(history: History, path: bytes, number: int) -> Row | None:
    """Numbers go on across a rename, so one that the path itself lacks is looked for under its earlier name."""
    file = history.file_at(path)
    for start in (file, *history.displaced_by([file])) if file else ():
        one: int | None = start
        visited = set()
        while one not in visited:
            visited.add(one)
            if (row := history.before(one, number + 1)) and row.number == number:
                return row
            arrival = history.after(one, number)
            departure = saves.origin_of(history, arrival) if arrival else None
            if departure and number < departure.number:
                one = departure.file
    return None


def previous(history: History, path: bytes, digest: bytes) -> Row | None:
    """The newest version with other content than this."""
    file = history.file_at(path)
    rows = (event.row for event in events.of_file(history, file, Filter())) if file else ()
    return next((row for row in rows if row.exists and row.digest != digest), None)


def has_lost_its_start(history: History, path: bytes) -> bool:
    """Is its oldest entry a change to something that has expired?"""
    file = history.file_at(path)
    for oldest in list(events.of_file(history, file, Filter()))[-1:] if file else ():
        return oldest.action not in (Action.CREATED, Action.FOUND) or oldest.row.other_path == EXPIRED_NAME
    return False


def moved_with_folder(history: History, path: bytes) -> bytes | None:
    """Where a renamed folder has taken the path, with its history."""
    for move in history.folder_moves():
        if move.other_path and (path + b"/").startswith(move.other_path + b"/"):
            return move.path + path[len(move.other_path) :]
    return None
