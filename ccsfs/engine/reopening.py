"""Takes up a file that an earlier daemon had open. That is no read, so no view changes."""

import contextlib
import errno
import os
import stat
import time

from msgspec import Struct

from ccsfs.base import running_time
from ccsfs.base.text import printable
from ccsfs.engine.open_files import OpenFiles, must_read_first
from ccsfs.engine.refusals import Refused
from ccsfs.engine.save import Save, Saves
from ccsfs.workspace.backing import descriptor_path
from ccsfs.workspace.foreign_edits import subject_of
from ccsfs.workspace.handles import Handle
from ccsfs.workspace.kernel.handle_table import Progress, Row
from ccsfs.workspace.nodes import Node
from ccsfs.workspace.settings import LiveSettings
from coordinator.rules.grants import Grant, Use


class Reopener(Struct, eq=False):
    _settings: LiveSettings
    _saves: Saves
    _open_files: OpenFiles

    def reopen(self, node: Node, row: Row, held: int | None) -> Handle:
        """A writer gets no grant that refuses until it writes again, since its release may have been lost."""
        saves, flags = self._saves, row.flags & ~os.O_TRUNC
        writes, is_lost = flags & os.O_ACCMODE != os.O_RDONLY, row.progress == Progress.IN_MEMORY
        files = saves.inspector.files(node) if writes else []
        agent = saves.processes.agent(row.thread, waiting=False) if files or is_lost or row.granted_at else None
        if held is None:
            handle = self._open(node, flags, to_hash=bool(files))
        else:
            handle = Handle.of(node, os.dup(held), flags, flags & os.O_ACCMODE != os.O_WRONLY)
            if files:
                handle.make_readable()
        handle.is_direct = flags & (os.O_ACCMODE | os.O_APPEND) == os.O_WRONLY  # It may be.
        handle.thread = row.thread
        if not node.handles:
            status = os.fstat(handle.fd)
            node.size, node.shared = status.st_size, node.shared or status.st_nlink > 1
        node.handles += (handle,)
        if agent and is_lost:
            name = printable(next(iter(node.paths()), b"a file"))
            line = f"ccsfs: {name} was not saved, because the daemon died in the middle of the save. Save it again."
            handle.save = save = Save(saves, handle, Grant(agent, Use.READ, running_time.now()), False, False)
            save.lose(Refused(errno.EIO, agent.started.pid, line if self._settings.current.stderr else None))
            node.size = 0  # The kernel's is that of the lost stage.
        elif agent and files:
            subject = subject_of(agent, files)
            if row.progress == Progress.ON_DISK:
                earlier = Save(saves, handle, Grant(agent, Use.READ, running_time.now()), False, False)
                earlier.commit_left_on_disk(files)
            self._open_files.adopt_handle(handle, agent, subject)
            handle.counts_reads = flags & os.O_ACCMODE == os.O_RDWR and must_read_first(agent, subject)
        if agent and row.granted_at:
            # The kernel takes no new size while a write is pending, so a reader has to wait for one that will fail.
            handle.grant = handle.grant or Grant(agent, Use.WILL_REWRITE if is_lost else Use.READ, running_time.now())
            if row.progress == Progress.ON_DISK and flags & (os.O_ACCMODE | os.O_APPEND) == os.O_WRONLY:
                handle.grant.use = Use.WILL_REWRITE
            handle.grant.since -= max(0.0, time.monotonic() - row.granted_at)
        # A notice now would overtake the size that a reader waits for. `refresh_inherited_pages` follows.
        node.told = None
        if is_lost:
            saves.kernel.note_lost_save(node)
        return handle

    def _open(self, node: Node, flags: int, to_hash: bool) -> Handle:
        """Its mode may not allow that any more, as git creates its objects read-only."""
        with contextlib.suppress(PermissionError):
            return self._open_files.open_fd(node, flags, to_hash)[0]
        fd, status = self._saves.nodes.open(node, os.O_PATH)
        with contextlib.ExitStack() as afterwards:
            afterwards.callback(os.close, fd)
            os.chmod(descriptor_path(fd), status.st_mode | stat.S_IRUSR | stat.S_IWUSR)
            afterwards.callback(os.chmod, descriptor_path(fd), status.st_mode)
            return self._open_files.open_fd(node, flags, to_hash)[0]
