"""Finds all uncommitted work in a repository: git tells which files differ from HEAD, and the journal whose doing."""

import math
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from http import HTTPStatus
from typing import NamedTuple

from msgspec import Struct, field

from ccsfs.base import retry
from ccsfs.base.pacing import Pacer
from ccsfs.engine.check import LiveFacts
from ccsfs.features.history import matching
from ccsfs.features.history.selection import filter_of
from ccsfs.features.history.worker import Worker, Workers
from ccsfs.features.requests import Problem
from ccsfs.features.work.origins import Origin, Origins, agent_of
from ccsfs.features.work.scans import Scan, Scanner
from ccsfs.features.work.shares import Chosen, FileWork, Namer, Survey, Takes, git_mode
from ccsfs.features.work.summary import Summaries, summary
from ccsfs.protocol.text.work import PERSON
from ccsfs.protocol.work import OwnersWork
from ccsfs.workspace.content import content_of
from ccsfs.workspace.foreign_edits import Inspector
from ccsfs.workspace.git import Git, Repository
from ccsfs.workspace.git.runner import GitFailed
from ccsfs.workspace.git.work_tree import Changed
from coordinator.rules import ownership
from coordinator.rules.agents import GITS, Agent, Role
from coordinator.rules.conversations import conversation_of
from coordinator.rules.model import ABSENT, NOTHING, Cause, Content, File, FileClass, Version
from coordinator.rules.ownership import Work
from coordinator.state.contents import digest_of
from coordinator.state.coordinator import Coordinator
from coordinator.store.history import is_by
from coordinator.text import decoding, weave
from coordinator.text.blame import Difference, plain
from coordinator.text.weave import Weave

_WOVEN_VERSIONS = 200
_WOVEN_BYTES = 4 << 20
_CARRY_AUTHORS = Cause.MOVE, Cause.MODE  # Only their label tells who made them.


class _Blamed(NamedTuple):
    key: tuple[Version, bytes, bytes]  # With its digest, and HEAD's.
    versions: list[Version]
    work: Callable[[], Work]  # Most files need none.
    names: list[str] | None = None  # The owner of each version.
    lines: Weave[str] | None = None
    editors: tuple[str, ...] = ()


class _Traced(NamedTuple):
    origins: list[Origin]
    mode_setter: str
    remover: str | None


class Surveyor(Struct, eq=False):
    _coordinator: Coordinator
    _git: Git
    _scanner: Scanner
    _inspector: Inspector
    _facts: LiveFacts
    _workers: Workers
    _host: Callable[[], str | None]
    _blames: dict[bytes, _Blamed] = field(default_factory=dict)  # The last survey's, by path.
    _traces: tuple[int, Namer, dict[bytes, _Traced]] | None = None  # With the journal's last id then.
    _summaries: Summaries = field(default_factory=Summaries)

    def repository(self, path: bytes) -> Repository | None:
        return self._git.repository_above(self._git.disk.absolute(path) + b"/")

    async def _scan(self, path: bytes) -> tuple[Scan, dict[bytes, tuple[Changed, bytes]]]:
        """With what it has found, by the path in the workspace, and what HEAD has there."""
        repository = self.repository(path)
        if repository is None:
            raise Problem("this is in no git repository; make one with `git init`.", HTTPStatus.NOT_FOUND)
        self._inspector.settle()
        try:
            scan = await self._scanner.scan(repository)
        except GitFailed:
            message = "git cannot tell what differs from HEAD; see that `git status` works, and the daemon's log."
            raise Problem(message, HTTPStatus.SERVICE_UNAVAILABLE) from None
        paths = ((self._git.disk.within(repository.location.top + b"/" + one.path), one) for one in scan.found)
        return scan, {name: (one, scan.contents.get((one.path, one.blob), b"")) for name, one in paths if name}

    async def at_head(self, path: bytes) -> dict[bytes, Content]:
        """What HEAD has at each path that may differ from it, in the repository that holds this one."""
        return {name: _at_head(*found) for name, found in (await self._scan(path))[1].items()}

    async def survey(self, path: bytes, namer: Namer = lambda owner, _: owner, only: bool = False) -> Survey:
        """Of the repository that holds this path, as far as it lies in the workspace; or `only` of that file."""
        scan, changed = await self._scan(path)
        traced = await self._traced(scan, list(changed), namer)
        survey, pacer, files = Survey(scan.head, [], [], {}), Pacer(), {}
        for name, (entry, _) in changed.items():
            file = await retry.run(partial(self._inspector.file, name))
            if entry.is_tracked or (file and file.kind is FileClass.GUARDED):
                if entry.is_tracked or traced[name].origins or (file and file.version.cause is not Cause.FOUND):
                    files[name] = await retry.run(partial(self._inspector.read, name))
                else:
                    survey.strays.append(name)
            await pacer.yield_if_due()
        gone = {name for name, (file, _) in files.items() if file.version.digest == ABSENT and changed[name][0].blob}
        for name in [*(name for name in files if name not in gone), *sorted(gone)]:
            origins = traced[name].origins if not changed[name][0].head_mode else []
            origin = next((one for one in origins if one.path in gone), Origin(name, ()))
            if files[name][0].version.digest != ABSENT or name in gone:
                gone.discard(origin.path)
                if only and name != path:
                    continue
                mode = scan.config.mode_to_record(changed[name][0].index_mode, git_mode(files[name][0].version.mode))
                find = partial(self._work, survey, *files[name], mode, _at_head(*changed[origin.path]), traced[name])
                if (work := await retry.run(partial(find, origin, namer))).owners():
                    survey.files.append(work)
            await pacer.yield_if_due()
        self._blames = {name: known for name, known in self._blames.items() if name in files}
        survey.files.sort(key=lambda work: work.path)
        return survey

    async def compare(self, path: bytes, number: int | None, head: Content, namer: Namer) -> FileWork | None:
        """The lines and the mode of a file, or of its version with that number, against this content of HEAD's."""
        file, data = await retry.run(partial(self._inspector.read, path))
        if number is not None:
            if not (entries := self._coordinator.store.versions(path, number + 1, math.inf)):
                return None
            file, data = File(path, self._coordinator.files.version_from(entries[0])), None
        repository = await retry.run(partial(self.repository, path.rpartition(b"/")[0]))
        if repository is None or (config := await retry.run(repository.config)) is None:
            raise GitFailed
        mode = config.mode_to_record(head.mode, git_mode(file.version.mode))
        traced = _Traced([], PERSON, None)
        if mode != head.mode:
            traced = (await self._workers.run(partial(_trace, [path], namer)))[path]._replace(origins=[])
        find = partial(self._work, Survey(None, [], [], {}), file, data, mode, head, traced, Origin(path, ()), namer)
        return await retry.run(find)

    async def _traced(self, scan: Scan, paths: list[bytes], namer: Namer) -> dict[bytes, _Traced]:
        known = self._traces[2] if self._traces and self._traces[:2] == (scan.last_id, namer) else {}
        if not known.keys() >= set(paths):
            known = await self._workers.run(partial(_trace, paths, namer))
            self._traces = scan.last_id, namer, known
        return known

    def _work(
        self,
        survey: Survey,
        file: File,
        data: bytes | None,
        mode: int,
        head: Content,
        traced: _Traced,
        origin: Origin,
        namer: Namer,
    ) -> FileWork:
        version, base = file.version, head.data or b""
        data = self._coordinator.contents.get(version.digest) if data is None else data
        live = version.content(data)._replace(mode=mode) if version.digest else NOTHING
        is_new_mode = head.mode and live.mode and head.mode != live.mode
        setter = traced.mode_setter if is_new_mode and stat.S_IFMT(head.mode ^ live.mode) == 0 else None
        found = FileWork(file.path, origin.path, head, live, None, origin.movers, setter)
        if head.digest == live.digest and (setter or not is_new_mode):
            return found
        # What was found under another name, and is no rename to git, is the work of whoever put it here.
        mover = traced.origins[0].movers[-1] if traced.origins and not origin.movers else None
        finder = mover or (traced.remover if live is NOTHING else None) or PERSON

        def name_of(one: Version) -> str:
            name = finder if one.cause is Cause.FOUND else namer(_owner(one), one.time)
            if one.time >= survey.versions.setdefault(name, one).time and one.cause is not Cause.FOUND:
                survey.versions[name] = one
            return name

        if data is not None:
            self._coordinator.contents.remember(version.digest, data)
        known = self._blames.get(file.path)
        if known is None or known.key != (version, version.digest, head.digest):
            versions = ownership.versions_since_head(file, self._facts.against(base))
            work: Callable[[], Work] = cache(partial(ownership.all_work, base, versions, self._facts))
            known = _Blamed((version, version.digest, head.digest), versions, work)
        versions, work, names = known.versions, known.work, list(map(name_of, known.versions))
        if not (data and (known.lines or _differ_in_lines(head, live))):
            self._blames[file.path] = known
            return found._replace(writer=name_of(max(work().owners, key=_time, default=version)))
        if known.lines is None or known.names != names:  # A program's work passes to the person when it ends.
            lines = self._woven(base, versions, names) or _from_blame(base, data, work(), name_of, names[-1])
            known = known._replace(names=names, lines=lines, editors=tuple(lines.owners()))
        self._blames[file.path] = known
        maker = name_of(min(work().owners, key=_time, default=version)) if head is NOTHING else None
        return found._replace(lines=known.lines, editors=known.editors, writer=maker)

    def _woven(self, base: bytes, versions: list[Version], names: list[str]) -> Weave[str] | None:
        """None unless each version since HEAD is at hand. What git has moved about, only the blame can follow."""
        kept: list[tuple[Version, str]] = []
        for version, name in zip(versions, names, strict=True):
            is_round_trip = len(kept) > 1 and kept[-2][0].digest == version.digest  # As a stash and its return are.
            if is_round_trip and ownership.brings_back(version) and ownership.brings_back(kept[-1][0]):
                kept.pop()
            elif len(kept) > 1 and kept[-1][0].digest == ABSENT and ownership.brings_back(version):
                kept[-1] = version, name  # Its lines come back with their owners.
            else:
                kept.append((version, name))
        head = digest_of(base)
        kept = kept[max((index for index, (one, _) in enumerate(kept) if one.digest == head), default=0) :]
        if len(kept) > _WOVEN_VERSIONS or sum(one.size for one, _ in kept) > _WOVEN_BYTES:
            return None
        if any(author.role in GITS for one, _ in kept[1:] for author in one.authors[-1:]):
            return None
        texts = [(self._facts.content(one.digest) if one.digest != ABSENT else b"", name) for one, name in kept]
        steps = [(text, name) for text, name in texts if text is not None and decoding.has_lines(text)]
        return weave.since(base, steps) if len(steps) == len(kept) else None

    async def summary(self, caller: Agent, scope: bytes) -> list[OwnersWork] | None:
        """None outside a repository, or if git cannot tell."""
        try:
            return self.summarize(await self.survey(scope), caller, scope)
        except Problem:
            return None

    def summarize(self, survey: Survey, caller: Agent, scope: bytes) -> list[OwnersWork]:
        running = {one.label for one in self._coordinator.agents.running.values() if one.role is not Role.NAME}
        files = self._summaries.files_by_owner(work for work in survey.files if work.is_within(scope))
        return summary(survey, files, self.chooser(survey, caller, ()), running)

    async def choose(self, survey: Survey, caller: Agent, agents: Sequence[str], scopes: list[bytes]) -> Chosen:
        """An agent or a path that has no work must at least be known."""
        owners = {PERSON, *(owner for work in survey.files for owner in work.owners())}
        for agent in agents:
            if not any(map(self.chooser(survey, caller, [agent]), owners)):
                wanted = filter_of({"agent": agent}, self._host())
                await self._workers.run(partial(matching.require_author, wanted=wanted))
        if idle := [scope for scope in scopes if scope and not any(work.is_within(scope) for work in survey.files)]:
            await self._workers.run(partial(matching.require_paths, paths=idle))
        return survey.choose(self.chooser(survey, caller, agents), scopes)

    def chooser(self, survey: Survey, caller: Agent, agents: Sequence[str]) -> Takes:
        """Takes the work of those agents, or without any, the caller's."""
        if agents:
            wanted = [filter_of({"agent": agent}, self._host()).agent or "" for agent in agents]
            return lambda owner: any(is_by(owner, agent) for agent in wanted)
        if caller.is_person:
            return PERSON.__eq__
        label, own = label_of(caller), set(self._inherited(survey, caller))
        return lambda owner: owner in own or is_by(owner, label)

    def _inherited(self, survey: Survey, caller: Agent) -> Iterator[str]:
        """A program that starts its commands from outside the workspace gives each a label of its own."""
        for name, version in survey.versions.items():
            heir = version.authors[-1].heir() if version.authors and version.cause not in _CARRY_AUTHORS else None
            is_callers = heir and not ownership.is_anothers(caller, version, self._facts, time.time())
            if heir and is_callers and heir.name == caller.name and name != PERSON:
                yield name


def label_of(caller: Agent) -> str:
    return (conversation_of(caller) or caller).label


def _at_head(entry: Changed, data: bytes) -> Content:
    return content_of(data, entry.head_mode)._replace(mode=entry.head_mode) if entry.head_mode else NOTHING


def _differ_in_lines(head: Content, live: Content) -> bool:
    old, new = head.data or b"", live.data or b""
    is_text = not live.binary and decoding.has_lines(old) and decoding.has_lines(new)
    return is_text and stat.S_ISREG(live.mode) and not stat.S_ISLNK(head.mode) and plain(old) != plain(new)


def _from_blame(base: bytes, present: bytes, work: Work, name_of: Callable[[Version], str], last: str) -> Weave[str]:
    def names(lines: Sequence[tuple[Version, ...]]) -> list[tuple[str, ...]]:
        known = {owners: tuple(dict.fromkeys(map(name_of, owners[::-1])))[::-1] for owners in set(lines)}
        return [known[owners] for owners in lines]

    named = [Difference(one.hunk, names(one.removed_by), names(one.added_by)) for one in work.differences or ()]
    return Weave[str].of_blame(base, present, named, last)


def _trace(paths: list[bytes], namer: Namer, worker: Worker) -> dict[bytes, _Traced]:
    with worker.history() as history:
        found = Origins(history, namer)
        return {path: _Traced(found.of(path), found.mode_setter(path), found.remover(path)) for path in paths}


def _owner(version: Version) -> str:
    if version.cause in _CARRY_AUTHORS:
        return agent_of(version.subagent or version.label)
    return PERSON if ownership.is_persons(version) else version.changed_by or PERSON


def _time(version: Version) -> float:
    return version.time
