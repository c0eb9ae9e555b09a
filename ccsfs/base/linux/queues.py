"""Pipes and other queues of the kernel."""

import fcntl
import sys
import termios


def unread_bytes(fd: int) -> int:
    """How much waits in a pipe or an inotify queue."""
    return int.from_bytes(fcntl.ioctl(fd, termios.FIONREAD, bytes(4)), sys.byteorder)
