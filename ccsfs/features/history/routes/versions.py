"""`ccsfs show` and `ccsfs diff`. Neither changes a view."""

import base64
import stat
from http import HTTPStatus

from ccsfs.features.history import patches, versions
from ccsfs.features.history.agent_diff import agent_diff
from ccsfs.features.history.patches import Side
from ccsfs.features.history.routes import past
from ccsfs.features.history.selection import NoSuchChanges
from ccsfs.features.history.worker import Worker
from ccsfs.features.requests import Problem
from ccsfs.features.unconverted import Request
from ccsfs.protocol.encoding import Report, as_text
from coordinator.rules.model import ABSENT, NOTHING


async def show(request: Request) -> Report:
    path, number = request.path("", of_messages=True), past.number_in(request, "version")

    def work(worker: Worker) -> Report:
        chosen = past.version(worker, path, number)
        if chosen.content.digest == ABSENT:
            last = past.previous(worker, chosen)
            remedy = f"its last content is {last}" if last else "`ccsfs log` lists its versions"
            raise Problem(f"{chosen} is the file's deletion or move away; {remedy}.", HTTPStatus.NOT_FOUND)
        return {
            "path": as_text(path),
            "version": chosen.number,
            "type": "symlink" if stat.S_ISLNK(chosen.content.mode) else "file",
            "mode": f"{stat.S_IMODE(chosen.content.mode):04o}",
            "size": chosen.content.size,
            "base64": base64.b64encode(past.data_of(worker, chosen)).decode(),
        }

    return await request.guard.workers.run(work)


async def diff(request: Request) -> Report:
    """Without `version`, the last change. Without `to_version`, up to the present."""
    path, number, to_number = (
        request.path(""),
        past.number_in(request, "version"),
        past.number_in(request, "to_version"),
    )
    to_path = request.path(name="to_path") if "to_path" in request.arguments else path

    def work(worker: Worker) -> Report:
        old, new = past.version(worker, path, number), past.version(worker, to_path, to_number)
        if number is None and old == new:
            old = past.previous(worker, new) or _before_creation(worker, new)
        data = {}
        if old.content.digest != new.content.digest:
            data = {one.content.digest: past.data_of(worker, one) for one in (old, new)}
        text = patches.patch(Side(old.path, old.content), Side(new.path, new.content), lambda one: data.get(one.digest))
        return {"patches": [as_text(text)] if text else [], "entangled": [], "lost": []}

    return await request.guard.workers.run(work)


def _before_creation(worker: Worker, first: past.Chosen) -> past.Chosen:
    with worker.history() as history:
        if versions.has_lost_its_start(history, first.path):
            raise Problem(f"what came before {first} has expired; `ccsfs show` prints the file.", HTTPStatus.GONE)
    return first._replace(content=NOTHING)


async def changes(request: Request) -> Report:
    wanted, undos, scope = past.filter_in(request), past.undos(request), request.path("")
    if not (wanted.agent or wanted.commit):
        raise Problem("whose changes is not said; give `agent` or `commit`.")

    def work(worker: Worker) -> Report:
        try:
            found = agent_diff(worker, wanted, undos, scope)
        except NoSuchChanges as problem:
            raise past.no_such_changes(wanted, problem) from None
        texts = list(map(as_text, found.patches))
        return {"patches": texts, "entangled": past.remarks(found.entangled), "lost": past.remarks(found.lost)}

    return await request.guard.workers.run(work)
