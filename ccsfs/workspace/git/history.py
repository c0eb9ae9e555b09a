"""Whether a repository has some content in a commit. A stash is none, nor is a snapshot under a ref of some tool.

Nearly every yes comes from HEAD, whose blobs are listed once and then
checked without a child. A no takes a lookup, and a child if a filter may apply.
Only a blob that exists, yet is not in HEAD, starts a walk.
In a jj workspace the working copy's commit is a snapshot too, even if a branch leads to it.
"""

import contextlib
import hashlib
import os
import re
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator
from typing import NamedTuple

from ccsfs.base.retry import answer
from ccsfs.workspace.git import jj
from ccsfs.workspace.git.blobs import blob_id, in_index, lfs_pointer, read_index
from ccsfs.workspace.git.cache import Cached, CompactSet
from ccsfs.workspace.git.config import Config
from ccsfs.workspace.git.disk import Disk
from ccsfs.workspace.git.objects import Objects
from ccsfs.workspace.git.removed import Removed
from ccsfs.workspace.git.runner import Backoff, GitFailed, Location, Runner, may_run_filters

_TIPS_SECONDS = 10.0
"""Not every way to lose a commit moves a stamp, so a list of blobs is trusted only this long."""

_OWN_REFS = (b"HEAD", b"logs/HEAD", b"reftable/tables.list")
_SHARED_REFS = (b"refs/heads", b"packed-refs", b"reftable/tables.list")
_STAGED = re.compile(rb":\d+ \d+ ([0-9a-f]+) ([0-9a-f]+) (\w)\0([^\0]*)\0")
_OBJECT_ID = re.compile(rb"\b(?:[0-9a-f]{64}|[0-9a-f]{40})\b")

# Without --single-worktree, git looks for the other worktrees by their absolute paths.
_REVISIONS = ("--single-worktree", "--ignore-missing", "--stdin")
_LIST_OBJECTS = ("rev-list", "--objects", "--no-object-names", "--no-walk", "--missing=allow-any", *_REVISIONS)
_LIST_REFLOGS = ("rev-list", "--walk-reflogs", *_REVISIONS)
_FIND_COMMIT = (
    *(
        "-c",
        "log.diffMerges=separate",
        "log",
        *_REVISIONS,
        "--tags",
        "--remotes",
        "--max-count=1",
        "--format=%H",
    ),
    *("-m", "--root", "--no-patch", "--no-renames", "--no-textconv", "--no-show-signature", "--no-mailmap"),
)


class Staged(NamedTuple):
    path: bytes  # From the top of the work tree.
    old_blob: bytes
    blob: bytes
    is_new: bool


class History:
    def __init__(
        self, disk: Disk, runner: Runner, location: Location, config: Callable[[], Awaitable[Config | None]]
    ) -> None:
        self._config = config
        self._disk = disk
        self._runner = runner
        self._location = location
        # To read refs from a linked worktree's own folder, git would resolve its absolute path.
        self._shared = location._replace(git_dir=location.common_dir)
        self._headers, self._contents = (Objects(runner, self._shared, with_content) for with_content in (False, True))
        self._tips = Cached(self._list_tips, _TIPS_SECONDS)
        self._neighbours = CompactSet()
        self._hash_name = "sha1"
        self._backoffs = {step: Backoff() for step in ("filter", "look", "walk")}

    def holds(self, path: bytes, data: bytes | None) -> bool:
        """`path` is relative to the workspace's root. Raises `Retry` unless the answer is at hand."""
        if data is not None and self._tips.holds(self._refs_stamp()) and self._is_listed(self._blob_id(data)):
            return True
        content = self._disk.stamp(self._disk.absolute(path)) if data is None else hashlib.sha1(data).digest()
        return answer((self, path, content), lambda: self._search(path, data))

    def at_head(self, path: bytes) -> bytes | None:
        """The blob at that path from the top, without filters. Empty if there is none; None if git cannot tell."""

        name = self._own_head() + b":" + path
        return None if b"\n" in path else answer((self, name), lambda: self._read(name))

    def blob(self, name: bytes, likely: bytes) -> bytes:
        """Empty if there is none. May raise `Retry`."""
        return likely if self._blob_id(likely) == name else answer((self, name), lambda: self._read(name)) or b""

    async def staged(self, index: bytes) -> list[Staged]:
        """How the index with that name differs from HEAD. Nothing, if there is none yet or git cannot tell."""
        index = os.path.relpath(self._location.git_dir + b"/" + index, self._location.common_dir)
        with contextlib.suppress(GitFailed):
            if head := await self._commit(self._own_head()):
                return await self._compare("diff-index", "--cached", head, index=index)
        return []

    async def changes_in(self, commit: bytes) -> list[Staged]:
        """The same for a commit that is about to become HEAD."""
        with contextlib.suppress(GitFailed):
            if (head := await self._commit(self._own_head())) and (found := await self._commit(commit)):
                return await self._compare("diff-tree", "-r", head, found)
        return []

    async def _commit(self, name: bytes) -> bytes | None:
        found = await self._headers.get(name, self._refs_stamp())
        return found[0][0] if found and found[0][1] == b"commit" else None

    async def _compare(self, command: str, *operands: str | bytes, index: bytes = b"index") -> list[Staged]:
        options = "-z", "--no-abbrev", "--no-renames", "--ignore-submodules"
        listing = await self._runner.run(self._shared, command, *options, *operands, index=index)
        return [Staged(path, old, new, kind == b"A") for old, new, kind, path in _STAGED.findall(listing)]

    async def _read(self, name: bytes) -> bytes | None:
        with contextlib.suppress(GitFailed), self._backoffs["look"]:
            found = await self._contents.get(name, self._refs_stamp())
            return found[1] if found and found[0][1] == b"blob" else b""
        return None

    async def in_tips(self, blobs: Iterable[bytes]) -> Iterator[bool]:
        await self._tips.load(self._refs_stamp())
        return map(self._is_listed, blobs)

    async def _search(self, path: bytes, data: bytes | None) -> bool:
        if await self._tips.load(self._refs_stamp()) is None:
            return False
        blobs = set() if data is None else {self._blob_id(data)}
        if any(map(self._is_listed, blobs)):
            return True
        config = await self._config()
        may_differ = data is None or config is None or config.has_filters or _may_be_converted(data)
        if may_differ or self._has_lfs():
            blobs |= await self._known_ids(path, data)
        if not any(map(self._is_listed, blobs)) and may_differ and may_run_filters(self._location.owner):
            with contextlib.suppress(GitFailed, OSError):
                blobs.add(await self._filtered_id(path, data))
        if any(map(self._is_listed, blobs)):
            return True
        with contextlib.suppress(GitFailed):
            stored = await self._stored(blobs, config is None or config.is_partial)
            return bool(stored) and await self._walk(stored)
        return False

    async def before_removal(self, remover: Hashable) -> Removed | None:
        """None if HEAD has nothing, or git cannot tell."""
        if not (tips := await self._tips.load(self._refs_stamp())):
            return None
        index = await read_index(self._disk, self._location.git_dir)
        return Removed(self._disk, tips, self._hash_name, index, remover)

    async def _known_ids(self, path: bytes, data: bytes | None) -> set[bytes]:
        """The blobs that a filter is known to make of the content."""
        disk, git_dir, file = self._disk, self._location.git_dir, self._disk.absolute(path)
        index_status, status = disk.status(git_dir + b"/index"), disk.status(file)
        blob = await in_index(disk, await read_index(disk, git_dir), self._hash_name, file, data)
        # A write in the index's own clock tick may not have moved the times. Git can tell, if it needs no filter.
        is_older = index_status and status and status.st_mtime_ns < index_status.st_mtime_ns
        if blob and (is_older or await self._has_filter(path)):
            return {blob}
        pointer = await lfs_pointer(disk, file, data) if self._has_lfs() else None
        return {self._blob_id(pointer)} if pointer else set()

    def _has_lfs(self) -> bool:
        return self._disk.status(self._location.common_dir + b"/lfs") is not None

    async def _has_filter(self, path: bytes) -> bool:
        location, options, name = self._for_attributes(path)
        with contextlib.suppress(GitFailed), self._backoffs["look"]:
            said = await self._runner.run(location, *options, "check-attr", "-z", "filter", "--", name)
            return not said.endswith((b"\0unspecified\0", b"\0unset\0"))
        return False

    def _refs_stamp(self) -> Hashable:
        own = [self._location.git_dir + b"/" + name for name in _OWN_REFS]
        shared = [self._location.common_dir + b"/" + name for name in _SHARED_REFS]
        return tuple(map(self._disk.stamp, [*own, *shared, self._location.top + jj.CHECKOUT]))

    def _blob_id(self, data: bytes) -> bytes:
        return blob_id(self._hash_name, data)

    def _is_listed(self, blob: bytes) -> bool:
        return self._tips.value is not None and (blob in self._tips.value or blob in self._neighbours)

    async def _list_tips(self) -> CompactSet:
        objects = await self._list_objects([self._own_head()])
        self._hash_name = "sha256" if objects and len(objects[0]) == 64 else "sha1"
        self._neighbours = CompactSet()
        return CompactSet(objects)

    async def _list_objects(self, revisions: list[bytes], *options: str) -> list[bytes]:
        return (await self._runner.run(self._shared, *_LIST_OBJECTS, *options, stdin=_lines(revisions))).split()

    def _own_head(self) -> bytes:
        location = self._location
        return self._head(location.git_dir) if location.has_head else jj.working_copy(self._disk, location.top) + b"^"

    async def _branches(self) -> tuple[list[bytes], list[str]]:
        """The revisions and options that select them."""
        if not (snapshot := jj.working_copy(self._disk, self._location.top)):
            return [], ["--branches"]
        command = "for-each-ref", "--format=%(objectname)", b"--no-contains=" + snapshot, "refs/heads"
        return [snapshot + b"^@", *(await self._runner.run(self._shared, *command)).split()], []

    def _head(self, git_dir: bytes) -> bytes:
        """The name of a worktree's HEAD."""
        return b"HEAD" if git_dir == self._location.common_dir else b"worktrees/%b/HEAD" % os.path.basename(git_dir)

    def _for_attributes(self, path: bytes) -> tuple[Location, list[bytes], bytes]:
        """Where git finds the file's attributes, with which options, and under which name."""
        disk, location, options = self._disk, self._location, []
        path = disk.absolute(path)
        if disk.within(location.top) is None:
            # From a top above the workspace, git would read attributes through the mount. So it starts at the
            # workspace's root, and is lent those of the top.
            options = [b"-c", b"core.attributesFile=%b/.gitattributes" % location.top]
            location = location._replace(top=disk.root)
        return location, options, path[len(location.top) + 1 :]

    async def _filtered_id(self, path: bytes, data: bytes | None) -> bytes:
        disk, (location, options, name) = self._disk, self._for_attributes(path)
        command = (*options, b"hash-object", b"--stdin", b"--path", name)
        with contextlib.ExitStack() as stack:
            content = disk.open(disk.absolute(path), os.O_RDONLY | os.O_NONBLOCK) if data is None else data
            if isinstance(content, int):
                stack.callback(os.close, content)
            with self._backoffs["filter"]:
                return (await self._runner.run(location, *command, stdin=content)).strip()

    async def _stored(self, blobs: set[bytes], is_partial: bool) -> list[bytes]:
        with self._backoffs["look"]:
            if is_partial:  # cat-file would fail for a blob that the clone lacks.
                return await self._list_objects(list(blobs))
            return [blob for blob in blobs if await self._headers.get(blob, self._refs_stamp())]

    async def _walk(self, blobs: list[bytes]) -> bool:
        common_dir = self._location.common_dir
        starts = []
        for git_dir in (
            common_dir,
            *(common_dir + b"/worktrees/" + one for one in self._disk.names(common_dir + b"/worktrees")),
        ):
            reflog = self._disk.read(git_dir + b"/logs/HEAD")
            starts += [self._head(git_dir), *(b"".join(line.split()[1:2]) for line in reflog.splitlines())]
        wanted = [b"--find-object=" + blob for blob in blobs]
        with self._backoffs["walk"]:
            if self._disk.status(common_dir + b"/reftable"):
                starts += (await self._runner.run(self._shared, *_LIST_REFLOGS, stdin=_lines(starts))).split()
            branches, options = await self._branches()
            found = _OBJECT_ID.search(
                await self._runner.run(self._shared, *_FIND_COMMIT, *options, *wanted, stdin=_lines(starts + branches))
            )
        if found:
            await self._list_neighbours(found[0])
        return bool(found)

    async def _list_neighbours(self, commit: bytes) -> None:
        """The files asked about next are likely to come from the same commit, or from some branch's tip."""
        tips = self._tips.value
        with contextlib.suppress(GitFailed), self._backoffs["walk"]:
            branches, options = await self._branches()
            objects = await self._list_objects([commit, commit + b"^@", *branches], *options)
            if tips is self._tips.value:
                self._neighbours = CompactSet(objects)


def _may_be_converted(data: bytes) -> bool:
    """By git itself: its line ends, its encoding or its `$Id$`."""
    return b"\r" in data or b"\0" in data or b"$Id" in data or not (data.isascii() or _is_utf8(data))


def _is_utf8(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data


def _lines(revisions: list[bytes]) -> bytes:
    return b"".join(revision + b"\n" for revision in revisions if revision)
