"""inotify, for folders that are given by descriptor."""

import os
import struct
from collections.abc import Iterator

from ccsfs.base.linux.queues import unread_bytes
from ccsfs.base.linux.syscalls import checked, libc

MODIFY = 0x2
ATTRIB = 0x4
CLOSE_WRITE = 0x8
MOVED_FROM = 0x40
MOVED_TO = 0x80
CREATE = 0x100
DELETE = 0x200
OVERFLOW = 0x4000
IGNORED = 0x8000
EXCLUDE_UNLINKED = 0x4000000
IS_FOLDER = 0x40000000

_HEADER = struct.Struct("iIII")


class Inotify:
    def __init__(self) -> None:
        self.fd = checked(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))

    def add(self, folder_fd: int, mask: int) -> int:
        return checked(libc.inotify_add_watch(self.fd, b"/proc/self/fd/%d" % folder_fd, mask))

    def remove(self, watch: int) -> None:
        libc.inotify_rm_watch(self.fd, watch)  # It fails only if the folder has taken the watch with it.

    def events(self) -> Iterator[tuple[int, int, bytes]]:
        """All that is queued now, as (watch, mask, name)."""
        waiting = unread_bytes(self.fd)
        data = os.read(self.fd, waiting) if waiting else b""
        at = 0
        while at < len(data):
            watch, mask, _, length = _HEADER.unpack_from(data, at)
            at += _HEADER.size + length
            yield watch, mask, data[at - length : at].rstrip(b"\0")
