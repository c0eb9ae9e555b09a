"""`/read`: one whole version of a file, which becomes the caller's view as if it had opened the file."""

import time
from http import HTTPStatus

from msgspec import Struct

from ccsfs.base import retry
from ccsfs.engine.retry_queue import RetryQueue
from ccsfs.engine.scopes import Scopes
from ccsfs.features.files import changes, conflicts, reacquire
from ccsfs.features.files.symlinks import Symlinks
from ccsfs.features.requests import Problem, Request, Route
from ccsfs.protocol.encoding import as_bytes, as_text, pack_content
from ccsfs.protocol.files import Read, ReadReply
from ccsfs.workspace import grant_queue
from ccsfs.workspace.foreign_edits import Inspector
from ccsfs.workspace.nodes import Nodes
from coordinator.rules import views
from coordinator.rules.agents import Agent
from coordinator.rules.model import ABSENT, KEPT_BYTES, Act, File, Reason, Refusal
from coordinator.state.coordinator import Coordinator


class Reading(Struct, eq=False):
    _coordinator: Coordinator
    _scopes: Scopes
    _nodes: Nodes
    _inspector: Inspector
    _retry_queue: RetryQueue
    _symlinks: Symlinks

    @Route("GET", "/read", live=True, renews_claims=True)
    async def read(self, request: Request[Read]) -> ReadReply:
        caller, path = request.caller, as_bytes(request.arguments["path"])
        reacquires = request.arguments.get("reacquire")
        file, data = await retry.run(lambda: self._look(caller, path))
        version, now = file.version, time.time()
        base = reacquire.base_of(self._coordinator, caller, file) if reacquires else None
        if reacquires:
            self._coordinator.views.reacquire(caller, file, now)
        elif request.arguments.get("raise_if_changed"):
            _check_unchanged(caller, file, now)
        self._coordinator.views.read(caller, file, version, now)
        report: ReadReply = {
            "path": as_text(file.path),
            "exists": data is not None,
            "version": version.number,
            "digest": version.digest.hex(),
            "author": version.changed_by or None,
            "time": version.time if version.number else None,
        }
        if reacquires:
            change = await changes.describe(self._coordinator, file.path, base, version, data, shortest=False)
            report["seen_version"] = change["from_version"]
            report["diff"] = change["text"] if change["kind"] == "diff" else None
        if data is not None:
            return {**report, **pack_content(data)}
        if reacquires:
            return report
        raise Problem(
            f"{as_text(path)} does not exist; check the path.", HTTPStatus.NOT_FOUND, reason="missing", **report
        )

    def _look(self, caller: Agent, asked: bytes) -> tuple[File, bytes | None]:
        path = self._symlinks.resolve(asked)
        self._scopes.check_read(caller, [path])
        if self._retry_queue.open and (known := self._coordinator.files.peek(path)):
            self._retry_queue.before_read(caller, known)
        grant_queue.before_reading(self._nodes.find(path), caller)
        file, data = self._inspector.read(path)
        if file.version.size > KEPT_BYTES:
            raise too_large(asked)
        if data is None and file.version.digest != ABSENT:
            raise Problem(f"{as_text(asked)} may not be read; change its permissions.", HTTPStatus.FORBIDDEN)
        return file, data


def too_large(path: bytes) -> Problem:
    message = f"{as_text(path)} is larger than {KEPT_BYTES >> 20} MiB; read and write it through the mount."
    return Problem(message, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)


def _check_unchanged(caller: Agent, file: File, now: float) -> None:
    """No write was refused, so nothing is recorded."""
    found, version = views.judged_by(caller, file, now), file.version
    if found and found[1].digest != version.digest:
        reason, view = Reason.DELETED if version.digest == ABSENT else Reason.STALE, found[1]
        refusal = Refusal(now, file.path, caller, Act.OVERWRITE, reason, version, view.number, view.digest)
        refusal.other = version.changed_by
        raise conflicts.of_read(refusal)
