"""Patterns in gitignore syntax, matched on bytes as git matches them."""

import re
from collections.abc import Iterable
from typing import NamedTuple

_TOKEN = re.compile(
    rb"""(?P<folders> (?<![^/]) (?:\*{2,}/)+ )
       | (?P<rest>    (?<![^/]) \*{2,}\Z )
       | (?P<star>    \*+ )
       | (?P<one>     \? )
       | \[ (?> (?P<negated>[!^])? (?P<set> \]? (?: \[:[^]]*:\] | \\. | [^]\\] )* ) ) \]
       | (?P<literal> \\. | [^[\\] )""",
    re.VERBOSE | re.DOTALL,
)
_MEMBER = re.compile(rb"\[:(?P<named>[^]]*):\]|\\?(?P<low>.)(?:-\\?(?P<high>.))?", re.DOTALL)
_WILDCARDS = {"folders": rb"(?:[^/]+/)*", "rest": rb".+", "one": rb"[^/]"}
_NAMED_SETS = {
    b"alnum": rb"0-9A-Za-z",
    b"alpha": rb"A-Za-z",
    b"blank": rb" \t",
    b"cntrl": rb"\x00-\x1f\x7f",
    b"digit": rb"0-9",
    b"graph": rb"!-~",
    b"lower": rb"a-z",
    b"print": rb" -~",
    b"punct": rb"!-/:-@\[-`{-~",
    b"space": rb" \t\n\r",
    b"upper": rb"A-Z",
    b"xdigit": rb"0-9A-Fa-f",
}
_SPECIAL = re.compile(rb"[*?[\\]")
_WITHOUT_TRAILING_SPACES = re.compile(rb"(?: *(?:\\.?|[^ ]))*", re.DOTALL)


class Pattern(NamedTuple):
    text: bytes
    line: int
    negated: bool
    folders_only: bool
    anchored: bool
    """Whether it is matched against the whole path, and not the last name alone."""
    glob: bytes
    regex: bytes


def parse_pattern(text: bytes, line: int = 0) -> Pattern:
    """Raises ValueError, with the cause, for a pattern that can match nothing."""
    trimmed = _WITHOUT_TRAILING_SPACES.match(text)
    text = trimmed[0] if trimmed else text
    glob = text.removeprefix(b"!").removesuffix(b"/")
    anchored = b"/" in glob
    glob = glob.removeprefix(b"/")
    if not glob:
        raise ValueError("it is empty")
    return Pattern(text, line, text.startswith(b"!"), text.endswith(b"/"), anchored, glob, _translate(glob))


def _translate(glob: bytes) -> bytes:
    pieces: list[bytes] = []
    star = None
    position = 0
    while position < len(glob):
        token = _TOKEN.match(glob, position)
        if token is None:
            raise ValueError("a [ is never closed" if glob[position] == ord("[") else "it ends in a backslash")
        position = token.end()
        if token["star"]:
            # Between two stars the first fit is as good as any. Never going back on it keeps *a*a*a*b from taking ages.
            if star is not None:
                pieces[star:] = [rb"(?>[^/]*?%b)" % b"".join(pieces[star + 1 :])]
            star = len(pieces)
            pieces.append(rb"[^/]*")
        elif token["literal"]:
            pieces.append(re.escape(token["literal"][-1:]))
        elif token["set"]:
            members = b"".join(map(_translate_member, _MEMBER.finditer(token["set"])))
            pieces.append(rb"(?!/)[%b%b]" % (b"^" if token["negated"] else b"", members))
        else:
            pieces.append(_WILDCARDS[str(token.lastgroup)])
    return b"".join(pieces)


def _translate_member(member: re.Match[bytes]) -> bytes:
    if member["named"] is None:
        return rb"\x%02x-\x%02x" % (ord(member["low"]), ord(max(member["low"], member["high"] or b"")))
    if member["named"] not in _NAMED_SETS:
        raise ValueError(f"{member[0].decode(errors='replace')} is not a class of characters")
    return _NAMED_SETS[member["named"]]


def covering(pattern: Pattern) -> re.Pattern[bytes]:
    """Fully matches the path of a file that the pattern names, or that lies in a folder which it names."""
    above = b"" if pattern.anchored else _WILDCARDS["folders"]
    below = rb"/.+" if pattern.folders_only else rb"(?:/.+)?"
    return re.compile(above + pattern.regex + below, re.DOTALL)


class PatternTable:
    """Finds the last of many patterns that matches. Most are a name or `*.suffix`, and those are looked up."""

    def __init__(self, patterns: Iterable[Pattern]) -> None:
        self._names: dict[bytes, Pattern] = {}
        self._suffixes: dict[bytes, Pattern] = {}
        others: list[Pattern] = []
        for pattern in patterns:
            if pattern.anchored or _SPECIAL.search(pattern.glob.removeprefix(b"*")) or pattern.glob == b"*":
                others.append(pattern)
            elif pattern.glob.startswith(b"*"):
                self._suffixes[pattern.glob[1:]] = pattern
            else:
                self._names[pattern.glob] = pattern
        self._any_suffix = tuple(self._suffixes)
        self._suffix_lengths = {len(suffix) for suffix in self._suffixes}
        self._by_name = _Alternatives([pattern for pattern in others if not pattern.anchored])
        self._by_path = _Alternatives([pattern for pattern in others if pattern.anchored])

    def last_match(self, path: bytes, name: bytes) -> Pattern | None:
        found = [self._names.get(name), self._by_name.last_match(name), self._by_path.last_match(path)]
        if name.endswith(self._any_suffix):
            found += [self._suffixes.get(name[-length:]) for length in self._suffix_lengths]
        return max(filter(None, found), key=lambda pattern: pattern.line) if any(found) else None


class _Alternatives:
    def __init__(self, patterns: list[Pattern]) -> None:
        self._patterns = patterns[::-1]
        either = b"|".join(pattern.regex + rb"\Z()" for pattern in self._patterns)
        self._match = re.compile(either or rb"(?!)", re.DOTALL).match

    def last_match(self, subject: bytes) -> Pattern | None:
        match = self._match(subject)
        return self._patterns[match.lastindex - 1] if match and match.lastindex else None
