"""Reads HEAD and the stashes from a stack of reftables."""

import contextlib
import io
import re
import zlib
from collections.abc import Callable, Iterator
from typing import Final

# No shared prefix, the name's length with the kind of value, and the name. A link has a version and a length next.
_HEAD = re.compile(rb"\0!HEAD|\0#HEAD[\x80-\xff]*[\0-\x7f]([\x80-\xff]?)([\0-\x7f])")
_STASH_LOG = b"refs/stash\0"
_FOOTER_BYTES = 44  # After its copy of the header.

LIST: Final = b"/reftable/tables.list"


def head_in(listing: bytes, read_table: Callable[[bytes], bytes]) -> bytes:
    """Like the content of a HEAD file, but empty if it is detached. `listing` is that of `tables.list`."""
    for table in map(read_table, reversed(listing.split())):
        if found := _HEAD.search(table):
            if found[2] is None:
                break
            length = (((ord(found[1]) & 0x7F) + 1) << 7 if found[1] else 0) + ord(found[2])
            return b"ref: " + table[found.end() : found.end() + length]
    return b""


def stashes_in(listing: bytes, read_table: Callable[[bytes], bytes]) -> set[bytes]:
    """Their commits, in hexadecimal. A later table overrides an earlier one. A damaged one counts as far as it goes."""
    entries: dict[bytes, bytes] = {}
    for table in map(read_table, listing.split()):
        with contextlib.suppress(IndexError, OverflowError, zlib.error):
            entries.update(entry for entry in _reflog_entries(table) if entry[0].startswith(_STASH_LOG))
    return {commit.hex().encode() for commit in entries.values() if any(commit)}


def _reflog_entries(table: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each one's key, and its new commit, which is empty if the entry is deleted."""
    header_bytes = 24 if table[4] == 1 else 28
    id_bytes = 32 if table[24:header_bytes] == b"s256" else 20
    blocks = table[int.from_bytes(table[-20:-12]) or header_bytes : -header_bytes - _FOOTER_BYTES]
    while blocks.startswith(b"g"):
        inflater = zlib.decompressobj()
        block, blocks = inflater.decompress(blocks[4:]), inflater.unused_data
        records, key = io.BytesIO(block), b""
        end = len(block) - 2 - 3 * int.from_bytes(block[-2:])  # The offsets of its restarts come last.
        while records.tell() < end:
            shared, length_and_kind = _varint(records), _varint(records)
            key, commit = key[:shared] + records.read(length_and_kind >> 3), b""
            if length_and_kind & 7:
                commit = records.read(2 * id_bytes)[id_bytes:]
                records.read(_varint(records))  # The name.
                records.read(_varint(records))  # The address.
                _varint(records)  # The time.
                records.read(2)  # Its zone.
                records.read(_varint(records))  # The message.
            yield key, commit


def _varint(stream: io.BytesIO) -> int:
    value = -1
    while True:
        byte = stream.read(1)[0]
        value = (value + 1) << 7 | byte & 0x7F
        if byte < 0x80:
            return value
