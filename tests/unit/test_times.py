"""Commands, requests and settings read a length of time alike."""

import math
import time
from datetime import datetime, timedelta

import pytest

from ccsfs.base import times
from ccsfs.base.errors import UserError
from ccsfs.client.api import values
from ccsfs.client.api.errors import BadRequest
from ccsfs.features.arguments import check_for
from ccsfs.features.requests import Problem
from ccsfs.protocol import fields
from ccsfs.workspace import settings


def keep(text):
    return settings.parse(f'[history]\nkeep = "{text}"'.encode()).history.limits.keep_seconds


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("0.5s", 0.5),
        ("7 d", 604800),
        ("2w", 1209600),
        ("1h30m", 5400),
        ("2 Hours", 7200),
        ("an hour", 3600),
        ("9" * 12 + "s", 1e12 - 1),
    ],
)
def test_a_length_with_a_unit(text, seconds):
    assert times.duration(text) == times.length(text) == keep(text) == seconds


@pytest.mark.parametrize(("text", "seconds"), [("30", 30), (".5", 0.5), ("1e3", 1000), ("0", 0)])
def test_settings_take_no_length_that_could_be_misread(text, seconds):
    assert times.duration(text) == times.length(text) == seconds
    with pytest.raises(settings.SettingsError, match="`keep` takes a number above 0"):
        keep(text)


@pytest.mark.parametrize("text", ["", "-1", "nan", "5ms", "1 month", "1M", "1h 10M", "s", "inf", "1e300"])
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
        ("9am", 10800),
        ("12am", 43200),
        ("11:30 AM", 1800),
        ("noon", 0),
        ("an hour ago", 3600),
        ("2.days.ago", 172800),
        ("1 hour, 30 minutes ago", 5400),
        ("last week", 604800),
        ("1 month ago", 30 * 86400),
        ("1 year, 1 month ago", 395 * 86400),
        ("yesterday 14:30", 77400),
        ("yesterday at 2pm", 79200),
        ("2pm yesterday", 79200),
        ("monday noon", 172800),
        ("last wednesday 12:00", 604800),
        ("July 14", 129600),
        ("16 Jul 12pm", 364 * 86400),
        ("Wed Jul 15 11:00:00 2026", 3600),
        ("2026-07-15 9am", 10800),
        ("today", 43200),
        ("yesterday", 129600),
        ("2026-07-15T11:59:30", 30),
        ("2026-07-15", 43200),
    ],
)
def test_times_as_people_type_them(text, seconds_ago):
    noon = datetime(2026, 7, 15, 12).timestamp()
    assert times.parse(text, noon) == noon - seconds_ago


@pytest.mark.parametrize(
    "text",
    [
        "Fri May 1 14:30:00 2026 +0200",
        "Fri, 1 May 2026 07:30:00 -0500",
        "2026-05-01 14:30:00 +0200",
        "2026-05-01T14:30:00+02:00",
        "2026-05-01T12:30:00Z",
        "Fri May  1 12:30:00 UTC 2026",
        "1777638600 +0200",
        "@1777638600",
    ],
)
def test_the_dates_that_git_prints(text):
    assert times.parse(text, 2e9) == 1777638600


@pytest.mark.parametrize("text", ["12:02", "2pm", "2026-07-16"])
def test_a_time_ahead_is_not_taken_for_an_earlier_day(text):
    noon = datetime(2026, 7, 15, 12).timestamp()
    assert times.parse(text, noon, may_be_ahead=True) > noon
    with pytest.raises(UserError, match="from now; give a past time"):
        times.parse(text, noon)


def test_a_capital_m_is_not_guessed_at_anywhere():
    with pytest.raises(UserError, match="minutes or months"):
        times.parse("1M", time.time())
    with pytest.raises(BadRequest, match="minutes or months"):
        values.seconds("1M")
    with pytest.raises(Problem, match="minutes or months"):
        check_for(fields.Time)("since", "1M")
    with pytest.raises(settings.SettingsError):
        keep("1M")


def test_python_and_http_take_the_same_words():
    assert values.seconds("1h30m") == values.seconds(timedelta(minutes=90)) == check_for(fields.Seconds)("ttl", "1h30m")
    assert check_for(fields.Time)("at", "Fri May 1 14:30:00 2020 +0200") == 1588336200


@pytest.mark.parametrize(
    "text",
    ["", "10", "25:00", "13pm", "nan", "2026-13-01", "01/02/2026", "may", "2 3", "utc", "9" * 12 + "w", "1 May 26"],
)
def test_what_is_no_time_is_misuse(text):
    with pytest.raises(UserError, match="is not a time"):
        times.parse(text, time.time())
