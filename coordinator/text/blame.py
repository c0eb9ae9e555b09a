"""Who made each difference between two texts, given the versions between them; and whether a save undoes one.

A line is known by its key, which leaves out what a formatter changes. So a pass that only changes layout, or a move
within the file, leaves a line with its owners.
"""

import bisect
import itertools
import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

from coordinator import tuning
from coordinator.text.lines import count_lines, gaps_between

Owner = TypeVar("Owner")

_QUOTES = bytes.maketrans(b"'`", b'""')
_LAYOUT = b" \t\r\n\f\v\0,;()"
_WORD = re.compile(rb"[\w\x80-\xff]+")


class Hunk(NamedTuple):
    """Lines of the old text, and those that stand in their place in the new. Lines are numbered from 0."""

    old_start: int
    new_start: int
    removed: list[bytes]
    added: list[bytes]

    def is_layout(self) -> bool:
        return _key(b"".join(self.removed)) == _key(b"".join(self.added))


class Step(NamedTuple, Generic[Owner]):
    text: bytes
    owners: tuple[Owner, ...]  # Of what it changes.
    brings_back: bool = False  # Lines that an earlier step took out are still their owners', as after a stash.


class Difference(NamedTuple, Generic[Owner]):
    hunk: Hunk
    removed_by: list[tuple[Owner, ...]]  # For each line of the hunk. Later owners follow earlier ones.
    added_by: list[tuple[Owner, ...]]

    def owners(self) -> Iterator[Owner]:
        return itertools.chain.from_iterable(self.removed_by + self.added_by)


def plain(text: bytes) -> bytes:
    """Without a byte order mark or CRLF, and with a last newline. Its lines keep their numbers."""
    text = text.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
    return text if not text or text.endswith(b"\n") else text + b"\n"


def hunks(old: bytes, new: bytes) -> list[Hunk]:
    """Of two plain texts."""
    found, offset, line, shift = [], 0, 0, 0
    for gap in gaps_between(old, new):
        line += count_lines(old, offset, gap.old_start)
        removed, added = _lines(old[gap.old_start : gap.old_end]), _lines(new[gap.new_start : gap.new_end])
        found.append(Hunk(line, line + shift, removed, added))
        offset, line, shift = gap.old_end, line + len(removed), shift + len(added) - len(removed)
    return found


def blame(base: bytes, steps: Iterable[Step[Owner]]) -> list[Difference[Owner]]:
    """The differences between `base` and the last step's text. The steps may begin before `base`."""
    state = _Blame[Owner](plain(base))
    for step in steps:
        state.advance(step._replace(text=plain(step.text)))
    return state.differences()


def undone(
    differences: Sequence[Difference[Owner]], present: bytes, save: bytes, counts: Callable[[Owner], bool]
) -> Owner | None:
    """The first owner that `counts`, and whose change `save` edits, reverts or removes. They lead to `present`."""
    mine = hunks(plain(present), plain(save))
    kept = Counter(_key(line) for hunk in mine for line in hunk.added)
    ends = [hunk.old_start + len(hunk.removed) for hunk in mine]
    for theirs in differences:
        start, stop = theirs.hunk.new_start, theirs.hunk.new_start + len(theirs.hunk.added)
        for index in range(bisect.bisect_left(ends, start - tuning.NEARBY_LINES), len(mine)):
            if mine[index].old_start > stop + tuning.NEARBY_LINES:
                break
            hit = itertools.chain(_taken_out(theirs, mine[index], kept), _put_back(theirs, mine[index]))
            if (owner := next(filter(counts, hit), None)) is not None:
                return owner
    return None


def _taken_out(theirs: Difference[Owner], mine: Hunk, kept: Counter[bytes]) -> Iterator[Owner]:
    """Blank lines and brackets belong to the words beside them: a diff cannot tell one from another."""
    their = theirs.hunk
    first = max(their.new_start, mine.old_start)
    last = min(their.new_start + len(their.added), mine.old_start + len(mine.removed))
    if first >= last or (mine.is_layout() and not their.is_layout()):
        return
    has_words = any(map(_WORD.search, their.added + their.removed))
    for number in range(first - their.new_start, last - their.new_start):
        line = their.added[number]
        if kept[key := _key(line)]:
            kept[key] -= 1
        elif (_WORD.search(line) or not has_words) and not (has_words and mine.is_layout()):
            yield from reversed(theirs.added_by[number])


def _put_back(theirs: Difference[Owner], mine: Hunk) -> Iterator[Owner]:
    """A line that they have removed comes back as it was, or, where they put nothing in its place, reworded."""
    their = theirs.hunk
    new, stayed = Counter(mine.added) - Counter(mine.removed), set(their.added)
    if not new:
        return
    is_in_place = mine.old_start <= their.new_start <= mine.old_start + len(mine.removed)
    reworded = [_words(line) for line in itertools.islice(new, tuning.REWORDED_LINES)]
    if any(map(_WORD.search, their.added)) or not is_in_place or mine.is_layout():
        reworded = []
    for line, owners in zip(their.removed, theirs.removed_by, strict=True):
        words = set() if line in stayed else _words(line)
        is_reworded = (len(words & other) > tuning.SAME_LINE_SHARE * len(words | other) for other in reworded)
        if words and (line in new or any(is_reworded)):
            yield from reversed(owners)


class _Blame(Generic[Owner]):
    def __init__(self, base: bytes) -> None:
        self._base = self._text = base
        self._base_lines = set(_lines(base))
        self._owners: list[tuple[Owner, ...]] = [()] * base.count(b"\n")
        self._removed_by: dict[bytes, tuple[Owner, ...]] = {}  # By key.
        self._taken_out: dict[bytes, tuple[Owner, ...]] = {}  # The owners of lines that have left, by key.
        self._earlier: dict[bytes, tuple[list[tuple[Owner, ...]], dict[bytes, tuple[Owner, ...]]]] = {}

    def advance(self, step: Step[Owner]) -> None:
        self._earlier[self._text] = self._owners, self._removed_by
        changes = hunks(self._text, step.text)
        had = [self._owners_of(hunk) for hunk in changes]
        leaving: defaultdict[tuple[bytes, int], deque[tuple[Owner, ...]]] = defaultdict(deque)
        removed_by = dict(self._removed_by)
        for hunk, owners_of in zip(changes, had, strict=True):
            for line, owners in zip(hunk.removed, owners_of, strict=True):
                leaving[_place(line, hunk)].append(owners)
                if owners:
                    self._taken_out[_key(line)] = owners
                if not (step.brings_back and _key(line) in removed_by):
                    removed_by[_key(line)] = step.owners
        arriving = {_place(line, hunk) for hunk in changes for line in hunk.added}
        result, done = [], 0
        for hunk, owners_of in zip(changes, had, strict=True):
            result += self._owners[done : hunk.old_start]
            done = hunk.old_start + len(hunk.removed)
            if hunk.is_layout() and len(hunk.added) != len(hunk.removed):
                result += (owners or step.owners for owners in _rewrapped(hunk, owners_of))
                continue
            replaced = (
                one for line, one in zip(hunk.removed, owners_of, strict=True) if _place(line, hunk) not in arriving
            )
            on_top = _joined([*replaced, step.owners])
            for line in hunk.added:
                if same := leaving.get(_place(line, hunk)):
                    result.append(same.popleft() or step.owners)
                else:
                    result.append(self._taken_out.get(_key(line), on_top) if step.brings_back else on_top)
        result += self._owners[done:]
        # Ownership goes with the content, so a text that was there before is owned as it was then.
        self._text, (self._owners, self._removed_by) = step.text, self._earlier.get(step.text, (result, removed_by))

    def _owners_of(self, hunk: Hunk) -> list[tuple[Owner, ...]]:
        """Of its removed lines. One with words that the base has is nobody's any more."""
        owners = self._owners[hunk.old_start : hunk.old_start + len(hunk.removed)]
        pairs = zip(hunk.removed, owners, strict=True)
        return [() if one and line in self._base_lines and _WORD.search(line) else one for line, one in pairs]

    def differences(self) -> list[Difference[Owner]]:
        found = []
        for hunk in hunks(self._base, self._text):
            added_by = self._owners[hunk.new_start : hunk.new_start + len(hunk.added)]
            found.append(Difference(hunk, [self._removed_by.get(_key(line), ()) for line in hunk.removed], added_by))
        return found


def _rewrapped(hunk: Hunk, owners: list[tuple[Owner, ...]]) -> Iterator[tuple[Owner, ...]]:
    """Each new line goes to the owners of the old lines that it has characters of."""
    ends, start = list(itertools.accumulate(len(_key(line)) for line in hunk.removed)), 0
    for end in itertools.accumulate(len(_key(line)) for line in hunk.added):
        first = min(bisect.bisect_right(ends, start), len(ends) - 1) if end > start else bisect.bisect_left(ends, end)
        yield _joined(owners[max(0, first) : bisect.bisect_left(ends, end) + 1])
        start = end


def _joined(groups: Iterable[tuple[Owner, ...]]) -> tuple[Owner, ...]:
    latest_first = dict.fromkeys(reversed([owner for group in groups for owner in group]))
    return tuple(reversed(latest_first))


def _place(line: bytes, hunk: Hunk) -> tuple[bytes, int]:
    """A line with words is the same line anywhere in the file, and any other only within its hunk."""
    return _key(line), -1 if _WORD.search(line) else hunk.old_start


def _key(line: bytes) -> bytes:
    return line.translate(_QUOTES, _LAYOUT)


def _words(line: bytes) -> set[bytes]:
    return set(_WORD.findall(line))


def _lines(text: bytes) -> list[bytes]:
    return text.split(b"\n")[:-1]
