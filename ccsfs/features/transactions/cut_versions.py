"""The versions that files had in a cut, and reads of them as inputs for the lineage."""

import functools
import stat
import time
from collections.abc import AsyncIterator

from msgspec import Struct

from ccsfs.base import pacing, retry
from ccsfs.base.pacing import Pacer
from ccsfs.features.transactions.cut import Cut
from ccsfs.features.transactions.registry import Transaction
from ccsfs.features.transactions.source import Lost, SnapshotEntry, digest_in, is_hashed
from ccsfs.workspace.backing import stamp
from ccsfs.workspace.classes import Classifier
from ccsfs.workspace.foreign_edits import Inspector
from coordinator.rules.agents import Agent, Role
from coordinator.rules.model import ABSENT, FileClass
from coordinator.rules.transactions import Use
from coordinator.state import trails
from coordinator.state.coordinator import Coordinator
from coordinator.store.history import Filter


class CutVersions(Struct, eq=False):
    _coordinator: Coordinator
    _classes: Classifier
    _inspector: Inspector

    async def number_of(self, cut: Cut, entry: SnapshotEntry) -> int | None:
        """None for a file that has no history."""

        def if_unchanged() -> int | None:
            file = self._inspector.inspect(entry.path)
            if file is None or file.kind is not FileClass.GUARDED:
                return 0
            return file.version.number if file.stamp == stamp(entry.status) else None

        if (number := await retry.run(if_unchanged)) is not None:
            return number or None
        digest, began = digest_in(cut, entry) if is_hashed(entry.status) else None, cut.time_ns / 1e9

        def in_journal() -> int | None:
            with self._coordinator.store.history() as history:
                path = entry.path
                for move in reversed(history.folder_moves(history.first_id_after(began))):
                    if move.time > began and move.other_path and path.startswith(move.other_path + b"/"):
                        path = move.path + path[len(move.other_path) :]
                file = history.file_at(path)
                rows = history.of_file(file, Filter(until=began)) if file is not None else ()
                return next((row.number for row in rows if row.time <= began and digest in (None, row.digest)), None)

        version = self._coordinator.files.get(entry.path).version
        if version.digest == digest and version.time <= began:
            return version.number
        return await pacing.in_thread(in_journal)

    async def guarded_in(self, cut: Cut, top: SnapshotEntry) -> AsyncIterator[SnapshotEntry]:
        """The guarded files and symlinks at or under `top`, and each folder that is not untouched, top down."""
        pending, pacer = [top], Pacer()
        while pending:
            entry = pending.pop()
            if entry.is_folder:
                if not (entry.path and self._classes.untouched_folder(entry.path)):
                    yield entry
                    for name in sorted(cut.names(entry), reverse=True):
                        pending += filter(None, [cut.child(entry, name)])
                        await pacer.yield_if_due()
            elif stat.S_ISREG(entry.status.st_mode) or stat.S_ISLNK(entry.status.st_mode):
                found = await retry.run(functools.partial(self._classes.of, entry.path))
                if found.kind is FileClass.GUARDED:
                    yield entry
            await pacer.yield_if_due()

    async def inputs_of(self, transaction: Transaction) -> bytes | None:
        """Its read set and the messages that it takes. With neither, None: its agent's reads count."""
        coordinator, agent, pacer = self._coordinator, transaction.agent, Pacer()
        # Like a command that the agent has run, so that its later writes are made from these reads too.
        reader = Agent(f"{agent.key}/{transaction.id}", Role.SHELL, agent.label, parent=agent, ended=True)
        now = time.time()
        for address, edit in transaction.messages.items():
            if edit.content.digest == ABSENT:
                file = coordinator.files.get(address.path)
                coordinator.trails.read(reader, file, file.version, now)
        for precondition, entry in list(transaction.overlay.preconditions.items()):
            if entry and precondition.use is Use.READ:
                await self.note_read(reader, transaction.cut, entry, now)
                if reader.trail and reader.trail.unlisted:
                    break
            await pacer.yield_if_due()
        coordinator.trails.end(reader)
        return coordinator.trails.inputs(reader, scope=trails.Scope.TRANSACTION) if reader.trail else None

    async def note_read(self, agent: Agent, cut: Cut, entry: SnapshotEntry, now: float) -> None:
        """For the lineage of what the agent writes next."""
        try:
            number = await self.number_of(cut, entry)
        except (Lost, OSError):
            return self._coordinator.trails.lose(agent)
        file = self._coordinator.files.peek(entry.path)
        if file and (file.version.number == number or file.stamp == stamp(entry.status)):
            self._coordinator.trails.read(agent, file, file.version, now)
        elif number:
            self._coordinator.trails.read_past(agent, entry.path, number, now)
        elif file and file.kind is not FileClass.UNTOUCHED and not file.version.product:
            self._coordinator.trails.lose(agent)
        return None
