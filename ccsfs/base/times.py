"""Times as people type them."""

import contextlib
import re
from datetime import datetime, timedelta
from datetime import time as time_of_day

from ccsfs.base.errors import EXIT_MISUSE, UserError

_SECONDS = {"seconds": 1, "secs": 1, "minutes": 60, "mins": 60, "hours": 3600, "hrs": 3600, "days": 86400}
_SECONDS["weeks"] = 7 * _SECONDS["days"]
_AMOUNT = r"(\d{1,12}(?:\.\d+)?) *([a-z]+) *"
_LONGEST_SECONDS = 1e15
_DAYS_BACK = {"today": 0, "yesterday": 1}


def parse(text: str, now: float) -> float:
    """Seconds since 1970. Without a zone, a time is local."""
    try:
        return _parse(text.strip(), now)
    except (ValueError, OverflowError, OSError):
        raise UserError(
            f"'{text}' is not a time; write one such as 10m, 2h, 14:30, yesterday or 2026-05-01T14:30.", EXIT_MISUSE
        ) from None


def length(text: str) -> float:
    """A `duration` on the command line."""
    with contextlib.suppress(ValueError):
        if (seconds := duration(text)) < _LONGEST_SECONDS:
            return seconds
    raise UserError(f"'{text}' is not a length of time; write one such as 30, 90s, 10m or 2h.", EXIT_MISUSE)


def duration(text: str) -> float:
    """In seconds, which is also what a bare number counts. Raises `ValueError`."""
    try:
        seconds = float(text)
    except ValueError:
        return with_units(text.strip().lower())
    if not seconds >= 0:
        raise ValueError(text)
    return seconds


def with_units(words: str) -> float:
    """The seconds in `90s` or `1 hour 30 min`. Raises `ValueError`, also for a bare number and for `1M`."""
    if not re.fullmatch(f"(?:{_AMOUNT})+", words):
        raise ValueError(words)
    return sum(float(number) * _unit_seconds(unit) for number, unit in re.findall(_AMOUNT, words))


def _parse(text: str, now: float) -> float:
    words, present = text.lower().removesuffix(" ago"), datetime.fromtimestamp(now)
    if words == "now":
        return now
    if words in _DAYS_BACK:
        return datetime.combine(present.date() - timedelta(_DAYS_BACK[words]), time_of_day()).timestamp()
    if re.fullmatch(r"@?\d{9,11}(\.\d+)?", words):
        return float(words.removeprefix("@"))
    with contextlib.suppress(ValueError):
        return now - with_units(words)
    if re.match(r"\d\d?:", text):
        moment = datetime.combine(present, time_of_day.fromisoformat(text if text[2:3] == ":" else f"0{text}"))
        return (moment if moment.timestamp() <= now else moment - timedelta(1)).timestamp()
    return datetime.fromisoformat(text).timestamp()


def _unit_seconds(unit: str) -> int:
    for name, seconds in _SECONDS.items():
        if name.startswith(unit):
            return seconds
    raise ValueError(unit)
