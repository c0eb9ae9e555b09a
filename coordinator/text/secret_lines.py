"""Tells a copy of a secret by its lines.

A copy has mostly the secret's lines, where an assignment counts by its name, since its value is what an edit changes.
Samples, scripts and tests have those names too. So it must also have a line that is worth keeping secret: one of the
secret's own, or a new value for one that looks generated.
"""

import re
from collections.abc import Iterator
from typing import Final, NamedTuple

from coordinator.text.masking import mask

_LEARNED_BYTES: Final = 32 << 10
_COMPARED_BYTES: Final = 1 << 10
_MOST_LINES: Final = 20_000
_LIKENESS: Final = 2 / 3
# Short lines and comments tell nothing.
_LINE: Final = re.compile(rb"^[ \t]*(?:(?:export )?([\w./:@-]+=)([^\r\n]*)|([^\s#][^\r\n]{11,}))", re.MULTILINE)
_GENERATED: Final = re.compile(rb"(?<![\w+-])(?=[\w+-]*\d)(?=[\w+-]*[A-Za-z])[\w+-]{8,}")
# Some issuers' real keys have `_test_` in them.
_MADE_UP: Final = re.compile(rb"(?i)(?<!_)test|fake|dummy|example|sample|change|your|xxx|[$<]")
_COMMON: Final = re.compile(rb"""["']?(?:.{0,5}|localhost|127\.0\.0\.1|0\.0\.0\.0|development|production)["']?""")


class _Line(NamedTuple):
    name: bytes  # With its equals sign. Empty unless it is an assignment.
    value: bytes


class SecretLines:
    """Of the secrets that have been read or written. It keeps only hashes."""

    def __init__(self) -> None:
        self._origins: dict[int, bytes] = {}  # By a line or an assignment's name, and by what `learn` adds to those.

    def learn(self, origin: bytes, data: bytes) -> None:
        """If no line is known as sensitive, any may be."""
        if self._origins.get(whole := hash(("whole", data))) == origin:
            return
        lines = list(_lines(data))
        sensitive = list(filter(_is_sensitive, lines)) or [one for one in lines if not _COMMON.fullmatch(one.value)]
        hashes = [hash(one.name or one.value) for one in lines]
        hashes += [*map(hash, sensitive), *(hash(("name", one.name)) for one in sensitive if one.name), whole]
        self._origins.update(dict.fromkeys(hashes, origin))
        if len(self._origins) > _MOST_LINES:
            self._origins = dict(list(self._origins.items())[-_MOST_LINES // 2 :])

    def origin_of(self, data: bytes) -> bytes | None:
        """The secret that this is a copy of."""
        if not self._origins:
            return None
        first = [self._origins.get(hash(name or line)) for name, _, line in _matches(data, _COMPARED_BYTES)]
        found = list(filter(None, first))
        if not found or len(found) < _LIKENESS * len(first):
            return None
        return next(iter(self._sensitive_in(data).values()), None) or self._origins.get(hash(("whole", data)))

    def adds_nothing(self, before: bytes, after: bytes) -> bool:
        """Was a file like a secret already, with each sensitive line that it has now?"""
        return bool(self.origin_of(before)) and self._sensitive_in(after).keys() <= self._sensitive_in(before).keys()

    def _sensitive_in(self, data: bytes) -> dict[_Line, bytes]:
        found = {}
        for line in _lines(data):
            origin = self._origins.get(hash(line))
            if not origin and _GENERATED.search(line.value) and not _MADE_UP.search(line.value):
                origin = self._origins.get(hash(("name", line.name)))
            if origin:
                found[line] = origin
        return found


def _is_sensitive(line: _Line) -> bool:
    text = b"".join(line).decode(errors="replace")
    return bool(_GENERATED.search(line.value)) or mask(text) != text


def _lines(data: bytes) -> Iterator[_Line]:
    return (_Line(name, value or line) for name, value, line in _matches(data, _LEARNED_BYTES))


def _matches(data: bytes, most_bytes: int) -> list[tuple[bytes, bytes, bytes]]:
    end = data.find(b"\n", most_bytes, _LEARNED_BYTES)
    return _LINE.findall(data, 0, _LEARNED_BYTES if end < 0 else end)
