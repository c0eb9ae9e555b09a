"""A run's reads, steps, refusals and messages as one list of events, oldest first."""

from collections.abc import Iterator
from itertools import islice
from operator import itemgetter
from typing import Final

from msgspec import structs

from ccsfs.engine import explain
from ccsfs.features.history import events as history_events
from ccsfs.features.history.events import Action, Event
from ccsfs.html_report.excerpts import Excerpts
from ccsfs.html_report.figures import Counted, is_stale
from ccsfs.html_report.lineage import LineageGraph
from ccsfs.html_report.run import RefusalEvent, Run
from ccsfs.protocol.encoding import Report, as_text
from coordinator.rules.model import ABSENT, Cause, Extent, Reason, Refusal
from coordinator.state.lineage import Node
from coordinator.store.history import TICKS_PER_SECOND, Row
from coordinator.text.masking import mask_command

_COMMAND_CHARACTERS: Final = 200
_MOST_MISSED: Final = 20


def timeline(run: Run, lineage: LineageGraph, counted: Counted, excerpts: Excerpts | None) -> list[Report]:
    found: list[tuple[Report, Event | RefusalEvent]] = [(_change(one, lineage), one) for one in run.changes]
    found += ((_refusal(one, run), one) for one in run.refused)
    by_source = {id(source[0]): event for event, source in found}
    for key, sources in counted.items():
        for one in sources:
            by_source[id(one)].setdefault("counted_in", []).append(key)
    found.sort(key=lambda pair: pair[0]["time"])
    if excerpts:
        for event, source in reversed(found):
            event |= _texts(source, run, excerpts)
    events = [event for event, _ in found]
    for read, agent in run.reads:
        time, path = read.tick / TICKS_PER_SECOND, as_text(read.path)
        events.append({"kind": "read", "time": time, "agent": agent, "path": path, "version": read.number})
    for event in events if run.turns.all else ():
        if turn := run.turns.at(event["agent"], event["time"]):
            event["turn"] = turn.number
    return sorted(events, key=itemgetter("time"))


def _change(event: Event, lineage: LineageGraph) -> Report:
    row, action, previous = event
    facts = {
        "kind": "commit",
        "time": row.time,
        "agent": row.agent,
        "path": as_text(row.last_path),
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


def _refusal(refused: RefusalEvent, run: Run) -> Report:
    refusal, _, path = refused
    if run.is_secret(refusal.path, path):  # What was stored before it was known as one may quote it.
        detail = "does not conform to its schema" if refusal.reason is Reason.INVALID else refusal.detail
        refusal = structs.replace(refusal, detail=detail, obstacle="")
    missed = list(islice(_missed(refusal, path, run), _MOST_MISSED + 1))
    facts = {
        "kind": "merged" if refusal.reason is Reason.MERGED else "refusal",
        "time": refusal.time,
        "agent": refusal.agent.label,
        "path": as_text(path),
        "version": refusal.version.number or None,
        "seen_version": refusal.seen_number,
        "reason": refusal.reason.value,
        "stale": is_stale(refusal),
        "explanation": explain.what_happened(refusal, refusal.time, to_writer=False),
        "missed": [{"version": row.number, "agent": row.agent or None} for row in missed[:_MOST_MISSED]][::-1],
        "more_missed": len(missed) > _MOST_MISSED,
    }
    return facts | {"message": refusal.message._asdict()} if refusal.message else facts


def _has_missed(refusal: Refusal) -> bool:
    return is_stale(refusal) or refusal.reason is Reason.MERGED


def _known_digest(refusal: Refusal) -> bytes | None:
    """What its writer took the file to hold."""
    seen = refusal.seen_digest
    return refusal.bases[0] if seen in (None, refusal.version.digest) and refusal.bases else seen


def _missed(refusal: Refusal, path: bytes, run: Run) -> Iterator[Row]:
    """Newest first, back to the version that its writer knew. Without one, as far as others have written."""
    if not _has_missed(refusal):
        return
    history, held, seen = run.history, refusal.version.number, refusal.seen_number or 0
    file, known = history.file_at(path), _known_digest(refusal)
    is_view_old = 0 < seen < held and known == refusal.seen_digest
    row = history.before(file, held + 1)
    while row and not (is_view_old and row.number <= seen):
        is_known = row.digest == known or row.agent == refusal.agent.label or row.cause == Cause.FOUND
        if is_known and not is_view_old and row.number < held:
            return
        if not history_events.is_step(history, row):
            yield row
        row = history.before(file, row.number)


def _texts(source: Event | RefusalEvent, run: Run, excerpts: Excerpts) -> Report:
    if isinstance(source, Event):
        row = source.row
        if not run.is_secret(row.path, row.present_path, row.other_path):
            return {"command": _command(row.command), **_change_texts(source, excerpts)}
    elif not run.is_secret(source.refusal.path, source.path):
        return {"command": _command(source.refusal.agent.command), **_refusal_texts(source.refusal, excerpts)}
    return {"command": None, "diff": {"missing": "secret"}}  # Its command may spell out the content.


def _command(command: str) -> str | None:
    """An earlier release has stored commands unmasked."""
    return mask_command(command)[:_COMMAND_CHARACTERS] or None


def _change_texts(event: Event, excerpts: Excerpts) -> Report:
    row, action, previous = event
    if row.message:
        return {"body": excerpts.body(row.digest, True)} if row.exists else {}
    if row.file is None or action is Action.MOVED_AWAY:
        return {}
    old = previous.digest if previous else ABSENT if action is Action.CREATED else None
    return {"diff": excerpts.diff(old, row.digest, max(row.size, previous.size if previous else 0))}


def _refusal_texts(refusal: Refusal, excerpts: Excerpts) -> Report:
    """What its writer had missed, and what it meant to save."""
    if refusal.message:
        return {"body": excerpts.body(refusal.draft, False)} if refusal.draft else {}
    held, known, found = refusal.version, _known_digest(refusal), {}
    if _has_missed(refusal) and known != held.digest:
        found["diff"] = excerpts.diff(known or ABSENT, held.digest, held.size)
    if refusal.draft and refusal.extent is Extent.WHOLE:
        found["draft"] = excerpts.diff(held.digest, refusal.draft)
    return found
