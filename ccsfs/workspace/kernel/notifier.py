"""A child process for the calls that wait for the mount.

A thread that waits for a kernel lock cannot be killed, and keeps its process's descriptors open. In the daemon, that
would keep /dev/fuse open after `kill -9`, and the request that holds the lock would wait for its answer for ever.

The notifier holds /dev/fuse only while it delivers notices, and only as a clone with a queue of its own: the requests
that the daemon had taken end with the daemon, and the notifier fails those that come later.
"""

import contextlib
import fcntl
import logging
import marshal
import os
import socket
import struct
import subprocess
import sys
from typing import Final

import trio

from ccsfs.base.linux import notifier_child
from ccsfs.workspace.backing import descriptor_path

log = logging.getLogger(__name__)

NOBODY: Final = -1

_DEVICE = "/dev/fuse"
_CLONE = 0x8004E500  # FUSE_DEV_IOC_CLONE


class Notifier:
    """Start it before mounting: its interpreter may lie in the workspace."""

    def __init__(self, mountpoint: str) -> None:
        self.secret = os.urandom(16)
        self._mountpoint = os.fsencode(mountpoint)
        self._device: int | None = None
        self._has_complained = False
        self._notices, notices = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._events, inotify_events = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with notices, inotify_events:
            fds, nothing = [notices.fileno(), inotify_events.fileno()], subprocess.DEVNULL
            command = [sys.executable, "-I", "-S", notifier_child.__file__, *map(str, fds)]
            # It is never reaped, so no other process can get its pid.
            self._child = subprocess.Popen(
                command, stdin=nothing, stdout=nothing, stderr=nothing, pass_fds=fds, cwd="/", start_new_session=True
            )
        self.pid = self._child.pid if self._events.recv(1) else NOBODY
        self._notices.setblocking(False)

    async def notify(self, notices: list[bytes]) -> None:
        """Returns when the kernel has acted on them."""
        device = self._device = self._device or _find_device()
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
        with ours, theirs, open(_DEVICE, "r+b", buffering=0) as clone:
            fcntl.ioctl(clone, _CLONE, struct.pack("I", device))
            socket.send_fds(self._notices, [b"."], [theirs.fileno(), clone.fileno()])
            return trio.socket.from_stdlib_socket(ours.dup())

    async def raise_events(self, path: bytes, file_format: int, steps: list[str]) -> None:
        """One at a time."""
        with contextlib.suppress(OSError):  # The notifier has been killed, or the path is longer than a message.
            self._events.send(marshal.dumps((self._mountpoint, self.secret, path, file_format, steps)))
            await trio.lowlevel.wait_readable(self._events)
            self._events.recv(1)

    def _complain(self, problem: Exception) -> None:
        if not self._has_complained:
            self._has_complained = True
            log.warning("the notifier failed (%s), so the daemon drops the kernel's caches itself", problem)


def _find_device() -> int:
    """pyfuse3 does not tell its descriptor."""
    for fd in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            if os.readlink(descriptor_path(fd)) == _DEVICE:
                return fd
    raise OSError(f"{_DEVICE} is not open")
