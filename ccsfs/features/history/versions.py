"""Finds the version of a file that a request names, or says why there is none."""

from http import HTTPStatus
from typing import NamedTuple

from ccsfs.features.history import events, saves
from ccsfs.features.history.events import Action
from ccsfs.features.history.plan import why_not_kept
from ccsfs.features.history.worker import Worker
from ccsfs.features.requests import Problem
from ccsfs.protocol.encoding import as_text
from coordinator.rules.model import ABSENT, KEPT_BYTES, Content, FileClass
from coordinator.store.history import EXPIRED_NAME, Filter, History, Row, files_at


class Chosen(NamedTuple):
    path: bytes
    number: int
    content: Content

    def __str__(self) -> str:
        return f"{as_text(self.path)}@{self.number}"


def numbered(history: History, path: bytes, number: int) -> Row | None:
    """Numbers go on across a rename, so one that the path itself lacks is looked for under its earlier name."""
    for start in files_at(history, path):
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


def has_lost_its_start(history: History, path: bytes) -> bool:
    """Is its oldest entry a change to something that has expired?"""
    for oldest in list(events.of_file(history, path, Filter()))[-1:]:
        return oldest.action not in (Action.CREATED, Action.FOUND) or oldest.row.other_path == EXPIRED_NAME
    return False


def no_history(worker: Worker, path: bytes) -> Problem:
    with worker.history() as history:
        moved = next((to[:-1] for move in history.folder_moves() if (to := move.moved(path + b"/"))), None)
    name, kind = as_text(path) or ".", worker.found[path].kind if path in worker.found else FileClass.GUARDED
    if moved:
        message = f"{name} has moved to {as_text(moved)} with its history; ask about that path."
    elif kind is not FileClass.GUARDED:
        message = f"{name} has no history, since its class is {kind}; ccsfs.toml can make such files guarded."
    else:
        message = f"{name} has no history; check the path, or see `ccsfs log`."
    return Problem(message, HTTPStatus.NOT_FOUND)


def is_folder(worker: Worker, path: bytes) -> bool:
    """What is there now decides, and else what was there last."""
    if not path or worker.is_folder(path):
        return True
    if worker.present(path).digest != ABSENT:
        return False
    with worker.history() as history:
        file, folder = (history.last(history.file_at(one)) for one in (path, path + b"/"))
        if file is None:
            return bool(history.files_in(path + b"/", 1))
    return folder is not None and folder.id > file.id


def version(worker: Worker, path: bytes, number: int | None) -> Chosen:
    """The present one if there is no number. It may be the file's absence."""
    if is_folder(worker, path):
        raise Problem(f"{as_text(path) or '.'} is a folder; name a file in it.")
    present = worker.found[path].version
    if present.number == 0:
        raise no_history(worker, path)
    if number in (None, present.number):
        return Chosen(path, present.number, present.content())
    assert number
    with worker.history() as history:
        row = numbered(history, path, number)
    if row is None:
        what = f"its latest is {present.number}" if number > present.number else "it has expired, or was never kept"
        message = f"{as_text(path)} has no version {number}: {what}; `ccsfs log` lists those that it has."
        raise Problem(message, HTTPStatus.NOT_FOUND)
    return Chosen(path, number, row.content())


def at_time(worker: Worker, path: bytes, time: float) -> Chosen:
    """Also under the file's earlier names. It may be the file's absence."""
    present = version(worker, path, None)
    with worker.history() as history:
        event = next(events.of_file(history, path, Filter(until=time)), None)
    if (found := worker.found[path].version).time <= time and not found.journaled:
        return present
    if event is None:
        message = f"the history has no version of {as_text(path)} from then; `ccsfs log` lists those that it has."
        raise Problem(message, HTTPStatus.NOT_FOUND)
    return Chosen(path, event.row.number, event.row.content())


def previous(worker: Worker, present: Chosen) -> Chosen | None:
    """The last version with other content."""
    with worker.history() as history:
        rows = (event.row for event in events.of_file(history, present.path, Filter()))
        row = next((row for row in rows if row.exists and row.digest != present.content.digest), None)
    return Chosen(row.last_path, row.number, row.content()) if row else None


def data_of(worker: Worker, chosen: Chosen) -> bytes:
    data = worker.data(chosen.content)
    if data is None and worker.is_in_trash(chosen.content):
        raise Problem(f"{chosen} is only in the trash; `ccsfs restore` brings it back.", HTTPStatus.GONE)
    if data is None:
        fate = "is too big for the history" if chosen.content.size > KEPT_BYTES else "is gone"
        message = f"{chosen} {fate}: {why_not_kept(chosen.content)}; `ccsfs log` shows which versions are kept."
        raise Problem(message, HTTPStatus.GONE)
    return data
