"""Who made each difference between two texts, given the versions between them; and whether a save undoes one.

A line is known by its key, which leaves out what a formatter changes. So a pass that only changes layout, or a move
within the file, leaves a line with its owners.
"""

import bisect
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

from coordinator import tuning
from coordinator.text import decoding
from coordinator.text.lines import common_ends, count_lines, gaps_between

Owner = TypeVar("Owner")
_Place = tuple[bytes, int]  # A key, and the hunk within which it names one line.

_QUOTES = bytes.maketrans(b"'`", b'""')
_LAYOUT = b" \t\r\f\v,;()"
WORD = re.compile(rb"[\w\x80-\xff]+")


class Hunk(NamedTuple):
    """Lines of the old text, and those that stand in their place in the new. Lines are numbered from 0."""

    old_start: int
    new_start: int
    removed: list[bytes]
    added: list[bytes]

    @property
    def old_end(self) -> int:
        return self.old_start + len(self.removed)

    @property
    def new_end(self) -> int:
        return self.new_start + len(self.added)

    def is_layout(self) -> bool:
        return layout_free(b"".join(self.removed)) == layout_free(b"".join(self.added))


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
    """Without a byte order mark, CRLF or the NULs of UTF-16, and with a last newline. Its lines keep their numbers."""
    text = decoding.split_mark(text)[1].replace(b"\0", b"").replace(b"\r\n", b"\n")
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


def differs_in_layout_only(old: bytes, new: bytes) -> bool:
    return Hunk(0, 0, _lines(plain(old)), _lines(plain(new))).is_layout()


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
    if not any(counts(owner) for theirs in differences for owner in theirs.owners()):
        return None
    comparison = _Save(differences, plain(present), plain(save))
    return next((owner for theirs in differences for owner in comparison.undoes(theirs) if counts(owner)), None)


def without_owned(differences: Sequence[Difference[Owner]], present: bytes) -> bytes:
    """`present`, with each added or removed line that has an owner taken back."""
    lines, kept, done = _lines(plain(present)), [], 0
    for hunk, removed_by, added_by in differences:
        kept += lines[done : hunk.new_start]
        kept += itertools.compress(hunk.removed, removed_by)
        kept += itertools.compress(hunk.added, (not owners for owners in added_by))
        done = hunk.new_end
    return b"\n".join([*kept, *lines[done:], b""])


class _Save(Generic[Owner]):
    """A save's hunks, which lead from the present text, beside the differences that lead to it."""

    def __init__(self, differences: Sequence[Difference[Owner]], present: bytes, save: bytes) -> None:
        self._differences, self._present, self._save = differences, present, save
        self._hunks = hunks(present, save)
        self._edits = [_Edit(hunk) for hunk in self._hunks]
        self._kept = Counter(layout_free(line) for hunk in self._hunks for line in hunk.added)

    def undoes(self, theirs: Difference[Owner]) -> Iterator[Owner]:
        their = theirs.hunk
        if not (edits := self._edits[_near(self._hunks, their.new_start, their.new_end)]):
            return
        yield from self._taken_out(theirs, edits)
        yield from _put_back(theirs, edits)
        # Keys do not show that a move or a change of layout is reverted. But the save is then as the base was.
        if not self._from_base[_near(self._from_base, their.old_start, their.old_end)]:
            written = {layout_free(line) for line in their.added if WORD.search(line)}
            if not (written and written <= self._beyond_base):  # Else the save has moved their lines.
                yield from reversed(list(theirs.owners()))

    @cached_property
    def _beyond_base(self) -> set[bytes]:
        return {layout_free(line) for hunk in self._from_base for line in hunk.added}

    @cached_property
    def _from_base(self) -> list[Hunk]:
        present, base, done = _lines(self._present), [], 0
        for theirs in self._differences:
            base += present[done : theirs.hunk.new_start] + theirs.hunk.removed
            done = theirs.hunk.new_end
        return hunks(b"\n".join([*base, *present[done:], b""]), self._save)

    def _taken_out(self, theirs: Difference[Owner], edits: list["_Edit"]) -> Iterator[Owner]:
        """Blank lines and brackets belong to the words beside them: a diff cannot tell one from another.

        A line that they have only laid out anew may be edited or removed, unless its old layout comes back.
        """
        their = theirs.hunk
        has_words = any(map(WORD.search, their.added + their.removed))
        relaid = _relaid(their) if has_words else set()
        for edit in edits:
            gone = edit.rewritten if has_words else range(edit.hunk.old_start, edit.hunk.old_end)
            for number in range(max(their.new_start, gone.start), min(their.new_end, gone.stop)):
                line = their.added[number - their.new_start]
                if self._kept[key := layout_free(line)]:
                    self._kept[key] -= 1
                elif number in relaid and not edit.has_old_layout(line, their):
                    continue
                elif WORD.search(line) or not has_words:
                    yield from reversed(theirs.added_by[number - their.new_start])


class _Edit:
    """One hunk of a save. What is known of it is worked out once, since it may span many differences."""

    def __init__(self, hunk: Hunk) -> None:
        self.hunk = hunk

    @cached_property
    def rewritten(self) -> range:
        """The numbers of its removed lines, without those at either end that only get another layout."""
        old, new = ([layout_free(line) for line in lines] for lines in (self.hunk.removed, self.hunk.added))
        head, tail = common_ends(b"".join(old), b"".join(new))
        start, stop = _lines_within(head, old, new), _lines_within(tail, old[::-1], new[::-1])
        return range(self.hunk.old_start + start, self.hunk.old_end - stop)

    @cached_property
    def new_lines(self) -> Counter[bytes]:
        return Counter(self.hunk.added) - Counter(self.hunk.removed)

    @cached_property
    def _new_words(self) -> list[tuple[set[bytes], float]]:
        """Those of each new line, with how like it is to the nearest line that it replaces."""
        replaced = [_words(line) for line in self.hunk.removed[: tuning.REWORDED_LINES]]
        new = [] if self.hunk.is_layout() else map(_words, itertools.islice(self.new_lines, tuning.REWORDED_LINES))
        return [(words, max((_likeness(words, one) for one in replaced), default=0)) for words in new if words]

    def rewords(self, line: bytes) -> bool:
        words = _words(line)
        return any(_likeness(new, words) > max(rival, tuning.SAME_LINE_SHARE) for new, rival in self._new_words)

    def has_old_layout(self, line: bytes, their: Hunk) -> bool:
        """Does what replaces `line` begin and end more as that did before `their` change of its layout?"""
        key, most = layout_free(line), tuning.REWORDED_LINES
        if max(len(their.removed), len(self.hunk.added)) > most:
            return bool(self.hunk.added)
        before = [old for old in their.removed if (old_key := layout_free(old)) in key or key in old_key]

        def closeness(lines: list[bytes]) -> int:
            return max((sum(common_ends(new, one)) for new in self.hunk.added for one in lines), default=0)

        return closeness(before) > closeness([line])


def _relaid(hunk: Hunk) -> set[int]:
    """The numbers of its added lines that differ from removed ones in layout alone."""
    rewritten = _Edit(Hunk(hunk.new_start, hunk.old_start, hunk.added, hunk.removed)).rewritten
    new_keys = Counter(map(layout_free, hunk.added)) - Counter(map(layout_free, hunk.removed))
    numbered = enumerate(hunk.added, hunk.new_start)
    return {number for number, line in numbered if number not in rewritten or layout_free(line) not in new_keys}


def _put_back(theirs: Difference[Owner], edits: list[_Edit]) -> Iterator[Owner]:
    """A line that they have removed comes back as it was, or, where they put nothing in its place, reworded."""
    their = theirs.hunk
    stayed = set(their.added)
    pairs = zip(their.removed, theirs.removed_by, strict=True)
    gone = {line: owners for line, owners in pairs if line not in stayed and WORD.search(line)}
    is_replaced = any(map(WORD.search, their.added))
    for edit in edits:
        back = sorted(gone.keys() & edit.new_lines.keys())
        if not is_replaced and edit.hunk.old_start <= their.new_start <= edit.hunk.old_end:
            back += filter(edit.rewords, itertools.islice(gone, tuning.REWORDED_LINES))
        for line in back:
            yield from reversed(gone[line])


def _near(ordered: list[Hunk], start: int, end: int) -> slice:
    """The hunks that lie within a few lines of these lines of their old text."""
    first = bisect.bisect_left(ordered, start - tuning.NEARBY_LINES, key=lambda hunk: hunk.old_end)
    return slice(first, bisect.bisect_right(ordered, end + tuning.NEARBY_LINES, key=lambda hunk: hunk.old_start))


def _lines_within(size: int, old: list[bytes], new: list[bytes]) -> int:
    """How many of `old` lie within `size` bytes, up to a place where a line of `new` ends too."""
    new_ends = set(itertools.accumulate(map(len, new), initial=0))
    old_ends = itertools.takewhile(size.__ge__, itertools.accumulate(map(len, old), initial=0))
    return max(count for count, end in enumerate(old_ends) if end in new_ends)


def _likeness(words: set[bytes], others: set[bytes]) -> float:
    shared = len(words & others)
    return shared / (len(words) + len(others) - shared)


class _Blame(Generic[Owner]):
    def __init__(self, base: bytes) -> None:
        self._base = self._text = base
        self._base_lines, self._base_keys = set(_lines(base)), set(_lines(layout_free(base)))
        self._owners: list[tuple[Owner, ...]] = [()] * base.count(b"\n")
        self._removed_by: dict[bytes, tuple[Owner, ...]] = {}  # For lines of the base, by key.
        self._taken_out: dict[bytes, tuple[Owner, ...]] = {}  # The owners of lines that have left, by key.
        self._earlier: dict[bytes, tuple[list[tuple[Owner, ...]], dict[bytes, tuple[Owner, ...]]]] = {}

    def advance(self, step: Step[Owner]) -> None:
        self._earlier[self._text] = self._owners, self._removed_by
        changes = hunks(self._text, step.text)
        had = [self._owners_of(hunk) for hunk in changes]
        places = [(_places(hunk.removed, hunk), _places(hunk.added, hunk)) for hunk in changes]
        leaving: defaultdict[_Place, list[tuple[Owner, ...]]] = defaultdict(list)  # The first to leave is last.
        removed = {}
        for (old_places, _), owners_of in zip(reversed(places), reversed(had), strict=True):
            for place, owners in zip(reversed(old_places), reversed(owners_of), strict=True):
                leaving[place].append(owners)
                key = place[0]
                if owners:
                    self._taken_out[key] = owners
                if key in self._base_keys and not (step.brings_back and key in self._removed_by):
                    removed[key] = step.owners
        removed_by = self._removed_by | removed if removed else self._removed_by
        arriving = {place for _, new_places in places for place in new_places}
        result, done = [], 0
        for hunk, (old_places, new_places), owners_of in zip(changes, places, had, strict=True):
            result += self._owners[done : hunk.old_start]
            done = hunk.old_end
            if hunk.is_layout() and len(hunk.added) != len(hunk.removed):
                result += (owners or step.owners for owners in _rewrapped(hunk, owners_of))
                continue
            replaced = (one for place, one in zip(old_places, owners_of, strict=True) if place not in arriving)
            on_top = _joined([*replaced, step.owners])
            earlier_owners = self._brought_back(new_places) if step.brings_back else {}
            for place in new_places:
                if same := leaving.get(place):
                    result.append(same.pop() or step.owners)
                else:
                    result.append(earlier_owners.get(place[0], on_top))
        result += self._owners[done:]
        if earlier := self._earlier.get(step.text):  # Ownership goes with the content, so it is as it was then.
            result, removed_by = earlier[0], removed_by | earlier[1]
        self._text, self._owners, self._removed_by = step.text, result, removed_by

    def _brought_back(self, places: list[_Place]) -> dict[bytes, tuple[Owner, ...]]:
        """The owners of a hunk's lines, by key. One that the base has too, such as `return`, goes with the others."""
        found = {key: self._taken_out[key] for key, _ in places if key in self._taken_out}
        first = next(iter(found.values()), None)
        return {key: first for key, _ in places if first and key in self._base_keys} | found

    def _owners_of(self, hunk: Hunk) -> list[tuple[Owner, ...]]:
        """Of its removed lines. One with words that the base has is nobody's any more."""
        owners = self._owners[hunk.old_start : hunk.old_end]
        pairs = zip(hunk.removed, owners, strict=True)
        return [() if one and line in self._base_lines and WORD.search(line) else one for line, one in pairs]

    def differences(self) -> list[Difference[Owner]]:
        found = []
        for hunk in hunks(self._base, self._text):
            added_by = self._owners[hunk.new_start : hunk.new_end]
            found.append(
                Difference(hunk, [self._removed_by.get(layout_free(line), ()) for line in hunk.removed], added_by)
            )
        return found


def _rewrapped(hunk: Hunk, owners: list[tuple[Owner, ...]]) -> Iterator[tuple[Owner, ...]]:
    """Each new line goes to the owners of the old lines that it has characters of."""
    ends, start = list(itertools.accumulate(len(layout_free(line)) for line in hunk.removed)), 0
    for end in itertools.accumulate(len(layout_free(line)) for line in hunk.added):
        first = min(bisect.bisect_right(ends, start), len(ends) - 1) if end > start else bisect.bisect_left(ends, end)
        yield _joined(owners[max(0, first) : bisect.bisect_left(ends, end) + 1])
        start = end


def _joined(groups: Iterable[tuple[Owner, ...]]) -> tuple[Owner, ...]:
    latest_first = dict.fromkeys(reversed([owner for group in groups for owner in group]))
    return tuple(reversed(latest_first))


def _places(lines: list[bytes], hunk: Hunk) -> list[_Place]:
    """A line with words is the same line anywhere in the file, and any other only within its hunk."""
    return [(layout_free(line), -1 if WORD.search(line) else hunk.old_start) for line in lines]


def layout_free(line: bytes) -> bytes:
    return line.translate(_QUOTES, _LAYOUT)


def _words(line: bytes) -> set[bytes]:
    return set(WORD.findall(line))


def _lines(text: bytes) -> list[bytes]:
    return text.split(b"\n")[:-1]
