"""A gate: its caller's views are current when it begins, and its end tells whether the files stayed as they were."""

import contextlib
import functools
import os
import stat
import time
from collections.abc import Iterable
from http import HTTPStatus
from operator import attrgetter

import trio
from msgspec import Struct

from ccsfs.base import retry
from ccsfs.base.pacing import Pacer
from ccsfs.base.text import age, listed
from ccsfs.engine import explain_claims
from ccsfs.engine.claims import LiveClaims, Start
from ccsfs.features.claims.claims import Claiming
from ccsfs.features.claims.rows import as_data
from ccsfs.features.requests import Problem, Request, Route
from ccsfs.protocol.claims import EndGate, EndGateReply, Gate, GateReply, StaleFile
from ccsfs.protocol.encoding import as_text
from ccsfs.workspace.backing import Backing, is_old_enough
from ccsfs.workspace.barrier import Barrier
from ccsfs.workspace.foreign_edits import Care, Inspector
from ccsfs.workspace.processes import Processes
from coordinator.rules import staleness, views
from coordinator.rules.agents import Agent
from coordinator.rules.claim import Claim, Kind, State, Who
from coordinator.rules.model import ABSENT, File, FileClass
from coordinator.text.globs import Globs, upwards

_NAMED = 5
_TICK_SECONDS = 0.025
_STAMP = attrgetter("st_ino", "st_size", "st_mtime_ns", "st_mode")


class Gates(Struct, eq=False):
    _backing: Backing
    _barrier: Barrier
    _processes: Processes
    _inspector: Inspector
    _claims: LiveClaims
    _claiming: Claiming

    @Route("POST", "/gate", changes_claims=True)
    async def begin(self, request: Request[Gate]) -> GateReply:
        caller = request.caller
        gate = self._claiming.new_claim(caller, Kind.GATE, request.arguments["paths"], request.arguments)
        await self._claiming.wait_for_saves(gate, caller)
        await self._look_at(_viewed(caller, gate))
        digests, unchecked = await retry.run(lambda: self._begin(caller, gate))
        try:
            stamps = await self._stamps(gate)  # Only now does nothing change them through the mount.
        except BaseException:
            self._end(gate)
            raise
        self._claims.starts[gate.epoch] = Start(stamps, digests)
        if not all(map(is_old_enough, stamps.values())):
            await trio.sleep(_TICK_SECONDS)  # So that an edit from now on gets a later time.
        return {"gate": as_data(gate), "unchecked": unchecked}

    @Route("POST", "/gate/end", changes_claims=True)
    async def end(self, request: Request[EndGate]) -> EndGateReply:
        epoch = request.arguments["epoch"]
        with self._claims.changing() as table:
            gate, before = table.held.get(epoch) or table.reclaimed.get(epoch), self._claims.starts.get(epoch)
            if gate is None or gate.kind is not Kind.GATE:
                raise _disturbed(f"no gate of epoch {epoch} is standing")
            if gate.state is not State.HELD:
                raise _disturbed(f"the gate {explain_claims.fate(gate, time.time())}")
            if not gate.holder.includes(Who.of(request.caller)):
                raise Problem(f"that gate is {gate.holder.label}'s; end your own, or break it.", HTTPStatus.FORBIDDEN)
        try:
            if before is None:
                raise _disturbed("the daemon was restarted while the gate stood")
            paths = await self._changed(gate, before)
        finally:
            self._end(gate)
        if paths:
            raise _disturbed(f"a foreign edit changed {listed(paths)} while the gate stood", paths)
        return {"gate": as_data(gate)}

    def _end(self, gate: Claim) -> None:
        with self._claims.changing() as table:
            if gate.state is State.HELD:
                table.end(gate, time.time())

    async def _look_at(self, paths: Iterable[bytes]) -> None:
        """Hashes them in slices, so that the check itself need only compare stamps."""
        pacer = Pacer()
        for path in paths:
            await retry.run(functools.partial(self._inspector.inspect, path, Care.ALWAYS))
            await pacer.yield_if_due()

    def _begin(self, caller: Agent, gate: Claim) -> tuple[dict[bytes, bytes], list[str]]:
        """Checks and grants in one step. Returns the digests, and the paths of which nobody has views."""
        for path in filter(gate.paths.covers, self._barrier.paths):
            self._barrier.wait_for_file(path)
        viewed, files, unchecked = _viewed(caller, gate), {}, []
        modes = {path: self._mode_of(path) for path in viewed | {glob.text for glob in gate.globs}}
        links = {path for path, mode in modes.items() if stat.S_ISLNK(mode)}  # Nobody reads those.
        for path in (viewed | {path for path, mode in modes.items() if mode and not stat.S_ISDIR(mode)}) - links:
            file = self._inspector.inspect(path)
            if file and (file.kind is FileClass.GUARDED or path in viewed):
                files[path] = file
            else:
                unchecked.append(path)
        now, who, known = time.time(), Who.of(caller), {*files, *unchecked}
        with self._claims.changing() as table:
            table.request(gate, who, now)
            try:
                if gate.state is not State.HELD:
                    raise self._claiming.refusal(gate)
                self._check_fences(caller, [*files])
                self._check_views(caller, files, now)
                _check_paths_exist(gate, known | links if known else known)
            except BaseException:
                table.cancel(gate, now)
                raise
        return {path: file.version.digest for path, file in files.items()}, sorted(map(as_text, unchecked))

    def _mode_of(self, path: bytes) -> int:
        with contextlib.suppress(PermissionError):
            if status := self._backing.probe(path):
                return status.st_mode
        return 0

    def _check_fences(self, caller: Agent, paths: list[bytes]) -> None:
        if bar := self._claims.fence(caller, paths):
            message = f"{as_text(bar.path)} {self._claims.tell(caller, bar)}; claim it again or read it again."
            raise Problem(message, HTTPStatus.CONFLICT, reason="fenced", path=as_text(bar.path))

    def _check_views(self, caller: Agent, files: dict[bytes, File], now: float) -> None:
        stale = [
            (path, file)
            for path, file in sorted(files.items())
            if not staleness.has_seen(caller, file, now)
            and not (self._processes.drain_pipeline(caller, file) and staleness.has_seen(caller, file, now))
        ]
        if stale:
            facts = [_facts(caller, file, now) for _, file in stale]
            more = f", and so for {len(stale) - _NAMED:,} more" if len(stale) > _NAMED else ""
            message = "; ".join(_staleness(one, now) for one in facts[:_NAMED]) + more
            remedy = f"Read or `ccsfs reacquire` {'them' if len(stale) > 1 else 'it'}, then run this again."
            raise Problem(f"{message}. {remedy}", HTTPStatus.CONFLICT, reason="stale", files=facts, **facts[0])

    async def _changed(self, gate: Claim, start: Start) -> list[str]:
        stamps, pacer = await self._stamps(gate), Pacer()
        paths = {path for path in start.stamps | stamps if _differ(start.stamps.get(path), stamps.get(path))}
        for path, digest in start.digests.items():
            if (
                file := await retry.run(functools.partial(self._inspector.inspect, path))
            ) and file.version.digest != digest:
                paths.add(path)
            await pacer.yield_if_due()
        return sorted(map(as_text, paths))

    async def _stamps(self, gate: Claim) -> dict[bytes, os.stat_result]:
        stamps, pacer = {}, Pacer()
        for path, status in self._claims.covered(gate):
            if status and not stat.S_ISDIR(status.st_mode):
                stamps[path] = status
            await pacer.yield_if_due()
        return stamps


def _viewed(caller: Agent, gate: Claim) -> set[bytes]:
    shown = (file.path for holder in caller.lineage() for file, view in holder.views.items() if view.shown)
    return set(filter(gate.paths.covers, shown))


def _check_paths_exist(gate: Claim, files: set[bytes]) -> None:
    """A misspelt path must not pass for a file that is current."""
    known = {folder for path in files for folder in upwards(path)}
    for glob in gate.globs:
        if glob.text not in known and not (glob.is_wild() and any(map(Globs([glob]).covers, files))):
            path = as_text(glob.text) or "."
            message = f"you have read no file at {path}; check the path, and read what the command rests on."
            raise Problem(message, HTTPStatus.CONFLICT, reason="stale", files=[], path=path)


def _facts(caller: Agent, file: File, now: float) -> StaleFile:
    found, version = views.judged_by(caller, file, now), file.version
    return {
        "path": as_text(file.path),
        "seen_version": found[1].number if found else None,
        "version": version.number,
        "exists": version.digest != ABSENT,
        "changed_by": version.changed_by or None,
        "changed_at": version.time,
    }


def _staleness(facts: StaleFile, now: float) -> str:
    if facts["seen_version"] in (None, facts["version"]):
        return f"you have not read {facts['path']}"
    by = f"by {facts['changed_by']}, " if facts["changed_by"] else ""
    change = f"v{facts['seen_version']} to v{facts['version']}, {by}{age(now - facts['changed_at'])} ago"
    return f"{facts['path']} {'changed' if facts['exists'] else 'was removed'} since you read it ({change})"


def _differ(old: os.stat_result | None, new: os.stat_result | None) -> bool:
    """An edit that was taken back counts, since the command may have read it. A new hard link does not."""
    if old is None or new is None:
        return True
    return _STAMP(old) != _STAMP(new) or (old.st_ctime_ns != new.st_ctime_ns and old.st_nlink == new.st_nlink)


def _disturbed(cause: str, paths: list[str] | None = None) -> Problem:
    message = f"{cause}, so its command may have seen other content; check what it did."
    return Problem(message, HTTPStatus.CONFLICT, reason="disturbed", paths=paths or [])
