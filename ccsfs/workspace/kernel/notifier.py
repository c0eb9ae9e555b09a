"""A child process for the calls that wait for the mount.

A thread that waits for a kernel lock cannot be killed, and keeps its process's descriptors open. In the daemon, that
would keep /dev/fuse open after `kill -9`, and the request that holds the lock would wait for its answer for ever.

The notifier holds /dev/fuse only while it delivers notices, and only as a clone with a queue of its own: the requests
that the daemon had taken end with the daemon. Once the keeper is gone too, the notifier fails those that come later.
"""

import contextlib
import logging
import marshal
import os
import socket
import subprocess
import sys
from typing import Final, NamedTuple

import trio

from ccsfs.base.linux import fuse_device, notifier_child

log = logging.getLogger(__name__)

NOBODY: Final = -1


class NotifierProcess(NamedTuple):
    """One serves all daemons of a mount: a daemon would take the calls of another's notifier for real ones."""

    pid: int
    notices: int
    events: int

    @classmethod
    def start(cls) -> "NotifierProcess":
        our_notices, notices = socket.socketpair(type=socket.SOCK_SEQPACKET)
        our_events, events = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with notices, events:
            fds, nothing = [notices.fileno(), events.fileno()], subprocess.DEVNULL
            command = [sys.executable, "-I", "-S", notifier_child.__file__, *map(str, fds)]
            child = subprocess.Popen(
                command, stdin=nothing, stdout=nothing, stderr=nothing, pass_fds=fds, cwd="/", start_new_session=True
            )
        child.returncode = 0  # So it is never reaped, and no other process can get its pid.
        return cls(child.pid, our_notices.detach(), our_events.detach())

    def once_ready(self) -> "NotifierProcess":
        """Before mounting, since its interpreter may lie in the workspace."""
        return self if os.read(self.events, 1) else self._replace(pid=NOBODY)

    @classmethod
    def none(cls) -> "NotifierProcess":
        return cls(NOBODY, *(socket.socket(socket.AF_UNIX).detach() for _ in range(2)))


class Notifier:
    def __init__(self, mountpoint: str, process: NotifierProcess) -> None:
        self.secret = os.urandom(16)
        self.pid = process.pid
        self.device = -1
        self._mountpoint = os.fsencode(mountpoint)
        self._has_complained = False
        self._notices, self._events = socket.socket(fileno=process.notices), socket.socket(fileno=process.events)
        self._notices.setblocking(False)

    async def notify(self, notices: list[bytes]) -> None:
        """Returns when the kernel has acted on them."""
        device = self.device
        try:
            with self._hand_over(device) as line:
                await trio.SocketStream(line).send_all(marshal.dumps(notices))
                line.shutdown(socket.SHUT_WR)
                await line.recv(1)
        except (OSError, trio.BrokenResourceError) as problem:
            self._complain(problem)
            await trio.to_thread.run_sync(notifier_child.send_notices, device, notices)

    def _hand_over(self, device: int) -> trio.socket.SocketType:
        ours, theirs = socket.socketpair()
        with ours, theirs, open(fuse_device.clone(device), "rb", buffering=0) as clone:
            socket.send_fds(self._notices, [b"."], [theirs.fileno(), clone.fileno()])
            return trio.socket.from_stdlib_socket(ours.dup())

    async def raise_events(self, path: bytes, file_format: int, steps: list[str]) -> None:
        """One at a time."""
        with contextlib.suppress(OSError):  # The notifier has been killed, or the path is longer than a message.
            with contextlib.suppress(BlockingIOError):
                self._events.recv(1, socket.MSG_DONTWAIT)  # The answer to a daemon that has died.
            self._events.send(marshal.dumps((self._mountpoint, self.secret, path, file_format, steps)))
            await trio.lowlevel.wait_readable(self._events)
            self._events.recv(1)

    def _complain(self, problem: Exception) -> None:
        if not self._has_complained:
            self._has_complained = True
            log.warning("the notifier failed (%s), so the daemon drops the kernel's caches itself", problem)
