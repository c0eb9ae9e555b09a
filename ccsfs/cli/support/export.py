"""Writes the workspace of one step into a new folder. All is created exclusively, so nothing can be overwritten."""

import json
import os
from collections.abc import Iterator

from ccsfs.base import state_paths
from ccsfs.base.errors import UserError
from ccsfs.base.text import describe_error
from ccsfs.cli.support import progress
from ccsfs.client.connection import Client
from ccsfs.protocol.encoding import Report, as_bytes, unpack_content

_BATCH_BYTES = 8 << 20
_BATCH_FILES = 500
_USUAL_FOLDER_MODE = 0o755
_CHANGED = "is left out: its content is no longer kept, or the file changed while it was read"


def export(daemon: Client, step: int, folder: str) -> Report:
    if os.path.lexists(folder) and not (os.path.isdir(folder) and not os.listdir(folder)):
        raise UserError(f"{folder} is not an empty folder, and a replay overwrites nothing; name a new one.")
    plan = daemon.ask("GET", "/replay", {"step": step}, None)
    is_new, root = not os.path.isdir(folder), os.path.join(os.fsencode(folder), b"")
    os.makedirs(folder, 0o700, exist_ok=True)
    try:
        folders = [(root + as_bytes(one["path"]), one["mode"] or _USUAL_FOLDER_MODE) for one in plan["folders"]]
        for path, _ in folders:
            os.mkdir(path, 0o700)
        missed = [
            file["path"] for file, data in _contents(daemon, plan["files"]) if not _write(daemon, root, file, data)
        ]
        _write_messages(folder, plan)
        for path, mode in *reversed(folders), *[(root, plan["mode"])] * is_new:
            os.chmod(path, mode & 0o7777)
    except (OSError, UserError) as problem:
        cause = describe_error(problem) if isinstance(problem, OSError) else str(problem).removesuffix(".")
        raise UserError(f"{folder} is incomplete ({cause}); remove it, and replay again.") from None
    return {
        "step": plan["step"],
        "folder": folder,
        "files": len(plan["files"]) - len(missed),
        "messages": plan["messages"],
        "unknown": plan["unknown"] + [{"path": path, "text": _CHANGED} for path in missed],
    }


def _fetch(daemon: Client, files: list[Report], offset: int = 0) -> list[bytes | None]:
    answer = daemon.ask("POST", "/replay/content", {"files": files, "offset": offset}, None)
    return [one and unpack_content(one) for one in answer["contents"]]


def _contents(daemon: Client, files: list[Report]) -> Iterator[tuple[Report, bytes | None]]:
    """Of a large file, only its start."""
    batch, size = list[Report](), 0
    for index, file in enumerate(files, 1):
        batch.append(file)
        size += file["size"]
        if index == len(files) or size > _BATCH_BYTES or len(batch) >= _BATCH_FILES:
            yield from zip(batch, _fetch(daemon, batch), strict=True)
            batch, size, progress.detail = [], 0, f"{index:,} of {len(files):,} files"


def _write(daemon: Client, root: bytes, file: Report, data: bytes | None) -> bool:
    path = root + as_bytes(file["path"])
    if data is None:
        return False
    if file["type"] == "symlink":
        os.symlink(data, path)
        return True
    with open(path, "xb", opener=_private) as output:
        while data:
            output.write(data)
            data = _fetch(daemon, [file], output.tell())[0] if output.tell() < file["size"] else None
        output.flush()
        os.fchmod(output.fileno(), file["mode"])
        if output.tell() == file["size"]:
            return True
    os.unlink(path)
    return False


def _private(path: str | bytes, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _write_messages(folder: str, plan: Report) -> None:
    """Where an earlier folder of that name has left state, the file is written even without messages."""
    if plan["messages"] or plan["taken"] or os.path.exists(state_paths.state_folder(os.path.realpath(folder))):
        os.mkdir(os.path.join(folder, state_paths.CONTROL_FOLDER), 0o700)
        with open(os.path.join(folder, state_paths.CONTROL_FOLDER, state_paths.RESUME), "x", opener=_private) as file:
            file.write(json.dumps({"messages": plan["messages"], "taken": plan["taken"]}, indent=2) + "\n")
