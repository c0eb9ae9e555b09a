"""Turns a transaction's differences into the edits of one commit."""

import contextlib
import functools
import os
import secrets
import stat
import time
from typing import Final

from ccsfs.base import retry
from ccsfs.base.pacing import Pacer
from ccsfs.engine import spill_files
from ccsfs.engine.batch import Edit, Published
from ccsfs.engine.incidentals import GITS_INDEX
from ccsfs.features.guard import Guard
from ccsfs.features.transactions.differences import Difference
from ccsfs.features.transactions.overlay import CHUNK_BYTES, Item
from ccsfs.features.transactions.path_classes import PathClass
from ccsfs.features.transactions.registry import Transaction
from ccsfs.workspace.backing import descriptor_path, write_all
from ccsfs.workspace.content import content_of, folder_content, read_content
from ccsfs.workspace.foreign_edits import restamp
from coordinator.rules.agents import Agent
from coordinator.rules.model import ABSENT, KEPT_BYTES, NOTHING, Content, FileClass
from coordinator.rules.proposal import Basis
from coordinator.rules.transactions import Precondition, Use
from coordinator.state import trails
from coordinator.state.journal import Change
from coordinator.store.interface import Batch, Blob

_IN_MEMORY_BYTES: Final = 32 << 20


class Edits:
    """Each edit expects what is on the disk now. That this is what the cut held is for the validation to say."""

    def __init__(self, guard: Guard, transaction: Transaction, writes: list[Difference]) -> None:
        self._guard = guard
        self._transaction = transaction
        self._overlay = transaction.overlay
        self._survivors = {one.new.then for one in writes if one.new and one.new.only_grew}
        self._writes = writes
        self._pacer = Pacer()
        self._held_bytes = 0
        self._large: list[bytes] = []  # The digests of all that may be parked, on either side.
        self._parked: set[bytes] = set()

    async def make(self, agent: Agent, inputs: bytes | None) -> list[Edit]:
        present: dict[bytes, Content] = {}
        for one in self._writes:
            file, _ = await retry.run(functools.partial(self._guard.inspector.read, _journal_path(one)))
            present[file.path] = file.version.content()
            await self._pacer.yield_if_due()
        self._large += (content.digest for content in present.values() if spill_files.is_large(content))
        sources = self._renames(present)
        targets = {source: target for target, source in sources.items()}
        edits = []
        for one in self._writes:
            path = _journal_path(one)
            content = present[sources[path]] if path in sources else await self._content(one, present[path])
            other_path = sources.get(path) or targets.get(path)
            seen = one.weight is PathClass.GUARDED and self._is_seen(one)
            made_of = self._inputs(one, agent, inputs)
            edits.append(Edit(path, present[path].digest, content, other_path, seen, None, made_of, self._basis(one)))
            await self._pacer.yield_if_due()
        return edits

    def _basis(self, one: Difference) -> Basis:
        """A transaction is no way round the verdict: what it replaces is judged as a save on the mount is."""
        transaction, path = self._transaction, one.path
        if one.new and GITS_INDEX.fullmatch(path):
            return Basis.GIT
        if one.weight is not PathClass.GUARDED or one.is_folder or (one.old and one.old in self._survivors):
            return Basis.NOT_NEEDED
        if Precondition(path, Use.READ) in self._overlay.premises or (one.old is None and path in transaction.informed):
            return Basis.OWN_READ if path in transaction.informed else Basis.OTHERS_READ
        return Basis.GIT if path in transaction.removed_by_git else Basis.VIEW

    def _inputs(self, one: Difference, agent: Agent, inputs: bytes | None) -> bytes | None:
        """What a file keeps of an earlier one, by an append or a rename, is an input though nobody has read it."""
        new = one.new
        if new is None or new.then is None or new.emptied or new.is_folder or one.weight is not PathClass.GUARDED:
            return inputs
        file = self._guard.coordinator.files.peek(new.then.path)
        if file is None or file.version.digest == ABSENT or file.kind is FileClass.UNTOUCHED:
            return inputs
        if not new.scratch:
            return trails.moved_from(file, time.time())
        return trails.adding(inputs or self._guard.coordinator.trails.inputs(agent), file, time.time())

    def _is_seen(self, one: Difference) -> bool:
        """Who has only appended to a file, moved it or set its mode knows no more of it than before."""
        new = one.new
        return not (
            new and new.then and new.only_grew and Precondition(new.then.path, Use.READ) not in self._overlay.premises
        )

    def _renames(self, present: dict[bytes, Content]) -> dict[bytes, bytes]:
        """The files that only change their name, by new path."""
        files = [one for one in self._writes if not one.is_folder and one.path + b"/" not in present]
        leaving = {one.old: one.path for one in files if one.new is None and present[one.path].digest != ABSENT}
        return {
            one.path: leaving.pop(new.then)
            for one in files
            if (new := one.new) and new.then and new.then in leaving and present[one.path].digest == ABSENT
            if not new.scratch and new.mode == new.then.status.st_mode
        }

    async def _content(self, one: Difference, present: Content) -> Content:
        new = one.new
        if new is None:
            return NOTHING
        is_same_mode = one.old is not None and one.old.status.st_mode == new.mode
        mode = present.mode if is_same_mode and not stat.S_IFMT(present.mode ^ new.mode) else new.mode
        if new.is_folder:
            return present if one.old is None and present.digest != ABSENT else folder_content(mode)
        if one.keeps_content:
            return present._replace(mode=mode) if present.digest != ABSENT else NOTHING
        if new.size > KEPT_BYTES:
            return await self._park(new, mode)
        data = self._overlay.read(new, 0, new.size)
        content = content_of(data, mode)
        self._held_bytes += len(data)
        if self._held_bytes <= _IN_MEMORY_BYTES:
            return content
        self._guard.coordinator.store.write(Batch(blobs=[Blob(content.digest, None, data)]))
        return content._replace(data=None)

    async def _park(self, item: Item, mode: int) -> Content:
        backing, digest = self._guard.backing, secrets.token_bytes(16)
        self._large.append(digest)
        self._parked.add(digest)
        fd = backing.open(spill_files.make_place(backing, digest), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            for start in range(0, item.size, CHUNK_BYTES):
                write_all(fd, self._overlay.read(item, start, CHUNK_BYTES), start)
                await self._pacer.yield_if_due()
            os.fchmod(fd, stat.S_IMODE(mode))
        finally:
            os.close(fd)
        return content_of(self._overlay.read(item, 0, CHUNK_BYTES), mode)._replace(
            digest=digest, size=item.size, data=None
        )

    def clear(self) -> None:
        if self._large:
            spill_files.clear(self._guard.backing, self._large)

    async def set_times(self, published: Published) -> None:
        """Sources are dated by the commit, and products by their build: a build may be redone, but is never skipped."""
        for one in self._writes:
            if one.new and not one.is_folder and (one.new.touched or one.weight is not PathClass.GUARDED):
                file = self._guard.coordinator.files.get(one.path)
                if file.version is published.versions.get(one.path) or one.keeps_content:
                    with contextlib.suppress(OSError):
                        self._guard.backing.using(one.path, functools.partial(self._set_time, one.path, one.new))
                await self._pacer.yield_if_due()

    def name_large(self, agent: Agent, published: Published) -> None:
        """Only where it has landed does a large file get the inode and times that it is known by."""
        guard = self._guard
        for path, version in published.versions.items():
            file = guard.coordinator.files.get(path)
            if version.digest in self._parked and file.version is version and (status := guard.backing.probe(path)):
                content = version.content()._replace(digest=read_content(None, status).digest)
                guard.committer.record(agent, [Change(file, content, version.cause, amends=True)], status)

    def _set_time(self, path: bytes, item: Item, fd: int) -> None:
        guard = self._guard
        if stat.S_ISREG(os.fstat(fd).st_mode):
            guard.backing.will_change(fd)
            os.utime(descriptor_path(fd), ns=(item.mtime_ns, item.mtime_ns))
            if item.size > KEPT_BYTES:
                restamp(guard.coordinator.files.get(path), os.fstat(fd))
            if node := guard.nodes.find(path):
                guard.kernel.drop_attributes(node)


def _journal_path(one: Difference) -> bytes:
    return one.path + b"/" if one.is_folder else one.path
