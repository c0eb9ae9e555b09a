"""Writes a line to another process's stderr, where that can do no harm."""

import contextlib
import fcntl
import os
import select
import socket
import termios
from collections.abc import Set

from ccsfs.base.linux import captures, queues, syscalls

_LOCAL_MODES = 3


def write_line(pid: int, line: str, shells: Set[str]) -> None:
    """Only to a pipe, a socket, a terminal in line mode or a capture, and as far as the kernel lets us reach it."""
    data = line.encode()[: select.PIPE_BUF - 1] + b"\n"
    path = f"/proc/{pid}/fd/2"
    with contextlib.suppress(OSError, termios.error):
        # The link's text tells the kind. A stat could lead into the mount.
        target = os.readlink(path)
        if target.startswith("socket:"):
            with socket.socket(fileno=syscalls.borrow_descriptor(pid, 2)) as peer:
                peer.send(data, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
        elif target.startswith(("pipe:", "/dev/pts/", "/dev/tty")):
            try:
                fd = os.open(path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
            except PermissionError:  # It is another user's, as after `su`.
                fd = syscalls.borrow_descriptor(pid, 2)
            try:
                if _has_room(fd) if target.startswith("pipe:") else _takes_lines(fd):
                    os.write(fd, data)
            finally:
                os.close(fd)
        elif target.startswith("/") and target != os.devnull and (capture := captures.open_capture(pid, shells)):
            with open(capture, "wb", buffering=0) as file:
                file.write(data)


def _takes_lines(terminal_fd: int) -> bool:
    poll = select.poll()
    poll.register(terminal_fd, select.POLLOUT)
    return bool(termios.tcgetattr(terminal_fd)[_LOCAL_MODES] & termios.ICANON and poll.poll(0))


def _has_room(pipe_fd: int) -> bool:
    """A pipe that nobody reads must not fill up with our lines, or its owner would block."""
    return queues.unread_bytes(pipe_fd) < fcntl.fcntl(pipe_fd, fcntl.F_GETPIPE_SZ) // 4
