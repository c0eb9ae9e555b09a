"""`ccsfs run`, the options that it passes on, and the frame that all commands share."""

import os
import subprocess
import sys
from importlib.metadata import version

import pytest
from harness import CCSFS

from ccsfs.base import options
from ccsfs.base.options import RunOptions
from ccsfs.cli.support.catalog import COMMANDS

MARKER = f"/proc/self/fd/{options.MARKER_FD}"


def test_the_options_reach_the_environment_and_outlast_it(workspace):
    for show in (["cat", "/proc/self/environ"], ["env", "-i", "cat", MARKER]):
        result = workspace.ccsfs("run", "--as", "alice", "--force", "--reason", "a = b", "--", *show)
        assert options.parse(result.stdout.encode()) == RunOptions("alice", True, "a = b")
    assert workspace.ccsfs("run", "--as", "a", "readlink", MARKER).stdout == options.MARKER_LINK + "\n"


def test_a_nested_run_keeps_the_outer_name_unless_it_gives_one(workspace):
    def inner(*flags):
        result = workspace.ccsfs("run", "--as", "a", "--", "env", "-i", CCSFS, "run", *flags, "--", "cat", MARKER)
        return options.parse(result.stdout.encode())

    assert inner("--force") == RunOptions("a", True, None)
    assert inner("--as", "b") == RunOptions("b", False, None)


def test_the_command_takes_over_the_process_and_nothing_else_changes(workspace):
    shell = workspace.shell()
    first, second = shell.run("bash -c 'echo $$; exec ccsfs run -- bash -c \"echo \\$$\"'").split()
    assert first == second
    assert shell.run(f"env -i A=1 {CCSFS} run -- env") == "A=1\n"
    assert shell.run("ccsfs run -- echo -- --as --force") == "-- --as --force\n"
    assert shell.attempt("ccsfs run -- sh -c 'exit 42'").code == 42
    for traps in ("", "trap '' INT HUP;"):
        show = "grep -E 'SigIgn|SigBlk' /proc/self/status"
        assert shell.run(f"({traps} ccsfs run -- {show})") == shell.run(f"({traps} {show})")


def test_the_marker_gives_way_to_a_low_limit_and_to_a_descriptor_in_use(workspace):
    shell = workspace.shell()
    assert shell.run(f"ccsfs run --as a -- readlink {MARKER} {options.MARKER_FD}</dev/zero") == "/dev/zero\n"
    assert shell.run("ulimit -n 256; ccsfs run --as a -- printenv CCSFS_AGENT") == "a\n"


def test_a_command_that_cannot_start_ends_as_in_a_shell(workspace):
    shell = workspace.shell()
    shell.run(r"echo 'echo ran $1' | tee script >text; printf '\0\0' >binary; chmod +x script binary")
    assert shell.run("ccsfs run ./script twice") == "ran twice\n"
    for command, code in {"no-such-program": 127, "''": 127, "./text": 126, "./binary": 126, "/tmp": 126}.items():
        outcome = shell.attempt(f"ccsfs run -- {command}")
        assert (outcome.code, outcome.output.count("\n")) == (code, 1)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["run"], "no command to run"),
        (["run", "--as", "", "true"], "is empty"),
        (["run", "--as", "a" * 65, "true"], "longer than 64"),
        (["run", "--as", "a\x1bb", "true"], "control character"),
        (["run", "--as", "foreign", "true"], "reserved"),
        (["run", "--reason", "r" * 501, "true"], "500 characters"),
        (["mount"], "see `ccsfs mount --help`"),
        (["mount", ""], "a path is empty"),
        (["unmout"], "did you mean `ccsfs unmount`?"),
        (["revert"], "did you mean `ccsfs undo` or `ccsfs restore`?"),
        (["help", "unlock"], "did you mean `ccsfs release`?"),
    ],
)
def test_misuse_is_one_line_and_exit_2(workspace, arguments, complaint):
    result = workspace.ccsfs(*arguments)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert result.stderr.startswith("ccsfs: ") and complaint in result.stderr


def test_help_and_version(workspace):
    assert workspace.ccsfs("--version").stdout == workspace.ccsfs("-V").stdout == f"ccsfs {version('ccsfs')}\n"
    overview = workspace.ccsfs("--help").stdout
    for command, (summary, *_) in COMMANDS.items():
        assert summary in overview
        assert workspace.ccsfs(command, "--help").stdout.startswith(f"usage: ccsfs {command} ")


def test_a_closed_pipe_is_quiet():
    reading, writing = os.pipe()
    os.close(reading)
    result = subprocess.run([CCSFS, "--help"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (result.returncode, result.stderr) == (141, b"")


def test_commands_start_without_the_daemons_packages():
    modules = [f"ccsfs.cli.{command}" for command in COMMANDS if command != "simulate"]
    slow = {"trio", "pyfuse3", "shtab", "argparse_manpage"}
    code = f"import sys; [*map(__import__, {modules})]; print({slow} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
