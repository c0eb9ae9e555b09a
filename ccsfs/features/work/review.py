"""`ccsfs diff --agent` and `ccsfs blame`. Neither changes a view."""

import math
from functools import partial
from http import HTTPStatus

from msgspec import Struct

from ccsfs.base import retry
from ccsfs.features.history import matching
from ccsfs.features.history.agent_diff import AgentDiff, agent_diff
from ccsfs.features.history.patches import Side
from ccsfs.features.history.plan import Remark, remarks
from ccsfs.features.history.selection import load_undos
from ccsfs.features.history.selector import Selector
from ccsfs.features.history.worker import Worker, Workers
from ccsfs.features.requests import Problem, Request, Route
from ccsfs.features.work.shares import Chosen
from ccsfs.features.work.survey import Surveyor, label_of
from ccsfs.protocol.encoding import as_bytes, as_text
from ccsfs.protocol.history import LAST_TURN, Changes, DiffReply, Scope
from ccsfs.protocol.text import work as words
from ccsfs.protocol.work import BlameReply
from ccsfs.workspace.foreign_edits import Inspector
from ccsfs.workspace.git import Git
from coordinator.rules.model import ABSENT, KEPT_BYTES
from coordinator.state.secrets import Secrets
from coordinator.store.interface import Store
from coordinator.text import decoding
from coordinator.text.lines import lines_of


class ReviewRoutes(Struct, eq=False):
    _store: Store
    _secrets: Secrets
    _git: Git
    _inspector: Inspector
    _surveyor: Surveyor
    _workers: Workers
    _selector: Selector

    @Route("GET", "/changes")
    async def changes(self, request: Request[Changes]) -> DiffReply:
        """Against HEAD, unless there is no repository, or a step, turn or time is given. Then the journal tells."""
        given = request.arguments
        scope, is_mine = as_bytes(given.get("path", "")), given.get("mine", False)
        if is_mine and given.get("turn") != LAST_TURN:
            given["agent"] = label_of(request.caller)
        wanted, _ = await self._selector.select(given, request.caller)
        if not (wanted.agent or wanted.commit or wanted.since > -math.inf):
            raise Problem("whose changes is not said; give `agent`, `mine`, `turn`, `commit` or `since`.")
        secrets, caller = self._secrets, request.caller
        found = AgentDiff(lambda *paths: secrets.withholds(caller, *paths, named=scope))
        if wanted.commit or wanted.since > -math.inf or not self._surveyor.repository(scope):
            undos = load_undos(self._store)
            await self._workers.run(lambda worker: matching.require_paths(worker, [scope]))
            await self._workers.run(lambda worker: agent_diff(worker, wanted, undos, scope, found))
        else:
            survey = await self._surveyor.survey(scope)
            chosen = await self._surveyor.choose(survey, caller, [] if is_mine else [given["agent"]], [scope])
            await self._workers.run(partial(_against_head, chosen, found))
        secret, hidden = "is left out, since it is a secret; name it to see its changes", "is hidden from you"
        return {
            "patches": list(map(as_text, found.patches)),
            "entangled": remarks(found.entangled),
            "lost": remarks(found.lost),
            "withheld": remarks(
                [Remark(one, hidden if secrets.hidden_from(caller, one) else secret) for one in found.withheld]
            ),
        }

    @Route("GET", "/blame")
    async def blame(self, request: Request[Scope]) -> BlameReply:
        path = as_bytes(request.arguments.get("path", ""))
        name = as_text(path) or "."
        survey, repository = await self._surveyor.survey(path, only=True), self._surveyor.repository(path)
        assert repository
        work = next((one for one in survey.files if one.path == path), None)
        data = work.live.data if work else (await retry.run(partial(self._inspector.read, path)))[1]
        if data is None or not decoding.has_lines(data):
            if work and work.live.digest != ABSENT:
                raise Problem(f"{name} has no lines; as a whole it is the work of {', '.join(work.owners())}.")
            raise Problem(f"{name} is no text file of up to {KEPT_BYTES >> 20} MiB; name one.", HTTPStatus.NOT_FOUND)
        owners = {line: by for line, by in enumerate(work.lines.blame() if work and work.lines else ()) if by}
        repository.refresh_index()
        if work is None and path not in survey.strays and not await retry.run(partial(repository.tracks, path)):
            raise Problem(f"git ignores {name}, so it is nobody's work; `ccsfs log` shows who has changed it.")
        usual = (words.PERSON,) if path in survey.strays else (None,)
        lines = ((index, owners.get(index, usual), text) for index, text in enumerate(lines_of(data)))
        return {
            "path": name,
            "repository_path": as_text(self._git.disk.absolute(path)[len(repository.location.top) + 1 :]),
            "head": survey.head,
            "lines": [
                {
                    "line": index + 1,
                    "agent": by[-1],
                    "on_top_of": list(filter(None, by[:-1])),
                    "text": as_text(text.rstrip(b"\r\n")),
                }
                for index, by, text in lines
            ],
        }


def _against_head(chosen: Chosen, found: AgentDiff, worker: Worker) -> None:
    found.entangled += (
        Remark(as_bytes(tangle["path"]), f"holds another's work too ({words.entangled(tangle)})")
        for tangle in chosen.tangles()
    )
    # git makes room before it needs it, as long as deletions come first.
    for work, path, content, _ in sorted(chosen.shares(), key=lambda share: share.content.digest != ABSENT):
        found.add(Side(work.head_path, work.head), Side(path, content), worker.data)
