"""A checkpoint as the source of a view."""

import os
from collections.abc import Collection

from ccsfs.features.transactions.source import Lost, SnapshotEntry
from coordinator.state.contents import Contents
from coordinator.store.checkpoints import Member


class Shelved:
    def __init__(self, members: list[Member], contents: Contents) -> None:
        self._contents = contents
        self._folders: dict[bytes, dict[bytes, Member]] = {}
        for member in members[1:]:
            folder, _, name = member.path.rpartition(b"/")
            self._folders.setdefault(folder, {})[name] = member
        self.root = _then(None, b"", members[0])

    def child(self, folder: SnapshotEntry, name: bytes) -> SnapshotEntry | None:
        if name not in folder.children:
            member = self._folders.get(folder.path, {}).get(name)
            folder.children[name] = _then(folder, name, member) if member else None
        return folder.children[name]

    def names(self, folder: SnapshotEntry) -> Collection[bytes]:
        return self._folders.get(folder.path, {}).keys()

    def read(self, then: SnapshotEntry, offset: int, size: int) -> bytes:
        data = self._contents.get(then.digest) if then.digest else None
        if data is None or not then.digest:
            raise Lost(then.path, "its content was purged" if then.digest else "it was too big to keep, or unreadable")
        self._contents.remember(then.digest, data)
        return data[offset : offset + size]


def _then(folder: SnapshotEntry | None, name: bytes, member: Member) -> SnapshotEntry:
    fields = member.mode, 0, 0, 1, os.geteuid(), os.getegid(), member.size, 0, 0, 0
    more = {"st_mtime_ns": member.mtime_ns, "st_ctime_ns": member.mtime_ns, "st_rdev": 0}
    then = SnapshotEntry(folder, name, os.stat_result(fields, more))
    then.digest = member.digest
    return then
