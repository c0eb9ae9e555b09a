"""The daemon's own way to change files: a list of edits becomes one commit, or nothing changes.

Each file is checked, and from then on held at the barrier, so that the work can go in slices between which the rest of
the mount is served.
"""

import contextlib
import errno
import functools
import os
import stat
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from typing import Final, NamedTuple

import trio
from msgspec import Struct, structs

from ccsfs.base import pacing, retry
from ccsfs.base.pacing import Pacer
from ccsfs.engine import atomic_visibility, spill_files
from ccsfs.engine.apply import Applier, DiskChange, Overtaken, renames
from ccsfs.engine.batch_contents import BatchContents
from ccsfs.engine.check import Judge
from ccsfs.engine.commit import Committer
from ccsfs.engine.refusals import Refused
from ccsfs.engine.replication import HeldPath, Replication
from ccsfs.engine.trashed import Trashed
from ccsfs.workspace import grant_queue
from ccsfs.workspace.backing import Backing, descriptor_path, stamp
from ccsfs.workspace.barrier import Barrier
from ccsfs.workspace.content import content_of, folder_content, folders_above
from ccsfs.workspace.foreign_edits import Inspector
from ccsfs.workspace.kernel.cache import KernelCache
from ccsfs.workspace.nodes import Node, Nodes
from ccsfs.workspace.schemas.checks import SchemaChecks
from ccsfs.workspace.settings import SETTINGS_FILE
from coordinator.rules.addresses import Address
from coordinator.rules.agents import Agent
from coordinator.rules.grants import Step, Use
from coordinator.rules.model import (
    ABSENT,
    FOLDER,
    KEPT_BYTES,
    PUBLISHED,
    Act,
    Cause,
    Content,
    File,
    FileClass,
    Reason,
    Version,
)
from coordinator.rules.proposal import Basis, Outcome, Proposal, Verdict
from coordinator.state.coordinator import Coordinator
from coordinator.state.journal import Change
from coordinator.text.decoding import is_binary

_SQLITE: Final = b"SQLite format 3\0"


class Edit(NamedTuple):
    """`content` is `content_of(data, mode)`, or `NOTHING` to remove. Without its data, the store has that.

    A symlink's data is its target. A path that ends with a slash is a folder's, and takes `folder_content(mode)`.
    """

    path: bytes
    expected: bytes | None  # The digest that the edit was planned on, or that its writer states.
    content: Content
    other_path: bytes | None = None  # On both edits of a rename: the other's path.
    seen: bool = True  # Whether the agent's own view moves to the new version.
    reason: str | None = None  # In place of the agent's own.
    inputs: bytes | None = None  # See `Change`.
    basis: Basis = Basis.NOT_NEEDED
    expected_number: int | None = None
    is_save: bool = False  # As on the mount, a file that is there keeps its mode, and that must let it be written.
    may_merge: bool = False


class MessageEdit(NamedTuple):
    """Sends a message, or with `NOTHING` takes it. It is only journaled, and no rule about files concerns it."""

    address: Address
    expected: bytes  # Its digest, or `ABSENT` for a new one.
    content: Content
    reason: str | None = None


class Published(NamedTuple):
    commit: int | None  # Its place in the journal, if anything had to change.
    versions: dict[bytes, Version]  # Of each file that has changed, and of each save.
    is_merged: bool = False


class Publisher(Struct, eq=False):
    coordinator: Coordinator
    backing: Backing
    nodes: Nodes
    kernel: KernelCache
    barrier: Barrier
    inspector: Inspector
    schemas: SchemaChecks
    judge: Judge
    committer: Committer
    replication: Replication
    trashed: Trashed

    async def publish(
        self,
        agent: Agent,
        edits: Iterable[Edit],
        cause: Cause,
        *,
        messages: Iterable[MessageEdit] = (),
        rehearsal: bool = False,
        keeps_drafts: bool = False,
        validate: Sequence[Callable[[], None]] = (),
        read: Iterable[bytes] = (),
        listed: Iterable[bytes] = (),
    ) -> Published:
        """Returns once the mount shows the new versions. A rehearsal only checks.

        A step of `validate` raises if a precondition fails. No other change comes between the first and the journal, so
        what a commit was made from cannot change under it. `read` and `listed` name the files and the folders that
        it rests on.

        Raises `Refused`, `OSError` or `StoreError`, and then nothing has changed.
        """
        assert cause in PUBLISHED
        batch = _Batch(self, agent, list(edits), list(messages), cause, rehearsal, keeps_drafts)
        try:
            async with batch.from_trash(), batch.shared(read, listed) as held, self.barrier.closed():
                if held:
                    await retry.run(lambda: batch.check_held(held))
                await batch.check()
                with batch.alone:
                    await batch.check_last(validate)
                    if rehearsal:
                        return Published(None, {})
                    with trio.CancelScope(shield=True):
                        published = await batch.commit()
        finally:
            for node in batch.open_nodes:
                with trio.CancelScope(shield=True):
                    await self.kernel.refresh_pages(node)
        await self.kernel.fresh()
        return published


def _paired(changes: list[Change]) -> list[Change]:
    """The history looks for one half of a file's move beside the other."""
    places: dict[bytes, int] = {}
    for place, change in enumerate(changes):
        other = None if change.file.path.endswith(b"/") else change.other_path
        places[change.file.path] = places.get(other or b"", place)
    return sorted(changes, key=lambda change: places[change.file.path])


class _Batch:
    def __init__(
        self,
        parts: Publisher,
        agent: Agent,
        edits: list[Edit],
        messages: list[MessageEdit],
        cause: Cause,
        rehearsal: bool,
        keeps_drafts: bool,
    ) -> None:
        self._parts = parts
        self._agent = agent
        self._cause = cause
        self._rehearsal = rehearsal
        self._keeps_drafts = keeps_drafts
        self._edits = {edit.path: edit for edit in edits}
        assert len(self._edits) == len(edits)
        self._message_edits = messages
        self.contents = {edit.path: edit.content for edit in edits}
        self.contents.update((one.address.path, one.content) for one in messages)
        self._facts = (
            parts.judge.facts.after(self.contents)
            if parts.schemas.cover_any() or SETTINGS_FILE in self.contents
            else parts.judge.facts
        )
        self._unchanged: dict[bytes, File] = {}  # Saves of the bytes that are there.
        self._unseen: list[tuple[Proposal, Verdict]] = []
        self._merged: tuple[Proposal, Verdict] | None = None
        self._from_trash: dict[bytes, Content] = {}
        self._to_trash: list[int] = []  # Places in the disk's changes.
        self._pacer = Pacer()
        self._changes: list[Change] = []
        self._messages: list[Change] = []
        self._disk_changes: list[DiskChange] = []
        self._unkept: set[bytes] = set()  # Paths whose present content the store cannot take.
        self._kept = BatchContents(parts.coordinator.store, parts.coordinator.secrets, rehearsal)
        self.alone = contextlib.ExitStack()
        """Keeps all other changes waiting, from a large commit's last check until it is journaled."""
        self.open_nodes: list[Node] = []  # Changed, while somebody has them open.

    def from_trash(self) -> contextlib.AbstractAsyncContextManager[None]:
        """It may take a long copy, so it comes before anything is held."""
        self._from_trash = {
            path: edit.content
            for path, edit in self._edits.items()
            if self._parts.trashed.trash.find(edit.content.digest) and not self._is_in_workspace(edit)
        }
        return self._spilled() if self._from_trash and not self._rehearsal else contextlib.nullcontext()

    @contextlib.asynccontextmanager
    async def _spilled(self) -> AsyncIterator[None]:
        async with self._parts.trashed.spilled(self._from_trash) as found:
            for path, content in found.items():
                self._edits[path], self.contents[path] = self._edits[path]._replace(content=content), content
            yield

    def _is_in_workspace(self, edit: Edit) -> bool:
        source = self._edits.get(edit.other_path or edit.path, edit)
        return edit.content.digest in (edit.expected, source.expected)

    def shared(
        self, read: Iterable[bytes], listed: Iterable[bytes]
    ) -> contextlib.AbstractAsyncContextManager[HeldPath | None]:
        if self._rehearsal:
            return contextlib.nullcontext()
        return self._parts.replication.acquire_batch(self._agent, self.contents, read, listed)

    def check_held(self, held: HeldPath) -> None:
        edit = self._edits[held.path]
        self._judge_holder(self._propose(edit, edit.content), held.holder)

    async def check(self) -> None:
        parts = self._parts
        edits = list(self._edits.values())
        if len(edits) > 1 and not self._rehearsal:
            await atomic_visibility.drop_names(
                parts.nodes, parts.kernel, parts.barrier, (edit[:3] for edit in edits), self._pacer
            )
        present_folders: set[bytes] = set()
        for edit in edits:  # Folders and hard links join the list on the way.
            edits += await retry.run(functools.partial(self._check, edit))
            if edit.content.digest != ABSENT:
                edits += self._missing_folders(edit.path, present_folders)
            await self._pacer.yield_if_due()
        for message in self._message_edits:
            self._check_message(message)
            await self._pacer.yield_if_due()
        self._kept.flush()
        moves = renames(self._disk_changes)
        self._unkept.difference_update(moves.values())
        for place, (path, old, new, *_) in enumerate(self._disk_changes):
            if path in self._unkept:
                status = parts.backing.probe(path) if spill_files.is_large(old) else None
                self._check_kept(path, status is not None and parts.trashed.trash.has_room(status), old)
                self._to_trash.append(place)
            is_needed = new.digest not in (ABSENT, FOLDER, old.digest) and path not in moves and new.data is None
            is_needed = is_needed and not (self._rehearsal and path in self._from_trash)
            if is_needed and new.digest not in self._kept and not spill_files.is_spilled(self._parts.backing, new):
                self._kept.expect(path, new.digest)
            await self._pacer.yield_if_due()

    def _check_kept(self, path: bytes, is_kept: bool, old: Content) -> None:
        """As on the mount, a transaction's command may replace a large file that the trash has no room for."""
        if not is_kept and not (self._cause is Cause.TRANSACTION and spill_files.is_large(old)):
            raise Refused.of(path, Reason.IRREPLACEABLE)

    async def check_last(self, validate: Sequence[Callable[[], None]]) -> None:
        """A transaction's failed precondition goes before its views: it may only have to run again."""
        parts = self._parts
        steps = [*validate, self._check_views]
        for start in range(0, len(self._changes), pacing.SLICE_ITEMS):
            steps.append(functools.partial(self._check_again, self._changes[start : start + pacing.SLICE_ITEMS]))
        # Another host's commits wait for nothing here.
        if parts.replication.has_peers or (len(validate) <= 1 and len(self._changes) <= pacing.SLICE_ITEMS):
            await retry.run(lambda: [step() for step in steps])
            return
        self.alone.enter_context(parts.barrier.only_readers())
        parts.inspector.settle()  # So that the next write through an open handle waits too.
        for step in steps:
            await trio.lowlevel.checkpoint()
            await retry.run(step)

    def _check_views(self) -> None:
        if self._unseen:
            refused = self._refuse(*self._unseen[0])
            refused.unseen = {proposal.path: verdict.reason or Reason.STALE for proposal, verdict in self._unseen}
            raise refused

    def _check_again(self, changes: list[Change]) -> None:
        if self._facts.restricts():  # A claim may have been reclaimed since.
            for change in changes:
                proposal = Proposal(self._agent, change.file.path, Act.OVERWRITE, basis=Basis.OPEN)
                if (verdict := self._parts.judge.verdict(proposal)).outcome is Outcome.REFUSE:
                    raise self._refuse(proposal, verdict)

    def _refuse(self, proposal: Proposal, verdict: Verdict) -> Refused:
        return self._parts.judge.refuse(proposal, verdict, self._keeps_drafts, self._rehearsal)

    def _propose(self, edit: Edit, new: Content) -> Proposal:
        parts, path, basis = self._parts, edit.path, edit.basis
        act = (
            Act.REMOVE
            if new.digest == ABSENT
            else Act.CREATE
            if path.endswith(b"/") and not edit.expected
            else Act.OVERWRITE
        )
        proposal = Proposal(self._agent, path, act, None, basis, edit.expected if basis is Basis.STATED else None)
        proposal.expected_number, proposal.may_merge = edit.expected_number, edit.may_merge
        proposal.is_transaction = self._cause is Cause.TRANSACTION
        if new.digest not in (ABSENT, FOLDER) and (edit.is_save or new.digest != edit.expected):
            proposal.data, proposal.mode = new.data, new.mode
            if new.data is None and (basis is not Basis.NOT_NEEDED or self._facts is not parts.judge.facts):
                proposal.data = parts.schemas.data_of(new)
        return proposal

    def _take_turn(self, proposal: Proposal, node: Node) -> None:
        """The scope and the claims go first, since they need no wait."""
        self._judge_holder(proposal, None)
        for step in Step.OPEN, Step.UNLINK:
            if grant := grant_queue.take_turn(node, self._agent, Use.REWRITE, step):
                self._judge_holder(proposal, grant.agent)
        if node.staged:
            node.staged.give_way()

    def _judge_holder(self, proposal: Proposal, holder: Agent | None) -> None:
        """The scope, the claims, and the grant that has outlasted the wait, if there is one."""
        file = self._parts.coordinator.files.get(proposal.path) if holder else None
        by_path = structs.replace(proposal, file=file, data=None, mode=None, holder=holder)
        if (verdict := self._parts.judge.verdict(by_path)).outcome is Outcome.REFUSE:
            raise self._refuse(structs.replace(proposal, holder=holder), verdict)
        if verdict.reason and not self._rehearsal:
            self._parts.judge.let_in(by_path, verdict)

    def _judge(self, edit: Edit, proposal: Proposal, file: File, new: Content) -> Content | None:
        """Returns what is to be written."""
        proposal.file = file
        verdict = self._parts.judge.verdict(proposal, self._facts)
        if verdict.outcome is Outcome.REFUSE:
            if not proposal.is_transaction or verdict.detail or verdict.bar:
                raise self._refuse(proposal, verdict)
            self._unseen.append((proposal, verdict))
            return None
        if edit.is_save and stat.S_ISREG(new.mode) and file.version.digest != ABSENT:
            self._check_permission(edit.path, new.mode)
        if not self._rehearsal:
            self._parts.judge.let_in(proposal, verdict)
        if verdict.merge and verdict.merge.data is not None:
            self._merged, self._cause = (proposal, verdict), Cause.MERGE
            return content_of(verdict.merge.data, new.mode)
        return new

    def _check_permission(self, path: bytes, mode: int) -> None:
        """Other edits open a read-only file to writing, as a restore must."""
        using = self._parts.backing.using
        if not mode & stat.S_IWUSR and not using(path, lambda fd: os.access(descriptor_path(fd), os.W_OK)):
            raise PermissionError(errno.EACCES, "it is read-only", path)

    def _check(self, edit: Edit) -> list[Edit]:
        """Returns the edits of the file's other hard links."""
        parts, path, wanted = self._parts, edit.path, edit.content
        node, proposal = parts.nodes.find(path), self._propose(edit, wanted)
        if node and (node.handles or node.queue):
            self._take_turn(proposal, node)
        file, data = parts.inspector.read(path)
        old = file.version.content()
        if edit.basis is not Basis.STATED and edit.expected not in (None, old.digest):
            raise Refused.of(path, Reason.CHANGED)
        if edit.is_save and stat.S_ISREG(old.mode) and stat.S_ISREG(wanted.mode):
            wanted, proposal.mode = wanted._replace(mode=old.mode), None
        if not edit.is_save and (old.digest, old.mode) == (wanted.digest, wanted.mode):
            return []
        if (new := self._judge(edit, proposal, file, wanted)) is None:
            return []
        parts.barrier.paths.add(path)
        if (old.digest, old.mode) == (new.digest, new.mode):
            self._unchanged[path] = file
            return []
        edit = edit._replace(expected=old.digest, content=new, seen=edit.seen and not self._merged)
        self._check_place(edit, old, data)
        if file.kind is FileClass.UNTOUCHED and edit.other_path and new.digest == ABSENT:
            data = None  # It only goes along with its folder.
        if old.digest not in (ABSENT, FOLDER, new.digest) and data is None:
            self._unkept.add(path)
        self._kept.store(path, old.digest, data)
        is_file = not path.endswith(b"/")
        carried = file.version.authors if self._cause in (Cause.UNDO, Cause.MERGE) else ()
        content = self._kept.add_new(path, new)
        new = content if new.size <= KEPT_BYTES else new
        change = Change(file, content, self._cause, edit.seen and is_file, carried, edit.other_path, reason=edit.reason)
        change.basis, change.inputs = edit.expected, edit.inputs
        if edit.other_path and old.digest == ABSENT:
            change.follows = parts.coordinator.files.get(edit.other_path).version.number
        self._changes.append(change)
        self._disk_changes.append(DiskChange(path, old, new, edit.other_path, file.stamp if old.digest else None))
        if node is None or not (stat.S_ISREG(old.mode) and stat.S_ISREG(new.mode)):
            return []
        if new.digest != old.digest and (spill_files.is_large(new) or spill_files.is_large(old)):
            return []  # A large file comes and goes by a rename, which leaves the other links as they are.
        same = edit._replace(other_path=None, basis=Basis.NOT_NEEDED, is_save=False)
        links = [same._replace(path=link) for link in node.paths() if link not in self._edits]
        self._edits.update((link.path, link) for link in links)
        return links

    def _check_message(self, edit: MessageEdit) -> None:
        file = self._parts.coordinator.files.get(edit.address.path)
        if file.version.digest != edit.expected:
            raise Refused.of(file.path, Reason.CHANGED)
        self._messages.append(Change(file, edit.content, self._cause, False, reason=edit.reason, basis=edit.expected))
        self._parts.barrier.paths.add(file.path)

    def _check_place(self, edit: Edit, old: Content, data: bytes | None) -> None:
        parts, path = self._parts, edit.path
        if old.digest == ABSENT and parts.backing.probe(path.removesuffix(b"/")):
            other = self._edits.get(path[:-1] if path.endswith(b"/") else path + b"/")
            if other is None or other.content.digest != ABSENT or other.expected == ABSENT:
                raise Refused.of(path.removesuffix(b"/"), Reason.IN_THE_WAY)
        node = parts.nodes.find(path)
        if node and node.handles:
            is_binary_file = old.binary or edit.content.binary or is_binary(edit.content.data or b"")
            if (data or b"").startswith(_SQLITE) or (is_binary_file and any(one.writes for one in node.handles)):
                raise Refused.of(path, Reason.DATABASE)

    def _missing_folders(self, path: bytes, present: set[bytes]) -> list[Edit]:
        """They get the mode of the folder that they are made in."""
        missing: list[bytes] = []
        mode = 0
        for folder in *folders_above(path), b"":
            if folder in self._edits:
                mode = self._edits[folder].content.mode
                break
            if folder in present and not missing:
                break
            status = self._parts.backing.probe(folder[:-1])
            if status and stat.S_ISDIR(status.st_mode):
                present.add(folder)
                mode = status.st_mode
                break
            missing.append(folder)
        edits = [Edit(folder, ABSENT, folder_content(mode | stat.S_IRWXU)) for folder in missing]
        self._edits.update((edit.path, edit) for edit in edits)
        return edits

    async def commit(self) -> Published:
        parts, is_alone = self._parts, self._parts.barrier.sole_writer is not None
        for digest in self._kept.stored:  # Until the commit names it, retention may take it.
            self._kept.require(digest, Reason.CHANGED)
            if is_alone:
                await self._pacer.yield_if_due()
        try:
            changes = _paired(self._changes) + self._messages
            large = [one.path for one in self._disk_changes if spill_files.is_large(one.old)]
            with parts.trashed.replacing(large), self._trashing():
                sequence = await parts.committer.commit_in_slices(self._agent, changes, self._apply, is_alone)
            if self._from_trash:
                await parts.trashed.trash.release({path: one.digest for path, one in self._from_trash.items()})
            for change in self._changes:  # A file that is known by its stamp must not pass for a foreign edit.
                if change.content.size > KEPT_BYTES and (status := parts.backing.probe(change.file.path)):
                    parts.inspector.keep_version(change.file, status)
        finally:
            for change in self._changes:
                path = change.file.path.removesuffix(b"/")
                if (node := parts.nodes.find(path)) and node.handles:
                    self.open_nodes.append(node)
                parts.kernel.changed(path, keeps_pages=True)
                await self._pacer.yield_if_due()
        if self._merged and (bases := self._merged[1].bases) and (file := self._merged[0].file):
            parts.judge.note_merge(self._merged[0], bases, [file], tells=False)  # The answer tells the writer.
        elif self._unchanged:
            for file in self._unchanged.values():
                if file.kind is not FileClass.UNTOUCHED:
                    parts.coordinator.views.read(self._agent, file, file.version, time.time())
        files = *self._unchanged.values(), *(change.file for change in self._changes)
        return Published(sequence, {file.path: file.version for file in files}, self._merged is not None)

    @contextlib.contextmanager
    def _trashing(self) -> Iterator[None]:
        """What the commit replaces is in the trash before it begins."""
        backing, trash, kept = self._parts.backing, self._parts.trashed.trash, []
        moved: dict[int | None, int] = {}  # The stamps that this has moved. Hard links share theirs.
        try:
            for place in self._to_trash:
                change = self._disk_changes[place]
                status = backing.probe(change.path)
                if status is None or stamp(status) != moved.get(change.stamp, change.stamp):
                    continue  # The commit finds that.
                if is_kept := trash.keep(change.path, change.old.digest):
                    kept.append(change)
                    moved[change.stamp] = stamp(backing.using(change.path, os.fstat))
                self._check_kept(change.path, is_kept, change.old)
            if moved:
                self._disk_changes = [one._replace(stamp=moved.get(one.stamp, one.stamp)) for one in self._disk_changes]
            yield
        except BaseException:
            for change in kept:
                trash.cancel(change.path, change.old.digest)
                if status := backing.probe(change.path):
                    self._parts.inspector.keep_version(self._parts.coordinator.files.get(change.path), status)
            raise
        finally:
            if self._to_trash:
                spill_files.clear(backing, (self._disk_changes[place].old.digest for place in self._to_trash))

    async def _apply(self) -> None:
        self.alone.close()
        parts = self._parts
        applier, path = Applier(parts.backing, parts.coordinator.contents, spills=True), b""
        if len(self._disk_changes) > 1:
            await atomic_visibility.hide(
                parts.nodes, parts.kernel, parts.barrier, [one.path for one in self._disk_changes], self._pacer
            )
        try:
            for path, step in applier.steps(self._disk_changes):  # noqa: B007
                step()
                await self._pacer.yield_if_due()
            applier.keep()
            for inode in applier.rewritten_inodes():  # It may have hard links that nobody has looked up.
                parts.inspector.note_own_change(inode)
        except Exception as problem:
            for _ in applier.roll_back():
                await self._pacer.yield_if_due()
            if isinstance(problem, Overtaken):
                raise Refused.of(problem.path, Reason.CHANGED) from None
            if isinstance(problem, OSError):
                problem.filename = path
            raise
