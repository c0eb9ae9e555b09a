"""Every owner's uncommitted files with their diffs, as a whole and turn by turn. It is for `ccsfs report`."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Final

from msgspec import Struct

from ccsfs.features.history.turns import Turn, Turns
from ccsfs.features.history.worker import Worker, Workers
from ccsfs.features.requests import Request, Route
from ccsfs.features.work.shares import FileWork, Share, Survey, line_counts
from ccsfs.features.work.survey import Surveyor
from ccsfs.protocol.encoding import as_bytes, as_text
from ccsfs.protocol.work import FileChange, Overview, OverviewReply, OwnersChanges, OwnersWork, TurnsChanges
from coordinator.rules.model import ABSENT
from coordinator.state.secrets import Secrets
from coordinator.text import decoding, diffs

_DIFFED_BYTES: Final = 1 << 20


class _Parts:
    """Names an owner's work in each turn apart, so that a survey takes them for several owners."""

    def __init__(self, worker: Worker) -> None:
        with worker.history() as history:
            self.turns = Turns(history)
        self._named: dict[str, tuple[str, Turn | None]] = {}

    def name(self, owner: str, time: float) -> str:
        if (turn := self.turns.at(owner, time)) is None:
            return owner
        self._named[name := f"{owner}\0{turn.number}"] = owner, turn
        return name

    def of(self, work: FileWork) -> Iterator[tuple[str, Turn | None, Share, Share]]:
        """Each owner and turn, with the owner's share before and after that turn."""
        taken: dict[str, set[str]] = {}
        parts = {name: self._named.get(name, (name, None)) for name in work.owners()}
        for name, (owner, turn) in sorted(parts.items(), key=lambda part: _number(part[1][1])):
            names = taken.setdefault(owner, set())
            before = work.share(names.__contains__)
            names.add(name)
            yield owner, turn, before, work.share(names.__contains__)


class OverviewRoutes(Struct, eq=False):
    _secrets: Secrets
    _surveyor: Surveyor
    _workers: Workers

    @Route("GET", "/work", reads_all=True)
    async def overview(self, request: Request[Overview]) -> OverviewReply:
        scope = as_bytes(request.arguments.get("path", ""))
        survey, parts = await self._surveyor.survey(scope), await self._workers.run(_Parts)
        owners = self._surveyor.summarize(survey, request.caller, scope)
        by_turn = await self._surveyor.survey(scope, parts.name) if parts.turns.all else survey._replace(files=[])
        has_diffs = request.arguments.get("diffs", True)

        def describe(worker: Worker) -> list[OwnersChanges]:
            return _described(owners, survey, by_turn, scope, parts, partial(_change, worker, self._secrets, has_diffs))

        return {"head": survey.head, "owners": await self._workers.run(describe)}


def _described(
    owners: list[OwnersWork],
    survey: Survey,
    by_turn: Survey,
    scope: bytes,
    parts: _Parts,
    change: Callable[[Share, Share], FileChange],
) -> list[OwnersChanges]:
    turns: dict[str, dict[Turn | None, list[FileChange]]] = {}
    for work in by_turn.files:
        for owner, turn, before, after in parts.of(work) if work.is_within(scope) else ():
            if (before.path, before.content) != (after.path, after.content):
                turns.setdefault(owner, {}).setdefault(turn, []).append(change(before, after))
    works = {as_text(work.path): work for work in survey.files}

    def whole(owner: str, work: FileWork) -> FileChange:
        return change(work.share(lambda _: False), work.share(owner.__eq__))

    def listed(found: dict[Turn | None, list[FileChange]]) -> list[TurnsChanges]:
        in_order = sorted(found, key=_number) if any(found) else []
        return [{"turn": turn.number if turn else None, "files": found[turn]} for turn in in_order]

    return [
        {
            "agent": owner["agent"],
            "running": owner["running"],
            "files": [{**whole(owner["agent"], works[file["path"]]), **file} for file in owner["files"]],
            "turns": listed(turns.get(owner["agent"], {})),
        }
        for owner in owners
    ]


def _change(worker: Worker, secrets: Secrets, has_diff: bool, before: Share, after: Share) -> FileChange:
    old, new = before.content, after.content
    added, removed = line_counts(old, new)
    action = "created" if old.digest == ABSENT else "deleted" if new.digest == ABSENT else "changed"
    is_move = before.path != after.path
    change: FileChange = {
        "path": as_text(after.work.path),
        "action": "moved" if is_move else action,
        "from": as_text(before.path) if is_move else None,
        "added": added,
        "removed": removed,
    }
    if not has_diff:
        return change
    if secrets.has_held(after.work.path) or secrets.has_held(after.work.head_path):
        return {**change, "missing": "secret"}
    if old.digest == new.digest:
        return {**change, "hunks": ""}
    if max(old.size, new.size) > _DIFFED_BYTES:
        return {**change, "missing": "too big"}
    old_data, new_data = worker.data(old), worker.data(new)
    if old_data is None or new_data is None:
        return {**change, "missing": "not kept"}
    old_data, new_data = decoding.in_utf8(old_data), decoding.in_utf8(new_data)
    if not (decoding.has_lines(old_data) and decoding.has_lines(new_data)):
        return {**change, "missing": "binary"}
    return {**change, "hunks": as_text(diffs.hunks(old_data, new_data))}


def _number(turn: Turn | None) -> int:
    return turn.number if turn else 0
