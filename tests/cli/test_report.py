"""The report's facts, against runs whose truth the test knows."""

import json
import random
import stat
import time
from collections import Counter
from datetime import datetime

import pytest
from test_api import agents

import ccsfs

TEAM = {
    "ccsfs.toml": """
[messages]
"task@1" = "task.json"
[[files]]
match = "state.json"
schema = "task.json"
[agents.carol]
writes = ["reviews/**"]
sends_to = ["alice"]
""",
    "task.json": '{"type": "object", "required": ["goal"]}',
    "plan.md": "one\n",
    "data.csv": "1\n",
}


def facts(workspace, *arguments):
    done = workspace.ccsfs("report", "--json", *arguments, cwd=workspace.mountpoint)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def told(report):
    return [
        f"{one['agent']} {one['kind']} {one['message']['type'] if 'message' in one else one['path']}"
        for one in report["events"]
    ]


def refused(call, *arguments):
    with pytest.raises((ccsfs.Conflict, ccsfs.Rejected)):
        call(*arguments)


def test_the_facts_of_a_known_run(workspace):
    alice, bob, carol = agents(workspace.mount(TEAM), "alice", "bob", "carol")
    alice.read("plan.md"), bob.read("plan.md")
    alice.write("plan.md", "one\ntwo\n", why="a step was missing")
    before_refusal = time.time()
    refused(bob.write, "plan.md", "one\nthree\n")
    after_refusal = time.time()
    bob.reacquire("plan.md")
    before_save = time.time()
    bob.write("plan.md", "one\ntwo\nthree\n")
    after_save = time.time()
    refused(alice.write, "plan.md", "mine\n")
    middle = time.time()
    alice.send("bob", "task@1", {"goal": "sum"})
    refused(alice.send, "bob", "task@1", {})
    refused(alice.send, "bob", "other@1", {})
    refused(carol.send, "bob", "task@1", {"goal": "no"})
    refused(alice.write, "state.json", "{}")
    bob.inbox()
    workspace.put({"data.csv": "2\n"})
    carol.read("data.csv")
    workspace.put({"data.csv": "3\n"})
    carol.read("data.csv")
    carol.write("reviews/sum", "3\n")
    bob.read("reviews/sum")
    bob.atomic_publish({"a": "3\n", "b": b"\0"})

    report = facts(workspace)
    assert [line for line in told(report) if not line.startswith("foreign")] == [
        *("alice read plan.md", "bob read plan.md", "alice commit plan.md", "bob refusal plan.md", "bob read plan.md"),
        *("bob commit plan.md", "alice refusal plan.md", "alice sent task@1", "alice refusal task@1"),
        *("alice refusal other@1", "carol refusal task@1", "alice refusal state.json", "bob taken task@1"),
        *("carol read data.csv", "carol read data.csv", "carol commit reviews/sum", "bob read reviews/sum"),
        *("bob commit a", "bob commit b"),
    ]
    events = dict(zip(told(report), report["events"], strict=True))
    assert events["alice commit plan.md"]["diff"]["text"] == "@@ -1 +1,2 @@\n one\n+two\n"
    assert events["alice commit plan.md"]["reason"] == "a step was missing"
    assert events["bob refusal plan.md"]["diff"] == events["alice commit plan.md"]["diff"]
    assert events["bob refusal plan.md"]["draft"]["text"] == "@@ -1,2 +1,2 @@\n one\n-two\n+three\n"
    assert json.loads(events["alice sent task@1"]["body"]["text"]) == {"goal": "sum"}
    assert events["bob commit b"]["diff"] == {"missing": "binary"}
    figures = report["figures"]
    assert before_save - after_refusal <= figures.pop("median_recovery_seconds") <= after_save - before_refusal
    expected = {"reads": 6, "refusals": 6, "messages": 1, "stale_saves_stopped": 2, "recoveries": 1, "unrecovered": 1}
    expected |= {"invalid_messages": 2, "invalid_saves": 1, "out_of_scope": 1}
    # The plan and the message are complete. The foreign edit is not, nor is what rests on it, however far back.
    expected |= {"outputs": 6, "complete_outputs": 2, "gaps": {"foreign": 4}, "unjudged_outputs": 0}
    assert figures.items() >= expected.items()
    assert {"name": "bob", "reads": 3, "commits": 2, "refusals": 1, "messages": 0} in report["agents"]
    assert report["contended"] == [{"path": "plan.md", "collisions": 2, "handovers": 1, "versions": 2, "agents": 2}]
    graph = report["lineage"]
    inputs = [graph[at] for at in graph[events["bob commit a"]["node"]]["inputs"]]
    assert [(one["agent"], one["changed"]) for one in inputs] == [("alice", False), ("alice", True), ("carol", False)]

    assert told(facts(workspace, "plan.md")) == told(report)[:7]
    narrow = facts(workspace, "reviews")
    assert told(narrow) == ["carol commit reviews/sum", "bob read reviews/sum"]
    assert [one["path"] for one in narrow["lineage"]] == ["data.csv", "reviews/sum"]
    late = facts(workspace, "--since", datetime.fromtimestamp(middle).isoformat())
    assert late["events"][0]["kind"] == "sent"
    assert (late["figures"]["stale_saves_stopped"], late["figures"]["invalid_messages"], late["contended"]) == (
        0,
        2,
        [],
    )
    bare = facts(workspace, "--no-content")
    assert told(bare) == told(report)
    assert not {"diff", "draft", "body", "command"} & {key for one in bare["events"] for key in one}


def test_a_save_counts_once_however_a_tool_makes_it(workspace):
    settings = '[[files]]\nmatch = "merged"\non_stale = "merge"\n'
    workspace.mount({"old/plan": "one\n", "merged": "a\n\n\n\nb\n", "ccsfs.toml": settings})
    alice, bob = workspace.shell("alice"), workspace.python("bob")
    bob.read("old/plan"), bob.read("merged")
    alice.run("sed -i s/one/two/ old/plan; sed -i s/a/A/ merged")
    bob.run("def attempt(save):\n try: save()\n except OSError: pass")
    bob.run("attempt(lambda: open('old/plan', 'w')); attempt(lambda: os.unlink('old/plan'))")
    assert bob.replace("merged", "a\n\n\n\nB\n") is None
    alice.run("mv old new; chmod 600 merged")
    bob.run("subprocess.run('ccsfs reacquire new/plan', shell=True); Path('new/plan').read_text()")
    assert bob.write("new/plan", "two\nthree\n") is None
    report = facts(workspace)
    expected = {"refusals": 2, "stale_saves_stopped": 1, "merged_saves": 1, "recoveries": 1, "unrecovered": 0}
    assert report["figures"].items() >= (expected | {"outputs": 2, "complete_outputs": 2}).items()
    assert {one["path"] for one in report["events"]} == {"merged", "new/plan", "new"}
    assert [(one["path"], one["collisions"]) for one in report["contended"]] == [("merged", 1), ("new/plan", 1)]
    assert [
        one["diff"]["text"] for one in report["events"] if one["path"] == "new/plan" and one["kind"] == "commit"
    ] == [
        "@@ -1 +1 @@\n-one\n+two\n",
        "@@ -1 +1,2 @@\n two\n+three\n",
    ]


def test_a_transaction_is_stale_only_where_its_file_had_changed(workspace):
    alice, bob = agents(workspace.mount({"shared": "0", "own": "0"}), "alice", "bob")
    with pytest.raises(ccsfs.Stale), alice.transaction() as transaction:
        for path in ("shared", "own"):
            transaction.write(path, transaction.read(path).text + "a")
        transaction.write("new", "a")
        bob.write("shared", bob.read("shared").text + "b")
    refusals = {one["path"]: one["stale"] for one in facts(workspace)["events"] if one["kind"] == "refusal"}
    assert refusals == {"shared": True, "own": False, "new": False}


def test_random_work_gives_the_figures_of_a_model(workspace):
    chance, names, paths = random.Random(9), ["a", "b", "c", "d"], ["x", "y", "z"]
    team = dict(zip(names, agents(workspace.mount(dict.fromkeys(paths, "0")), *names), strict=True))
    present, seen, stopped, waiting, recoveries = dict.fromkeys(paths, 1), {}, set(), set(), 0
    for step in range(150):
        key = name, path = chance.choice(names), chance.choice(paths)
        if key not in seen or chance.random() < 0.4:
            seen[key] = team[name].reacquire(path).version
        elif seen[key] == present[path]:
            seen[key] = present[path] = team[name].write(path, str(step + 1)).version
            recoveries += key in waiting
            waiting.discard(key)
        elif (*key, present[path]) not in stopped:
            refused(team[name].write, path, "stale")
            stopped.add((*key, present[path])), waiting.add(key)
    report = facts(workspace)
    expected = {"stale_saves_stopped": len(stopped), "recoveries": recoveries, "unrecovered": len(waiting)}
    assert report["figures"].items() >= (expected | {"commits": sum(present.values()) - 3}).items()
    assert recoveries > 3
    assert {one["path"]: one["collisions"] for one in report["contended"]} == Counter(path for _, path, _ in stopped)


def test_the_file_is_private_and_what_is_purged_is_not_in_it(workspace):
    shell = workspace.mount().shell("alice")
    shell.run("echo hunter2 > key; cat key; echo other > key; echo hello > note")
    assert "hunter2" in json.dumps(facts(workspace))
    shell.run("ccsfs purge key")
    assert "hunter2" not in json.dumps(report := facts(workspace))
    assert report["events"][-1]["diff"]["text"] == "@@ -0,0 +1 @@\n+hello\n"
    older = workspace.outside / "older.html"
    older.write_text("public")
    assert shell.run(f"umask 0; ccsfs report -o {older}") == f"{older}\n"
    shell.run(f"TMPDIR={workspace.outside} ccsfs report")
    files = [(stat.S_IMODE(one.stat().st_mode), one.read_text()[:15]) for one in workspace.outside.iterdir()]
    assert files == [(0o600, "<!doctype html>")] * 2
    assert shell.run("ccsfs report -o - | tail -n 1; ccsfs report -o inside.html") == "</html>\ninside.html\n"
    assert shell.run("ccsfs report -o /dev/stdout | tail -n 1") == "</html>\n"
    for arguments, cause in {
        "missing": "has no history",
        "--since never": "never",
        "-o .": "not a file's name",
        "-o no/such.html": "cannot be written",
    }.items():
        output = shell.fails(f"ccsfs report {arguments}")
        assert (cause in output, output.count("\n")) == (True, 1)
