"""Commands, requests and settings read a length of time alike."""

import math
import time
from datetime import datetime

import pytest

from ccsfs.base import times
from ccsfs.base.errors import UserError
from ccsfs.workspace import settings


def keep(text):
    return settings.parse(f'[history]\nkeep = "{text}"'.encode()).history.limits.keep_seconds


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("0.5s", 0.5), ("7 d", 604800), ("2w", 1209600), ("1h30m", 5400), ("2 hours", 7200), ("9" * 12 + "s", 1e12 - 1)],
)
def test_a_length_with_a_unit(text, seconds):
    assert times.duration(text) == times.length(text) == keep(text) == seconds


@pytest.mark.parametrize(("text", "seconds"), [("30", 30), (".5", 0.5), ("1e3", 1000), (" 10M ", 600), ("0", 0)])
def test_settings_take_no_length_that_could_be_misread(text, seconds):
    assert times.duration(text) == times.length(text) == seconds
    with pytest.raises(settings.SettingsError, match="`keep` takes a number above 0"):
        keep(text)


@pytest.mark.parametrize("text", ["", "-1", "nan", "5ms", "1 month", "s", "inf", "1e300"])
def test_what_is_no_length(text):
    with pytest.raises(UserError, match="is not a length of time"):
        times.length(text)


def test_a_request_may_wait_for_ever():
    assert times.duration("inf") == math.inf


@pytest.mark.parametrize(
    ("text", "seconds_ago"),
    [
        ("now", 0),
        ("10m", 600),
        ("1h30m", 5400),
        ("2 days ago", 172800),
        ("1.5h", 5400),
        ("9:00", 10800),
        ("13:00", 82800),
        ("today", 43200),
        ("yesterday", 129600),
        ("2026-07-15T11:59:30", 30),
        ("2026-07-15", 43200),
    ],
)
def test_times_as_people_type_them(text, seconds_ago):
    noon = datetime(2026, 7, 15, 12).timestamp()
    assert times.parse(text, noon) == noon - seconds_ago


@pytest.mark.parametrize("text", ["", "10", "3 months", "25:00", "nan", "2026-13-01"])
def test_what_is_no_time_is_misuse(text):
    with pytest.raises(UserError, match="is not a time"):
        times.parse(text, time.time())
