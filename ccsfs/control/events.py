"""Versions, refusals and replacements as plain data."""

from ccsfs import explain
from ccsfs.control.requests import Request
from ccsfs.reports import Report, as_text
from coordinator.core import Coordinator
from coordinator.model import ABSENT, File, Refusal, Replacement, Version


def of_version(path: bytes, version: Version) -> Report:
    return {
        "path": as_text(path),
        "version": version.number,
        "agent": version.label or None,
        "cause": version.cause.value,
        "time": version.time,
        "exists": version.digest != ABSENT,
        "other_path": as_text(version.other_path) if version.other_path else None,
    }


def of_refusal(refusal: Refusal, request: Request, now: float) -> Report:
    return {
        "id": refusal.id,
        "time": refusal.time,
        "path": as_text(refusal.path),
        "agent": refusal.agent.label,
        "command": refusal.agent.command if request.from_owner else None,
        "act": refusal.act.value,
        "reason": refusal.reason.value,
        "seen_version": refusal.seen_number,
        "version": refusal.version.number,
        "changed_by": refusal.other or None,
        "changed_at": refusal.version.time,
        "has_draft": refusal.draft is not None,
        "message": explain.what_happened(refusal, now),
        "next_step": explain.next_step(refusal),
    }


def of_replacement(replacement: Replacement) -> Report:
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
