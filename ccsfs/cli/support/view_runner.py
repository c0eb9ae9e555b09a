"""Runs a transaction's command in its view, and keeps the lease meanwhile."""

import contextlib
import os
import select
import signal
from collections.abc import Iterator

from ccsfs.base.errors import UserError
from ccsfs.base.linux import mounts, namespaces, syscalls
from ccsfs.base.text import say
from ccsfs.cli.support import programs
from ccsfs.client.connection import Client, NoAnswer
from ccsfs.protocol.encoding import Report, as_bytes

_LONGEST_HEARTBEAT_SECONDS = 5.0
_PASSED_ON = signal.SIGTERM, signal.SIGHUP
_FROM_TERMINAL = signal.SIGINT, signal.SIGQUIT  # The command gets these by itself.


class ViewRunner:
    def __init__(self, daemon: Client, folder: str, binds: bool, live_folder: str | None = None) -> None:
        """`live_folder` is the path of one that the view does not cover."""
        self._daemon = daemon
        self._root = daemon.whole_root()
        self._folder = os.fsdecode(as_bytes(folder))
        self._binds = binds
        self._live_folder = live_folder
        self.was_stopped = False
        self.variables: programs.Environment = {}  # For the command, beside those that this process was given.

    def run(self, command: list[str], begun: Report, input_fd: int | None) -> int:
        """Returns the command's exit code. One that was told to stop has not succeeded, whatever it says."""
        view = os.path.join(self._root, begun["root"])
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it were ignored, the command's exit code would be lost.
        while (pid := self._start(command, view, input_fd)) is None:
            self._binds = False
        pidfd = syscalls.open_pidfd(pid)
        with self._passing_signals(pidfd) as received:
            poll = select.poll()
            poll.register(pidfd, select.POLLIN)
            while not poll.poll(1000 * min(begun["ttl"] / 3, _LONGEST_HEARTBEAT_SECONDS)):
                if not received and not self._heartbeat(begun["session"]):
                    os.kill(os.getpid(), signal.SIGTERM)
            code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        os.close(pidfd)
        self.was_stopped = bool(received) or code < 0
        return programs.shell_exit_code(-received[0] if received else code)

    def _heartbeat(self, session: str) -> bool:
        try:
            self._daemon.post("/session/heartbeat", session=session)
        except NoAnswer:
            pass  # The next one finds out.
        except UserError as problem:
            say(f"the command is stopped: {problem}")
            return False
        return True

    @contextlib.contextmanager
    def _passing_signals(self, pidfd: int) -> Iterator[list[int]]:
        received: list[int] = []

        def pass_on(number: int, _: object) -> None:
            received.append(number)
            with contextlib.suppress(ProcessLookupError):
                syscalls.send_signal(pidfd, number)

        before = {number: signal.getsignal(number) for number in (*_PASSED_ON, *_FROM_TERMINAL)}
        for number, handler in before.items():
            if handler is not signal.SIG_IGN or number == signal.SIGTERM:
                signal.signal(number, pass_on if number in _PASSED_ON else signal.SIG_IGN)
        try:
            yield received
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def _start(self, command: list[str], view: str, input_fd: int | None) -> int | None:
        """None if the machine allows no namespace. A process cannot leave one that it has half made."""
        answer, failure = os.pipe()
        if pid := os.fork():
            os.close(failure)
            with open(answer, "rb") as pipe:
                if not pipe.read():
                    return pid
            os.waitpid(pid, 0)
            return None
        with programs.forked_child():
            try:
                top = self._bind(view) if self._binds else view
            except OSError:
                os.write(failure, b"!")
            else:
                self._exec(command, os.path.normpath(os.path.join(top, self._folder)), input_fd)
        return None

    def _bind(self, view: str) -> str:
        """Over each place where the workspace, or a folder of it, is mounted."""
        namespaces.enter_own()
        table = mounts.read_table()
        main = mounts.mount_of(self._root, table)
        assert main
        others = [one for one in table if one.device == main.device and one is not main]
        source = f"/proc/self/fd/{os.open(view, os.O_PATH)}"
        live = self._live_folder and f"/proc/self/fd/{os.open(self._live_folder, os.O_PATH)}"
        namespaces.bind(source, self._root)
        if live and self._live_folder:
            namespaces.bind(live, self._live_folder)
        for mount in others:
            if mounts.mount_of(mount.mountpoint, table) is mount and not mounts.within(mount.mountpoint, self._root):
                with contextlib.suppress(OSError):  # Then the daemon refuses the command there.
                    namespaces.bind(source + mount.root, mount.mountpoint)
        return self._root

    def _exec(self, command: list[str], folder: str, input_fd: int | None) -> None:
        syscalls.signal_at_parents_end(signal.SIGTERM)
        if input_fd is not None:
            os.dup2(input_fd, 0)
        os.chdir(folder)
        programs.execute(command, programs.inherited_environment() | self.variables | {b"PWD": os.fsencode(folder)})
