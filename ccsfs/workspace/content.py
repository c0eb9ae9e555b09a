"""What a file or a folder holds, as the coordinator knows it."""

import os
import stat
from collections.abc import Iterator
from typing import Final

from ccsfs.workspace.backing import read_range, shared
from ccsfs.workspace.classes import is_product
from coordinator.rules.model import FOLDER, KEPT_BYTES, Content
from coordinator.state.contents import digest_of
from coordinator.text.decoding import is_binary

HEAD_BYTES: Final = 8000


def content_of(data: bytes, mode: int) -> Content:
    return Content(digest_of(data), len(data), shared(mode), data, None, is_binary(data), is_product(data))


def folder_content(mode: int) -> Content:
    return Content(FOLDER, 0, stat.S_IFDIR | stat.S_IMODE(mode))


def read_content(fd: int | None, status: os.stat_result) -> Content:
    """What an open file holds. One that is too big, or that may not be read, is known by its stamp."""
    head = b""
    if fd is not None:
        if status.st_size <= KEPT_BYTES:
            return content_of(read_range(fd, 0, status.st_size), status.st_mode)
        head = os.pread(fd, HEAD_BYTES, 0)
    return Content(stamp_digest(status), status.st_size, status.st_mode, None, None, is_binary(head), is_product(head))


def stamp_digest(status: os.stat_result) -> bytes:
    return digest_of(f"\0{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}".encode())


def folders_above(path: bytes) -> Iterator[bytes]:
    """Each with its slash, the nearest first, without the root."""
    end = len(path) - 1
    while (end := path.rfind(b"/", 0, end)) > 0:
        yield path[: end + 1]
