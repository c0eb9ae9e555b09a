"""The trials need real agents, so only their isolation is tested here, with a stand-in."""

import json
import os
import subprocess
import sys
from pathlib import Path

from checkout import CHECKOUT
from harness import CCSFS

STAND_IN = """#!{python}
import json, os, socket
with open({record!r}, "a") as record:
    print(json.dumps([dict(os.environ), [name for _, name in socket.if_nameindex()]]), file=record)
"""


def test_an_agent_gets_only_loopback_and_nothing_of_the_callers_environment(tmp_path):
    record, agent = tmp_path / "record", tmp_path / "gemini"
    agent.write_text(STAND_IN.format(python=sys.executable, record=str(record)))
    agent.chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{Path(CCSFS).parent}:/usr/sbin:{os.environ['PATH']}", "TMPDIR": str(tmp_path)}
    environment |= dict.fromkeys(["HOME", "GEMINI_API_KEY", "OTHER"], "/the-callers")
    script = CHECKOUT / "scripts/try-agents"
    command = [sys.executable, script, "--agent", "gemini", "--trial", "stale-save", "--place", "disk"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 1 and "FAILED: alice has ended" in done.stdout, done.stderr
    runs = [json.loads(line) for line in record.read_text().splitlines()]
    assert [interfaces for _, interfaces in runs] == [["lo"], ["lo"]]
    assert "the-callers" not in str(runs) and runs[-1][0]["GEMINI_API_KEY"] == "not-a-key"
