"""Whose work each line is, as the journal tells it."""

import itertools
import random
import shutil
from contextlib import closing

import pytest
from checkout import SUPPORT
from scripted_workspace import ScriptedWorkspace

from coordinator import tuning
from coordinator.rules import ownership
from coordinator.rules.agents import Role
from coordinator.rules.model import Reason

AGENTS = "ann", "bob", "cyd"


@pytest.fixture
def w(tmp_path):
    with closing(ScriptedWorkspace(tmp_path)) as simulated:
        for name in AGENTS:
            simulated.spawn(name, role=Role.PROMPT, name=name)
        yield simulated


def guarded_for(w, who, path, save):
    """The label of the other agent whose work the save would undo."""
    work = ownership.others_work(w.agents[who], w.file(path), w.judge.facts, w.now().time)
    owner = work and work.undone_by(w.disk[path].encode(), save.encode())
    return owner and owner.label


@pytest.mark.parametrize("seed", range(4))
def test_a_line_is_its_last_writer_s_whatever_else_happens_to_the_file(w, seed):
    chance, fresh = random.Random(seed), itertools.count()
    lines = [(f"found_{n}\n", None) for n in range(8)]
    folder, name = "d", "f"
    w.disk[f"{folder}/{name}"] = "".join(line for line, _ in lines)
    for _ in range(30):
        who, path = chance.choice(AGENTS), f"{folder}/{name}"
        step = chance.choice(["save", "save", "save", "save in two steps", "chmod", "move", "move folder", "restart"])
        w.reacquire(who, path)
        if step.startswith("save"):
            at, removed = chance.randrange(len(lines)), chance.randrange(2)
            added = chance.randrange(not removed or len(lines) < 4, 3)
            lines[at : at + removed] = [(f"written_{next(fresh)}\n", who) for _ in range(added)]
            if step != "save":
                assert w.remove(who, path) is None
            assert w.write(who, path, "".join(line for line, _ in lines)) is None
        elif step == "chmod":
            w.chmod(who, path)
        elif step == "move":
            name = f"f{next(fresh)}"
            assert w.move(who, path, f"{folder}/{name}") is None
        elif step == "move folder":
            w.move_folder(folder, folder := f"d{next(fresh)}")
        else:
            w.restart(crash=chance.random() < 0.5)
        asker, path = chance.choice(AGENTS), f"{folder}/{name}"
        owners = [guarded_for(w, asker, path, w.disk[path].replace(line, "")) for line, _ in lines]
        assert owners == [owner if owner != asker else None for _, owner in lines]


def test_a_removed_line_has_an_owner_too(w):
    w.disk["f"] = "one\ntwo\nthree\n"
    w.edit("ann", "f", "one\nthree\n")
    assert [guarded_for(w, who, "f", "one\ntwo\nthree\n") for who in ("ann", "bob")] == [None, "ann"]


def test_outside_a_repository_work_is_guarded_for_a_day(w):
    w.write("ann", "f", "hers\n")
    w.exit("ann")
    w.wait(tuning.UNCOMMITTED_SECONDS - 60)
    assert w.verdict("bob", "f") is Reason.UNREAD_WORK
    w.wait(120)
    assert w.verdict("bob", "f") is None


def test_the_journal_of_the_last_release_tells_owners(tmp_path):
    shutil.copy(SUPPORT / "formats/2.db", tmp_path / "state.db")
    with closing(ScriptedWorkspace(tmp_path)) as w:
        w.disk.update({"plan": "".join(f"{n}\n" for n in range(1, 202)), "new/b": "moved\n"})
        for name in "alice", "carol":
            w.spawn(name, role=Role.PROMPT, name=name)
        for path in "plan", "new/b":
            assert [guarded_for(w, who, path, "other\n") for who in ("alice", "carol")] == [None, "alice"]


def test_a_long_history_costs_a_bounded_number_of_texts_and_stays_guarded(w, monkeypatch):
    for n in range(3 * tuning.BLAME_STEPS):
        who = "cyd" if n == 0 else AGENTS[n % 2]
        assert w.edit(who, "f", w.disk.get("f", "") + f"line_{n}\n") is None
    asked, get = set(), w.coordinator.contents.get
    monkeypatch.setattr(w.coordinator.contents, "get", lambda digest: asked.add(digest) or get(digest))
    w.spawn("reader", role=Role.PROMPT)
    w.run("reader", "read", "f")
    assert w.write("reader", "f", w.disk["f"].replace("line_0\n", "")) is Reason.UNREAD_CHANGE
    assert len(asked) <= tuning.BLAME_STEPS + 2


def test_one_who_works_alone_after_glances_is_not_traced_at_each_save(w, monkeypatch):
    w.disk["f"] = "found\n"
    traced, history = [], w.coordinator.files.history
    monkeypatch.setattr(w.coordinator.files, "history", lambda file: traced.append(file.version) or history(file))
    for n in range(5):
        w.run("ann", "read", "f")
        assert w.run("ann", "write", "f", f"line_{n}\n") is None
    assert {version.number for version in traced} == {1}
