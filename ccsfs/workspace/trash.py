"""Keeps removed or overwritten files whose content the store cannot hold, under their digests in the journal.

A file gets a hard link here just before it loses its name, so nothing is copied and a rename onto it stays atomic.
Where the state is on another filesystem, the link is made in a folder that the mount hides, and the file is copied over
in the background. A file that is overwritten in place is copied first. The folders are the whole index: an entry's name
says all that is known of it, and a file beside it lists the paths that it was removed from.
"""

import contextlib
import errno
import heapq
import logging
import math
import os
import re
import stat
import time
from collections import Counter
from collections.abc import Callable, Collection
from typing import Final

import trio
from msgspec import Struct

from ccsfs.base import state_paths
from ccsfs.base.pacing import Pacer
from ccsfs.workspace.backing import Backing, closing, descriptor_path, write_all
from ccsfs.workspace.copying import copy
from ccsfs.workspace.disk_space import free_bytes
from ccsfs.workspace.moved_stamps import MovedStamps
from ccsfs.workspace.settings import LiveSettings
from coordinator.rules import ages
from coordinator.rules.model import KEPT_BYTES, Content
from coordinator.text.globs import within

log = logging.getLogger(__name__)

SPARED_BYTES: Final = 1 << 30
"""The disk keeps this much free, and as much again as the trash holds."""

_LEAST_BYTES: Final = 64 << 10  # What an entry counts for, which bounds their number.
_BLOCK_BYTES: Final = 512
_CHECK_SECONDS: Final = 60.0  # Other programs fill the disk too.
_GATHER_SECONDS: Final = 0.1
_HIDDEN: Final = state_paths.CONTROL_FOLDER.encode()
_WAITING: Final = b"trash-"
_PATHS: Final = b".paths"
_COPY: Final = b"copy"
_OVERWRITTEN: Final = b"overwritten"
_NAME: Final = re.compile(rb"([0-9a-f]{32})_(\d+)_(\d+)_(-?\d+)_(\d+|inf)")


class Kept(Struct, eq=False):
    name: bytes
    digest: bytes
    bytes_used: int
    since_ns: int
    mtime_ns: int  # When it was removed.
    most_seconds: float
    inode: int | None = None  # While it is on the workspace's filesystem.
    is_waiting: bool = False  # To be copied to the state's.

    @classmethod
    def named(cls, name: bytes) -> "Kept | None":
        if (found := _NAME.fullmatch(name)) is None:
            return None
        return cls(name, bytes.fromhex(found[1].decode()), int(found[2]), int(found[3]), int(found[4]), float(found[5]))

    @classmethod
    def of(cls, digest: bytes, bytes_used: int, since: float, mtime_ns: int, most_seconds: float) -> "Kept":
        kept = cls.named(b"%s_%d_%d_%d_%.0f" % (digest.hex().encode(), bytes_used, since * 1e9, mtime_ns, most_seconds))
        assert kept
        return kept

    @property
    def waiting_path(self) -> bytes:
        return _HIDDEN + b"/" + _WAITING + self.name


def _bytes_used(status: os.stat_result) -> int:
    """Some filesystems count a file's blocks late, so only a large one is taken to be sparse."""
    return max(_LEAST_BYTES, min(status.st_size, status.st_blocks * _BLOCK_BYTES + KEPT_BYTES))


class Trash:
    def __init__(
        self,
        backing: Backing,
        settings: LiveSettings,
        moved_stamps: MovedStamps,
        state_folder: str,
        now: Callable[[], float] = time.time,
    ) -> None:
        self._backing = backing
        self._settings = settings
        self._moved_stamps = moved_stamps
        self._now = now
        folder = os.path.join(state_folder, state_paths.TRASH)
        os.makedirs(folder, 0o700, exist_ok=True)
        self._fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        self._entries: dict[bytes, Kept] = {}
        self._queues: dict[float, dict[bytes, Kept]] = {}  # For each `most_seconds`, oldest first.
        self._waiting: dict[bytes, Kept] = {}
        self._bytes = 0
        self._wanted = trio.Event()
        self._copying: tuple[Kept, trio.Event] | None = None
        self._copies_overwritten = trio.Lock()
        self.links = Counter[int]()
        """How many of each inode's names are here. The mount does not count those."""
        self._load()

    def _load(self) -> None:
        """What a daemon's death has left half made goes."""
        is_beside = os.fstat(self._fd).st_dev == os.fstat(self._backing.fd).st_dev
        names, found = _listing(self._fd), {}
        for name, inode in names.items():
            if kept := Kept.named(name):
                found[kept.digest], kept.inode = kept, inode if is_beside else None
        with contextlib.suppress(OSError):
            for name, inode in self._backing.using(_HIDDEN, _listing, os.O_RDONLY | os.O_DIRECTORY).items():
                if name.startswith(_WAITING) and (kept := Kept.named(name.removeprefix(_WAITING))):
                    found[kept.digest], kept.inode, kept.is_waiting = kept, inode, True
        for kept in sorted(found.values(), key=lambda kept: kept.since_ns):
            self._add(kept)
        for name in names.keys() - {kept.name + end for kept in self._entries.values() for end in (b"", _PATHS)}:
            self._unlink(name)

    def find(self, digest: bytes) -> Kept | None:
        return self._entries.get(digest)

    def open(self, kept: Kept, flags: int = os.O_PATH) -> int:
        if kept.is_waiting:
            return self._backing.open(kept.waiting_path, flags)
        return os.open(kept.name, flags | os.O_NOFOLLOW, dir_fd=self._fd)

    def status(self, digest: bytes) -> os.stat_result | None:
        """None unless the file is really there."""
        if (kept := self.find(digest)) is None:
            return None
        with contextlib.suppress(OSError):
            if kept.is_waiting:
                return self._backing.probe(kept.waiting_path)
            return os.stat(kept.name, dir_fd=self._fd, follow_symlinks=False)
        return None

    def has_changed(self, content: Content) -> bool:
        """Since its removal, through an open handle or another hard link."""
        kept, status = self.find(content.digest), self.status(content.digest)
        return bool(kept and status and (status.st_mtime_ns, status.st_size) != (kept.mtime_ns, content.size))

    def has_room(self, status: os.stat_result) -> bool:
        return stat.S_ISREG(status.st_mode) and _bytes_used(status) <= self._most_bytes()

    def keep(self, path: bytes, digest: bytes, most_seconds: float = math.inf) -> bool:
        """Call this just before the file loses its name, and `cancel` if it has not. It moves the file's stamp."""
        if kept := self.find(digest):  # For another hard link.
            self._renew(kept, most_seconds)
        try:
            kept = kept or self._backing.using(path, lambda fd: self._link(fd, digest, most_seconds))
        except OSError as problem:
            log.info("%r is not kept in the trash: %s", path, problem)
            return False
        if kept:
            self._set_paths(kept, [*self._paths(kept), path])
            self.wake()
        return kept is not None

    def wants_copy(self, digest: bytes, status: os.stat_result) -> bool:
        """Of a file that is about to be overwritten in place. Another hard link of it would be overwritten too."""
        kept = self.find(digest)
        return (kept is None or kept.inode == status.st_ino) and self.has_room(status)

    async def keep_copy(self, paths: list[bytes], digest: bytes, most_seconds: float) -> None:
        """Like a removal, an overwrite never fails for the sake of the history."""
        async with self._copies_overwritten:
            try:
                with closing(self._backing.open(paths[0], os.O_RDONLY | os.O_NONBLOCK)) as source:
                    if not self.wants_copy(digest, status := os.fstat(source)):
                        return
                    with self._new_file(_OVERWRITTEN) as target:
                        await copy(source, target)
                        copied = os.fstat(target)
                linked = self.find(digest)
                kept = self._entry_for(digest, status, max(most_seconds, linked.most_seconds if linked else 0))
                kept.inode = copied.st_ino if copied.st_dev == status.st_dev else None  # A restore links to it.
                os.rename(_OVERWRITTEN, kept.name, src_dir_fd=self._fd, dst_dir_fd=self._fd)
            except OSError as problem:
                log.info("%r is not kept in the trash: %s", paths[0], problem)
                await trio.to_thread.run_sync(self._unlink, _OVERWRITTEN)
                return
            self._set_paths(kept, [*(self._paths(linked) if linked else ()), *paths])
            if linked:
                self._forget(digest)
                self._remove(linked)
            self._add(kept)
            self.wake()

    def cancel(self, path: bytes, digest: bytes) -> None:
        """The file has not lost its name after all, so this frees no space and takes no time."""
        if kept := self._without(path, digest):
            self._forget(digest)
            self._remove(kept)
            self._tidy()

    async def release(self, digests: dict[bytes, bytes]) -> None:
        """These are back in the workspace, at these paths. It may move their stamps."""
        going, pacer = [], Pacer()
        for path, digest in digests.items():
            going.append(self._without(path, digest))
            await pacer.yield_if_due()
        await self.drop(list(filter(None, going)))

    def _without(self, path: bytes, digest: bytes) -> Kept | None:
        """Returns the entry, unless it has to stay for another of its hard links."""
        if (kept := self.find(digest)) and len(paths := self._paths(kept)) > 1:
            paths.remove(path if path in paths else paths[0])
            self._set_paths(kept, paths)
            return None
        return kept

    async def chosen(self, scope: bytes, digests: Collection[bytes]) -> list[Kept]:
        """Those with these digests, and those that were removed at or under that path: the journal may have expired."""

        def is_chosen(kept: Kept) -> bool:
            return not scope or kept.digest in digests or any(within(path, scope) for path in self._paths(kept))

        entries = list(self._entries.values())
        return await trio.to_thread.run_sync(lambda: list(filter(is_chosen, entries)))

    async def purge(self, entries: list[Kept]) -> None:
        """Returns once no copy of them is left, not even one that has only been begun."""
        await self.drop(entries)
        if self._copying and self._copying[0] in entries:
            await self._copying[1].wait()

    async def drop(self, entries: list[Kept]) -> None:
        """To free a large file takes long, so a thread does it."""

        def remove() -> None:
            for kept in entries:
                self._remove(kept)

        if not (entries := [kept for kept in dict.fromkeys(entries) if self.find(kept.digest) is kept]):
            return
        for kept in entries:
            self._forget(kept.digest)
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(remove)
        self._tidy()

    def wake(self) -> None:
        """After requests, which may have filled the disk or changed the settings."""
        if self._entries:
            self._wanted.set()

    async def run(self) -> None:
        while True:
            self._wanted = trio.Event()
            await self.trim()
            if self._waiting:
                if not await self._copy_over(kept := next(iter(self._waiting.values()))):
                    await self.drop([kept])
                continue
            seconds = min(_CHECK_SECONDS, self._settings.current.history.trash_limits.keep_seconds)
            with trio.move_on_after(seconds if self._entries else math.inf) as timer:
                await self._wanted.wait()
            if timer.cancelled_caught:
                self._measure_again()
            await trio.sleep(_GATHER_SECONDS)

    async def trim(self) -> None:
        """What would expire first goes first."""
        keep_seconds = self._settings.current.history.trash_limits.keep_seconds
        now = ages.cutoff(self._now(), keep_seconds) + keep_seconds
        excess, going = self._bytes - self._most_bytes(), []

        def expiry(kept: Kept) -> float:
            return kept.since_ns / 1e9 + min(keep_seconds, kept.most_seconds)

        queues = [queue.values() for queue in self._queues.values()]
        for kept in heapq.merge(*queues, key=expiry):
            if excess <= 0 and expiry(kept) > now:
                break
            going.append(kept)
            excess -= kept.bytes_used
        await self.drop(going)

    def _most_bytes(self) -> int:
        room = (free_bytes(self._fd) + self._bytes - SPARED_BYTES) // 2
        return min(self._settings.current.history.trash_limits.size_bytes, room)

    def _measure_again(self) -> None:
        """A file that was open may have grown."""
        for kept in self._entries.values():
            if kept.inode and kept.bytes_used > KEPT_BYTES and (status := self.status(kept.digest)):
                self._bytes += _bytes_used(status) - kept.bytes_used
                kept.bytes_used = _bytes_used(status)

    def _entry_for(self, digest: bytes, status: os.stat_result, most_seconds: float) -> Kept:
        return Kept.of(digest, _bytes_used(status), self._now(), status.st_mtime_ns, most_seconds)

    def _renew(self, kept: Kept, most_seconds: float) -> None:
        """Its age counts from the latest removal. One that is waiting has only just come."""
        if kept.is_waiting:
            return
        new = Kept.of(kept.digest, kept.bytes_used, self._now(), kept.mtime_ns, max(most_seconds, kept.most_seconds))
        with contextlib.suppress(OSError):
            os.rename(kept.name, new.name, src_dir_fd=self._fd, dst_dir_fd=self._fd)
            del self._queues[kept.most_seconds][kept.digest]
            old_name, kept.name, kept.since_ns, kept.most_seconds = kept.name, new.name, new.since_ns, new.most_seconds
            self._queues.setdefault(kept.most_seconds, {})[kept.digest] = kept
            os.rename(old_name + _PATHS, kept.name + _PATHS, src_dir_fd=self._fd, dst_dir_fd=self._fd)

    def _link(self, fd: int, digest: bytes, most_seconds: float) -> Kept | None:
        status, source = os.fstat(fd), descriptor_path(fd).encode()
        if not self.has_room(status):
            return None
        kept = self._entry_for(digest, status, most_seconds)
        self._backing.will_change(fd, only_names=True)
        try:
            os.link(source, kept.name, dst_dir_fd=self._fd, follow_symlinks=True)
        except OSError as problem:
            if problem.errno != errno.EXDEV or status.st_dev != os.fstat(self._backing.fd).st_dev:
                raise
            if self._backing.probe(_HIDDEN) is None:
                self._backing.make_folder(_HIDDEN, 0o700)
            self._backing.link(fd, kept.waiting_path)
            kept.is_waiting = True
        kept.inode = status.st_ino
        self._add(kept)
        return kept

    async def _copy_over(self, kept: Kept) -> bool:
        """Returns whether that has worked. `drop` cuts it short."""
        self._copying = kept, (ended := trio.Event())
        try:
            with closing(self.open(kept, os.O_RDONLY)) as source, self._new_file(_COPY) as target:
                await copy(source, target, lambda: self.find(kept.digest) is kept)
            if self.find(kept.digest) is not kept:
                return False
            os.rename(_COPY, kept.name, src_dir_fd=self._fd, dst_dir_fd=self._fd)
            self._unlist_link(kept)
            await trio.to_thread.run_sync(self._remove_waiting, kept)
        except OSError as problem:
            log.info("a file cannot be copied to the trash: %s", problem)
            return False
        finally:
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(self._unlink, _COPY)
            self._copying = None
            ended.set()
        self._tidy()
        return True

    def _add(self, kept: Kept) -> None:
        self._entries[kept.digest] = self._queues.setdefault(kept.most_seconds, {})[kept.digest] = kept
        self._bytes += kept.bytes_used
        if kept.inode:
            self.links[kept.inode] += 1
        if kept.is_waiting:
            self._waiting[kept.digest] = kept

    def _forget(self, digest: bytes) -> None:
        kept = self._entries.pop(digest)
        del self._queues[kept.most_seconds][digest]
        self._bytes -= kept.bytes_used
        self._unlist_link(kept)

    def _unlist_link(self, kept: Kept) -> None:
        """Its name on the workspace's filesystem is about to go. If it has others, that is quick, and done here."""
        if kept.inode:
            with contextlib.suppress(OSError), closing(self.open(kept)) as fd, self._moved_stamps.changing_links(fd):
                if (is_shared := os.fstat(fd).st_nlink > 1) and kept.is_waiting:
                    self._remove_waiting(kept)
                elif is_shared:
                    self._unlink(kept.name)
            self.links[kept.inode] -= 1
            if not self.links[kept.inode]:
                del self.links[kept.inode]
        kept.inode, kept.is_waiting = None, False
        self._waiting.pop(kept.digest, None)

    def _paths(self, kept: Kept) -> list[bytes]:
        try:
            with open(os.open(kept.name + _PATHS, os.O_RDONLY, dir_fd=self._fd), "rb") as file:
                return file.read().split(b"\0")
        except OSError:
            return []

    def _set_paths(self, kept: Kept, paths: list[bytes]) -> None:
        with contextlib.suppress(OSError), self._new_file(kept.name + _PATHS) as fd:  # The digest still finds it.
            write_all(fd, b"\0".join(paths), 0)

    def _new_file(self, name: bytes) -> contextlib.AbstractContextManager[int]:
        return closing(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600, dir_fd=self._fd))

    def _remove(self, kept: Kept) -> None:
        self._remove_waiting(kept)
        self._unlink(kept.name)
        self._unlink(kept.name + _PATHS)

    def _remove_waiting(self, kept: Kept) -> None:
        """Any thread may, since no cut shows that folder and so none has to hear of it."""
        with contextlib.suppress(OSError):
            self._backing.using(_HIDDEN, lambda fd: os.unlink(_WAITING + kept.name, dir_fd=fd))

    def _unlink(self, name: bytes) -> None:
        with contextlib.suppress(OSError):
            os.unlink(name, dir_fd=self._fd)

    def _tidy(self) -> None:
        with contextlib.suppress(OSError):  # It is in use.
            if self._backing.probe(_HIDDEN):
                self._backing.remove_folder(_HIDDEN)


def _listing(fd: int) -> dict[bytes, int]:
    with os.scandir(fd) as entries:
        return {os.fsencode(entry.name): entry.inode() for entry in entries}
