"""The figures of a run. docs/reference/report.md defines each."""

import bisect
import itertools
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Final

from ccsfs.features.files.events import NO_SAVES
from ccsfs.features.history.events import Action
from ccsfs.html_report.run import RefusalEvent, Run
from ccsfs.protocol.encoding import Report, as_text
from coordinator import tuning
from coordinator.rules.model import HELD, Reason, Refusal
from coordinator.store.history import Row

MOST_CONTENDED: Final = 100

Counted = dict[str, Sequence[Refusal | Row]]
"""The events behind some figures, by the figure's key."""

_STALE: Final = frozenset(
    {Reason.STALE, Reason.PARALLEL, Reason.DELETED, Reason.UNREAD_WORK, Reason.UNREAD_CHANGE, Reason.OLD_BUFFER}
)
_CONTENTION: Final = HELD | {Reason.MERGED, Reason.COLLIDED}


def is_stale(refusal: Refusal) -> bool:
    """A transaction leaves a draft whyever it fails."""
    if refusal.reason is Reason.TRANSACTION:
        return refusal.seen_digest not in (None, refusal.version.digest)
    return refusal.reason in _STALE


def figures(run: Run) -> tuple[Report, Counted]:
    attempts = [one.refusal for one in _attempts(run)]
    stale = [one for one in _attempts(run) if is_stale(one.refusal)]
    outcomes = _recoveries(run, stale)
    recoveries = [(refusal, save) for refusal, save in outcomes if save]
    seconds = [save.time - refusal.time for refusal, save in recoveries]
    counted: Counted = {
        "stale_saves_stopped": [one.refusal for one in stale],
        "merged_saves": [one for one in attempts if one.reason is Reason.MERGED],
        "unrecovered": [refusal for refusal, save in outcomes if not save],
        "invalid_messages": [one for one in attempts if one.reason is Reason.INVALID and one.message],
        "invalid_saves": [one for one in attempts if one.reason is Reason.INVALID and not one.message],
        "out_of_scope": [one for one in attempts if one.reason is Reason.OUT_OF_SCOPE],
        "messages": [one.row for one in run.changes if one.row.message and one.row.exists],
    }
    totals = {
        "reads": run.read_counts.total(),
        "commits": len({row.commit for row in _of_files(run)}),
        "refusals": sum(one.refusal.reason is not Reason.MERGED for one in run.refused),
        "recoveries": len(seconds),
        "median_recovery_seconds": statistics.median(seconds) if seconds else None,
        "longest_recovery_seconds": max(seconds, default=None),
    }
    timed: Counted = {
        "recoveries": [one for pair in recoveries for one in pair],
        "longest_recovery_seconds": recoveries[seconds.index(max(seconds))] if seconds else (),
    }
    return totals | {key: len(events) for key, events in counted.items()}, counted | timed


def _of_files(run: Run) -> Iterator[Row]:
    return (one.row for one in run.changes if not one.row.message)


def _attempts(run: Run) -> Iterator[RefusalEvent]:
    """A tool that tries several ways to make one save is refused in each. That is one attempt."""
    last: dict[tuple[str, bytes, int, Reason], float] = {}
    for one in run.refused:
        refusal = one.refusal
        key = one.process, refusal.path, refusal.version.number, refusal.reason
        is_repeat = refusal.time - last.get(key, 0.0) < tuning.RETRY_SECONDS
        last[key] = refusal.time
        if not is_repeat or refusal.reason is Reason.INVALID:
            yield one


def _recoveries(run: Run, stale: list[RefusalEvent]) -> list[tuple[Refusal, Row | None]]:
    """An agent's first stale save of a file, and its next that lands, if there is one."""
    saves: dict[tuple[str, bytes], list[Row]] = defaultdict(list)
    for row in _of_files(run):
        if row.cause not in NO_SAVES:
            saves[row.agent, row.last_path].append(row)
    began: dict[tuple[str, bytes, Row | None], Refusal] = {}
    for refusal, _, path in stale:
        rows = saves[refusal.agent.label, path]
        at = bisect.bisect(rows, refusal.time, key=attrgetter("time"))
        began.setdefault((refusal.agent.label, path, rows[at] if at < len(rows) else None), refusal)
    return [(refusal, save) for (_, _, save), refusal in began.items()]


def agents(run: Run) -> list[Report]:
    commits = Counter(agent for agent, _ in {(row.agent, row.commit) for row in _of_files(run)})
    refusals = Counter(one.refusal.agent.label for one in run.refused if one.refusal.reason is not Reason.MERGED)
    sent = Counter(one.row.agent for one in run.changes if one.row.message and one.row.exists)
    names = {*run.read_counts, *(one.row.agent for one in run.changes)}
    names.update(one.refusal.agent.label for one in run.refused)
    counts = {"reads": run.read_counts, "commits": commits, "refusals": refusals, "messages": sent}
    return [{"name": name} | {kind: of[name] for kind, of in counts.items()} for name in sorted(names)]


def contended(run: Run) -> list[Report]:
    """The files on which agents met, by how often one was in another's way, then by how often the writer changed."""
    writers: dict[bytes, list[str]] = defaultdict(list)
    for row, action, _ in run.changes:
        if not row.message and row.file is not None and action is not Action.MODE:
            writers[row.last_path].append(row.agent)
    collided: dict[bytes, list[str]] = defaultdict(list)
    for refusal, _, path in _attempts(run):
        if is_stale(refusal) or refusal.reason in _CONTENTION:
            collided[path].append(refusal.agent.label)
    files: list[Report] = [
        {
            "path": as_text(path),
            "collisions": len(collided[path]),
            "handovers": sum(one != other for one, other in itertools.pairwise(writers[path])),
            "versions": len(writers[path]),
            "agents": len({*writers[path], *collided[path]}),
        }
        for path in sorted({*writers, *collided})
    ]
    files = [one for one in files if one["collisions"] or one["handovers"]]
    return sorted(files, key=lambda one: (-one["collisions"], -one["handovers"]))
