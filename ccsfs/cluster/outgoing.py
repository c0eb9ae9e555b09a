"""What the other hosts get of each commit made here, and the wait for the database's verdict on it."""

import contextlib
import logging
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Final

import msgspec
import trio

from ccsfs.base.retry import Retry
from ccsfs.cluster.locks import Locks
from ccsfs.cluster.sharing import VIRTUAL, Sharing
from ccsfs.features.guard import Guard
from coordinator.rules.agents import Agent
from coordinator.rules.model import ABSENT, KEPT_BYTES, Cause, Reason
from coordinator.state.contents import digest_of
from coordinator.state.journal import Commit
from coordinator.store.interface import Batch, Blob, Entry
from coordinator.store.postgres.commits import SharedCommit, has_content, specs_of
from coordinator.store.postgres.footprints import Footprint
from coordinator.store.postgres.replica import SHARED_KINDS, Replica, Undecided, with_dependents
from coordinator.store.records import decode_authors

log = logging.getLogger(__name__)

TOO_BIG: Final = f"it is larger than the {KEPT_BYTES >> 20} MiB that can be shared with other hosts"

_MOST_OFFERS: Final = 256
_OFFER_BYTES: Final = 4 << 20
_SPEC_SECONDS: Final = 60.0  # A spec goes again after this, since it expires with the commits that brought it.


class PendingCommit:
    """Of one undecided commit, since this daemon started."""

    def __init__(self) -> None:
        self.since = time.monotonic()
        self.agent: Agent | None = None
        self.tails: dict[bytes, Blob] = {}
        self.known = trio.Event()
        self.loss: tuple[Reason, str] | None = None  # Why it was taken back.
        self.line: str | None = None  # The same for its agent's stderr.


class Outgoing:
    def __init__(
        self, guard: Guard, replica: Replica, sharing: Sharing, holds: Locks, wake: Callable[[], None]
    ) -> None:
        self._guard = guard
        self._replica = replica
        self._sharing = sharing
        self._holds = holds
        self._wake = wake
        self._tails: dict[bytes, Blob] = {}
        self._specs_sent: dict[bytes, PendingCommit] = {}
        self._newest: PendingCommit | None = None
        self._gatherers: dict[object, tuple[Footprint, list[PendingCommit]]] = {}
        self.host = ""
        self.reads: dict[trio.lowlevel.Task, list[bytes]] = {}
        """What the publication that each task is making rests on."""
        self.fates = {commit_id: PendingCommit() for commit_id in replica.outbox}
        self.made = trio.Event()
        self.too_big: set[bytes] = set()
        self.on_commit: Callable[[Commit, PendingCommit], None] = lambda *_: None
        self.on_views: Callable[[Iterable[bytes]], None] = lambda _: None
        self.on_doubt: Callable[[bytes], None] = lambda _: None

    def begin(self) -> None:
        """From now on, commits are shared."""
        self._replica.describe, self._replica.on_undecided = self._describe, self._made
        self._replica.on_withdrawn = lambda one: self.decide(one.commit.id)
        self._guard.coordinator.on_change.append(self._accepted)

    def _describe(self, batch: Batch) -> Undecided | None:
        self._newest, self._tails = None, {}
        if batch.views:
            self.on_views(batch.views)
        records = [record for record in batch.records if record[0] in SHARED_KINDS]
        if not batch.entries and not records:
            return None
        lasts = {entry.path: entry for entry in batch.entries}
        found = [one for one in batch.entries if one.cause == Cause.FOUND and lasts[one.path] is not one]
        entries = [shared for entry in lasts.values() for shared in self._shared(entry, batch, found)]
        if not entries and not records:
            return None
        label = batch.entries[-1].agent if batch.entries else ""
        name = label if f"@{label}" in self._guard.coordinator.agents.running else None
        commit = SharedCommit(os.urandom(16), self.host, [self.for_others(one) for one in entries], records, name)
        commit.specs = [digest for digest in specs_of(entries) if not self._has_sent(digest)]
        names = self._replica.path_records(commit)
        batch.records += names
        commit.renamed_in = list({path.removesuffix(b"/").rpartition(b"/")[0] for _, path, _ in names})
        footprint = commit.footprint(self.reads.get(trio.lowlevel.current_task(), ()) if self.reads else ())
        one = Undecided(commit, footprint, moves=batch.folder_moves, found=found)
        one.paths = [path for path, entry in lasts.items() if entry.cause != Cause.MOVE_FOLDER]
        for path in self._replica.paths.intersection(target + b"/" for _, target in one.moves):
            if last := self._replica.latest(path):
                one.replaced.append(last._replace(path=path, basis=None, forced=bool(last.forced)))
        one.is_foreign = not records and all(entry.cause in (Cause.FOUND, Cause.FOREIGN) for entry in entries)
        one.term = None if one.is_foreign else self._holds.term_for(footprint)
        return one

    def _has_sent(self, spec: bytes) -> bool:
        now = time.monotonic()
        self._specs_sent = {
            digest: fate
            for digest, fate in self._specs_sent.items()
            if not fate.loss and now - fate.since < _SPEC_SECONDS
        }
        return spec in self._specs_sent

    def _shared(self, entry: Entry, batch: Batch, found: list[Entry]) -> list[Entry]:
        path, was_shared = entry.path, entry.path in self._replica.paths
        if entry.cause == Cause.MOVE_FOLDER:
            return self._shared_move(entry)
        if was_shared and self._sharing.setting(path) is False:
            self._replica.forget_path(path, batch)
            return []
        if entry.digest == ABSENT:
            self.too_big.discard(path)
            if was_shared:
                with contextlib.suppress(Retry):
                    self._sharing.note_removal(path)
            return [entry] if was_shared else []
        try:
            return self._shared_version(entry, batch, was_shared, found) if self._sharing.shares(path) else []
        except Retry:  # Git has to be asked again, and a commit cannot wait.
            if was_shared or self._holds.term_for(Footprint.of([path])) is not None:
                self._keep_content(entry, batch)
                return [entry]
            self.on_doubt(path)
            return []

    def _shared_version(self, entry: Entry, batch: Batch, was_shared: bool, found: list[Entry]) -> list[Entry]:
        path = entry.path
        if not has_content(entry) or path.startswith(VIRTUAL):
            return [entry]
        previous = self._replica.latest(path) if was_shared else None
        tail = next((blob for blob in batch.blobs[-2:] if blob.digest == entry.digest and blob.base), None)
        if tail and previous and tail.base == previous.digest and not found:
            self._tails[tail.digest] = tail
            return [entry]
        data = self._keep_content(entry, batch)
        head = data[:16] if data is not None else self._sharing.head(path)
        if stat.S_ISREG(entry.mode) and self._sharing.stays_for_content(path, head, bool(previous and previous.size)):
            return [_removal(entry, Cause.FOUND)] if was_shared else []
        if data is None and not was_shared:
            if entry.size > KEPT_BYTES:
                self.note_too_big(path)
            return []
        self.too_big.discard(path)
        return [entry]

    def _keep_content(self, entry: Entry, batch: Batch) -> bytes | None:
        """One host by itself leaves some content on the disk alone, until it is replaced."""
        data = next((blob.data for blob in batch.blobs[-4:] if blob.digest == entry.digest and not blob.base), None)
        if data is not None or entry.size > KEPT_BYTES or not has_content(entry):
            return data
        data = self._guard.coordinator.contents.get(entry.digest)
        for path in (entry.path, entry.other_path) if data is None else ():
            with contextlib.suppress(OSError):
                read = self._guard.backing.read_link if stat.S_ISLNK(entry.mode) else self._guard.backing.read
                if path and digest_of(found := read(path)) == entry.digest:
                    data = found
                    break
        if data is not None and not self._replica.has_content(entry.digest):
            batch.blobs.append(Blob(entry.digest, None, data))
        return data

    def _shared_move(self, move: Entry) -> list[Entry]:
        """To the others, a folder that leaves for a place that is not shared is removed."""
        inside = self._replica.paths_in(move.other_path or b"")
        try:
            is_followed = self._sharing.shares(move.path + b"/")
        except Retry:
            is_followed = True
        if is_followed:
            return [move] if inside else []
        lasts = ((path, self._replica.latest(path)) for path in sorted(inside, reverse=True))
        return [
            _removal(move._replace(path=path, number=last.number + 1), Cause.REMOVE) for path, last in lasts if last
        ]

    def note_too_big(self, path: bytes) -> None:
        if path not in self.too_big:
            self.too_big.add(path)
            log.warning("%r is too big to share, and stays on this host", path)

    def for_others(self, entry: Entry) -> Entry:
        """Process ids mean nothing on another host, so authors go by name or by label."""
        agents = self._guard.coordinator.agents
        heirs = filter(None, map(agents.first_running, decode_authors(entry.authors)))
        names = dict.fromkeys(heir.name or f"{heir.label}@{self.host}" for heir in heirs)
        return entry._replace(authors=msgspec.json.encode([[f"@{name}"] for name in names]), forced=bool(entry.forced))

    def _made(self, one: Undecided) -> None:
        self._newest = self.fates[one.commit.id] = PendingCommit()
        self._newest.tails = self._tails
        self._specs_sent |= dict.fromkeys(one.commit.specs, self._newest)
        for footprint, fates in self._gatherers.values():
            if footprint.collides_after(one.footprint):
                fates.append(self._newest)
        self.made.set()
        self._wake()

    def _accepted(self, commit: Commit) -> None:
        fate, self._newest = self._newest, None
        if fate and any(version.journaled for version in commit.versions):
            fate.agent = commit.agent
            self.on_commit(commit, fate)

    def decide(self, commit_id: bytes) -> None:
        if fate := self.fates.pop(commit_id, None):
            fate.known.set()

    def undecided(self) -> list[Undecided]:
        return [one for commit_id, one in self._replica.outbox.items() if commit_id in self.fates]

    def touching(self, footprint: Footprint) -> list[PendingCommit]:
        """Of those that write there. One that has only read there may be lost without harm to what is written."""
        return [self.fates[one.commit.id] for one in self.undecided() if footprint.collides_after(one.footprint)]

    @contextlib.contextmanager
    def gathering(self, footprint: Footprint) -> Iterator[list[PendingCommit]]:
        """The same for a caller that waits between its commit and its look: a fate that is known is forgotten."""
        key = object()
        self._gatherers[key] = footprint, (fates := self.touching(footprint))
        try:
            yield fates
        finally:
            del self._gatherers[key]

    def offers(self) -> tuple[list[Undecided], list[Blob], list[Undecided]]:
        """The next commits for the database with their content, and one that can never go for want of that."""
        held, waiting = self._guard.barrier.paths, self.undecided()
        if held:  # A publication is journaled before it is on the disk, and may yet fail there.
            later = {one.commit.id for one in with_dependents(waiting, lambda one: not held.isdisjoint(one.paths))}
            waiting = [one for one in waiting if one.commit.id not in later]
        offers, blobs, size = list[Undecided](), dict[bytes, Blob](), 0
        for one in waiting[:_MOST_OFFERS]:
            for digest in (digest for digest in one.commit.digests() if digest not in blobs):
                blob = self.fates[one.commit.id].tails.get(digest)
                if blob is None:
                    if (data := self._guard.coordinator.contents.get(digest)) is None:
                        if any(entry.digest == digest for entry in one.commit.entries):
                            return [], [], [one]
                        continue  # A commit can do without its spec.
                    blob = Blob(digest, None, data)
                blobs[digest], size = blob, size + len(blob.data)
            offers.append(one)
            if size > _OFFER_BYTES:
                break
        return offers, list(blobs.values()), []


def _removal(entry: Entry, cause: Cause) -> Entry:
    return entry._replace(cause=cause.value, digest=ABSENT, size=0, mode=0, other_path=None, basis=None)
