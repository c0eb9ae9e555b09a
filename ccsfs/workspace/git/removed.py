"""What a repository had committed when its removal began.

`rm -rf` takes names in the order of the folder, so `.git` may go before the files that it holds.
"""

import time
from collections.abc import Hashable

from msgspec import Struct, field

from ccsfs.base.retry import answer
from ccsfs.workspace.git import blobs
from ccsfs.workspace.git.cache import CompactSet
from ccsfs.workspace.git.disk import Disk

KEPT_SECONDS = 60.0
"""How long it is remembered after its last use."""


class Removed(Struct, eq=False):
    _disk: Disk
    _committed: CompactSet
    _hash_name: str
    _index: bytes
    remover: Hashable
    used_at: float = field(default_factory=time.monotonic)

    def has_expired(self) -> bool:
        return time.monotonic() - self.used_at > KEPT_SECONDS

    def holds(self, path: bytes, data: bytes | None) -> bool:
        """Like `History.holds`, for an absolute path."""
        found = self._has_blob_of(data) or answer(
            (self, path, self._disk.stamp(path), data), lambda: self._search(path, data)
        )
        if found:
            self.used_at = time.monotonic()
        return found

    def _has_blob_of(self, data: bytes | None) -> bool:
        return data is not None and blobs.blob_id(self._hash_name, data) in self._committed

    async def _search(self, path: bytes, data: bytes | None) -> bool:
        disk = self._disk
        return (
            (await blobs.in_index(disk, self._index, self._hash_name, path, data) or b"") in self._committed
            or (data is None and self._has_blob_of(disk.read(path) or None))
            or self._has_blob_of(await blobs.lfs_pointer(disk, path, data))
        )
