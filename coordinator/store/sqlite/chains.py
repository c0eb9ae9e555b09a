"""How content is stored: a chain of links, from the content itself back to one that stands alone."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

import zstandard

_LEVEL = 3
_LEAST_WINDOW_LOG = 10
_BYTES_PER_HASH_LOG = 4
_LINK = "SELECT digest, form, base, appends, data FROM contents WHERE digest = ?"


class Form(IntEnum):
    RAW = 0  # As a commit left it: all the bytes, or with a base, what was appended to that.
    ZSTD = 1  # The same as one zstd frame.
    DELTA = 2  # A zstd frame whose dictionary is the base's content.


class Link(NamedTuple):
    digest: bytes
    form: int
    base: bytes | None
    appends: int  # For a packed tail: how many appends in a row it ends.
    data: bytes


def links(db: sqlite3.Connection, digest: bytes, pending: Mapping[bytes, Link] | None = None) -> Iterator[Link]:
    """The chain as far as it is there. `pending` holds links that are about to be stored."""
    passed = set()
    wanted: bytes | None = digest
    while wanted is not None and wanted not in passed:
        passed.add(wanted)
        rows = [pending[wanted]] if pending and wanted in pending else db.execute(_LINK, (wanted,)).fetchall()
        if not rows:
            return
        link = Link(*rows[0])
        yield link
        wanted = link.base


def unpack(chain: Sequence[Link]) -> bytes | None:
    """The content of a chain's first link, or None if the chain is broken."""
    return joined(chain) if chain and chain[-1].base is None else None


def joined(chain: Sequence[Link]) -> bytes | None:
    """The bytes that these links hold together, or None if one is damaged."""
    pieces: list[bytes] = []
    plain = None
    try:
        for link in reversed(chain):
            if link.form == Form.RAW:
                pieces.append(link.data)
            elif link.form == Form.ZSTD:
                plain = plain or zstandard.ZstdDecompressor()
                pieces.append(plain.decompress(link.data))
            else:
                pieces = [zstandard.ZstdDecompressor(_dictionary(b"".join(pieces))).decompress(link.data)]
    except (zstandard.ZstdError, MemoryError):  # A damaged frame may claim any size.
        return None
    return b"".join(pieces)


def read(db: sqlite3.Connection, digest: bytes) -> bytes | None:
    return unpack(list(links(db, digest)))


class Compressor:
    """For one thread."""

    def __init__(self) -> None:
        self._plain = zstandard.ZstdCompressor(_LEVEL)

    def alone(self, digest: bytes, data: bytes) -> Link:
        return Link(digest, Form.ZSTD, None, 0, self._plain.compress(data))

    def tail(self, digest: bytes, data: bytes, base: bytes, appends: int) -> Link:
        return Link(digest, Form.ZSTD, base, appends, self._plain.compress(data))

    def delta(self, digest: bytes, data: bytes, base: bytes, base_data: bytes) -> Link:
        # The level's own window and tables would lose sight of the start of a large base.
        window_log = max(_LEAST_WINDOW_LOG, (len(data) + len(base_data)).bit_length())
        hash_log = max(min(window_log, 16), window_log - _BYTES_PER_HASH_LOG)
        parameters = zstandard.ZstdCompressionParameters.from_level(_LEVEL, window_log=window_log, hash_log=hash_log)
        compressor = zstandard.ZstdCompressor(dict_data=_dictionary(base_data), compression_params=parameters)
        return Link(digest, Form.DELTA, base, 0, compressor.compress(data))


def _dictionary(data: bytes) -> zstandard.ZstdCompressionDict:
    return zstandard.ZstdCompressionDict(data, zstandard.DICT_TYPE_RAWCONTENT)
