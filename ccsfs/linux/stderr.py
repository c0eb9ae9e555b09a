"""Writes a line to another process's stderr, where that can do no harm."""

import contextlib
import fcntl
import os
import select
import socket
import struct
import termios

from ccsfs.linux import syscalls

_LOCAL_MODES = 3


def write_line(pid: int, line: str) -> None:
    """Only to a pipe, a socket or a terminal in line mode, and only as far as the kernel lets us reach it."""
    data = line.encode()[: select.PIPE_BUF - 1] + b"\n"
    path = f"/proc/{pid}/fd/2"
    with contextlib.suppress(OSError, termios.error), contextlib.ExitStack() as stack:
        # The link's text tells the kind. A stat could lead into the mount.
        target = os.readlink(path)
        if target.startswith("socket:"):
            pidfd = os.pidfd_open(pid)
            stack.callback(os.close, pidfd)
            with socket.socket(fileno=syscalls.borrow_descriptor(pidfd, 2)) as peer:
                peer.send(data, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
        elif target.startswith(("pipe:", "/dev/pts/", "/dev/tty")):
            fd = os.open(path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
            stack.callback(os.close, fd)
            if _has_room(fd) if target.startswith("pipe:") else termios.tcgetattr(fd)[_LOCAL_MODES] & termios.ICANON:
                os.write(fd, data)


def _has_room(pipe_fd: int) -> bool:
    """A pipe that nobody reads must not fill up with our lines, or its owner would block."""
    (waiting,) = struct.unpack("i", fcntl.ioctl(pipe_fd, termios.FIONREAD, bytes(4)))
    return bool(waiting < fcntl.fcntl(pipe_fd, fcntl.F_GETPIPE_SZ) // 4)
