"""The paths that a claim names, and whether two claims can name the same one.

A glob starts at the workspace's root. `*`, `?` and `[a-z]` match within one name, and `**` any number of folders. A
name also matches itself, so `app/[id]/page.tsx` needs no escape. A glob covers all that is in a folder that it matches.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Final, NamedTuple

_ANY_FOLDERS: Final = "**"
_WILD: Final = re.compile(rb"[*?[]")
_TOKEN: Final = re.compile(r"\[!?\]?[^]]*\]|.", re.DOTALL)


class Glob(NamedTuple):
    text: bytes
    is_leaf: bool = False  # It names files. So `**/*.md` and `**/*.py` do not meet in a folder called `a.md`.

    def is_wild(self) -> bool:
        return _WILD.search(self.text) is not None

    def stem(self) -> bytes:
        """The path that holds all that it matches."""
        wild = _WILD.search(self.text)
        return self.text[: max(0, self.text.rfind(b"/", 0, wild.start()))] if wild else self.text


def within(path: bytes, scope: bytes) -> bool:
    """Is `path` the scope itself, or in that folder?"""
    return not scope or path == scope or path.startswith(scope + b"/")


def upwards(path: bytes) -> Iterator[bytes]:
    """The path and each folder above it, the root last."""
    while path:
        yield path
        path = path.rpartition(b"/")[0]
    yield b""


class Globs:
    """Most globs are plain paths, and those are looked up."""

    def __init__(self, globs: Iterable[Glob]) -> None:
        self._all = list(globs)
        self._plain = {glob.text for glob in self._all if not glob.is_wild()}
        self._above_plain = {folder for path in self._plain for folder in upwards(path)}
        self._wild = [(glob, glob.stem(), _names(glob.text)) for glob in self._all if glob.is_wild()]

    def covers(self, path: bytes) -> bool:
        if not self._plain.isdisjoint(upwards(path)):
            return True
        return any(path.startswith(stem) and _matches(names, _names(path)) for _, stem, names in self._wild)

    def meets(self, glob: Glob) -> bool:
        """Could one path be covered by both?"""
        stem = glob.stem()
        if not self._plain.isdisjoint(upwards(stem)) or (stem == glob.text and stem in self._above_plain):
            return True
        if any((stem.startswith(its) or its.startswith(stem)) and _meet(glob, one) for one, its, _ in self._wild):
            return True
        if stem == glob.text:
            return False
        names = _names(glob.text)
        inside = (one for one in self._all if one.text.startswith(stem) and one.text in self._plain)
        return any(_matches(names, _names(one.text)) if one.is_leaf else _meet(glob, one) for one in inside)

    def overlaps(self, other: "Globs") -> bool:
        return any(self.meets(glob) for glob in other._all)


def _names(path: bytes) -> list[str]:
    return path.decode(errors="surrogateescape").split("/") if path else []


def _fits(name: str, pattern: str) -> bool:
    return name == pattern or (_is_wild(pattern) and fnmatchcase(name, pattern))


def _is_wild(name: str) -> bool:
    return "*" in name or "?" in name or "[" in name


def _matches(patterns: list[str], names: list[str]) -> bool:
    """Do the patterns match the path, or a folder above it?"""
    reached = {0}
    for pattern in patterns:
        if pattern == _ANY_FOLDERS:
            reached = set(range(min(reached), len(names) + 1))
        elif not (reached := {at + 1 for at in reached if at < len(names) and _fits(names[at], pattern)}):
            return False
    return True


def _meet(one: Glob, other: Glob) -> bool:
    first, second = _names(one.text), _names(other.text)
    if _sequences_meet(first, second, _ANY_FOLDERS, _names_meet):
        return True
    return _holds(one, first, other, second) or _holds(other, second, one, first)


def _holds(outer: Glob, outer_names: list[str], inner: Glob, inner_names: list[str]) -> bool:
    """Can `outer` match a folder above something that `inner` matches? A leaf can only if `inner` spells that out."""
    if outer.is_leaf:
        return _matches(outer_names, _names(inner.stem()))
    return _sequences_meet([*outer_names, _ANY_FOLDERS], inner_names, _ANY_FOLDERS, _names_meet)


def _names_meet(one: str, other: str) -> bool:
    if _fits(one, other) or _fits(other, one):
        return True
    if not (_is_wild(one) and _is_wild(other)):
        return False
    return _sequences_meet(_TOKEN.findall(one), _TOKEN.findall(other), "*", _characters_meet)


def _characters_meet(one: str, other: str) -> bool:
    """Each is a character, `?` or a set."""
    if "?" in (one, other) or one == other:
        return True
    if len(one) == 1 or len(other) == 1:
        return fnmatchcase(*sorted((one, other), key=len))
    # Two sets that meet do so at an end of one of their ranges, or just beyond one.
    ends = {chr(min(max(ord(end) + step, 0), 0x10FFFF)) for end in one + other for step in (-1, 0, 1)}
    return any(fnmatchcase(end, one) and fnmatchcase(end, other) for end in ends)


def _sequences_meet(one: Sequence[str], other: Sequence[str], star: str, meet: Callable[[str, str], bool]) -> bool:
    """Is there a sequence that both patterns match? `star` matches any run of items."""
    seen, waiting = set(), [(0, 0)]
    while waiting:
        place = here, there = waiting.pop()
        if place in seen or here > len(one) or there > len(other):
            continue
        seen.add(place)
        if place == (len(one), len(other)):
            return True
        mine, theirs = one[here : here + 1], other[there : there + 1]
        if star in mine or star in theirs:
            waiting += (here + 1, there), (here, there + 1)
        elif mine and theirs and meet(mine[0], theirs[0]):
            waiting.append((here + 1, there + 1))
    return False
