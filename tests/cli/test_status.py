import fcntl
import json
import os
import pty
import re
import signal
import struct
import subprocess
import termios

import pytest
from harness import CCSFS, wait_until


def status(workspace, path=""):
    done = workspace.ccsfs("status", "--json", workspace.mountpoint / path)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def text(workspace, path=""):
    return workspace.ccsfs("status", workspace.mountpoint / path).stdout


def grants(workspace, path=""):
    return sorted((one["path"], one["agent"], one["mode"], one["version"]) for one in status(workspace, path)["grants"])


def watch(workspace, *flags, stdout=subprocess.PIPE):
    command = [CCSFS, "status", "--watch", *flags]
    environment = workspace.environment | {"TERM": "xterm"}
    return subprocess.Popen(command, cwd=workspace.mountpoint, env=environment, stdout=stdout, stderr=subprocess.PIPE)


def test_who_is_stale_on_what_and_by_whom(workspace):
    workspace.mount({"plan.md": "first\n"})
    assert "No grants" in text(workspace)
    alice, bob = workspace.python("alice"), workspace.python("bob")
    alice.read("plan.md"), bob.read("plan.md"), bob.write("plan.md", "second\n")
    assert alice.write("plan.md", "mine\n") == "EAGAIN"
    assert grants(workspace) == [("plan.md", "alice", "INVALID", 1), ("plan.md", "bob", "SHARED", 2)]
    report = status(workspace)
    assert (report["grants"][0]["changed_by"], report["grants"][0]["present_version"]) == ("bob", 2)
    assert [(one["agent"], one["shared"], one["invalid"]) for one in report["agents"]] == [
        ("bob", 1, 0),
        ("alice", 0, 1),
    ]
    assert [(one["path"], one["agent"], one["version"]) for one in report["writes"]] == [("plan.md", "bob", 2)]
    assert [(one["agent"], one["reason"], one["changed_by"]) for one in report["refusals"]] == [
        ("alice", "stale", "bob")
    ]
    assert re.search(r"plan.md +alice +INVALID +v1 for \d+ s +now v2 by bob", text(workspace))


def test_open_handles(workspace):
    workspace.mount({"log": "1\n"})
    reader, writer = workspace.python("reader"), workspace.python("writer")
    reader.run("held = open('log')")
    writer.run("out = open('log', 'a'); out.write('2'); out.flush()")
    assert {one[1:3] for one in grants(workspace)} == {("reader", "SHARED"), ("writer", "EXCLUSIVE")}
    writer.run("out.close()")
    wait_until(lambda: grants(workspace) == [("log", "reader", "INVALID", 1)])
    assert status(workspace)["grants"][0]["open"]


def test_one_row_for_each_path_and_label(workspace):
    workspace.mount({"plan.md": "first\n"})
    workspace.python("alice").read("plan.md")
    other = workspace.python("alice")
    other.read("plan.md"), other.write("plan.md", "second\n")
    wait_until(lambda: grants(workspace) == [("plan.md", "alice", "SHARED", 2)])


def test_foreign_edits_replaced_work_and_a_mistake_in_the_settings(workspace):
    workspace.mount({"a.md": "a\n"})
    workspace.shell("alice").run("cat a.md; echo work > b.md")
    workspace.shell("bob").run("ccsfs run --force -- sh -c 'echo over > b.md'")
    workspace.put({"a.md": "behind\n", "ccsfs.toml": "colour = 1\n"})
    workspace.expect_in_log("unknown key")
    assert wait_until(lambda: status(workspace)["foreign_edits"])[0]["path"] == "a.md"
    [replaced] = status(workspace)["replacements"]
    assert (replaced["path"], replaced["authors"], replaced["replaced_by"]) == ("b.md", ["alice"], "bob")
    for phrase in "unknown key `colour`", "v1 of alice  replaced by bob", "changed by foreign":
        assert phrase in text(workspace)


def test_one_file(workspace):
    workspace.mount({"plan.md": "first\n", "old.md": "old\n", ".gitignore": "*.out\n", "x.out": "x"}, git=True)
    workspace.shell("alice").run("rm old.md; mv plan.md new.md")

    def facts(path):
        file = status(workspace, path)["file"]
        return file["class"], file["state"], file["size"]

    assert facts("new.md") == ("guarded", "present", 6)
    assert facts("plan.md") == ("guarded", "moved", None)
    assert facts("old.md") == ("guarded", "deleted", None)
    never = workspace.ccsfs("status", workspace.mountpoint / "never.md", "--json")
    assert never.returncode == 1 and "never.md does not exist" in never.stderr
    assert [json.loads(never.stdout)["file"][key] for key in ("class", "state", "size")] == ["guarded", "missing", None]
    assert facts("x.out") == ("derived", "present", 1)
    assert facts(".git/HEAD") == ("untouched", "present", 21)
    assert "Class: untouched (git's own files)" in text(workspace, ".git/HEAD")
    assert "moved to new.md by alice" in text(workspace, "plan.md")
    assert "no such file" in text(workspace, "never.md")


def test_a_folder_limits_the_report_under_either_of_its_paths(workspace):
    workspace.mount({"src/a": "a", "src2/b": "b"})
    workspace.shell("alice").run("cat src/a src2/b")
    assert grants(workspace, "src") == grants(workspace, workspace.folder / "src") == [("src/a", "alice", "SHARED", 1)]
    assert "src2/b" in workspace.ccsfs("status", cwd=workspace.mountpoint / "src").stdout


def test_the_text_fits_a_screen_and_the_json_is_complete(workspace):
    workspace.mount({f"many/{number}": "x" for number in range(2500)})
    workspace.python("search").run("[path.read_text() for path in Path('many').iterdir()]")
    assert len(text(workspace).splitlines()) <= 24
    assert "Grants (10 of 2,500)" in text(workspace)
    assert len({one["path"] for one in status(workspace)["grants"]}) == 2500


def test_odd_names_are_exact_in_json_and_harmless_in_text(workspace):
    name = os.fsdecode(b"a\xff \x1b[2J\n?&+%41")
    workspace.mount({name: "x"})
    workspace.shell("alice").run("cat a*")
    assert grants(workspace, name) == [(name, "alice", "SHARED", 1)]
    assert r"a\xff \x1b[2J\n?&+%41" in text(workspace)


def test_a_piped_watch_prints_each_change_and_ends_with_its_reader(workspace):
    workspace.mount({"plan.md": "first\n"})
    with watch(workspace, "--json") as watcher:
        assert json.loads(watcher.stdout.readline())["grants"] == []
        workspace.shell("alice").run("cat plan.md")
        assert json.loads(watcher.stdout.readline())["grants"][0]["agent"] == "alice"
        watcher.stdout.close()
        assert watcher.wait() == 141


def test_a_watch_does_not_keep_the_mount_busy(workspace):
    workspace.mount()
    with watch(workspace) as watcher:
        watcher.stdout.readline()
        assert workspace.ccsfs("unmount", workspace.mountpoint).returncode == 0
        assert watcher.wait() == 1


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_a_watch_in_a_terminal_redraws_and_gives_the_screen_back(workspace, ending):
    workspace.mount({"plan.md": "first\n"})
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))

    def read_until(wanted):
        seen = b""
        while wanted not in seen:
            seen += os.read(ours, 4096)

    with watch(workspace, stdout=theirs) as watcher:
        read_until(b"No grants")
        workspace.shell("alice").run("cat plan.md")
        read_until(b"plan.md  alice  SHARED")
        watcher.send_signal(ending)
        read_until(b"\x1b[?1049l")
    os.close(ours), os.close(theirs)
    assert watcher.returncode == 128 + ending


@pytest.mark.parametrize("command", [["status"], ["why"], ["reacquire", "plan.md"]])
def test_outside_a_mount_and_on_a_dead_one(workspace, command):
    workspace.mount({"plan.md": "first\n"})
    outside = workspace.ccsfs(*command, cwd=workspace.outside)
    assert outside.returncode == 1 and "is not in a ccsfs mount" in outside.stderr
    shell = workspace.shell()
    shell.run("true")
    workspace.kill()
    assert f"has died; run `ccsfs mount {workspace.folder} {workspace.mountpoint}`" in shell.fails(
        f"ccsfs {' '.join(command)}"
    )
