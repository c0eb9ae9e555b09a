"""Three-way merges: the right text or a conflict."""

import random
import subprocess

import pytest

from coordinator.text.merging import Conflict, Merged, Passage, merge


def text(letters):
    return "".join(f"{letter}\n" for letter in letters).encode()


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "merged"),
    [
        ("abcde", "Abcde", "abcdE", "AbcdE"),
        ("abcde", "Abcde", "abCde", "AbCde"),
        ("abcde", "bcde", "abcdef", "bcdef"),
        ("abcde", "AbCde", "abCdE", "AbCdE"),
        ("abcde", "abde", "abdE", "abdE"),
        ("abcde", "Abcde", "aBcde", None),
        ("abcde", "abXcde", "abYcde", None),
        ("abcde", "abXcde", "abCde", None),
        ("abcde", "", "abCde", None),
        ("", "a", "b", None),
        ("ab--cd", "Ab-cd", "ab-cD", "Ab-cD"),
        ("ab--cd", "Ab---cd", "ab---cD", "Ab---cD"),
        ("ab--c", "ab--n--c", "aB--c", "aB--n--c"),
        ("a------b", "a-----b", "a---X---b", None),
    ],
)
def test_edits_merge_unless_they_touch(base, ours, theirs, merged):
    expected = None if merged is None else text(merged)
    assert merge(text(base), text(ours), text(theirs)).data == expected
    assert merge(text(base), text(theirs), text(ours)).data == expected


def test_conflicts_carry_each_sides_lines_and_numbers():
    assert merge(text("abcdefg"), text("12abXdef"), text("abYZdefG")).conflicts == (
        Conflict(Passage(3, b"c\n"), Passage(5, b"X\n"), Passage(3, b"Y\nZ\n")),
        Conflict(Passage(7, b"g\n"), Passage(9, b""), Passage(8, b"G\n")),
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "latin-1"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("ends_in_newline", [True, False])
def test_bytes_are_kept_as_they_are(encoding, newline, ends_in_newline):
    def encoded(letters):
        return (newline.join(letters) + newline * ends_in_newline).encode(encoding)

    assert merge(encoded("aéc"), encoded("Üaéc"), encoded("aécß")).data == encoded("Üaécß")


def test_a_missing_last_newline_never_joins_two_lines():
    assert merge(b"a\nb\n", b"a\nb", b"a\nb\nc\n").data is None
    assert merge(b"a\nb", b"a\nb\nc", b"a\nb\nd").data is None


def test_a_change_of_encoding_or_line_ends_is_never_mixed_with_the_old():
    assert merge(b"\xe9\nb\nc\n", "é\nb\nc\n".encode(), b"\xe9\nb\n\xdf\n") == Merged(None)
    assert merge(b"a\nb\nc\n", b"a\r\nb\r\nc\r\n", b"a\nb\nc\nd\n").data is None


def test_wide_text_merges_in_its_own_encoding_only():
    base, ours, theirs, both = (text(one).decode().encode("utf-16") for one in ("abcde", "Abcde", "abCde", "AbCde"))
    assert merge(base, ours, theirs) == Merged(both)
    assert merge(base, ours, text("abCde")) == merge(base, ours[:-1], theirs) == Merged(None)


def test_binary_content_never_merges():
    base, ours, theirs = (text(letters) + b"\0" for letters in ("abcde", "Abcde", "abCde"))
    assert merge(base, ours, theirs) == Merged(None)
    assert merge(base, ours, base) == merge(base, base, ours) == merge(base, ours, ours) == Merged(ours)


@pytest.mark.parametrize("period", [1, 7, 10**9])
def test_ten_mebibytes(period):
    def with_lines(*changed):
        lines = list(base)
        for number in changed:
            lines[number] = b"changed %d\n" % number
        return b"".join(lines)

    base = [b"%040d\n" % (number % period) for number in range(256_000)]
    assert merge(with_lines(), with_lines(10), with_lines(200_000)).data == with_lines(10, 200_000)


def edited(lines, chance, new_line):
    lines = list(lines)
    for _ in range(chance.randint(1, 3)):
        at = chance.randint(0, len(lines))
        lines[at : at + chance.randint(0, 2)] = [new_line() for _ in range(chance.randint(0, 2))]
    return b"".join(lines)


def by_git(folder, base, ours, theirs):
    for name, data in ("base", base), ("ours", ours), ("theirs", theirs):
        (folder / name).write_bytes(data)
    done = subprocess.run(["git", "merge-file", "-p", "ours", "base", "theirs"], cwd=folder, capture_output=True)
    return None if done.returncode else done.stdout


def test_it_agrees_with_git_where_lines_are_distinct(tmp_path):
    chance, clean = random.Random(1), 0
    for _ in range(300):
        base = [b"line %d\n" % number for number in range(chance.randint(0, 30))]
        ours, theirs = (edited(base, chance, lambda: b"new %d\n" % chance.randrange(3)) for _ in range(2))
        texts = b"".join(base), ours, theirs
        merged = merge(*texts)
        assert merged.data == by_git(tmp_path, *texts), texts
        assert bool(merged.conflicts) == (merged.data is None)
        clean += merged.data is not None
    assert 100 < clean < 250


def test_among_repeated_lines_no_edit_is_lost_or_doubled():
    chance, clean = random.Random(2), 0
    for _ in range(3000):
        base = [chance.choice([b"}\n", b"\n", b"line %d\n" % number]) for number in range(30)]
        ours, theirs = (edited(base, chance, lambda: b"new %f\n" % chance.random()) for _ in range(2))
        merged = merge(b"".join(base), ours, theirs).data
        assert merged == merge(b"".join(base), theirs, ours).data
        if merged is not None:
            clean += 1
            our_lines, their_lines = set(ours.splitlines(True)), set(theirs.splitlines(True))
            expected = (our_lines & their_lines) | ((our_lines | their_lines) - set(base))
            worded = [line for line in merged.splitlines(True) if len(line) > 2]
            assert sorted(worded) == sorted(line for line in expected if len(line) > 2)
    assert clean > 1000
