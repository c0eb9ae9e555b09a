"""The report behind `ccsfs status`: the workspace, one folder or one file."""

import os
import stat
import time
from collections.abc import Awaitable, Callable, Sequence

from msgspec import Struct

from ccsfs.base import retry
from ccsfs.base.pacing import slices
from ccsfs.features.claims.claims import Claiming
from ccsfs.features.files import events
from ccsfs.features.requests import Request, Route
from ccsfs.features.status.holdings import Holdings, Mode, open_grants
from ccsfs.features.status.invalid import InvalidFiles
from ccsfs.features.status.observe_mode import Observations
from ccsfs.features.work.survey import Surveyor
from ccsfs.protocol.encoding import Report, as_bytes, as_text
from ccsfs.protocol.status import AgentRow, FileRow, StatusReply, StatusRequest
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.classes import Classifier
from ccsfs.workspace.foreign_edits import Inspector
from ccsfs.workspace.nodes import Nodes
from ccsfs.workspace.processes import Processes
from ccsfs.workspace.repositories import place_of
from ccsfs.workspace.settings import SETTINGS_FILE, LiveSettings
from coordinator.rules.agents import Agent, Role
from coordinator.rules.model import ABSENT, UNKNOWN, Cause, File, Version
from coordinator.state.coordinator import Coordinator
from coordinator.text.globs import within

_MANY_VIEWS = 10


class Status(Struct, eq=False):
    _mountpoint: str
    _restarts: int
    _settings: LiveSettings
    _coordinator: Coordinator
    _backing: Backing
    _nodes: Nodes
    _classes: Classifier
    _processes: Processes
    _inspector: Inspector
    _claiming: Claiming
    _surveyor: Surveyor
    _invalid_files: InvalidFiles
    _observations: Observations
    _hosts_status: Callable[[bytes, bool], Awaitable[Report]] | None

    @Route("GET", "/status")
    async def report(self, request: Request[StatusRequest]) -> StatusReply:
        """With a limit, each list has that many rows at most (grants: of each mode), and `totals` counts them all."""
        scope, limit = as_bytes(request.arguments.get("path", "")), request.arguments.get("limit")
        coordinator = self._coordinator
        self._processes.reap()
        self._classes.changed(SETTINGS_FILE)
        about_file = await retry.run(lambda: self._file(scope)) if scope and request.from_owner else None
        work = await self._surveyor.summary(request.caller, scope) if request.from_owner else None
        files = await self._files(scope, about_file)
        if about_file:
            limit = None
        readers = self._readers(request.caller) if limit is not None else set()
        holdings = Holdings(limit, readers)
        await holdings.gather(open_grants(self._nodes, coordinator), files, with_absent=about_file is not None)
        if about_file:
            writes = [(file, version) for file in files for version in events.recent_versions(coordinator, file)]
        else:
            writes = await self._last_writes(files, scope)
        foreign = [(file, version) for file, version in reversed(coordinator.foreign_edits) if within(file.path, scope)]
        refusals = [refusal for refusal in reversed(coordinator.refusals) if within(refusal.path, scope)]
        replaced = [
            replacement for replacement in reversed(coordinator.replacements) if within(replacement.path, scope)
        ]
        agents = self._agents(request, holdings, scope)
        invalid_files = await self._invalid_files.listed(request.from_owner, scope)
        schema_problems = await self._invalid_files.schema_problems(request.from_owner)
        claimed = self._claiming.listed(scope)
        shared = await self._hosts_status(scope, request.from_owner) if self._hosts_status else None
        now = time.time()
        reply: StatusReply = {
            "mountpoint": self._mountpoint,
            "folder": self._backing.folder,
            "daemon": {"pid": os.getpid(), "keeper": os.getppid(), "restarts": self._restarts},
            "path": as_text(scope),
            "now": now,
            "settings_problem": self._settings_problem(request),
            "schema_problems": schema_problems,
            "file": about_file,
            "observed": await self._observations.summary(scope, limit),
            "totals": {
                "agents": len(agents),
                **{mode.name.lower(): holdings.total(mode) for mode in Mode},
                **{key: len(rows) for key, rows in claimed.items()},
                "writes": len(writes),
                "refusals": len(refusals),
                "foreign_edits": len(foreign),
                "replacements": len(replaced),
                "invalid_files": len(invalid_files),
            },
            "work": work,
            "readers": {label: count for label in sorted(readers) if (count := holdings.of(label))},
            "agents": agents[:limit],
            "invalid_files": invalid_files[:limit],
            "claims": claimed["claims"][:limit],
            "waiting": claimed["waiting"][:limit],
            "reclaims": claimed["reclaims"][:limit],
            "grants": [holding.as_data(now) async for some in slices(holdings.listed()) for holding in some],
            "writes": [
                events.of_version(file.path, new) async for some in slices(writes[:limit]) for file, new in some
            ],
            "refusals": [
                events.of_refusal(coordinator, one, request, now)
                async for some in slices(refusals[:limit], 200)
                for one in some
            ],
            "foreign_edits": [events.of_version(file.path, version) for file, version in foreign[:limit]],
            "replacements": [events.of_replacement(replacement) for replacement in replaced[:limit]],
        }
        return {"shared": shared, **reply} if shared else reply

    def _file(self, path: bytes) -> FileRow | None:
        """None for a folder."""
        status = self._backing.probe(path)
        if status and stat.S_ISDIR(status.st_mode):
            return None
        file = self._inspector.inspect(path)
        version = file.version if file else UNKNOWN
        kind, reason = self._classes.of(path, product=version.product)
        gone = "moved" if version.other_path else "deleted" if version.number else "missing"
        return {
            **events.of_version(path, version),
            "version": version.number or None,
            "cause": version.cause.value if version.number else None,
            "time": version.time if version.number else status.st_mtime if status else None,
            "exists": status is not None,
            "state": "present" if status else gone,
            "class": kind.value,
            "class_reason": reason,
            "size": status.st_size if status else None,
            "binary": version.binary,
            "authors": events.authors(version),
        }

    async def _files(self, scope: bytes, about_file: FileRow | None) -> list[File]:
        known = self._coordinator.files
        if about_file:
            file = known.peek(scope)
            return [file] if file else []
        if not scope:
            return list(known)
        return [file async for some in slices(list(known), 4000) for file in some if within(file.path, scope)]

    async def _last_writes(self, files: Sequence[File], scope: bytes) -> list[tuple[File, Version]]:
        """For each path, its last change through the mount. A move shows at its target only."""
        last = {file.path: (file, version) for file, version in self._coordinator.commits if within(file.path, scope)}
        unwritten = Cause.FOUND, Cause.FOREIGN
        async for some in slices(files, 4000):
            last |= {
                file.path: (file, file.version)
                for file in some
                if file.version.cause not in unwritten and not file.message and not place_of(file.path)
            }
        writes = [(file, new) for file, new in last.values() if not (new.digest == ABSENT and new.other_path)]
        return sorted(writes, key=lambda write: write[1].time, reverse=True)

    def _readers(self, caller: Agent) -> set[str]:
        """The labels of dev servers and watchers: programs that are no agent, hold many views, and have not written."""
        running = [one for one in self._coordinator.agents.running.values() if one.role is not Role.NAME]
        others = {one.label for one in running if one.wrote_at or one.name or one.product or one is caller}
        return {one.label for one in running if one.is_top and len(one.views) >= _MANY_VIEWS} - others

    def _agents(self, request: Request[object], holdings: Holdings, scope: bytes) -> list[AgentRow]:
        """One row for each label that holds a grant or, in the whole workspace, has written. The last writers first."""
        members: dict[str, list[Agent]] = {label: [] for label, _ in holdings.counts}
        running = self._coordinator.agents
        if not scope:
            members |= {
                one.label: [] for one in running.running.values() if one.wrote_at and one is not running.foreign
            }
        for agent in running.running.values():
            if agent.label in members:
                members[agent.label].append(agent)
        rows = [_agent(request, holdings, label, agents) for label, agents in members.items()]
        return sorted(rows, key=lambda row: (-(row["wrote_at"] or 0), row["agent"]))

    def _settings_problem(self, request: Request[object]) -> str | None:
        problem = self._settings.problem
        if problem and not request.from_owner:
            return f"{SETTINGS_FILE.decode()}: it has a mistake, which `ccsfs status` shows to the mount's owner."
        return problem


def _agent(request: Request[object], holdings: Holdings, label: str, agents: list[Agent]) -> AgentRow:
    processes = sorted((agent for agent in agents if agent.role is not Role.NAME), key=lambda agent: agent.started)
    processes = [agent for agent in processes if agent is not request.caller or agent.views]
    return {
        "agent": label,
        "named": any(agent.name for agent in agents),
        "is_caller": label == request.caller.label or any(request.caller.parent is agent for agent in agents),
        "pids": [agent.started.pid for agent in processes],
        "command": processes[0].command if processes and request.from_owner else None,
        "wrote_at": max((agent.wrote_at for agent in agents), default=0) or None,
        "invalid": holdings.counts[label, Mode.INVALID],
        "shared": holdings.counts[label, Mode.SHARED],
        "exclusive": holdings.counts[label, Mode.EXCLUSIVE],
    }
