"""Forks the keeper into the background. The launcher waits until the mount is ready or has failed."""

import os
import signal
import socket

from ccsfs.base.errors import UserError


class KeeperFork:
    """The keeper has the caller's stderr until the mount is ready, so it reports its own failures there."""

    def __init__(self) -> None:
        _keep_standard_streams_only()
        reader, writer = os.pipe()
        self.launcher_pid, self.daemon_pid = os.getpid(), 0
        self.keeper_pid = os.fork()
        self.in_keeper = self.keeper_pid == 0
        self._pipe, unused = (writer, reader) if self.in_keeper else (reader, writer)
        os.close(unused)
        if self.in_keeper:
            os.setsid()
            null = os.open(os.devnull, os.O_RDWR)
            os.dup2(null, 0)
            os.dup2(null, 1)
            os.close(null)

    def announce(self, daemon_pid: int) -> None:
        try:
            os.write(self._pipe, b"%d" % daemon_pid)
        except BrokenPipeError:
            pass  # The launcher was killed, which is no reason to end a good mount.
        finally:
            os.close(self._pipe)

    def wait(self) -> int | None:
        """In the launcher: None once the daemon is ready, or the exit code with which it gave up."""
        try:
            if announced := os.read(self._pipe, 32):
                self.daemon_pid = int(announced)
                return None
        except KeyboardInterrupt:
            os.kill(self.keeper_pid, signal.SIGTERM)
            os.waitpid(self.keeper_pid, 0)
            raise
        exit_code = os.waitstatus_to_exitcode(os.waitpid(self.keeper_pid, 0)[1])
        if exit_code <= 0:
            cause = signal.strsignal(-exit_code) if exit_code else "told to stop"
            raise UserError(f"the daemon ended as it started ({cause}); mount with --foreground to watch it.")
        return exit_code


def _keep_standard_streams_only() -> None:
    """An inherited pipe would keep its reader waiting, and an inherited lock stay held, for as long as the mount."""
    os.closerange(3, max(map(int, os.listdir("/proc/self/fd"))) + 1)
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:  # Takes the place of a stream that the caller had closed.
        os.set_inheritable(fd, True)
    os.close(fd)


def notify_service_manager() -> None:
    """Tells systemd, if it started this process with Type=notify, that the mount is ready."""
    if address := os.environ.pop("NOTIFY_SOCKET", None):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.setblocking(False)
            if channel.connect_ex("\0" + address[1:] if address.startswith("@") else address) == 0:
                channel.send(b"READY=1")
