"""Whether a change breaks a file that a program has to parse."""

import json
import tomllib
import unicodedata  # noqa: F401  The compiler would import it on meeting a name that is not ASCII.
import warnings
from collections.abc import Callable, Iterator
from typing import Final

from coordinator.text import decoding

MOST_PYTHON_BYTES: Final = 1 << 20
"""The compiler lets no other thread run, so larger Python is not checked, and counts as broken."""

_MODULE: Final = "<merged>"

warnings.filterwarnings("ignore", module=_MODULE)


def breakage(path: bytes, before: bytes, after: bytes) -> str | None:
    """What is wrong with `after` and was not with `before`, as a clause."""
    if _is_python(path, before) and len(after) > MOST_PYTHON_BYTES:
        return "the result is too big to be checked as Python"
    for complaint, parse in _parsers(path, before):
        if not _parses(parse, after) and _parses(parse, before):
            return f"the result would {complaint}"
    return None


def _parsers(path: bytes, data: bytes) -> Iterator[tuple[str, Callable[[str], object]]]:
    if _is_python(path, data):
        yield "not be valid Python", lambda text: compile(text, _MODULE, "exec", dont_inherit=True)
    elif path.lower().endswith((b".toml", b".lock", b"pipfile")):
        yield "not be valid TOML", tomllib.loads
    # JSON goes by many names, and anything else fails at its first bytes.
    yield "not be valid JSON", json.loads
    yield "have a JSON key twice", lambda text: json.loads(text, object_pairs_hook=_reject_repeats)


def _is_python(path: bytes, data: bytes) -> bool:
    is_script = data.startswith(b"#!") and b"python" in data[:200].partition(b"\n")[0]
    return is_script or path.lower().endswith((b".py", b".pyi", b".pyw"))


def _reject_repeats(pairs: list[tuple[str, object]]) -> None:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")


def _parses(parse: Callable[[str], object], data: bytes) -> bool:
    try:
        parse(decoding.split_mark(decoding.in_utf8(data))[1].decode(errors="replace"))
    except (ValueError, SyntaxError, RecursionError, MemoryError):
        return False
    return True
