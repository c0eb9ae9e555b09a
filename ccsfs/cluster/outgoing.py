"""What the other hosts get of each commit made here, and which commits go to the database next."""

import contextlib
import os
import stat
import time
from dataclasses import dataclass, field
from typing import Final

import msgspec
import trio

from ccsfs.base.retry import Retry
from ccsfs.cluster.locks import Locks
from ccsfs.cluster.named_views import NamedViews
from ccsfs.cluster.pending import PendingCommit, PendingCommits
from ccsfs.cluster.scan import Scan
from ccsfs.cluster.sharing import VIRTUAL, Sharing
from ccsfs.cluster.writers import Writers
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.barrier import Barrier
from coordinator.rules.agents import ELSEWHERE
from coordinator.rules.model import ABSENT, KEPT_BYTES, Cause
from coordinator.state.contents import digest_of
from coordinator.state.coordinator import Coordinator
from coordinator.state.journal import Commit
from coordinator.store.interface import Batch, Blob, Entry
from coordinator.store.postgres.commits import SharedCommit, has_content, specs_of
from coordinator.store.postgres.footprints import Footprint
from coordinator.store.postgres.replica import PATH, SHARED_KINDS, Replica, Undecided, with_dependents
from coordinator.store.records import decode_authors
from coordinator.text.masking import mask_command

TOO_BIG: Final = f"it is larger than the {KEPT_BYTES >> 20} MiB that can be shared with other hosts"

_MOST_OFFERS: Final = 256
_OFFER_BYTES: Final = 4 << 20
_SPEC_SECONDS: Final = 60.0  # A spec goes again after this, since it expires with the commits that brought it.


@dataclass(eq=False)
class Outgoing:
    """The replica's `Sender`."""

    _coordinator: Coordinator
    _replica: Replica
    _backing: Backing
    _barrier: Barrier
    _sharing: Sharing
    _locks: Locks
    _pending: PendingCommits
    _writers: Writers
    _scan: Scan
    _named_views: NamedViews
    _tails: dict[bytes, Blob] = field(default_factory=dict)
    _whole: dict[bytes, bytes] = field(default_factory=dict)  # The contents that the batch brings along.
    _specs_sent: dict[bytes, PendingCommit] = field(default_factory=dict)
    _newest: PendingCommit | None = None
    reads: dict[trio.lowlevel.Task, list[bytes]] = field(default_factory=dict)
    """What the batch that each task is making rests on."""

    def begin(self) -> None:
        """From now on, commits are shared."""
        self._replica.begin_sharing(self)
        self._coordinator.on_change.append(self._accepted)

    def describe(self, batch: Batch) -> Undecided | None:
        self._newest, self._tails = None, {}
        if batch.views:
            self._named_views.note(map(self._coordinator.files.peek, batch.views))
        records = [record for record in batch.records if record[0] in SHARED_KINDS]
        if not batch.entries and not records:
            return None
        lasts = {entry.path: entry for entry in batch.entries}
        found = [one for one in batch.entries if one.cause == Cause.FOUND and lasts[one.path] is not one]
        self._whole = {blob.digest: blob.data for blob in batch.blobs if not blob.base}
        entries = [shared for entry in lasts.values() for shared in self._shared(entry, batch, found)]
        self._whole = {}
        if not entries and not records:
            return None
        label = batch.entries[-1].agent if batch.entries else ""
        name = self._coordinator.agents.name_in(label)
        commit = SharedCommit(
            os.urandom(16), self._replica.host_name, [self.for_others(one) for one in entries], records, name
        )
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
        one.term = None if one.is_foreign else self._locks.term_for(footprint)
        return one

    def _has_sent(self, spec: bytes) -> bool:
        now = time.monotonic()
        self._specs_sent = {
            digest: sent
            for digest, sent in self._specs_sent.items()
            if not sent.loss and now - sent.since < _SPEC_SECONDS
        }
        return spec in self._specs_sent

    def _shared(self, entry: Entry, batch: Batch, found: list[Entry]) -> list[Entry]:
        path, was_shared = entry.path, entry.path in self._replica.paths
        if entry.cause == Cause.MOVE_FOLDER:
            return self._shared_move(entry)
        if was_shared and self._sharing.setting(path) is False:
            batch.records.append((PATH, path, None))
            return []
        if entry.digest == ABSENT:
            self._sharing.too_big.discard(path)
            if was_shared:
                with contextlib.suppress(Retry):
                    self._sharing.note_removal(path)
            return [entry] if was_shared else []
        try:
            return self._shared_version(entry, batch, was_shared, found) if self._sharing.shares(path) else []
        except Retry:  # Git has to be asked again, and a commit cannot wait.
            if was_shared or self._locks.term_for(Footprint.of([path])) is not None:
                self._keep_content(entry, batch)
                return [entry]
            self._scan.notice(path)
            return []

    def _shared_version(self, entry: Entry, batch: Batch, was_shared: bool, found: list[Entry]) -> list[Entry]:
        path = entry.path
        if not has_content(entry) or path.startswith(VIRTUAL):
            return [entry]
        previous, is_tracked = self._replica.latest(path) if was_shared else None, self._locks.is_tracked(path)
        tail = next((blob for blob in batch.blobs[-2:] if blob.digest == entry.digest and blob.base), None)
        if tail and previous and previous.size and tail.base == previous.digest and not found:
            if self._sharing.gains_secret(path, previous.digest, tail.data, is_tracked):
                return [_removal(entry, Cause.FOUND)]
            self._tails[tail.digest] = tail
            return [entry]
        data = self._keep_content(entry, batch)
        head = data[:16] if data is not None else self._sharing.head(path)
        old, had_content = previous.digest if previous else ABSENT, bool(previous and previous.size)
        gains_secret = old != entry.digest and self._sharing.gains_secret(path, old, data or b"", is_tracked)
        if stat.S_ISREG(entry.mode) and (gains_secret or self._sharing.stays_for_content(path, head, had_content)):
            return [_removal(entry, Cause.FOUND)] if was_shared else []
        if data is None and not was_shared:
            if entry.size > KEPT_BYTES:
                self._sharing.note_too_big(path)
            return []
        self._sharing.too_big.discard(path)
        return [entry]

    def _keep_content(self, entry: Entry, batch: Batch) -> bytes | None:
        """One host by itself leaves some content on the disk alone, until it is replaced."""
        data = self._whole.get(entry.digest)
        if data is not None or entry.size > KEPT_BYTES or not has_content(entry):
            return data
        data = self._coordinator.contents.get(entry.digest)
        for path in (entry.path, entry.other_path) if data is None else ():
            with contextlib.suppress(OSError):
                if path and digest_of(found := self._backing.read_as(path, entry.mode)) == entry.digest:
                    data = found
                    break
        if data is not None and not self._replica.has_content(entry.digest):
            batch.blobs.append(Blob(entry.digest, None, data))
            self._whole[entry.digest] = data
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

    def for_others(self, entry: Entry) -> Entry:
        """Process ids mean nothing on another host, so authors go by name or by label."""
        agents = self._coordinator.agents
        heirs = filter(None, map(agents.first_running, decode_authors(entry.authors)))
        names = dict.fromkeys(heir.name or f"{heir.label}@{self._replica.host_name}" for heir in heirs)
        return entry._replace(
            authors=msgspec.json.encode([[f"@{name}", ELSEWHERE] for name in names]),
            forced=bool(entry.forced),
            command=mask_command(entry.command),
        )

    def add(self, one: Undecided) -> None:
        self._newest = self._pending.add(one, self._tails)
        self._specs_sent |= dict.fromkeys(one.commit.specs, self._newest)

    def remove(self, one: Undecided) -> None:
        self._pending.decide(one.commit.id)

    def _accepted(self, commit: Commit) -> None:
        newest, self._newest = self._newest, None
        if newest and any(version.journaled for version in commit.versions):
            newest.agent = commit.agent
            self._writers.note(commit, newest)

    def offers(self) -> tuple[list[Undecided], list[Blob], list[Undecided]]:
        """The next commits for the database with their content, and one that can never go for want of that."""
        held, waiting = self._barrier.paths, self._pending.undecided()
        if held:  # A batch is journaled before it is on the disk, and may yet fail there.
            later = {one.commit.id for one in with_dependents(waiting, lambda one: not held.isdisjoint(one.paths))}
            waiting = [one for one in waiting if one.commit.id not in later]
        offers, blobs, size = list[Undecided](), dict[bytes, Blob](), 0
        for one in waiting[:_MOST_OFFERS]:
            for digest in (digest for digest in one.commit.digests() if digest not in blobs):
                blob = self._pending.by_id[one.commit.id].tails.get(digest)
                if blob is None:
                    if (data := self._coordinator.contents.get(digest)) is None:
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
