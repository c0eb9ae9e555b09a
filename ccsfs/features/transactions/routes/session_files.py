"""Reading and writing in a transaction or a snapshot, on the socket."""

import contextlib
import os
import re
import stat
import time
from collections.abc import Iterator
from http import HTTPStatus
from typing import Final, NamedTuple

from ccsfs.base import retry
from ccsfs.base.linux import proc
from ccsfs.engine.incidentals import GITS_INDEX
from ccsfs.features.requests import Problem
from ccsfs.features.transactions.overlay import Item
from ccsfs.features.transactions.path_classes import PathClass, classify
from ccsfs.features.transactions.registry import Transaction
from ccsfs.features.transactions.source import Lost, find
from ccsfs.features.unconverted import Request
from ccsfs.protocol.encoding import Report, as_text, pack_content
from coordinator.rules.model import KEPT_BYTES, Act
from coordinator.rules.proposal import Proposal
from coordinator.rules.scopes import names_of
from coordinator.rules.transactions import Precondition, Use

_TYPES: Final = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "symlink"}


def session_of(request: Request) -> Transaction:
    transaction = request.guard.transactions.open.get(request.text("session"))
    if transaction is None or not transaction.renew():
        raise expired()
    return transaction


def expired() -> Problem:
    message = "the transaction has ended, its lease has lapsed, or the daemon has restarted; begin again."
    return Problem(message, HTTPStatus.GONE, reason="expired")


@contextlib.contextmanager
def answering(transaction: Transaction) -> Iterator[None]:
    """Around work that reads the cut and may yield: nothing is handed out of one that has ended meanwhile."""
    try:
        yield
    except Lost as lost:
        if transaction.is_open:
            transaction.lost[lost.path] = lost
            facts = {"reason": "lost", "path": as_text(lost.path)}
            raise Problem(f"{lost.strerror} Begin again.", HTTPStatus.CONFLICT, **facts) from None
    if not transaction.is_open:
        raise expired()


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


def _followed(request: Request, transaction: Transaction, path: bytes, follow_last: bool = True) -> bytes:
    """With `follow`, the path without symlinks. The transaction then relies on their targets."""
    overlay = transaction.overlay

    def target_of(link: bytes) -> bytes:
        item = overlay.find(link)
        assert item
        overlay.rely_on(item.original, Use.READ)
        return overlay.read(item, 0, item.size)

    def mode_of(step: bytes) -> int:
        item = overlay.find(step)
        return item.mode if item else 0

    if request.flag("follow"):
        with answering(transaction):
            path = request.guard.symlinks.walk(path, follow_last, mode_of, target_of)
    return path


async def read(request: Request) -> Report:
    transaction = session_of(request)
    path, overlay = _declared(transaction, _followed(request, transaction, request.path())), transaction.overlay
    report: Report = {"path": as_text(path), "exists": False} | dict.fromkeys(("version", "type", "mode", "size"))
    transaction.note_read(request.caller, path)
    with answering(transaction):
        if item := _look_up(transaction, path):
            kind = _TYPES.get(stat.S_IFMT(item.mode))
            if kind not in ("file", "symlink"):
                raise Problem(f"{as_text(path) or '.'} is not a file; /session/list lists a folder.")
            if item.size > KEPT_BYTES:
                message = f"{as_text(path)} is larger than {KEPT_BYTES >> 20} MiB; read it under the session's `root`."
                raise Problem(message, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
            overlay.rely_on_content(item)
            report |= pack_content(overlay.read(item, 0, item.size))
            report.update(exists=True, type=kind, mode=f"{stat.S_IMODE(item.mode):04o}", size=item.size)
            if item.original and not item.scratch:
                report["version"] = await request.guard.cut_versions.number_of(transaction.cut, item.original)
                if transaction.read_only and report["version"]:
                    request.guard.coordinator.trails.read_past(request.caller, path, report["version"], time.time())
    return report


async def list_folder(request: Request) -> Report:
    transaction = session_of(request)
    path, overlay = _declared(transaction, _followed(request, transaction, request.path(""))), transaction.overlay
    with answering(transaction):
        folder = _look_up(transaction, path)
        if folder is None or not folder.is_folder:
            overlay.rely_on(folder.original if folder else None, Use.FOUND)
            raise Problem(f"{as_text(path)} is no folder in this session; name one that is.", HTTPStatus.NOT_FOUND)
        items = [(name, overlay.child(folder, name)) for name in overlay.names(folder)]
    entries = [
        {"name": as_text(name), "type": _TYPES.get(stat.S_IFMT(one.mode), "other")} for name, one in items if one
    ]
    return {"path": as_text(path), "entries": entries}


async def list_cut(request: Request) -> Report:
    guard, transaction, files = request.guard, session_of(request), []
    cut, scope = transaction.cut, request.path("")
    with answering(transaction):
        top = find(cut, scope)
        if top is None:
            raise Problem(f"{as_text(scope)} is not in the cut; name a path that is.", HTTPStatus.NOT_FOUND)
        async for entry in guard.cut_versions.guarded_in(cut, top):
            if not transaction.renew():
                raise expired()
            if not entry.is_folder and transaction.may_read(entry.path):
                version = await guard.cut_versions.number_of(cut, entry)
                files.append({"path": as_text(entry.path), "version": version, "size": entry.status.st_size})
    return {"session": transaction.id, "time": cut.time_ns / 1e9, "files": files}


class Write(NamedTuple):
    path: bytes
    data: bytes | None  # None deletes.
    mode: int | None

    @classmethod
    def of(cls, request: Request) -> "Write":
        mode = request.text("mode", "")
        if not re.fullmatch("|0?[0-7]{3}", mode):
            raise Problem('`mode` is not a mode; give one such as "0644".')
        data = None if request.flag("delete") else request.content()
        return cls(request.path(), data, int(mode, 8) if mode else None)

    async def apply(self, request: Request, transaction: Transaction) -> None:
        guard, name, overlay = request.guard, as_text(self.path) or ".", transaction.overlay
        # The commit knows only the transaction's owner, and spares git's index.
        is_missed = names_of(request.caller) != names_of(transaction.agent) or GITS_INDEX.fullmatch(self.path)
        if is_missed and not transaction.read_only:
            proposal = Proposal(request.caller, self.path, Act.REMOVE if self.data is None else Act.OVERWRITE)
            await retry.run(lambda: guard.path_checks.of_scope(proposal))
        transaction.note_write(request.caller, self.path)
        if transaction.read_only and await retry.run(lambda: classify(guard.classes, self.path)) is PathClass.GUARDED:
            message = f"{name} cannot be changed in a snapshot; begin a session that is not read-only."
            raise Problem(message, HTTPStatus.FORBIDDEN, reason="read only", path=name)
        with answering(transaction):
            item = _look_up(transaction, self.path)
            if item and (item.is_folder or (self.data is not None and not stat.S_ISREG(item.mode))):
                raise Problem(f"{name} is not a regular file; name one that is, or a free path.")
            if self.data is None:
                if item and item.parent:
                    overlay.remove(item.parent, item.name)
                return
            item = item or self._create(transaction)
            overlay.truncate(item, 0)
            overlay.write(item, 0, self.data)
            if self.mode is not None:
                overlay.set_mode(item, self.mode)

    def _create(self, transaction: Transaction) -> Item:
        overlay, owner, (*above, name) = transaction.overlay, (os.geteuid(), os.getegid()), self.path.split(b"/")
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


async def write(request: Request) -> Report:
    change, transaction = Write.of(request), session_of(request)
    change = change._replace(path=_followed(request, transaction, change.path, change.data is not None))
    await change.apply(request, transaction)
    return {"path": as_text(change.path)}
