"""The guard is on, or commands and hooks say that it is off."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import CCSFS, PYTHON, freeze, wait_until
from users import enter_namespace

from ccsfs.base import health

pytestmark = pytest.mark.time_limit(180)


def hook(shell):
    """What the model is told after a tool call."""
    patient = "import ccsfs.agents.remounting as r; r._PATIENCE_SECONDS = 60; import ccsfs.__main__"
    output = shell.run(f"""echo '{{"hook_event_name": "PostToolUse"}}' | {PYTHON} -c '{patient}' hook claude-code""")
    return output and json.loads(output)["hookSpecificOutput"]["additionalContext"]


def listed(workspace):
    rows = json.loads(workspace.ccsfs("mounts", "--json").stdout)["mounts"]
    ours = [row for row in rows if Path(row["folder"]).is_relative_to(workspace.root)]
    return [(Path(row["folder"]).name, row["state"], row["options"]) for row in ours]


def lose_mount(workspace, path):
    """As a reboot does."""
    subprocess.run(["fusermount3", "-u", path], check=True)
    wait_until(lambda: not workspace.daemon_pids(), 30)


def test_a_folder_is_remembered_until_unmount_and_a_hook_mounts_it_again(workspace):
    shell = workspace.shell(cwd=workspace.folder)
    shell.run("ccsfs mount . --observe")
    for said in shell.run("ccsfs log"), shell.run("ccsfs run -- true"), shell.fails("ccsfs doctor"), hook(shell):
        assert "stands underneath the mount" in said and 'cd "$PWD"' in said
    shell.run('cd "$PWD"')
    assert hook(shell) == shell.run("ccsfs run -- true") == ""
    assert "busy" in shell.fails("ccsfs unmount .")
    shell.run("cd /")
    lose_mount(workspace, workspace.folder)
    assert listed(workspace) == [("folder", "not mounted", ["--observe"])]

    shell.run(f"cd {workspace.folder}")
    for said in shell.fails("ccsfs status"), shell.run("ccsfs run -- true"):
        assert f"nothing in it is guarded; run `ccsfs mount --observe {workspace.folder}`" in said
    shell.run("exec 7> open.db")
    assert "did not mount it" in (said := hook(shell)) and "open.db open for writing" in said
    shell.run("exec 7>&-")
    assert hook(shell) == said and not workspace.mounts()
    [attempt] = workspace.root.glob("state/ccsfs/remembered/*.attempt")
    os.utime(attempt, (0, 0))
    assert "was not mounted" in hook(shell)
    assert "Observing" in shell.run('cd "$PWD"; ccsfs status')
    shell.run(f"cd /; ccsfs unmount {workspace.folder}; cd {workspace.folder}")
    assert listed(workspace) == [] and hook(shell) == ""


def test_the_history_works_while_unmounted_and_follows_a_move(workspace):
    workspace.put({"plan.md": "one\n"})
    shell = workspace.shell("alice", cwd=workspace.root)
    shell.run("ccsfs mount folder; cat folder/plan.md; echo two > folder/plan.md")
    while_mounted = shell.run("ccsfs log folder")
    lose_mount(workspace, workspace.folder)
    shell.run("mv folder moved")
    assert listed(workspace) == [("folder", "missing", [])]
    assert "moved is not mounted" in shell.fails("cd moved; ccsfs status")
    assert shell.run("ccsfs log 2>/dev/null") == while_mounted
    assert "+two" in shell.run("ccsfs diff plan.md")
    assert "alice" in shell.run("ccsfs report --json")
    shell.run("ccsfs restore plan.md; cd ..")
    assert workspace.on_disk("plan.md") == "one\n" and not workspace.mounts()

    shell.run("mv moved aside; mkdir moved")
    assert "another folder has taken its place" in shell.fails("ccsfs mount --remembered")
    shell.run("rmdir moved; mv aside moved; ccsfs mount --remembered")
    assert listed(workspace) == [("moved", "mounted", [])]
    assert "(restore)" in shell.run("ccsfs log moved") and "hold over" in shell.run("ccsfs replay --check moved")


def test_a_stopped_daemon_and_a_deleted_state_are_noticed(workspace):
    with workspace.patched_daemon("from ccsfs.daemon import keeper; keeper.HANG_SECONDS = 3600"):
        shell = workspace.mount({"plan.md": "one\n"}).shell()
    pid = json.loads(shell.run("ccsfs status --json"))["daemon"]["pid"]
    assert "plain folder" in workspace.ccsfs("status", cwd=workspace.folder).stderr
    assert health.trouble_of(workspace.mounts()[0]) is None
    forking = [
        subprocess.Popen(
            ["sh", "-c", f'echo >&2; read -r _; exec "$0" {words} -- true', CCSFS],
            cwd=workspace.mountpoint,
            env=workspace.environment,
            stdin=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for words in ("txn", "gate plan.md")
    ]
    for waiting in forking:
        waiting.stderr.readline()  # A shell looks at its folder as it starts.
    freeze(pid)
    command = [CCSFS, "why", workspace.mountpoint / "never-looked-up"]
    with subprocess.Popen(command, env=workspace.environment, stderr=subprocess.PIPE, text=True) as waiting:
        status = workspace.ccsfs("status", workspace.mountpoint)
        assert status.returncode == 1 and f"kill -CONT {pid}" in status.stderr
        assert "is stopped" in waiting.stderr.readline()
        waiting.send_signal(signal.SIGINT)
        assert waiting.wait() == 130
    for waiting in forking:  # Only now: behind another's lookup in the same folder, not even SIGKILL ends a process.
        print(file=waiting.stdin, flush=True)
        assert "is stopped" in waiting.stderr.readline()
    assert "is stopped" in workspace.ccsfs("unmount", workspace.mountpoint).stderr
    assert listed(workspace) == [("folder", "stopped", [])]
    os.kill(pid, signal.SIGCONT)
    for waiting in forking:
        waiting.communicate()
    assert forking[0].returncode == 0

    shutil.rmtree(workspace.state_folder)
    assert "was deleted" in shell.fails("ccsfs status") and "was deleted" in hook(shell)
    assert listed(workspace) == [("folder", "state lost", [])]
    workspace.stop()
    assert listed(workspace) == []


def test_a_sandboxs_hook_mounts_nothing_and_a_dead_mount_is_replaced(workspace):
    shell = workspace.shell(cwd=workspace.root)
    shell.run("ccsfs mount folder")
    for pid in workspace.daemon_pids():
        freeze(pid)
    for pid in workspace.daemon_pids():
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    wait_until(lambda: listed(workspace) == [("folder", "dead", [])], 30)
    assert "Mounted" in shell.run("ccsfs mount --remembered")
    assert listed(workspace) == [("folder", "mounted", [])]
    lose_mount(workspace, workspace.folder)
    enter_namespace(shell, "" if os.getuid() == 0 else "--user --map-root-user")
    shell.run("cd folder")
    assert "the hook runs in a sandbox" in hook(shell)
