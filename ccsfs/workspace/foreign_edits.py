"""Finds a path's file and brings its version up to date with the disk, which is how foreign edits are caught."""

import contextlib
import functools
import os
import stat
import time
from collections.abc import Callable
from enum import IntEnum
from typing import Final

import xxhash

from ccsfs.base import pacing, retry
from ccsfs.base.linux.syscalls import birth_time_ns
from ccsfs.workspace.backing import MISSING, Backing, is_old_enough, read_range, stamp
from ccsfs.workspace.barrier import Barrier
from ccsfs.workspace.classes import Classifier, is_side_file
from ccsfs.workspace.clock import Clock
from ccsfs.workspace.content import HEAD_BYTES, content_of, folder_content, read_content
from ccsfs.workspace.moved_stamps import MovedStamps
from ccsfs.workspace.nodes import Node
from coordinator.rules import staleness, views
from coordinator.rules.addresses import is_reserved
from coordinator.rules.agents import Agent
from coordinator.rules.model import ABSENT, KEPT_BYTES, NOTHING, Cause, Content, File, FileClass, Now, Version
from coordinator.state.coordinator import Coordinator
from coordinator.state.journal import Change
from coordinator.text.decoding import is_binary
from coordinator.text.globs import within

_OWN_CHANGES: Final = 75_000
_HASHERS: Final = 512
_FILES_PER_SLICE: Final = 100


class Care(IntEnum):
    """When to hash a file whose stamp has not moved."""

    NEVER = 0  # For an append, which must cost only what it adds.
    IF_RECENT = 1
    ALWAYS = 2  # Before anything is destroyed.


def restamp(file: File, status: os.stat_result) -> None:
    """The daemon has just left the file's present version on the disk."""
    file.stamp, file.trusted = stamp(status), False


def subject_of(agent: Agent, files: list[File]) -> File:
    """Of the names of one inode, the one under which `agent` saw it last."""
    if len(files) == 1:
        return files[0]
    now = time.time()
    return max(files, key=lambda file: found[1].at if (found := views.judged_by(agent, file, now)) else 0)


class Inspector:
    """Finding a file may raise `Retry`. Looking at one that was found does not."""

    def __init__(
        self,
        coordinator: Coordinator,
        clock: Clock,
        backing: Backing,
        barrier: Barrier,
        classes: Classifier,
        moved_stamps: MovedStamps,
        commit_foreign: Callable[[Change, Now], None],
        mounted_ns: int | None = None,
    ) -> None:
        self._coordinator = coordinator
        self._clock = clock
        self._backing = backing
        self._barrier = barrier
        self._classes = classes
        self._moved_stamps = moved_stamps
        self._commit_foreign = commit_foreign
        self._started_ns = time.time_ns()
        self._mounted_ns = mounted_ns or self._started_ns
        self._own_changes: dict[int, int] = {}
        self._earlier_own_changes: dict[int, int] = {}
        self._hashers: dict[bytes, xxhash.xxh3_128] = {}
        self.unsettled: dict[File, Callable[[], None]] = {}
        """Files that a handle has written through to, with the call that commits that."""

    def file(self, path: bytes, reading: bool = False) -> File | None:
        """The file at `path` with its class, or None where the guard has nothing to do."""
        if self._barrier.paths:
            self._barrier.wait_for_file(path)
        if self._barrier.sole_writer and not reading:
            self._barrier.wait_to_write()
        kind = self._classes.of(path).kind
        if kind is FileClass.UNTOUCHED:
            return None
        files = self._coordinator.files
        if kind is FileClass.DERIVED:
            # A database reads its side files and then replaces them, under its own locks.
            file = files.get(path) if reading and not is_side_file(path) else files.peek(path)
            if file is None or not (reading or file.views):
                return None
        else:
            file = files.get(path)
            if file.version.product:
                kind = self._classes.of(path, product=True).kind
            self._classes.before_look(file)
        file.kind = kind
        return file

    def files(self, node: Node, reading: bool = False) -> list[File]:
        """One for each hard link, the guarded ones first."""
        files = []
        for path in node.paths():
            if file := self.file(path, reading):
                files.append(file)
        if len(files) > 1:
            files.sort(key=lambda file: file.kind is not FileClass.GUARDED)
        return files

    async def catch_up(self, files: list[File]) -> None:
        """Inspects those whose stamp has moved, and serves the mount in between."""

        def look(file: File) -> None:
            status = self._backing.probe(file.path)
            if (stamp(status) if status else None) != file.stamp or (status is None and file.version.digest):
                self.inspect(file.path)

        async for some in pacing.slices(files, _FILES_PER_SLICE):
            for file in some:
                if file not in self.unsettled and file.path not in self._barrier.paths:
                    with contextlib.suppress(OSError):
                        await retry.run(functools.partial(look, file))

    def inspect(self, path: bytes, care: Care = Care.IF_RECENT) -> File | None:
        """The file at `path`, as it is on the disk now."""
        file = self.file(path, reading=True)
        if file:
            self.look_at_path(file, care)
        return file

    def settle(self, scope: bytes = b"") -> None:
        """Brings what open handles have written through, at or under that path, into the journal."""
        for settle in {settle for file, settle in self.unsettled.items() if within(file.path, scope)}:
            settle()

    def read(self, path: bytes) -> tuple[File, bytes | None]:
        """The file or folder as it is on the disk now, whatever its class, and its bytes."""
        if is_reserved(path):  # `log`, `show` and `lineage` take a message by its path.
            return self._coordinator.files.get(path), None
        if path.endswith(b"/"):
            self._barrier.wait_for_file(path)
            return self.look_at_folder(path), None
        file = self.file(path, reading=True)
        if file is None:
            file = self._coordinator.files.get(path)
            file.kind = self._classes.of(path).kind
        return file, self.look_at_path(file, Care.ALWAYS)[1]

    def was_just_removed(self, path: bytes) -> bool:
        file = self._coordinator.files.peek(path)
        return file is not None and staleness.was_just_removed(file, time.time())

    def present(self, path: bytes) -> File:
        """For a commit that holds the barrier: it has read its own files, and to ask again would wait for itself."""
        return self._coordinator.files.get(path) if path in self._barrier.paths else self.read(path)[0]

    def look_at_folder(self, path: bytes) -> File:
        """`path` ends with its slash."""
        file, (content, since) = self._coordinator.files.get(path), self.folder_on_disk(path)
        if content != file.version.content():
            self._coordinator.found(file, content, since)
        return file

    def folder_on_disk(self, path: bytes) -> tuple[Content, float]:
        status = self._backing.probe(path[:-1])
        if status and stat.S_ISDIR(status.st_mode):
            return folder_content(status.st_mode), status.st_mtime
        return NOTHING, time.time()

    def look(self, file: File, fd: int | None, status: os.stat_result, care: Care) -> bytes | None:
        """Looks at a regular file that is open. Returns its bytes if that took reading them."""
        if settle := self.unsettled.get(file):
            settle()
        present, size = stamp(status), status.st_size
        if file.stamp == present:
            if fd is None or size > KEPT_BYTES or care is Care.NEVER or (file.trusted and care is Care.IF_RECENT):
                return None
            trusted, data = is_old_enough(status), read_range(fd, 0, size)
            if data == self._coordinator.contents.in_memory(file.version.digest):
                file.trusted = trusted
                return data
            content = content_of(data, status.st_mode)
        else:
            trusted, content = is_old_enough(status), read_content(fd, status)
            if size > KEPT_BYTES:
                content = content._replace(digest=self._moved_stamps.version_digest(status))
        self._found(file, content, status, care)
        file.stamp, file.trusted = present, trusted
        return content.data

    def look_at_path(self, file: File, care: Care) -> tuple[os.stat_result | None, bytes | None]:
        """Looks at whatever the file's path leads to. Anything but a regular file or a symlink counts as absent."""
        if stat.S_ISREG(file.version.mode) and (found := self._look_at_regular(file, care)):
            return found
        while (status := self._backing.probe(file.path)) and stat.S_ISREG(status.st_mode):
            try:
                if found := self._look_at_regular(file, care, is_sure=True):
                    return found
            except PermissionError:
                return status, self.look(file, None, status, care)
        if settle := self.unsettled.get(file):
            settle()
        content = NOTHING
        if status and stat.S_ISLNK(status.st_mode):
            content = content_of(self._backing.read_link(file.path), status.st_mode)
        self._found(file, content, status, Care.ALWAYS)
        file.stamp = stamp(status) if status else None
        return status, content.data

    def _look_at_regular(
        self, file: File, care: Care, is_sure: bool = False
    ) -> tuple[os.stat_result, bytes | None] | None:
        """None if the path leads to something else now."""
        try:
            fd = self._backing.open(file.path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        except OSError as problem:
            if is_sure and problem.errno not in MISSING:
                raise
            return None
        try:
            status = os.fstat(fd)
            return (status, self.look(file, fd, status, care)) if stat.S_ISREG(status.st_mode) else None
        finally:
            os.close(fd)

    def keep_version(self, file: File, status: os.stat_result) -> None:
        """The daemon has moved the file's stamp, as a rename does. That is all that a large file is known by."""
        restamp(file, status)
        if status.st_size > KEPT_BYTES and file.kind is FileClass.GUARDED and file.version.digest != ABSENT:
            self._moved_stamps.note(status, file.version.digest)

    def note_own_change(self, inode: int) -> None:
        """An unguarded file was changed through the mount: if it becomes guarded, that was no foreign edit."""
        if len(self._own_changes) >= _OWN_CHANGES:
            self._earlier_own_changes, self._own_changes = self._own_changes, {}
        self._own_changes[inode] = time.time_ns()

    def read_growth(self, fd: int, status: os.stat_result, base: Version) -> tuple[Content, bytes | None]:
        """What a file holds that has only grown since `base`, and the bytes of that if they had to be read."""
        hasher, before = self._hashers.pop(base.digest, None), None
        if hasher is None or not base.kept:
            before = read_range(fd, 0, base.size)
            hasher = xxhash.xxh3_128(before)
            if hasher.digest() != base.digest:
                return read_content(fd, status), None
        tail = read_range(fd, base.size, status.st_size)
        hasher.update(tail)
        if len(self._hashers) >= _HASHERS:
            del self._hashers[next(iter(self._hashers))]
        digest = hasher.digest()
        self._hashers[digest] = hasher
        binary = base.binary or (base.size < HEAD_BYTES and is_binary(os.pread(fd, HEAD_BYTES, 0)))
        return Content(digest, base.size + len(tail), status.st_mode, tail, base.digest, binary, base.product), before

    def _found(self, file: File, content: Content, status: os.stat_result | None, care: Care) -> None:
        version, guarded = file.version, file.kind is FileClass.GUARDED
        if content.data:
            self._coordinator.secrets.learn(file.path, content.data)
        # Text is the base of a later diff. Other bytes matter only when they are about to be replaced.
        if not guarded or (content.binary and care is not Care.ALWAYS):
            content = content._replace(data=None)
        if content.digest == version.digest:
            if content.digest != ABSENT:
                version.size, version.mode = content.size, content.mode
                version.binary, version.product = content.binary, content.product
                if content.data is not None:
                    self._coordinator.contents.remember(content.digest, content.data)
            return
        if is_reserved(file.path):  # The disk has no say in those.
            return
        if guarded and (status is None or version.digest != ABSENT or self._is_new(file, status)):
            now = self._clock.now()
            now = now.back_to(min(now.time, status.st_ctime)) if status else now
            self._commit_foreign(Change(file, content, Cause.FOREIGN, seen=False), now)
        else:
            self._coordinator.found(file, content, status.st_mtime if status else time.time())

    def _is_new(self, file: File, status: os.stat_result) -> bool:
        """Was this file, which has no version yet, made behind the mount?"""
        own_ns = self._own_changes.get(status.st_ino) or self._earlier_own_changes.get(status.st_ino)
        # An earlier daemon may have died just as it had created an empty one.
        since_ns = own_ns or (self._mounted_ns if status.st_size else self._started_ns)
        if status.st_ctime_ns <= since_ns:
            return False
        # A chmod or a new link moves the ctime too, and a copy may have been given an old mtime.
        born_ns = self._backing.using(file.path, birth_time_ns)
        return status.st_mtime_ns > since_ns or born_ns is None or born_ns > since_ns
