"""Makes the disk hold what the workspace has decided. Bytes that no journal knows are kept first.

It starts from what it finds there, so it can run again after a crash at any point.
"""

import contextlib
import errno
import logging
import os
import shutil
import stat
import time
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Final

import trio

from ccsfs.base import running_time
from ccsfs.base.pacing import Pacer
from ccsfs.cluster.sharing import VIRTUAL
from ccsfs.engine import atomic_visibility
from ccsfs.engine.apply import Applier, DiskChange, Overtaken, renames
from ccsfs.engine.refusals import Draft, Refusals
from ccsfs.workspace.backing import Backing, descriptor_path, stamp, write_all
from ccsfs.workspace.barrier import Barrier
from ccsfs.workspace.classes import Classifier
from ccsfs.workspace.content import content_of, folder_content, folders_above
from ccsfs.workspace.kernel.cache import KernelCache
from ccsfs.workspace.nodes import Folder, Node, Nodes
from coordinator.rules.model import ABSENT, FOLDER, KEPT_BYTES, NOTHING, Act, Content, Extent, File, Reason
from coordinator.state.coordinator import Coordinator
from coordinator.store.interface import Entry
from coordinator.store.postgres.replica import Replica

log = logging.getLogger(__name__)

SET_ASIDE: Final = "set-aside"
NOT_FROM_ELSEWHERE: Final = stat.S_ISUID | stat.S_ISGID

_READER_SECONDS = 0.025
_NAMES_SECONDS = 0.05
_STREAM_SECONDS = 1.0
_NEW_FOLDER = folder_content(0o755)


def collision(by: str) -> str:
    return f"a step {f'by {by}' if by else 'on another host'} came first"


def content_in(entry: Entry | None) -> Content:
    return Content(entry.digest, entry.size, entry.mode) if entry and entry.digest != ABSENT else NOTHING


@dataclass(eq=False)
class Disk:
    _coordinator: Coordinator
    _replica: Replica
    _backing: Backing
    _nodes: Nodes
    _kernel: KernelCache
    _barrier: Barrier
    _classes: Classifier
    _refusals: Refusals
    aside_folder: str
    is_mounted: bool = False
    is_joining: bool = False
    _outdated: set[Node] = field(default_factory=set)
    _is_outdated: trio.Event = field(default_factory=trio.Event)

    async def drop_names(self, goal: Mapping[bytes, Content]) -> None:
        """Of files that must appear together. A call that waits for the database may hold locks that this needs."""
        if goal and self.is_mounted:
            files = self._coordinator.files
            edits = [(path, files.get(path).version.digest, new) for path, new in goal.items()]
            with trio.move_on_after(_NAMES_SECONDS):
                await atomic_visibility.drop_names(self._nodes, self._kernel, self._barrier, edits, Pacer())

    async def hide(self, paths: list[bytes]) -> None:
        if self.is_mounted:
            await atomic_visibility.hide(self._nodes, self._kernel, self._barrier, paths, Pacer())

    async def let_readers_finish(self, paths: Iterable[bytes]) -> None:
        """The caller holds the paths at the barrier. Readers that take longer keep the inode that they have."""
        nodes = [node for path in paths if (node := self._nodes.find(path)) and node.handles]
        ends = time.monotonic() + _READER_SECONDS
        while any(map(_is_being_read, nodes)) and time.monotonic() < ends:
            await trio.sleep(0.001)

    def can_put(self, content: Content) -> bool:
        """Not if it has been purged."""
        return not content.size or self._coordinator.contents.is_kept(content.digest)

    async def put(
        self,
        goal: Mapping[bytes, Content],
        known: Container[bytes] = (),
        other_paths: Mapping[bytes, bytes | None] = {},
        by: str = "",
    ) -> None:
        """`known` has digests that are safe to replace. A content with a base has only what was appended to that."""
        pacer, changes, anew = Pacer(), dict[bytes, DiskChange](), dict[bytes, DiskChange]()
        goal = {path: new for path, new in goal.items() if not path.startswith(VIRTUAL)}
        applier, moves = Applier(self._backing, self._coordinator.contents), dict[bytes, bytes]()
        in_use = {path: node for path in goal if (node := self._nodes.find(path)) and node.handles}
        try:
            for path, new in goal.items():
                if path.endswith(b"/"):
                    changes[path] = DiskChange(path, self._folder_at(path, goal, new), new)
                elif not (new.base and self._append(path, new)):
                    new = new._replace(mode=new.mode & ~NOT_FROM_ELSEWHERE, data=None, base=None)
                    changes[path] = self._plan(path, new, known, other_paths.get(path), by, anew)
                await pacer.yield_if_due()
            changes = {path: one for path, one in changes.items() if one.old[:3] != one.new[:3]}
            self._add_folders_above(changes, goal)
            for path, step in applier.steps(list(changes.values())):
                try:
                    if path in anew:
                        self._retire(anew[path], applier)
                    step()
                except Overtaken:
                    if not self._backing.is_folder(path):
                        raise
                    self.set_aside(path)
                    step()
                except OSError as problem:
                    if problem.errno != errno.ENOTEMPTY:  # It holds files that stay on this host.
                        raise OSError(problem.errno, problem.strerror, path) from None
                await pacer.yield_if_due()
            if in_use:
                moves = {source: target for target, source in renames(list(changes.values())).items()}
        except (Overtaken, OSError) as problem:
            list(applier.roll_back())
            if isinstance(problem, Overtaken):
                raise OSError(errno.EAGAIN, "it keeps changing behind the mount", problem.path) from None
            raise
        finally:
            for path in {**changes, **goal}:
                self._changed(path.removesuffix(b"/"))
            for path, node in in_use.items():
                self._redirect(node, path, moves.get(path))

    def _retire(self, removal: DiskChange, applier: Applier) -> None:
        """An open that was on its way to the old inode is dealt with as after a rename on this host."""
        node, file = self._nodes.find(removal.path), self._coordinator.files.get(removal.path)
        if node and node.handles and not node.aliases and node.pin is None:
            node.pin, node.last_version = self._nodes.open(node, os.O_PATH)[0], (file, file.version)
        for _, remove in applier.steps([removal]):
            remove()

    def _redirect(self, node: Node, path: bytes, target: bytes | None) -> None:
        """An open file follows its rename. Where it has lost its name, what it took from now on would reach nobody."""
        if target:
            self._attach(target)
        elif self._nodes.find(path) is not node:
            for handle in node.handles:
                if handle.save:
                    handle.save.replaced = self._coordinator.files.get(path)

    def _attach(self, path: bytes) -> None:
        """Whoever stands there, or has a file open there, goes on without looking a name up."""
        at: Node = self._nodes.root
        for name in path.split(b"/"):
            assert isinstance(at, Folder)
            at = self._nodes.attach(at, name, self._backing.using(at.path_of(name), os.fstat))

    def _append(self, path: bytes, new: Content) -> bool:
        """Costs only what it adds, if the file is known to hold the base."""
        file, status = self._coordinator.files.get(path), self._backing.probe(path)
        if not (status and file.stamp == stamp(status) and file.version.digest == new.base):
            return False
        if status.st_mode != new.mode or status.st_nlink > 1 or not status.st_mode & stat.S_IWUSR:
            return False

        def extend(fd: int) -> None:
            self._backing.will_change(fd)
            try:
                write_all(fd, new.data or b"", status.st_size)
            except OSError:
                os.ftruncate(fd, status.st_size)
                raise

        self._backing.using(path, extend, os.O_WRONLY | os.O_NONBLOCK)
        return True

    def _plan(
        self,
        path: bytes,
        new: Content,
        known: Container[bytes],
        other_path: bytes | None,
        by: str,
        anew: dict[bytes, DiskChange],
    ) -> DiskChange:
        file, status = self._coordinator.files.get(path), self._backing.probe(path)
        if status is None or stat.S_ISDIR(status.st_mode):
            return DiskChange(path, NOTHING, new, other_path)
        old = self._read(file, status)
        if old is None or (old.digest != new.digest and old.digest not in known):
            is_own = self.is_joining or path not in self._replica.paths
            if old and old.data and (is_own or old.digest != file.version.digest):
                self._keep_as_draft(file, old.data, by)
            if old is None or is_own:
                self.set_aside(path)
                return DiskChange(path, NOTHING, new)
        node = self._nodes.find(path)
        # A hard link is this host's alone, so the file's other names must not change with it.
        is_in_use = status.st_nlink > 1 or (node is not None and old.digest != new.digest and _is_being_read(node))
        if is_in_use and new.digest != ABSENT and old[:3] != new[:3] and self._is_writable(path):
            anew[path] = DiskChange(path, old, NOTHING, None, stamp(status))
            return DiskChange(path, NOTHING, new)
        return DiskChange(path, old, new, other_path, stamp(status))

    def _is_writable(self, path: bytes) -> bool:
        return self._backing.in_folder(path, lambda fd, _: os.access(".", os.W_OK, dir_fd=fd))

    def _read(self, file: File, status: os.stat_result) -> Content | None:
        """None for what cannot be kept as a draft."""
        if (data := self._backing.read_keepable(file.path, status)) is not None:
            return content_of(data, status.st_mode)
        is_unreadable = stat.S_ISREG(status.st_mode) and status.st_size <= KEPT_BYTES
        return file.version.content() if is_unreadable and file.stamp == stamp(status) else None

    def _keep_as_draft(self, file: File, data: bytes, by: str) -> None:
        bases = (file.version.digest,) if file.version.size else ()
        foreign, draft = self._coordinator.agents.foreign, Draft(data, Extent.WHOLE, bases)
        self._refusals.refuse(foreign, file, Act.OVERWRITE, Reason.COLLIDED, draft=draft, detail=collision(by))

    def _folder_at(self, path: bytes, goal: Mapping[bytes, Content], new: Content) -> Content:
        status = self._backing.probe(path[:-1])
        if status and stat.S_ISDIR(status.st_mode):
            return folder_content(status.st_mode)
        if status and new.digest == FOLDER and goal.get(path[:-1]) != NOTHING:
            self.set_aside(path[:-1])
        return NOTHING

    def _add_folders_above(self, changes: dict[bytes, DiskChange], goal: Mapping[bytes, Content]) -> None:
        """Those that are missing are made, and those that are read-only are opened for the while."""
        passed = set(changes)
        for one in list(changes.values()):
            for folder in folders_above(one.path):
                if folder in passed:
                    break
                passed.add(folder)
                old = self._folder_at(folder, goal, NOTHING if one.new.digest == ABSENT else _NEW_FOLDER)
                if old.mode & stat.S_IRWXU == stat.S_IRWXU:
                    break
                if old != NOTHING or one.new.digest != ABSENT:
                    changes[folder] = DiskChange(folder, old, _NEW_FOLDER if old == NOTHING else old)
                else:
                    passed.discard(folder)

    def move_folder(self, source: bytes, target: bytes) -> None:
        """Files that stay on this host go along."""
        if not self._backing.is_folder(source):
            return
        for folder in reversed(list(folders_above(target))):
            if self._folder_at(folder, {}, _NEW_FOLDER) == NOTHING:
                self._backing.make_folder(folder[:-1], 0o755)
        node = self._nodes.find(source)
        self._move_onto(source, target)
        for path in source, target:
            self._changed(path)
        if node:
            self._attach(target)

    def _move_onto(self, source: bytes, target: bytes) -> None:
        backing = self._backing
        if backing.is_folder(source) and backing.is_folder(target):
            for name in backing.using(target, os.listdir, os.O_RDONLY | os.O_DIRECTORY):
                self._move_in(target + b"/" + os.fsencode(name), source + b"/" + os.fsencode(name))
        elif backing.probe(target):
            self.set_aside(target)
        backing.rename(source, target)

    def _move_in(self, own: bytes, place: bytes) -> None:
        """This host had something of its own under the folder's new name."""
        if self._backing.probe(place):
            self.set_aside(own)
        else:
            self._backing.rename(own, place)

    def set_aside(self, path: bytes) -> None:
        """Moves it into the state folder, where it stays until a person removes it."""
        place = os.path.join(os.fsencode(self.aside_folder), time.strftime("%Y-%m-%d-%H%M%S").encode(), path)
        while os.path.lexists(place):
            place += b"~"
        os.makedirs(self.aside_folder, 0o700, exist_ok=True)
        os.makedirs(os.path.dirname(place), 0o700, exist_ok=True)
        self._backing.in_folder(
            path, lambda fd, name: shutil.move(f"{descriptor_path(fd)}/{os.fsdecode(name)}", os.fsdecode(place))
        )
        log.info("%r was in the way of the workspace's own, and is now %r", path, place)

    def _changed(self, path: bytes) -> None:
        self._classes.changed(path)
        if self.is_mounted:
            with contextlib.suppress(OSError):  # Its folder has gone too.
                self._kernel.changed(path, keeps_pages=True)
                if node := self._nodes.find(path):
                    node.edits += 1
                    self.refresh_soon(node)

    def refresh_soon(self, node: Node) -> None:
        node.cached = None
        if node.handles:
            self._outdated.add(node)
            self._is_outdated.set()

    async def refresh_open_files(self) -> None:
        """On the side, since the kernel may have to wait for a call that is waiting for the database."""
        while True:
            await self._is_outdated.wait()
            nodes, self._outdated, self._is_outdated = self._outdated, set(), trio.Event()
            for node in nodes:
                await self._kernel.refresh_pages(node)


def _is_being_read(node: Node) -> bool:
    """Whoever has had it open for long follows it, as `tail -f` does."""
    young = running_time.now() - _STREAM_SECONDS
    grants = [handle.grant for handle in node.handles if handle.grant]
    return any(grant.since > young for grant in grants) and not any(handle.writes for handle in node.handles)
