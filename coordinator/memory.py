"""Views and their holders, across a restart: saved within a second, and with the commit that makes them stale."""

import itertools
from typing import Final

from coordinator import records
from coordinator.agents import Agent, Agents, Role
from coordinator.contents import Contents
from coordinator.files import Files
from coordinator.model import ABSENT, UNKNOWN, Cause, File, FileClass, Version, View
from coordinator.store import Batch, Blob, Store
from coordinator.views import Views

FILES_PER_BATCH: Final = 200
SAVED_AT: Final = "views saved at"


class Memory:
    def __init__(self, store: Store, agents: Agents, views: Views, contents: Contents) -> None:
        self._store = store
        self._agents = agents
        self._views = views
        self._contents = contents
        self._stored_agents: dict[str, Agent] = {}

    def add(self, batch: Batch, file: File) -> None:
        """Adds the file's views to a batch. Call `saved` once that is written."""
        if file.views and file.kind is FileClass.GUARDED:
            batch.views[file.path] = records.encode_views(file)
            for holder in file.views:
                if self._stored_agents.get(holder.key) is not holder:
                    for agent in holder.lineage():
                        if agent.key not in batch.agents:
                            batch.agents[agent.key] = records.encode_agent(agent)
        elif file.views_stored:
            batch.views[file.path] = None

    def saved(self, batch: Batch, files: list[File]) -> None:
        for file in files:
            file.views_stored = batch.views.get(file.path) is not None
            self._views.unsaved.discard(file)
            for view in file.views.values():
                view.saved = True
        for key, record in batch.agents.items():
            if record is None:
                del self._stored_agents[key]
            else:
                self._stored_agents[key] = self._agents.running[key]

    def save_some(self, now: float, scan_budget_bytes: int) -> int:
        """Saves one batch, with the content that was read. Returns what is left of the budget for what scans read."""
        files = list(itertools.islice(self._views.unsaved, FILES_PER_BATCH))
        batch, kept = Batch(), []
        for file in files:
            self.add(batch, file)
            version = file.version
            if not version.kept and batch.views.get(file.path) and (data := self._contents.in_memory(version.digest)):
                if all(holder.is_scan() for holder in file.views):
                    if len(data) > scan_budget_bytes:
                        continue
                    scan_budget_bytes -= len(data)
                batch.blobs.append(Blob(version.digest, None, data))
                kept.append(version)
        if len(files) == len(self._views.unsaved):
            # Only now does no stored view name an agent that has ended.
            for key, agent in self._stored_agents.items():
                running = self._agents.running.get(key)
                if running is None or running.views or running is not agent:
                    batch.agents[key] = records.encode_agent(running) if running else None
            batch.facts[SAVED_AT] = repr(now)
        self._store.write(batch)
        self.saved(batch, files)
        for version in kept:
            version.kept = True
        return scan_budget_bytes

    def restore(self, files: Files) -> list[Agent]:
        """Brings back agents and views as they were saved. Returns the processes, which may have ended since."""
        processes = []
        for agent, ancestors in sorted(map(records.decode_agent, self._store.agents()), key=lambda pair: len(pair[1])):
            agent.parent = self._agents.first_running(ancestors)
            if agent.role is not Role.NAME:
                processes.append(agent)
            self._stored_agents[agent.key] = self._agents.running[agent.key] = agent
        saved_at = float(self._store.fact(SAVED_AT) or 0)
        for path, record in self._store.views():
            file = files.get(path)
            file.views_stored = True
            for key, view in records.decode_views(record).items():
                if holder := self._agents.running.get(key):
                    self._views.put(holder, file, view)
                    view.saved = True
                    _recall_version(file, view)
            self._views.unsaved.discard(file)
            if file.version.time > saved_at:
                self._credit_writer(file)
        return processes

    def _credit_writer(self, file: File) -> None:
        """The journal knows of a write whose view the crash took."""
        version = file.version
        if version.cause in (Cause.WRITE, Cause.MOVE, Cause.REMOVE) and version.authors:
            author = version.authors[-1]
            view = file.views.get(author)
            if view and view.digest != version.digest:
                self._views.wrote(author, file, Version(view.number, view.digest, 0, 0, view.at), version.time)


def _recall_version(file: File, view: View) -> None:
    """A version that was only read is not in the journal, but its views tell what it was."""
    if view.digest != ABSENT and (file.version is UNKNOWN or view.number > file.version.number):
        file.version = Version(view.number, view.digest, 0, 0, view.at)
