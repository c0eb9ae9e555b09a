"""The types that requests are made of.

A request is a `TypedDict` of these, of `str`, `bool`, `Literal` and `list`, and of other requests. The daemon checks
it and normalizes its values before a handler sees it (`ccsfs.features.arguments`). Null is valid only where the type
has `| None`. Clients import requests and replies under `TYPE_CHECKING` only, so that commands start quickly.
"""

import math
import time
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, TypedDict

from ccsfs.base import times
from ccsfs.base.errors import UserError
from ccsfs.base.options import REASON_LENGTH_MAX
from ccsfs.base.state_paths import CONTROL_FOLDER
from ccsfs.base.text import printable
from ccsfs.protocol.encoding import as_bytes, as_text


class Field(NamedTuple):
    """What a type annotation cannot say about a value."""

    fault: str
    """Completes "`NAME` …", with a remedy."""
    normalize: Callable[[Any], object] | None = None
    """Raises `ValueError` for the fault, or `Invalid`."""
    given_as: object = None
    """The type on the wire, if it is wider."""


class AtMost(NamedTuple):
    """The length of a list. A longer one is answered with 413."""

    items: int
    remedy: str


class Invalid(Exception):
    """A fault with a whole sentence of its own."""


def between(least: int, most: int, fault: str | None = None) -> Field:
    def check(number: int) -> int:
        if not least <= number <= most:
            raise ValueError(number)
        return number

    return Field(fault or f"is not a whole number in range; give one from {least} to {most}.", check)


def normal_path(text: str, of_messages: bool = False) -> str:
    try:
        path = as_bytes(text)
    except UnicodeEncodeError:
        raise Invalid("the path holds a lone surrogate; only U+DC80 to U+DCFF stand for bytes.") from None
    names = [part for part in path.split(b"/") if part not in (b"", b".")]
    if path.startswith(b"/") or b".." in names or b"\0" in path:
        raise Invalid("the path must start at the workspace's root; write it without a leading /, .. or NUL.")
    if names[:1] == [CONTROL_FOLDER.encode()] and not (of_messages and names[1:2] == [b"messages"]):
        raise Invalid(f"{CONTROL_FOLDER} is virtual and has no versions; name a file of the workspace.")
    return as_text(b"/".join(names))


def _seconds(given: str | float) -> float:
    return times.duration(str(int(given) if isinstance(given, bool) else given))


def _time(given: str | float, may_be_ahead: bool = False) -> float:
    """Any number counts seconds since 1970."""
    try:
        seconds = float(given)
    except ValueError:
        try:
            return times.parse(str(given), time.time(), may_be_ahead=may_be_ahead)
        except UserError as problem:
            raise Invalid(str(problem)) from None
    if not math.isfinite(seconds):
        raise ValueError(given)
    return seconds


def _patience(given: str | float) -> float:
    return math.inf if given is True or given == "true" else _seconds(given or 0)


_NO_PATH = "is not a path; give it as a string."
_NO_SECONDS = "is not a number of seconds; give one such as 30, or a length such as 10m."
_NO_TIME = f"is not a time; give seconds since 1970, or one such as {times.TIMES}."

Path = Annotated[str, Field(_NO_PATH, normal_path)]
"""Relative to the workspace's root, which is the empty path."""
PathAsGiven = Annotated[str, Field(_NO_PATH, lambda text: normal_path(text) and text)]
"""Checked like `Path` but not normalized, for a reply that repeats it."""
PathOrMessage = Annotated[str, Field(_NO_PATH, lambda text: normal_path(text, of_messages=True))]
Whole = Annotated[int, between(0, 10**18 - 1, "is not a whole number; give one such as 3.")]
Positive = Annotated[int, between(1, 2**63 - 1, "is not a number from 1 up; `ccsfs log` lists them.")]
"""A version or a commit."""
Seconds = Annotated[float, Field(_NO_SECONDS, _seconds, str | float | bool)]
Patience = Annotated[float, Field(_NO_SECONDS, _patience, str | float | bool)]
"""Seconds, or true for no limit."""
Time = Annotated[float, Field(_NO_TIME, _time, str | float)]
Until = Annotated[float, Field(_NO_TIME, lambda given: _time(given, may_be_ahead=True), str | float)]
Digest = Annotated[str, Field("is not a digest; give the one that /read gave.", lambda text: bytes.fromhex(text).hex())]
Why = Annotated[str, Field("is not a string; give it as one.", lambda text: printable(text)[:REASON_LENGTH_MAX])]
"""The reason that the history keeps with a commit."""


class Nothing(TypedDict):
    pass


class OnePath(TypedDict):
    path: Path


class Content(TypedDict, total=False):
    """A file's bytes: `text`, or `base64` for any."""

    text: str
    base64: str
