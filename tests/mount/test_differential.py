"""Random operations give the same results, errnos and trees on a mount as in a plain folder."""

import shlex

import pytest
from checkout import SUPPORT
from harness import PYTHON

PROGRAM = SUPPORT / "differential.py"


def compare(workspace, seed, operations, foreign_share):
    """With foreign edits the guard would rightly refuse, so that run is forced. Without, a refusal is a difference."""
    arguments = PROGRAM, workspace.mountpoint, workspace.folder, workspace.outside, seed, operations, foreign_share
    force = "ccsfs run --force -- " if foreign_share else ""
    return workspace.shell().attempt(f"{force}{PYTHON} {shlex.join(map(str, arguments))}")


@pytest.mark.parametrize(("seed", "operations", "foreign_share"), [(1, 2000, 0), (2, 2000, 0.02), (201, 4700, 0.005)])
def test_a_mount_behaves_as_a_plain_folder(workspace, seed, operations, foreign_share):
    code, output = compare(workspace.mount(), seed, operations, foreign_share)
    assert code == 0, output
    assert output.startswith(f"{operations} operations")
