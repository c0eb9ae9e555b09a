"""A host is remembered with its database, and only a command mounts it again."""

import json
import subprocess

from harness import wait_until


def test_a_host_comes_back_by_command_and_not_by_a_hook(cluster):
    a = cluster.host()
    a.put({"plan.md": "one\n"})
    shell = a.shell(cwd=a.root)
    assert a.ccsfs("mount", *a.flags, a.folder).returncode == 0
    subprocess.run(["fusermount3", "-u", a.folder], check=True)
    wait_until(lambda: not a.daemon_pids(), 30)
    said = shell.run("""(cd folder; ccsfs hook claude-code <<< '{"hook_event_name": "PostToolUse"}')""")
    assert "joining the other hosts may change its files" in said and not a.mounts()
    assert "shares its history with other hosts" in shell.fails("ccsfs log folder")
    shell.run("ccsfs mount --remembered")
    assert json.loads(shell.run("ccsfs status --json folder"))["shared"]["connected"]
    shell.run("ccsfs unmount folder")
