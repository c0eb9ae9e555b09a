import io
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import coordinator.text.lines
from coordinator.text import diffs


def diff(old, new):
    return diffs.unified(old, new, b"old", b"new")


def applied(old, patch):
    """A strict patch: every line number, count and line of context must be exact."""
    source, result, used = io.BytesIO(old).readlines(), [], 0
    for hunk in re.split(rb"(?m)^(?=@@ )", patch)[1:]:
        head, *body = io.BytesIO(hunk).readlines()
        lines = []
        for line in body:
            if line.startswith(b"\\"):
                lines[-1] = lines[-1][:-1]
            else:
                lines.append(line)
        before = [line[1:] for line in lines if line[:1] in b" -"]
        after = [line[1:] for line in lines if line[:1] in b" +"]
        numbers = re.fullmatch(rb"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@\n", head).groups(b"1")
        old_line, old_count, new_line, new_count = map(int, numbers)
        start = old_line - bool(old_count)
        assert start >= used and source[start : start + old_count] == before
        result += source[used:start]
        assert (len(result), len(after)) == (new_line - bool(new_count), new_count)
        result += after
        used = start + old_count
    return b"".join(result + source[used:])


def edits(patch):
    return len(re.findall(rb"(?m)^[-+]", patch)) - 2


def numbered(count):
    return [b"line %d of a file that is rather long, as files go\n" % number for number in range(count)]


def test_the_format():
    old = b"".join(b"%d\n" % number for number in range(1, 21))
    new = old.replace(b"\n2\n", b"\ntwo\n").removesuffix(b"\n")
    assert diff(old, new) == (
        b"--- old\n+++ new\n"
        b"@@ -1,5 +1,5 @@\n 1\n-2\n+two\n 3\n 4\n 5\n"
        b"@@ -17,4 +17,4 @@\n 17\n 18\n 19\n-20\n+20\n\\ No newline at end of file\n"
    )


@pytest.mark.parametrize(
    ("old", "new", "hunk"),
    [
        (b"", b"a\n", b"@@ -0,0 +1 @@\n+a\n"),
        (b"a\n", b"", b"@@ -1 +0,0 @@\n-a\n"),
        (b"a\r\nb\r\n", b"a\r\nb\n", b"@@ -1,2 +1,2 @@\n a\r\n-b\r\n+b\n"),
        (b"a\rb\x0c\xff\n", b"a\rc\x0c\xff\n", b"@@ -1 +1 @@\n-a\rb\x0c\xff\n+a\rc\x0c\xff\n"),
    ],
)
def test_empty_files_and_odd_line_ends(old, new, hunk):
    assert diff(old, new) == b"--- old\n+++ new\n" + hunk


def test_equal_texts_have_no_diff():
    assert diff(b"same", b"same") == b""


def test_a_title_quotes_what_would_break_the_head():
    assert diffs.title(b"a/my plan.md", "v1") == b"a/my plan.md\tv1"
    assert diffs.title(b'a/x\n"y', "v1") == b'"a/x\\012\\042y"\tv1'


texts = st.lists(st.sampled_from([b"\n", b"a\n", b"b\n", b"a", b"\r\n", b"\\", b"\xff\n"]), max_size=30).map(b"".join)


@settings(max_examples=500)
@given(texts, texts)
def test_a_small_diff_applies_and_is_a_shortest_one(old, new):
    patch = diff(old, new)
    assert applied(old, patch) == new
    one, other = io.BytesIO(old).readlines(), io.BytesIO(new).readlines()
    row = [0] * (len(other) + 1)
    for line in one:
        above, row = row, [0]
        for index, candidate in enumerate(other):
            row.append(above[index] + 1 if line == candidate else max(row[-1], above[index + 1]))
    assert old == new or edits(patch) == len(one) + len(other) - 2 * row[-1]


@settings(max_examples=500)
@given(texts, texts, st.integers(1, 3), st.integers(0, 100))
def test_a_diff_applies_wherever_the_work_runs_out(old, new, edits_per_search, steps):
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(coordinator.text.lines, "_EDITS_PER_SEARCH", edits_per_search)
        patched.setattr(coordinator.text.lines, "_MOST_STEPS", steps)
        assert applied(old, diff(old, new)) == new


def test_many_changes_in_ten_mebibytes():
    lines = numbered(200_000)
    old = b"".join(lines)
    lines[::200] = [b"changed\n"] * 1000
    lines[5000:5000] = [b"new %d\n" % number for number in range(700)]
    patch = diff(old, b"".join(lines))
    assert edits(patch) == 2700
    assert applied(old, patch) == b"".join(lines)


def test_scattered_changes_in_a_repetitive_file():
    old, new = b"0\n" * 1_000_000, (b"1\n" + b"0\n" * 4999) * 200
    patch = diff(old, new)
    assert edits(patch) == 400
    assert applied(old, patch) == new


@pytest.mark.parametrize("divisor", [pytest.param(1, marks=pytest.mark.slow), 20])
def test_files_with_nothing_in_common(monkeypatch, divisor):
    """The search uses up all the steps that it is given."""
    monkeypatch.setattr(coordinator.text.lines, "_MOST_STEPS", coordinator.text.lines._MOST_STEPS // divisor)
    old, new = b"a\n" * 100_000, b"b\n" * 100_000
    assert applied(old, diff(old, new)) == new
