"""What the questions about history share: their arguments, and finding a version."""

import contextlib
import math
from http import HTTPStatus
from typing import NamedTuple

from ccsfs.features.history import selection, versions
from ccsfs.features.history.plan import Remark, why_not_kept
from ccsfs.features.history.worker import Worker
from ccsfs.features.requests import Problem
from ccsfs.features.unconverted import Request
from ccsfs.protocol.encoding import Report, as_text
from coordinator.rules.model import ABSENT, KEPT_BYTES, Content, FileClass
from coordinator.store.history import ON_ANY_HOST, Filter

_LARGEST_NUMBER = 1 << 53


class Chosen(NamedTuple):
    path: bytes
    number: int
    content: Content

    def __str__(self) -> str:
        return f"{as_text(self.path)}@{self.number}"


def time_in(request: Request, name: str) -> float | None:
    if (value := request.arguments.get(name)) is None:
        return None
    with contextlib.suppress(ValueError):
        if math.isfinite(seconds := float(str(value))):
            return seconds
    raise Problem(f"`{name}` is not a time; give it in seconds since 1970.")


def number_in(request: Request, name: str) -> int | None:
    if (value := request.arguments.get(name)) is None:
        return None
    digits = str(value)
    if not (digits.isascii() and digits.isdigit() and len(digits) < 20 and 0 < int(digits) < _LARGEST_NUMBER):
        raise Problem(f"the {name.replace('_', ' ')} is not a number from 1 up; `ccsfs log` lists them.")
    return int(digits)


def flag_in(request: Request, name: str) -> bool:
    if not isinstance(value := request.arguments.get(name, False), bool):
        raise Problem(f"`{name}` is not true or false; give one of those.")
    return value


def filter_in(request: Request) -> Filter:
    since, until = time_in(request, "since"), time_in(request, "until")
    agent = request.text("agent", "").encode(errors="replace").decode() or None
    if agent and (hosts := request.guard.hosts):
        is_name = "@" not in agent and not agent.rpartition(":")[2].isdecimal()
        agent = agent + ON_ANY_HOST if is_name else agent.removesuffix(f"@{hosts.name}")
    start, end = -math.inf if since is None else since, math.inf if until is None else until
    return Filter(agent, start, end, number_in(request, "commit"))


def undos(request: Request) -> list[selection.Undo]:
    return selection.decode(request.guard.coordinator.store.fact(selection.UNDOS))


def no_such_changes(wanted: Filter, problem: selection.NoSuchChanges) -> Problem:
    if wanted.commit:
        return Problem(f"the history has no commit {wanted.commit}; `ccsfs log` lists them.", HTTPStatus.NOT_FOUND)
    agent = (wanted.agent or "").removesuffix(ON_ANY_HOST)
    when = " in that time" if wanted.since > -math.inf or wanted.until < math.inf else ""
    others = f"the latest are by {', '.join(problem.recent_agents)}" if problem.recent_agents else "see `ccsfs log`"
    return Problem(f"the history has no changes by {agent}{when}; {others}.", HTTPStatus.NOT_FOUND)


def no_history(worker: Worker, path: bytes) -> Problem:
    with worker.history() as history:
        moved = versions.moved_with_folder(history, path)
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
        file, folder = (history.before(history.file_at(one), _LARGEST_NUMBER) for one in (path, path + b"/"))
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
        row = versions.numbered(history, path, number)
    if row is None:
        what = f"its latest is {present.number}" if number > present.number else "it has expired, or was never kept"
        message = f"{as_text(path)} has no version {number}: {what}; `ccsfs log` lists those that it has."
        raise Problem(message, HTTPStatus.NOT_FOUND)
    return Chosen(path, number, row.content())


def previous(worker: Worker, present: Chosen) -> Chosen | None:
    """The last version with other content."""
    with worker.history() as history:
        row = versions.previous(history, present.path, present.content.digest)
    return Chosen(row.present_path or row.path, row.number, row.content()) if row else None


def data_of(worker: Worker, chosen: Chosen) -> bytes:
    data = worker.data(chosen.content)
    if data is None:
        fate = "is too big for the history" if chosen.content.size > KEPT_BYTES else "is gone"
        message = f"{chosen} {fate}: {why_not_kept(chosen.content)}; `ccsfs log` shows which versions are kept."
        raise Problem(message, HTTPStatus.GONE)
    return data


def remarks(some: list[Remark]) -> list[Report]:
    return [{"path": as_text(path), "text": text} for path, text in sorted(some)]
