"""One work tree: where its git folders are, its configuration and its index."""

import itertools
import os
import re
import stat
from collections.abc import Hashable

from ccsfs.base.retry import answer
from ccsfs.workspace.git import jj
from ccsfs.workspace.git.cache import Cached, CompactSet
from ccsfs.workspace.git.config import Config
from ccsfs.workspace.git.disk import Disk
from ccsfs.workspace.git.history import History
from ccsfs.workspace.git.runner import Location, Runner
from ccsfs.workspace.git.work_tree import TRUE, WorkTree

_NOTHING = CompactSet()
# If a later git prints this in another way, nothing matches, and each file is looked up by its content.
_INDEX_ENTRY = re.compile(rb"\d+ ([0-9a-f]+) 0\t([^\0]*)\0.*\n *mtime: (\d+):(\d+)\n.*\n.*\n *size: (\d+)")
_SUBMODULE_PATH = re.compile(rb'^\s*path\s*=\s*"?(.*?)"?\s*$', re.MULTILINE)


def locate(disk: Disk, top: bytes, entry: os.stat_result | None) -> Location | None:
    """Finds the git folders of the work tree whose top is `top`, if it is one. `entry` is its `.git`."""
    git_dir = top + b"/.git"
    if entry is None:
        if disk.status(top + b"/.jj") is None or (store := jj.git_folder(disk, top)) is None:
            return None
        git_dir = store
    elif not stat.S_ISDIR(entry.st_mode):
        git_dir = disk.resolve(git_dir)
        if (pointer := disk.read(git_dir)).startswith(b"gitdir: "):
            git_dir = disk.follow(top, pointer.removeprefix(b"gitdir: "))
    pointer = disk.read(git_dir + b"/commondir")
    common_dir = disk.follow(git_dir, pointer) if pointer else git_dir
    common = disk.status(common_dir)
    if common and all(map(disk.status, (git_dir + b"/HEAD", common_dir + b"/objects", common_dir + b"/refs"))):
        return Location(top, git_dir, common_dir, common.st_uid, has_head=entry is not None)
    return None


def _stat_key(path: bytes, mtime: float, size: int) -> bytes:
    return b"%b\0%.5f %d" % (path, mtime, size & 0xFFFFFFFF)


class Repository:
    """Paths are relative to the workspace's root. Answers are as of the last `refresh`, and may raise `Retry`."""

    def __init__(self, disk: Disk, runner: Runner, location: Location) -> None:
        self.location = location
        self.history = History(disk, runner, location, self._present_config)
        self.work_tree = WorkTree(disk, runner, location)
        self.index_stamp: int | None = None
        self.excludes_stamp: Hashable = None
        self._disk = disk
        self._runner = runner
        self._top_length = len(location.top) + 1
        self._config_stamp: Hashable = None
        self._config = Cached(self._read_config)
        self._tracked = Cached(self._list_tracked)
        self._unmerged = Cached(self._list_unmerged)
        self._clean = Cached(self._list_clean)
        environment = {name: os.fsencode(value) for name, value in runner.environment(location.owner).items()}
        self._home = environment.get("HOME", b"")
        self._user_folder = (environment.get("XDG_CONFIG_HOME") or self._home + b"/.config") + b"/git"
        self._config_files = (
            environment.get("GIT_CONFIG_GLOBAL", self._home + b"/.gitconfig"),
            self._user_folder + b"/config",
            location.common_dir + b"/config",
            location.git_dir + b"/config.worktree",
        )

    def refresh_index(self) -> None:
        self.index_stamp = self._disk.stamp(self.location.git_dir + b"/index")

    def refresh(self) -> None:
        self.refresh_index()
        disk, self._config_stamp = self._disk, self._stamp_config()
        excludes = self.exclude_files(self._config.value) if self._config.value else ()
        self.excludes_stamp = (self._config_stamp, *map(disk.stamp, excludes))

    def _stamp_config(self) -> Hashable:
        return tuple(self._disk.stamp(self._disk.resolve(path)) for path in self._config_files)

    async def _present_config(self) -> Config | None:
        return await self._config.load(self._config_stamp or self._stamp_config())

    def config(self) -> Config | None:
        """None if git cannot tell."""
        stamp = self._config_stamp
        if self._config.holds(stamp):
            return self._config.value
        return answer((self._config, stamp), lambda: self._config.load(stamp))

    def exclude_files(self, config: Config) -> list[bytes]:
        """The ignore files that apply to the whole work tree, the weakest first."""
        return [
            self._disk.resolve(path) for path in (config.excludes_file, self.location.common_dir + b"/info/exclude")
        ]

    def tracks(self, path: bytes) -> bool | None:
        """None if git cannot tell."""
        tracked = self._from_index(self._tracked)
        return None if tracked is None else self._in_work_tree(path) in tracked

    def knows_index(self) -> bool:
        """Whether what `tracks` has just said holds until `index_stamp` moves."""
        return self.index_stamp is None or (self._tracked.holds(self.index_stamp) and self._tracked.value is not None)

    def unmerged(self, path: bytes) -> bool:
        return self.location.has_head and self._in_work_tree(path) in (self._from_index(self._unmerged) or _NOTHING)

    def was_clean(self, path: bytes, mtime: float, size: int) -> bool:
        """Did the index say, when it was first asked, that a file with this time and size is committed?

        That spares a checkout the hashing of each file, and a filter's run for each.
        """
        clean = self._clean.value if self._clean.holds(True) else answer(self._clean, lambda: self._clean.load(True))
        return _stat_key(self._in_work_tree(path), mtime, size) in (clean or _NOTHING)

    def dependents(self) -> list[bytes]:
        """The tops of its submodules and linked worktrees in the workspace."""
        disk, top, linked = self._disk, self.location.top, self.location.git_dir + b"/worktrees"
        tops = [disk.follow(top, path) for path in _SUBMODULE_PATH.findall(disk.read(top + b"/.gitmodules"))]
        for folder in (linked + b"/" + name for name in disk.names(linked)):
            tops.append(os.path.dirname(disk.follow(folder, disk.read(folder + b"/gitdir"))))
        return [disk.absolute(inner) for inner in map(disk.within, tops) if inner is not None]

    def at_head(self, path: bytes) -> bytes | None:
        return self.history.at_head(self._in_work_tree(path))

    async def _list_clean(self) -> CompactSet:
        entries = _INDEX_ENTRY.findall(await self._list_files("--stage", "--debug"))
        committed = await self.history.in_tips(entry[0] for entry in entries)
        return CompactSet(
            _stat_key(path, int(seconds) + int(nanoseconds) * 1e-9, int(size))
            for _, path, seconds, nanoseconds, size in itertools.compress(entries, committed)
        )

    def _in_work_tree(self, path: bytes) -> bytes:
        return self._disk.absolute(path)[self._top_length :]

    def _from_index(self, listing: Cached[CompactSet]) -> CompactSet | None:
        stamp = self.index_stamp
        if stamp is None:
            return _NOTHING
        if listing.holds(stamp):
            return listing.value
        # The stamp is no part of the question, or an operation could wait for as long as a rebase keeps moving it.
        return answer(listing, lambda: listing.load(stamp))

    async def _read_config(self) -> Config:
        listing = await self._runner.run(self.location, "config", "--list", "-z")
        entries = (entry.partition(b"\n") for entry in listing.split(b"\0"))
        values = {key: value if assigned else b"true" for key, assigned, value in entries}
        excludes_file = values.get(b"core.excludesfile", self._user_folder + b"/ignore")
        if excludes_file.startswith(b"~/"):
            excludes_file = self._home + excludes_file[1:]
        return Config(
            os.path.join(self.location.top + b"/", excludes_file),
            values.get(b"core.ignorecase", b"").lower() in TRUE,
            values.get(b"core.filemode", b"true").lower() in TRUE,
            values.get(b"core.symlinks", b"true").lower() in TRUE,
            any(key.startswith(b"filter.") and not key.startswith(b"filter.lfs.") for key in values),
            any(key.endswith((b".promisor", b".partialclone")) for key in values),
        )

    async def _list_tracked(self) -> CompactSet:
        return CompactSet((await self._list_files()).split(b"\0"))

    async def _list_unmerged(self) -> CompactSet:
        return CompactSet(entry.partition(b"\t")[2] for entry in (await self._list_files("--unmerged")).split(b"\0"))

    async def _list_files(self, *options: str) -> bytes:
        # In a sparse checkout, git would otherwise look in the work tree for each file that should not be there.
        return await self._runner.run(
            self.location, "-c", "sparse.expectFilesOutsideOfPatterns=true", "ls-files", "-z", *options
        )
