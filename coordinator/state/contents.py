"""Content by digest: the recently used in memory, the rest in the store."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Final

import xxhash

from coordinator.rules.model import ABSENT
from coordinator.store.interface import Store

CACHE_BYTES: Final = 24 << 20
_ENTRY_OVERHEAD_BYTES = 200


def digest_of(data: bytes | bytearray) -> bytes:
    return xxhash.xxh3_128_digest(data)


class Contents:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._cache: OrderedDict[bytes, bytes] = OrderedDict()
        self._cached_bytes = 0

    def remember(self, digest: bytes, data: bytes) -> None:
        if digest in self._cache:
            self._cache.move_to_end(digest)
            return
        self._cache[digest] = data
        self._cached_bytes += len(data) + _ENTRY_OVERHEAD_BYTES
        while self._cached_bytes > CACHE_BYTES:
            self._cached_bytes -= len(self._cache.popitem(last=False)[1]) + _ENTRY_OVERHEAD_BYTES

    def in_memory(self, digest: bytes) -> bytes | None:
        return self._cache.get(digest)

    def forget(self, digest: bytes) -> None:
        if (data := self._cache.pop(digest, None)) is not None:
            self._cached_bytes -= len(data) + _ENTRY_OVERHEAD_BYTES

    def is_kept(self, digest: bytes) -> bool:
        """Would `get` give bytes? This reads none."""
        return digest in self._cache or self._store.has_content(digest)

    def get(self, digest: bytes) -> bytes | None:
        """The very bytes, or None if they were not kept or are gone; an absent file has none."""
        return self._get(digest, self._store.content)

    def get_threadsafe(self, digest: bytes) -> bytes | None:
        """Like `get`, for any thread."""
        return self._get(digest, self._store.content_threadsafe)

    def _get(self, digest: bytes, read: Callable[[bytes], bytes | None]) -> bytes | None:
        data = self._cache.get(digest)
        if data is None and digest != ABSENT:
            data = read(digest)
            if data is not None and digest_of(data) != digest:
                return None
        return data
