"""Sizes beyond the daemon's descriptors and caches, in small."""

import subprocess
import sys
from pathlib import Path

import pytest
from checkout import CHECKOUT


@pytest.mark.time_limit(300)
def test_a_mount_bears_more_files_than_it_has_descriptors(workspace):
    sizes = "--files 2000 --entries 1500 --mebibytes 20 --agents 200 --processes 1200"
    strain = [sys.executable, CHECKOUT / "scripts/strain", *sizes.split(), "--in", workspace.outside]
    done = subprocess.run(strain, env=workspace.environment, capture_output=True, text=True)
    assert (done.returncode, "ERROR" in done.stderr) == (0, False), done.stdout + done.stderr
    assert "| 1,200 short processes, second half |" in done.stdout


def test_an_append_does_not_read_the_file_again(workspace):
    workspace.mount({"log": "a line that is there already\n" * 100_000})
    shell = workspace.shell()
    shell.run("echo first >> log")

    def read_bytes():
        return int(Path(f"/proc/{workspace.daemon.pid}/io").read_text().split()[1])

    before = read_bytes()
    shell.run("for n in $(seq 200); do echo $n >> log; done")
    assert read_bytes() - before < 20 * 2_900_000
    assert shell.run("ccsfs show log@100 | tail -n 2") == "97\n98\n"
