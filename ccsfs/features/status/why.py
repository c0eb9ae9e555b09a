"""The report behind `ccsfs why`: a refusal, what led to it, and what has become of it. No view changes here."""

import contextlib
import itertools
import time

from msgspec import Struct

from ccsfs.base import retry
from ccsfs.features.files import changes, events
from ccsfs.features.files.changes import Base
from ccsfs.features.files.merge import Merging
from ccsfs.features.requests import Request, Route
from ccsfs.protocol.encoding import as_bytes, as_text
from ccsfs.protocol.files import Change
from ccsfs.protocol.why import DraftRow, Explanation, WhyReply, WhyRequest
from ccsfs.workspace.foreign_edits import Inspector
from ccsfs.workspace.processes import Processes
from coordinator import tuning
from coordinator.rules import staleness, views
from coordinator.rules.agents import Agent, Role
from coordinator.rules.model import BY_SETTINGS, HELD, WARNINGS, File, Reason, Refusal
from coordinator.state.coordinator import Coordinator
from coordinator.text.decoding import is_binary
from coordinator.text.globs import within


class Explainer(Struct, eq=False):
    _coordinator: Coordinator
    _processes: Processes
    _inspector: Inspector
    _merging: Merging

    @Route("GET", "/why")
    async def report(self, request: Request[WhyRequest]) -> WhyReply:
        caller, scope = request.caller, as_bytes(request.arguments.get("path", ""))
        self._processes.reap()
        refusals = [refusal for refusal in reversed(self._coordinator.refusals) if within(refusal.path, scope)]
        own = [refusal for refusal in refusals if events.is_own(refusal.agent, caller)] or refusals[:1]
        chosen = most_telling(own[0], refusals) if own else None
        drafted = next((one for one in (chosen, *own) if one and one.draft), None) if request.from_owner else None
        replacements = [
            events.of_replacement(replacement)
            for replacement in reversed(self._coordinator.replacements)
            if within(replacement.path, scope)
            and any(events.is_own(author, caller) for author in replacement.version.authors)
        ]
        return {
            "agent": caller.label,
            "path": as_text(scope),
            "now": time.time(),
            "refusal": await self.explained(chosen, request) if chosen else None,
            "draft": _draft(self._coordinator, drafted, caller, scope) if drafted else None,
            "replacements": replacements,
        }

    async def explained(self, refusal: Refusal, request: Request[object]) -> Explanation:
        coordinator = self._coordinator
        with contextlib.suppress(OSError):  # What was refused can be told even if the file is out of reach now.
            await retry.run(lambda: self._inspector.inspect(refusal.path))
        file, heir, now = coordinator.files.get(refusal.path), refusal.agent.heir(), time.time()
        writer = request.caller if heir and request.caller.descends_from(heir) else heir
        resolution = _resolution(coordinator, refusal, writer, file, now) if writer else None
        facts, version = events.of_refusal(coordinator, refusal, request, now), file.version
        if facts["can_merge"]:
            outcome = await self._merging.try_draft(refusal, version, coordinator.contents.get(version.digest))
            facts |= {"can_merge": outcome.data is not None, "obstacle": outcome.obstacle or None}
        return {
            **facts,
            "own": events.is_own(refusal.agent, request.caller),
            "resolved": resolution is not None,
            "resolution": resolution,
            "present_version": file.version.number,
            "draft": _draft(coordinator, refusal, request.caller) if request.from_owner else None,
            "change": await self._change(request, refusal, file),
        }

    async def _change(self, request: Request[object], refusal: Refusal, file: File) -> Change | None:
        is_as_found = refusal.reason is Reason.TRANSACTION and refusal.seen_digest == refusal.version.digest
        if refusal.reason in HELD | BY_SETTINGS | WARNINGS or is_as_found:
            return None
        coordinator, version = self._coordinator, refusal.version
        base = _base(coordinator, refusal, file)
        if not request.from_owner:
            return changes.without_text("withheld", version, base)
        if coordinator.secrets.withholds(request.caller, refusal.path):
            return changes.without_text("secret", version, base)
        new = coordinator.contents.get(version.digest)
        change = await changes.describe(coordinator, refusal.path, base, version, new, shortest=False)
        if base is None and refusal.reason is Reason.OLD_BUFFER:
            change["base_kept"] = False
        return change


def most_telling(last: Refusal, refusals: list[Refusal]) -> Refusal:
    """An editor goes on trying after its save was refused. Of such a run, the attempt that left the draft."""
    if last.draft or last.agent.role is not Role.PROGRAM:
        return last
    run = (one for one in refusals if one.agent is last.agent and 0 <= last.time - one.time < tuning.RETRY_SECONDS)
    return next((one for one in run if one.path == last.path and one.draft and not one.merged), last)


def _resolution(coordinator: Coordinator, refusal: Refusal, writer: Agent, file: File, now: float) -> str | None:
    if refusal.merged and refusal.reason is not Reason.MERGED:
        return "merged"
    if events.saved_since(coordinator, refusal, writer, file):
        return "saved"
    if refusal.reason in (Reason.CLAIMED, Reason.GATED):
        return None  # No read mends that.
    found = views.judged_by(writer, file, now)
    if (
        found is None
        or refusal.reason in BY_SETTINGS
        or found[1].at <= refusal.time
        or not staleness.has_seen(writer, file, now)
    ):
        return None
    return None if refusal.reason is Reason.OLD_BUFFER and views.possible_bases(file, *found, now) else "read"


def _draft(coordinator: Coordinator, refusal: Refusal, caller: Agent, named: bytes | None = None) -> DraftRow | None:
    data, secrets = coordinator.contents.get(refusal.draft) if refusal.draft else None, coordinator.secrets
    if data is None:
        return None
    paths = [path for path in (refusal.path, refusal.source, secrets.resembled(data)) if path]
    is_withheld = secrets.withholds(caller, *paths, named=named)
    return {"size": len(data), "binary": is_binary(data), "text": None if is_withheld else as_text(data)}


def _base(coordinator: Coordinator, refusal: Refusal, file: File) -> Base | None:
    """What the writer took the file to hold."""
    version = refusal.version
    if refusal.reason is Reason.UNREAD_CHANGE and (missed := refusal.first_missed):
        history = itertools.islice(coordinator.files.history(file), tuning.MOST_VERSIONS)
        before = (one for one in history if one.number < missed.number and one.label != missed.label)
        return next((Base(one.digest, one.number) for one in before), None)
    if refusal.reason in (Reason.UNREAD_WORK, Reason.UNREAD_CHANGE):
        return None
    if refusal.reason is Reason.MERGED:
        digest = refusal.bases[-1]
        is_view = digest == refusal.seen_digest
        return Base(digest, refusal.seen_number) if is_view else Base.known_by(digest, coordinator, file)
    if refusal.reason in (Reason.STALE, Reason.DELETED, Reason.TRANSACTION) and refusal.seen_digest not in (
        None,
        version.digest,
    ):
        return Base(refusal.seen_digest or b"", refusal.seen_number)
    # Its view was of the very version, so the base of its save lies further back.
    for holder in refusal.agent.lineage():
        if view := file.views.get(holder):
            if view.number < version.number and view.digest != version.digest:
                return Base(view.digest, view.number)
            if older := [digest for digest in view.older if digest != version.digest]:
                return Base.known_by(older[0], coordinator, file)
            if view.base and view.base[1] < version.number and view.base[0] != version.digest:
                return Base(*view.base)
    for earlier in events.recent_versions(coordinator, file):
        if earlier.number < version.number and earlier.digest != version.digest:
            return Base(earlier.digest, earlier.number)
    return None
