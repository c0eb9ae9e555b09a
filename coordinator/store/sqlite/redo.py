"""The redo log: batches that SQLite has been given, but has not committed yet.

One write here costs a fraction of a transaction, and survives the process just as well. Records are numbered on and on,
and the file is reused from its start after each transaction, so what is left of earlier ones never fits the count.
"""

import os
import struct
from collections.abc import Iterator
from typing import Final

import msgspec
import xxhash

from coordinator.store.interface import Batch

CAPACITY_BYTES: Final = 512 << 10

_HEADER = struct.Struct("<QQI")  # The record's number, its checksum and its length.
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(tuple[int, Batch]).decode


class RedoLog:
    def __init__(self, path: str, committed: int) -> None:
        """`committed` is the number of the last record that the database holds."""
        self._fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_CLOEXEC, 0o600)
        self._committed = self.last = committed
        self._end = 0
        for number, end, _ in self._records(CAPACITY_BYTES):
            self.last, self._end = number, end

    def __bool__(self) -> bool:
        return self.last != self._committed

    def __iter__(self) -> Iterator[tuple[int, Batch]]:
        """Each batch with its sequence."""
        return (_decode(payload) for *_, payload in self._records(self._end))

    def _records(self, size: int) -> Iterator[tuple[int, int, bytes]]:
        data, at, expected = os.pread(self._fd, size, 0), 0, self._committed + 1
        while at + _HEADER.size <= len(data):
            number, checksum, length = _HEADER.unpack_from(data, at)
            at += _HEADER.size + length
            payload = data[at - length : at]
            if number != expected or checksum != xxhash.xxh3_64_intdigest(payload, number):
                return
            yield number, at, payload
            expected += 1

    def append(self, sequence: int, batch: Batch) -> bool:
        """Returns False if there is no room for it, here or on the disk."""
        if sum(len(blob.data) for blob in batch.blobs) > CAPACITY_BYTES - self._end:
            return False
        number, payload = self.last + 1, _encode((sequence, batch))
        record = _HEADER.pack(number, xxhash.xxh3_64_intdigest(payload, number), len(payload)) + payload
        try:
            if self._end + len(record) > CAPACITY_BYTES or os.pwrite(self._fd, record, self._end) < len(record):
                return False
        except OSError:
            return False
        self.last, self._end = number, self._end + len(record)
        return True

    def restart(self) -> None:
        """The database holds every record."""
        self._committed, self._end = self.last, 0

    def wipe(self) -> None:
        """Gives back the space of records that the database holds, and the content in them."""
        os.ftruncate(self._fd, self._end)

    def close(self) -> None:
        os.close(self._fd)
