"""Looking at uncommitted work: `status`, `diff --agent` and `blame`."""

import json
from unittest import mock

import pytest
from trees import ask, numbered


@pytest.fixture
def agents(workspace):
    workspace.mount({"a": numbered(9), "old": numbered(3), "gone": "x\n", ".gitignore": "local\n"}, git=True)
    ann, bob = workspace.shell("ann"), workspace.shell("bob")
    ann.run("sed -i s/^1$/first/ a; git commit -qam first")
    ann.run(r"sed -i 's/^3$/ann  = 1/' a; mv old new; rm gone; echo x > brief; rm brief; printf '\0' > binary")
    bob.run("sed -i s/^4$/bob/ a; sed -i 's/  */ /' a; echo his | tee his > local")
    return ann, bob


def test_a_patch_applies_to_head_after_a_commit_and_a_formatter(agents):
    ann, bob = agents
    assert ann.run("ccsfs diff --mine") == bob.run("ccsfs diff --agent ann")
    assert ann.run("ccsfs diff --mine --stat").splitlines() == [
        *("  gone        -1", "  a           +1 -1", "  binary      binary", "  old -> new", "4 files +1 -2")
    ]
    ann.run("ccsfs diff --mine | git apply --cached")
    assert ann.run("git show :a") == numbered(9, l1="first", l3="ann = 1")
    assert ann.run("git ls-files") == ".gitignore\na\nbinary\nnew\n"
    assert bob.run("ccsfs diff --mine --stat his") == "  his  +1\n1 file +1\n"
    assert "no changes by nobody" in bob.fails("ccsfs diff --agent nobody")


def test_blame(agents):
    ann, bob = agents
    ann.run("cat a; sed -i s/^8$/eight/ a")
    bob.run("cat a; sed -i 's/= 1/= 2/' a")
    lines = ask(ann, "blame a")["lines"]
    assert [line["agent"] for line in lines] == [None, None, "bob", "bob", None, None, None, "ann", None]
    assert lines[2] == {"line": 3, "agent": "bob", "on_top_of": ["ann"], "text": "ann = 2"}
    assert ann.run("ccsfs blame a").splitlines()[1:4] == [
        " " * 13 + "2  2",
        "bob over ann 3  ann = 2",
        "bob          4  bob",
    ]
    assert {line["agent"] for line in ask(ann, "blame .gitignore")["lines"] + ask(ann, "blame new")["lines"]} == {None}
    assert "holds another's work too (line 3, with ann)" in bob.run("ccsfs diff --mine")
    [file] = json.loads(ann.run("ccsfs blame --agent-trace a"))["files"]
    ranges = [{"start_line": 3, "end_line": 4}]
    assert file == {
        "path": "a",
        "conversations": [{"url": "ccsfs:agent/bob", "contributor": {"type": "ai"}, "ranges": ranges}, mock.ANY],
    }
    for path, says in (
        ("binary", "the work of ann"),
        ("local", "git ignores"),
        ("gone", "does not exist"),
        (".", "no text file"),
    ):
        assert says in ann.fails(f"ccsfs blame {path}")


def test_status_leads_with_the_work(workspace, agents):
    ann, bob = agents
    bob.end()
    assert [line.split() for line in ann.run("ccsfs status").splitlines()[2:11]] == [
        line.split()
        for line in [
            *("Uncommitted work", "ann (you) 4 files +1 -2 running", "bob 2 files +2 -1 ended", "ann a +1 -1 also bob"),
            *("ann binary created", "ann gone -1 deleted", "ann new moved from old", "bob a +1 -1 also ann"),
            "bob his +1 created",
        ]
    ]
    assert [owner["agent"] for owner in ask(ann, "status his")["work"]] == ["bob"]


def test_a_program_that_only_reads_is_summed_up(workspace):
    workspace.mount({f"src/{number}": "x\n" for number in range(12)})
    server, ann = workspace.python(), workspace.shell("ann")
    server.run("[path.read_text() for path in Path('src').iterdir()]")
    said = ann.run("cat src/1; echo y > src/1; ccsfs status")
    [line] = [line for line in said.splitlines() if str(server.pid) in line]
    assert line.startswith("Only reading: ")
    assert line.endswith(" (12)")
    assert " of " not in said
    assert len(ask(ann, "status")["grants"]) == 13
