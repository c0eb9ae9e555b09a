"""`log`, `show` and `diff`."""

import os
import pty
import shutil
import sqlite3
import subprocess

import pytest
from harness import CCSFS
from trees import ask, numbered, snapshot, story

from ccsfs.base import state_paths


def test_log_tells_who_made_each_version_and_how(workspace):
    workspace.mount({"notes": "one\n"})
    (workspace.disk / "notes").chmod(0o644)
    shell = workspace.shell("ann")
    assert story(shell, "notes") == [("notes", None, "found")]
    shell.run("{ echo two; /bin/echo parts; echo three; } > notes; chmod 600 notes; echo more >> notes")
    workspace.shell("bob").run("ccsfs run --force --reason tidying -- rm notes")
    versions = ask(shell, "log notes")["versions"]
    assert [(one["version"], one["agent"], one["action"], one["size"], one["mode"]) for one in versions] == [
        (5, "bob", "deleted", None, None),
        (4, "ann", "appended", 21, "0600"),
        (3, "ann", "mode changed", 16, "0600"),
        (2, "ann", "edited", 16, "0644"),
        (1, None, "found", 4, "0644"),
    ]
    assert (versions[0]["command"], versions[0]["reason"], versions[0]["forced"]) == ("rm notes", "tidying", True)
    assert "deleted, forced" in shell.run("ccsfs log notes")
    assert [one["version"] for one in ask(shell, "log notes --agent ann -n 2")["versions"]] == [4, 3]
    assert ask(shell, "log notes -n 2")["more"]
    between = f"--since {versions[2]['time']} --until {versions[1]['time']}"
    for scope in "notes", ".":
        assert [one["version"] for one in ask(shell, f"log {scope} {between}")["versions"]] == [4, 3]


@pytest.mark.parametrize(
    "save",
    [
        "sed -i s/one/two/ notes",
        "sed -i.bak s/one/two/ notes; rm notes.bak",
        "echo two > notes.tmp; chmod 640 notes.tmp; mv notes.tmp notes",
        "rm notes; echo two > notes",
        "mv notes notes~; echo two > notes; rm notes~",
        "rm notes; echo two > .notes.new; mv .notes.new notes",
    ],
)
def test_a_save_reads_as_one_edit(workspace, save):
    shell = workspace.mount({"notes": "one\n"}).shell("ann")
    shell.run(save)
    assert story(shell) == [("notes", "ann", "edited")]
    assert story(shell, "notes") == [("notes", None, "found"), ("notes", "ann", "edited")]


def test_renames_of_files_and_folders_are_followed(workspace):
    shell = workspace.mount({"old/a": "one\n", "other/b": "other\n"}).shell("ann")
    shell.run("echo two > old/a; mv old/a old/b; mv old new; echo three > new/b")
    actions = ["found", "edited", "moved from", "edited"]
    assert [action for *_, action in story(shell, "new/b")] == actions
    assert [shell.run(f"ccsfs show new/b@{number}") for number in (1, 2, 3, 4)] == [
        "one\n",
        "two\n",
        "two\n",
        "three\n",
    ]
    assert [path for path, *_ in story(shell, "new")] == ["new/a", "new/b", "new", "new/b"]
    assert "moved to new/b" in shell.fails("ccsfs log old/b")
    shell.run("echo changed > other/b; rm -r new; mv other new")
    assert [action for *_, action in story(shell, "new/b")] == [*actions, "found", "edited", "deleted"]


def test_an_edit_behind_the_mount_is_logged(workspace):
    shell = workspace.mount({"notes": "one\n"}).shell("ann")
    shell.run("echo two > notes")
    workspace.put({"notes": "three\n"})
    assert story(shell, "notes")[-1] == ("notes", "foreign", "edited")


def test_show_gives_the_very_bytes_or_says_why_not(workspace):
    data = bytes(range(256)) + b"\r\n"
    shell = workspace.mount({"bin": data, "icon@2": "icon\n", "icon": "plain\n", "big": b"x" * (17 << 20)}).shell("ann")
    shell.run(f"echo text > bin; rm icon@2 big; ln -s bin link; ccsfs show bin@1 > {workspace.outside}/shown")
    assert (workspace.outside / "shown").read_bytes() == data
    assert [shell.run(f"ccsfs show {name}") for name in ("bin", "link", "icon@2@1", "icon@v1")] == [
        *("text\n", "bin", "icon\n", "plain\n")
    ]
    assert "its last content is icon@2@1" in shell.fails("ccsfs show icon@2")
    assert "its latest is 2" in shell.fails("ccsfs show bin@3")
    assert "only in the trash; `ccsfs restore`" in shell.fails("ccsfs show big@1")
    assert "too big for the history: content over 16 MiB is not" in shell.fails("ccsfs purge big; ccsfs show big@1")
    assert "not kept: over 16 MiB" in shell.run("ccsfs log big")
    assert "is a folder" in shell.fails("ccsfs show .")
    assert "has no history" in shell.fails("ccsfs show nothing")
    assert shell.attempt("ccsfs show bin@0").code == 2


def test_a_terminal_obeys_nothing_in_a_version(workspace):
    workspace.mount({"notes": "\x1b[2Jone\n"})
    ours, theirs = pty.openpty()
    subprocess.run(
        [CCSFS, "show", "notes"], cwd=workspace.mountpoint, env=workspace.environment, stdout=theirs, check=True
    )
    assert os.read(ours, 100) == b"\\x1b[2Jone\r\n"
    os.close(ours)
    os.close(theirs)


def test_what_has_expired_is_never_taken_for_absent(workspace):
    shell = workspace.mount({"notes": "one\n"}).shell("ann")
    shell.run("echo two > notes")
    workspace.stop()
    db = sqlite3.connect(workspace.state_folder / state_paths.DATABASE, isolation_level=None)
    db.execute("DELETE FROM journal WHERE number = 1")
    db.close()
    workspace.remount()
    shell = workspace.shell("bob")
    assert "it has expired" in shell.fails("ccsfs show notes@1")
    assert "has expired" in shell.run("ccsfs undo --agent ann")
    assert "has expired" in shell.fails("ccsfs restore . --at 1h")
    assert workspace.on_disk("notes") == "two\n"


def test_diff_between_versions(workspace):
    shell = workspace.mount({"notes": "one\n"}).shell("ann")
    shell.run("echo two > notes; echo three > notes")
    assert shell.run("ccsfs diff notes@1 notes@2").endswith("+++ b/notes\n@@ -1 +1 @@\n-one\n+two\n")
    assert shell.run("ccsfs diff notes@1").endswith("-one\n+three\n")
    assert shell.run("ccsfs diff notes").endswith("-two\n+three\n")
    assert shell.run("ccsfs diff notes@3") == ""
    assert shell.attempt("ccsfs diff").code == shell.attempt("ccsfs diff notes@1 --agent ann").code == 2


def test_git_applies_all_that_one_agent_changed(workspace):
    names = ["gone", "moved", "run", "dir/in it", 'q"uo\te', "é", "becomes link", "swap"]
    files = {name: f"{name}\n" for name in names} | {"shared": numbered(30), "crlf": b"a\r\nb\r\n", "bin": b"\0\1"}
    workspace.mount(files | {"empty gone": "", "as.rc": "a\r\n".encode("utf-16")})
    copy = shutil.copytree(workspace.disk, workspace.outside / "copy")
    expected = shutil.copytree(workspace.disk, workspace.outside / "expected")
    first = r"""
        sed -i s/^3$/ann/ shared; rm gone 'empty gone'; mv moved 'moved on'; echo more >> 'moved on'; chmod +x run
        mv dir 'new dir'; printf 'no newline' > q*e; echo new > é; printf 'a\r\nc\r\n' > crlf; seq 99 | gzip -n > bin
        rm becomes*; ln -s run 'becomes link'; : > 'new empty'; echo x > $'\xff'; ln -s nowhere link
        printf 'b\0\r\0\n\0' >> as.rc; rm swap; mkdir swap; echo inside > swap/file
    """
    ann = workspace.shell("ann")
    ann.run(first)
    workspace.shell("bob").run("sed -i s/^15$/bob/ shared; echo bob > bobs")
    ann.run("sed -i s/^25$/ann/ shared")
    ann.run(f"ccsfs diff --agent ann > {workspace.outside}/patch")
    workspace.shell(cwd=expected).run(first + "sed -i s/^25$/ann/ shared")
    before, outside = snapshot(copy), workspace.shell(cwd=copy)
    outside.run("git apply ../patch")
    assert snapshot(copy) == snapshot(expected)
    outside.run("git apply -R --exclude='becomes link' ../patch")
    assert snapshot(copy) | {"becomes link": None} == before | {"becomes link": None}


def test_an_agents_patch_for_one_folder_from_outside_the_mount(workspace):
    workspace.mount({"a": "a\n", "d/b": "b\n", "d/c": "c\n"}).shell("ann").run("echo new | tee a > d/b; mv d/c c")
    patch = workspace.ccsfs("diff", "--agent", "ann", workspace.mountpoint / "d").stdout.splitlines()
    assert [line for line in patch if line.startswith("diff")] == ["diff --git a/d/c b/c", "diff --git a/d/b b/d/b"]
