"""Times and durations as people type them. Commands, settings, HTTP and the Python API all read them here."""

import contextlib
import re
from datetime import date, datetime, timedelta

from ccsfs.base.errors import EXIT_MISUSE, UserError
from ccsfs.base.text import age

TIMES = '10m, "an hour ago", 2pm, "yesterday 14:30" or 2026-05-01T14:30'

_SECONDS = {"seconds": 1, "secs": 1, "minutes": 60, "mins": 60, "hours": 3600, "hrs": 3600, "days": 86400}
_SECONDS["weeks"] = 7 * _SECONDS["days"]
_CALENDAR_MONTHS = {"month": 1, "months": 1, "year": 12, "years": 12}
_AMOUNT = r"(\d{1,12}(?:\.\d+)?|(?:an?|last)(?= )) *([a-z]+)(?:,? and |,? *)"
_LONGEST_SECONDS = 1e15
_CLOCK_SKEW_SECONDS = 1.0

_DAYS_BACK = {"today": 0, "yesterday": 1}
_NAMED_HOURS = {"midnight": "0:00", "noon": "12:00"}
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"
_MONTHS = "january february march april may june july august september october november december"
_CLOCK = r"(?<![\d:+-])(?:at )?(\d\d?)(?=:| ?[ap]m\b)(?::(\d\d)(?::(\d\d(?:\.\d+)?))?)? ?([ap]m\b)?"
_ZONE = r" ?(?:(?<![a-z])(?:z|utc|gmt)\b|(?:(?<= )|(?<=:\d\d)|(?<=\.\d{3})|(?<=\.\d{6}))([+-])(\d\d):?([0-5]\d)\b)"


def parse(text: str, now: float, *, may_be_ahead: bool = False) -> float:
    """Seconds since 1970. Without a zone a time is local, and without a day it is today's."""
    try:
        seconds = _parse(_lowered(text), now)
        described = describe(seconds, now)
    except (ValueError, OverflowError, OSError):
        raise UserError(f"'{text}' is not a time; {_remedy(text, TIMES)}.", EXIT_MISUSE) from None
    if seconds > now + _CLOCK_SKEW_SECONDS and not may_be_ahead:
        raise UserError(f"'{text}' is {described}; give a past time, such as \"yesterday 14:30\".", EXIT_MISUSE)
    return seconds


def describe(seconds: float, now: float) -> str:
    """As in "Fri 2026-05-01 14:30:00 +0200, 5 min ago"."""
    distance = f"{age(seconds - now)} from now" if seconds > now else f"{age(now - seconds)} ago"
    return f"{datetime.fromtimestamp(seconds).astimezone():%a %Y-%m-%d %H:%M:%S %z}, {distance}"


def length(text: str) -> float:
    """A `duration` on the command line."""
    with contextlib.suppress(ValueError):
        if (seconds := duration(text)) < _LONGEST_SECONDS:
            return seconds
    raise UserError(f"'{text}' is not a length of time; {_remedy(text, '30, 90s, 10m or 2h')}.", EXIT_MISUSE)


def duration(text: str) -> float:
    """In seconds, which is also what a bare number counts. Raises `ValueError`."""
    try:
        seconds = float(text)
    except ValueError:
        return with_units(text)
    if not seconds >= 0:
        raise ValueError(text)
    return seconds


def with_units(text: str) -> float:
    """The seconds in `90s` or `1 hour 30 min`. Raises `ValueError`, also for a bare number and for `1M`."""
    return sum(number * _unit_seconds(unit) for number, unit in _amounts(_lowered(text)))


def _has_capital_m(text: str) -> bool:
    """It means minutes to some programs, and months to others."""
    return bool(re.search(r"\d *M(?![A-Za-z])", text))


def _remedy(text: str, examples: str) -> str:
    if _has_capital_m(text):
        return "M could be minutes or months, so write m for minutes, or count days, as in 30d"
    return f"write one such as {examples}"


def _lowered(text: str) -> str:
    if _has_capital_m(text):
        raise ValueError(text)
    return " ".join(text.lower().split())


def _amounts(words: str) -> list[tuple[float, str]]:
    if not re.fullmatch(f"(?:{_AMOUNT})+", words):
        raise ValueError(words)
    return [(1.0 if number.isalpha() else float(number), unit) for number, unit in re.findall(_AMOUNT, words)]


def _unit_seconds(unit: str) -> int:
    for name, seconds in _SECONDS.items():
        if name.startswith(unit):
            return seconds
    raise ValueError(unit)


def _parse(words: str, now: float) -> float:
    if words == "now":
        return now
    if found := re.fullmatch(r"@?(\d{9,11}(?:\.\d+)?)(?: [+-]\d{4})?", words):
        return float(found[1])
    with contextlib.suppress(ValueError):
        return _before(re.sub(r"\.(?=[a-z])|(?<=[a-z])\.", " ", words).removesuffix(" ago"), now)  # 2.days.ago
    with contextlib.suppress(ValueError):
        return datetime.fromisoformat(words.upper()).timestamp()
    return _day_and_clock(words, datetime.fromtimestamp(now).date())


def _before(words: str, now: float) -> float:
    """Months and years are those of the calendar."""
    for number, unit in _amounts(words):
        if unit in _CALENDAR_MONTHS and number.is_integer():
            then = datetime.fromtimestamp(now)
            year, month = divmod(then.year * 12 + then.month - 1 - int(number) * _CALENDAR_MONTHS[unit], 12)
            last_day = (date(year, month + 1, 1) + timedelta(31)).replace(day=1) - timedelta(1)
            now = then.replace(year, month + 1, min(then.day, last_day.day)).timestamp()
        else:
            now -= number * _unit_seconds(unit)
    return now


def _day_and_clock(words: str, today: date) -> float:
    """A day, a time of day and a zone, in any order, as in git's `Fri May 1 14:30:00 2026 +0200`."""
    words = re.sub("|".join(_NAMED_HOURS), lambda found: _NAMED_HOURS[found[0]], words)
    if zone := re.search(_ZONE, words):
        words = words[: zone.start()] + " " + words[zone.end() :]
    if clock := re.search(_CLOCK, words):
        words = words[: clock.start()] + " " + words[clock.end() :]
    rest = words.replace(",", " ").split()
    if not (rest or clock):
        raise ValueError(words)
    hour, minute, second, half = clock.groups("") if clock else ("0", "", "", "")
    if half and not 1 <= int(hour) <= 12:
        raise ValueError(hour)
    hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour)
    offset = "" if zone is None else f"{zone[1]}{zone[2]}:{zone[3]}" if zone[1] else "Z"
    return datetime.fromisoformat(
        f"{_day(rest, today)}T{hours:02}:{minute or '00'}:{second or '00'}{offset}"
    ).timestamp()


def _day(words: list[str], today: date) -> date:
    """A weekday is the last before today, and a day without a year the last up to today."""
    match words:
        case []:
            return today
        case [word] if word in _DAYS_BACK:
            return today - timedelta(_DAYS_BACK[word])
        case [word] if not word.isalpha():
            return date.fromisoformat(word)
        case [weekday] | ["last", weekday]:
            return today - timedelta((today.weekday() - _number_in(_WEEKDAYS, weekday)) % 7 + 1)
    with contextlib.suppress(ValueError):
        _number_in(_WEEKDAYS, words[0])
        words = words[1:]
    first, second, *year = words
    name, day = (first, second) if first.isalpha() else (second, first)
    month = _number_in(_MONTHS, name)
    if year:
        return date.fromisoformat(f"{' '.join(year)}-{month:02}-{day:0>2}")
    return date(today.year - ((month, int(day)) > (today.month, today.day)), month, int(day))


def _number_in(names: str, word: str) -> int:
    """From 1. Three letters are enough."""
    for number, name in enumerate(names.split(), 1):
        if len(word) >= 3 and name.startswith(word):
            return number
    raise ValueError(word)
