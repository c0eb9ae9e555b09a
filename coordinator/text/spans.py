"""Cuts the change between two texts into real edits, and the smallest changes of layout that can stand alone.

A diff takes a formatter's pass over neighbouring lines, and any edit among them, for one hunk.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from coordinator.text import blame
from coordinator.text.lines import lines_of

_MOST_SKIPPED = 60  # Lines of a real edit, in both texts together, before the search for its end gives up.


class Span(NamedTuple):
    """Lines of the old text, and those in their place. Lines are numbered from 0."""

    old: range
    new: range
    is_layout: bool


def spans(old_text: bytes, new_text: bytes) -> Iterator[Span]:
    old, new = _Text(old_text), _Text(new_text)
    is_layout = b"".join(old.keys) == b"".join(new.keys)
    for olds, news in [(range(len(old.lines)), range(len(new.lines)))] if is_layout else _hunks(old, new):
        for span in _cut(old, new, olds, news):
            if old.lines[span.old.start : span.old.stop] != new.lines[span.new.start : span.new.stop]:
                yield span


class _Text:
    def __init__(self, text: bytes) -> None:
        self.ended = text if text.endswith(b"\n") or not text else text + b"\0\n"
        self.lines = lines_of(text)
        self.keys = blame.layout_free(text).split(b"\n")[: len(self.lines)]

    def is_bracket(self, line: int) -> bool:
        return not self.keys[line] and bool(self.lines[line].strip())

    def take(self, line: int, stop: int) -> tuple[int, bytes, int]:
        """A line with the lone brackets after it: their end, their key, and how many brackets they leave open."""
        end = next((one for one in range(line + 1, stop) if not self.is_bracket(one)), stop)
        text = b"".join(self.lines[line:end])
        return end, self.keys[line], text.count(b"(") - text.count(b")")


def _hunks(old: _Text, new: _Text) -> list[tuple[range, range]]:
    """Two that only a lone bracket parts are one: it may close different things in the two texts."""
    found: list[tuple[range, range]] = []
    for hunk in blame.hunks(old.ended, new.ended):
        old_start, new_start = hunk.old_start, hunk.new_start
        if found and all(map(old.is_bracket, range(found[-1][0].stop, old_start))):
            old_start, new_start = (lines.start for lines in found.pop())
        found.append((range(old_start, hunk.old_end), range(new_start, hunk.new_end)))
    for index, (olds, news) in enumerate(found):
        if not (olds and news):
            above = olds.start - (found[index - 1][0].stop if index else 0)
            below = (found[index + 1][0].start if index + 1 < len(found) else len(old.lines)) - olds.stop
            shift = _best_shift(old.lines, olds, above, below) if olds else _best_shift(new.lines, news, above, below)
            found[index] = range(olds.start + shift, olds.stop + shift), range(news.start + shift, news.stop + shift)
    return found


def _best_shift(lines: list[bytes], block: range, above: int, below: int) -> int:
    """A block among equal lines could lie higher or lower. It begins with no closing bracket, and at a blank line."""
    up = itertools.takewhile(lambda by: lines[block.start + by] == lines[block.stop + by], range(-1, -above - 1, -1))
    down = itertools.takewhile(
        lambda by: lines[block.start + by - 1] == lines[block.stop + by - 1], range(1, below + 1)
    )

    def faults(by: int) -> tuple[bool, bool]:
        first, last = lines[block.start + by].strip(), lines[block.stop + by - 1].strip()
        return first.startswith((b")", b"]", b"}")), bool(first and last)

    return min([0, *down, *up], key=faults)


def _cut(old: _Text, new: _Text, olds: range, news: range) -> Iterator[Span]:
    here, there = olds.start, news.start
    while here < olds.stop or there < news.stop:
        starts = ((here + one, there + other) for one, other in _skips(olds.stop - here, news.stop - there))
        found = ((a, b, _same(old, new, range(a, olds.stop), range(b, news.stop))) for a, b in starts)
        a, b, ends = next((one for one in found if one[2]), (olds.stop, news.stop, None))
        is_layout = b"".join(old.keys[here:a]) == b"".join(new.keys[there:b])
        yield Span(range(here, a), range(there, b), is_layout)
        here, there = ends or (a, b)
        yield Span(range(a, here), range(b, there), True)


def _skips(old_lines: int, new_lines: int) -> Iterator[tuple[int, int]]:
    """How many lines of each side a real edit may span and leave some of both, the fewest first."""
    for total in range(min(_MOST_SKIPPED, old_lines + new_lines - 1)):
        for one in range(max(0, total - new_lines + 1), min(total + 1, old_lines)):
            yield one, total - one


def _same(old: _Text, new: _Text, olds: range, news: range) -> tuple[int, int] | None:
    """The ends of the fewest first lines of each that differ only in layout, and leave as many brackets open."""
    if not (old.keys[olds.start] and new.keys[news.start]):
        return None
    (here, ours, depth), (there, theirs, other_depth) = old.take(olds.start, olds.stop), new.take(news.start, news.stop)
    while ours.startswith(theirs) or theirs.startswith(ours):
        if ours == theirs and depth == other_depth:
            return here, there
        if len(ours) <= len(theirs) and here < olds.stop:
            here, key, opened = old.take(here, olds.stop)
            ours, depth = ours + key, depth + opened
        elif len(theirs) <= len(ours) and there < news.stop:
            there, key, opened = new.take(there, news.stop)
            theirs, other_depth = theirs + key, other_depth + opened
        else:
            break
    return None
