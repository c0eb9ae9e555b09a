"""The report behind `ccsfs inbox`: the caller's notices, messages and, on request, refusals. No verdict changes."""

import contextlib
import time
from collections.abc import Container
from typing import Final

import trio
from msgspec import Struct, field

from ccsfs.engine.settings_mistakes import SettingsMistakes
from ccsfs.features.files import changes, events
from ccsfs.features.inbox.broadcasts import Broadcasts
from ccsfs.features.inbox.cursors import InboxCursors
from ccsfs.features.inbox.delivery import Delivery
from ccsfs.features.requests import Request, Route
from ccsfs.features.status import why
from ccsfs.features.status.why import Explainer
from ccsfs.protocol.encoding import as_text
from ccsfs.protocol.inbox import BranchRow, InboxReply, InboxRequest, NoticeRow
from ccsfs.protocol.text import inbox
from ccsfs.workspace.classes import Classifier
from ccsfs.workspace.foreign_edits import Inspector
from ccsfs.workspace.processes import Processes
from ccsfs.workspace.settings import SETTINGS_FILE, LiveSettings
from coordinator.rules.branches import Branches, Switch
from coordinator.rules.model import Reason, Refusal
from coordinator.rules.strategies import Policy, Strategy
from coordinator.state.coordinator import Coordinator
from coordinator.state.inboxes import Cursor, Inbox
from coordinator.state.notices import Event, KnownVersions, Notice
from coordinator.store.interface import StoreError
from coordinator.text import blame

MOST_NOTICES: Final = 50
MOST_REFUSALS: Final = 5
MOST_DIFF_CHARACTERS: Final = 16_000
"""Of all notices in one answer."""
MOST_HOOK_BYTES: Final = 9000
"""Claude Code shows its model only a preview of over 10,000 characters. The hook may add a warning of its own."""

_HEADS_BYTES = 1000  # What a hook's answer needs beside one diff.
_CHECKED_FILES = 100
_SETTLE_SECONDS = 0.05
_HELD_SECONDS = 0.2
_LONGEST_SLEEP_SECONDS = 3600.0
_REFUSAL_SECONDS = 24 * 3600.0


class _Due(Struct):
    inbox: Inbox
    known: KnownVersions
    last_entry: int | None
    notices: list[Notice]
    more: int
    refusals: list[Refusal] = field(default_factory=list)  # The last for each file, newest first.
    covered: list[Notice] = field(default_factory=list)  # By a refusal, which says it all.
    handed: frozenset[float] = frozenset()
    own: list[Refusal] = field(default_factory=list)  # Also the earlier ones for each file.
    first_entries: dict[bytes, int] = field(default_factory=dict)  # Of the broadcasts.
    is_for_hook: bool = False


class Inboxes(Struct, eq=False):
    _settings: LiveSettings
    _coordinator: Coordinator
    _classes: Classifier
    _processes: Processes
    _inspector: Inspector
    _cursors: InboxCursors
    _broadcasts: Broadcasts
    _delivery: Delivery
    _explainer: Explainer
    _branches: Branches
    _mistakes: SettingsMistakes

    @Route("GET", "/inbox", waits=True)
    async def peek(self, request: Request[InboxRequest]) -> InboxReply:
        return await self._answer(request, clears=False)

    @Route("POST", "/inbox", waits=True)
    async def take(self, request: Request[InboxRequest]) -> InboxReply:
        return await self._answer(request, clears=True)

    async def take_for_hook(self, request: Request[InboxRequest]) -> InboxReply:
        return await self._answer(request, clears=True, is_for_hook=True)

    async def take_changes(self, request: Request[object], except_paths: Container[bytes]) -> str:
        """The changes to files that the caller knows, each with its diff where there is one, whatever the strategy.

        Empty if a formatter could have made them all.
        """
        self._processes.reap()
        box = Inbox.of(request.caller, self._coordinator.agents)
        async with self._cursors.lock(box):
            known = await self._known(box)
            notices = [
                notice._replace(policy=Policy(Strategy.EAGER))
                for notice in known.notices(time.time(), again=True)
                if notice.event is not Event.EXPIRED and notice.file.path not in except_paths
            ]
            cursor = self._cursors.saved.get(box)
            due = _Due(
                box, known, cursor.last_entry, notices[:MOST_NOTICES], 0, handed=cursor.refusals, is_for_hook=True
            )
            report = await self._describe(request, due, shortest=False)
            news = [pair for pair in zip(due.notices, report["notices"], strict=True) if _is_news(*pair)]
            if all(row["diff"] and self._is_layout(notice) for notice, row in news):
                return ""
            due.notices, report["notices"] = [notice for notice, _ in news], [row for _, row in news]
            self._fit(due, report)
            self._clear(due, report)
            return inbox.render(report)

    def _is_layout(self, notice: Notice) -> bool:
        contents = self._coordinator.contents
        old, new = contents.get(notice.known.digest) if notice.known else None, contents.get(notice.version.digest)
        return old is not None and new is not None and blame.differs_in_layout_only(old, new)

    async def _answer(self, request: Request[InboxRequest], clears: bool, is_for_hook: bool = False) -> InboxReply:
        ends_at = time.monotonic() + request.arguments.get("wait", 0)
        while True:
            self._processes.reap()
            box = Inbox.of(request.caller, self._coordinator.agents)
            async with self._cursors.lock(box):
                changed = self._cursors.next_commit()
                due = await self._collect(request, box)
                due.is_for_hook = is_for_hook
                report = await self._describe(request, due)
                messages = await self._delivery.collect(request, box.owner.label)
                report |= {"messages": messages.messages, "more_messages": messages.more}
                switches = self._branches.news(box.owner)
                report["branches"] = [_branch_row(*one) for one in switches.items()]
                if mistake := self._mistakes.news(box):
                    report["settings_problem"] = mistake
                if is_for_hook:
                    self._fit(due, report)
                report["text"] = inbox.render(report)
                if report["text"] or (left_seconds := ends_at - time.monotonic()) <= 0:
                    if not await self._delivery.hand_over(request, messages, clears):
                        continue
                    if clears:
                        self._clear(due, report)
                        self._branches.hand_over(box.owner, switches)
                        if mistake:
                            self._mistakes.hand_over()
                    return report
            longest_seconds = _HELD_SECONDS if messages.held else _LONGEST_SLEEP_SECONDS
            with trio.move_on_after(max(0, min(left_seconds, due.known.next_expiry() - time.time(), longest_seconds))):
                await changed.wait()
                await trio.sleep(_SETTLE_SECONDS)  # A save has several steps, and commits come in floods.

    def _fit(self, due: _Due, report: InboxReply) -> None:
        """Leaves the last items for the next answer."""
        while (
            len(report["notices"]) + len(report["refusals"]) > 1 and inbox.size(inbox.render(report)) > MOST_HOOK_BYTES
        ):
            if report["notices"]:
                report["notices"].pop()
                report["more"] += 1
                if entry := due.first_entries.get(due.notices.pop().file.path):
                    due.last_entry = entry - 1
            else:
                report["refusals"].pop()
                report["refusals_left_out"] += 1

    async def _known(self, box: Inbox) -> KnownVersions:
        self._classes.changed(SETTINGS_FILE)
        known = KnownVersions(self._coordinator, box, self._settings.current.policy_for)
        await catch_foreign_edits(self._inspector, known)
        return known

    async def _collect(self, request: Request[InboxRequest], box: Inbox) -> _Due:
        cursor, known = self._cursors.saved.get(box), await self._known(box)
        notices = known.notices(time.time())
        news, last_entry, left_out = await self._broadcasts.since(
            box, known, cursor.last_entry, MOST_NOTICES - len(notices)
        )
        due = _Due(box, known, last_entry, [], left_out, handed=cursor.refusals)
        due.first_entries = {notice.file.path: entry for entry, notice in news.items()}
        if request.arguments.get("refusals"):
            self._add_refusals(due)
        explained = {(refusal.path, refusal.version.digest) for refusal in due.refusals[:MOST_REFUSALS]}
        for notice in *notices, *news.values():
            (due.covered if (notice.file.path, notice.version.digest) in explained else due.notices).append(notice)
        due.more += len(due.notices[MOST_NOTICES:])
        del due.notices[MOST_NOTICES:]
        return due

    def _add_refusals(self, due: _Due) -> None:
        coordinator, since = self._coordinator, time.time() - _REFUSAL_SECONDS
        own = [one for one in reversed(coordinator.refusals) if one.time > since and due.inbox.answers_for(one.agent)]
        last = {one.path: one for one in reversed(own) if one.time not in due.handed}
        for refusal in sorted(last.values(), key=lambda one: -one.time):
            writer, file = refusal.agent.heir(), coordinator.files.get(refusal.path)
            is_over = refusal.merged or (writer and events.saved_since(coordinator, refusal, writer, file))
            if refusal.reason is Reason.MERGED or not is_over:
                due.refusals.append(why.most_telling(refusal, own) if len(due.refusals) < MOST_REFUSALS else refusal)
        due.handed, due.own = frozenset(one.time for one in coordinator.refusals if one.time in due.handed), own

    async def _describe(self, request: Request[object], due: _Due, shortest: bool = True) -> InboxReply:
        """Without the branches, the messages and the text."""
        notices = await self._with_diffs(request, due, shortest)
        refusals = [await self._explainer.explained(refusal, request) for refusal in due.refusals[:MOST_REFUSALS]]
        for refusal in refusals:
            refusal["own"] = True
            if refusal["draft"]:
                refusal["draft"]["text"] = None
        return {
            "agent": due.inbox.owner.label,
            "now": time.time(),
            "notices": notices,
            "more": due.more,
            "branches": [],
            "refusals": refusals,
            "refusals_left_out": len(due.refusals) - len(refusals),
            "messages": [],
            "more_messages": 0,
            "text": "",
        }

    async def _with_diffs(self, request: Request[object], due: _Due, shortest: bool) -> list[NoticeRow]:
        """Once a diff does not fit, those that would bring one wait for the next answer."""
        notices, due.notices, described, room = due.notices, [], [], MOST_DIFF_CHARACTERS
        for notice in notices:
            diff = None
            if notice.policy.carries_diff and request.from_owner:
                diff = await self._diff(request, notice, shortest) if room > 0 else None
                if diff and due.is_for_hook and inbox.size(diff) > MOST_HOOK_BYTES - _HEADS_BYTES:
                    diff = None
                room -= len(diff or "")
                if room <= 0:
                    due.more += 1
                    continue
            due.notices.append(notice)
            described.append(_as_data(notice, diff))
        return described

    async def _diff(self, request: Request[object], notice: Notice, shortest: bool) -> str | None:
        """None where to read the file is the shorter way, or the only one."""
        coordinator, known, version = self._coordinator, notice.known, notice.version
        if known is None or notice.event is not Event.CHANGED or version.binary:
            return None
        if coordinator.secrets.withholds(request.caller, notice.file.path):
            return None
        base, new = changes.Base(known.digest, known.number), coordinator.contents.get(version.digest)
        change = await changes.describe(coordinator, notice.file.path, base, version, new, shortest)
        return change["text"] if change["kind"] == "diff" and len(change["text"] or "") < MOST_DIFF_CHARACTERS else None

    def _clear(self, due: _Due, report: InboxReply) -> None:
        """What the store fails to note is given again, which is better than never."""
        now = time.time()
        for notice, data in zip(due.notices, report["notices"], strict=True):
            due.known.hand_over(notice, now, with_diff=data["diff"] is not None)
        left_out = {refusal.path for refusal in due.refusals[len(report["refusals"]) :]}
        for notice in due.covered:
            if notice.file.path not in left_out:
                due.known.hand_over(notice, now)
        handed = due.handed | {refusal.time for refusal in due.own if refusal.path not in left_out}
        due.known.use(due.known.files)
        with contextlib.suppress(StoreError):
            self._cursors.saved.set(due.inbox, Cursor(due.last_entry, handed))
            self._coordinator.saved_views.save([notice.file for notice in (*due.notices, *due.covered)])


async def catch_foreign_edits(inspector: Inspector, known: KnownVersions) -> None:
    """The watcher knows nothing of the time before the mount, nor of folders that the kernel has forgotten."""
    files = sorted(known.files, key=lambda file: -known.files[file][1].at)
    doubtful = files[:_CHECKED_FILES] + [
        one for one in files[_CHECKED_FILES:] if one.stamp is None and one.version.digest
    ]
    await inspector.catch_up(doubtful)


def _is_news(notice: Notice, row: NoticeRow) -> bool:
    return row["diff"] is not None or notice.known is None or notice.known.told != notice.version.digest


def _branch_row(git_folder: bytes, switch: Switch) -> BranchRow:
    old, new, agent, at = switch
    return {"git_folder": as_text(git_folder), "old": old, "new": new, "agent": agent, "time": at}


def _as_data(notice: Notice, diff: str | None) -> NoticeRow:
    version = notice.version
    return {
        "path": as_text(notice.file.path),
        "version": version.number,
        "agent": notice.authors[-1] or None,
        "agents": [author for author in notice.authors if author],
        "time": version.time,
        "seen_version": notice.known.number if notice.known else None,
        "event": notice.event.value,
        "other_path": as_text(version.other_path) if notice.event is Event.MOVED and version.other_path else None,
        "strategy": notice.policy.strategy.value,
        "diff": diff,
    }
