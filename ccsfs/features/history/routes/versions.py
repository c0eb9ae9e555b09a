"""`ccsfs log`, `ccsfs show` and `ccsfs diff`. None of them changes a view."""

import base64
import itertools
import stat
import time
from collections.abc import Callable
from functools import partial
from http import HTTPStatus

from msgspec import Struct

from ccsfs.features.history import events, matching, patches, versions
from ccsfs.features.history.cherry_pick import NotKept
from ccsfs.features.history.events import Action, Event
from ccsfs.features.history.patches import Side
from ccsfs.features.history.selector import Selector
from ccsfs.features.history.turns import Turn, Turns
from ccsfs.features.history.worker import Worker, Workers
from ccsfs.features.requests import Problem, Request, Route
from ccsfs.protocol.encoding import as_bytes, as_text
from ccsfs.protocol.history import Diff, DiffReply, Log, LogEntry, LogReply, Show, ShowReply
from coordinator.rules.model import ABSENT, KEPT_BYTES, NOTHING, Version
from coordinator.state.secrets import Secrets
from coordinator.store.history import Filter, Row


class VersionRoutes(Struct, eq=False):
    _secrets: Secrets
    _workers: Workers
    _selector: Selector

    @Route("GET", "/log")
    async def log(self, request: Request[Log]) -> LogReply:
        given = request.arguments
        wanted, turn = await self._selector.select(given, request.caller)
        if (until := given.get("until")) is not None:
            wanted = wanted._replace(until=min(until, wanted.until))
        path = as_bytes(given.get("path", ""))
        withholds = partial(self._secrets.withholds, request.caller, named=path)
        return await self._workers.run(lambda worker: _log(worker, given, wanted, turn, withholds))

    @Route("GET", "/show")
    async def show(self, request: Request[Show]) -> ShowReply:
        path, number = as_bytes(request.arguments.get("path", "")), request.arguments.get("version")
        if (at := request.arguments.get("at")) is not None and number is not None:
            raise Problem("a version and a time were both given; choose one.")

        def work(worker: Worker) -> ShowReply:
            chosen = versions.version(worker, path, number) if at is None else versions.at_time(worker, path, at)
            if chosen.content.digest == ABSENT:
                last = versions.previous(worker, chosen)
                remedy = f"its last content is {last}" if last else "`ccsfs log` lists its versions"
                raise Problem(f"{chosen} is the file's deletion or move away; {remedy}.", HTTPStatus.NOT_FOUND)
            return {
                "path": as_text(path),
                "version": chosen.number,
                "type": "symlink" if stat.S_ISLNK(chosen.content.mode) else "file",
                "mode": f"{stat.S_IMODE(chosen.content.mode):04o}",
                "size": chosen.content.size,
                "base64": base64.b64encode(versions.data_of(worker, chosen)).decode(),
            }

        return await self._workers.run(work)

    @Route("GET", "/diff")
    async def diff(self, request: Request[Diff]) -> DiffReply:
        given, number, to_number = (
            request.arguments,
            request.arguments.get("version"),
            request.arguments.get("to_version"),
        )
        path, to_path = as_bytes(given.get("path", "")), as_bytes(given.get("to_path", given.get("path", "")))

        def work(worker: Worker) -> DiffReply:
            old, new = versions.version(worker, path, number), versions.version(worker, to_path, to_number)
            if number is None and old == new:
                old = versions.previous(worker, new) or _before_creation(worker, new)
            data = {}
            if old.content.digest != new.content.digest:
                data = {one.content.digest: versions.data_of(worker, one) for one in (old, new)}
            text = patches.patch(
                Side(old.path, old.content), Side(new.path, new.content), lambda one: data.get(one.digest)
            )
            return {"patches": [as_text(text)] if text else [], "entangled": [], "lost": [], "withheld": []}

        return await self._workers.run(work)


def _before_creation(worker: Worker, first: versions.Chosen) -> versions.Chosen:
    with worker.history() as history:
        if versions.has_lost_its_start(history, first.path):
            raise Problem(f"what came before {first} has expired; `ccsfs show` prints the file.", HTTPStatus.GONE)
    return first._replace(content=NOTHING)


def _log(worker: Worker, given: Log, wanted: Filter, turn: Turn | None, withholds: Callable[..., bool]) -> LogReply:
    path, limit, newest = as_bytes(given.get("path", "")), given.get("limit"), given.get("version")
    is_folder = versions.is_folder(worker, path)
    if newest and is_folder:
        matching.require_author(worker, Filter(commit=newest))
    elif newest:
        versions.version(worker, path, newest)
    present = None if is_folder else worker.found[path].version
    with worker.history() as history:
        found = events.of_file(history, path, wanted)
        if is_folder:
            inside = events.of_folder(history, path and path + b"/", wanted)
            found = (event for event in inside if not event.row.path.endswith(b"/"))
        elif present and not present.journaled and present.digest != ABSENT:
            row = _not_journaled(path, present)
            found = itertools.chain([Event(row, Action.FOUND)] if wanted.admits(row) else [], found)
        if newest:
            found = (event for event in found if (event.row.commit if is_folder else event.row.number) <= newest)
        some = list(itertools.islice(found, limit + 1 if limit else None))
        known = Turns(history)
    listed = [(event, known.of(event.row)) for event in some[: limit or None]]
    if present and present.number == 0:
        raise versions.no_history(worker, path)
    if not some and not turn:
        matching.require_author(worker, wanted)
    lacking = worker.lacking(event.row.digest for event in some)
    if present and present.size <= KEPT_BYTES:
        lacking.discard(present.digest)  # The file itself has it.
    entries = [_log_entry(worker, event, its_turn, event.row.digest not in lacking) for event, its_turn in listed]
    for entry, event in zip(entries, some if given.get("patch") else (), strict=False):
        if entry["type"] in ("file", "symlink") and event.action is not Action.FOUND:
            _add_patch(worker, entry, event, withholds)
    return {
        "path": as_text(path),
        "now": time.time(),
        "versions": entries,
        "turns": [one.row() for one in dict.fromkeys([turn, *(its_turn for _, its_turn in listed)]) if one],
        "more": bool(limit and len(some) > limit),
    }


def _add_patch(worker: Worker, entry: LogEntry, event: Event, withholds: Callable[..., bool]) -> None:
    row, previous = event.row, event.previous
    old = Side(previous.path, previous.content()) if previous else Side(row.path, NOTHING)
    old = old if event.action is Action.MOVED_HERE else old._replace(path=row.path)  # Only its folder has moved.
    if withholds(*filter(None, (row.path, row.present_path, row.other_path, previous and previous.path))):
        entry["no_patch"] = "it is a secret, or hidden from you; to see a secret's changes, name its file"
    elif previous is None and event.action is not Action.CREATED:
        entry["no_patch"] = "what came before has expired, or was never kept"
    else:
        try:
            entry["patch"] = as_text(patches.patch(old, Side(row.path, row.content()), worker.data))
        except NotKept as problem:
            entry["no_patch"] = str(problem)


def _not_journaled(path: bytes, version: Version) -> Row:
    """What was merely found reaches the journal with the first change to it."""
    facts = version.cause.value, version.digest, version.size, version.mode, version.time, version.label
    return Row(0, 0, 0, path, path, version.number, 0, *facts, None, "", None, False)


def _log_entry(worker: Worker, event: Event, turn: Turn | None, is_kept: bool) -> LogEntry:
    row, is_move = event.row, event.action in (Action.MOVED_HERE, Action.MOVED_AWAY)
    facts: LogEntry = {
        "path": as_text(row.last_path),
        "version": row.number or None,
        "commit": row.commit or None,
        "turn": turn.number if turn else None,
        "action": event.action.value,
        "cause": row.cause,
        "agent": row.agent or None,
        "command": row.shown_command,
        "reason": row.reason,
        "forced": bool(row.forced),
        "time": row.time,
        "type": "folder" if row.file is None else "symlink" if stat.S_ISLNK(row.mode) else "file",
        "size": row.size if row.exists else None,
        "mode": f"{stat.S_IMODE(row.mode):04o}" if row.exists else None,
        "digest": row.digest.hex() or None,
        "kept": is_kept if row.exists else None,
        "too_big": row.size > KEPT_BYTES,
        "in_trash": worker.is_in_trash(row.content()),
        "path_then": as_text(row.path),
        "other_path": as_text(row.other_path) if is_move and row.other_path else None,
    }
    if not (address := row.message):
        return facts
    action = "sent" if row.exists else "taken"
    return {**facts, "type": "message", "action": action, "mode": None, "message": address._asdict()}
