"""Checks recorded runs as behaviours of formal/Guard.tla."""

import re
from collections import Counter, defaultdict
from pathlib import Path

from specs import models, tlc
from specs.models import Verdict
from specs.recording import Call, Recording, record

NO_STALENESS_CHECK = "from coordinator.rules import staleness; staleness.judge = lambda *_: None"
_SPEC_WITHOUT_IT = "the staleness check is removed"
_CONTEXT_EVENTS = 14


def check_honest(jar: Path, seed: int, large: bool) -> Verdict:
    recording = record(seed, kills=41 if large else 5)
    subject, (matched, run) = f"A real mount (seed {seed})", follow(jar, recording)
    if run.code != tlc.HOLDS:
        return Verdict(subject, f"TLC ended with {run.code}", False, run.output)
    if not is_whole(recording, matched):
        return Verdict(subject, "it is no behaviour of Guard", False, _transcript(recording, matched))
    if recording.violation or recording.log:
        return Verdict(subject, "the daemon reports a fault", False, f"{recording.violation}\n{''.join(recording.log)}")
    kinds = Counter(call.call if call.outcome == "ok" else call.outcome for call in recording.calls)
    counts = {
        "saves": kinds["close"] + kinds["rename"],
        "refusals": kinds["EAGAIN"] + kinds["ESTALE"],
        "foreign edits": kinds["edit"],
        "kills of writers": kinds["die"],
        "kills of the daemon": kinds["kill"],
    }
    tally = ", ".join(f"{what} {count}" for what, count in counts.items())
    is_telling = bool(counts["saves"] and counts["refusals"])
    return Verdict(subject, f"{len(recording.calls)} calls are a behaviour of Guard ({tally})", is_telling)


def check_unguarded(jar: Path, seed: int) -> Verdict:
    """It must fail for the right reason: a spec with the same fault follows it, as far as a lost update."""
    recording, subject = record(seed, kills=0, patch=NO_STALENESS_CHECK), f"A real mount, if {_SPEC_WITHOUT_IT}"
    matched, run = follow(jar, recording)
    if run.code != tlc.HOLDS or is_whole(recording, matched):
        return Verdict(subject, f"Guard should reject it (seed {seed})", False, run.output)
    mutant = next(one for spec in models.load() for one in spec.mutants if one.why == _SPEC_WITHOUT_IT)
    _, run = follow(jar, recording, mutant.module())
    if not models.violates(run, mutant.breaks):
        return Verdict(subject, f"it should violate {mutant.breaks} (seed {seed})", False, run.output)
    if (recording.violation or {}).get("invariant") != mutant.breaks:
        return Verdict(subject, f"`ccsfs replay --check` should name {mutant.breaks} (seed {seed})", False)
    finding = f"Guard rejects event {matched + 1}; TLC (exit {run.code}) and `replay --check` both name {mutant.breaks}"
    return Verdict(subject, finding, True)


def follow(jar: Path, recording: Recording, modules: dict[str, str] | None = None) -> tuple[int, tlc.Run]:
    """How many of the events some behaviour matches. The final journal and disk count as one more."""
    run = tlc.run(jar, "Trace", {"Recorded.tla": as_module(recording), **(modules or {})})
    return max(map(int, re.findall(r'<<"matched", (\d+)>>', run.output)), default=0), run


def is_whole(recording: Recording, matched: int) -> bool:
    return matched == len(_events(recording)) + 1


def _events(recording: Recording) -> list[tuple[Call, bool]]:
    """Each call twice: as it begins, and as it ends."""
    events = [(call, begins) for call in recording.calls for begins in (True, False)]
    return sorted(events, key=lambda event: (event[0].began if event[1] else event[0].ended, not event[1]))


def as_module(recording: Recording) -> str:
    numbers: defaultdict[str | None, int] = defaultdict(lambda: len(numbers), {recording.first: 0})
    events = ",\n".join(
        f'    [begins |-> {str(begins).upper()}, who |-> "{call.who}", call |-> "{call.call}", '
        f'content |-> {numbers[call.content]}, keeps |-> {str(call.keeps).upper()}, outcome |-> "{call.outcome}"]'
        for call, begins in _events(recording)
    )
    keeping = {call.content for call in recording.calls if call.keeps}
    journal = ",\n".join(
        f'    [number |-> {one["version"]}, content |-> {numbers[one["digest"]]}, by |-> "{one["agent"]}", '
        f"keeps |-> {str(one['digest'] in keeping).upper()}]"
        for one in recording.journal
    )
    agents = ", ".join(f'"{name}"' for name in recording.agents)
    return (
        f"---- MODULE Recorded ----\nRecordedAgents == {{{agents}}}\nEvents == <<\n{events}\n>>\n"
        f"FinalJournal == <<\n{journal}\n>>\nFinalDisk == {numbers[recording.disk]}\n====\n"
    )


def _transcript(recording: Recording, matched: int) -> str:
    lines = [
        f"  {number:4} {call.who:6} {'calls' if begins else 'ends':5} {call.call:6} {(call.content or '')[:6]:6} "
        f"{'' if begins else call.outcome}"
        for number, (call, begins) in enumerate(_events(recording), 1)
    ]
    lines.append(f"  {len(lines) + 1:4} the journal is read, and the file holds {recording.disk[:6]}")
    journal = ", ".join(f"v{one['version']} {(one['digest'] or '')[:6]} {one['agent']}" for one in recording.journal)
    shown = "\n".join(lines[max(0, matched - _CONTEXT_EVENTS) : matched + 1])
    return f"{shown}   <- no behaviour gets past this\nThe journal: {journal}"
