"""Tells a copy of a secret by its lines.

A copy has mostly the secret's lines, where an assignment counts by its name, since its value is what an edit changes.
Samples, scripts and tests have those names too. So it must also have a line that is worth keeping secret: one of the
secret's own, or a new value for one that looks generated.

A key or a password is a secret also by itself, so any text that has one of them quotes the secret.
"""

import itertools
import re
from collections.abc import Iterator
from typing import Final, NamedTuple

from coordinator.text.lines import common_ends
from coordinator.text.masking import mask

_LEARNED_BYTES: Final = 32 << 10
_COMPARED_BYTES: Final = 1 << 10
_MOST_LINES: Final = 20_000
_MOST_KEYS: Final = 64  # Each save is searched for each.
_LIKENESS: Final = 2 / 3
# Short lines and comments tell nothing.
_LINE: Final = re.compile(rb"^[ \t]*(?:(?:export )?([\w./:@-]+=)([^\r\n]*)|([^\s#][^\r\n]{11,}))", re.MULTILINE)
_GENERATED: Final = re.compile(rb"(?<![\w+-])(?=[\w+-]*\d)(?=[\w+-]*[A-Za-z])[\w+-]{8,}")
_RANDOM: Final = re.compile(rb"(?<![A-Za-z\d+/])(?=[A-Za-z+/]*\d)(?=[\d+/]*[A-Za-z])[A-Za-z\d+/]{32,}")
_ALONE_BYTES: Final = 16  # A shorter value may be a word, so it counts only in its line.
# Some issuers' real keys have `_test_` in them.
_MADE_UP: Final = re.compile(rb"(?i)(?<!_)test|fake|dummy|example|sample|change|your|xxx|[$<]")
_COMMON: Final = re.compile(rb"""["']?(?:.{0,5}|localhost|127\.0\.0\.1|0\.0\.0\.0|development|production)["']?""")
_PLAIN: Final = re.compile(rb"(?i)postgres|password|secret|\d+|[~.]*/.*|https?://[^@?]*")


class _Line(NamedTuple):
    name: bytes  # With its equals sign. Empty unless it is an assignment.
    value: bytes


class SecretLines:
    """Of the secrets that have been read or written."""

    def __init__(self) -> None:
        self._origins: dict[int, bytes] = {}  # By a line or an assignment's name, and by what `learn` adds to those.
        self._keys: dict[bytes, bytes] = {}  # The origins of keys and passwords, the latest last.
        self._guessed: set[bytes] = set()  # Those of them that only a quote has had.

    def learn(self, origin: bytes, data: bytes) -> None:
        """If no line is known as sensitive, any may be."""
        if self._origins.get(whole := hash(("whole", data))) == origin:
            return
        lines = list(_lines(data))
        hashes = [hash(one.name or one.value) for one in lines]
        if sensitive := list(filter(_is_sensitive, lines)):
            hashes.append(hash(("exact", data)))
        sensitive = sensitive or [one for one in lines if not _COMMON.fullmatch(one.value)]
        hashes += [*map(hash, sensitive), *(hash(("name", one.name)) for one in sensitive if one.name), whole]
        self._origins.update(dict.fromkeys(hashes, origin))
        self._keys = {key: one for key, one in self._keys.items() if one != origin or key not in self._guessed}
        self._guessed = (self._guessed & self._keys.keys()) - self._learn_keys(origin, data)
        if len(self._origins) > _MOST_LINES:
            self._origins = dict(list(self._origins.items())[-_MOST_LINES // 2 :])

    def learn_quote(self, origin: bytes, data: bytes) -> None:
        """If its key is not known, as after a restart, any of its own lines may be that, until the secret is seen."""
        if not self.quoted_in(data, whole=True):
            self._guessed |= self._learn_keys(origin, data)

    def _learn_keys(self, origin: bytes, data: bytes) -> set[bytes]:
        """One secret must not crowd out the others, nor must the many lines of a PEM file's key."""
        lines = list(_lines(data))
        skipped = set([line for line in lines if not line.name and _RANDOM.fullmatch(line.value)][2:])
        found = filter(None, (_key(line) for line in lines if line not in skipped))
        keys = dict.fromkeys(itertools.islice(found, _MOST_KEYS // 2), origin)
        self._keys = dict([*(one for one in self._keys.items() if one[0] not in keys), *keys.items()][-_MOST_KEYS:])
        return set(keys)

    def origin_of(self, data: bytes) -> bytes | None:
        """The secret that this is a copy of."""
        if not self._origins:
            return None
        first = [self._origins.get(hash(name or line)) for name, _, line in _matches(data, _COMPARED_BYTES)]
        found = list(filter(None, first))
        if not found or len(found) < _LIKENESS * len(first):
            return None
        return next(iter(self._sensitive_in(data).values()), None) or self._origins.get(hash(("whole", data)))

    def is_exact(self, data: bytes) -> bool:
        """Is this all of a secret that has a sensitive line?"""
        return hash(("exact", data)) in self._origins

    def knows_keys(self) -> bool:
        return bool(self._keys)

    def quoted_in(self, data: bytes, whole: bool = False) -> bytes | None:
        """The secret of which this has a key or a password. Unless `whole`, only a long text's ends are searched."""
        if self._keys and not whole and len(data) > 2 * _LEARNED_BYTES:
            data = data[:_LEARNED_BYTES] + data[-_LEARNED_BYTES:]
        return next(map(self._keys.get, filter(data.__contains__, self._keys)), None)

    def adds_nothing(self, before: bytes, after: bytes) -> bool:
        """Had a file each key and password already that it has now, and if it is like a secret, each such line?"""
        if not all(key in before for key in self._keys if key in after):
            return False
        if not self.origin_of(before):
            return not self.origin_of(after) and bool(self.quoted_in(before, whole=True))
        return self._sensitive_in(after).keys() <= self._sensitive_in(before).keys()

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


def _key(line: _Line) -> bytes | None:
    """What gives a key or a password away in any text. None if the line may be an ordinary one."""
    text = b"".join(line).strip()
    masked = mask(text.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    if masked == text:
        return text if _RANDOM.search(line.value) and not _MADE_UP.search(line.value) else None
    head, tail = common_ends(text, masked)
    value = text[head : len(text) - tail].strip(b"\"'")
    if _COMMON.fullmatch(value) or _MADE_UP.search(value) or _PLAIN.fullmatch(value):
        return None
    return value if len(value) >= _ALONE_BYTES and _GENERATED.search(value) else text


def _lines(data: bytes) -> Iterator[_Line]:
    return (_Line(name, value or line) for name, value, line in _matches(data, _LEARNED_BYTES))


def _matches(data: bytes, most_bytes: int) -> list[tuple[bytes, bytes, bytes]]:
    end = data.find(b"\n", most_bytes, _LEARNED_BYTES)
    return _LINE.findall(data, 0, _LEARNED_BYTES if end < 0 else end)
