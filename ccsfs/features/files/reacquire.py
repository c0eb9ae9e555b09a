"""`ccsfs reacquire`, in two steps: `show` tells what changed, and `confirm` makes the view fresh once that is out.

So a view is never fresh for a version that the caller was not shown, whatever fails or is written in between.
"""

import stat
import time
from http import HTTPStatus

from msgspec import Struct

from ccsfs.base import retry
from ccsfs.features.files import changes
from ccsfs.features.files.changes import Base
from ccsfs.features.requests import Problem, Request, Route
from ccsfs.protocol.encoding import as_bytes, as_text
from ccsfs.protocol.fields import OnePath
from ccsfs.protocol.files import Confirm, ConfirmReply, ReacquireReply
from ccsfs.workspace import grant_queue
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.classes import Classifier
from ccsfs.workspace.foreign_edits import Care, Inspector
from ccsfs.workspace.nodes import Nodes
from coordinator.rules import views
from coordinator.rules.agents import GITS, Agent
from coordinator.rules.model import ABSENT, KEPT_BYTES, UNKNOWN, File, FileClass, Reason
from coordinator.state.coordinator import Coordinator


class Reacquiring(Struct, eq=False):
    _coordinator: Coordinator
    _backing: Backing
    _nodes: Nodes
    _classes: Classifier
    _inspector: Inspector

    @Route("GET", "/reacquire", live=True)
    async def show(self, request: Request[OnePath]) -> ReacquireReply:
        path = as_bytes(request.arguments["path"])
        file, data = await retry.run(lambda: self._read(request.caller, path))
        kind = file.kind if file else await retry.run(lambda: self._classes.of(path).kind)
        version = file.version if file else UNKNOWN
        base = base_of(self._coordinator, request.caller, file) if file else None
        if file is None or (file.kind is FileClass.DERIVED and base is None):
            change, digest = changes.without_text("unguarded", UNKNOWN), None
        else:
            change = await changes.describe(self._coordinator, path, base, version, data, shortest=True)
            digest = version.digest.hex()
        return {
            "path": as_text(path),
            "class": kind.value,
            "changed_by": version.changed_by or None,
            "changed_at": version.time if version.number else None,
            "other_path": as_text(version.other_path) if version.other_path else None,
            "now": time.time(),
            **change,
            "digest": digest,
        }

    @Route("POST", "/reacquire", live=True)
    async def confirm(self, request: Request[Confirm]) -> ConfirmReply:
        caller, path, digest = request.caller, as_bytes(request.arguments["path"]), request.arguments["digest"]
        if not path:
            raise _not_a_file(path)
        file = await retry.run(lambda: self._inspector.inspect(path))
        if file is None:
            raise Problem(f"{as_text(path)} is not guarded, so it has no views; just write it.")
        if file.version.digest.hex() != digest:
            message = f"{as_text(path)} changed again while it was being shown; reacquire it once more."
            raise Problem(message, HTTPStatus.CONFLICT)
        now, holder = time.time(), caller.heir()
        if file.kind is FileClass.DERIVED and (found := views.judged_by(caller, file, now)):
            holder = found[0]  # Views of derived files do not pass up.
        if holder:
            self._coordinator.views.reacquire(holder, file, now)
        return {"path": as_text(path), "version": file.version.number}

    def _read(self, caller: Agent, path: bytes) -> tuple[File | None, bytes | None]:
        """One whole version, as an open for reading would get it."""
        status = self._backing.probe(path)
        if status and not stat.S_ISREG(status.st_mode):
            raise _not_a_file(path)
        file, data = self._inspector.file(path, reading=True), None
        if file:
            grant_queue.before_reading(self._nodes.find(path), caller)
            status, data = self._inspector.look_at_path(file, Care.ALWAYS)
            if data is None and file.version.digest != ABSENT and file.version.size <= KEPT_BYTES:
                raise Problem(f"{as_text(path)} may not be read; change its permissions.", HTTPStatus.FORBIDDEN)
        if status is None and not (file and file.version.number):
            raise Problem(f"{as_text(path)} does not exist; check the path.", HTTPStatus.NOT_FOUND)
        return file, data


def _not_a_file(path: bytes) -> Problem:
    return Problem(f"{as_text(path) or '.'} is not a regular file; name the files that you want to write.")


def base_of(coordinator: Coordinator, caller: Agent, file: File) -> Base | None:
    """The oldest version that a save might be made from. After `confirm`, nothing would stop that save."""
    now = time.time()
    found = views.judged_by(caller, file, now)
    if found is None:
        return None
    holder, view = found
    refusal = views.last_refusal(caller, file)
    is_for_git = refusal and refusal.agent.role in GITS and refusal.time > view.reacquired_at
    if is_for_git and (look := views.last_look(caller, file, now, only_sure=True)) != file.version.digest:
        return Base.known_by(look, coordinator, file) if look else None
    if refusal and refusal.reason is Reason.UNREAD_CHANGE and views.last_look(caller, file, now) is None:
        return None  # The unread change may be older than its first glance.
    in_doubt = view.digest == file.version.digest or (refusal is not None and refusal.time >= view.at)
    if in_doubt and (older := views.possible_bases(file, holder, view, now)):
        return Base.known_by(older[0], coordinator, file)
    if view.digest == file.version.digest and (look := views.last_look(caller, file, now)) != view.digest:
        return Base.known_by(look, coordinator, file) if look else None  # It has had only a glance since.
    # The program above a long-lived shell has its buffer refreshed along with that shell's view.
    farther = next((one for ancestor, one in views.held(holder, file) if ancestor is not holder), None)
    if farther and farther.buffer and not view.buffer and farther.number < view.number:
        view = farther
    return Base(view.digest, view.number)
