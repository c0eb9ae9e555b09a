"""Reads git's index: whether it was only refreshed, and which blob it has for an unchanged file."""

import os
import struct

_HEAD = struct.Struct("!4sII")
_EXTENSION = struct.Struct("!4sI")
_TIME = struct.Struct("!II")
_CTIME_INODE_SIZE = struct.Struct("!I16xI12xI")
_STATUS_BYTES = 40
_MODE = slice(24, 28)
_EXTENDED = 0x40
_LOW_BITS = 0xFFFFFFFF
_HASH_BYTES = 20, 32


def has_same_entries(old: bytes, new: bytes) -> bool:
    """False also where that cannot be told. The index does not say which hash it uses, so both are tried."""
    readings = [(found, size) for size in _HASH_BYTES if (found := _entries(old, size)) is not None]
    return bool(readings) and all(found == _entries(new, size) for found, size in readings)


def blob_with_status(index: bytes, status: os.stat_result, hash_bytes: int) -> bytes | None:
    """That of the entry with these times, this inode and this size. Every version stores them alike.

    A save reaches the disk at `close`, just after git has taken its status. So the ctime may be a second off.
    """
    seconds, nanoseconds = divmod(status.st_mtime_ns, 10**9)
    mtime, found = _TIME.pack(seconds & _LOW_BITS, nanoseconds), _HEAD.size
    while 0 < (found := index.find(mtime, found + 1)) < len(index) - _STATUS_BYTES:
        start = found - _TIME.size
        ctime, inode, size = _CTIME_INODE_SIZE.unpack_from(index, start)
        is_same = (inode, size) == (status.st_ino & _LOW_BITS, status.st_size & _LOW_BITS)
        if is_same and abs(int(status.st_ctime) - ctime) <= 1:
            return index[start + _STATUS_BYTES : start + _STATUS_BYTES + hash_bytes].hex().encode()
    return None


def _entries(index: bytes, hash_bytes: int) -> list[bytes] | None:
    """Each one's mode, hash, flags and name. In version 4 a name is given by its difference from the one before."""
    try:
        magic, version, count = _HEAD.unpack_from(index)
        entries, start = [], _HEAD.size
        for _ in range(count):
            flags = start + _STATUS_BYTES + hash_bytes
            name = flags + (4 if index[flags] & _EXTENDED else 2)
            while version == 4 and index[name] & 0x80:
                name += 1
            end = index.index(b"\0", name + (version == 4))
            entries.append(index[start : start + _STATUS_BYTES][_MODE] + index[start + _STATUS_BYTES : end])
            start = end + 1 if version == 4 else start + (end - start + 8) // 8 * 8
        while start < len(index) - hash_bytes:
            signature, size = _EXTENSION.unpack_from(index, start)
            if signature == b"link":  # The entries are changes to another file's.
                return None
            start += _EXTENSION.size + size
    except (struct.error, IndexError, ValueError):
        return None
    return entries if magic == b"DIRC" and version in (2, 3, 4) and start == len(index) - hash_bytes else None
