"""Text for people: names and times as messages show them."""

import contextlib
import os
import re
import sys
from collections.abc import Iterable

# Control characters, line separators, marks that reorder or hide text, and the stand-ins for undecodable bytes.
# It is compiled at its first use, which most commands never come to.
_UNSAFE = r"[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ufeff\ud800-\udfff]"
# Not a title, nor a last line that has no end. A patch has those of a UTF-16 file in a comment.
_CHANGED_LINE = r'(?m)^(?!(?:---|\+\+\+) "?(?:[ab]/|/dev/null))(?:# )?[-+].*\n(?!(?:# )?\\)'
_SHORT_ESCAPES = {"\n": r"\n", "\r": r"\r", "\t": r"\t"}
_UNITS = ((2 * 86400, 86400, "days"), (3600, 3600, "h"), (60, 60, "min"))


def printable(text: str | bytes, keep: str = "") -> str:
    """`text` as valid Unicode that a terminal shows and does not obey. Characters in `keep` stay as they are."""
    if isinstance(text, bytes):
        text = text.decode(errors="surrogateescape")
    if text.isprintable():
        return text
    return re.sub(_UNSAFE, lambda found: found[0] if found[0] in keep else _escape(found[0]), text)


def without_cr(text: str) -> str:
    """CRLF as LF, unless the changed lines of a diff have both: then the line ends may be what has changed."""
    changed = re.findall(_CHANGED_LINE, text) if "\r\n" in text else []
    return text if len({line.endswith("\r\n") for line in changed}) > 1 else text.replace("\r\n", "\n")


def _escape(character: str) -> str:
    code = ord(character)
    if code < 0x80 or 0xDC80 <= code <= 0xDCFF:
        return _SHORT_ESCAPES.get(character, f"\\x{code & 0xFF:02x}")
    return f"\\u{code:04x}"


def listed(names: Iterable[str], most: int = 5) -> str:
    """Each name once, as in "alice, bob and carol"."""
    *first, last = list(dict.fromkeys(filter(None, names))) or [""]
    if len(first) > most:
        first, last = first[:most], f"{len(first) + 1 - most:,} more"
    return printable(f"{', '.join(first)} and {last}" if first else last)


def age(seconds: float) -> str:
    """A length of time in its largest whole unit: "12 s", "3 min", "5 h", "2 days"."""
    for start, size, unit in _UNITS:
        if seconds >= start:
            return f"{int(seconds // size)} {unit}"
    return f"{max(0, int(seconds))} s"


def describe_error(problem: OSError) -> str:
    reason = problem.strerror or str(problem)
    return f"{os.fsdecode(problem.filename)}: {reason}" if isinstance(problem.filename, str | bytes) else reason


def say(sentence: str) -> None:
    """Tells the caller one line on stderr, if anybody listens there."""
    if sys.stderr:
        with contextlib.suppress(OSError):
            print(f"ccsfs: {printable(sentence)}", file=sys.stderr, flush=True)
