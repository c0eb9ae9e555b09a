"""The notifier process: makes the calls that wait for the mount, which the daemon must not wait in itself.

It runs as a script on the standard library alone, and ends when the keeper and the daemon have closed its sockets.
"""

import contextlib
import ctypes
import errno
import marshal
import os
import select
import signal
import socket
import stat
import struct
import sys
import threading
from typing import NoReturn

PROOF = b"user.ccsfs.notifier"
"""An attribute of the root that the daemon shows to its own notifier process alone."""

_MESSAGE_BYTES = 1 << 18
_REQUEST_BYTES = 1 << 21
_AT_FDCWD = -100
_UTIME_NOW, _UTIME_OMIT = (1 << 30) - 1, (1 << 30) - 2
_NOW_MODIFIED = struct.pack("4l", 0, _UTIME_OMIT, 0, _UTIME_NOW)

_utimensat = ctypes.CDLL(None).utimensat


def send_notices(device: int, notices: list[bytes]) -> None:
    for notice in notices:
        with contextlib.suppress(OSError):  # The kernel has forgotten it already, or the mount is ending.
            os.write(device, notice)


def _deliver(line: socket.socket, device: int, under_way: set[int]) -> None:
    with line, line.makefile("rb") as incoming:
        with contextlib.suppress(EOFError, OSError):
            send_notices(device, marshal.loads(incoming.read()))
        under_way.discard(device)
        os.close(device)


def _serve_notices(daemon: socket.socket) -> NoReturn:
    """Each batch has a thread, since one may wait for a request that waits for the next."""
    under_way: set[int] = set()
    try:
        while fds := socket.recv_fds(daemon, 1, 2)[1]:
            under_way.add(fds[1])
            threading.Thread(target=_deliver, args=(socket.socket(fileno=fds[0]), fds[1], under_way)).start()
    finally:
        _fail_requests(under_way)
        os._exit(0)


def _fail_requests(devices: set[int]) -> None:
    """The daemon is gone, but a notice keeps its connection alive while it waits for a lock that a request holds."""
    while devices:
        for device in devices.copy():
            with contextlib.suppress(OSError):
                os.set_blocking(device, False)
                if select.select([device], [], [], 0.01)[0]:
                    request = os.read(device, _REQUEST_BYTES)
                    os.write(device, struct.pack("Ii", 16, -errno.ENOTCONN) + request[8:16])


def _raise_events(mountpoint: bytes, secret: bytes, path: bytes, file_format: int, steps: list[str]) -> None:
    """Anywhere but on the daemon's own mount these calls would be real, so each descriptor is checked first."""
    with contextlib.ExitStack() as opened:

        def enter(name: bytes, folder: int | None) -> int:
            fd = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
            opened.callback(os.close, fd)
            if folder is not None and os.fstat(fd).st_dev != os.fstat(folder).st_dev:
                raise OSError(errno.EXDEV, "another filesystem is mounted here")
            return fd

        folder = enter(mountpoint, None)
        if os.getxattr(f"/proc/self/fd/{folder}", PROOF) != secret:
            return
        *above, name = path.split(b"/")
        for part in above:
            folder = enter(part, folder)
        for step in steps:
            with contextlib.suppress(OSError):
                if step == "create":
                    _create(folder, name, file_format)
                elif step == "remove":
                    _remove(folder, name, file_format)
                elif step == "look":
                    enter(name, folder)
                else:
                    _touch(f"/proc/self/fd/{enter(name, folder)}", step)


def _create(folder: int, name: bytes, file_format: int) -> None:
    if file_format == stat.S_IFDIR:
        os.mkdir(name, dir_fd=folder)
    elif file_format == stat.S_IFLNK:
        os.symlink(name, name, dir_fd=folder)
    else:
        os.mknod(name, file_format, dir_fd=folder)


def _remove(folder: int, name: bytes, file_format: int) -> None:
    with contextlib.suppress(OSError):
        _create(folder, name, file_format)  # Makes the kernel ask about a name that it remembers as missing.
    (os.rmdir if file_format == stat.S_IFDIR else os.unlink)(name, dir_fd=folder)


def _touch(path: str, step: str) -> None:
    if step == "modify":
        _utimensat(_AT_FDCWD, path.encode(), _NOW_MODIFIED, 0)  # Only a change to that time alone is IN_MODIFY.
    elif step == "close":
        os.close(os.open(path, os.O_WRONLY | os.O_NONBLOCK))
    else:
        os.utime(path)


def _main() -> None:
    """The calls that raise inotify events run on the main thread, since the daemon knows them by its id."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    notices, inotify_events = (socket.socket(fileno=int(fd)) for fd in sys.argv[1:])
    threading.Thread(target=_serve_notices, args=(notices,)).start()
    while inotify_events.send(b".") and (message := inotify_events.recv(_MESSAGE_BYTES)):
        with contextlib.suppress(OSError):  # Events are best effort.
            _raise_events(*marshal.loads(message))


if __name__ == "__main__":
    _main()
