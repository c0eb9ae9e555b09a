"""Takes a refused git command back, and puts back the work that a command has left aside.

Neither can be done within git's own request, which holds kernel locks. So opens wait until it is done.
"""

import contextlib
import logging
import math
import signal
import time
from functools import partial

import trio
from msgspec import Struct, field

from ccsfs.base import retry
from ccsfs.base.text import printable
from ccsfs.engine.batch import Edit, Publisher
from ccsfs.engine.check import LiveFacts
from ccsfs.engine.git import heads, returning
from ccsfs.engine.git.aside_records import AsideRecords
from ccsfs.engine.git.records import is_in_git_folder
from ccsfs.engine.git.watch import GitWatch
from ccsfs.engine.refusals import Refused
from ccsfs.engine.replication import Outage
from ccsfs.workspace.classes import Classifier
from ccsfs.workspace.foreign_edits import Inspector
from ccsfs.workspace.git import AUTOSTASHES, Git
from ccsfs.workspace.kernel.cache import KernelCache
from ccsfs.workspace.nodes import Node
from ccsfs.workspace.processes import Processes, roles
from coordinator import tuning
from coordinator.rules.agents import Agent
from coordinator.rules.branches import Branches, Switch
from coordinator.rules.git_commands import GitCommand, GitCommands
from coordinator.rules.model import Cause, Content, File
from coordinator.store.interface import StoreError

log = logging.getLogger(__name__)

_OUTAGE_POLL_SECONDS = 1.0


class Settler(Struct, eq=False, dict=True):
    _commands: GitCommands
    _kernel: KernelCache
    _git: Git
    _classes: Classifier
    _processes: Processes
    _inspector: Inspector
    _facts: LiveFacts
    _watch: GitWatch
    _branches: Branches
    _publisher: Publisher
    _aside_records: AsideRecords
    _daemon: Agent  # Who puts back what the last mount has left.
    _unsettled: int = 1  # That comes first.
    _settled: trio.Event = field(default_factory=trio.Event)
    _paused: dict[File, Content] = field(default_factory=dict)
    """What git had left in the files whose work is back, although their autostash waits for a conflict's end."""

    def __post_init__(self) -> None:
        self._send, self._receive = trio.open_memory_channel[GitCommand](math.inf)
        self._commands.on_due.append(self._note_due)

    def before_open(self, node: Node, thread: int) -> None:
        """The open of a file that exists holds no lock. May raise `Retry`."""
        if self._commands.aside:
            self._processes.reap()
        if self._unsettled:
            retry.answer(self, self._wait)
        if self._paused and (agent := self._processes.agent(thread)) and self._resumes(agent, node):
            retry.answer((self, agent), partial(self._put_aside_again, agent))

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            self._send.send_nowait(await self._left_by_last_mount())
            async for command in self._receive:
                if not await self._settle(command):
                    nursery.start_soon(self._try_later, command)
                self._unsettled -= 1
                if not self._unsettled:
                    self._settled.set()
                    self._settled = trio.Event()

    async def _settle(self, command: GitCommand) -> bool:
        """False if that must wait for the end of an outage."""
        is_over, had_aside = command.is_over, bool(command.aside)
        try:
            await self._take_back(command)
            if is_over:
                await self._put_back(command)
            if command.is_refused or had_aside:
                await self._kernel.fresh()
        except Outage:
            return False
        except Exception:
            log.exception("a git command of %s is not settled", command.top.label)
        if is_over:
            self._watch.records.pop(command, None)
            for file in list(command.aside):
                self._commands.release(file)
        return True

    async def _try_later(self, command: GitCommand) -> None:
        await trio.sleep(_OUTAGE_POLL_SECONDS)
        self._queue(command)

    async def _left_by_last_mount(self) -> GitCommand:
        command = GitCommand(self._daemon, None, is_over=True)
        for file, numbers in self._aside_records.left():
            try:
                await self._inspect(file)
                for version in self._aside_records.versions(file, numbers):
                    if aside := await retry.run(partial(self._facts.aside, self._daemon, File(file.path, version))):
                        self._commands.put_aside(command, file, aside)
                self._aside_records.store(file)
            except Exception:
                log.exception("the work that git had put aside in %s is not put back", printable(file.path))
        return command

    async def _inspect(self, file: File) -> File:
        """What is at its path now. A folder may have been moved there."""
        return await retry.run(partial(self._inspector.inspect, file.path)) or file

    async def _wait(self) -> None:
        with trio.move_on_after(tuning.SETTLE_SECONDS):
            while self._unsettled:
                await self._settled.wait()

    def _note_due(self, command: GitCommand) -> None:
        records = self._watch.records.get(command)
        if command.is_over:
            if not (command.is_refused and command.can_be_taken_back):
                self._note_switches(command)
            if not (command.aside or (command.is_refused and command.can_be_taken_back)):
                return
        elif not (records and (records.locks or records.before)) and command.replaced:
            self._stop_if_out_of_sight(command)
        self._queue(command)

    def _queue(self, command: GitCommand) -> None:
        self._unsettled += 1
        self._send.send_nowait(command)

    def _stop_if_out_of_sight(self, command: GitCommand) -> None:
        """Nothing else keeps it from changing an index and a HEAD outside the mount. Git removes its locks then."""
        disk = self._git.disk
        repository = self._git.repository_above(disk.absolute(next(iter(command.replaced)).path))
        if repository and disk.within(repository.location.git_dir) is None:
            self._processes.signal_tree(command.top, signal.SIGTERM)

    def _note_switches(self, command: GitCommand) -> None:
        if records := self._watch.records.pop(command, None):
            for git_folder, old, new in heads.changed(self._git.disk, records):
                self._branches.switched(command.top, git_folder, Switch(old, new, command.top.label, time.time()))

    async def _take_back(self, command: GitCommand) -> None:
        if not (command.is_refused and command.can_be_taken_back):
            return
        edits = {
            file.path: Edit(file.path, after.digest, before.content(), reason="the git command was refused")
            for file, (before, after) in command.replaced.items()
            if self._facts.present(file.path).digest == after.digest and before.content() != after.content()
            if not is_in_git_folder(file.path)  # Its records have those.
        }
        if records := self._watch.records.get(command):
            holders = [edits.pop(path) for path in sorted(records.folders_above() & edits.keys())]
            await self._publish(command.top, holders)  # The folders of a nested repository that it has removed.
            for path in self._watch.records.pop(command, records).restore():
                self._classes.changed(path)
                self._kernel.changed(path)
        await self._publish(command.top, list(edits.values()))

    async def _put_back(self, command: GitCommand) -> None:
        """The caller's own work is left to its hook runner, unless a refusal or others' work is in the way."""
        edits, own = {}, {}
        for held, asides in list(command.aside.items()):
            file = await self._inspect(held)
            if await retry.run(partial(self._facts.unmerged, file)):
                continue  # Git has the work in a stash, and says so.
            content = present = file.version.content(self._facts.content(file.version.digest))
            edit = Edit(file.path, present.digest, present, seen=False, reason="git had put it aside")
            for aside in asides:
                content = await returning.with_work(self._facts, file, content, aside)
                if aside.work is None and aside.taken_by and (taken := aside.taken_by.replaced.get(held)):
                    own_content = await returning.with_own(self._facts, file.path, present, aside, taken.after)
                    own[file.path] = edit._replace(content=own_content)
            if content.digest != present.digest:
                edits[file.path] = edit._replace(content=content)
                if self._git.has_autostash(file.path):
                    self._paused[file] = present._replace(data=None)
        if edits or command.has_refused_hook:
            await self._publish(command.top, list((own | edits).values()))

    def _resumes(self, agent: Agent, node: Node) -> bool:
        """A rebase goes on only in a clean tree, and an autostash applies only to one."""
        facts = self._processes.facts_of(agent) if self._commands.of(agent) else None
        return facts is not None and (
            roles.git_subcommand(facts) == b"rebase" or any(path.endswith(AUTOSTASHES) for path in node.paths())
        )

    async def _put_aside_again(self, agent: Agent) -> None:
        command, paused, self._paused, edits = self._commands.of(agent), self._paused, {}, []
        for held, left in paused.items():
            if command and self._git.has_autostash(held.path):
                file = await self._inspect(held)
                if aside := await retry.run(partial(self._facts.aside, agent, file)):
                    self._commands.put_aside(command, file, aside)
                    edits.append(Edit(file.path, file.version.digest, left, seen=False, reason="git has it in a stash"))
        with contextlib.suppress(Outage):  # Git then finds the work in its way, and says so.
            await self._publish(agent, edits)

    async def _publish(self, agent: Agent, edits: list[Edit]) -> None:
        """A file that cannot be changed does not hold up the others. The history has its versions."""
        while edits:
            try:
                await self._publisher.publish(agent, edits, Cause.RESTORE)
                return
            except (Refused, OSError, StoreError) as problem:
                path = problem.path if isinstance(problem, Refused) else getattr(problem, "filename", None)
                cause = problem.sentence() if isinstance(problem, Refused) else str(problem)
                rest = [edit for edit in edits if edit.path != path]
                left_out = printable(path) if path and len(rest) < len(edits) else f"{len(edits)} files"
                log.warning("%s could not be restored after a git command of %s: %s", left_out, agent.label, cause)
                edits = rest if len(rest) < len(edits) else []
