import json

import pytest
from harness import wait_until

from coordinator.rules.model import KEPT_BYTES

PLAN = "".join(f"step {number}\n" for number in range(1, 41))
THEIRS = PLAN.replace("step 20\n", "bob's step\n")
CHANGE = "-step 20\n+bob's step\n"
RUN = "subprocess.run('ccsfs reacquire plan.md; true', shell=True, capture_output=True, text=True).stdout"


def stale_shell(workspace, old=PLAN, new=THEIRS, name="alice"):
    shell = workspace.mount({"plan.md": old}).shell(name)
    shell.run("cat plan.md > /dev/null")
    workspace.put({"plan.md": new})
    return shell


def shown(shell, path="plan.md"):
    [file] = json.loads(shell.run(f"ccsfs reacquire --json {path}"))["files"]
    return file


@pytest.mark.parametrize("name", ["alice", None])
def test_it_prints_the_diff_and_the_next_save_passes(workspace, name):
    shell = stale_shell(workspace, name=name)
    shell.fails("echo mine > plan.md")
    output = shell.run("ccsfs reacquire plan.md")
    assert output.startswith("plan.md: v1 to v2, by foreign, ")
    assert "--- a/plan.md\tv1\n+++ b/plan.md\tv2\n@@ -17,7 +17,7 @@\n" in output and CHANGE in output
    assert shell.run("ccsfs reacquire plan.md") == "plan.md: unchanged since you read it (v2).\n"
    shell.run("echo mine > plan.md")


@pytest.mark.parametrize("reads_again", [False, True])
def test_the_program_that_ran_it_may_save_even_an_old_buffer(workspace, reads_again):
    editor = workspace.mount({"plan.md": PLAN}).python()
    editor.read("plan.md")
    workspace.put({"plan.md": THEIRS})
    if reads_again:
        editor.read("plan.md")
        assert editor.replace("plan.md", PLAN + "mine\n") == "EAGAIN"
    assert CHANGE in editor.run(RUN)
    assert editor.write("plan.md", PLAN + "mine\n") is None


@pytest.mark.parametrize(
    ("new", "kind", "text"),
    [
        ("short", "file", "short"),
        ("", "file", ""),
        (b"\0\1", "binary", None),
        (b"x" * (KEPT_BYTES + 1), "too big", None),
    ],
    ids=["shorter", "empty", "binary", "big"],
)
def test_where_there_is_no_diff(workspace, new, kind, text):
    shell = stale_shell(workspace, new=new)
    file = shown(shell)
    assert (file["kind"], file["text"]) == (kind, text)
    shell.run("echo mine > plan.md")


def test_a_deleted_file_may_be_created_again(workspace):
    editor = workspace.mount({"plan.md": PLAN}).python("alice")
    editor.read("plan.md")
    workspace.shell("bob").run("rm plan.md")
    assert editor.run(RUN).startswith("plan.md: deleted by bob, ")
    assert editor.write("plan.md", "mine\n") is None


def test_unguarded_files(workspace):
    shell = workspace.mount({"node_modules/x.js": "x", "x.o": "x"}).shell()
    assert "not guarded (its class is untouched)" in shell.run("ccsfs reacquire node_modules/x.js")
    assert "not guarded (its class is derived)" in shell.run("ccsfs reacquire x.o")


def test_a_piped_diff_has_the_very_bytes(workspace):
    old = PLAN.encode().replace(b"\n", b"\r\n")
    shell = stale_shell(workspace, old, old.replace(b"step 20", b"\xff\x1b"))
    shell.run(f"ccsfs reacquire plan.md > {workspace.outside}/out")
    assert b"-step 20\r\n+\xff\x1b\r\n" in (workspace.outside / "out").read_bytes()


def test_what_could_not_be_printed_stays_stale(workspace):
    shell = stale_shell(workspace)
    assert "No space left" in shell.fails("ccsfs reacquire plan.md > /dev/full")
    shell.fails("echo mine > plan.md")


def test_a_version_written_while_it_prints_stays_unseen(workspace):
    program = workspace.mount({"plan.md": PLAN}).python("alice")
    program.read("plan.md")
    workspace.put({"plan.md": "more than a pipe holds\n" * 100_000})
    program.run("child = subprocess.Popen(['ccsfs', 'reacquire', 'plan.md'], stdout=-1); child.stdout.readline()")
    workspace.put({"plan.md": THEIRS})
    assert program.run("child.stdout.read(); child.wait()") == 75
    assert program.write("plan.md", "mine\n") == "EAGAIN"


def test_a_rewrite_in_progress_is_shown_as_a_reader_would_see_it(workspace):
    alice, bob = workspace.mount({"plan.md": PLAN}).shell("alice"), workspace.python("bob")
    bob.run("out = open('plan.md', 'w'); out.write('so far'); out.flush()")
    assert shown(alice)["text"] == "so far"
    bob.run("out.write(', and more'); out.close()")
    wait_until(lambda: workspace.on_disk("plan.md") == "so far, and more")
    alice.fails("echo mine > plan.md")


def test_a_bad_path_does_not_stop_the_others(workspace):
    shell = stale_shell(workspace)
    code, output = shell.attempt("ccsfs reacquire nothing.md . plan.md")
    assert code == 1
    assert CHANGE in output and "nothing.md does not exist" in output and ". is not a regular file" in output
    shell.run("echo mine > plan.md")


def test_a_symlink_stands_for_its_target(workspace):
    shell = stale_shell(workspace)
    shell.run("mkdir sub; cd sub; ln -s ../plan.md link")
    assert shown(shell, "link")["path"] == "plan.md"
    shell.run("echo mine > link")
