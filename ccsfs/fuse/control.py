"""`.ccsfs/`: the way to the daemon's socket, and the reports as files for those who cannot reach it.

A report's name may carry the query that the socket would take, as in `why.json?path=plan.md`. To open
`connect?R,W` makes the daemon read requests from the opener's pipe R, and write the replies to its pipe W.
The answers to git's file system monitor are files of this tree too, though they are looked up in the live one.
"""

import errno
import itertools
import operator
import os
import re
import stat
import time
from collections.abc import Awaitable, Callable
from typing import Any, Final, NamedTuple

import pyfuse3
from msgspec import Struct
from pyfuse3 import EntryAttributes, FileInfo, ReaddirToken, RequestContext

from ccsfs.base import pacing, retry, state_paths
from ccsfs.base.text import printable
from ccsfs.features import report_json
from ccsfs.features.arguments import check_for, parse_query
from ccsfs.features.git_monitor.monitor import EVERYTHING, GitMonitor
from ccsfs.features.requests import Problem, Request, is_owner
from ccsfs.features.router import Router
from ccsfs.fuse.operations import Tree
from ccsfs.protocol.encoding import as_bytes
from ccsfs.protocol.text import status, why
from ccsfs.workspace.nodes import ROOT_ID, TREE_SHIFT, ById
from ccsfs.workspace.processes import Processes
from coordinator.rules.agents import Agent

_FOLDER_ID: Final = 1 << TREE_SHIFT
_SOCKET: Final = state_paths.SOCKET.encode()
_CONNECT: Final = re.compile(state_paths.CONNECT.encode() + rb"\?(\d{1,9}),(\d{1,9})")
_CACHE_SECONDS: Final = 3600
_GIT: Final = b"git/"  # No name that is looked up has a slash.


class _Source(NamedTuple):
    resource: str
    render: Callable[[Any], str] | None = None  # None for JSON.
    defaults: bytes = b""
    clears: bool = False  # To read it is a POST, unless the query says `peek=1`.


_REPORTS: Final = {
    b"status": _Source("/status", status.render, b"limit=%d" % status.MOST_ROWS),
    b"status.json": _Source("/status"),
    b"why": _Source("/why", why.render),
    b"why.json": _Source("/why"),
    b"inbox": _Source("/inbox", operator.itemgetter("text"), clears=True),
    b"inbox.json": _Source("/inbox", clears=True),
}
_LISTED: Final = (_SOCKET, *_REPORTS)


class _Entry(Struct):
    id: int
    name: bytes
    lookups: int = 0


class ControlTree(Tree):
    def __init__(
        self,
        router: Router,
        processes: Processes,
        monitor: GitMonitor,
        state_folder: str,
        first_serial: int,
        connect: Callable[[Agent, int, int, int], Awaitable[None]],
    ) -> None:
        self._connect = connect
        self._monitor = monitor
        self._router = router
        self._processes = processes
        self._socket_path = os.fsencode(os.path.join(state_folder, state_paths.SOCKET))
        self._numbers = itertools.count(_FOLDER_ID + (first_serial << 16) + 1)
        self._by_name: dict[bytes, _Entry] = {}
        self._by_id = ById[_Entry]()
        self._open = ById[bytes]()
        self._mounted_ns = time.time_ns()
        self.folders: dict[bytes, EntryAttributes] = {}  # Those that another tree serves.

    def folder_entry(self) -> EntryAttributes:
        return self._attributes(_FOLDER_ID)

    def git_query_entry(self, folder_id: int, token: bytes) -> EntryAttributes:
        attributes = self._looked_up(b"%s%d/%s" % (_GIT, folder_id, token))
        attributes.entry_timeout = 0  # The next daemon would not know it.
        return attributes

    def _attributes(self, node_id: int) -> EntryAttributes:
        """A report has no size until it is opened, like a file in /proc."""
        entry = EntryAttributes()
        entry.st_ino, entry.st_uid, entry.st_gid = node_id, os.geteuid(), os.getegid()
        entry.st_atime_ns = entry.st_mtime_ns = entry.st_ctime_ns = self._mounted_ns
        entry.entry_timeout = entry.attr_timeout = _CACHE_SECONDS
        if node_id == _FOLDER_ID:
            entry.st_mode, entry.st_nlink = stat.S_IFDIR | 0o555, 2
        elif self._by_id[node_id].name == _SOCKET:
            entry.st_mode, entry.st_size = stat.S_IFLNK | 0o777, len(self._socket_path)
        else:
            entry.st_mode = stat.S_IFREG | 0o444
        return entry

    def _entry(self, name: bytes) -> _Entry:
        if name not in self._by_name:
            entry = _Entry(next(self._numbers), name)
            self._by_name[name] = self._by_id[entry.id] = entry
        return self._by_name[name]

    def lookup(self, parent_id: int, name: bytes, context: RequestContext) -> EntryAttributes:
        if name in self.folders:
            return self.folders[name]
        if name != _SOCKET and name.partition(b"?")[0] not in _REPORTS and not _CONNECT.fullmatch(name):
            raise OSError(errno.ENOENT, "no such report")
        return self._looked_up(name)

    def _looked_up(self, name: bytes) -> EntryAttributes:
        entry = self._entry(name)
        entry.lookups += 1
        return self._attributes(entry.id)

    def forget(self, node_id: int, lookups: int) -> None:
        entry = self._by_id.get(node_id)
        if entry and entry.name not in _LISTED:
            entry.lookups -= lookups
            if entry.lookups <= 0:
                del self._by_id[node_id], self._by_name[entry.name]

    def getattr(self, node_id: int, context: RequestContext) -> EntryAttributes:
        return self._attributes(node_id)

    def readlink(self, node_id: int, context: RequestContext) -> bytes:
        return self._socket_path

    def getxattr(self, node_id: int, name: bytes, context: RequestContext) -> bytes:
        raise OSError(errno.ENODATA, "no such attribute")

    def listxattr(self, node_id: int, context: RequestContext) -> list[bytes]:
        return []

    def open(self, node_id: int, flags: int, context: RequestContext) -> FileInfo:
        if flags & (os.O_ACCMODE | os.O_TRUNC):
            raise OSError(errno.EACCES, "reports are read-only")
        name = self._by_id[node_id].name
        content = self._git_answer(name, context) if name.startswith(_GIT) else self._report(name, context)
        number = next(self._numbers)
        self._open[number] = content
        # Past the kernel's cache, which would show one opener's report to the next.
        return FileInfo(number, direct_io=True, keep_cache=False)

    def _git_answer(self, name: bytes, context: RequestContext) -> bytes:
        if not is_owner(context.uid):  # It would name files in folders that this user may not list.
            return EVERYTHING
        _, folder_id, token = name.split(b"/")
        return retry.answer("changes", lambda: self._monitor.answer(int(folder_id), token, context.pid))

    def _report(self, name: bytes, context: RequestContext) -> bytes:
        caller = self._processes.agent(context.pid)
        if caller is None:
            raise OSError(errno.EACCES, "the daemon's own children have no reports")
        if pipes := _CONNECT.fullmatch(name):
            if not is_owner(context.uid):
                raise OSError(errno.EACCES, "only the owner may connect")
            retry.answer("connect", lambda: self._connect(caller, context.pid, *map(int, pipes.groups())))
            return b""
        name, _, query = name.partition(b"?")
        source = _REPORTS[name]
        request = Request(caller, is_owner(context.uid), parse_query(source.defaults + b"&" + query))
        return retry.answer("report", lambda: _content(self._router, source, request))

    def read(self, number: int, offset: int, size: int) -> bytes:
        return self._open[number][offset : offset + size]

    def flush(self, number: int) -> None:
        pass

    def release(self, number: int) -> None:
        self._open.pop(number, None)

    def under_way(self) -> str | None:
        return f"a file in {state_paths.CONTROL_FOLDER} is open" if self._open else None

    def opendir(self, node_id: int, context: RequestContext) -> int:
        return _FOLDER_ID

    def readdir(self, number: int, start: int, token: ReaddirToken) -> None:
        above = self.folder_entry()
        above.st_ino = ROOT_ID
        listing = [(b".", self.folder_entry()), (b"..", above)]
        listing += [(name, self._attributes(self._entry(name).id)) for name in _LISTED]
        listing += self.folders.items()
        for following, (name, attributes) in enumerate(listing[start:], start + 1):
            if not pyfuse3.readdir_reply(token, name, attributes, following):
                break

    def releasedir(self, number: int) -> None:
        pass


async def _content(router: Router, source: _Source, request: Request[dict[str, object]]) -> bytes:
    render = source.render
    try:
        if "wait" in request.arguments:
            raise Problem("a file cannot wait, since nothing could interrupt that; read it again later.")
        clears = source.clears and not check_for(bool)("peek", request.arguments.pop("peek", False))
        report = await router.answer("POST" if clears else "GET", source.resource, request)
    except Problem as problem:
        if render:
            return as_bytes(f"ccsfs: {printable(str(problem))}\n")
        report = {"error": str(problem), "status": problem.status.value}
    return await pacing.in_thread(lambda: as_bytes(render(report))) if render else await report_json.encode(report)
