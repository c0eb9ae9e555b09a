"""The quick tier cannot come to need a mount unnoticed."""

import subprocess

import pytest
from database import Database
from harness import CCSFS, Workspace


def test_a_workspace_a_database_and_the_mount_command_each_fail_the_test(tmp_path):
    for attempt in lambda: Workspace(tmp_path), Database, lambda: subprocess.run([CCSFS, "mount", "--help"]):
        with pytest.raises(pytest.fail.Exception, match="use no mount"):
            attempt()
