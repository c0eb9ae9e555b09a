"""A made-up secret is planted, and looked for in all that ccsfs says and stores."""

import json
import sqlite3
from contextlib import closing

from harness import wait_until
from trees import ask

from coordinator.store.sqlite import chains

OLD, NEW, DRAFT = "planted-old-1111", "planted-new-2222", "planted-draft-3333"
REST = "".join(f"# line {number}\n" for number in range(30))  # So that a diff is shorter than the file.
SETTINGS = """files = [
    { match = "*", strategy = "eager" },
    { match = "vault/", secret = true },
    { match = "vault/*.yaml", schema = "any.json" },
]
"""


def stored_contents(workspace):
    with closing(sqlite3.connect(f"file:{workspace.state_folder}/state.db?mode=ro", uri=True)) as db:
        return b"\n".join(chains.read(db, digest) for (digest,) in db.execute("SELECT digest FROM contents").fetchall())


def hook(shell, event, path):
    message = {"hook_event_name": event, "session_id": "s", "tool_name": "Write", "tool_input": {"file_path": path}}
    return shell.run(f"ccsfs hook claude-code <<< '{json.dumps(message)}'")


def test_only_a_command_that_names_a_secret_prints_it(workspace):
    workspace.mount(
        {"ccsfs.toml": SETTINGS, "any.json": "{}", "vault/a.yaml": f"a: {OLD}\n{REST}", "n.md": REST}, git=True
    )
    workspace.put({".env": f"PORT=1\nDB={OLD}\n{REST}"})
    (workspace.outside / "draft").write_text(f"DB={DRAFT}\n")
    alice, bob, carol = map(workspace.shell, ("alice", "bob", "carol"))
    for reader in alice, bob, carol:
        reader.run("cat .env vault/a.yaml n.md")
    bob.run(f"sed -i s/{OLD}/{NEW}/ .env; echo 'b: {NEW}' >> vault/a.yaml; sh -c 'echo plain >> n.md' --token={NEW}")
    bob.run("grep -v PORT .env > t; mv t .env; cp .env .env.bak; cp .env .env~; cp .env kept; mv kept moved")
    bob.run("mkdir d; cp .env d/copy; mv d e")
    said = bob.fails(f"echo 'a: *{NEW}' > t.yaml; mv t.yaml vault/a.yaml")
    assert "not valid YAML (line 1)" in said
    bob.run("rm t.yaml")
    said += alice.fails(f"cp {workspace.outside}/draft .env.tmp; mv .env.tmp .env")
    assert "is a secret" in alice.run("ccsfs why") and "name its file" in alice.fails("ccsfs why --draft")
    said += hook(alice, "PostToolUse", "n.md") + carol.run("ccsfs inbox --json") + alice.run("cat .ccsfs/why.json")
    assert "+plain" in said
    for command in (
        "why .env",
        "status --json",
        "report --json",
        "log --json",
        "lineage .env --json",
        "diff --agent bob --since 1h",
    ):
        said += carol.run(f"ccsfs {command}")
    assert "planted" not in said

    workspace.remount()
    carol = workspace.shell("carol")
    patch = carol.run("ccsfs diff --agent bob")
    assert "+plain" in patch and "e/copy is left out, since it is a secret" in patch and "moved is left out" in patch
    assert "planted" not in patch + carol.run("ccsfs why --json; ccsfs report -o -") + workspace.log()
    for command in "show .env", "diff --agent bob .env", "blame vault/a.yaml", "reacquire .env":
        assert NEW in carol.run(f"ccsfs {command}")
    assert carol.run("ccsfs why --draft .env") == f"DB={DRAFT}\n"

    bob = workspace.shell("bob")
    assert "left out as secret: .env, .env.bak, e/copy and moved" in bob.run("ccsfs commit -m one")
    assert bob.run("git show --name-only --format=").split() == ["n.md", "vault/a.yaml"]
    bob.run("ccsfs commit -m two moved; cat n.md; sed s/plain/again/ n.md > t; mv t n.md")
    assert bob.run("git show --name-only --format=").split() == ["moved"]
    assert "+again" in bob.run("ccsfs diff --mine")


def test_a_key_in_a_template_or_in_notes_is_not_shown(workspace):
    workspace.mount({"notes.txt": REST, "README.md": "Run it.\n", ".gitignore": ".env\n"}, git=True)
    workspace.put({".env": f"PORT=3000\nAPI_TOKEN={NEW}\n"})
    alice, bob = workspace.shell("alice"), workspace.shell("bob")
    alice.run("cat notes.txt")
    bob.run("cp .env .env.example; cat .env >> notes.txt; echo more >> notes.txt; echo PORT=3000 >> README.md")
    bob.run("ccsfs txn -- sh -c 'printf %300000s > large; echo >> large; cat .env >> large'")
    said = alice.fails("echo mine > notes.txt")
    for command in "why", "inbox", "diff --agent bob", "log -p", "report --json":
        said += alice.run(f"ccsfs {command}")
    assert NEW not in said and "+PORT=3000" in said
    assert "left out as secret: .env.example" in bob.run("ccsfs commit -m one 2>&1")
    bob.run("sed -i s/TOKEN=.*/TOKEN=/ .env.example; ccsfs commit -m two")
    assert bob.run("git show HEAD:.env.example") == "PORT=3000\nAPI_TOKEN=\n"


def test_reading_stores_no_secret_and_a_purge_reaches_all_command_lines(workspace):
    workspace.mount({".env.prod": f"DB={OLD}\n", ".env": "DB=x\n", "read.md": "only read\n"})
    shell = workspace.shell("alice")
    shell.run(f"cat .env .env.prod read.md; echo DB={NEW} > .env; sh -c 'echo 1 > one.md' {NEW}; echo 2 > two.md")
    prompt = {"hook_event_name": "UserPromptSubmit", "session_id": "s", "prompt": f"use {NEW}"}
    agent = workspace.python("bob")
    agent.run(
        f"subprocess.run('ccsfs hook claude-code', shell=True, text=True, input={json.dumps(prompt)!r}).returncode"
    )
    wait_until(lambda: b"only read" in stored_contents(workspace))
    workspace.stop()
    assert OLD.encode() not in stored_contents(workspace)
    with closing(sqlite3.connect(workspace.state_folder / "state.db")) as db, db:  # As an older release has left it.
        assert NEW.encode() in db.execute("SELECT record FROM records WHERE kind = 'turn'").fetchone()[0]
        db.execute("UPDATE journal SET command = ? WHERE path = ?", (f"deploy --token={DRAFT}", b"two.md"))
    workspace.remount()
    shell = workspace.shell("alice")
    assert ask(shell, "log two.md")["versions"][0]["command"] == "deploy --token=***"
    shell.run("cat .env; rm .env; ccsfs purge .env")
    assert ask(shell, "log one.md")["versions"][0]["command"] == "sh -c echo 1 > one.md ***"
    workspace.stop()
    assert [
        path.name for path in workspace.state_folder.iterdir() if path.is_file() and b"planted" in path.read_bytes()
    ] == []


def test_a_hidden_file_is_out_of_its_agents_reach(workspace):
    settings = (
        'files = [{ match = "*", strategy = "eager" }]\n[agents.coder]\nhides = ["answers/", "key.txt", ".env"]\n'
    )
    workspace.mount({"ccsfs.toml": settings, "answers/a": f"{OLD}\n", "key.txt": f"{OLD}\n", "n.md": "1\n"}, git=True)
    coder, judge = workspace.shell("coder"), workspace.shell("judge")
    judge.run(f"cat answers/a key.txt n.md; echo {NEW} > answers/a; sed -i s/old/new/ key.txt; echo 2 > n.md")
    judge.run(
        f"echo DB={NEW} > .env; cp .env copy; cp key.txt key.txt.bak; ln -s answers/a link; ccsfs checkpoint keep c"
    )
    judge.run("cat answers/a .ccsfs/checkpoints/c/answers/a")  # Now the kernel has their pages.
    [temporary] = {one["path"] for one in ask(judge, "log")["versions"] if one["path"].startswith("sed")} or ["key.txt"]
    for command in [
        *(f"cat {path}" for path in ("answers/a", "key.txt.bak", "link", "copy", ".ccsfs/checkpoints/c/answers/a")),
        "ccsfs run --as other -- cat answers/a",
        "ccsfs txn -- cat answers/a",
        "ccsfs try --agent judge -- cat answers/a",
        "mv answers mine",
        "ln key.txt mine",
        "echo x >> answers/a",
        "ccsfs diff n.md answers/a",
        f"ccsfs show {temporary}@1",
        *(f"ccsfs {verb} answers/a" for verb in ("show", "blame", "reacquire", "restore")),
        "ccsfs report --json",
        f"ccsfs replay --to 1 {workspace.outside}/then",
        """python -c 'import ccsfs; print(ccsfs.Workspace(".").read("link").text)'""",
    ]:
        said = coder.fails(command)
        assert "hidden from coder" in said and "planted" not in said, command
    assert "belongs to the settings" in coder.fails("cat ccsfs.toml; echo > ccsfs.toml")
    said = coder.run("ccsfs diff --agent judge; ccsfs why --json; ccsfs inbox; grep -rs planted . --exclude-dir=.*; :")
    assert "answers/a is hidden from you" in said and "planted" not in said
    coder.run("ccsfs commit --agent judge -m theirs; cat n.md; echo 3 > n.md; mkdir new; echo 1 > new/f; mv new newer")
    assert coder.run("git show --name-only --format=").split() == ["link", "n.md"]
    assert judge.run("cat answers/a") == f"{NEW}\n"
