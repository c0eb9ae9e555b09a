"""The report behind `ccsfs inbox`: the caller's notices, messages and, on request, refusals. No verdict changes."""

import contextlib
import functools
import time
from dataclasses import dataclass, field
from typing import Final

import trio

from ccsfs.base import pacing, retry
from ccsfs.features.files import changes, events
from ccsfs.features.guard import Guard
from ccsfs.features.inbox import broadcasts, delivery
from ccsfs.features.status import why
from ccsfs.features.unconverted import Request
from ccsfs.protocol.encoding import Report, as_text
from ccsfs.protocol.text import inbox
from ccsfs.workspace.backing import stamp
from ccsfs.workspace.settings import SETTINGS_FILE
from coordinator.rules.model import File, Reason, Refusal
from coordinator.state.inboxes import Bookmark, Inbox
from coordinator.state.notices import Event, KnownVersions, Notice
from coordinator.store.interface import StoreError

MOST_NOTICES: Final = 50
MOST_REFUSALS: Final = 5
MOST_DIFF_CHARACTERS: Final = 16_000
"""Of all notices in one answer."""

_CHECKED_FILES = 100
_SETTLE_SECONDS = 0.05
_HELD_SECONDS = 0.2
_LONGEST_SLEEP_SECONDS = 3600.0
_REFUSAL_SECONDS = 24 * 3600.0


@dataclass(slots=True)
class _Mail:
    inbox: Inbox
    mind: KnownVersions
    heard: int | None
    notices: list[Notice]
    more: int
    refusals: list[Refusal] = field(default_factory=list)  # The last for each file, newest first.
    covered: list[Notice] = field(default_factory=list)  # By a refusal, which says it all.
    handed: frozenset[float] = frozenset()


async def peek(request: Request) -> Report:
    return await _answer(request, clears=False)


async def take(request: Request) -> Report:
    return await _answer(request, clears=True)


async def _answer(request: Request, clears: bool) -> Report:
    desk, ends_at = request.guard.cursors, time.monotonic() + request.seconds("wait")
    while True:
        request.guard.processes.reap()
        box = Inbox.of(request.caller, request.guard.coordinator.agents)
        async with desk.lock(box):
            changed = desk.next_commit()
            mail = await _collect(request, box)
            report = await _describe(request, mail)
            post = await delivery.collect(request, box.owner.label)
            report |= {"messages": post.messages, "more_messages": post.more}
            report["text"] = inbox.render(report)
            if report["text"] or (left_seconds := ends_at - time.monotonic()) <= 0:
                if not await delivery.hand_over(request, post, clears):
                    continue
                if clears:
                    _clear(request.guard, mail, report)
                return report
        longest_seconds = _HELD_SECONDS if post.held else _LONGEST_SLEEP_SECONDS
        with trio.move_on_after(max(0, min(left_seconds, mail.mind.next_expiry() - time.time(), longest_seconds))):
            await changed.wait()
            await trio.sleep(_SETTLE_SECONDS)  # A save has several steps, and commits come in floods.


async def _collect(request: Request, box: Inbox) -> _Mail:
    guard, coordinator = request.guard, request.guard.coordinator
    guard.classes.changed(SETTINGS_FILE)
    bookmark, mind = (
        guard.cursors.bookmarks.get(box),
        KnownVersions(coordinator, box, guard.settings.current.policy_for),
    )
    await catch_foreign_edits(guard, mind)
    notices = mind.notices(time.time())
    news, heard, unheard = await broadcasts.since(guard, box, mind, bookmark.heard, MOST_NOTICES - len(notices))
    mail = _Mail(box, mind, heard, [], unheard, handed=bookmark.refusals)
    if request.flag("refusals"):
        _add_refusals(guard, mail)
    explained = {(refusal.path, refusal.version.digest) for refusal in mail.refusals[:MOST_REFUSALS]}
    for notice in *notices, *news:
        (mail.covered if (notice.file.path, notice.version.digest) in explained else mail.notices).append(notice)
    mail.more += len(mail.notices[MOST_NOTICES:])
    del mail.notices[MOST_NOTICES:]
    return mail


async def catch_foreign_edits(guard: Guard, mind: KnownVersions) -> None:
    """The watcher knows nothing of the time before the mount, nor of folders that the kernel has forgotten."""
    files = sorted(mind.files, key=lambda file: -mind.files[file][1].at)
    doubtful = files[:_CHECKED_FILES] + [
        one for one in files[_CHECKED_FILES:] if one.stamp is None and one.version.digest
    ]
    await look_behind(guard, doubtful)


async def look_behind(guard: Guard, files: list[File]) -> None:
    def look(file: File) -> None:
        status = guard.backing.probe(file.path)
        if (stamp(status) if status else None) != file.stamp or (status is None and file.version.digest):
            guard.inspector.inspect(file.path)

    async for some in pacing.slices(files, _CHECKED_FILES):
        for file in some:
            if file not in guard.inspector.unsettled and file.path not in guard.barrier.paths:
                with contextlib.suppress(OSError):
                    await retry.run(functools.partial(look, file))


def _add_refusals(guard: Guard, mail: _Mail) -> None:
    coordinator, since = guard.coordinator, time.time() - _REFUSAL_SECONDS
    own = [one for one in reversed(coordinator.refusals) if one.time > since and mail.inbox.answers_for(one.agent)]
    last = {one.path: one for one in reversed(own) if one.time not in mail.handed}
    for refusal in sorted(last.values(), key=lambda one: -one.time):
        writer, file = refusal.agent.heir(), coordinator.files.get(refusal.path)
        is_over = refusal.merged or (writer and events.saved_since(coordinator, refusal, writer, file))
        if refusal.reason is Reason.MERGED or not is_over:
            mail.refusals.append(why.most_telling(refusal, own) if len(mail.refusals) < MOST_REFUSALS else refusal)
    mail.handed = frozenset(one.time for one in coordinator.refusals if one.time in mail.handed) | {
        one.time for one in own
    }


async def _describe(request: Request, mail: _Mail) -> Report:
    notices = await _with_diffs(request, mail)
    refusals = [await why.explained(refusal, request) for refusal in mail.refusals[:MOST_REFUSALS]]
    for refusal in refusals:
        refusal["own"] = True
        if refusal["draft"]:
            refusal["draft"]["text"] = None
    return {
        "agent": mail.inbox.owner.label,
        "now": time.time(),
        "notices": notices,
        "more": mail.more,
        "refusals": refusals,
        "refusals_left_out": len(mail.refusals) - len(refusals),
    }


async def _with_diffs(request: Request, mail: _Mail) -> list[Report]:
    """Once a diff does not fit, those that would bring one wait for the next answer."""
    due, mail.notices, described, room = mail.notices, [], [], MOST_DIFF_CHARACTERS
    for notice in due:
        diff = None
        if notice.policy.carries_diff and request.from_owner:
            diff = await _diff(request, notice) if room > 0 else None
            room -= len(diff or "")
            if room <= 0:
                mail.more += 1
                continue
        mail.notices.append(notice)
        described.append(_as_data(notice, diff))
    return described


def _as_data(notice: Notice, diff: str | None) -> Report:
    version = notice.version
    return {
        "path": as_text(notice.file.path),
        "version": version.number,
        "agent": notice.author or None,
        "time": version.time,
        "seen_version": notice.known.number if notice.known else None,
        "event": notice.event.value,
        "other_path": as_text(version.other_path) if notice.event is Event.MOVED and version.other_path else None,
        "strategy": notice.policy.strategy.value,
        "diff": diff,
    }


async def _diff(request: Request, notice: Notice) -> str | None:
    """None where to read the file is the shorter way, or the only one."""
    coordinator, known, version = request.guard.coordinator, notice.known, notice.version
    if known is None or notice.event is not Event.CHANGED or version.binary:
        return None
    base, new = changes.Base(known.digest, known.number), coordinator.contents.get(version.digest)
    change = await changes.describe(coordinator, notice.file.path, base, version, new, shortest=True)
    return change["text"] if change["kind"] == "diff" and len(change["text"]) < MOST_DIFF_CHARACTERS else None


def _clear(guard: Guard, mail: _Mail, report: Report) -> None:
    """What the store fails to note is given again, which is better than never."""
    now = time.time()
    for notice, data in zip(mail.notices, report["notices"], strict=True):
        mail.mind.hand_over(notice, now, with_diff=data["diff"] is not None)
    for notice in mail.covered:
        mail.mind.hand_over(notice, now)
    mail.mind.use(mail.mind.files)
    with contextlib.suppress(StoreError):
        guard.cursors.bookmarks.set(mail.inbox, Bookmark(mail.heard, mail.handed))
        guard.coordinator.saved_views.save([notice.file for notice in (*mail.notices, *mail.covered)])
