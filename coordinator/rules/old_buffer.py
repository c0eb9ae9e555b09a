"""Tell from the bytes alone whether a save was made from an older version than the present one.

A save is an old buffer if it resembles an older version and undoes what was done since. Texts are compared as
multisets of runs (three consecutive lines), which see order without the cost of a diff. See docs/internals/rules.md.
"""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from coordinator import tuning
from coordinator.text import blame, decoding
from coordinator.text.lines import common_ends

_SPLIT_BYTES = 8192  # A longer stretch is halved in search of equal parts to skip.

# Two lines that no text holds stand before and after each text, so every line is in three runs.
_EDGE = b"\n\0\n\0\n"
_SEAM = re.compile(rb"\n.*+\n.*+\n")
_WORD = re.compile(rb"[\w\x80-\xff]+")
_WITH_KEYS = b".json", b".jsonc", b".json5", b".toml", b".yaml", b".yml", b".lock"
_KEY = re.compile(rb"""("[^"\n]{0,200}"|'[^'\n]{0,200}'|(?<![^\s{,])[\w./@-]{1,200})[ \t]*(?:=|:(?!//))""")

_Runs = Counter[tuple[bytes, bytes, bytes]]


class Change(NamedTuple):
    """One version by another, and the one before it."""

    before: bytes
    after: bytes
    brings_back: bool = False  # Its lines may be from long before, as after a stash.
    may_be_own: bool = False  # An ended run made it, whose conversation the writer may have resumed.


class _RunDiff(NamedTuple):
    removed: _Runs
    added: _Runs

    def lines(self) -> tuple[Counter[bytes], Counter[bytes]]:
        """The lines removed and added, without those that only moved or got new neighbours."""
        net: Counter[bytes] = Counter()
        for sign, runs in (-1, self.removed), (1, self.added):
            for (_, line, _), count in runs.items():
                net[line] += sign * count
        return -net, +net


def is_old_buffer(path: bytes, new: bytes, present: bytes, older: Sequence[bytes]) -> bool:
    """Of a whole save. One that keeps what was done since, in whatever layout, has nothing to lose."""
    if path.lower().endswith(_WITH_KEYS) and new not in older and _drops_new_key(new, present, older):
        return True
    return made_from_older(new, present, older) and any(loses_change(new, present, base) for base in older)


def may_be_old_buffer(new: bytes, present: bytes, changes: Iterator[Change]) -> bool:
    """Could the save just as well come from a copy that lacks some of these changes, which are the latest first?

    It could if it keeps no line that they added, and is as near to that copy as to `present`. A revert is no such save.
    """
    if (latest := next(changes, None)) is None:
        return False
    saved, held = _line_keys(new), _line_keys(present)
    copy = held
    for change in itertools.chain([latest], changes) if saved != held else ():
        before, after = _line_keys(change.before), _line_keys(change.after)
        added, removed = after - before, before - after
        if change.may_be_own and not change.brings_back and (added & saved or not (added or removed & saved)):
            continue
        if added & held & saved and not change.brings_back:
            return False
        copy = copy - added | removed
        if saved == copy:
            return False
        is_near = len(saved ^ copy) <= len(saved ^ held) and len(saved & copy) > tuning.RESEMBLING_SHARE * len(copy)
        if is_near and (held ^ copy) & (held ^ saved) and not (held - copy) & saved:
            return True
    return False


def _line_keys(text: bytes) -> set[bytes]:
    return set(filter(_WORD.search, set(blame.layout_free(blame.plain(text)).split(b"\n"))))


def loses_change(new: bytes, present: bytes, base: bytes) -> bool:
    return bool(blame.undone(blame.blame(base, [blame.Step(present, (True,))]), present, new, bool))


def _drops_new_key(new: bytes, present: bytes, older: Sequence[bytes]) -> bool:
    """Does the save lack a key that was added since one of `older`, and have something of its own?

    In JSON, TOML and YAML one key's line is much like another's, so their words do not tell an edit from a loss.
    """
    if not older:
        return False
    present = blame.plain(present)
    mine = blame.hunks(present, blame.plain(new))
    if not (dropped := -_gain(_KEY, mine)):
        return False
    added = (+_gain(_KEY, blame.hunks(blame.plain(base), present)) for base in older)
    return any(dropped[key] >= count for keys in added for key, count in keys.items()) and bool(+_gain(_WORD, mine))


def _gain(pattern: re.Pattern[bytes], hunks: list[blame.Hunk]) -> Counter[bytes]:
    """How many more of each match the new text has; negative if fewer."""
    gain = Counter(pattern.findall(b"\n".join(line for hunk in hunks for line in hunk.added)))
    gain.subtract(Counter(pattern.findall(b"\n".join(line for hunk in hunks for line in hunk.removed))))
    return gain


def made_from_older(new: bytes, present: bytes, older: Sequence[bytes]) -> bool:
    """Whether the whole save `new` is an edit of one of `older` rather than of `present`. A revert is not."""
    if not new or not older:
        return False
    new, present, *bases = map(_framed, _plain(new, present, older))
    if new == present or new in bases:
        return False
    mine = _run_diff(present, new)
    return any(_undoes(mine, _run_diff(base, present)) and _resembles(new, base) for base in bases)


def begun_from_older(start: bytes, present: bytes, older: Sequence[bytes]) -> bool:
    """Whether a save that begins with `start` is an old buffer even if it goes on as `present` does."""
    if not older or any(version.startswith(start) for version in (present, *older)):
        return False
    start, *versions = _plain(start, present, older)
    present, *bases = versions = [_framed(version) for version in versions]
    start = _EDGE + start
    if any(version.startswith(start) for version in versions):
        return False
    start = start[: start.rindex(b"\n") + 1]
    whole = start + _remainder(start, present)
    mine = _run_diff(present, whole)
    sources = (
        base for base in bases if _undoes(mine, _run_diff(base, present)) and _resembles(start + _EDGE[1:], base)
    )
    return any(loses_change(whole, present, base) for base in sources)


def carries_change(new: bytes, present: bytes, base: bytes) -> bool:
    """Whether `new` shows that it was made from `present`: it has most of what was done since `base`, and more.

    The same change alone shows nothing, since two agents may both count from 1 to 2.
    """
    new, present, base = map(_framed, _plain(new, present, [base]))
    (they_removed, they_added), (i_removed, i_added) = _run_diff(base, present).lines(), _run_diff(base, new).lines()
    written = _with_words(they_added)
    theirs, mine = (written, i_added) if written else (they_removed, i_removed)
    return new != present and 2 * (theirs & mine).total() > theirs.total()


def _undoes(mine: _RunDiff, theirs: _RunDiff) -> bool:
    opposed = (theirs.removed, mine.added), (theirs.added, mine.removed)
    shares = [(done & undone).total() / done.total() for done, undone in opposed if done]
    if not any(shares):
        return False
    they_removed, they_added = theirs.lines()
    i_removed, i_added = mine.lines()
    written = _with_words(they_added)
    if written and not written & i_removed:
        return False
    if math.prod(shares) > (tuning.UNDONE_SHARE if len(shares) == 2 else tuning.ONE_SIDED_SHARE):
        return True
    # Where they only added lines and I edited at that very place, no run comes back. Their lines just vanish.
    if they_removed or written - i_removed or (i_removed - they_added).total() > tuning.STRAY_LINES:
        return False
    their_words, my_words = (set(_WORD.findall(b" ".join(lines))) for lines in (written, i_added))
    return len(their_words & my_words) < tuning.REWORDED_SHARE * len(their_words)


def _with_words(lines: Counter[bytes]) -> Counter[bytes]:
    return Counter({line: count for line, count in lines.items() if _WORD.search(line)})


def _resembles(new: bytes, base: bytes) -> bool:
    """Whether enough of `base` is left: as whole lines or, in a tiny file, as its first and last bytes."""
    if sum(common_ends(new, base)) - 2 * len(_EDGE) > tuning.RESEMBLING_SHARE * (len(base) - 2 * len(_EDGE)):
        return True
    new, base = (text[len(_EDGE) : -len(_EDGE)][: tuning.SAMPLE_BYTES] for text in (new, base))
    shared = Counter(new.split(b"\n")) & Counter(base.split(b"\n"))
    return sum(map(len, shared.elements())) > tuning.RESEMBLING_SHARE * (len(base) - base.count(b"\n"))


def _remainder(start: bytes, present: bytes) -> bytes:
    """What follows in `present` the last line of `start` that marks one place there; failing that, all its lines."""
    for line in reversed(start.rsplit(b"\n", tuning.RESUME_LINES + 1)[1:-1]):
        _, found, rest = present.partition(b"\n" + line + b"\n")
        if found and found not in b"\n" + rest:
            return rest
    return present[len(_EDGE) :]


def _plain(new: bytes, present: bytes, older: Sequence[bytes]) -> list[bytes]:
    """The texts without what encodings and line ends add, and with long lines (minified code) broken up."""
    texts = [decoding.split_mark(text)[1].replace(b"\0", b"").replace(b"\r", b"") for text in (new, present, *older)]
    body = texts[1].removesuffix(b"\n")
    if len(body) > tuning.LONG_LINE_BYTES * (body.count(b"\n") + 1):
        breaks = bytes.maketrans(b" ,;", b"\n\n\n")
        return [text.translate(breaks) for text in texts]
    return texts


def _framed(text: bytes) -> bytes:
    return b"".join((_EDGE, text.removesuffix(b"\n"), _EDGE))


def _run_diff(before: bytes, after: bytes) -> _RunDiff:
    """The runs that two framed texts do not share. Equal stretches are skipped."""
    old: _Runs = Counter()
    new: _Runs = Counter()
    pending = [(before, after)]
    while pending:
        before, after = pending.pop()
        head, tail = common_ends(before, after)
        head = len(before[:head].rsplit(b"\n", 3)[0])
        tail = len(before[len(before) - tail :].split(b"\n", 3)[-1])
        before, after = before[head : len(before) - tail], after[head : len(after) - tail]
        if halves := _halves(before, after):
            pending += halves
            continue
        for runs, text in (old, before), (new, after):
            lines = text[:-1][1 : tuning.SAMPLE_BYTES].split(b"\n")
            runs.update(zip(lines, lines[1:], lines[2:], strict=False))
    return _RunDiff(old - new, new - old)


def _halves(before: bytes, after: bytes) -> list[tuple[bytes, bytes]]:
    """Two long texts cut near the middle at two lines that both hold. Each half keeps those lines, so no run is cut."""
    size = len(before)
    for cut in (size // 2, size // 3, size * 2 // 3) if size > _SPLIT_BYTES else ():
        if seam := _SEAM.search(before, cut, cut + size // 8):
            near = max(0, cut - abs(size - len(after)) - _SPLIT_BYTES // 8)
            if (match := max(after.find(seam[0], near), after.find(seam[0]))) >= 0:
                return [(before[: seam.end()], after[: match + len(seam[0])]), (before[seam.start() :], after[match:])]
    return []
