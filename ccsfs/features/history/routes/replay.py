"""`ccsfs replay --to`: the list of what there was at a step, and its contents. The caller writes them out."""

import functools
import json
import os
import stat
from dataclasses import replace
from http import HTTPStatus
from typing import Final

from ccsfs.base import retry
from ccsfs.base.pacing import Pacer
from ccsfs.base.state_paths import CONTROL_FOLDER
from ccsfs.features.guard import Guard
from ccsfs.features.history.items import EXPIRED, UNSEEN_FOLDER
from ccsfs.features.history.plan import Remark, why_not_kept
from ccsfs.features.history.routes import past
from ccsfs.features.history.state_at import CLOCK_SECONDS, UNSEEN, PastEntry, PathTree, StateAt
from ccsfs.features.history.worker import Worker
from ccsfs.features.requests import Problem
from ccsfs.features.unconverted import Request
from ccsfs.protocol.encoding import Report, as_text, pack_content
from ccsfs.workspace import walk
from ccsfs.workspace.backing import read_range
from ccsfs.workspace.content import folder_content, folders_above
from coordinator.rules.model import ABSENT, KEPT_BYTES, Cause, Content, FileClass
from coordinator.state.contents import digest_of
from coordinator.state.messages import is_message
from coordinator.store.formats import HORIZON

_ATTEMPTS: Final = 5
_CHUNK_BYTES: Final = 8 << 20
_MOST_BYTES: Final = 64 << 20
_EMPTY: Final = digest_of(b"")
_UNKNOWN: Final = {
    EXPIRED: "is left out: its history from then has expired",
    UNSEEN: "is left out: it was first seen in a later edit behind the mount, and may or may not have existed",
}


async def report(request: Request) -> Report:
    guard, step = request.guard, request.number("step")
    if step is None:
        raise Problem("the step is missing; give a commit as `ccsfs log` numbers it.")
    tree, state = await _state_at(guard, step)
    found, unknown = await _guarded(guard, tree, state)
    messages, (pending, taken) = [], state.messages()
    unknown += (Remark(path, _UNKNOWN[EXPIRED]) for path in state.expired_messages())
    pacer = Pacer()
    for row in pending:
        if (data := guard.coordinator.contents.get(row.digest)) is None:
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
        "mode": stat.S_IMODE(os.fstat(guard.backing.fd).st_mode),
        "folders": [{"path": as_text(path), "mode": mode or None} for path, mode in folders.items()],
        "files": files,
        "messages": messages,
        "taken": [address._asdict() for address in taken],
        "unknown": past.remarks(unknown),
    }


def _described(path: bytes, content: Content, source: bytes | None) -> Report:
    return {
        "path": as_text(path),
        "type": "symlink" if stat.S_ISLNK(content.mode) else "file",
        "mode": stat.S_IMODE(content.mode),
        "size": content.size,
        "digest": content.digest.hex(),
        "source": as_text(source or path),
    }


async def _state_at(guard: Guard, step: int) -> tuple[PathTree, StateAt]:
    """A folder that moves while the disk is walked may be missed, or met twice."""
    store = guard.coordinator.store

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
        tree = await _present(guard)
        if state := await guard.workers.run(functools.partial(read, start=start, tree=tree)):
            break
    else:
        message = "folders keep moving in the workspace; try again when it is quieter."
        raise Problem(message, HTTPStatus.CONFLICT, reason="busy")
    if step < (horizon := int(store.fact(HORIZON) or 0)):
        message = f"step {step} is no longer retained, since later changes have expired; choose one from {horizon} on."
        raise Problem(message, HTTPStatus.GONE)
    if not state.exists:
        raise Problem(f"the history has no step {step}; `ccsfs log` lists the commits.", HTTPStatus.NOT_FOUND)
    return tree, state


async def _present(guard: Guard) -> PathTree:
    """To look at the guarded files brings edits behind the mount into the journal. The rest is only listed."""

    def look(path: bytes) -> PastEntry:
        return _look(guard, path) if guard.classes.of(path).kind is FileClass.GUARDED else PastEntry(None, path)

    def enters(folder: bytes) -> bool:
        return folder != CONTROL_FOLDER.encode() and folder.rpartition(b"/")[2] != b".git"

    tree, pacer = PathTree(), Pacer()
    for path, is_folder in walk.below(guard.backing, b"", enters):
        if not is_folder:
            tree.put(path, await retry.run(functools.partial(look, path)))
        elif enters(path) and (status := guard.backing.probe(path)):
            tree.put(path + b"/", PastEntry(folder_content(status.st_mode)))
        await pacer.yield_if_due()
    with guard.coordinator.store.history() as history:
        known = history.paths_in(b"")
    for path in known:  # Those that were removed behind the mount.
        if not (path.endswith(b"/") or is_message(path) or tree.get(path)):
            await retry.run(functools.partial(guard.inspector.inspect, path))
        await pacer.yield_if_due()
    return tree


def _look(guard: Guard, path: bytes) -> PastEntry:
    version = guard.inspector.read(path)[0].version
    found = PastEntry(version.content(), path)
    return found._replace(found_at=version.time) if version.cause is Cause.FOUND else found


async def _guarded(guard: Guard, tree: PathTree, state: StateAt) -> tuple[dict[bytes, PastEntry], list[Remark]]:
    """The files that can be had, with their folders, and a remark on each that cannot be vouched for."""

    def settled(path: bytes, one: PastEntry) -> PastEntry | None:
        is_folder, is_product = path.endswith(b"/"), bool(one.content and one.content.product)
        kind = guard.classes.of(path + b"file" * is_folder, is_product).kind
        if kind is not FileClass.GUARDED and (is_folder or not one.is_guarded):
            return None
        return one if one.content else _look(guard, one.source or path)

    found, unknown, pacer = dict[bytes, PastEntry](), list[Remark](), Pacer()
    for path, listed in tree:
        await pacer.yield_if_due()
        one = await retry.run(functools.partial(settled, path, listed))
        if one is None or one.content is None or one.content.digest == ABSENT:
            continue
        if path.endswith(b"/"):
            found[path] = one._replace(content=UNSEEN_FOLDER) if one.content == EXPIRED else one
        elif text := _UNKNOWN.get(one.content) or await retry.run(
            functools.partial(_lack, guard, one.content, one.source)
        ):
            unknown.append(Remark(path, text))
        else:
            found[path] = one
            if one.found_at > state.time + CLOCK_SECONDS:
                unknown.append(Remark(path, "may differ or be newer: it was touched later, before ccsfs first saw it"))
    for path in list(found):
        for folder in folders_above(path):
            if folder in found:
                break
            one = tree.get(folder)
            found[folder] = one if one and one.content and stat.S_ISDIR(one.content.mode) else PastEntry(UNSEEN_FOLDER)
    return found, unknown


def _lack(guard: Guard, content: Content, source: bytes | None) -> str | None:
    coordinator, digest = guard.coordinator, content.digest
    present = source and (coordinator.files.peek(source) or guard.inspector.read(source)[0]).version.digest
    is_at_hand = digest in (present, _EMPTY) or coordinator.contents.is_kept(digest)
    return None if is_at_hand else f"is left out: {why_not_kept(content)}"


async def content(request: Request) -> Report:
    """For each of the list's files its bytes, or null. A file over 16 MiB comes in pieces, from `offset` on."""
    guard, files, offset = request.guard, request.arguments.get("files"), request.number("offset") or 0
    if not isinstance(files, list) or not all(isinstance(one, dict) for one in files):
        raise Problem("`files` is not a list of objects; give some of those that /replay lists.")
    contents, size, pacer = [], 0, Pacer()
    for file in (replace(request, arguments=one) for one in files):
        try:
            digest = bytes.fromhex(file.text("digest"))
        except ValueError:
            raise Problem("`digest` is not hexadecimal; give the one that /replay lists.") from None
        data = await retry.run(functools.partial(_bytes, guard, digest, file.path(name="source"), offset))
        if (size := size + len(data or b"")) > _MOST_BYTES:
            raise Problem(f"these files hold more than {_MOST_BYTES >> 20} MiB; ask for fewer at a time.")
        contents.append(None if data is None else pack_content(data))
        await pacer.yield_if_due()
    return {"contents": contents}


def _bytes(guard: Guard, digest: bytes, source: bytes, offset: int) -> bytes | None:
    if (data := b"" if digest == _EMPTY else guard.coordinator.contents.get(digest)) is not None:
        return data[offset:]
    file, data = guard.inspector.read(source)
    if file.version.digest != digest:
        return None
    if file.version.size <= KEPT_BYTES:
        return data and data[offset:]
    try:
        data = guard.backing.using(source, lambda fd: read_range(fd, offset, offset + _CHUNK_BYTES), os.O_RDONLY)
    except PermissionError:
        return None
    return data if guard.inspector.read(source)[0].version.digest == digest else None
