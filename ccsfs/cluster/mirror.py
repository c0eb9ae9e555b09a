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
from typing import Final

import trio

from ccsfs.base.pacing import Pacer
from ccsfs.cluster.sharing import VIRTUAL
from ccsfs.engine import atomic_visibility
from ccsfs.engine.apply import Applier, DiskChange, Overtaken, renames
from ccsfs.engine.refusals import Draft
from ccsfs.features.guard import Guard
from ccsfs.workspace.backing import descriptor_path, stamp, write_all
from ccsfs.workspace.content import content_of, folder_content, folders_above
from ccsfs.workspace.nodes import Folder, Node
from coordinator.rules.model import ABSENT, FOLDER, KEPT_BYTES, NOTHING, Act, Content, Extent, File, Reason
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
    return f"a commit {f'by {by}' if by else 'on another host'} came first"


def content_in(entry: Entry | None) -> Content:
    return Content(entry.digest, entry.size, entry.mode) if entry and entry.digest != ABSENT else NOTHING


class Mirror:
    def __init__(self, guard: Guard, replica: Replica, state_folder: str) -> None:
        self._guard = guard
        self._backing = guard.backing
        self._replica = replica
        self.aside_folder = os.path.join(state_folder, SET_ASIDE)
        self.is_mounted = False
        self.is_joining = False
        self._outdated: set[Node] = set()
        self._is_outdated = trio.Event()

    async def drop_names(self, goal: Mapping[bytes, Content]) -> None:
        """Of files that must appear together. A call that waits for the database may hold locks that this needs."""
        if goal and self.is_mounted:
            files = self._guard.coordinator.files
            edits = [(path, files.get(path).version.digest, new) for path, new in goal.items()]
            with trio.move_on_after(_NAMES_SECONDS):
                await atomic_visibility.drop_names(
                    self._guard.nodes, self._guard.kernel, self._guard.barrier, edits, Pacer()
                )

    async def hide(self, paths: list[bytes]) -> None:
        if self.is_mounted:
            await atomic_visibility.hide(self._guard.nodes, self._guard.kernel, self._guard.barrier, paths, Pacer())

    async def let_readers_finish(self, paths: Iterable[bytes]) -> None:
        """The caller holds the paths at the barrier. Readers that take longer keep the inode that they have."""
        nodes = [node for path in paths if (node := self._guard.nodes.find(path)) and node.handles]
        ends = time.monotonic() + _READER_SECONDS
        while any(map(_is_being_read, nodes)) and time.monotonic() < ends:
            await trio.sleep(0.001)

    async def put(
        self,
        goal: Mapping[bytes, Content],
        known: Container[bytes] = (),
        other_paths: Mapping[bytes, bytes | None] = {},
        by: str = "",
    ) -> None:
        """`known` has digests that are safe to replace. A content with a base has only what was appended to that."""
        pacer, placements, anew = Pacer(), dict[bytes, DiskChange](), dict[bytes, DiskChange]()
        goal = {path: new for path, new in goal.items() if not path.startswith(VIRTUAL)}
        placer, moves = Applier(self._backing, self._guard.coordinator.contents), dict[bytes, bytes]()
        in_use = {path: node for path in goal if (node := self._guard.nodes.find(path)) and node.handles}
        try:
            for path, new in goal.items():
                if path.endswith(b"/"):
                    placements[path] = DiskChange(path, self._folder_at(path, goal, new), new)
                elif not (new.base and self._append(path, new)):
                    new = new._replace(mode=new.mode & ~NOT_FROM_ELSEWHERE, data=None, base=None)
                    placements[path] = self._plan(path, new, known, other_paths.get(path), by, anew)
                await pacer.yield_if_due()
            placements = {path: one for path, one in placements.items() if one.old[:3] != one.new[:3]}
            self._add_folders_above(placements, goal)
            for path, step in placer.steps(list(placements.values())):
                try:
                    if path in anew:
                        self._retire(anew[path], placer)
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
                moves = {source: target for target, source in renames(list(placements.values())).items()}
        except Overtaken as problem:
            list(placer.take_back())
            raise OSError(errno.EAGAIN, "it keeps changing behind the mount", problem.path) from None
        except OSError:
            list(placer.take_back())
            raise
        finally:
            for path in {**placements, **goal}:
                self._changed(path.removesuffix(b"/"))
            for path, node in in_use.items():
                self._redirect(node, path, moves.get(path))

    def _retire(self, removal: DiskChange, placer: Applier) -> None:
        """An open that was on its way to the old inode is dealt with as after a rename on this host."""
        guard = self._guard
        node, file = guard.nodes.find(removal.path), guard.coordinator.files.get(removal.path)
        if node and node.handles and not node.aliases and node.pin is None:
            node.pin, node.last_version = guard.nodes.open(node, os.O_PATH)[0], (file, file.version)
        for _, remove in placer.steps([removal]):
            remove()

    def _redirect(self, node: Node, path: bytes, target: bytes | None) -> None:
        """An open file follows its rename. Where it has lost its name, what it took from now on would reach nobody."""
        if target:
            self._attach(target)
        elif self._guard.nodes.find(path) is not node:
            for handle in node.handles:
                if handle.save:
                    handle.save.replaced = self._guard.coordinator.files.get(path)

    def _attach(self, path: bytes) -> None:
        """Whoever stands there, or has a file open there, goes on without looking a name up."""
        at: Node = self._guard.nodes.root
        for name in path.split(b"/"):
            assert isinstance(at, Folder)
            at = self._guard.nodes.attach(at, name, self._backing.using(at.path_of(name), os.fstat))

    def _append(self, path: bytes, new: Content) -> bool:
        """Costs only what it adds, if the file is known to hold the base."""
        file, status = self._guard.coordinator.files.get(path), self._backing.probe(path)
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
        file, status = self._guard.coordinator.files.get(path), self._backing.probe(path)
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
        node = self._guard.nodes.find(path)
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
        if stat.S_ISLNK(status.st_mode):
            return content_of(self._backing.read_link(file.path), status.st_mode)
        if not stat.S_ISREG(status.st_mode) or status.st_size > KEPT_BYTES:
            return None
        try:
            return content_of(self._backing.read(file.path), status.st_mode)
        except PermissionError:
            return file.version.content() if file.stamp == stamp(status) else None

    def _keep_as_draft(self, file: File, data: bytes, by: str) -> None:
        guard, bases = self._guard, (file.version.digest,) if file.version.size else ()
        foreign, draft = guard.coordinator.agents.foreign, Draft(data, Extent.WHOLE, bases)
        guard.refusals.refuse(foreign, file, Act.OVERWRITE, Reason.COLLIDED, draft=draft, detail=collision(by))

    def _folder_at(self, path: bytes, goal: Mapping[bytes, Content], new: Content) -> Content:
        status = self._backing.probe(path[:-1])
        if status and stat.S_ISDIR(status.st_mode):
            return folder_content(status.st_mode)
        if status and new.digest == FOLDER and goal.get(path[:-1]) != NOTHING:
            self.set_aside(path[:-1])
        return NOTHING

    def _add_folders_above(self, placements: dict[bytes, DiskChange], goal: Mapping[bytes, Content]) -> None:
        """Those that are missing are made, and those that are read-only are opened for the while."""
        passed = set(placements)
        for one in list(placements.values()):
            for folder in folders_above(one.path):
                if folder in passed:
                    break
                passed.add(folder)
                old = self._folder_at(folder, goal, NOTHING if one.new.digest == ABSENT else _NEW_FOLDER)
                if old.mode & stat.S_IRWXU == stat.S_IRWXU:
                    break
                if old != NOTHING or one.new.digest != ABSENT:
                    placements[folder] = DiskChange(folder, old, _NEW_FOLDER if old == NOTHING else old)
                else:
                    passed.discard(folder)

    def move_folder(self, source: bytes, target: bytes) -> None:
        """Files that stay on this host go along."""
        if not self._backing.is_folder(source):
            return
        for folder in reversed(list(folders_above(target))):
            if self._folder_at(folder, {}, _NEW_FOLDER) == NOTHING:
                self._backing.in_folder(folder[:-1], lambda fd, name: os.mkdir(name, 0o755, dir_fd=fd))
        node = self._guard.nodes.find(source)
        self._move_onto(source, target)
        for path in source, target:
            self._changed(path)
        if node:
            self._attach(target)

    def _move_onto(self, source: bytes, target: bytes) -> None:
        backing = self._backing
        if self._backing.is_folder(source) and self._backing.is_folder(target):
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
        self._guard.classes.changed(path)
        if self.is_mounted:
            with contextlib.suppress(OSError):  # Its folder has gone too.
                self._guard.kernel.changed(path, keeps_pages=True)
                if node := self._guard.nodes.find(path):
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
                await self._guard.kernel.refresh_pages(node)


def _is_being_read(node: Node) -> bool:
    """Whoever has had it open for long follows it, as `tail -f` does."""
    young = time.monotonic() - _STREAM_SECONDS
    grants = [handle.grant for handle in node.handles if handle.grant]
    return any(grant.since > young for grant in grants) and not any(handle.writes for handle in node.handles)
