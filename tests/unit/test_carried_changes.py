"""Whether a save contains a change that another agent made."""

import pytest

from coordinator.rules.old_buffer import carries_change


@pytest.mark.parametrize(
    ("base", "present", "new", "carries"),
    [
        ("a\nb\n", "a\nb\nc\n", "A\r\nb\r\nc", True),
        ("a\nb\n", "a\nb\nc\n", "a\nb\nd\n", False),
        ("a\nb\nc\n", "a\nc\n", "a\nc\nd\n", True),
        ("a\nb\nc\n", "a\nc\n", "a\nb\nc\nd\n", False),
        ("a\nb\n", "a\nx\nb\ny\n", "a\nx\nb\n", False),
        ("a\nb\n", "b\na\n", "a\nb\nc\n", False),
        ("1", "2", "2", False),
        ("1", "2", "3", False),
    ],
)
def test_only_a_save_with_the_change_in_it_shows_that_the_change_was_seen(base, present, new, carries):
    assert carries_change(new.encode(), present.encode(), base.encode()) == carries
