"""Reads HEAD from a stack of reftables."""

import re
from collections.abc import Callable

# No shared prefix, the name's length with the kind of value, and the name. A link has a version and a length next.
_HEAD = re.compile(rb"\0!HEAD|\0#HEAD[\x80-\xff]*[\0-\x7f]([\x80-\xff]?)([\0-\x7f])")


def head_in(listing: bytes, read_table: Callable[[bytes], bytes]) -> bytes:
    """Like the content of a HEAD file, but empty if it is detached. `listing` is that of `tables.list`."""
    for table in map(read_table, reversed(listing.split())):
        if found := _HEAD.search(table):
            if found[2] is None:
                break
            length = (((ord(found[1]) & 0x7F) + 1) << 7 if found[1] else 0) + ord(found[2])
            return b"ref: " + table[found.end() : found.end() + length]
    return b""
