"""The contents that a batch replaces and writes. Memory holds few of them; the rest go to the store ahead of it."""

from typing import Final

from ccsfs.engine.refusals import Refused
from coordinator.rules.model import KEPT_BYTES, Content, Reason
from coordinator.state.secrets import Secrets
from coordinator.store.interface import Batch, Blob, Store

_IN_MEMORY_BYTES: Final = 256 << 10
_BYTES_PER_WRITE: Final = 4 << 20


class BatchContents:
    def __init__(self, store: Store, secrets: Secrets, rehearsal: bool) -> None:
        self._store = store
        self._secrets = secrets
        self._rehearsal = rehearsal
        self._in_memory: set[bytes] = set()
        self._in_memory_bytes = 0
        self._blobs: list[Blob] = []
        self._blob_bytes = 0
        self.stored: dict[bytes, bytes] = {}
        """A path for each digest that the commit expects in the store."""

    def store(self, path: bytes, digest: bytes, data: bytes | None) -> None:
        if data is None or digest in self.stored:
            return
        self.stored[digest] = path
        if not self._rehearsal and not self._store.has_content(digest):
            self._blobs.append(Blob(digest, None, data))
            self._blob_bytes += len(data)
            if self._blob_bytes > _BYTES_PER_WRITE:
                self.flush()

    def add_new(self, path: bytes, new: Content) -> Content:
        """Returns it as the journal gets it: with its bytes only if they are to be stored along with the commit.

        A secret's copy keeps them, since the commit knows it by those.
        """
        data = new.data if new.size <= KEPT_BYTES else None
        if data is not None and (self._in_memory_bytes + new.size <= _IN_MEMORY_BYTES or self._secrets.resembled(data)):
            self._in_memory.add(new.digest)
            self._in_memory_bytes += new.size
            return new
        self.store(path, new.digest, data)
        return new._replace(data=None)

    def __contains__(self, digest: bytes) -> bool:
        return digest in self.stored or digest in self._in_memory

    def expect(self, path: bytes, digest: bytes) -> None:
        """The commit takes this content from the store."""
        self.stored[digest] = path
        self.require(digest, Reason.GONE)

    def require(self, digest: bytes, reason: Reason) -> None:
        if not self._store.has_content(digest):
            raise Refused.of(self.stored[digest], reason)

    def flush(self) -> None:
        if self._blobs:
            self._store.write(Batch(blobs=self._blobs))
            self._blobs, self._blob_bytes = [], 0
