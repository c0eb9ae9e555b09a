"""Runs the program that `run`, `gate` and `txn` are given, as a shell would."""

import _signal  # type: ignore[import-not-found]  # `signal` takes a millisecond to import.
import argparse
import contextlib
import errno
import os
from collections.abc import Iterator

from ccsfs.base import TYPE_CHECKING
from ccsfs.base.errors import EXIT_FAILED, EXIT_MISUSE, UserError
from ccsfs.base.text import describe_error, say

if TYPE_CHECKING:
    from typing import NoReturn


EXIT_SIGNALLED = 128  # Plus the signal's number.
_EXIT_CANNOT_RUN = 126
_EXIT_NOT_FOUND = 127

Environment = dict[bytes, bytes]


def add_command(parser: argparse.ArgumentParser, *, runs_in_view: bool = False) -> None:
    if runs_in_view:
        parser.add_argument("--no-namespace", action="store_true", help="do not bind the view over the workspace")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="CMD", help="the command and its arguments")


def command_in(words: list[str], example: str) -> list[str]:
    """The words without a leading `--`."""
    if command := words[1:] if words[:1] == ["--"] else words:
        return command
    raise UserError(f"there is no command to run; give one, as in `{example}`.", EXIT_MISUSE)


def shell_exit_code(code: int) -> int:
    """From that of `os.waitstatus_to_exitcode`, which is negative after a signal."""
    return code if code >= 0 else EXIT_SIGNALLED - code


@contextlib.contextmanager
def forked_child() -> Iterator[None]:
    """Surrounds what a child does up to its exec. If that is not reached, the child says why and exits."""
    code = EXIT_FAILED
    try:
        yield
    except UserError as problem:
        say(str(problem))
        code = problem.exit_code
    except OSError as problem:
        say(f"{describe_error(problem)}; the command was not run.")
    finally:
        os._exit(code)


def variables_in(environ: bytes) -> Environment:
    variables: Environment = {}
    for entry in environ.split(b"\0"):
        variable, is_set, value = entry.partition(b"=")
        if variable and is_set:
            variables.setdefault(variable, value)
    return variables


def inherited_environment() -> Environment:
    try:
        # In the C locale, Python adds LC_CTYPE to its own environment. The kernel still has the original.
        with open("/proc/self/environ", "rb") as file:
            return variables_in(file.read())
    except OSError:
        return dict(os.environb)


def execute(command: list[str], environment: Environment) -> "NoReturn":
    # Python ignores these two as it starts, and an ignored signal stays ignored across exec.
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(number, _signal.SIG_DFL)
    program = command[0]
    folders = [""] if "/" in program else os.get_exec_path()
    failure = None
    for path in (os.path.join(folder, program) for folder in folders if program):
        try:
            _execute_file(path, command, environment)
        except OSError as problem:
            if problem.errno not in (errno.ENOENT, errno.ENOTDIR) and ("/" in program or os.path.isfile(path)):
                failure = failure or problem
    if failure:
        raise UserError(f"cannot run {program}: {failure.strerror}; check that it is a program.", _EXIT_CANNOT_RUN)
    remedy = "only options go before the `--`" if command[1:2] == ["--"] else "check its spelling and your PATH"
    raise UserError(f"{program}: command not found; {remedy}.", _EXIT_NOT_FOUND)


def _execute_file(path: str, command: list[str], environment: Environment) -> "NoReturn":
    try:
        os.execve(path, command, environment)
    except OSError as problem:
        if problem.errno != errno.ENOEXEC:
            raise
        with open(path, "rb") as file:
            if b"\0" in file.readline(256):
                raise
    # Like a shell, take text without a #! line for a shell script.
    os.execve("/bin/sh", ["sh", "--", path, *command[1:]], environment)
