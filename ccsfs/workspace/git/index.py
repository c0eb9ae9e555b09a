"""Tells an index that git has only refreshed from one in which something was staged."""

import struct

_HEAD = struct.Struct("!4sII")
_EXTENSION = struct.Struct("!4sI")
_STATUS_BYTES = 40
_MODE = slice(24, 28)
_EXTENDED = 0x40
_HASH_BYTES = 20, 32


def has_same_entries(old: bytes, new: bytes) -> bool:
    """False also where that cannot be told. The index does not say which hash it uses, so both are tried."""
    readings = [(found, size) for size in _HASH_BYTES if (found := _entries(old, size)) is not None]
    return bool(readings) and all(found == _entries(new, size) for found, size in readings)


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
