"""System calls that the standard library does not wrap."""

import ctypes
import errno
import fcntl
import functools
import os
import signal
import struct
import sys
import termios

RENAME_NOREPLACE = 1
RENAME_EXCHANGE = 2

# Calls added since Linux 5.1 have one number on every architecture.
_OPENAT2 = 437
_PIDFD_GETFD = 438
_RESOLVE_NO_SYMLINKS = 0x04
_RESOLVE_BENEATH = 0x08
_AT_EMPTY_PATH = 0x1000
_STATX_BTIME = 0x800
_STATX_BYTES = 256
_STATX_BIRTH = struct.Struct("=I76xqI")
_PIDFD_GET_INFO = 0xC040FF0B
_PIDFD_INFO_EXIT = 8
_PIDFD_INFO = struct.Struct("=Q52xi")

_PR_SET_PDEATHSIG = 1

libc = ctypes.CDLL(None, use_errno=True)
_syscall = libc.syscall


def checked(result: int) -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


@functools.lru_cache(maxsize=256)
def _open_how(flags: int, mode: int) -> bytes:
    return struct.pack("QQQ", flags | os.O_CLOEXEC, mode, _RESOLVE_BENEATH | _RESOLVE_NO_SYMLINKS)


def open_beneath(folder_fd: int, path: bytes, flags: int, mode: int = 0) -> int:
    """Opens `path` without following any symlink and without leaving the folder."""
    fd: int = _syscall(_OPENAT2, folder_fd, path, _open_how(flags, mode), 24)
    return fd if fd >= 0 else checked(fd)


def rename(source_fd: int, source: bytes, target_fd: int, target: bytes, flags: int) -> None:
    checked(libc.renameat2(source_fd, source, target_fd, target, flags))


def sync_filesystem(fd: int) -> None:
    checked(libc.syncfs(fd))


def birth_time_ns(fd: int) -> int | None:
    """When the inode was made, if its filesystem knows."""
    answer = ctypes.create_string_buffer(_STATX_BYTES)
    checked(libc.statx(fd, b"", _AT_EMPTY_PATH, _STATX_BTIME, answer))
    known, seconds, nanoseconds = _STATX_BIRTH.unpack_from(answer)
    return seconds * 10**9 + nanoseconds if known & _STATX_BTIME else None


def die_with_parent() -> None:
    checked(libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL)))


def has_thread(pid: int, thread: int) -> bool:
    """A process's first thread has its pid."""
    return bool(libc.tgkill(pid, thread, 0) == 0 or ctypes.get_errno() == errno.EPERM)


def exit_status(pidfd: int) -> int | None:
    """Of a process that its parent has waited for. Linux tells since 6.15."""
    try:
        mask, status = _PIDFD_INFO.unpack(fcntl.ioctl(pidfd, _PIDFD_GET_INFO, _PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0)))
    except OSError:
        return None
    return int(status) if mask & _PIDFD_INFO_EXIT else None


def borrow_descriptor(pidfd: int, fd: int) -> int:
    """Duplicates another process's descriptor, which takes the right to trace that process."""
    return checked(_syscall(_PIDFD_GETFD, pidfd, fd, 0))


def unread_bytes(fd: int) -> int:
    """How much waits in a pipe or an inotify queue."""
    return int.from_bytes(fcntl.ioctl(fd, termios.FIONREAD, bytes(4)), sys.byteorder)
