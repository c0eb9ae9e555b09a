"""Turns a transaction's differences into the edits of one commit, and publishes them if its preconditions hold."""

import contextlib
import functools
import os
import secrets
import stat
import time
from typing import Final

from msgspec import Struct

from ccsfs.base import retry
from ccsfs.base.pacing import Pacer, slices
from ccsfs.engine import spill_files
from ccsfs.engine.batch import Edit, Published, Publisher
from ccsfs.engine.incidentals import GITS_INDEX
from ccsfs.engine.refusals import Refused
from ccsfs.features.transactions.cut_versions import CutVersions
from ccsfs.features.transactions.differences import Difference, differences
from ccsfs.features.transactions.overlay import CHUNK_BYTES, Item
from ccsfs.features.transactions.path_classes import PathClass
from ccsfs.features.transactions.registry import Transaction
from ccsfs.features.transactions.source import Lost
from ccsfs.features.transactions.validation import Conflicted, Validation, check_losses
from ccsfs.workspace.backing import Backing, closing, descriptor_path, write_all
from ccsfs.workspace.classes import Classifier
from ccsfs.workspace.content import content_of, folder_content
from ccsfs.workspace.foreign_edits import Inspector
from ccsfs.workspace.kernel.cache import KernelCache
from ccsfs.workspace.nodes import Nodes
from coordinator.rules.agents import Agent
from coordinator.rules.model import ABSENT, KEPT_BYTES, NOTHING, Cause, Content, FileClass, Reason
from coordinator.rules.proposal import Basis
from coordinator.rules.transactions import Precondition, Use
from coordinator.state import trails
from coordinator.state.coordinator import Coordinator
from coordinator.store.interface import Batch, Blob

_ATTEMPTS: Final = 5
_IN_MEMORY_BYTES: Final = 32 << 20


class TransactionCommitter(Struct, eq=False):
    coordinator: Coordinator
    backing: Backing
    nodes: Nodes
    kernel: KernelCache
    classes: Classifier
    inspector: Inspector
    publisher: Publisher
    cut_versions: CutVersions

    async def commit(self, transaction: Transaction) -> Published:
        """Raises `Conflicted`, or what `publish` does. The caller ends the transaction."""
        transaction.is_open = False
        try:
            if transaction.read_only:
                check_losses(transaction)
                return Published(None, {})
            return await self._publish(transaction, await differences(self.classes, transaction.overlay))
        except Lost as lost:
            transaction.lost[lost.path] = lost
            raise Conflicted([Precondition(lost.path, Use.LOST)]) from None

    async def _publish(self, transaction: Transaction, writes: list[Difference]) -> Published:
        validate = Validation(self.backing, self.classes, transaction, writes).steps()
        attempts_left, preconditions = _ATTEMPTS, transaction.overlay.preconditions
        inputs = await self.cut_versions.inputs_of(transaction)
        read = [path for path, _ in preconditions if path]
        listed = [path for path, use in preconditions if use is Use.LISTED]
        while True:
            edits, attempts_left = _Edits(self, transaction, writes), attempts_left - 1
            try:
                every = await edits.make(transaction.agent, inputs)
                messages = [one._replace(reason=one.reason or transaction.why) for one in transaction.messages.values()]
                published = await self.publisher.publish(
                    transaction.agent,
                    every,
                    Cause.TRANSACTION,
                    messages=messages,
                    validate=validate,
                    read=read,
                    listed=listed,
                )
                await edits.set_times(published)
                return published
            except Refused as refused:
                if refused.reason is not Reason.OUT_OF_SCOPE:
                    async for [step] in slices(validate, 1):
                        await retry.run(step)
                if refused.unseen:
                    raise Conflicted(
                        [Precondition(path, Use.UNSEEN) for path in refused.unseen], refused.unseen
                    ) from None
                if refused.reason is not Reason.CHANGED:
                    raise
                if not attempts_left or any(refused.path == address.path for address in transaction.messages):
                    raise Conflicted([Precondition(refused.path, Use.WROTE)]) from None
            finally:
                edits.clear()


class _Edits:
    """Each edit expects what is on the disk now. That this is what the cut held is for the validation to say."""

    def __init__(self, parts: TransactionCommitter, transaction: Transaction, writes: list[Difference]) -> None:
        self._parts = parts
        self._transaction = transaction
        self._overlay = transaction.overlay
        self._survivors = {one.new.original for one in writes if one.new and one.new.only_grew}
        self._writes = writes
        self._pacer = Pacer()
        self._held_bytes = 0
        self._large: list[bytes] = []  # The digests of all that may be in spill files, on either side.

    async def make(self, agent: Agent, inputs: bytes | None) -> list[Edit]:
        present: dict[bytes, Content] = {}
        for one in self._writes:
            file, _ = await retry.run(functools.partial(self._parts.inspector.read, _journal_path(one)))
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
            seen = one.path_class is PathClass.GUARDED and self._is_seen(one)
            made_of = self._inputs(one, agent, inputs)
            why, expected = self._transaction.why, present[path].digest
            edits.append(Edit(path, expected, content, other_path, seen, why, made_of, self._basis(one)))
            await self._pacer.yield_if_due()
        return edits

    def _basis(self, one: Difference) -> Basis:
        """A transaction is no way round the verdict: what it replaces is judged as a save on the mount is."""
        transaction, path = self._transaction, one.path
        if one.new and GITS_INDEX.fullmatch(path):
            return Basis.GIT
        is_moved_or_grown = one.old in self._survivors and one.old and (one.new is None or one.new.original is one.old)
        if one.path_class is not PathClass.GUARDED or one.is_folder or is_moved_or_grown:
            return Basis.NOT_NEEDED
        if Precondition(path, Use.READ) in self._overlay.preconditions or (
            one.old is None and path in transaction.informed
        ):
            if path in transaction.informed:
                return Basis.OWN_READ
            return Basis.OTHERS_LOOK if path in transaction.looked_at else Basis.OTHERS_GLANCE
        return Basis.GIT if path in transaction.removed_by_git else Basis.VIEW

    def _inputs(self, one: Difference, agent: Agent, inputs: bytes | None) -> bytes | None:
        """What a file keeps of an earlier one, by an append or a rename, is an input though nobody has read it."""
        new = one.new
        if (
            new is None
            or new.original is None
            or new.emptied
            or new.is_folder
            or one.path_class is not PathClass.GUARDED
        ):
            return inputs
        file = self._parts.coordinator.files.peek(new.original.path)
        if file is None or file.version.digest == ABSENT or file.kind is FileClass.UNTOUCHED:
            return inputs
        if not new.scratch:
            return trails.moved_from(file, time.time())
        return trails.adding(inputs or self._parts.coordinator.trails.inputs(agent), file, time.time())

    def _is_seen(self, one: Difference) -> bool:
        """Who has only appended to a file, moved it or set its mode knows no more of it than before."""
        new = one.new
        return not (
            new
            and new.original
            and new.only_grew
            and Precondition(new.original.path, Use.READ) not in self._overlay.preconditions
        )

    def _renames(self, present: dict[bytes, Content]) -> dict[bytes, bytes]:
        """The files that only change their name, by new path."""
        files = [one for one in self._writes if not one.is_folder and one.path + b"/" not in present]
        leaving = {one.old: one.path for one in files if one.new is None and present[one.path].digest != ABSENT}
        return {
            one.path: leaving.pop(new.original)
            for one in files
            if (new := one.new) and new.original and new.original in leaving and present[one.path].digest == ABSENT
            if not new.scratch and new.mode == new.original.status.st_mode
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
            return await self._spill(new, mode)
        data = self._overlay.read(new, 0, new.size)
        content = content_of(data, mode)
        self._held_bytes += len(data)
        if self._held_bytes <= _IN_MEMORY_BYTES:
            return content
        self._parts.coordinator.store.write(Batch(blobs=[Blob(content.digest, None, data)]))
        return content._replace(data=None)

    async def _spill(self, item: Item, mode: int) -> Content:
        backing, digest = self._parts.backing, secrets.token_bytes(16)
        self._large.append(digest)
        place = spill_files.make_place(backing, digest)
        with closing(backing.open(place, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)) as fd:
            for start in range(0, item.size, CHUNK_BYTES):
                write_all(fd, self._overlay.read(item, start, CHUNK_BYTES), start)
                await self._pacer.yield_if_due()
            os.fchmod(fd, stat.S_IMODE(mode))
        return content_of(self._overlay.read(item, 0, CHUNK_BYTES), mode)._replace(
            digest=digest, size=item.size, data=None
        )

    def clear(self) -> None:
        if self._large:
            spill_files.clear(self._parts.backing, self._large)

    async def set_times(self, published: Published) -> None:
        """Sources are dated by the commit, and products by their build: a build may be redone, but is never skipped."""
        for one in self._writes:
            if one.new and not one.is_folder and (one.new.touched or one.path_class is not PathClass.GUARDED):
                file = self._parts.coordinator.files.get(one.path)
                if file.version is published.versions.get(one.path) or one.keeps_content:
                    with contextlib.suppress(OSError):
                        self._parts.backing.using(one.path, functools.partial(self._set_time, one.path, one.new))
                await self._pacer.yield_if_due()

    def _set_time(self, path: bytes, item: Item, fd: int) -> None:
        parts = self._parts
        if stat.S_ISREG(os.fstat(fd).st_mode):
            parts.backing.will_change(fd)
            os.utime(descriptor_path(fd), ns=(item.mtime_ns, item.mtime_ns))
            if item.size > KEPT_BYTES:
                parts.inspector.keep_version(parts.coordinator.files.get(path), os.fstat(fd))
            if node := parts.nodes.find(path):
                parts.kernel.drop_attributes(node)


def _journal_path(one: Difference) -> bytes:
    return one.path + b"/" if one.is_folder else one.path
