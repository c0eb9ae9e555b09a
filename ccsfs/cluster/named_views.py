"""A name is one agent on every host: what its commands have seen on one, it has seen on the others a moment later."""

import os
from collections.abc import Iterable
from typing import Final

import trio

from ccsfs.cluster.pending import PendingCommits
from coordinator.rules.agents import Agent, Role
from coordinator.rules.model import File, View
from coordinator.state.coordinator import Coordinator
from coordinator.store import records
from coordinator.store.interface import Batch
from coordinator.store.postgres.commits import SharedCommit
from coordinator.store.postgres.footprints import Footprint
from coordinator.store.postgres.replica import Replica, Undecided

_REMEMBERED: Final = 100_000
_VIEWS_PER_COMMIT: Final = 1000


class NamedViews:
    def __init__(self, coordinator: Coordinator, replica: Replica, pending: PendingCommits) -> None:
        self._pending = pending
        self._coordinator = coordinator
        self._replica = replica
        self._told: dict[tuple[str, bytes], tuple[bytes, int, float]] = {}  # What the other hosts have of each.
        self._changed: set[File] = set()
        self._has_changed = trio.Event()

    def note(self, files: Iterable[File | None]) -> None:
        for file in files:
            if file and any(holder.role is Role.NAME and not view.saved for holder, view in file.views.items()):
                self._changed.add(file)
                self._has_changed.set()

    def note_unsaved(self) -> None:
        self.note(self._coordinator.views.unsaved)

    async def run(self) -> None:
        """One commit at a time, so that they gather in memory while the database is out of reach."""
        while True:
            await self._has_changed.wait()
            self._has_changed = trio.Event()
            while views := self._take():
                commit = SharedCommit(os.urandom(16), self._replica.host_name, views=views)
                self._replica.write_shared(Batch(), Undecided(commit, Footprint(), is_foreign=True))
                await self._pending.by_id[commit.id].known.wait()

    def _take(self) -> list[tuple[bytes, bytes]]:
        """Some of those that the other hosts do not have: each path, with its record of views."""
        found: list[tuple[bytes, bytes]] = []
        while self._changed and len(found) < _VIEWS_PER_COMMIT:
            file = self._changed.pop()
            is_shared = file.path in self._replica.paths
            named = {one: view for one, view in file.views.items() if is_shared and one.role is Role.NAME}
            if news := {one: view for one, view in named.items() if self._is_news(one, file, view)}:
                found.append((file.path, records.encode_views(File(file.path, views=news))))
        return found

    def _is_news(self, name: Agent, file: File, view: View) -> bool:
        if len(self._told) >= _REMEMBERED:
            self._told.clear()
        key, state = (name.key, file.path), (view.digest, view.number, view.reacquired_at)
        is_news, self._told[key] = self._told.get(key) != state, state
        return is_news

    def adopt(self, commit: SharedCommit) -> None:
        """As from a command of that name that has ended here."""
        coordinator = self._coordinator
        for path, record in commit.views:
            file = coordinator.files.get(path)
            for key, view in records.decode_views(record).items():
                if path in self._replica.paths and view.number <= file.version.number:
                    name = coordinator.agents.named(key[1:])
                    coordinator.views.offer(name, file, view)
                    self._is_news(name, file, file.views[name])
