"""`ccsfs gate` on a real mount."""

import json
import os
import signal

import pytest
from harness import wait_until

FILES = {"plan.md": "one\n", "conf/a.toml": "a = 1\n", "conf/b.toml": "b = 1\n"}


@pytest.fixture
def gated(workspace):
    """A shell whose gate stands until the file `go` appears, and the pids of its command and of `ccsfs gate`."""
    workspace.mount(FILES)
    shell, outside = workspace.shell(), workspace.outside
    command = f"cd {outside}; echo $$ $PPID > new; mv new pids; until [ -e go ]; do sleep 0.02; done"
    shell.send(f"cat plan.md conf/a.toml; ccsfs gate plan.md conf -- sh -c '{command}'")
    wait_until((outside / "pids").exists, 20)
    return shell, *map(int, (outside / "pids").read_text().split())


def test_it_runs_only_on_current_views(workspace):
    workspace.mount(FILES)
    alice, bob = workspace.shell("alice"), workspace.shell("bob")

    def gate(paths):
        return alice.attempt(f"ccsfs gate {paths} -- sh -c 'echo ran; exit 3' -- x")

    for unread in "plan.md", "conf", "typo":
        assert gate(unread).code == 75
    alice.run("cat plan.md conf/a.toml")
    alice.run("ln -s plan.md pointer")
    assert gate("pointer conf") == (3, "ran\n")
    bob.run("cat plan.md; echo two > plan.md")
    code, output = gate("conf plan.md")
    assert (code, "plan.md changed since you read it (v1 to v2, by bob" in output) == (75, True)
    workspace.put({"conf/a.toml": "a = 2\n"})
    assert "by foreign" in gate("conf").output
    alice.run("cat plan.md")
    assert "is gated by alice" in alice.fails("ccsfs gate plan.md -- sh -c 'echo x >> plan.md'")
    assert alice.attempt("ccsfs gate plan.md -- no-such-program").code == 127
    assert alice.attempt("ccsfs gate plan.md true").code == 2
    bob.run("ccsfs claim plan.md")
    assert "claimed by bob" in gate("plan.md").output
    bob.run("ccsfs gate plan.md -- true")
    alice.run("ccsfs release --break plan.md")
    assert "no longer yours" in bob.fails("ccsfs gate plan.md -- true")


def test_it_holds_the_files_until_its_command_ends(workspace, gated):
    other = workspace.shell()
    assert "is gated by" in other.fails("cat plan.md; echo two > plan.md")
    for change in "touch conf/new", "mv conf away", "ccsfs claim conf/b.toml":
        other.fails(change)
    other.run("ccsfs gate plan.md -- true")
    (workspace.outside / "go").touch()
    assert gated[0].receive().code == 0
    other.run("echo two > plan.md")


def test_it_says_which_files_it_cannot_check(workspace):
    workspace.mount({".gitignore": "dist\n", "dist/app": "x"}, git=True)
    code, output = workspace.shell().attempt("ccsfs gate dist/app -- sh -c 'echo y > dist/app'")
    assert (code != 0, "held but not checked" in output, workspace.on_disk("dist/app")) == (True, True, "x")


@pytest.mark.parametrize("victim", ["command", "gate", "gate, politely"])
def test_it_ends_with_its_command_however_that_dies(workspace, gated, victim):
    (shell, command, gate), other = gated, workspace.shell()
    number = signal.SIGTERM if victim == "gate, politely" else signal.SIGKILL
    os.kill(command if victim == "command" else gate, number)
    assert shell.receive().code == 128 + number
    if victim == "gate":
        other.fails("echo x >> plan.md")
        os.kill(command, signal.SIGKILL)
    wait_until(lambda: not json.loads(other.run("ccsfs status --json"))["claims"], 20)
    other.run("echo x >> plan.md")


@pytest.mark.parametrize("mishap", ["foreign edit", "restarted", "has died", "broken"])
def test_it_says_so_if_it_did_not_hold(workspace, gated, mishap):
    if mishap == "foreign edit":
        workspace.put({"conf/b.toml": "b = 2\n"})
        workspace.put({"conf/b.toml": "b = 1\n"})
    elif mishap == "broken":
        workspace.shell().run("ccsfs release --break plan.md")
    else:
        workspace.kill()
    if mishap == "restarted":
        workspace.remount()
        workspace.shell().fails("echo x >> plan.md")
    (workspace.outside / "go").touch()
    code, output = gated[0].receive()
    assert (code, mishap in output) == (75, True), output
