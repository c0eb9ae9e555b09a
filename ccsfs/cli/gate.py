"""Runs a command only if you have seen the present version of each file, and keeps them as they are until it ends."""

import argparse
import contextlib
import os
import shlex
import signal

from ccsfs.base import TYPE_CHECKING, options
from ccsfs.base.errors import EXIT_MISUSE, EXIT_STALE, UserError
from ccsfs.base.text import say
from ccsfs.cli.support import programs
from ccsfs.client import connection

if TYPE_CHECKING:
    from ccsfs.protocol.claims import EndGate, Gate, GateReply

_PASSED_ON = {signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s PATH [PATH ...] -- CMD [ARGUMENT ...]"
    parser.add_argument("words", nargs=argparse.REMAINDER, metavar="PATH", help="a file, or a folder of files you read")


def run(arguments: argparse.Namespace) -> int:
    words = arguments.words
    cut = words.index("--") if "--" in words else 0
    given, command = words[:cut], words[cut + 1 :]
    if not given or not command:
        raise UserError("name files and then a command, as in `ccsfs gate plan.md -- ./deploy`.", EXIT_MISUSE)
    daemon, paths = connection.locate_all(given)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD, *_PASSED_ON})
    epoch_reader, epoch_writer = os.pipe()
    if (child := os.fork()) == 0:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        _begin(daemon, paths, command, epoch_writer)
    os.close(epoch_writer)
    code = _wait(child)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    if epoch := os.read(epoch_reader, 32):
        with contextlib.suppress(OSError):
            os.chdir("/")
        try:
            request: EndGate = {"epoch": int(epoch)}
            daemon.ask("POST", "/gate/end", request)
        except UserError as problem:
            is_known = isinstance(problem, connection.Declined)
            say(str(problem) if is_known else f"the gate did not hold to the command's end: {problem}")
            code = code or EXIT_STALE
    if code == -signal.SIGINT:  # A shell's loop stops only for a command that has died of it.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    return programs.shell_exit_code(code)


def _begin(daemon: connection.Client, paths: list[str], command: list[str], epoch_writer: int) -> None:
    """The command's own process asks, so that the gate lasts while either it or this command's first process runs."""
    with programs.forked_child():
        reason = os.environ.get(options.REASON) or f"running {shlex.join(command[:1])}"
        request: Gate = {"paths": paths, "reason": reason[: options.REASON_LENGTH_MAX], "holder": "both"}
        report: GateReply = daemon.ask("POST", "/gate", request)
        os.write(epoch_writer, str(report["gate"]["epoch"]).encode())
        if unchecked := report["unchecked"]:
            say(f"held but not checked, since no views are kept of derived or untouched files: {', '.join(unchecked)}.")
        programs.execute(command, programs.inherited_environment())


def _wait(child: int) -> int:
    """Passes on the signals that a process sends. The terminal's reach the command by themselves."""
    while not (found := os.waitpid(child, os.WNOHANG))[0]:
        received = signal.sigwaitinfo({signal.SIGCHLD, *_PASSED_ON})
        if received.si_signo != signal.SIGCHLD and received.si_pid:
            os.kill(child, received.si_signo)
    return os.waitstatus_to_exitcode(found[1])
