import json

import pytest

PLAN = "".join(f"step {number}\n" for number in range(1, 41))
THEIRS = PLAN.replace("step 20\n", "bob's step\n")
CHANGE = "-step 20\n+bob's step\n"


def why(shell, path=""):
    return json.loads(shell.run(f"ccsfs why --json {path}"))["refusal"]


def child_of(program, command):
    return program.run(f"subprocess.run({command!r}, shell=True, capture_output=True, text=True, check=True).stdout")


@pytest.fixture
def alice(workspace):
    """A shell whose save of plan.md has just been refused."""
    shell = workspace.mount({"plan.md": PLAN, "other.md": "other\n"}).shell("alice")
    shell.run("cat plan.md")
    workspace.shell("bob").run("""sed -i "s/step 20/bob's step/" plan.md""")
    shell.fails("echo mine > plan.md")
    return shell


def test_who_changed_what_and_the_next_step(alice):
    text = alice.run("ccsfs why")
    for phrase in "Your save of plan.md was refused", "(v1 to v2, by bob, ", CHANGE, "Next: Read it again":
        assert phrase in text
    refusal = why(alice)
    assert (refusal["own"], refusal["reason"], refusal["resolved"]) == (True, "stale", False)


def test_it_refreshes_no_view(alice):
    alice.run("ccsfs why; cat .ccsfs/why")
    alice.fails("echo mine > plan.md")


def test_it_follows_the_refusal_to_its_resolution(alice):
    alice.run("cat plan.md")
    assert why(alice)["resolution"] == "read"
    alice.run("echo mine > plan.md")
    assert why(alice)["resolution"] == "saved"
    assert "Next" not in alice.run("ccsfs why")


def test_ones_own_comes_first_and_otherwise_the_latest(workspace, alice):
    carol, person = workspace.shell("carol"), workspace.shell()
    carol.fails("rm plan.md")
    assert why(alice)["agent"] == why(workspace.shell("alice"))["agent"] == "alice"
    assert "the latest is carol's" in person.run("ccsfs why")
    assert person.run("ccsfs why other.md") == "No write to other.md has been refused.\n"


def test_unread_work_shows_what_is_there(workspace):
    workspace.mount().shell("bob").run(r"printf 'bob \033[2J\n' > new.md")
    shell = workspace.shell()
    shell.fails("cp /etc/passwd new.md")
    assert why(shell)["own"]
    assert "What v1 holds:\nbob \\x1b[2J\n" in shell.run("ccsfs why")


@pytest.mark.parametrize("save", ["write", "replace"])
def test_an_old_buffer_shows_what_it_would_have_undone_and_its_draft(workspace, save):
    workspace.mount({"plan.md": PLAN})
    editor, bob, mine = workspace.python("alice"), workspace.python("bob"), PLAN + "my step\n"
    editor.read("plan.md"), bob.read("plan.md"), bob.write("plan.md", THEIRS), editor.read("plan.md")
    assert getattr(editor, save)("plan.md", mine)
    text = child_of(editor, "ccsfs why")
    assert "would have undone" in text and CHANGE in text and "ccsfs reacquire plan.md" in text
    assert child_of(editor, "ccsfs why --draft") == mine


def test_without_a_draft(alice):
    assert "there is no draft" in alice.fails("ccsfs why --draft")


def test_older_content_that_was_not_kept(workspace):
    shell = workspace.mount({"data": b"\0binary"}).shell("alice")
    shell.run("cat data > /dev/null")
    workspace.put({"data": "text\n"})
    shell.fails("echo mine > data")
    assert "The older content was not kept" in shell.run("ccsfs why")


def test_work_that_was_replaced_by_force(workspace):
    alice, bob = workspace.mount().shell("alice"), workspace.shell("bob")
    alice.run("echo work > new.md")
    bob.run("ccsfs run --force -- rm new.md")
    assert "Your work in new.md (v1) was replaced unseen by bob" in alice.run("ccsfs why")
    assert bob.run("ccsfs why") == "No write here has been refused.\n"


def test_it_outlasts_the_mount(workspace, alice):
    workspace.remount()
    refusal = why(workspace.shell("alice"))
    assert refusal["own"] and CHANGE in refusal["change"]["text"]


def test_moves_replacements_and_foreign_edits_outlast_the_mount(workspace):
    editor = workspace.mount({"plan.md": "plan\n", "notes": "old\n"}).python("carol")
    alice, bob = workspace.shell("alice"), workspace.shell("bob")
    editor.read("plan.md")
    alice.run("echo work > new.md; cat notes")
    bob.run("mv plan.md done.md; ccsfs run --force -- rm new.md")
    assert editor.write("plan.md", "mine\n") == "EAGAIN"
    workspace.put({"notes": "foreign\n"})
    bob.run("cat notes")
    for _ in range(2):
        workspace.remount()
        alice = workspace.shell("alice")
        told, status = alice.run("ccsfs why"), json.loads(alice.run("ccsfs status --json"))
        assert "plan.md was moved to done.md" in told
        assert "Your work in new.md (v1) was replaced unseen by bob" in told
        assert [one["authors"] for one in status["replacements"]] == [["alice"]]
        assert {(one["path"], one["agent"]) for one in status["foreign_edits"]} == {("notes", "foreign")}


def test_a_refusal_by_the_settings_speaks_of_no_version(workspace):
    settings = '[agents.bob]\nwrites = []\n[[files]]\nmatch = "a.json"\nschema = "s.json"\n'
    workspace.mount({"ccsfs.toml": settings, "s.json": "false", "plan.md": "1"})
    for name, save in ("bob", "echo 2 > plan.md"), ("alice", "echo 2 | tee a.json"):
        shell = workspace.shell(name)
        shell.fails(save)
        assert "changed again" not in shell.run("ccsfs why")
    assert shell.run("ccsfs status | grep -cE 'overwrite: (invalid|out of scope) +[0-9]+ s ago'") == "2\n"
