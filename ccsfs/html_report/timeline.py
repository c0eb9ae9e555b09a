"""A run's reads, commits, refusals and messages as one list of events, oldest first."""

from operator import itemgetter
from typing import Final

from ccsfs.engine import explain
from ccsfs.features.history.events import Action, Event
from ccsfs.html_report.excerpts import Excerpts
from ccsfs.html_report.figures import is_stale
from ccsfs.html_report.lineage import LineageGraph
from ccsfs.html_report.run import Refused, Run
from ccsfs.protocol.encoding import Report, as_text
from coordinator.rules.model import ABSENT, Extent, Reason
from coordinator.state.lineage import Node
from coordinator.store.history import TICKS_PER_SECOND

_COMMAND_CHARACTERS: Final = 200


def timeline(run: Run, lineage: LineageGraph, excerpts: Excerpts | None) -> list[Report]:
    found: list[tuple[Report, Event | Refused]] = [(_change(one, lineage), one) for one in run.changes]
    found += ((_refusal(one), one) for one in run.refused)
    found.sort(key=lambda pair: pair[0]["time"])
    if excerpts:
        for event, source in reversed(found):
            event |= _change_texts(source, excerpts) if isinstance(source, Event) else _refusal_texts(source, excerpts)
    events = [event for event, _ in found]
    for read, agent in run.reads:
        time, path = read.tick / TICKS_PER_SECOND, as_text(read.path)
        events.append({"kind": "read", "time": time, "agent": agent, "path": path, "version": read.number})
    return sorted(events, key=itemgetter("time"))


def _change(event: Event, lineage: LineageGraph) -> Report:
    row, action, previous = event
    facts = {
        "kind": "commit",
        "time": row.time,
        "agent": row.agent,
        "path": as_text(row.present_path or row.path),
        "version": row.number or None,
        "commit": row.commit,
        "reason": row.reason,
        "node": lineage.numbers.get(Node.of(row)),
    }
    if address := row.message:
        return facts | {"kind": "sent" if row.exists else "taken", "message": address._asdict()}
    is_move = action in (Action.MOVED_HERE, Action.MOVED_AWAY)
    return facts | {
        "action": action.value,
        "cause": row.cause,
        "forced": bool(row.forced),
        "previous_version": previous.number if previous and not is_move else None,
        "other_path": as_text(row.other_path) if is_move and row.other_path else None,
    }


def _refusal(refused: Refused) -> Report:
    refusal, _, path = refused
    facts = {
        "kind": "merged" if refusal.reason is Reason.MERGED else "refusal",
        "time": refusal.time,
        "agent": refusal.agent.label,
        "path": as_text(path),
        "version": refusal.version.number or None,
        "seen_version": refusal.seen_number,
        "reason": refusal.reason.value,
        "stale": is_stale(refusal),
        "explanation": explain.what_happened(refusal, refusal.time),
    }
    return facts | {"message": refusal.message._asdict()} if refusal.message else facts


def _change_texts(event: Event, excerpts: Excerpts) -> Report:
    row, action, previous = event
    found: Report = {"command": row.command[:_COMMAND_CHARACTERS] or None}
    if row.message:
        return found | {"body": excerpts.body(row.digest, True)} if row.exists else found
    if row.file is None or action is Action.MOVED_AWAY:
        return found
    old = previous.digest if previous else ABSENT if action is Action.CREATED else None
    return found | {"diff": excerpts.diff(old, row.digest, max(row.size, previous.size if previous else 0))}


def _refusal_texts(refused: Refused, excerpts: Excerpts) -> Report:
    """What its writer had missed, and what it meant to save."""
    refusal = refused.refusal
    found: Report = {"command": refusal.agent.command[:_COMMAND_CHARACTERS] or None}
    seen, held = refusal.seen_digest, refusal.version
    if refusal.message:
        return found | {"body": excerpts.body(refusal.draft, False)} if refusal.draft else found
    if is_stale(refusal) or refusal.reason is Reason.MERGED:
        missed = refusal.bases[0] if seen in (None, held.digest) and refusal.bases else seen
        if missed != held.digest:
            found["diff"] = excerpts.diff(missed or ABSENT, held.digest, held.size)
    if refusal.draft and refusal.extent is Extent.WHOLE:
        found["draft"] = excerpts.diff(held.digest, refusal.draft)
    return found
