"""What a draft was made from, and whether enough of it arrived to merge it."""

from collections.abc import Sequence

from coordinator import tuning
from coordinator.rules import views
from coordinator.rules.agents import GITS, Agent
from coordinator.rules.model import File, Refusal, View
from coordinator.state.coordinator import Coordinator
from coordinator.text.lines import count_lines, gaps_between


def bases(coordinator: Coordinator, agent: Agent, file: File, now: float) -> tuple[bytes, ...]:
    """The contents other than the present one that a save by `agent` may have been made from, oldest first."""
    found = views.judged_by(agent, file, now)
    if found is None or agent.role in GITS or _is_a_parallel_workers(coordinator, agent, file, *found):
        return ()
    digests = views.all_seen(file, *found, now)
    return since_last_merge(coordinator, file, [one for one in digests if one != file.version.digest])


def since_last_merge(coordinator: Coordinator, file: File, digests: Sequence[bytes]) -> tuple[bytes, ...]:
    """A buffer that held a draft when that was merged no longer holds anything older."""
    merged = (index for index, digest in enumerate(digests) if merge_of(coordinator, file, digest))
    return tuple(digests[max(merged, default=0) :])


def merge_of(coordinator: Coordinator, file: File, digest: bytes) -> Refusal | None:
    """The record of the merge of a draft with this content."""
    merges = (refusal for refusal in reversed(coordinator.refusals) if refusal.merged)
    return next((refusal for refusal in merges if refusal.draft == digest and refusal.path == file.path), None)


def _is_a_parallel_workers(coordinator: Coordinator, agent: Agent, file: File, holder: Agent, view: View) -> bool:
    """Did the view come of a write that another child of its holder made after `agent`'s command began?"""
    if holder is agent or view.in_person:
        return False
    merge = merge_of(coordinator, file, view.digest)
    number = merge.merged if merge else view.number
    for other, version in reversed(coordinator.commits):
        if other is file and version.number == number:
            return not version.moment.precedes(agent.command_start(holder))
    return False


def nearest(draft: bytes, candidates: Sequence[bytes]) -> bytes:
    """Of equally near ones the oldest: too old a base costs a conflict, but too new a one undoes others' edits."""

    def differing_lines(base: bytes) -> int:
        gaps = gaps_between(base, draft)
        return sum(count_lines(base, *gap[:2]) + count_lines(draft, *gap[2:]) for gap in gaps)

    return min(candidates, key=differing_lines) if len(candidates) > 1 else candidates[0]


def reaches_end(start: bytes, base: bytes) -> bool:
    """Does the start of a save end with lines that only the end of its base has? Then it leaves none of that out."""
    gaps = gaps_between(base, start)
    if not gaps:
        return True
    last = gaps[-1]
    ending = base[last.old_end :]
    if not ending.strip() or base.find(ending) != last.old_end:
        return False
    is_shorter = count_lines(start, *last[2:]) < count_lines(base, *last[:2])
    return not is_shorter or count_lines(ending, 0, len(ending)) >= tuning.SURE_ENDING_LINES
