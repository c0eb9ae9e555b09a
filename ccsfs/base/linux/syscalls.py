"""System calls that some build of Python, or some C library, does not wrap.

What `os` and `signal` offer depends on the headers that Python was built with: conda-forge's has no pidfds, memfds or
`RWF_APPEND`. musl 1.2.3 has no `tgkill`, `renameat2` or `statx`. So these are all made by number, through `syscall`.
"""

import _ctypes  # `ctypes` takes milliseconds to import, and `ccsfs run` needs this module.
import errno
import fcntl
import functools
import os
import struct
import sys

from ccsfs.base import TYPE_CHECKING

if TYPE_CHECKING:
    from typing import Any


RENAME_NOREPLACE = 1
RENAME_EXCHANGE = 2

# Calls added since Linux 5.1 have one number on every architecture.
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN, _OPENAT2, _PIDFD_GETFD = 424, 434, 437, 438
_GENERIC = 279, 276, 291, 131, 287
NUMBERS = {
    # By the start of the machine's name: memfd_create, renameat2, statx, tgkill, pwritev2.
    "x86_64": (319, 316, 332, 234, 328),
    "i386": (356, 353, 383, 270, 379),
    "aarch64": _GENERIC,
    "riscv": _GENERIC,
    "loongarch": _GENERIC,
    "arm": (385, 382, 397, 268, 393),
    "ppc": (360, 357, 383, 250, 381),
    "powerpc": (360, 357, 383, 250, 381),
    "s390": (350, 347, 379, 241, 377),
}
# Python's own architecture, which on a 64-bit kernel need not be the kernel's.
_MACHINE: str = getattr(sys.implementation, "_multiarch", "") or os.uname().machine
_NO_SUCH_CALLS = (-1,) * len(_GENERIC)
_MEMFD_CREATE, _RENAMEAT2, _STATX, _TGKILL, _PWRITEV2 = next(
    (numbers for name, numbers in NUMBERS.items() if _MACHINE.startswith(name)), _NO_SUCH_CALLS
)

_RESOLVE_NO_SYMLINKS = 0x04
_RESOLVE_BENEATH = 0x08
_AT_EMPTY_PATH = 0x1000
_STATX_BTIME = 0x800
_STATX_BYTES = 256
_STATX_BIRTH = "=I76xqI"
_PIDFD_GET_INFO = 0xC040FF0B
_PIDFD_INFO_EXIT = 8
_PIDFD_INFO = "=Q52xi"
_PR_SET_PDEATHSIG = 1
_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS = 1033
_SEAL_SIZE_AND_CONTENT = 0x2 | 0x4 | 0x8
_RWF_APPEND = 0x10
_PUNCH_HOLE = 0x3  # FALLOC_FL_PUNCH_HOLE, which needs FALLOC_FL_KEEP_SIZE.


def _c_type(code: str) -> "Any":
    return type(code, (_ctypes._SimpleCData,), {"_type_": code})


Long, _Int64, _Pointer = _c_type("l"), _c_type("q"), _c_type("z")
_Iovec = _Pointer * 2


class _Function(_ctypes.CFuncPtr):
    _flags_ = _ctypes.FUNCFLAG_CDECL | _ctypes.FUNCFLAG_USE_ERRNO
    _restype_ = _c_type("i")


class _Libc:
    """For what every C library has."""

    _handle = _ctypes.dlopen(None)  # type: ignore[arg-type]

    def __getattr__(self, name: str) -> "Any":
        function = vars(self)[name] = _Function((name, self))  # type: ignore[arg-type]
        return function


libc = _Libc()
_syscall = libc.syscall


def checked(result: int) -> int:
    if result < 0:
        code = _ctypes.get_errno()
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
    checked(_syscall(_RENAMEAT2, source_fd, source, target_fd, target, flags))


def append(fd: int, data: bytes) -> int:
    """Writes at the file's end, however it was opened."""
    return checked(_syscall(_PWRITEV2, fd, _Iovec(data, len(data)), 1, 0, 0, _RWF_APPEND))


def punch_hole(fd: int, offset: int, length: int) -> bool:
    """Whether the filesystem could."""
    return not _fallocate()(fd, _PUNCH_HOLE, _Int64(offset), _Int64(length))


@functools.cache
def _fallocate() -> "Any":
    return getattr(libc, "fallocate64", None) or libc.fallocate  # musl's offsets always have 64 bits.


def sync_filesystem(fd: int) -> None:
    checked(libc.syncfs(fd))


def birth_time_ns(fd: int) -> int | None:
    """When the inode was made, if its filesystem knows."""
    answer = (_Int64 * (_STATX_BYTES // 8))()
    checked(_syscall(_STATX, fd, b"", _AT_EMPTY_PATH, _STATX_BTIME, answer))
    known, seconds, nanoseconds = struct.unpack_from(_STATX_BIRTH, answer)
    return seconds * 10**9 + nanoseconds if known & _STATX_BTIME else None


def memory_file(name: str, flags: int = 0) -> int:
    return checked(_syscall(_MEMFD_CREATE, name.encode(), _MFD_CLOEXEC | flags))


def sealed_memory_file(name: str, data: bytes) -> int:
    fd = memory_file(name, _MFD_ALLOW_SEALING)
    os.pwrite(fd, data, 0)
    fcntl.fcntl(fd, _F_ADD_SEALS, _SEAL_SIZE_AND_CONTENT)
    return fd


def copy_pipe(source_fd: int, target_fd: int, most_bytes: int) -> int:
    """Leaves the bytes in the source too."""
    return checked(libc.tee(source_fd, target_fd, most_bytes, 0))


def signal_at_parents_end(number: int) -> None:
    checked(libc.prctl(_PR_SET_PDEATHSIG, Long(number)))


def has_thread(pid: int, thread: int) -> bool:
    """A process's first thread has its pid."""
    return bool(_syscall(_TGKILL, pid, thread, 0) == 0 or _ctypes.get_errno() == errno.EPERM)


def open_pidfd(pid: int) -> int:
    return checked(_syscall(_PIDFD_OPEN, pid, 0))


def send_signal(pidfd: int, number: int) -> None:
    checked(_syscall(_PIDFD_SEND_SIGNAL, pidfd, number, None, 0))


def exit_status(pidfd: int) -> int | None:
    """Of a process that its parent has waited for. Linux tells since 6.15."""
    try:
        answer = fcntl.ioctl(pidfd, _PIDFD_GET_INFO, struct.pack(_PIDFD_INFO, _PIDFD_INFO_EXIT, 0))
    except OSError:
        return None
    mask, status = struct.unpack(_PIDFD_INFO, answer)
    return int(status) if mask & _PIDFD_INFO_EXIT else None


def borrow_descriptor(pid: int, fd: int) -> int:
    """Duplicates another process's descriptor, which takes the right to trace that process."""
    pidfd = open_pidfd(pid)
    try:
        return checked(_syscall(_PIDFD_GETFD, pidfd, fd, 0))
    finally:
        os.close(pidfd)
