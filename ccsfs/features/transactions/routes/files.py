"""Reading and writing in a transaction or a snapshot, on the socket."""

import os
import stat
import time
from http import HTTPStatus
from typing import Final, NamedTuple

from msgspec import Struct

from ccsfs.base import retry
from ccsfs.base.linux import proc
from ccsfs.engine.incidentals import GITS_INDEX
from ccsfs.engine.path_checks import PathChecks
from ccsfs.engine.scopes import Scopes
from ccsfs.features.files.symlinks import Symlinks
from ccsfs.features.requests import Problem, Request, Route, content
from ccsfs.features.transactions.cut_versions import CutVersions
from ccsfs.features.transactions.overlay import Item
from ccsfs.features.transactions.path_classes import is_read_only_in_snapshots
from ccsfs.features.transactions.registry import Transaction, Transactions
from ccsfs.features.transactions.source import find
from ccsfs.protocol.encoding import as_bytes, as_text, pack_content
from ccsfs.protocol.fields import OnePath
from ccsfs.protocol.transactions import (
    FileWrite,
    FolderEntry,
    ListCut,
    ListCutReply,
    ListedFile,
    ListFolder,
    ListFolderReply,
    ReadFile,
    ReadFileReply,
    WriteFile,
)
from ccsfs.workspace.classes import Classifier
from coordinator.rules.agents import Agent
from coordinator.rules.model import KEPT_BYTES, Act
from coordinator.rules.proposal import Proposal
from coordinator.rules.scopes import names_of
from coordinator.rules.transactions import Precondition, Use
from coordinator.state.coordinator import Coordinator

_TYPES: Final = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "symlink"}


class Write(NamedTuple):
    path: bytes
    data: bytes | None  # None deletes.
    mode: int | None

    @classmethod
    def of(cls, given: FileWrite) -> "Write":
        data, mode = None if given.get("delete") else content(given), given.get("mode")
        return cls(as_bytes(given["path"]), data, int(mode, 8) if mode else None)


def _declared(transaction: Transaction, path: bytes) -> bytes:
    if not transaction.may_read(path):
        message = f"{as_text(path) or '.'} is outside the session's read set; begin again with it among `paths`."
        raise Problem(message, HTTPStatus.FORBIDDEN, reason="undeclared", path=as_text(path))
    return path


def _look_up(transaction: Transaction, path: bytes) -> Item | None:
    """What is missing is relied on by its whole path, so that a peer may make the folders above it."""
    overlay = transaction.overlay
    item = overlay.find(path)
    if item is None and find(transaction.cut, path) is None:
        overlay.preconditions[Precondition(path, Use.MISSING)] = None
    return item


def _create(transaction: Transaction, path: bytes) -> Item:
    overlay, owner, (*above, name) = transaction.overlay, (os.geteuid(), os.getegid()), path.split(b"/")
    folder = overlay.root
    for part in above:
        inner = overlay.child(folder, part)
        if inner is None:
            inner = overlay.make(folder, part, folder.mode, owner)
            inner.implied = True
        if not inner.is_folder:
            raise Problem(f"{as_text(inner.path())} is not a folder; name a path that leads through folders only.")
        folder = inner
    return overlay.make(folder, name, stat.S_IFREG | 0o666 & ~proc.umask(transaction.agent.started.pid), owner)


class TransactionFileRoutes(Struct, eq=False):
    _coordinator: Coordinator
    _classes: Classifier
    _scopes: Scopes
    _path_checks: PathChecks
    _symlinks: Symlinks
    _transactions: Transactions
    _cut_versions: CutVersions

    def _path(
        self, transaction: Transaction, given: ReadFile | ListFolder | WriteFile, follow_last: bool = True
    ) -> bytes:
        """With `follow`, the path without symlinks. The transaction then relies on their targets."""
        path, overlay = as_bytes(given.get("path", "")), transaction.overlay

        def target_of(link: bytes) -> bytes:
            item = overlay.find(link)
            assert item
            overlay.rely_on(item.original, Use.READ)
            return overlay.read(item, 0, item.size)

        def mode_of(step: bytes) -> int:
            item = overlay.find(step)
            return item.mode if item else 0

        if given.get("follow"):
            with transaction.answering():
                path = self._symlinks.walk(path, follow_last, mode_of, target_of)
        return path

    @Route("GET", "/session/read")
    @Route("POST", "/session/read")
    async def read(self, request: Request[ReadFile]) -> ReadFileReply:
        transaction = self._transactions.named(request.arguments["session"])
        path, overlay = _declared(transaction, self._path(transaction, request.arguments)), transaction.overlay
        reply: ReadFileReply = {
            "path": as_text(path),
            "exists": False,
            "version": None,
            "type": None,
            "mode": None,
            "size": None,
        }
        transaction.note_read(request.caller, path, is_look=True)
        with transaction.answering():
            if item := _look_up(transaction, path):
                self._scopes.check_read(request.caller, item.known_paths())
                kind = _TYPES.get(stat.S_IFMT(item.mode))
                if kind not in ("file", "symlink"):
                    raise Problem(f"{as_text(path) or '.'} is not a file; /session/list lists a folder.")
                if item.size > KEPT_BYTES:
                    message = (
                        f"{as_text(path)} is larger than {KEPT_BYTES >> 20} MiB; read it under the session's `root`."
                    )
                    raise Problem(message, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
                overlay.rely_on_content(item)
                reply = {**reply, **pack_content(overlay.read(item, 0, item.size)), "exists": True, "type": kind}
                reply["mode"], reply["size"] = f"{stat.S_IMODE(item.mode):04o}", item.size
                if item.original and not item.scratch:
                    reply["version"] = await self._cut_versions.number_of(transaction.cut, item.original)
                    if transaction.read_only and reply["version"]:
                        self._coordinator.trails.read_past(request.caller, path, reply["version"], time.time())
        return reply

    @Route("GET", "/session/list")
    @Route("POST", "/session/list")
    async def list_folder(self, request: Request[ListFolder]) -> ListFolderReply:
        transaction = self._transactions.named(request.arguments["session"])
        path, overlay = _declared(transaction, self._path(transaction, request.arguments)), transaction.overlay
        with transaction.answering():
            folder = _look_up(transaction, path)
            if folder is None or not folder.is_folder:
                overlay.rely_on(folder.original if folder else None, Use.FOUND)
                raise Problem(f"{as_text(path)} is no folder in this session; name one that is.", HTTPStatus.NOT_FOUND)
            items = [(name, overlay.child(folder, name)) for name in overlay.names(folder)]
        entries: list[FolderEntry] = [
            {"name": as_text(name), "type": _TYPES.get(stat.S_IFMT(one.mode), "other")} for name, one in items if one
        ]
        return {"path": as_text(path), "entries": entries}

    @Route("GET", "/session/cut")
    @Route("POST", "/session/cut")
    async def list_cut(self, request: Request[ListCut]) -> ListCutReply:
        transaction, files = self._transactions.named(request.arguments["session"]), list[ListedFile]()
        cut, scope = transaction.cut, as_bytes(request.arguments.get("path", ""))
        with transaction.answering():
            top = find(cut, scope)
            if top is None:
                raise Problem(f"{as_text(scope)} is not in the cut; name a path that is.", HTTPStatus.NOT_FOUND)
            async for entry in self._cut_versions.guarded_in(cut, top):
                transaction.ensure_open()
                if not entry.is_folder and transaction.may_read(entry.path):
                    version = await self._cut_versions.number_of(cut, entry)
                    files.append({"path": as_text(entry.path), "version": version, "size": entry.status.st_size})
        return {"session": transaction.id, "time": cut.time_ns / 1e9, "files": files}

    async def apply(self, caller: Agent, transaction: Transaction, write: Write) -> None:
        path, data, mode = write
        name, overlay = as_text(path) or ".", transaction.overlay
        # The commit knows only the transaction's owner, and spares git's index.
        is_missed = names_of(caller) != names_of(transaction.agent) or GITS_INDEX.fullmatch(path)
        if is_missed and not transaction.read_only:
            proposal = Proposal(caller, path, Act.REMOVE if data is None else Act.OVERWRITE)
            await retry.run(lambda: self._path_checks.of_scope(proposal))
        transaction.note_write(caller, path)
        if transaction.read_only and await retry.run(lambda: is_read_only_in_snapshots(self._classes, path)):
            message = f"{name} cannot be changed in a snapshot; begin a session that is not read-only."
            raise Problem(message, HTTPStatus.FORBIDDEN, reason="read only", path=name)
        with transaction.answering():
            item = _look_up(transaction, path)
            if item and (item.is_folder or (data is not None and not stat.S_ISREG(item.mode))):
                raise Problem(f"{name} is not a regular file; name one that is, or a free path.")
            if data is None:
                if item and item.parent:
                    overlay.remove(item.parent, item.name)
                return
            item = item or _create(transaction, path)
            overlay.truncate(item, 0)
            overlay.write(item, 0, data)
            if mode is not None:
                overlay.set_mode(item, mode)

    @Route("POST", "/session/write")
    async def write(self, request: Request[WriteFile]) -> OnePath:
        change, transaction = Write.of(request.arguments), self._transactions.named(request.arguments["session"])
        change = change._replace(path=self._path(transaction, request.arguments, change.data is not None))
        await self.apply(request.caller, transaction, change)
        return {"path": as_text(change.path)}
