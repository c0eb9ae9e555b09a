"""Who waits for whom, for how long, and what happens then."""

import pytest

from coordinator.rules.agents import Agent, Role
from coordinator.rules.grants import Grant, Step, Use, obstacle

HOLDER, OTHER = Agent("1:1", Role.SHELL, "holder"), Agent("2:1", Role.SHELL, "other")
YOUNG, STREAM = 9.75, 5.0
NOW = 10.0


@pytest.mark.parametrize(
    "held, since, wish, step, outcome",
    [
        (Use.READ, YOUNG, Use.READ, Step.OPEN, None),
        (Use.APPEND, YOUNG, Use.APPEND, Step.OPEN, None),
        (Use.APPEND, YOUNG, Use.READ, Step.OPEN, None),
        (Use.REWRITE, YOUNG, Use.READ, Step.OPEN, (10.75, False)),
        (Use.REWRITE, STREAM, Use.READ, Step.OPEN, None),
        (Use.READ, YOUNG, Use.WILL_REWRITE, Step.OPEN, (10.75, False)),
        (Use.READ, STREAM, Use.WILL_REWRITE, Step.OPEN, None),
        (Use.READ, YOUNG, Use.REWRITE, Step.UNLINK, None),
        (Use.REWRITE, STREAM, Use.WILL_REWRITE, Step.OPEN, (11.0, True)),
        (Use.REWRITE, YOUNG, Use.WILL_APPEND, Step.OPEN, (11.0, True)),
        (Use.APPEND, STREAM, Use.REWRITE, Step.CHANGE, (10.05, True)),
        (Use.WILL_REWRITE, YOUNG, Use.REWRITE, Step.UNLINK, (10.05, True)),
        (Use.WILL_REWRITE, STREAM, Use.REWRITE, Step.UNLINK, None),
    ],
)
def test_until_when_a_call_waits_and_whether_it_is_then_refused(held, since, wish, step, outcome):
    found = obstacle([Grant(HOLDER, held, since)], Grant(OTHER, wish, NOW), step, NOW)
    assert (found and (found.until, found.refuses)) == outcome


def test_new_handles_prolong_the_wait_by_a_second_at_most():
    writer = Grant(OTHER, Use.WILL_REWRITE, NOW)
    assert obstacle([Grant(HOLDER, Use.WILL_REWRITE, 10.75)], writer, Step.OPEN, 11.0) is None
    assert obstacle([Grant(HOLDER, Use.READ, 11.75)], writer, Step.OPEN, 12.0) is None


def test_a_rewrite_does_not_empty_the_file_under_a_reader_that_waited_along_with_it():
    writer = Grant(OTHER, Use.WILL_REWRITE, NOW)
    assert obstacle([Grant(HOLDER, Use.READ, 10.75)], writer, Step.OPEN, 11.0).until == 11.75


def test_a_reader_that_has_waited_long_lets_a_rewrite_that_has_just_begun_end():
    reader = Grant(OTHER, Use.READ, NOW)
    assert obstacle([Grant(HOLDER, Use.REWRITE, 10.75)], reader, Step.OPEN, 11.0).until == 11.75
    assert obstacle([Grant(HOLDER, Use.REWRITE, 11.75)], reader, Step.OPEN, 12.0) is None


def test_nobody_waits_for_its_own_or_an_ancestors_handle():
    child = Agent("3:1", Role.PROGRAM, "child", parent=HOLDER)
    named = Agent("4:1", Role.PROGRAM, "bot", parent=Agent("@bot", Role.NAME, "bot"), launcher=child)
    for agent in HOLDER, child, named:
        assert obstacle([Grant(HOLDER, Use.REWRITE, NOW)], Grant(agent, Use.REWRITE, NOW), Step.OPEN, NOW) is None
    assert obstacle([Grant(child, Use.REWRITE, NOW)], Grant(HOLDER, Use.REWRITE, NOW), Step.OPEN, NOW).refuses
