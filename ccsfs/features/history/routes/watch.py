"""`/watch`: the journal from a cursor on, page by page, with a wait for the next entry. A cursor is an entry's id."""

import functools
import itertools
from typing import Final

import trio
from msgspec import Struct

from ccsfs.base import pacing
from ccsfs.base.state_paths import CONTROL_FOLDER
from ccsfs.features.inbox.cursors import InboxCursors
from ccsfs.features.inbox.inbox import catch_foreign_edits
from ccsfs.features.requests import Request, Route
from ccsfs.protocol.encoding import as_bytes, as_text
from ccsfs.protocol.history import Watch, WatchChange, WatchGap, WatchReply
from ccsfs.workspace.barrier import Barrier
from ccsfs.workspace.foreign_edits import Inspector
from ccsfs.workspace.settings import LiveSettings
from coordinator.rules.agents import Agent
from coordinator.rules.model import Cause, FileClass
from coordinator.state.coordinator import Coordinator
from coordinator.state.inboxes import Inbox
from coordinator.state.notices import KnownVersions
from coordinator.store.history import Row
from coordinator.store.interface import Store
from coordinator.text.globs import within

PAGE_ENTRIES: Final = 1000
_LOOK_SECONDS: Final = 1.0
_FILES_PER_LOOK: Final = 1000
_NO_CHANGES: Final = Cause.FOUND, Cause.DISCARD


class WatchRoutes(Struct, eq=False):
    _settings: LiveSettings
    _coordinator: Coordinator
    _barrier: Barrier
    _cursors: InboxCursors
    _inspector: Inspector

    @Route("GET", "/watch", waits=True)
    async def watch(self, request: Request[Watch]) -> WatchReply:
        scope, cursor = as_bytes(request.arguments.get("path", "")), request.arguments.get("after")
        deadline = trio.current_time() + request.arguments.get("wait", 0)
        looks_at, turns = 0.0, itertools.count(int(trio.current_time()))
        while True:
            if cursor is not None and trio.current_time() >= looks_at:
                await self._look_behind(request.caller, next(turns) if looks_at else None)
                looks_at = trio.current_time() + _LOOK_SECONDS
            committed, end = self._cursors.next_commit(), await self._end()
            cursor = end if cursor is None else cursor
            changes: list[WatchChange | WatchGap] = []
            if cursor != end:
                changes, cursor = await pacing.in_thread(
                    functools.partial(_page, self._coordinator.store, scope, cursor, end)
                )
            if changes or cursor != end or trio.current_time() >= deadline:
                return {"changes": changes, "cursor": cursor, "more": cursor != end}
            with trio.move_on_at(min(deadline, looks_at)):
                await committed.wait()

    async def _look_behind(self, caller: Agent, turn: int | None) -> None:
        """The watcher covers only folders that the kernel knows, and a client of the API may never enter the mount."""
        box = Inbox.of(caller, self._coordinator.agents)
        await catch_foreign_edits(
            self._inspector, KnownVersions(self._coordinator, box, self._settings.current.policy_for)
        )
        if turn is not None:  # It is waiting, so it has the time to go round all that its agent has views of.
            files = [file for holder in box.lineage for file in holder.views if file.kind is FileClass.GUARDED]
            start = turn % (len(files) // _FILES_PER_LOOK + 1) * _FILES_PER_LOOK
            await self._inspector.catch_up(sorted(files, key=lambda file: file.path)[start : start + _FILES_PER_LOOK])

    async def _end(self) -> int:
        """A commit that is under way is in the journal already, but may yet be rolled back."""
        async with self._barrier.closed():
            with self._coordinator.store.history() as history:
                return history.last_id()


def _page(store: Store, scope: bytes, cursor: int, end: int) -> tuple[list[WatchChange | WatchGap], int]:
    with store.history() as history:
        rows = [row for row in itertools.islice(history.rows(cursor + 1, None), PAGE_ENTRIES) if row.id <= end]
    changes: list[WatchChange | WatchGap] = []
    for row in rows:
        if row.id != cursor + 1:
            changes.append(_gap(scope, row.id - 1))
        if _concerns(row, scope):
            changes.append(_change(row))
        cursor = row.id
    if cursor != end and len(rows) < PAGE_ENTRIES:
        changes.append(_gap(scope, cursor := end))
    return changes, cursor


def _concerns(row: Row, scope: bytes) -> bool:
    if row.cause in _NO_CHANGES or within(row.path, CONTROL_FOLDER.encode()):
        return False
    if row.cause == Cause.MOVE_FOLDER:
        return any(within(end, scope) or within(scope, end) for end in (row.path, row.other_path or b""))
    return within(row.path, scope)


def _gap(scope: bytes, cursor: int) -> WatchGap:
    return {"cursor": cursor, "event": "gap", "path": as_text(scope)}


def _change(row: Row) -> WatchChange:
    is_move = row.cause == Cause.MOVE_FOLDER
    return {
        "cursor": row.id,
        "event": "moved folder" if is_move else "written" if row.exists else "deleted",
        "path": as_text(row.path),
        "version": None if is_move else row.number,
        "agent": row.agent or None,
        "commit": row.commit,
        "time": row.time,
        "why": row.reason,
        "other_path": as_text(row.other_path) if row.other_path else None,
    }
