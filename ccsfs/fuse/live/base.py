"""What the live tree's requests share."""

import errno
import itertools
import os
import stat
from collections.abc import Callable

import trio
from pyfuse3 import EntryAttributes, RequestContext

from ccsfs.base import retry
from ccsfs.base.state_paths import CONTROL_FOLDER
from ccsfs.engine.core import Guard
from ccsfs.engine.links import Links
from ccsfs.engine.names import Names, Place
from ccsfs.engine.open_files import Handle, OpenFiles
from ccsfs.fuse.entries import Entries
from ccsfs.fuse.listing import KeptListings, Listing
from ccsfs.fuse.operations import Tree
from ccsfs.fuse.synthetic_replies import SyntheticReplies
from ccsfs.workspace.backing import descriptor_path
from ccsfs.workspace.kernel.watcher import Watcher
from ccsfs.workspace.nodes import ROOT_ID, TREE_SHIFT, Folder, Node
from coordinator.rules.model import Act

CONTROL_NAME = CONTROL_FOLDER.encode()


class Base(Tree):
    def __init__(self, guard: Guard, watcher: Watcher, control_entry: Callable[[], EntryAttributes]) -> None:
        self._guard = guard
        self._barrier = guard.barrier
        self._settings = guard.settings
        self._nodes = guard.nodes
        self._backing = guard.backing
        self._watcher = watcher
        self._control_entry = control_entry
        self._entries = Entries(guard.nodes, watcher)
        self._handles = OpenFiles(guard)
        self._names = Names(guard, self._handles)
        self._links = Links(guard, watcher.cover)
        self._synthetic_replies = SyntheticReplies(guard, self._entries)
        self._notifier = guard.kernel.notifier.pid
        self._announce = guard.kernel.announce
        self._open: dict[int, Handle] = {}
        self._claims = guard.claims
        self._claims.handles = self._open.values()
        self._listings: dict[int, Listing] = {}
        self._kept = KeptListings()
        self._numbers = itertools.count(1)
        self._identity = os.geteuid(), os.getegid()

    def _place(self, parent_id: int, name: bytes) -> Place:
        if parent_id >> TREE_SHIFT or (parent_id == ROOT_ID and name == CONTROL_NAME):
            raise OSError(errno.EPERM, f"{CONTROL_FOLDER} is not a real folder")
        folder = self._nodes.folder(parent_id)
        self._watcher.cover(folder)
        return Place.at(folder, name)

    def _will_change(self, node: Node, only_names: bool = False) -> None:
        if self._backing.witness:
            self._nodes.using(node, lambda fd: self._backing.will_change(fd, only_names))

    def _check_scope(self, context: RequestContext, subject: Node | bytes, act: Act) -> None:
        """A node is changed under all its names. A folder's path ends with a slash."""
        if self._settings.current.scopes:
            if isinstance(subject, Folder):
                paths = [] if subject.prefix is None else [subject.prefix]
            else:
                paths = [subject] if isinstance(subject, bytes) else subject.paths()
            self._guard.scopes.check(context.pid, paths, act)

    def _give_to_creator(self, fd: int, folder: Folder, context: RequestContext) -> None:
        """Only root can; and in a set-group-id folder the group is the folder's."""
        if (context.uid, context.gid) != self._identity and self._identity[0] == 0:
            mode = os.fstat(fd).st_mode
            group = -1 if self._nodes.status(folder).st_mode & stat.S_ISGID else context.gid
            os.chown(descriptor_path(fd), context.uid, group)
            if mode & (stat.S_ISUID | stat.S_ISGID):
                os.chmod(descriptor_path(fd), stat.S_IMODE(mode))


def sync(fd: int, data_only: bool) -> None:
    retry.answer("synced", lambda: trio.to_thread.run_sync(os.fdatasync if data_only else os.fsync, fd))
