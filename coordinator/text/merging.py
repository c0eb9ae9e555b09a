"""Three-way merges of bytes, line by line. In doubt the answer is a conflict.

Edits conflict where they overlap or touch, unless both sides come to the same lines there. Among repeated lines an
edit has no one place, so it also conflicts with whatever lies inside the stretch where it could have been made.
"""

from collections.abc import Iterator
from typing import NamedTuple

from coordinator.text import decoding
from coordinator.text.lines import Gap, gaps_between, leeway


class Passage(NamedTuple):
    """Whole lines of one text, for showing. If there are none, `line` is the one before which they are missing."""

    line: int  # From 1.
    data: bytes


class Conflict(NamedTuple):
    base: Passage
    ours: Passage
    theirs: Passage


class Merged(NamedTuple):
    """Without `data` and without `conflicts`, the contents have no lines to merge: see `is_mergeable`."""

    data: bytes | None
    conflicts: tuple[Conflict, ...] = ()


class _Edit(NamedTuple):
    reach: int  # The first offset in the base at which another edit collides with it.
    start: int
    end: int
    side: int
    growth: int


def merge(base: bytes, ours: bytes, theirs: bytes) -> Merged:
    """Both sides' edits of `base` in one text."""
    if ours in (base, theirs):
        return Merged(theirs)
    if theirs == base:
        return Merged(ours)
    texts, encode = decoding.all_in_utf8(base, ours, theirs)
    base, ours, theirs = texts
    if not is_mergeable(base, ours, theirs):
        return Merged(None)
    pieces: list[bytes] = []
    collisions: list[list[slice]] = []
    growth, done = [0, 0, 0], 0
    for group in _groups(sorted([*_edits(base, ours, 1), *_edits(base, theirs, 2)])):
        start, end = min(edit.start for edit in group), max(edit.end for edit in group)
        starts = [start + grown for grown in growth]
        for edit in group:
            growth[edit.side] += edit.growth
        spans = [slice(first, end + grown) for first, grown in zip(starts, growth, strict=True)]
        outcomes = {texts[side][spans[side]] for side in {edit.side for edit in group}}
        if len(outcomes) > 1:
            collisions.append(spans)
        pieces += base[done:start], outcomes.pop()
        done = end
    if collisions:
        return Merged(None, tuple(map(Conflict, *map(_passages, texts, zip(*collisions, strict=True)))))
    return Merged(encode(b"".join([*pieces, base[done:]])))


def is_mergeable(base: bytes, ours: bytes, theirs: bytes) -> bool:
    """Binary content is not, nor are sides in different encodings."""
    if not all(map(decoding.has_lines, (base, ours, theirs))):
        return False
    return ours.isascii() or theirs.isascii() or decoding.is_utf8(ours) == decoding.is_utf8(theirs)


def _edits(base: bytes, text: bytes, side: int) -> Iterator[_Edit]:
    """Each as far down as it can lie, so that both sides place the same edit alike."""
    gaps = gaps_between(base, text)
    limits = [gap.old_start for gap in gaps[1:]] + [len(base)]
    done = 0
    for gap, limit in zip(gaps, limits, strict=False):
        up, down = _leeway(base, text, gap, gap.old_start - done, limit - gap.old_end)
        start, done = gap.old_start + down, gap.old_end + down
        growth = gap.new_end - gap.new_start - (gap.old_end - gap.old_start)
        yield _Edit(min(start, gap.old_start - up + 1), start, done, side, growth)


def _leeway(base: bytes, text: bytes, gap: Gap, above: int, below: int) -> tuple[int, int]:
    if gap.new_start == gap.new_end:
        return leeway(base, gap.old_start, gap.old_end, above, below)
    if gap.old_start == gap.old_end:
        return leeway(text, gap.new_start, gap.new_end, above, below)
    return 0, 0


def _groups(edits: list[_Edit]) -> list[list[_Edit]]:
    groups: list[list[_Edit]] = []
    end = -1
    for edit in edits:
        if edit.reach > end:
            groups.append([])
        groups[-1].append(edit)
        end = max(end, edit.end)
    return groups


def _passages(text: bytes, spans: tuple[slice, ...]) -> Iterator[Passage]:
    line, counted = 1, 0
    for span in spans:
        line, counted = line + text.count(b"\n", counted, span.start), span.start
        yield Passage(line, text[span])
