"""`ccsfs replay --to`: the tree and the messages of any step, and resuming from there."""

import json
import os
import random
import shutil
import stat
import time

import pytest
from harness import wait_until
from test_messages import FILES, inbox, program, send

from coordinator.rules.model import KEPT_BYTES


def tree(root):
    found = {}
    for folder, folders, files in os.walk(root):
        for path in (os.path.join(folder, name) for name in folders + files):
            mode = os.lstat(path).st_mode
            if stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    found[os.path.relpath(path, root)] = mode, file.read()
            else:
                found[os.path.relpath(path, root)] = mode, os.readlink(path) if stat.S_ISLNK(mode) else None
    return {path: facts for path, facts in found.items() if not path.startswith(".ccsfs")}


def last_step(shell):
    return json.loads(shell.run("ccsfs log --json --limit 1"))["versions"][0]["commit"]


def deed(chance, now, turn):
    """One thing that an agent does, as code."""
    files = sorted(path for path, (mode, _) in now.items() if stat.S_ISREG(mode) and path not in FILES)
    links = sorted(path for path, (mode, _) in now.items() if stat.S_ISLNK(mode))
    folders = sorted(path for path, (mode, _) in now.items() if stat.S_ISDIR(mode))
    file, other, folder = chance.choice(files), chance.choice(files), chance.choice(folders)
    names = (os.path.join(chance.choice(["", *folders]), chance.choice("abcdef\udce9")) for _ in range(99))
    new = next(name for name in names if name not in now)
    text, receiver = f"turn {turn}\n", chance.choice(["a", "b", "c"])
    look = f"Path({file!r}).read_bytes(); Path({other!r}).read_bytes()\n"
    outside = [one for one in folders if not (new + "/").startswith(one + "/")]
    deeds = [
        f"Path({file!r}).write_text({text!r})",
        f"Path({new!r}).write_bytes({chance.randbytes(chance.choice([0, 9, 5000]))!r})",
        f"with open({file!r}, 'a') as log: log.write({text!r})",
        f"Path('save.tmp').write_text({text!r}); os.rename('save.tmp', {file!r})",
        f"os.rename({file!r}, {chance.choice([new, other])!r})" if len(files) > 8 else "pass",
        f"os.unlink({chance.choice([file, *links])!r})" if len(files) > 8 else "pass",
        f"os.chmod({file!r}, {chance.choice([0o600, 0o644, 0o755])})",
        f"os.chmod({folder!r}, {chance.choice([0o700, 0o750, 0o755])})",
        f"os.symlink({file!r}, {new!r})",
        f"os.mkdir({new!r})",
        f"os.rename({chance.choice(outside)!r}, {new!r})" if outside else "pass",
        f"shutil.rmtree({folder!r})" if len(folders) > 6 and sum(folder in one for one in files) < 3 else "pass",
        f"ws.send({receiver!r}, 'task@1', {{'n': {turn}}})",
        f"ws.send({receiver!r}, 'task@1', {{'n': {turn}}}, conversation='c')",
        "ws.inbox(limit=1)",
        f"with ws.transaction() as t: t.inbox(limit=1); t.write({new!r}, {text!r}); t.write({file!r}, {text!r}); "
        f"t.send({receiver!r}, 'task@1', {{'n': {turn}}})",
    ]
    return look + chance.choice(deeds)


@pytest.mark.time_limit(240)
def test_each_of_100_random_steps_equals_what_was_saved_then(workspace):
    chance = random.Random(9)
    start = {f"{folder}/{number}": f"{folder} {number}" for folder in ("s", "s/t", "u", "v/w") for number in range(12)}
    workspace.mount(FILES | start)
    agents, recorder, saved = [program(workspace, name) for name in "abc"], program(workspace, "recorder"), {}
    recorder.run("boxes = [ccsfs.Workspace(agent=name) for name in 'abc']; cursor = step = 0")
    record = """
page = ws.request("GET", "/watch", after=cursor)  # It has the folders, and the log has the messages.
cursor, step = page["cursor"], max([step] + [one.get("commit", 0) for one in page["changes"]])
step = max([step] + [one["commit"] for one in ws.request("GET", "/log", limit="1")["versions"]])
step, sorted(one.id for box in boxes for one in box.inbox(peek=True, limit=999).messages)
"""
    now = tree(workspace.disk)
    for turn in range(260):
        assert chance.choice(agents).errno(deed(chance, now, turn)) in (None, "EAGAIN")
        step, pending = recorder.run(record)
        saved[step] = (now := tree(workspace.disk)), pending
    recorder.run("import contextlib, io, json; from ccsfs.cli import main")
    for step in chance.sample(sorted(saved), 100):
        folder = workspace.outside / str(step)
        code, report = recorder.run(
            "with contextlib.redirect_stdout(io.StringIO()) as output:\n"
            f"    code = main(['replay', '--to', '{step}', '{folder}', '--json'])\n"
            "code, json.loads(output.getvalue())"
        )
        assert (code, report["unknown"]) == (0, []), step
        assert (tree(folder), sorted(one["id"] for one in report["messages"])) == saved[step], step
    assert tree(workspace.disk) == now


def test_a_replay_can_be_mounted_to_resume_the_run(workspace):
    lead, worker = workspace.mount(FILES).shell("lead"), workspace.shell("worker")
    lead.run(send("worker", {"n": 1}, options="--conversation c"))
    worker.run("ccsfs inbox")
    lead.run(f"{send('worker', {'n': 3}, options='--conversation z')}; {send('worker', {'n': 2})}; echo then > plan")
    step, then = last_step(lead), workspace.outside / "then"
    worker.run("ccsfs inbox; cat plan; echo later > plan")
    for _ in range(2):  # The second time, the first one's state is still there.
        assert "4 files and 2 pending messages" in lead.run(f"ccsfs replay --to {step} {then}")
        assert workspace.ccsfs("mount", then).returncode == 0
        resumed = workspace.shell("worker", then)
        assert resumed.run("cat plan") == "then\n"
        assert inbox(resumed) == [{"n": 3}, {"n": 2}]
        resumed.run(f"{send('lead', 'done', 'result@1', '--conversation c')}; ccsfs replay --check")
        assert inbox(workspace.shell("lead", then), "--peek") == ["done"]
        workspace.end_actors()
        assert workspace.ccsfs("unmount", then).returncode == 0
        assert not (then / ".ccsfs").exists()
        shutil.rmtree(then)
        lead = workspace.shell("lead")


def test_a_damaged_file_of_messages_stops_the_mount_and_stays(workspace):
    workspace.put({".ccsfs/messages.json": '{"messages": [{"id": "1"}], "taken": []}'})
    done = workspace.ccsfs("mount", workspace.folder, workspace.mountpoint)
    workspace.expect_in_log("mend or remove it")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "mend or remove it" in done.stderr
    assert workspace.on_disk(".ccsfs/messages.json")


def test_it_overwrites_nothing_and_refuses_what_is_no_step(workspace):
    shell = workspace.mount({"a": "1"}).shell()
    (workspace.outside / "a").write_text("mine")
    shell.run("echo 2 > a")
    for target in workspace.outside, workspace.outside / "a", ".":
        assert "overwrites nothing" in shell.fails(f"ccsfs replay --to 1 {target}")
    assert "no step 99" in shell.fails(f"ccsfs replay --to 99 {workspace.outside}/new")
    assert shell.attempt(f"ccsfs replay --to x {workspace.outside}/new").code == 2
    assert shell.attempt("ccsfs replay --to 1").code == 2
    assert list(tree(workspace.outside)) == ["a"]
    assert (workspace.outside / "a").read_text() == "mine"
    assert shell.run("ccsfs replay --to 0 inside > /dev/null; cat inside/a") == "1"


def test_only_guarded_files_are_written_wherever_they_are_today(workspace):
    big = random.Random(1).randbytes(KEPT_BYTES + 5)
    files = {".gitignore": "build/\n*.log\n", "src/a": "a", "big": big, "x.log": "x", "build/o": "o", "notes": "n"}
    shell = workspace.mount(files, git=True).shell()
    shell.run("mkdir node_modules; echo m > node_modules/m; echo 1 > late")
    step = last_step(shell)
    shell.run("mv src build/src; rm x.log; echo late >> .gitignore; sleep 0.1; echo 2 > late; git add .gitignore")
    shell.run(f"ccsfs replay --to {step} {workspace.outside}")
    found = {path: data for path, (_, data) in tree(workspace.outside).items() if data is not None}
    assert found == {".gitignore": b"build/\n*.log\n", "src/a": b"a", "big": big, "notes": b"n", "late": b"1\n"}


def test_what_cannot_be_known_is_named(workspace):
    files = {"big": bytes(KEPT_BYTES + 1), "secret": "s", "unseen": "1", "offline": "1", "seen": "1", "gone": "1"}
    shell = workspace.mount(files).shell()
    shell.run("echo 2 > seen; echo 2 > gone")
    step = last_step(shell)
    shell.run("rm big secret; ccsfs purge secret")
    workspace.stop()
    time.sleep(0.05)
    workspace.put({"offline": "2"})
    workspace.remount()
    workspace.put({"unseen": "2", "seen": "3"})
    (workspace.disk / "gone").unlink()
    code, output = workspace.shell().attempt(f"ccsfs replay --to {step} {workspace.outside} --json")
    unknown = {one["path"]: one["text"] for one in json.loads(output)["unknown"]}
    assert (code, sorted(unknown)) == (1, ["big", "offline", "secret", "unseen"])
    assert "16 MiB" in unknown["big"]
    found = {path: data for path, (_, data) in tree(workspace.outside).items()}
    assert found == {"seen": b"2\n", "gone": b"2\n", "offline": b"2"}


def test_retention_keeps_pending_messages_and_conversations_and_ends_old_steps(workspace):
    settings = FILES["ccsfs.toml"] + '[history]\nkeep = "0.2s"\n'
    lead = workspace.mount(FILES | {"ccsfs.toml": settings}).shell("lead")
    lead.run(f"mkdir old; {send('worker', {'n': 1})}")
    step = last_step(lead)
    lead.run(f"{send('lead', {'n': 2}, options='--conversation c')}; ccsfs inbox; mv old new; sleep 0.3")
    workspace.remount()
    lead = workspace.shell("lead")
    attempt = f"ccsfs replay --to {step} $(mktemp -d -p {workspace.outside})"
    wait_until(lambda: "no longer retained" in lead.attempt(attempt).output, 40)
    lead.run(send("worker", "late", "result@1", "--conversation c"))
    assert inbox(workspace.shell("worker")) == [{"n": 1}, "late"]
