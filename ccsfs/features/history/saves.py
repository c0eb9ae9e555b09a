"""Tells the steps of a save from what people mean by a rename or a deletion.

Tools save by renaming a temporary file onto the path, or by creating it anew after they have removed it or moved it.
"""

import re
from typing import Final

from coordinator import tuning
from coordinator.rules.model import Cause
from coordinator.store.history import History, Row

_TEMPORARY_SECONDS: Final = 60.0
_TEMPORARY_VERSIONS: Final = 4
_TEMPORARY_NAME: Final = re.compile(rb"^\.|^tmp|(?<![a-z])te?mp(?![a-z])|\.(?:new|part|partial)$", re.IGNORECASE)
_ASKED_FOR: Final = (Cause.RESTORE, Cause.UNDO, Cause.TRANSACTION)
_FINISHING: Final = (Cause.MODE, Cause.APPEND)


def follows_at_once(earlier: Row, later: Row) -> bool:
    is_asked_for = earlier.cause in _ASKED_FOR or later.cause in _ASKED_FOR
    return earlier.agent == later.agent and later.time - earlier.time < tuning.JUST_REMOVED_SECONDS and not is_asked_for


def creates(row: Row, previous: Row | None) -> bool:
    return not previous.exists if previous else row.number == 1 or row.cause == Cause.MOVE


def creation_of(history: History, end: Row) -> Row | None:
    """The only content that a file had before this removal or move, if the same agent made it."""
    row = history.before(end.file, end.number)
    for _ in range(_TEMPORARY_VERSIONS):
        if row is None or not row.exists or row.agent != end.agent:
            break
        earlier = history.before(row.file, row.number)
        if creates(row, earlier):
            return row
        row = earlier if row.cause in _FINISHING else None
    return None


def ends_temporary(history: History, departure: Row) -> bool:
    """Is this the rename of a file that was only made to be renamed?"""
    if departure.exists or departure.cause != Cause.MOVE or departure.other_path is None:
        return False
    creation = creation_of(history, departure)
    if creation is None or creation.cause not in (Cause.WRITE, Cause.APPEND):
        return False
    replaces = _replaces(history, departure)
    earlier = None if replaces else history.before(creation.file, creation.number)
    if earlier and follows_at_once(earlier, creation) and not _replaces(history, earlier):
        return False  # That was no creation but a save, of a file with a past.
    if has_temporary_name(departure.path):
        return departure.time - creation.time < _TEMPORARY_SECONDS
    return follows_at_once(creation, departure) and (replaces or creation.command == departure.command)


def _replaces(history: History, departure: Row) -> bool:
    arrival = history.counterpart(departure)
    return arrival is not None and arrival.cause != Cause.MOVE


def begins_save(history: History, removal: Row) -> bool:
    """Is this removal, or move away, followed at once by new content for the same path?"""
    if removal.exists or removal.cause in (Cause.DISCARD, Cause.PUT_BACK):
        return False
    following = history.after(removal.file, removal.number)
    if following is None or not following.exists or not follows_at_once(removal, following):
        return False
    departure = history.counterpart(following)
    return departure is None or ends_temporary(history, departure)


def awaits_mode(history: History, row: Row) -> bool:
    """Has a save made the file anew, to set its mode at once?"""
    following = history.after(row.file, row.number) if row.cause == Cause.WRITE else None
    if following is None or following.cause != Cause.MODE or not follows_at_once(row, following):
        return False
    removal = history.before(row.file, row.number)
    return removal is not None and begins_save(history, removal)


def is_arrival(row: Row) -> bool:
    """Did it come from another name? A save by rename over a file, merged or not, is that file's edit."""
    return row.exists and row.other_path is not None and (row.cause == Cause.MOVE or row.cause in _ASKED_FOR)


def has_temporary_name(path: bytes) -> bool:
    return _TEMPORARY_NAME.search(path.rpartition(b"/")[2]) is not None


def origin_of(history: History, arrival: Row) -> Row | None:
    """The departure from its earlier name, if this is a file that was really renamed."""
    departure = history.counterpart(arrival) if is_arrival(arrival) else None
    if departure is None or ends_temporary(history, departure) or begins_save(history, departure):
        return None
    return departure


def is_temporary(history: History, row: Row) -> bool:
    """Is this an entry of a temporary file, or of a backup that its save removed again?"""
    end: Row | None = row
    for _ in range(_TEMPORARY_VERSIONS):
        if end and end.exists:
            end = history.after(end.file, end.number)
    if end is None or end.exists:
        return False
    if end.cause == Cause.MOVE:
        return ends_temporary(history, end)
    creation = creation_of(history, end) if end.cause == Cause.REMOVE else None
    departure = history.counterpart(creation) if creation and follows_at_once(creation, end) else None
    return departure is not None and begins_save(history, departure)
