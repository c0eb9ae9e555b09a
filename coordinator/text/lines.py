"""Which lines of two texts differ, with bounded work.

Lines end at LF alone. Everything goes by byte offsets, so what is equal costs a memory comparison and is never split.
A change of a few lines gets the shortest answer. A larger one is first cut at the lines that occur once on each side.
When the work runs out, what is left counts as replaced: the answer is longer then, and still true.
"""

import io
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import NamedTuple, TypeAlias

_EDITS_PER_SEARCH = 96
_MOST_STEPS = 500_000
_STEPS_PER_RUN = 6
_BYTES_PER_STEP = 1 << 14
_MOST_SPLIT_LINES = 600_000


class Gap(NamedTuple):
    """Whole lines of the old text, and those that stand in their place in the new."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


# An offset in each text, and the point before the last edit that led there together with the offsets after that edit.
_Point: TypeAlias = "tuple[int, int, tuple[_Point, int, int] | None]"


def gaps_between(old: bytes, new: bytes) -> list[Gap]:
    """In order, with at least one equal line between any two."""
    return _joined(_Matcher(old, new).gaps())


def leeway(text: bytes, start: int, end: int, above: int, below: int) -> tuple[int, int]:
    """How many bytes up and down a run of added or removed lines could lie instead, to the same effect.

    `above` and `below` are the most that it may move.
    """
    view = memoryview(text)
    up = _longest(lambda done, more: text.startswith(view[start - more : start - done], end - more), above)
    if not all(offset == up or text[offset - up - 1] == ord("\n") for offset in (start, end)):
        up = start - (text.find(b"\n", start - up, start) + 1 or start)
    down = _longest(lambda done, more: text.startswith(view[start + done : start + more], end + done), below)
    return up, max(0, text.rfind(b"\n", end, end + down) + 1 - end)


def common_ends(one: bytes, other: bytes) -> tuple[int, int]:
    """The lengths in bytes of the common prefix, and of the common suffix of what it leaves."""
    size, view = min(len(one), len(other)), memoryview(other)
    head = _longest(lambda done, more: one.startswith(view[done:more], done), size)
    return head, _common_suffix(one, other, size - head)


def _common_suffix(one: bytes, other: bytes, most: int) -> int:
    end, view = len(other), memoryview(other)
    return _longest(lambda done, more: one.startswith(view[end - more : end - done], len(one) - more), most)


def lines_of(text: bytes) -> list[bytes]:
    """Each with its LF."""
    return io.BytesIO(text).readlines()


def indent_of(line: bytes) -> int:
    return len(line) - len(line.lstrip())


def lines_on(text: bytes, offset: int, lines: int) -> int:
    for _ in range(lines):
        offset = text.find(b"\n", offset) + 1 or len(text)
    return offset


def count_lines(text: bytes, start: int, end: int) -> int:
    return text.count(b"\n", start, end - 1) + 1 if start < end else 0


class _Matcher:
    def __init__(self, old: bytes, new: bytes) -> None:
        self._old, self._new, self._new_view = old, new, memoryview(new)
        self._steps_left = _MOST_STEPS

    def gaps(self) -> Iterator[Gap]:
        whole = self._without_equal_ends()
        found, rest = self._search(whole)
        if rest is None:
            yield from found
            return
        for part in self._between_unique_lines(whole):
            rest = part
            while rest and self._steps_left > 0:
                found, rest = self._search(rest)
                yield from found
            if rest:
                yield rest

    def _without_equal_ends(self) -> Gap:
        old, new = self._old, self._new
        head = self._equal_lines(0, len(old), 0, len(new))
        tail = _common_suffix(old, new, min(len(old), len(new)) - head)
        if not all(len(text) - tail == head or text[-tail - 1] == ord("\n") for text in (old, new)):
            tail = len(old) - lines_on(old, len(old) - tail, 1)
        return Gap(head, len(old) - tail, head, len(new) - tail)

    def _equal_lines(self, x: int, x_end: int, y: int, y_end: int) -> int:
        """How many bytes of whole lines are equal from these offsets on."""
        old, view = self._old, self._new_view
        if not old.startswith(view[y : self._new.find(b"\n", y, y_end) + 1 or y_end], x, x_end):
            return 0
        equal = _longest(
            lambda done, more: old.startswith(view[y + done : y + more], x + done), min(x_end - x, y_end - y)
        )
        self._steps_left -= _STEPS_PER_RUN + equal // _BYTES_PER_STEP
        return equal if equal == x_end - x == y_end - y else max(0, old.rfind(b"\n", x, x + equal) + 1 - x)

    def _search(self, gap: Gap) -> tuple[list[Gap], Gap | None]:
        """Myers's search, for a limited number of edits: those that lead furthest, and the rest of the gap."""
        x, x_end, y, y_end = gap
        if x == x_end or y == y_end:
            return [gap], None
        equal = self._equal_lines(*gap)
        front: dict[int, _Point] = {0: (x + equal, y + equal, None)}  # By lines removed less lines added.
        best = front[0]
        for _ in range(_EDITS_PER_SEARCH):
            if best[:2] == (x_end, y_end) or self._steps_left <= 0:
                break
            front = self._one_edit_further(front, x_end, y_end)
            best = max(front.values(), key=lambda point: point[0] + point[1])
        rest = None if best[:2] == (x_end, y_end) else Gap(best[0], x_end, best[1], y_end)
        found = []
        while best[2]:
            best, x, y = best[2]
            found.append(Gap(best[0], x, best[1], y))
        return found[::-1], rest

    def _one_edit_further(self, front: dict[int, _Point], x_end: int, y_end: int) -> dict[int, _Point]:
        edits: dict[int, tuple[_Point, int, int]] = {}
        for diagonal, point in front.items():
            x, y, _ = point
            self._offer(edits, diagonal + 1, point, self._old.find(b"\n", x, x_end) + 1 or x_end, y)
            self._offer(edits, diagonal - 1, point, x, self._new.find(b"\n", y, y_end) + 1 or y_end)
        self._steps_left -= len(edits)
        further: dict[int, _Point] = {}
        for diagonal, edit in edits.items():
            _, x, y = edit
            equal = self._equal_lines(x, x_end, y, y_end)
            further[diagonal] = x + equal, y + equal, edit
        return further

    def _offer(self, edits: dict[int, tuple[_Point, int, int]], diagonal: int, point: _Point, x: int, y: int) -> None:
        length = x - point[0] + y - point[1]
        self._steps_left -= length // _BYTES_PER_STEP
        if length and (diagonal not in edits or x > edits[diagonal][1]):
            edits[diagonal] = point, x, y

    def _between_unique_lines(self, gap: Gap) -> Iterator[Gap]:
        x, x_end, y, y_end = gap
        if count_lines(self._old, x, x_end) + count_lines(self._new, y, y_end) <= _MOST_SPLIT_LINES:
            in_old, in_new = _unique_lines(self._old, x, x_end), _unique_lines(self._new, y, y_end)
            shared = [line for line in in_old if line in in_new]
            for index in _longest_rising([in_new[line] for line in shared]):
                line = shared[index]
                if in_old[line] != x or in_new[line] != y:
                    yield Gap(x, in_old[line], y, in_new[line])
                x, y = in_old[line] + len(line), in_new[line] + len(line)
        yield Gap(x, x_end, y, y_end)


def _longest(is_equal: Callable[[int, int], bool], most: int) -> int:
    """The length of an equal stretch, given a test of the part between two lengths."""
    low, high = 0, min(64, most)
    while is_equal(low, high):
        if high == most:
            return most
        low, high = high, min(high * 4, most)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if is_equal(low, middle) else (low, middle)
    return low


def _unique_lines(text: bytes, start: int, end: int) -> dict[bytes, int]:
    """The lines that occur once, in order, with their offsets."""
    lines = lines_of(text[start:end])
    counts = Counter(lines)
    offsets = accumulate(map(len, lines), initial=start)
    return {line: offset for line, offset in zip(lines, offsets, strict=False) if counts[line] == 1}


def _longest_rising(values: list[int]) -> list[int]:
    """The indexes of a longest rising subsequence."""
    lowest_ends: list[int] = []
    ranks = []
    for value in values:
        rank = bisect_left(lowest_ends, value)
        lowest_ends[rank : rank + 1] = (value,)
        ranks.append(rank)
    chosen: list[int] = []
    for index in reversed(range(len(values))):
        if ranks[index] == len(lowest_ends) - len(chosen) - 1:
            chosen.append(index)
    return chosen[::-1]


def _joined(gaps: Iterator[Gap]) -> list[Gap]:
    joined: list[Gap] = []
    for gap in gaps:
        if joined and joined[-1].old_end == gap.old_start:
            joined[-1] = Gap(joined[-1].old_start, gap.old_end, joined[-1].new_start, gap.new_end)
        elif gap.old_start < gap.old_end or gap.new_start < gap.new_end:
            joined.append(gap)
    return joined
