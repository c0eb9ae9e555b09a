"""What a commit or a grant touches, and which two cannot pass each other.

A later commit collides with an earlier one that it has not seen if

    what it writes        meets what the other writes, or lies under
    what it lies under    meets what the other writes
    what it has read      meets what the other writes, or lies under

A commit that makes or removes a name also lies under its folder's listing.
`ccsfs.exchange` in schema/postgres.sql applies the same three lines.
"""

from collections.abc import Iterable, Iterator, Set
from typing import NamedTuple, Self

import xxhash


def key(name: bytes) -> int:
    """Fits a bigint. Two names with one key only collide needlessly."""
    return xxhash.xxh3_64_intdigest(name) >> 1


def record_name(kind: str, name: bytes) -> bytes:
    """Records lie in a folder for each kind, which no real path can reach."""
    return b"\0%s/%s" % (kind.encode(), name.hex().encode())


def listing_name(folder: bytes) -> bytes:
    """Stands for the names in a folder, which has no slash."""
    return b"\0listing " + folder.hex().encode()


def _folders_above(path: bytes) -> Iterator[bytes]:
    end = len(path) - 1
    while (end := path.rfind(b"/", 0, end)) > 0:
        yield path[:end]
    if not path.startswith(b"\0"):
        yield b""


class Footprint(NamedTuple):
    writes: Set[int] = frozenset()
    under: Set[int] = frozenset()
    reads: Set[int] = frozenset()

    @classmethod
    def of(cls, written: Iterable[bytes], read: Iterable[bytes] = (), renamed_in: Iterable[bytes] = ()) -> Self:
        """A folder is named without its slash where that concerns all in it, and with it for its mode alone."""
        written, read = list(written), list(read)
        under = {folder for path in (*written, *read) for folder in _folders_above(path)}
        under.update(path[:-1] for path in (*written, *read) if path.endswith(b"/"))
        under.update(map(listing_name, renamed_in))
        return cls(frozenset(map(key, written)), frozenset(map(key, under)), frozenset(map(key, read)))

    def collides_after(self, earlier: "Footprint") -> bool:
        return not (
            self.writes.isdisjoint(earlier.writes)
            and self.writes.isdisjoint(earlier.under)
            and self.under.isdisjoint(earlier.writes)
            and self.reads.isdisjoint(earlier.writes)
            and self.reads.isdisjoint(earlier.under)
        )

    def excludes(self, other: "Footprint") -> bool:
        """Of two grants."""
        return self.collides_after(other) or other.collides_after(self)


def joined(footprints: Iterable[Footprint]) -> Footprint:
    return Footprint(*(frozenset[int]().union(*parts) for parts in zip(*footprints, strict=True)))
