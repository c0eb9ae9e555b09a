"""Short days of `scripts/workday`, with every kind of step."""

import re
import subprocess
import sys

import pytest
from checkout import CHECKOUT

NO_FAULT = "0 lost updates, 0 half-done git commands, 0 false refusals, 0 errors"


def play(workspace, arguments):
    command = [sys.executable, CHECKOUT / "scripts/workday", "--days", "1", *arguments.split()]
    done = subprocess.run(command, env=workspace.environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.time_limit(300)
def test_a_short_day_loses_work_on_the_disk_and_none_on_ccsfs(workspace):
    day = "--project python --seed 3 --steps 40"
    assert re.search(r"(?m)^disk: 40 steps.* [1-9]\d* lost updates", play(workspace, f"--place disk {day}"))
    assert NO_FAULT in play(workspace, f"--place mount {day}")
    assert NO_FAULT in play(workspace, "--place setup --project javascript --seed 4 --steps 20")
