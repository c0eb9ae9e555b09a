"""One statement on libpq's own non-blocking calls, for the two that every commit needs.

A thread and psycopg's adapters would cost several times what these statements do. A query waits for nothing itself: it
yields whether it wants to write, and goes on when the connection's socket is ready.
"""

import select
import struct
from collections.abc import Generator, Sequence
from typing import Any, TypeAlias, TypeVar

import psycopg
from psycopg.pq import ExecStatus

T = TypeVar("T")
Query: TypeAlias = Generator[bool, None, T]

_BYTEA = 17
_LENGTH = struct.Struct(">i")
_ARRAY = struct.Struct(">5i")  # Dimensions, whether there are nulls, the elements' type, their count, the first index.


def row(db: psycopg.Connection[Any], sql: bytes, parameters: Sequence[bytes | None]) -> Query[list[bytes]]:
    """Parameters and columns are in PostgreSQL's binary form. A null column is empty."""
    wire, results = db.pgconn, []
    wire.send_query_params(sql, parameters, None, [1] * len(parameters), 1)
    while wire.flush():
        yield True
        wire.consume_input()
    while True:
        while wire.is_busy():
            yield False
            wire.consume_input()
        if (result := wire.get_result()) is None:
            break
        results.append(result)
    for result in results:  # The commit can fail after the row has come.
        if result.status != ExecStatus.TUPLES_OK:
            raise psycopg.errors.error_from_result(result)
    return [results[0].get_value(0, column) or b"" for column in range(results[0].nfields)]


def run_blocking(db: psycopg.Connection[Any], query: Query[T]) -> T:
    """For a thread."""
    with db.lock:
        try:
            while True:
                wants_to_write, poll = next(query), select.poll()
                poll.register(db.pgconn.socket, select.POLLIN | select.POLLOUT * wants_to_write)
                poll.poll()
        except StopIteration as end:
            result: T = end.value
            return result


def array(elements: Sequence[bytes | None]) -> bytes | None:
    """A `bytea[]`, or null for none."""
    parts = [_ARRAY.pack(1, None in elements, _BYTEA, len(elements), 1)]
    for one in elements:
        parts += (_LENGTH.pack(-1),) if one is None else (_LENGTH.pack(len(one)), one)
    return b"".join(parts) if elements else None


def elements(packed: bytes) -> list[bytes]:
    """Of a `bytea[]`. A null is empty."""
    found, at = [], _ARRAY.size
    while at < len(packed):
        start = at + _LENGTH.size
        at = start + max(0, _LENGTH.unpack_from(packed, at)[0])
        found.append(packed[start:at])
    return found
