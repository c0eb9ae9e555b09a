"""How a work tree differs from HEAD.

`git status` would enter its work tree by path, and so with a mount in place look at each file through the mount.
`git ls-files` stays in the folder that it is started in, which is the backing folder. Git may still look at the path,
so no request of the kernel's that holds a lock may wait for this.
"""

import contextlib
import os
import stat
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import NamedTuple

import trio

from ccsfs.workspace.git.disk import Disk
from ccsfs.workspace.git.runner import GitFailed, Location, Runner, may_run_filters

TRUE = b"true", b"yes", b"on", b"1"
"""How git's settings say so."""

_DIFF = "--no-renames", "--ignore-submodules"
_PATHS_AT_ONCE = 250  # Fits any command line.
_CONVERTING = "filter", "ident", "working-tree-encoding", "eol"
_RECENT_COMMITS = 1000
_SUBMODULE = 0o160000


class Changed(NamedTuple):
    path: bytes  # From the top of the work tree.
    head_mode: int = 0  # 0 if HEAD has no such file.
    blob: bytes = b""
    index_mode: int = 0
    is_tracked: bool = False


class WorkTree:
    """Its methods raise `GitFailed`."""

    def __init__(self, disk: Disk, runner: Runner, location: Location) -> None:
        self._disk = disk
        self._runner = runner
        self._location = location

    async def head(self) -> str | None:
        """None before the first commit."""
        commit = await self._git("cat-file", "--batch-check", stdin=b"HEAD\n")
        return commit.split()[0].decode() if b" commit " in commit else None

    async def changes(self, head: str | None, scopes: list[bytes], are_few: bool) -> list[Changed]:
        """The files at or under these paths that may differ from that commit. Ignored ones are left out."""
        paths = [scope or b"." for scope in scopes]
        tree = head or (await self._git("hash-object", "-t", "tree", "--stdin")).strip()
        with self._one_index() as index:
            modified, others, differences = await _together(
                partial(self._modified, paths, are_few, index),
                partial(self._list, "ls-files", "--others", "--exclude-standard", "--", *paths, index=index),
                partial(self._list, "diff-index", *_DIFF, "--cached", "--no-abbrev", tree, "--", *paths, index=index),
            )
        found = {path: Changed(path) for path in others if not path.endswith(b"/")}  # Those are other repositories.
        # `ls-files` follows a symlink that has taken a folder's place, and finds the folder's files unchanged.
        links = [path for path in found if self._is_symlink(path)]
        found |= await self._in_commit(head, [*modified, *links]) | _staged(differences)
        return [one for one in found.values() if _SUBMODULE not in (one.head_mode, one.index_mode)]

    async def recent_blobs(self) -> dict[bytes, set[bytes]]:
        """For each path that the latest commits of any branch have changed, its blobs before and after."""
        commits = await self._git(
            "rev-list", f"--max-count={_RECENT_COMMITS}", "--ignore-missing", "--branches", "HEAD", "--"
        )
        options = "-z", "-r", "--stdin", "--root", "--no-abbrev", "--no-commit-id"
        fields = (await self._git("diff-tree", *_DIFF, *options, stdin=commits)).split(b"\0")
        found: dict[bytes, set[bytes]] = {}
        for facts, path in zip(fields[::2], fields[1::2], strict=False):
            found.setdefault(path, set()).update(facts.split()[2:4])
        return found

    async def last_changed(self, paths: list[bytes]) -> int:
        """When the last commit in HEAD that changes one of these paths was first made, or 0."""
        options = "-1", "--ignore-missing", "--format=%at"
        found = await self._git("--literal-pathspecs", "rev-list", *options, "HEAD", "--", *paths)
        return int(found.split()[-1]) if found else 0

    @contextlib.contextmanager
    def _one_index(self) -> Iterator[bytes | int]:
        """Keeps the present index open, so that a `git add` between two questions hides no change from both."""
        try:
            fd = self._disk.open(self._location.git_dir + b"/index", os.O_RDONLY | os.O_NONBLOCK)
        except OSError:
            yield b"index"
            return
        try:
            yield fd
        finally:
            os.close(fd)

    async def _modified(self, paths: list[bytes], are_few: bool, index: bytes | int) -> list[bytes]:
        """`ls-files` looks at every file, whatever the paths. `diff-files` looks at those alone, but by path."""
        if are_few:
            return await self._list("diff-files", *_DIFF, "--name-only", "--", *paths, index=index)
        tagged = await self._list("ls-files", "--modified", "-v", "--", *paths, index=index)
        return [entry[2:] for entry in tagged if entry[:1].isupper()]  # The others are to be assumed unchanged.

    async def _in_commit(self, commit: str | None, paths: list[bytes]) -> dict[bytes, Changed]:
        """Its files at or under these paths, as if the index had the same."""
        found = {}
        for start in range(0, len(paths) if commit else 0, _PATHS_AT_ONCE):
            some = paths[start : start + _PATHS_AT_ONCE]
            for entry in await self._list("ls-tree", "-r", str(commit), "--", *some):
                facts, _, path = entry.partition(b"\t")
                mode, _, blob = facts.split()
                found[path] = Changed(path, int(mode, 8), blob, int(mode, 8), True)
        return found

    def _is_symlink(self, path: bytes) -> bool:
        status = self._disk.status(self._location.top + b"/" + path)
        return status is not None and stat.S_ISLNK(status.st_mode)

    async def contents(self, files: list[Changed]) -> list[bytes]:
        """What a checkout of HEAD would write for each, through its filters."""
        if not files:
            return []
        paths = b"".join(file.path + b"\0" for file in files)
        fields = (await self._git("check-attr", "-z", "--stdin", *_CONVERTING, stdin=paths)).split(b"\0")
        attributes = zip(fields[::3], fields[2::3], strict=False)
        converted = {path for path, value in attributes if value not in (b"unspecified", b"unset", b"lf")}
        autocrlf = await self._git("config", "--default", "false", "--get", "core.autocrlf")
        converts_all = autocrlf.strip().lower() in TRUE
        blobs = await self._git("cat-file", "--batch", stdin=b"".join(file.blob + b"\n" for file in files))
        found, start = [], 0
        for file in files:
            header = blobs[start : blobs.index(b"\n", start) + 1]
            if header.endswith(b" missing\n"):
                raise GitFailed
            end = start + len(header) + int(header.split()[2])
            if converts_all or file.path in converted:
                found.append(await self._git("cat-file", "--filters", b"--path=" + file.path, file.blob))
            else:
                found.append(blobs[start + len(header) : end])
            start = end + 1
        return found

    async def _list(self, command: str, *arguments: str | bytes, index: bytes | int = b"index") -> list[bytes]:
        return (await self._git("--literal-pathspecs", command, "-z", *arguments, index=index)).split(b"\0")[:-1]

    async def _git(self, *arguments: str | bytes, stdin: bytes = b"", index: bytes | int = b"index") -> bytes:
        if not may_run_filters(self._location.owner):
            raise GitFailed
        top = self._location.top or b"/"
        return await self._runner.run(self._location, b"--work-tree=" + top, *arguments, stdin=stdin, index=index)


def _staged(fields: list[bytes]) -> dict[bytes, Changed]:
    entries = ((path, *facts[1:].split()) for facts, path in zip(fields[::2], fields[1::2], strict=True))
    return {path: Changed(path, int(old, 8), blob, int(new, 8), True) for path, old, new, blob, *_ in entries}


async def _together(*questions: Callable[[], Awaitable[list[bytes]]]) -> list[list[bytes]]:
    answers: dict[int, list[bytes]] = {}

    async def ask(number: int) -> None:
        with contextlib.suppress(GitFailed):
            answers[number] = await questions[number]()

    async with trio.open_nursery() as nursery:
        for number in range(len(questions)):
            nursery.start_soon(ask, number)
    if len(answers) < len(questions):
        raise GitFailed
    return [answers[number] for number in sorted(answers)]
