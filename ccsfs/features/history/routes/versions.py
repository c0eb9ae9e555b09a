"""`ccsfs show` and `ccsfs diff`. Neither changes a view."""

import base64
import stat
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus

from ccsfs.features.history import patches, versions
from ccsfs.features.history.agent_diff import agent_diff
from ccsfs.features.history.patches import Side
from ccsfs.features.history.plan import remarks
from ccsfs.features.history.selection import filter_of, load_undos
from ccsfs.features.history.worker import Worker, Workers
from ccsfs.features.requests import Problem, Request, Route
from ccsfs.protocol.encoding import as_bytes, as_text
from ccsfs.protocol.history import Changes, Diff, DiffReply, Show, ShowReply
from coordinator.rules.model import ABSENT, NOTHING
from coordinator.store.interface import Store


@dataclass(eq=False)
class VersionRoutes:
    _store: Store
    _workers: Workers
    _host: Callable[[], str | None]

    @Route("GET", "/show")
    async def show(self, request: Request[Show]) -> ShowReply:
        path, number = as_bytes(request.arguments.get("path", "")), request.arguments.get("version")

        def work(worker: Worker) -> ShowReply:
            chosen = versions.version(worker, path, number)
            if chosen.content.digest == ABSENT:
                last = versions.previous(worker, chosen)
                remedy = f"its last content is {last}" if last else "`ccsfs log` lists its versions"
                raise Problem(f"{chosen} is the file's deletion or move away; {remedy}.", HTTPStatus.NOT_FOUND)
            return {
                "path": as_text(path),
                "version": chosen.number,
                "type": "symlink" if stat.S_ISLNK(chosen.content.mode) else "file",
                "mode": f"{stat.S_IMODE(chosen.content.mode):04o}",
                "size": chosen.content.size,
                "base64": base64.b64encode(versions.data_of(worker, chosen)).decode(),
            }

        return await self._workers.run(work)

    @Route("GET", "/diff")
    async def diff(self, request: Request[Diff]) -> DiffReply:
        given, number, to_number = (
            request.arguments,
            request.arguments.get("version"),
            request.arguments.get("to_version"),
        )
        path, to_path = as_bytes(given.get("path", "")), as_bytes(given.get("to_path", given.get("path", "")))

        def work(worker: Worker) -> DiffReply:
            old, new = versions.version(worker, path, number), versions.version(worker, to_path, to_number)
            if number is None and old == new:
                old = versions.previous(worker, new) or _before_creation(worker, new)
            data = {}
            if old.content.digest != new.content.digest:
                data = {one.content.digest: versions.data_of(worker, one) for one in (old, new)}
            text = patches.patch(
                Side(old.path, old.content), Side(new.path, new.content), lambda one: data.get(one.digest)
            )
            return {"patches": [as_text(text)] if text else [], "entangled": [], "lost": []}

        return await self._workers.run(work)

    @Route("GET", "/changes")
    async def changes(self, request: Request[Changes]) -> DiffReply:
        wanted, scope = filter_of(request.arguments, self._host()), as_bytes(request.arguments.get("path", ""))
        if not (wanted.agent or wanted.commit):
            raise Problem("whose changes is not said; give `agent` or `commit`.")
        undos = load_undos(self._store)
        found = await self._workers.run(lambda worker: agent_diff(worker, wanted, undos, scope))
        texts = list(map(as_text, found.patches))
        return {"patches": texts, "entangled": remarks(found.entangled), "lost": remarks(found.lost)}


def _before_creation(worker: Worker, first: versions.Chosen) -> versions.Chosen:
    with worker.history() as history:
        if versions.has_lost_its_start(history, first.path):
            raise Problem(f"what came before {first} has expired; `ccsfs show` prints the file.", HTTPStatus.GONE)
    return first._replace(content=NOTHING)
