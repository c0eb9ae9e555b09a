"""Versions, refusals and replacements as plain data."""

from ccsfs.engine import explain
from ccsfs.features.requests import Request
from ccsfs.protocol.encoding import as_text
from ccsfs.protocol.status import VersionRow
from ccsfs.protocol.why import RefusalRow, ReplacementRow
from coordinator.rules import ownership
from coordinator.rules.agents import Agent
from coordinator.rules.model import ABSENT, Cause, File, Refusal, Replacement, Version
from coordinator.state.coordinator import Coordinator

NO_SAVES = frozenset({Cause.PUT_BACK, Cause.MODE, Cause.APPEND})
"""The changes that do not redo a refused save."""


def of_version(path: bytes, version: Version) -> VersionRow:
    return {
        "path": as_text(path),
        "version": version.number,
        "agent": version.label or None,
        "cause": version.cause.value,
        "time": version.time,
        "exists": version.digest != ABSENT,
        "other_path": as_text(version.other_path) if version.other_path else None,
    }


def of_refusal(coordinator: Coordinator, refusal: Refusal, request: Request[object], now: float) -> RefusalRow:
    return {
        "id": refusal.id,
        "time": refusal.time,
        "path": as_text(refusal.path),
        "agent": refusal.agent.label,
        "command": refusal.agent.command if request.from_owner else None,
        "address": refusal.message._asdict() if refusal.message else None,
        "act": refusal.act.value,
        "reason": refusal.reason.value,
        "seen_version": refusal.seen_number,
        "version": refusal.version.number,
        "changed_by": refusal.other or None,
        "changed_at": refusal.version.time,
        "has_draft": refusal.draft is not None,
        "can_merge": _may_merge(coordinator, refusal, request),
        "obstacle": refusal.obstacle or None,
        "merged_version": refusal.merged,
        "message": explain.what_happened(refusal, now),
        "next_step": explain.next_step(refusal),
    }


def is_own(agent: Agent, caller: Agent) -> bool:
    """All of the person's terminals are one owner."""
    return (caller.is_person and ownership.is_person(agent)) or _is_same_writer(agent, caller)


def _is_same_writer(agent: Agent, caller: Agent) -> bool:
    heir = agent.heir()
    name = agent.name or (heir.name if heir else None)
    return (heir is not None and caller.descends_from(heir)) or (name is not None and name == caller.name)


def saved_since(coordinator: Coordinator, refusal: Refusal, writer: Agent, file: File) -> bool:
    later = (one for one in recent_versions(coordinator, file) if one.time > refusal.time and one.cause not in NO_SAVES)
    writers = writer, refusal.agent.heir() or writer
    return any(_is_same_writer(author, one) for version in later for author in version.authors[-1:] for one in writers)


def _may_merge(coordinator: Coordinator, refusal: Refusal, request: Request[object]) -> bool:
    """Is it a draft of the caller's that is worth a try? That is as much as can be said without its bytes."""
    if not (request.from_owner and refusal.draft and refusal.bases) or refusal.merged or refusal.obstacle:
        return False
    caller, file = request.caller, coordinator.files.get(refusal.path)
    return is_own(refusal.agent, caller) and not saved_since(coordinator, refusal, caller, file)


def of_replacement(replacement: Replacement) -> ReplacementRow:
    return {
        "time": replacement.time,
        "path": as_text(replacement.path),
        "version": replacement.version.number,
        "authors": authors(replacement.version),
        "replaced_by": replacement.by,
    }


def authors(version: Version) -> list[str]:
    return list(dict.fromkeys(author.label for author in version.authors))


def recent_versions(coordinator: Coordinator, file: File) -> list[Version]:
    """Those that memory still has, newest first, each as it was last amended."""
    recent = [version for other, version in (*coordinator.foreign_edits, *coordinator.commits) if other is file]
    by_number = {version.number: version for version in (*recent, file.version) if version.number}
    return [by_number[number] for number in sorted(by_number, reverse=True)]
