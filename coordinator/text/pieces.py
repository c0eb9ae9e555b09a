"""Cuts the hunks of a blame, which may hold the lines of several owners, into pieces that can each be taken or left."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import Generic, NamedTuple, TypeVar

from coordinator.text.blame import WORD, Difference, Hunk
from coordinator.text.lines import indent_of, lines_of

Owner = TypeVar("Owner")
_Owners = list[tuple[Owner, ...]]

_MOST_PAIRS = 20_000  # Of removed and added lines, that are compared one by one.


class Piece(NamedTuple, Generic[Owner]):
    """Lines of the base, and those that stand in their place. Lines are numbered from 0."""

    old: range
    new: range
    owners: tuple[Owner, ...]  # Each has changed what the one before had written. The piece is the last one's.
    inside: Owner | None = None  # Another, who has begun the indented block that it lies in.


def pieces(base: bytes, differences: Sequence[Difference[Owner]], unknown: Owner) -> list[Piece[Owner]]:
    """In the order of the text. `unknown` gets the hunks that have no owner."""
    counts = Counter(map(_key, lines_of(base)))
    hunks = (_nested(_Hunk(one, counts, unknown).pieces(), one.hunk) for one in differences)
    return list(itertools.chain.from_iterable(hunks))


class _Hunk(Generic[Owner]):
    def __init__(self, difference: Difference[Owner], counts: Counter[bytes], unknown: Owner) -> None:
        self._hunk = hunk = difference.hunk
        self._old, self._new = list(map(_key, hunk.removed)), list(map(_key, hunk.added))
        # Which of several equal lines of the base an owner has removed is not known, so the lines beside them tell.
        pairs = list(zip(self._old, difference.removed_by, strict=True))
        sure = {owner for key, owners in pairs if counts[key] == 1 for owner in owners}
        sure.update(owner for owners in difference.added_by for owner in owners)
        removed_by = [owners if not sure or sure.issuperset(owners) else () for _, owners in pairs]
        anybody = next(filter(None, difference.added_by + removed_by), (unknown,))[-1:]
        self._removed_by, self._added_by = _filled(removed_by, anybody), _filled(difference.added_by, anybody)

    def pieces(self) -> Iterator[Piece[Owner]]:
        hunk, everybody = self._hunk, {*self._removed_by, *self._added_by}
        if len(everybody) == 1:
            yield Piece(range(hunk.old_start, hunk.old_end), range(hunk.new_start, hunk.new_end), everybody.pop())
            return
        self._slide_runs()
        matcher = SequenceMatcher(None, self._old, self._new)
        for kind, old_start, old_end, new_start, new_end in matcher.get_opcodes():
            old, new = range(old_start, old_end), range(new_start, new_end)
            if kind == "equal":
                yield from (self._piece(one, 1, other, 1) for one, other in zip(old, new, strict=True))
            else:
                self._follow_joins(old, new)
                yield from self._aligned(old, new)

    def _piece(self, old: int, removed: int, new: int, added: int) -> Piece[Owner]:
        owners = self._added_by[new] if added else self._removed_by[old]
        old, new = self._hunk.old_start + old, self._hunk.new_start + new
        return Piece(range(old, old + removed), range(new, new + added), owners)

    def _slide_runs(self) -> None:
        """A block that is put before another which begins alike seems to lie inside that. It ends at a blank line."""
        lines, owners, start = self._hunk.added, self._added_by, 0
        for size in [len(list(run)) for _, run in itertools.groupby(owners)]:
            first, end = start, start + size
            while first and lines[first - 1] == lines[end - 1] and lines[end - 1].strip() and lines[first].strip():
                first, end = first - 1, end - 1
            if not (lines[end - 1].strip() and lines[first].strip()):
                owners[first : start + size] = owners[start : start + size] + owners[first:start]
            start += size

    def _follow_joins(self, old: range, new: range) -> None:
        """A line of the base that a formatter has joined to somebody's line goes with that line."""
        if not 1 < len(old) <= _MOST_PAIRS // (len(new) or _MOST_PAIRS):
            return
        removed_by, added_by, joined = self._removed_by, self._added_by, set()
        for line in old:
            key, remover = self._old[line], removed_by[line][-1]
            own = b"".join(self._new[one] for one in new if added_by[one][-1] == remover)
            if not WORD.match(key):
                if line > old.start and (line - 1 in joined or not own):
                    removed_by[line] = removed_by[line - 1]
                    joined.add(line)
            elif key not in own:
                for into in (one for one in new if b" " + key in b" " + self._new[one]):
                    removed_by[line] = added_by[into]
                    joined.add(line)

    def _aligned(self, old: range, new: range) -> Iterator[Piece[Owner]]:
        """An added line takes the place of the most similar one that its owner has removed."""
        here, there = old.start, new.start
        for one, other in [*self._pairs(old, new), (old.stop, new.stop)]:
            yield from (self._piece(line, 1, there, 0) for line in range(here, one))
            yield from (self._piece(one, 0, line, 1) for line in range(there, other))
            if one < old.stop:
                yield self._piece(one, 1, other, 1)
            here, there = one + 1, other + 1

    def _pairs(self, old: range, new: range) -> tuple[tuple[int, int], ...]:
        if len(old) * len(new) > _MOST_PAIRS:
            return ()
        best: list[tuple[float, tuple[tuple[int, int], ...]]] = [(0, ())] * (len(new) + 1)
        for one in old:
            before, best, words = best, best[:1], set(self._old[one].split())
            for index, other in enumerate(new):
                best.append(max(best[index], before[index + 1]))
                if self._removed_by[one][-1] in self._added_by[other]:
                    others, (score, pairs) = set(self._new[other].split()), before[index]
                    score += 0.1 + len(words & others) / (len(words | others) or 1)
                    best[-1] = max(best[-1], (score, (*pairs, (one, other))))
        return best[-1][1]


def _nested(some: Iterator[Piece[Owner]], hunk: Hunk) -> Iterator[Piece[Owner]]:
    """Notes which lines are indented under one that another owner has inserted."""
    blocks: list[tuple[int, Owner | None]] = []
    for piece in some:
        line, inside = hunk.added[piece.new.start - hunk.new_start] if piece.new else b"", None
        if line.strip():
            depth = indent_of(line)
            blocks = [block for block in blocks if block[0] < depth]
            inside = blocks[-1][1] if blocks and blocks[-1][1] != piece.owners[-1] else None
            blocks.append((depth, None if piece.old else piece.owners[-1]))
        yield piece._replace(inside=inside)


def _filled(owners: _Owners[Owner], anybody: tuple[Owner, ...]) -> _Owners[Owner]:
    """A diff may take a line of the base for an added one that equals it. That goes with the line before it."""
    last = next(filter(None, owners), anybody)[-1:]
    filled = []
    for one in owners:
        filled.append(one or last)
        last = filled[-1][-1:]
    return filled


def _key(line: bytes) -> bytes:
    """Its words, each with a space after it; or else its signs."""
    return b"".join(word + b" " for word in WORD.findall(line)) or line.strip()
