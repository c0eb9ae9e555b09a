"""Who owns each line, and which saves undo a change."""

import random
import subprocess

import pytest

from coordinator.rules.old_buffer import begun_from_older, is_old_buffer
from coordinator.text import blame
from coordinator.text.blame import Step

NUMBERS = "one two three four five six seven eight nine ten eleven twelve"
BASE = "".join(f"step({name})\n" for name in NUMBERS.split())
BOB = BASE.replace("step(three)\n", "step(three)\ncheck(disk, 'full')\n")
CUT = BASE.replace("step(three)\n", "")
SWAPPED = BASE.replace("step(two)\nstep(three)\n", "step(three)\nstep(two)\n")
INDENTED = BASE.replace("step(three)", "    step(three)")
TIDIED = BASE.replace("step(three)\nstep(four)\nstep(five)\n", "step( three );\nstep( five );\n")
WRAPPED = BASE.replace("step(three)", "step(\n    three,\n)")
MINE = "step(twelve)", "step(last)"

# The peer's version of BASE, and the save.
UNDOING = {
    "reverted": (BOB, BASE),
    "old buffer": (BOB, BASE.replace(*MINE)),
    "their line edited": (BOB, BOB.replace("full", "empty")),
    "their line made longer": (BOB, BOB.replace("'full')", "'full').again()")),
    "their line joined to new words": (BOB, BOB.replace("'full')\n", "'full') or not ")),
    "emptied": (BOB, ""),
    "removed line put back": (CUT, BASE.replace(*MINE)),
    "removed line put back reworded": (CUT, BASE.replace("step(three)", "step(three, twice)")),
    "move reverted": (SWAPPED, BASE.replace(*MINE)),
    "indentation reverted": (INDENTED, BASE.replace(*MINE)),
    "indentation reverted beside an edit": (INDENTED, BASE.replace("four", "vier")),
    "line edited in its old indentation": (INDENTED, BASE.replace("three", "drei")),
    "line edited in its old layout": (TIDIED, TIDIED.replace("step( three );", "step(drei)")),
    "line edited as it was before the wrapping": (WRAPPED, BASE.replace("three", "drei")),
    "brackets reverted": (BASE.replace("step(three)", "(step(three))"), BASE.replace(*MINE)),
    "blank line taken out": (BASE.replace("step(three)\n", "step(three)\n\n"), BASE.replace(*MINE)),
    "second copy taken out": (BASE.replace("step(three)\n", "step(three)\n" * 2), BASE.replace(*MINE)),
    "copy of a far line taken out": (BASE.replace("step(two)\n", "step(two)\nstep(ten)\n"), BASE.replace(*MINE)),
}
KEEPING = {
    "unchanged": (BOB, BOB),
    "edit apart": (BOB, BOB.replace(*MINE)),
    "edits on both sides": (BOB, BOB.replace("three", "drei").replace("four", "vier")),
    "their line moved": (BOB, BASE + "check(disk, 'full')\n"),
    "their line indented": (BOB, BOB.replace("check", "    check")),
    "their line quoted otherwise": (BOB, BOB.replace("'", '"')),
    "their line wrapped": (BOB, BOB.replace("(disk, 'full')", "(\n    disk,\n    'full',\n)")),
    "their line wrapped beside an edit": (BOB, BOB.replace("disk, ", "disk,\n  ").replace("four", "vier")),
    "a line beside their removal edited": (CUT, CUT.replace("step(four)", "step(four, three)")),
    "edit apart from their move": (SWAPPED, SWAPPED.replace(*MINE)),
    "a line that they indented edited": (INDENTED, INDENTED.replace("three", "drei")),
    "a line that they indented removed": (INDENTED, CUT),
    "a line that they wrapped edited": (WRAPPED, WRAPPED.replace("three", "drei")),
    "a line that they tidied edited, beside their removal": (TIDIED, TIDIED.replace("three", "drei")),
    "edit beside their indentation": (INDENTED, INDENTED.replace("four", "vier")),
}
ENCODINGS = {
    "utf-8": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "no last newline": lambda text: text.removesuffix("\n").encode(),
    "utf-16-le": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode("utf-16-le"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
}
each_encoding = pytest.mark.parametrize("encode", ENCODINGS.values(), ids=ENCODINGS)


def step(owner, text, brings_back=False):
    return Step(text.encode() if isinstance(text, str) else text, (owner,), brings_back)


def owners(base, *steps):
    """The owners of each line that differs from `base`, by the line after its sign."""
    found = {}
    for hunk, removed_by, added_by in blame.blame(base.encode() if isinstance(base, str) else base, steps):
        found |= {f"-{line.decode()}": names for line, names in zip(hunk.removed, removed_by, strict=True)}
        found |= {f"+{line.decode()}": names for line, names in zip(hunk.added, added_by, strict=True)}
    return found


def undone(base, present, save):
    return blame.undone(blame.blame(base, [step("bob", present)]), present, save, bool)


def test_a_line_is_owned_by_each_who_changed_it_in_order():
    carol = BOB.replace("full", "empty").replace("step(ten)\n", "")
    assert owners(BASE, step("bob", BOB), step("carol", carol), step("dave", carol + "stop()\n")) == {
        "+check(disk, 'empty')": ("bob", "carol"),
        "-step(ten)": ("carol",),
        "+stop()": ("dave",),
    }


def test_a_moved_line_stays_with_its_owner_and_a_moved_line_of_the_base_is_the_movers():
    moved = SWAPPED + "check(disk, 'full')\n"
    found = owners(BASE, step("bob", BOB), step("carol", moved))
    assert found.pop("+check(disk, 'full')") == ("bob",)
    assert set(found.values()) == {("carol",)}


def test_a_change_that_is_taken_back_is_nobodys():
    assert owners(BASE, step("bob", BOB), step("carol", BASE)) == {}


def test_steps_may_begin_before_the_base():
    assert owners(BOB, step("alice", BASE), step("bob", BOB), step("carol", BOB + "stop()\n")) == {
        "+stop()": ("carol",)
    }


def test_a_line_that_the_base_has_elsewhere_keeps_its_owner_through_a_stash():
    base, added = "def one():\n    return total\n", "def two():\n    return total\n"
    steps = step("bob", base + added), step("git", base, True), step("git", "top\n" + base, True)
    found = owners("top\n" + base, *steps, step("git", "top\n" + base + added, True))
    assert found == {"+def two():": ("bob",), "+    return total": ("bob",)}


@pytest.mark.parametrize(("brings_back", "owner"), [(True, "bob"), (False, "git")])
def test_work_that_comes_back_from_a_stash_onto_other_work_keeps_its_owner(brings_back, owner):
    work = BOB.replace("step(seven)\n", "")
    steps = step("bob", work), step("git", BASE, True), step("carol", BASE + "stop()\n")
    assert owners(BASE, *steps, step("git", work + "stop()\n", brings_back)) == {
        "+check(disk, 'full')": (owner,),
        "-step(seven)": (owner,),
        "+stop()": ("carol",),
    }


def test_a_text_that_was_there_before_is_owned_as_it_was():
    assert owners(BASE, step("bob", BOB), step("carol", ""), step("dave", BOB)) == {"+check(disk, 'full')": ("bob",)}


def test_equal_lines_have_an_owner_each():
    bob = "retry()\n" + BASE
    differences = blame.blame(BASE.encode(), [step("bob", bob), step("carol", bob + "retry()\n")])
    assert [difference.added_by for difference in differences] == [[("bob",)], [("carol",)]]
    for save, owner in (bob, "carol"), (BASE + "retry()\n", "bob"):
        assert blame.undone(differences, (bob + "retry()\n").encode(), save.encode(), bool) == owner


def test_only_an_owner_that_counts_is_named():
    present = BOB + "stop()\n"
    differences = blame.blame(BASE.encode(), [step("bob", BOB), step("carol", present)])
    for name in "bob", "carol":
        assert blame.undone(differences, present.encode(), BASE.encode(), name.__eq__) == name
    assert blame.undone(differences, present.encode(), BOB.encode(), "bob".__eq__) is None


@each_encoding
def test_a_change_of_encoding_changes_no_owner(encode):
    bob = "start()\n" + BASE + "stop()\n"
    assert owners(BASE, step("bob", bob), step("carol", encode(bob))) == {"+start()": ("bob",), "+stop()": ("bob",)}
    assert undone(BASE.encode(), bob.encode(), encode(bob)) is None


@each_encoding
def test_a_file_of_one_line(encode):
    one, two, three, more = map(encode, ("1\n", "2\n", "3\n", "2\nmore\n"))
    assert owners(one, step("bob", two), step("carol", three))["+3"] == ("bob", "carol")
    assert [undone(one, two, save) for save in (one, two, three, more)] == ["bob", None, "bob", None]
    assert undone(b"", two, three) == "bob"


@each_encoding
@pytest.mark.parametrize("texts", UNDOING.values(), ids=UNDOING)
def test_a_save_that_undoes_the_change_is_told(texts, encode):
    assert undone(*map(encode, (BASE, *texts))) == "bob"


@each_encoding
@pytest.mark.parametrize("texts", KEEPING.values(), ids=KEEPING)
def test_a_save_that_keeps_the_change_passes(texts, encode):
    base, present, save = map(encode, (BASE, *texts))
    assert undone(base, present, save) is None
    assert not is_old_buffer(b"steps.py", save, present, [base])


@pytest.mark.parametrize("seed", range(60))
def test_random_edits_leave_each_line_with_its_writer(seed):
    rng = random.Random(seed)
    lines = [f"base{number}\n" for number in range(rng.randrange(1, 40))]
    base, steps, expected = "".join(lines), [], {}
    for turn in range(8):
        name, place = rng.choice(["alice", "bob", "carol"]), rng.randint(0, len(lines))
        removed, added = rng.choice([(0, 1), (0, 3), (1, 0), (2, 0), (1, 1), (2, 3)])
        new = [f"turn{turn}_{number}\n" for number in range(added)]
        for line in lines[place : place + removed]:
            if expected.pop(f"+{line[:-1]}", None) is None:
                expected[f"-{line[:-1]}"] = name
        expected |= {f"+{line[:-1]}": name for line in new}
        lines[place : place + removed] = new
        steps.append(step(name, "".join(lines)))
    assert {line: names[-1] for line, names in owners(base, *steps).items()} == expected

    differences, present = blame.blame(base.encode(), steps), steps[-1].text
    for line in lines:
        assert blame.undone(differences, present, "".join(one for one in lines if one != line).encode(), bool) == (
            expected.get(f"+{line[:-1]}")
        )
        assert blame.undone(differences, present, present.replace(line.encode(), f"{line}new\n".encode()), bool) is None


def statement(rng, name):
    words = [f"'{name}{number}'" for number in range(rng.randrange(1, 9))]
    commas, lines = ",".join(words), ",\n    ".join(words)
    pairs = ", ".join(f"{word}:[{word}, 1]" for word in words)
    forms = f"call({commas})", f"call(\n    {lines}\n  )", f"[{lines}]", f"{{{pairs}}}", "+".join(words)
    return f"  {name}={rng.choice(forms)}\n"


def formatted(text, width):
    command = ["ruff", "format", "--isolated", f"--line-length={width}", "-"]
    return subprocess.run(command, input=text, capture_output=True, check=True).stdout


@pytest.mark.parametrize("seed", range(25))
def test_a_formatter_leaves_work_with_its_owners_and_undoes_none(seed):
    rng = random.Random(seed)
    statements = [statement(rng, f"base{number}_") for number in range(12)]
    texts = ["".join(["def main():\n", *statements]).encode()]
    for name in "alice", "bob":
        statements.insert(rng.randint(0, len(statements)), statement(rng, name))
        texts.append("".join(["def main():\n", *statements]).encode())
    base, alice, bob = texts
    narrow = formatted(bob, rng.choice([30, 50, 120]))

    steps = [step("alice", alice), step("bob", bob)]
    assert blame.undone(blame.blame(base, steps), bob, narrow, bool) is None
    assert not is_old_buffer(b"main.py", narrow, bob, [base, alice])
    assert not begun_from_older(narrow, bob, [base, alice])

    steps.append(step("ruff", narrow))
    for name in "alice", "bob":
        theirs = [names for line, names in owners(base, *steps).items() if line[0] == "+" and name in line]
        assert theirs
        assert set(theirs) == {(name,)}
        save = b"".join(line for line in narrow.splitlines(keepends=True) if name.encode() not in line)
        assert blame.undone(blame.blame(base, steps), narrow, save, name.__eq__) == name


@pytest.mark.parametrize("whole", ["theirs", "mine"])
def test_one_large_hunk_beside_many_small_ones_is_not_gone_through_for_each(whole, monkeypatch):
    def calls(size):
        def text(sign, every):
            return b"".join(b"line%d%s\n" % (number, b"" if number % every else sign) for number in range(size))

        every = (1, 5) if whole == "theirs" else (5, 1)
        base, present = text(b"", 1), text(b" = 1", every[0])
        lines = present.splitlines(keepends=True)
        save = b"".join(line if number % every[1] else b"  " + line for number, line in enumerate(lines))
        seen.clear()
        assert undone(base, present, save) is None
        return sum(seen)

    seen, key = [], blame.layout_free
    monkeypatch.setattr(blame, "layout_free", lambda text: seen.append(len(text)) or key(text))
    assert calls(1000) < 3 * calls(500)
