"""Which processes use a folder tree, and how: by a lock, a mapping, an open file or their current folder.

All of it comes from /proc and none from stat(), which would wait for whoever serves the file. Files are compared by
their place in their filesystem, so a process that reaches the tree through a bind mount, as in a container, is found
too. The kernel shows an ordinary user that user's own processes only.
"""

import contextlib
import enum
import os
import re
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple, TypeVar

from ccsfs.base.linux import mounts, proc
from ccsfs.base.linux.mounts import Mount

S = TypeVar("S")
T = TypeVar("T")

_PATIENCE_SECONDS = 1.0
_MAPPING = re.compile(rb"^\S+ (\S{4}) \S+ (\w+):(\w+) \d+ +(/.*)$", re.MULTILINE)
_WRITABLE_AND_SHARED = b"w-s ", b"wxs "


class Use(enum.Enum):
    """From the strongest hold to the weakest. Each value is what a process does, with a gap for the path."""

    LOCKS = "has {} locked"
    MAPS_WRITABLE = "has {} mapped for writing"
    WRITES = "has {} open for writing"
    CURRENT_FOLDER = "stands in {}"
    READS = "has {} open"
    MAPS = "has {} mapped"


CHANGING = (Use.LOCKS, Use.MAPS_WRITABLE, Use.WRITES)


class DevicePath(NamedTuple):
    """A path within a filesystem, which is the same through every mount of it."""

    device: int
    path: str

    def contains(self, other: "DevicePath") -> bool:
        return self.device == other.device and mounts.within(other.path, self.path)


class Hold(NamedTuple):
    pid: int
    program: str
    use: Use
    path: str

    @property
    def holder(self) -> str:
        return f"{self.program}:{self.pid}"

    def __str__(self) -> str:
        return f"{self.holder} {self.use.value.format(self.path)}"


def device_path(path: str, table: list[Mount]) -> DevicePath | None:
    mount = mounts.mount_of(path, table)
    return DevicePath(mount.device, mount.inner_path(path)) if mount else None


def within_time(action: Callable[[], T]) -> T | None:
    """The result of a call that may wait for a stopped FUSE daemon, or None if it does."""
    return each_within_time(lambda _: action(), [None])[0]


def each_within_time(action: Callable[[S], T], subjects: Sequence[S]) -> list[T | None]:
    """The same for many calls. They share a thread, until one of them holds it up."""

    def work(rest: Sequence[S], done: list[T]) -> None:
        for subject in rest:
            done.append(action(subject))

    results: list[T | None] = []
    while rest := subjects[len(results) :]:
        done: list[T] = []
        thread, count = threading.Thread(target=work, args=(rest, done), daemon=True), -1
        thread.start()
        while count < len(done):
            count = len(done)
            thread.join(_PATIENCE_SECONDS)
        results += [*done[:count], None][: len(rest)]
    return results


def pids() -> list[int]:
    return sorted(int(name) for name in os.listdir("/proc") if name.isdigit())


def program_of(pid: int) -> str:
    try:
        return os.fsdecode(proc.read(f"/proc/{pid}/comm").rstrip(b"\n"))
    except OSError:
        return "?"


def open_files(pid: int) -> Iterator[tuple[str, bytes]]:
    """The path and the fdinfo of each file that a process has open."""
    with contextlib.suppress(OSError):
        for fd, path in proc.links(pid).items():
            with contextlib.suppress(OSError):
                if path.startswith("/"):
                    yield path, proc.read(f"/proc/{pid}/fdinfo/{fd}")


def find(
    trees: Collection[DevicePath],
    uses: Collection[Use] = tuple(Use),
    *,
    cleared: Collection[int] = (),
    ignore: Collection[int] = (),
) -> list[Hold]:
    """Each other process's strongest hold on `trees`, or on the mounts with the ids in `cleared`, which are gone."""
    search = _Search(trees, uses, cleared)
    others = [pid for pid in pids() if pid != os.getpid() and pid not in ignore]
    return [hold for hold in each_within_time(search.strongest_hold, others) if hold]


class _Search:
    def __init__(self, trees: Collection[DevicePath], uses: Collection[Use], cleared: Collection[int]) -> None:
        self._trees, self._uses, self._cleared = trees, uses, cleared
        self._mounts = {mount.id: mount for mount in mounts.read_table()}
        self._namespaces = {os.readlink(mounts.OWN_NAMESPACE)}

    def strongest_hold(self, pid: int) -> Hold | None:
        found: dict[Use, str] = {}
        with contextlib.suppress(OSError):  # It has ended, is another user's, or is a kernel thread, with no program.
            os.readlink(f"/proc/{pid}/exe")
            self._learn_mounts(pid)
            for use, path, mount_id in self._holds(pid):
                if use in self._uses and self._counts(path, mount_id):
                    found.setdefault(use, path)
        return next(Hold(pid, program_of(pid), use, found[use]) for use in Use if use in found) if found else None

    def _learn_mounts(self, pid: int) -> None:
        namespace = os.readlink(f"/proc/{pid}/ns/mnt")
        if namespace not in self._namespaces:
            self._mounts = {mount.id: mount for mount in mounts.read_table(pid)} | self._mounts
            self._namespaces.add(namespace)

    def _holds(self, pid: int) -> Iterator[tuple[Use, str, int]]:
        if Use.CURRENT_FOLDER in self._uses:
            with contextlib.suppress(OSError):
                yield Use.CURRENT_FOLDER, *mounts.current_folder(pid)
        for path, details in open_files(pid):
            writable = proc.field(details, b"\nflags:", 8) & os.O_ACCMODE != os.O_RDONLY
            use = Use.LOCKS if b"\nlock:" in details else Use.WRITES if writable else Use.READS
            yield use, path, proc.field(details, b"\nmnt_id:")
        maps = proc.read_list(f"/proc/{pid}/maps")
        if Use.MAPS not in self._uses and not any(access in maps for access in _WRITABLE_AND_SHARED):
            return
        for access, major, minor, name in set(_MAPPING.findall(maps)):
            use = Use.MAPS_WRITABLE if access[1::2] == b"ws" else Use.MAPS
            if use in self._uses:
                device, path = os.makedev(int(major, 16), int(minor, 16)), os.fsdecode(name)
                ways = [m for m in self._mounts.values() if m.device == device and mounts.within(path, m.mountpoint)]
                if ways:
                    yield use, path, max(ways, key=lambda mount: len(mount.mountpoint)).id

    def _counts(self, path: str, mount_id: int) -> bool:
        mount = self._mounts.get(mount_id)
        if mount is None:
            return mount_id in self._cleared
        # A deleted file keeps a mount busy, but nobody can come to share it.
        if path.endswith(" (deleted)") and not mount.is_ccsfs:
            return False
        trees = (tree for tree in self._trees if tree.device == mount.device)
        return any(mounts.within(mount.inner_path(path), tree.path) for tree in trees)


def of_locks(kind: str) -> set[int]:
    """The processes that hold a lock of this kind, as /proc/locks names it."""
    with contextlib.suppress(OSError), open("/proc/locks") as file:
        return {int(fields[4]) for fields in map(str.split, file) if fields[1] == kind}
    return set()
