"""Where the line goes when stderr is a regular file: to an agent's capture of the command, and into no other file."""

import subprocess
import sys

import pytest

LINE = "ccsfs: f holds uncommitted work"
REMOVE = "import os\ntry: os.unlink('f')\nexcept OSError: os._exit(3)"


@pytest.fixture
def agent(workspace):
    """Runs a command as Claude Code does, and returns what it has collected."""
    workspace.mount({"ccsfs.toml": '[[files]]\nmatch = "*.json"\nschema = "schema"\n', "schema": "{}"})
    workspace.shell("theirs").run("echo theirs > f")

    def run(command, capture=workspace.outside / "capture", mode="a", streams=("stdout", "stderr")):
        command = ["bash", "-c", f"{command}; true"] if isinstance(command, str) else command
        environment = workspace.environment | {"DATA": str(workspace.outside / "data")}
        with open(capture, mode) as file:
            given = {"stdout": subprocess.DEVNULL} | dict.fromkeys(streams, file)
            subprocess.run(command, cwd=workspace.mountpoint, env=environment, **given)
        assert workspace.on_disk("f") == "theirs\n"
        return capture.read_text()

    return run


@pytest.mark.parametrize(
    "command",
    [
        "echo x > f",
        "echo x > f 2>&1",
        "(echo x > f)",
        "sh -c 'rm -f f; true'",
        f"{sys.executable} -c 'import os; os.system(\"rm -f f\")'",
    ],
)
def test_the_line_reaches_the_capture_in_order(agent, command):
    before, line, *_, after = agent(f"echo before; {command}; echo after").splitlines()
    assert (before, after) == ("before", "after")
    assert line.startswith(LINE)


@pytest.mark.parametrize("command", ["echo { > a.json", "echo { > a.json 2>&1", "sh -c 'echo { > a.json 2>&1; true'"])
def test_a_refusal_that_the_shell_ignores_is_told(agent, workspace, command):
    assert agent(command).startswith("ccsfs: a.json")
    assert not (workspace.disk / "a.json").exists() or workspace.on_disk("a.json") == ""


@pytest.mark.parametrize(
    "command",
    [
        "rm -f f > $DATA 2>&1",
        "rm -f f >> $DATA 2>&1",
        "{ rm -f f; } >> $DATA 2>&1",
        "exec >> $DATA 2>&1; rm -f f",
        "exec 3>> $DATA; rm -f f >&3 2>&3",
        "printf '#!/bin/sh\\nexec 3>> $DATA; rm -f f >&3 2>&3; true' > $DATA.sh; chmod +x $DATA.sh; $DATA.sh",
        f"{sys.executable} -c \"import os; os.close(2); data = open('$DATA', 'a')\n{REMOVE}\"",
    ],
)
def test_a_file_that_the_command_chose_gets_no_line(agent, workspace, command):
    collected = agent(command)
    assert "ccsfs" not in (workspace.outside / "data").read_text()
    assert (LINE in collected) == (not command.startswith("exec >>"))


def test_a_file_that_a_program_shares_with_its_worker_gets_no_line(agent, workspace):
    opens = "import os; os.close(2); data = open(os.environ['DATA'], 'a'); os.dup(2); os.dup2(2, 1)"
    agent([sys.executable, "-c", f"{opens}\nif os.fork(): os.wait(); os._exit(0)\n{REMOVE}"])
    assert (workspace.outside / "data").read_text() == ""


def test_whoever_asks_for_silence_gets_it(agent):
    assert agent("rm -f f 2> /dev/null") == ""


@pytest.mark.parametrize("how", [{"mode": "w"}, {"mode": "a+"}, {"streams": ["stderr"]}])
def test_a_file_that_is_not_plainly_a_capture_gets_no_line(agent, how):
    assert agent([sys.executable, "-c", REMOVE], **how) == ""


@pytest.mark.parametrize("side", ["mountpoint", "disk"])
def test_a_capture_in_the_workspace_gets_no_line(agent, workspace, side):
    assert agent([sys.executable, "-c", REMOVE], capture=getattr(workspace, side) / "capture") == ""
