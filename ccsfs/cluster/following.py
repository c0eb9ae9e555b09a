"""Applies the workspace's journal to this host, in its order: first the disk, then the store, then the memory."""

import contextlib
import functools
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from typing import Final

import msgspec
import trio

from ccsfs.base.options import SPEC_BYTES_MAX
from ccsfs.base.pacing import Pacer
from ccsfs.cluster.claims import SharedClaims
from ccsfs.cluster.disk import Disk, collision, content_in
from ccsfs.cluster.named_views import NamedViews
from ccsfs.cluster.pending import PendingCommits
from ccsfs.cluster.rollback import Rollback
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.barrier import Barrier
from ccsfs.workspace.classes import is_product
from ccsfs.workspace.clock import Clock
from ccsfs.workspace.foreign_edits import restamp
from coordinator.rules.agents import FOREIGN, Agent, Role
from coordinator.rules.model import ABSENT, PUBLISHED, Cause, Content, File, FileClass, Reason
from coordinator.state.coordinator import Coordinator
from coordinator.state.journal import Change, Commit
from coordinator.store.interface import Batch, Blob, Entry
from coordinator.store.postgres import footprints
from coordinator.store.postgres.commits import SharedCommit, has_content
from coordinator.store.postgres.database import Logged
from coordinator.store.postgres.replica import INBOX, PATH, PURGE, SHARED_KINDS, Replica
from coordinator.text.decoding import is_binary

Fetch = Callable[[list[bytes]], Awaitable[list[Blob]]]

_FETCH_BYTES: Final = 2 << 20
_FETCH_DIGESTS: Final = 1000

_encode = msgspec.msgpack.Encoder().encode
_decode_inbox = msgspec.msgpack.Decoder(list[tuple[int, SharedCommit]]).decode


def _runs(page: list[Logged]) -> Iterator[list[Logged]]:
    """Only the outcome of a run is put on the disk. A folder's move and a base each stand alone."""
    run: list[Logged] = []
    for one in page:
        if one.commit.is_base or one.commit.moves():
            yield from filter(None, (run, [one]))
            run = []
        else:
            run.append(one)
    if run:
        yield run


@dataclass(eq=False)
class Follower:
    _coordinator: Coordinator
    _replica: Replica
    _clock: Clock
    _backing: Backing
    _barrier: Barrier
    _pending: PendingCommits
    _disk: Disk
    _rollback: Rollback
    _claims: SharedClaims
    _named_views: NamedViews
    purge_arrived: trio.Event = field(default_factory=trio.Event)

    async def resume(self) -> None:
        """Completes the run that a daemon's death cut short, which needs no database."""
        if stored := self._replica.record(INBOX, b""):
            run = [Logged(*one) for one in _decode_inbox(stored) if one[0] > self._replica.position]
            async with self._barrier.closed():
                await self._apply(run)

    async def follow(self, page: list[Logged], fetch: Fetch) -> None:
        replica = self._replica
        for run in _runs(page):
            for one in run:
                self._pending.decide(one.commit.id)
            if not self._rollback.is_under_way and all(one.commit.id in replica.outbox for one in run):
                for one in run:
                    replica.advance(one.position, one.commit.id, Batch())
                continue
            await self._fetch(run, fetch)
            async with self._barrier.closed():
                await self._apply(run)

    async def _fetch(self, run: list[Logged], fetch: Fetch) -> None:
        replica, contents, pacer = self._replica, self._coordinator.contents, Pacer()
        at_hand, wanted = dict[bytes, Blob](), dict[bytes, int]()
        for _, commit, blob in run:
            if blob and (blob.base is None or blob.base in at_hand or replica.has_content(blob.base)):
                at_hand.setdefault(blob.digest, blob)
                if blob.base is None:
                    contents.remember(blob.digest, blob.data)
            for entry in filter(has_content, commit.entries):
                if entry.digest not in at_hand and not replica.has_content(entry.digest):
                    wanted[entry.digest] = entry.size
                await pacer.yield_if_due()
            wanted |= {digest: SPEC_BYTES_MAX for digest in commit.specs if not replica.has_content(digest)}
        some, size = list[bytes](), 0
        for count, digest in enumerate(wanted, 1):
            some.append(digest)
            size += wanted[digest]
            if size > _FETCH_BYTES or len(some) == _FETCH_DIGESTS or count == len(wanted):
                replica.write_own(Batch(blobs=await fetch(some)))
                some, size = [], 0
        inbox = [] if self._disk.is_joining else [(INBOX, b"", _encode([one[:2] for one in run]))]
        replica.write_own(Batch(blobs=list(at_hand.values()), records=[*inbox]))

    async def _apply(self, run: list[Logged]) -> None:
        replica, pacer = self._replica, Pacer()
        if run and run[0].commit.is_base:
            await self._rollback.roll_back(
                lambda one: not one.is_foreign, Reason.CUT_OFF, "this host was away for longer than history is kept"
            )
            run = [run[0]._replace(commit=self._news_in(run[0].commit))]
        others = [one for one in run if one.commit.id not in replica.outbox]
        for one in run:
            self._pending.decide(one.commit.id)
        if others and not self._disk.is_joining:
            await self._put_on_disk(others)
        for one in run:
            batch = Batch(records=[(INBOX, b"", None)] if one is run[-1] else [])
            if one.commit.id in replica.outbox:
                replica.advance(one.position, one.commit.id, batch)
            else:
                self._journal(one, batch)
            if self._disk.is_joining:
                await pacer.yield_if_due()

    def _news_in(self, base: SharedCommit) -> SharedCommit:
        """What a base says that this host does not know, its own undecided commits aside."""
        replica, first_own = self._replica, dict[bytes, int | None]()
        shared, present = set(replica.paths), {entry.path for entry in base.entries}
        for one in reversed(replica.outbox.values()):
            first_own.update(dict.fromkeys(one.paths, one.sequence))
            for kind, path, record in one.records_before:
                if kind == PATH:
                    (shared.discard if record is None else shared.add)(path)
        entries = []
        for path in sorted(shared - present, reverse=True):
            last = replica.before(path, first_own.get(path))
            entries.append(
                Entry(path, last.number + 1 if last else 1, 0, Cause.REMOVE.value, ABSENT, 0, 0, time.time())
            )
        for entry in base.entries:
            last = replica.before(entry.path, first_own.get(entry.path)) if entry.path in shared else None
            if last is None or (last[1:3], content_in(last)) != (entry[1:3], content_in(entry)):
                entries.append(entry)
        news = [record for record in base.records if replica.record(*record[:2]) != record[2]]
        kept = {record[:2] for record in base.records}
        own = [(kind, name) for kind in SHARED_KINDS for name, _ in replica.records(kind)]
        return SharedCommit(base.id, "", entries, [(*key, None) for key in own if key not in kept] + news)

    async def _put_on_disk(self, others: list[Logged]) -> None:
        goal, other_paths = dict[bytes, Content](), dict[bytes, bytes | None]()
        for _, commit, blob in others:
            for entry in commit.versions():
                other_paths[entry.path] = None if entry.path in goal else entry.other_path
                goal[entry.path] = _grown(goal.get(entry.path), content_in(entry), blob)
        moves = others[0].commit.moves()
        footprint = functools.cache(lambda: footprints.joined(one.commit.footprint() for one in others))
        known = {entry.digest for one in others for entry in one.commit.entries}
        by = self._label(others[-1].commit, others[-1].commit.entries[-1]) if others[-1].commit.entries else ""

        async def roll_back() -> bool:
            self._rollback.settle(goal, (folder for move in moves for folder in move))
            return await self._rollback.roll_back(
                lambda one: one.footprint.collides_after(footprint()), Reason.COLLIDED, collision(by)
            )

        together = [one.commit.entries for one in others if len(one.commit.entries) > 1]
        members = [one.path for entries in together for one in entries if one.cause in PUBLISHED]
        await self._disk.drop_names({path: goal[path] for path in members})
        self._barrier.paths.update(goal)
        await self._disk.let_readers_finish(path for path, new in goal.items() if not new.base)
        await self._disk.hide(members)
        await roll_back()
        for source, target in moves:
            self._disk.move_folder(source, target)
        while goal:
            await self._disk.put(self._applicable(goal), known, other_paths, by)
            if not await roll_back():  # Nothing may have been made here on top of the old versions meanwhile.
                break

    def _applicable(self, goal: dict[bytes, Content]) -> dict[bytes, Content]:
        """Content that has been purged is followed by a later version. A file that is not shared is not removed."""
        shared = self._replica.paths
        return {
            path: new
            for path, new in goal.items()
            if (path in shared if new.digest == ABSENT else self._disk.can_put(new))
        }

    def _label(self, commit: SharedCommit, entry: Entry) -> str:
        label = f"{entry.agent}@{commit.host}" if entry.agent and commit.host else entry.agent
        return label.removesuffix(f"@{self._replica.host_name}")

    def _journal(self, logged: Logged, batch: Batch) -> None:
        replica, coordinator, commit = self._replica, self._coordinator, logged.commit
        now = self._clock.now()
        batch.entries = [
            one._replace(agent=self._label(commit, one), time=min(one.time, now.time)) for one in commit.entries
        ]
        batch.folder_moves = commit.moves()
        batch.records += [*commit.records, *replica.path_records(commit)]
        entries = [entry for entry in batch.entries if entry.cause != Cause.MOVE_FOLDER]
        files = {entry.path: coordinator.files.get(entry.path) for entry in entries}
        firsts = {entry.path: entry for entry in reversed(entries)}
        for path, file in files.items():
            file.kind = FileClass.GUARDED
            follows = file.version.journaled and (file.version.number, file.version.part) < firsts[path][1:3]
            if not follows:
                replica.end_own_history(firsts[path])
                coordinator.files.reload(file)
        outdated = [file for file in files.values() if any(not view.saved for view in file.views.values())]
        for file in outdated:
            coordinator.saved_views.add(batch, file)
        replica.advance(logged.position, commit.id, batch)
        coordinator.saved_views.saved(batch, outdated)
        with contextlib.suppress(OSError):  # Without the mark, the next mount compares the disk itself.
            replica.mark_applied()
        if batch.folder_moves:
            coordinator.folders_moved(self._agent_of(commit, batch.entries[0]), batch.folder_moves, now.time)
        if entries:
            versions = [coordinator.files.version_from(entry) for entry in entries]
            inline = logged.blob.digest if logged.blob and not logged.blob.base else None
            for entry, version in zip(entries, versions, strict=True):
                version.moment, version.kept = (
                    now.moment,
                    version.digest == inline or replica.has_content(version.digest),
                )
                version.binary = version.cause is Cause.APPEND and files[entry.path].version.binary
            changes = [Change(files[one.path], content_in(one), Cause(one.cause), seen=False) for one in entries]
            coordinator.accept(Commit(self._agent_of(commit, entries[-1]), now, changes, versions), journaled=True)
        for file in files.values() if not self._disk.is_joining else ():
            self._note_on_disk(file)
        if not self._disk.is_joining:
            self._named_views.adopt(commit)
        self._claims.note_records(kinds := {kind for kind, *_ in commit.records})
        if PURGE in kinds:
            self.purge_arrived.set()

    def _note_on_disk(self, file: File) -> None:
        """So that the next append need not read the file."""
        version = file.version
        if data := self._coordinator.contents.in_memory(version.digest):
            version.binary, version.product = is_binary(data), is_product(data)
        status = self._backing.probe(file.path) if data or version.cause is Cause.APPEND else None
        if status and status.st_size == version.size and version.kept:
            restamp(file, status)

    def _agent_of(self, commit: SharedCommit, entry: Entry) -> Agent:
        """A name is the same agent on every host."""
        name = commit.name or entry.agent or FOREIGN
        parent = self._coordinator.agents.named(name)
        return Agent("", Role.PROGRAM, entry.agent, name=name, command=entry.command, parent=parent, ended=True)


def _grown(earlier: Content | None, new: Content, blob: Blob | None) -> Content:
    """A run of appends adds up to one tail."""
    if blob is None or blob.digest != new.digest or blob.base is None:
        return new
    if earlier is None:
        return new._replace(data=blob.data, base=blob.base)
    is_joined = earlier.base is not None and earlier.digest == blob.base
    return new._replace(data=(earlier.data or b"") + blob.data, base=earlier.base) if is_joined else new
