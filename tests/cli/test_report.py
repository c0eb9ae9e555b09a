"""The report's facts, against runs whose truth the test knows."""

import base64
import gzip
import json
import random
import re
import stat
import time
from collections import Counter
from datetime import datetime

import pytest
from test_api import agents
from test_hook import PLAN, TOOLS, Conversation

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


def conversation(workspace, name):
    host = workspace.python(name)
    host.run(f"import json, shlex\n{TOOLS}None")
    return Conversation(host, session=name)


def changed_lines(file):
    return [line for line in file["diff"]["text"].splitlines() if line[0] in "+-"]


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
    assert events["bob refusal plan.md"]["explanation"].startswith("plan.md changed since bob read it (v1 to v2")
    assert json.loads(events["alice sent task@1"]["body"]["text"]) == {"goal": "sum"}
    assert events["bob commit b"]["diff"] == {"missing": "binary"}
    figures = report["figures"]
    assert before_save - after_refusal <= figures.pop("median_recovery_seconds") <= after_save - before_refusal
    expected = {"reads": 6, "refusals": 6, "messages": 1, "stale_saves_stopped": 2, "recoveries": 1, "unrecovered": 1}
    expected |= {"invalid_messages": 2, "invalid_saves": 1, "out_of_scope": 1}
    # The plan and the message are complete. The foreign edit is not, nor is what rests on it, however far back.
    expected |= {"outputs": 6, "complete_outputs": 2, "gaps": {"foreign": 4}, "unjudged_outputs": 0}
    assert figures.items() >= expected.items()
    behind = Counter(key for one in report["events"] for key in one.get("counted_in", ()))
    assert behind == {key: figures[key] for key in behind} | {"recoveries": 2, "longest_recovery_seconds": 2, "gaps": 4}
    assert (len(behind), report["work"]) == (10, None)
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


def test_uncommitted_work_by_owner_and_by_turn(workspace):
    workspace.mount({"plan.md": PLAN, "docs/old": "same\n", "logo": b"\0"}, git=True)
    alice, bob = conversation(workspace, "alice"), workspace.shell("bob")
    bob.run("cat plan.md; sed -i 's/9: open/9: done/' plan.md; printf '\\0\\1' > logo")
    for prompt, command in {
        "is committed": "sed -i 's/1: open/1: done/' plan.md; ccsfs commit -m one",
        "begins": "sed -i 's/3: open/3: begun/' plan.md; echo gone > scratch",
        "ends": "sed -i 's/3: begun/3: done/' plan.md; rm scratch; mv docs/old docs/new",
    }.items():
        alice.prompt(prompt)
        alice.use("Bash", command=f"cat plan.md; {command}")
    report = facts(workspace)
    prompts = {one["turn"]: one["prompt"] for one in report["turns"]}
    owners = {one["agent"]: one for one in report["work"]["owners"]}
    assert report["work"]["head"] == bob.run("git rev-parse HEAD").strip()
    moved, plan = owners["alice"]["files"]
    assert (moved["path"], moved["action"], moved["from"]) == ("docs/new", "moved", "docs/old")
    assert (changed_lines(plan), plan["shared_with"]) == (["-step 3: open", "+step 3: done"], ["bob"])
    assert {
        prompts[turn["turn"]]: {one["path"]: changed_lines(one) for one in turn["files"]}
        for turn in owners["alice"]["turns"]
    } == {
        "begins": {"plan.md": ["-step 3: open", "+step 3: begun"]},
        "ends": {"docs/new": [], "plan.md": ["-step 3: begun", "+step 3: done"]},
    }
    logo, plan = owners["bob"]["files"]
    assert (logo["diff"], owners["bob"]["turns"]) == ({"missing": "binary"}, [])
    assert changed_lines(plan) == ["-step 9: open", "+step 9: done"]
    assert [prompts[one["turn"]] for one in report["events"] if one["path"] == "scratch"] == ["begins", "ends"]
    bare = facts(workspace, "docs", "--no-content")
    [owner] = bare["work"]["owners"]
    assert [(len(one["files"]), "diff" in one["files"][0]) for one in (owner, *owner["turns"])] == [(1, False)] * 2
    assert "begins" not in json.dumps(bare)


def test_no_content_of_a_secret_is_in_it(workspace):
    settings = '[[files]]\nmatch = "vault.json"\nsecret = true\nschema = "any.json"\n'
    files = {".env": "A=hunter1\n", "vault.json": "1", "keys/id_rsa": "hunter1\n", ".env.example": "A=\n"}
    workspace.mount(files | {"ccsfs.toml": settings, "any.json": '{"type": "integer"}'}, git=True)
    alice, bob = workspace.shell("alice"), workspace.python("bob")
    bob.read(".env")
    alice.run("cat .env; sed -i s/r1/r2/ .env; cp .env copy; echo B= >> copy; mv keys/id_rsa moved")
    alice.run("echo shown >> .env.example")
    alice.fails("""cat vault.json; /bin/echo '"hunter3"' > vault.json""")
    bob.run("Path('sedX4f2Qa').write_text('hunter' + '4')")
    assert bob.errno("os.rename('sedX4f2Qa', '.env')")
    bob.run("os.unlink('sedX4f2Qa')")
    report = facts(workspace)
    assert {one["reason"] for one in report["events"] if one["kind"] == "refusal"} == {"stale", "invalid"}
    diffs = {file["path"]: file["diff"] for owner in report["work"]["owners"] for file in owner["files"]}
    assert "+shown" in diffs.pop(".env.example")["text"]
    assert diffs == {path: {"missing": "secret"} for path in (".env", "copy", "moved")}
    page = workspace.ccsfs("report", "-o", "-", cwd=workspace.mountpoint).stdout
    packed = re.search('<script id="facts"[^>]*>([^<]*)', page)[1]
    texts = json.dumps([report, facts(workspace, ".env")]), gzip.decompress(base64.b64decode(packed)).decode()
    assert [("+shown" in text, "hunter" in text) for text in texts] == [(True, False)] * 2
