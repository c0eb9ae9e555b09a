"""Finds the blob that git would make of a file, without running its filter.

The daemon may lack the filter's program, and a filter that enters the mount waits for the request that has asked.
"""

import contextlib
import hashlib
import io
import os
from collections.abc import Callable
from typing import TypeVar

import trio

from ccsfs.workspace.git.disk import Disk
from ccsfs.workspace.git.index import blob_with_status
from ccsfs.workspace.git.runner import TIMEOUT_SECONDS

T = TypeVar("T")

_LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%b\nsize %d\n"


def blob_id(hash_name: str, data: bytes) -> bytes:
    digest = hashlib.new(hash_name, b"blob %d\0" % len(data))
    digest.update(data)
    return digest.hexdigest().encode()


async def read_index(disk: Disk, git_dir: bytes) -> bytes:
    return await _with_file(disk, git_dir + b"/index", io.BufferedReader.read) or b""


async def in_index(disk: Disk, index: bytes, hash_name: str, path: bytes, data: bytes | None) -> bytes | None:
    """What git made of the file at this absolute path, if that has not changed since and holds `data`."""

    def find(file: io.BufferedReader) -> bytes | None:
        status = os.fstat(file.fileno())
        blob = blob_with_status(index, status, hashlib.new(hash_name).digest_size)
        return blob if blob and (data is None or file.read(len(data) + 1) == data) else None

    return await _with_file(disk, path, find)


async def lfs_pointer(disk: Disk, path: bytes, data: bytes | None) -> bytes | None:
    """What Git LFS commits in place of `data`, or else of the file's content."""

    def point(file: io.BufferedReader | io.BytesIO) -> bytes:
        return _LFS_POINTER % (hashlib.file_digest(file, "sha256").hexdigest().encode(), file.seek(0, os.SEEK_END))

    return await (_with_file(disk, path, point) if data is None else trio.to_thread.run_sync(point, io.BytesIO(data)))


async def _with_file(disk: Disk, path: bytes, action: Callable[[io.BufferedReader], T]) -> T | None:
    """In a thread. None if the file cannot be read in time."""

    def run(fd: int) -> T:
        try:
            with open(fd, "rb", closefd=False) as file:
                return action(file)
        finally:
            os.close(fd)

    with contextlib.suppress(OSError), trio.move_on_after(TIMEOUT_SECONDS):
        return await trio.to_thread.run_sync(run, disk.open(path, os.O_RDONLY | os.O_NONBLOCK), abandon_on_cancel=True)
    return None
