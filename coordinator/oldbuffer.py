"""Tell from the bytes alone whether a save was made from an older version than the present one."""

from collections import Counter
from collections.abc import Sequence


def made_from_older(new: bytes, present: bytes, older: Sequence[bytes]) -> bool:
    """Whether the whole save `new` is an old buffer: an edit of one of `older`, not of `present`."""
    if not new or new == present or new in older:
        return False
    mine, theirs = _lines(new), _lines(present)
    for base in map(_lines, older):
        if 2 * (mine & base).total() >= base.total() and _distance(mine, base) < _distance(mine, theirs):
            return True
    return False


def begun_from_older(start: bytes, present: bytes, older: Sequence[bytes]) -> bool:
    """Whether `start`, the first bytes of a save, already shows it to be an old buffer."""
    if any(version.startswith(start) for version in (present, *older)):
        return False
    return 10 * len(start) >= 9 * len(present) and made_from_older(start, present, older)


def _lines(content: bytes) -> Counter[bytes]:
    return Counter(content.splitlines())


def _distance(one: Counter[bytes], other: Counter[bytes]) -> int:
    return (one - other).total() + (other - one).total()
