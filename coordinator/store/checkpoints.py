"""Named checkpoints as the store has them: a summary under each name, and a list of members that pins its content."""

from typing import Final

import msgspec

from coordinator.store.interface import Batch, Store

KIND: Final = "checkpoint"
MEMBERS: Final = "checkpoint of "  # A kind for each, so that one list can be read without the others.


class Summary(msgspec.Struct):
    time: float
    agent: str
    files: int
    size: int


class Member(msgspec.Struct, array_like=True):
    """A folder, a symlink or a file. The root comes first, with the empty path, and each folder before its own."""

    path: bytes
    mode: int
    size: int
    mtime_ns: int
    digest: bytes = b""  # Empty for a folder, and for a file whose content could not be kept.
    version: int | None = None


decode_members = msgspec.msgpack.Decoder(list[Member]).decode


def summaries(store: Store) -> list[tuple[bytes, Summary]]:
    return [(name, msgspec.msgpack.decode(record, type=Summary)) for name, record in store.records(KIND)]


def load(store: Store, name: bytes) -> list[Member] | None:
    found = store.records(MEMBERS + name.hex())
    return decode_members(found[0][1]) if found else None


def save(store: Store, name: bytes, summary: Summary, members: list[Member]) -> None:
    encode = msgspec.msgpack.encode
    store.write(Batch(records=[(KIND, name, encode(summary)), (MEMBERS + name.hex(), b"", encode(members))]))


def drop(store: Store, name: bytes) -> None:
    store.write(Batch(records=[(KIND, name, None), (MEMBERS + name.hex(), b"", None)]))
