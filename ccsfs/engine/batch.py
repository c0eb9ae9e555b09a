"""The daemon's own way to change files: a list of edits becomes one commit, or nothing changes.

Each file is checked, and from then on held at the barrier, so that the work can go in slices between which the rest of
the mount is served. Contents go to the store first and come back one at a time, so memory holds few of them.
"""

import contextlib
import functools
import stat
from collections.abc import Callable, Iterable, Mapping
from enum import StrEnum
from typing import Final, NamedTuple

import trio

from ccsfs.base import retry
from ccsfs.base.pacing import Pacer
from ccsfs.engine import atomic_visibility, spill_files
from ccsfs.engine.admission import Admission
from ccsfs.engine.apply import Applier, DiskChange, Overtaken, renames
from ccsfs.engine.claims import Bar
from ccsfs.engine.core import Guard
from ccsfs.engine.folders import folder_content, folders_above, look_at_folder
from ccsfs.protocol.encoding import as_text
from ccsfs.workspace import grant_queue
from ccsfs.workspace.foreign_edits import Care
from ccsfs.workspace.nodes import Node
from coordinator.rules.agents import Agent
from coordinator.rules.grants import Step, Use
from coordinator.rules.model import ABSENT, FOLDER, KEPT_BYTES, PUBLISHED, Cause, Content, File, FileClass, Version
from coordinator.state.journal import Change
from coordinator.state.messages import is_message
from coordinator.store.interface import Batch, Blob
from coordinator.text.decoding import is_binary

_BATCH_BYTES: Final = 4 << 20
_SQLITE: Final = b"SQLite format 3\0"


class Edit(NamedTuple):
    """`content` is `observer.content_of(data, mode)`, or `NOTHING` to remove. Without its data, the store has that.

    A symlink's data is its target. A path that ends with a slash is a folder's, and takes `folder_content(mode)`.
    """

    path: bytes
    expected: bytes  # The digest that the file must have.
    content: Content
    other_path: bytes | None = None  # On both edits of a rename: the other's path.
    seen: bool = True  # Whether the agent's own view moves to the new version.
    reason: str | None = None  # In place of the agent's own.
    inputs: bytes | None = None  # See `Change`.


class Published(NamedTuple):
    commit: int | None  # Its place in the journal, if anything had to change.
    versions: dict[bytes, Version]


class Hindrance(StrEnum):
    """Each completes a sentence about a path."""

    CHANGED = "changed in the meantime; try again"
    BUSY = "is being written; try again when it is closed"
    DATABASE = "is a database that is open; close it first"
    IRREPLACEABLE = "cannot be kept in history, so it would be lost; move it aside first"
    GONE = "needs content that is not kept; choose another version"
    IN_THE_WAY = "is in the way; move it aside first"
    TOO_BIG = "is too big to share with other hosts; have git ignore it, or give it `share = false` in ccsfs.toml"
    CLAIMED = "is claimed; try again when it is released"
    GATED = "is gated; try again when that command has ended"
    FENCED = "is no longer yours; claim it again or read it again"


class Hindered(Exception):
    """Nothing has changed."""

    def __init__(self, path: bytes, hindrance: Hindrance) -> None:
        super().__init__(f"{as_text(path)} {hindrance.value}.")
        self.path = path
        self.hindrance = hindrance


class Barred(Hindered):
    """By a claim or a gate. `note` says whose, and why."""

    def __init__(self, bar: Bar, note: str) -> None:
        super().__init__(bar.path, Hindrance[bar.reason.name])
        self.args = (f"{as_text(bar.path)} {note}; {self.hindrance.value.partition('; ')[2]}.",)
        self.claim = bar.claim


async def publish(
    guard: Guard,
    agent: Agent,
    edits: Iterable[Edit],
    cause: Cause,
    *,
    rehearsal: bool = False,
    current: Mapping[bytes, bytes] | None = None,
    validate: Callable[[], None] | None = None,
    read: Iterable[bytes] = (),
    listed: Iterable[bytes] = (),
) -> Published:
    """Returns once the mount shows the new versions. A rehearsal only checks.

    The files in `current` must still have those digests, and `validate` must not raise. Nothing comes between these two
    checks and the journal, so what a commit was made from cannot change under it. `read` and `listed` name the files
    and the folders that `validate` rests on, which other hosts must not have changed either.

    Raises `Hindered`, `OSError` or `StoreError`, and then nothing has changed.
    """
    assert cause in PUBLISHED
    edits, hosts = list(edits), None if rehearsal else guard.hosts
    shared = hosts.publishing(agent, edits, [*(current or ()), *read], listed) if hosts else contextlib.nullcontext()
    admission = Admission(guard, agent, cause, rehearsal, {edit.path: edit.content for edit in edits})
    publication = _Publication(guard, agent, cause, rehearsal, admission)
    try:
        async with shared, guard.barrier.closed():
            await publication.check(edits)
            await retry.run(lambda: _check_premises(guard, current or {}, validate))
            if rehearsal:
                return Published(None, {})
            with trio.CancelScope(shield=True):
                published = await publication.commit()
    finally:
        for node in publication.open_nodes:
            with trio.CancelScope(shield=True):
                await guard.kernel.refresh_pages(node)
    await guard.kernel.fresh()
    return published


def _check_premises(guard: Guard, current: Mapping[bytes, bytes], validate: Callable[[], None] | None) -> None:
    for path, digest in current.items():
        # One that is held has been looked at as an edit, and to ask for it again would be to wait for this commit.
        file = guard.coordinator.files.get(path) if path in guard.barrier.paths else look(guard, path)[0]
        if file.version.digest != digest:
            raise Hindered(path, Hindrance.CHANGED)
    if validate:
        validate()


def _paired(changes: list[Change]) -> list[Change]:
    """The history looks for one half of a file's move beside the other."""
    places: dict[bytes, int] = {}
    for place, change in enumerate(changes):
        other = None if change.file.path.endswith(b"/") else change.other_path
        places[change.file.path] = places.get(other or b"", place)
    return sorted(changes, key=lambda change: places[change.file.path])


def look(guard: Guard, path: bytes) -> tuple[File, bytes | None]:
    """The file or folder as it is on the disk now, whatever its class, and its bytes. May raise `Retry`."""
    if is_message(path):
        return guard.coordinator.files.get(path), None
    if path.endswith(b"/"):
        guard.barrier.wait_for_file(path)
        return look_at_folder(guard, path), None
    file = guard.file(path, reading=True)
    if file is None:
        file = guard.coordinator.files.get(path)
        file.kind = guard.classes.of(path).kind
    return file, guard.observer.look_at_path(file, Care.ALWAYS)[1]


class _Publication:
    def __init__(self, guard: Guard, agent: Agent, cause: Cause, rehearsal: bool, admission: Admission) -> None:
        self._guard = guard
        self._agent = agent
        self._cause = cause
        self._rehearsal = rehearsal
        self._admission = admission
        self._parks = cause is Cause.TRANSACTION  # As on the mount, a command may replace a file that has no history.
        self._pacer = Pacer()
        self._edits: dict[bytes, Edit] = {}
        self._changes: list[Change] = []
        self._messages: list[Change] = []
        self._placements: list[DiskChange] = []
        self._irreplaceable: set[bytes] = set()
        self._kept: dict[bytes, bytes] = {}  # A path for each digest.
        self._blobs: list[Blob] = []
        self._blob_bytes = 0
        self.open_nodes: list[Node] = []  # Changed, while somebody has them open.

    async def check(self, edits: list[Edit]) -> None:
        self._edits = {edit.path: edit for edit in edits}
        assert len(self._edits) == len(edits)
        messages = [edit for edit in edits if is_message(edit.path)]
        edits = [edit for edit in edits if not is_message(edit.path)]
        if len(edits) > 1 and not self._rehearsal:
            await atomic_visibility.drop_names(self._guard, (edit[:3] for edit in edits), self._pacer)
        present_folders: set[bytes] = set()
        for edit in edits:  # Folders and hard links join the list on the way.
            edits += await retry.run(functools.partial(self._check, edit))
            if edit.content.digest != ABSENT:
                edits += self._missing_folders(edit.path, present_folders)
            await self._pacer.yield_if_due()
        for edit in messages:
            self._check_message(edit)
            await self._pacer.yield_if_due()
        self._store_blobs()
        moves = renames(self._placements)
        if lost := self._irreplaceable.difference(moves.values()):
            raise Hindered(min(lost), Hindrance.IRREPLACEABLE)
        for path, old, new, *_ in self._placements:
            is_needed = new.digest not in (ABSENT, FOLDER, old.digest) and path not in moves and new.data is None
            if is_needed and new.digest not in self._kept and not spill_files.is_parked(self._guard.backing, new):
                if not self._guard.coordinator.store.has_content(new.digest):
                    raise Hindered(path, Hindrance.GONE)
                self._kept[new.digest] = path
            await self._pacer.yield_if_due()

    def _check(self, edit: Edit) -> list[Edit]:
        """Returns the edits of the file's other hard links."""
        guard, path, new = self._guard, edit.path, edit.content
        node = guard.nodes.find(path)
        if node and (node.handles or node.queue):
            if any(grant_queue.take_turn(node, self._agent, Use.REWRITE, step) for step in (Step.OPEN, Step.UNLINK)):
                raise Hindered(path, Hindrance.BUSY)
            if node.staged:
                node.staged.give_way()
        file, data = look(guard, path)
        old = file.version.content()
        if old.digest != edit.expected:
            raise Hindered(path, Hindrance.CHANGED)
        if (old.digest, old.mode) == (new.digest, new.mode):
            return []
        self._admission.admit(file, new)
        self._check_claims(path)
        self._check_place(edit, old, data)
        if file.kind is FileClass.UNTOUCHED and edit.other_path and new.digest == ABSENT:
            data = None  # It only goes along with its folder.
        if (
            old.digest not in (ABSENT, FOLDER, new.digest)
            and data is None
            and not (self._parks and spill_files.is_large(old))
        ):
            self._irreplaceable.add(path)
        self._keep(path, old.digest, data)
        self._keep(path, new.digest, new.data if new.size <= KEPT_BYTES else None)
        is_file = not path.endswith(b"/")
        carried = file.version.authors if self._cause in (Cause.UNDO, Cause.MERGE) else ()
        content = new._replace(data=None)
        new = content if new.size <= KEPT_BYTES else new
        change = Change(file, content, self._cause, edit.seen and is_file, carried, edit.other_path, reason=edit.reason)
        change.basis, change.inputs = edit.expected, edit.inputs
        if edit.other_path and old.digest == ABSENT:
            change.follows = guard.coordinator.files.get(edit.other_path).version.number
        self._changes.append(change)
        self._placements.append(DiskChange(path, old, new, edit.other_path, file.stamp if old.digest else None))
        guard.barrier.paths.add(path)
        if node is None or not (stat.S_ISREG(old.mode) and stat.S_ISREG(new.mode)):
            return []
        links = [edit._replace(path=link, other_path=None) for link in node.paths() if link not in self._edits]
        self._edits.update((link.path, link) for link in links)
        return links

    def _check_message(self, edit: Edit) -> None:
        """It has no place on the disk, so no rule about files concerns it."""
        file = self._guard.coordinator.files.get(edit.path)
        if file.version.digest != edit.expected:
            raise Hindered(edit.path, Hindrance.CHANGED)
        self._messages.append(Change(file, edit.content, self._cause, False, reason=edit.reason, basis=edit.expected))
        self._guard.barrier.paths.add(edit.path)

    def _check_claims(self, *paths: bytes) -> None:
        claims = self._guard.claims
        if claims.active and (bar := claims.bar(self._agent, *paths)):
            raise Barred(bar, claims.tell(self._agent, bar))

    def _check_place(self, edit: Edit, old: Content, data: bytes | None) -> None:
        guard, path = self._guard, edit.path
        if old.digest == ABSENT and guard.backing.probe(path.removesuffix(b"/")):
            other = self._edits.get(path[:-1] if path.endswith(b"/") else path + b"/")
            if other is None or other.content.digest != ABSENT or other.expected == ABSENT:
                raise Hindered(path.removesuffix(b"/"), Hindrance.IN_THE_WAY)
        node = guard.nodes.find(path)
        if node and node.handles:
            is_binary_file = old.binary or edit.content.binary or is_binary(edit.content.data or b"")
            if (data or b"").startswith(_SQLITE) or (is_binary_file and any(one.writes for one in node.handles)):
                raise Hindered(path, Hindrance.DATABASE)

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
            status = self._guard.backing.probe(folder[:-1])
            if status and stat.S_ISDIR(status.st_mode):
                present.add(folder)
                mode = status.st_mode
                break
            missing.append(folder)
        edits = [Edit(folder, ABSENT, folder_content(mode | stat.S_IRWXU)) for folder in missing]
        self._edits.update((edit.path, edit) for edit in edits)
        return edits

    def _keep(self, path: bytes, digest: bytes, data: bytes | None) -> None:
        if data is None or digest in self._kept:
            return
        self._kept[digest] = path
        if not self._rehearsal and not self._guard.coordinator.store.has_content(digest):
            self._blobs.append(Blob(digest, None, data))
            self._blob_bytes += len(data)
            if self._blob_bytes > _BATCH_BYTES:
                self._store_blobs()

    def _store_blobs(self) -> None:
        if self._blobs:
            self._guard.coordinator.store.write(Batch(blobs=self._blobs))
            self._blobs, self._blob_bytes = [], 0

    async def commit(self) -> Published:
        guard = self._guard
        self._check_claims(*(change.file.path for change in self._changes))  # One may have been reclaimed since.
        for digest, path in self._kept.items():  # Until the commit names it, retention may take it.
            if not guard.coordinator.store.has_content(digest):
                raise Hindered(path, Hindrance.CHANGED)
        try:
            changes = _paired(self._changes) + self._messages
            sequence = await guard.committer.commit_slowly(self._agent, changes, self._place)
            for change in self._changes:  # A file that is known by its stamp must not pass for a foreign edit.
                if change.content.size > KEPT_BYTES and (status := guard.backing.probe(change.file.path)):
                    guard.observer.holds(change.file, status)
        finally:
            for change in self._changes:
                path = change.file.path.removesuffix(b"/")
                guard.classes.changed(path)
                if (node := guard.nodes.find(path)) and node.handles:
                    self.open_nodes.append(node)
                guard.kernel.changed(path, keeps_pages=True)
                await self._pacer.yield_if_due()
        return Published(sequence, {change.file.path: change.file.version for change in self._changes})

    async def _place(self) -> None:
        guard = self._guard
        placer, path = Applier(guard.backing, guard.coordinator.contents, self._parks), b""
        if len(self._placements) > 1:
            await atomic_visibility.draw(guard, [one.path for one in self._placements], self._pacer)
        try:
            for path, step in placer.steps(self._placements):  # noqa: B007
                step()
                await self._pacer.yield_if_due()
        except Exception as problem:
            for _ in placer.take_back():
                await self._pacer.yield_if_due()
            if isinstance(problem, Overtaken):
                raise Hindered(problem.path, Hindrance.CHANGED) from None
            if isinstance(problem, OSError):
                problem.filename = path
            raise
