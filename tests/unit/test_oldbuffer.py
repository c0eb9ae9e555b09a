"""The comparison that tells an old buffer from an honest save."""

import json
import random
import subprocess
import sys
from collections import Counter
from itertools import accumulate

import pytest
from checkout import CHECKOUT

from coordinator.rules import old_buffer
from coordinator.rules.old_buffer import begun_from_older, is_old_buffer, made_from_older

FIRST = "# Plan\n\n- parse\n- check\n\n## Risks\n\n- none yet\n\n## Owners\n"
THEIRS = FIRST.replace("none yet", "the parser is slow")
OLD_BUFFER = FIRST.replace("- parse", "- parse (done)")
REDONE = THEIRS.replace("- parse", "- parse (done)")
APPENDED = FIRST + "- bob: tests\n"
LIST = "fruit = [\n  'apple',\n  'pear',\n{}]\nprint(fruit)\n"

# The older version, the present one, and the save.
OLD_BUFFERS = {
    "edits apart": (FIRST, THEIRS, OLD_BUFFER),
    "edit next to theirs": (FIRST, THEIRS, FIRST.replace("yet\n", "yet\n- cost\n")),
    "they appended": (FIRST, APPENDED, OLD_BUFFER),
    "both appended": (FIRST, APPENDED, FIRST + "- alice: docs\n"),
    "both inserted": (LIST.format(""), LIST.format("  'plum',\n"), LIST.format("  'fig',\n")),
    "they deleted": (FIRST, FIRST.replace("- none yet\n", ""), OLD_BUFFER),
    "they reordered": (FIRST, FIRST.replace("- parse\n- check", "- check\n- parse"), FIRST + "- alice\n"),
    "they indented": (FIRST, FIRST.replace("- none", "  - none"), OLD_BUFFER),
    "only line edited": ("- café\n", "- café\n- tests\n", "- café (done)\n"),
}
HONEST = {
    "redone": (FIRST, THEIRS, REDONE),
    "unchanged": (FIRST, THEIRS, THEIRS),
    "revert": (FIRST, THEIRS, FIRST),
    "their line edited": (FIRST, THEIRS, THEIRS.replace("slow", "fast now")),
    "their new line edited": (FIRST, APPENDED, FIRST + "- bob: tests (done)\n"),
    "their new line moved": (FIRST, APPENDED, "- bob: tests\n" + FIRST),
    "appended after theirs": (FIRST, APPENDED, APPENDED + "- alice: docs\n"),
    "rewrite": (FIRST, THEIRS, "all new\n"),
    "rewrite after an append": (FIRST, APPENDED, "all new\n"),
    "rewrite with the same title": (FIRST, APPENDED, "# Plan\n\nShip it.\n"),
    "tiny rewrite": ("- parse\n", "- parse\n- tests\n", "all new\n"),
    "emptied": (FIRST, APPENDED, ""),
    "counter": ("3\n", "5\n", "6\n"),
    "counter begun empty": ("", "5\n", "6\n"),
    "signed counter": ("3 by alice\n", "5 by bob\n", "6 by alice\n"),
}
ENCODINGS = {
    "utf-8": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "no last newline": lambda text: text.removesuffix("\n").encode(),
    "latin-1": lambda text: text.encode("latin-1"),
    "utf-16-le": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode("utf-16-le"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
}
each_encoding = pytest.mark.parametrize("encode", ENCODINGS.values(), ids=ENCODINGS)


def prefixes(content):
    return (content[:size] for size in range(len(content) + 1))


def edited(lines, place, rng):
    """`lines` with a line or two inserted, replaced or deleted at `place`."""
    removed, added = rng.choice([(0, 1), (0, 2), (1, 0), (2, 0), (1, 1), (1, 2), (2, 1)])
    return [*lines[:place], *(b"%x\n" % rng.getrandbits(64) for _ in range(added)), *lines[place + removed :]]


@each_encoding
@pytest.mark.parametrize("texts", OLD_BUFFERS.values(), ids=OLD_BUFFERS)
def test_an_old_buffer_is_caught(texts, encode):
    older, present, new = map(encode, texts)
    assert is_old_buffer(b"plan.md", new, present, [older])


@each_encoding
@pytest.mark.parametrize("texts", HONEST.values(), ids=HONEST)
def test_an_honest_save_passes_and_so_does_each_prefix(texts, encode):
    older, present, new = map(encode, texts)
    assert not made_from_older(new, present, [older])
    assert not any(begun_from_older(start, present, [older]) for start in prefixes(new))


@each_encoding
def test_a_change_of_encoding_hides_nothing_and_is_no_edit(encode):
    assert made_from_older(encode(OLD_BUFFER), THEIRS.encode(), [FIRST.encode()])
    assert made_from_older(OLD_BUFFER.encode(), encode(THEIRS), [FIRST.encode()])
    assert not made_from_older(REDONE.encode(), encode(THEIRS), [THEIRS.encode()])


def test_any_older_version_may_be_the_source_and_a_revert_to_any_is_allowed():
    first, theirs, old_buffer = FIRST.encode(), THEIRS.encode(), OLD_BUFFER.encode()
    for judge in made_from_older, begun_from_older:
        assert judge(old_buffer, theirs, [b"", b"unrelated\n", theirs, first])
        assert not judge(old_buffer, theirs, [first, old_buffer])
        assert not judge(old_buffer, theirs, [])


@each_encoding
@pytest.mark.parametrize(
    ("path", "frame", "entry"),
    [
        (b"package.json", '{\n  "needs": {\n%s    "z": "1"\n  }\n}\n', '    "%s": "file:../vendor/%s.tgz",\n'),
        (b"one-line.JSON", '{"needs": {%s"z": "1"}}\n', '"%s": "file:../vendor/%s.tgz", '),
        (b"Cargo.toml", '[needs]\n%sz = "1"\n', '%s = { path = "../vendor/%s", optional = true }\n'),
        (b"ci.yml", "needs:\n%s  z: 1\n", "  %s: https://example.com/vendor/%s.tgz\n"),
    ],
)
def test_a_save_that_drops_a_new_key_is_an_old_buffer_however_alike_the_lines_are(path, frame, entry, encode):
    def text(*entries):
        return encode(frame % "".join(entry % pair for pair in entries))

    older, present = text(), text(("left", "left"))
    assert is_old_buffer(path, text(("right", "right")), present, [older])
    for honest in older, present, text(("left", "newer")), text(("left", "left"), ("right", "right")):
        assert not is_old_buffer(path, honest, present, [older])


def test_a_counter_is_never_refused():
    for count in range(5, 1100):
        new, present, *older = (b"%d\n" % (count - back) for back in range(6))
        assert not made_from_older(new, present, older)
        assert not any(begun_from_older(start, present, older) for start in prefixes(new))


def test_a_save_by_lines_is_refused_once_it_has_passed_their_change():
    starts = accumulate(OLD_BUFFER.encode().splitlines(keepends=True))
    assert [begun_from_older(start, THEIRS.encode(), [FIRST.encode()]) for start in starts] == [False] * 9 + [True]


def test_a_save_is_not_refused_while_their_last_line_may_yet_come():
    for start in OLD_BUFFER, FIRST + "- alice: docs\n":
        assert not begun_from_older(start.encode(), APPENDED.encode(), [FIRST.encode()])


@pytest.mark.parametrize("seed", range(40))
def test_edits_that_lie_apart_are_always_told(seed):
    rng = random.Random(seed)
    lines = [b"line %d\n" % number for number in range(rng.randrange(30, 60))]
    their_place, my_place = rng.sample(range(0, len(lines) - 8, 7), 2)
    theirs, mine = edited(lines, their_place, rng), edited(lines, my_place, rng)
    both = edited(theirs, theirs.index(lines[my_place]), rng)
    older, present, old_buffer, honest = map(b"".join, (lines, theirs, mine, both))

    assert made_from_older(old_buffer, present, [older])
    assert begun_from_older(old_buffer, present, [older])
    assert not made_from_older(honest, present, [older])
    for save in honest, present, older:
        assert not any(begun_from_older(start, present, [older]) for start in accumulate(save.splitlines(True)))


@pytest.mark.parametrize("split_bytes", [32, 128, 8192])
def test_skipping_equal_stretches_loses_no_run(split_bytes, monkeypatch):
    def runs(text):
        lines = text[1:-1].split(b"\n")
        return Counter(tuple(lines[index : index + 3]) for index in range(len(lines) - 2))

    monkeypatch.setattr(old_buffer, "_SPLIT_BYTES", split_bytes)
    rng = random.Random(split_bytes)
    for _ in range(300):
        text = bytearray(rng.choices(b"ab\n\n", k=rng.choice([0, 3, 40, 600])))
        before = old_buffer._framed(bytes(text))
        for _ in range(rng.randrange(5)):
            place = rng.randint(0, len(text))
            text[place : place + rng.randrange(4)] = rng.choices(b"ab\n", k=rng.randrange(4))
        after = old_buffer._framed(bytes(text))
        assert old_buffer._run_diff(before, after) == (runs(before) - runs(after), runs(after) - runs(before))


@pytest.mark.parametrize(
    "make",
    [
        lambda: b"".join(b"line %d of a long file\n" % number for number in range(40_000)),
        lambda: b"x = 1\n" * 170_000,
        lambda: json.dumps(list(range(150_000)), separators=(",", ":")).encode(),
        lambda: random.Random(0).randbytes(1_000_000),
    ],
    ids=["text", "repetitive", "one line", "binary"],
)
def test_a_large_file(make):
    older = make()
    present = older[:500_000] + b"theirs" + older[500_000:]
    for judge in made_from_older, begun_from_older:
        assert not judge(b"top" + present + b"end", present, [older])
        assert not judge(random.Random(1).randbytes(100_000), present, [older])
    assert made_from_older(b"top" + older + b"end", present, [older])


def test_the_measurement_counts_a_small_history(tmp_path):
    def git(*arguments):
        identity = ["-c", "user.name=a", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false"]
        subprocess.run(["git", *identity, *arguments], cwd=tmp_path, check=True, capture_output=True)

    git("init")
    histories = {
        "keeps.md": (FIRST, THEIRS, REDONE),
        "changes.md": (FIRST, THEIRS + "- bob\n", REDONE.replace("slow", "fast now") + "- bob\n"),
        "keys.yml": ("a: 1\n", "a: 1\nb: 2\n", "c: 3\na: 1\nb: 2\n"),
    }
    for turn in range(3):
        for name, texts in histories.items():
            (tmp_path / name).write_text(texts[turn])
        git("add", ".")
        git("commit", "-m", "Edit the plan")
    script = CHECKOUT / "scripts" / "measure-old-buffers"
    output = subprocess.run([sys.executable, script, tmp_path], check=True, capture_output=True, text=True).stdout
    glance, look, by_line, _ = output.strip().split("\n\n")
    assert "| all | 100.00% of 2 | 100.00% of 1 | 0.00% of 2 | 33.33% of 3 | 33.33% of 3 |" in glance
    assert "| all | 100.00% of 2 | 100.00% of 1 | 0.00% of 2 | 0.00% of 3 | none |" in look
    assert "| JSON, TOML and YAML | 100.00% of 1 | none | 0.00% of 1 | 0.00% of 1 | none |" in look
    assert "| all | 50.00% of 2 | 0.00% of 1 | 0.00% of 3 | 0.00% of 3 |" in by_line
