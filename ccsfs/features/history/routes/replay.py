"""`ccsfs replay`: lists what there was at a step and hands out its contents, or checks the journal's invariants."""

import functools
import json
import os
import stat
from http import HTTPStatus
from typing import Final

from msgspec import Struct

from ccsfs.base import pacing, retry
from ccsfs.base.pacing import Pacer
from ccsfs.base.state_paths import CONTROL_FOLDER
from ccsfs.engine.recovery import PARTIAL
from ccsfs.features.history.items import EXPIRED, UNSEEN_FOLDER
from ccsfs.features.history.plan import Remark, remarks, why_not_kept
from ccsfs.features.history.state_at import CLOCK_SECONDS, UNSEEN, PastEntry, PathTree, StateAt
from ccsfs.features.history.worker import Worker, Workers
from ccsfs.features.requests import Problem, Request, Route
from ccsfs.protocol.encoding import as_bytes, as_text, pack_content
from ccsfs.protocol.fields import Nothing
from ccsfs.protocol.history import (
    BrokenInvariant,
    CheckedEntry,
    CheckReply,
    Replay,
    ReplayContent,
    ReplayContentReply,
    ReplayFile,
    ReplayReply,
)
from ccsfs.workspace import walk
from ccsfs.workspace.backing import Backing, read_range
from ccsfs.workspace.classes import Classifier
from ccsfs.workspace.content import folder_content, folders_above
from ccsfs.workspace.foreign_edits import Inspector
from coordinator.rules.model import ABSENT, KEPT_BYTES, Cause, Content, FileClass
from coordinator.state.contents import digest_of
from coordinator.state.coordinator import Coordinator
from coordinator.state.invariants import Checker, Invariant, Violation
from coordinator.store.formats import HORIZON
from coordinator.store.history import Row
from coordinator.store.interface import Store

_ATTEMPTS: Final = 5
_CHUNK_BYTES: Final = 8 << 20
_MOST_BYTES: Final = 64 << 20
_EMPTY: Final = digest_of(b"")
_UNKNOWN: Final = {
    EXPIRED: "is left out: its history from then has expired",
    UNSEEN: "is left out: it was first seen in a later edit behind the mount, and may or may not have existed",
}


class ReplayRoutes(Struct, eq=False):
    _coordinator: Coordinator
    _backing: Backing
    _classes: Classifier
    _inspector: Inspector
    _workers: Workers

    @Route("GET", "/replay", reads_all=True)
    async def replay(self, request: Request[Replay]) -> ReplayReply:
        step = request.arguments["step"]
        tree, state = await self._state_at(step)
        found, unknown = await self._guarded(tree, state)
        messages, (pending, taken) = [], state.messages()
        unknown += (Remark(path, _UNKNOWN[EXPIRED]) for path in state.expired_messages())
        pacer = Pacer()
        for row in pending:
            if (data := self._coordinator.contents.get(row.digest)) is None:
                unknown.append(Remark(row.path, f"is left out: {why_not_kept(row.content())}"))
            else:
                messages.append(json.loads(data))
            await pacer.yield_if_due()
        files, folders = [], {}
        for path, one in sorted(found.items()):
            assert one.content
            if path.endswith(b"/"):
                folders[path] = one.content.mode
            else:
                files.append(_described(path, one.content, one.source))
            await pacer.yield_if_due()
        return {
            "step": step,
            "mode": stat.S_IMODE(os.fstat(self._backing.fd).st_mode),
            "folders": [{"path": as_text(path), "mode": mode or None} for path, mode in folders.items()],
            "files": files,
            "messages": messages,
            "taken": [address._asdict() for address in taken],
            "unknown": remarks(unknown),
        }

    async def _state_at(self, step: int) -> tuple[PathTree, StateAt]:
        """A folder that moves while the disk is walked may be missed, or met twice."""
        store = self._coordinator.store

        def read(worker: Worker, start: int, tree: PathTree) -> StateAt | None:
            worker.settle()
            with worker.history() as history:
                if history.folder_moves(start + 1):
                    return None
                state = StateAt(history, step)
            state.apply(tree)
            return state

        for _ in range(_ATTEMPTS):
            with store.history() as history:
                start = history.last_id()
            tree = await self._present()
            if state := await self._workers.run(functools.partial(read, start=start, tree=tree)):
                break
        else:
            message = "folders keep moving in the workspace; try again when it is quieter."
            raise Problem(message, HTTPStatus.CONFLICT, reason="busy")
        if step < (horizon := int(store.fact(HORIZON) or 0)):
            message = (
                f"step {step} is no longer retained, since later changes have expired; choose one from {horizon} on."
            )
            raise Problem(message, HTTPStatus.GONE)
        if not state.exists:
            raise Problem(f"the history has no step {step}; `ccsfs log` lists them.", HTTPStatus.NOT_FOUND)
        return tree, state

    async def _present(self) -> PathTree:
        """To look at the guarded files brings edits behind the mount into the journal. The rest is only listed."""

        def look(path: bytes) -> PastEntry:
            return self._look(path) if self._classes.of(path).kind is FileClass.GUARDED else PastEntry(None, path)

        def enters(folder: bytes) -> bool:
            return folder != CONTROL_FOLDER.encode() and folder.rpartition(b"/")[2] != b".git"

        tree, pacer = PathTree(), Pacer()
        for path, is_folder in walk.below(self._backing, b"", enters):
            if not is_folder:
                tree.put(path, await retry.run(functools.partial(look, path)))
            elif enters(path) and (status := self._backing.probe(path)):
                tree.put(path + b"/", PastEntry(folder_content(status.st_mode)))
            await pacer.yield_if_due()
        with self._coordinator.store.history() as history:
            known = history.paths_in(b"")
        for path in known:  # Those that were removed behind the mount.
            if not (path.endswith(b"/") or tree.get(path)):
                await retry.run(functools.partial(self._inspector.inspect, path))
            await pacer.yield_if_due()
        return tree

    def _look(self, path: bytes) -> PastEntry:
        version = self._inspector.read(path)[0].version
        found = PastEntry(version.content(), path)
        return found._replace(found_at=version.time) if version.cause is Cause.FOUND else found

    async def _guarded(self, tree: PathTree, state: StateAt) -> tuple[dict[bytes, PastEntry], list[Remark]]:
        """The files that can be had, with their folders, and a remark on each that cannot be vouched for."""

        def settled(path: bytes, one: PastEntry) -> PastEntry | None:
            is_folder, is_product = path.endswith(b"/"), bool(one.content and one.content.product)
            kind = self._classes.of(path + b"file" * is_folder, is_product).kind
            if kind is not FileClass.GUARDED and (is_folder or not one.is_guarded):
                return None
            return one if one.content else self._look(one.source or path)

        found, unknown, pacer = dict[bytes, PastEntry](), list[Remark](), Pacer()
        for path, listed in tree:
            await pacer.yield_if_due()
            one = await retry.run(functools.partial(settled, path, listed))
            if one is None or one.content is None or one.content.digest == ABSENT:
                continue
            if path.endswith(b"/"):
                found[path] = one._replace(content=UNSEEN_FOLDER) if one.content == EXPIRED else one
            elif text := _UNKNOWN.get(one.content) or await retry.run(
                functools.partial(self._lack, one.content, one.source)
            ):
                unknown.append(Remark(path, text))
            else:
                found[path] = one
                if one.found_at > state.time + CLOCK_SECONDS:
                    unknown.append(
                        Remark(path, "may differ or be newer: it was touched later, before ccsfs first saw it")
                    )
        for path in list(found):
            for folder in folders_above(path):
                if folder in found:
                    break
                one = tree.get(folder)
                found[folder] = (
                    one if one and one.content and stat.S_ISDIR(one.content.mode) else PastEntry(UNSEEN_FOLDER)
                )
        return found, unknown

    def _lack(self, content: Content, source: bytes | None) -> str | None:
        coordinator, digest = self._coordinator, content.digest
        present = source and (coordinator.files.peek(source) or self._inspector.read(source)[0]).version.digest
        is_at_hand = digest in (present, _EMPTY) or coordinator.contents.is_kept(digest)
        return None if is_at_hand else f"is left out: {why_not_kept(content)}"

    @Route("POST", "/replay/content", reads_all=True)
    async def content(self, request: Request[ReplayContent]) -> ReplayContentReply:
        """For each of the list's files its bytes, or null. A file over 16 MiB comes in pieces, from `offset` on."""
        offset, contents, size, pacer = request.arguments.get("offset") or 0, [], 0, Pacer()
        for file in request.arguments["files"]:
            digest, source = bytes.fromhex(file["digest"]), as_bytes(file["source"])
            data = await retry.run(functools.partial(self._bytes, digest, source, offset))
            if (size := size + len(data or b"")) > _MOST_BYTES:
                raise Problem(f"these files hold more than {_MOST_BYTES >> 20} MiB; ask for fewer at a time.")
            contents.append(None if data is None else pack_content(data))
            await pacer.yield_if_due()
        return {"contents": contents}

    def _bytes(self, digest: bytes, source: bytes, offset: int) -> bytes | None:
        if (data := b"" if digest == _EMPTY else self._coordinator.contents.get(digest)) is not None:
            return data[offset:]
        file, data = self._inspector.read(source)
        if file.version.digest != digest:
            return None
        if file.version.size <= KEPT_BYTES:
            return data and data[offset:]
        try:
            data = self._backing.using(source, lambda fd: read_range(fd, offset, offset + _CHUNK_BYTES), os.O_RDONLY)
        except PermissionError:
            return None
        return data if self._inspector.read(source)[0].version.digest == digest else None

    @Route("GET", "/check")
    async def check(self, request: Request[Nothing]) -> CheckReply:
        return await pacing.in_thread(lambda: _check(self._coordinator.store))


def _described(path: bytes, content: Content, source: bytes | None) -> ReplayFile:
    return {
        "path": as_text(path),
        "type": "symlink" if stat.S_ISLNK(content.mode) else "file",
        "mode": stat.S_IMODE(content.mode),
        "size": content.size,
        "digest": content.digest.hex(),
        "source": as_text(source or path),
    }


def _check(store: Store) -> CheckReply:
    checker = Checker(store.content_threadsafe, {int(key) for key, _ in store.records(PARTIAL)})
    with store.history() as history:
        violation = next(filter(None, map(checker.step, history.rows(0, None))), None)
    return {
        "invariants": [invariant.value for invariant in Invariant],
        "steps": checker.steps,
        "versions": checker.versions,
        "confirmed": checker.confirmed,
        "overrides": checker.overrides,
        "violation": _describe(violation) if violation else None,
    }


def _describe(violation: Violation) -> BrokenInvariant:
    invariant, row, previous = violation
    return {"invariant": invariant.value, **_entry(row), "previous": _entry(previous), "cut_short": row is previous}


def _entry(row: Row) -> CheckedEntry:
    path = as_text(row.last_path)
    return {"step": row.commit, "path": path, "version": row.number, "agent": row.agent or None, "time": row.time}
