"""Reads where a jj workspace keeps its commits, and which of them is its working copy.

That commit is a snapshot which every jj command rewrites. Its parent is to jj what HEAD is to git.
"""

import os
from collections.abc import Iterator

from ccsfs.workspace.git.disk import Disk

CHECKOUT = b"/.jj/working_copy/checkout"
"""Jj replaces this file after it has changed the work tree."""

# The numbers of fields in jj's protocol buffers.
_OPERATION, _WORKSPACE, _VIEW, _WORKING_COPIES, _KEY, _VALUE = 2, 3, 1, 8, 1, 2


def git_folder(disk: Disk, top: bytes) -> bytes | None:
    store = _repository(disk, top) + b"/store"
    target = disk.read(store + b"/git_target")
    return disk.follow(store, target) if target else None


def working_copy(disk: Disk, top: bytes, checkout: bytes | None = None) -> bytes:
    """Its id, or nothing. `checkout` is the path of a file that is about to become `CHECKOUT`."""
    state = dict(_fields(disk.read(checkout or top + CHECKOUT)))
    if _OPERATION not in state:
        return b""
    store = _repository(disk, top) + b"/op_store"
    operation = dict(_fields(disk.read(store + b"/operations/" + state[_OPERATION].hex().encode())))
    view = _fields(disk.read(store + b"/views/" + operation.get(_VIEW, b"").hex().encode()))
    entries = (dict(_fields(entry)) for number, entry in view if number == _WORKING_COPIES)
    commits = {entry.get(_KEY): entry.get(_VALUE, b"") for entry in entries}
    return commits.get(state.get(_WORKSPACE, b"default"), b"").hex().encode()


def _repository(disk: Disk, top: bytes) -> bytes:
    """In a further workspace, a file of that name points to it."""
    path = os.path.join(top + b"/", b".jj/repo")
    pointer = disk.read(path)
    return disk.follow(top + b"/.jj", pointer) if pointer else path


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """The strings and inner messages of a protocol buffer, up to anything that is neither those nor a number."""
    at = 0
    while at < len(message):
        key, at = _number(message, at)
        length, at = _number(message, at)
        if key & 7 == 2:
            yield key >> 3, message[at : at + length]
            at += length
        elif key & 7:
            return


def _number(message: bytes, at: int) -> tuple[int, int]:
    value = 0
    for place, byte in enumerate(message[at : at + 10]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, at + place + 1
    return 0, len(message)
