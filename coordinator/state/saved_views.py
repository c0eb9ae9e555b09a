"""Views and their holders, across a restart: saved within a second, and with the commit that makes them stale."""

import itertools
from collections.abc import Sequence
from typing import Final

from coordinator.rules.agents import Agent, Agents, Role
from coordinator.rules.model import ABSENT, UNKNOWN, Cause, File, FileClass, Version, View
from coordinator.rules.view_updates import Views
from coordinator.rules.views import held
from coordinator.state.contents import Contents
from coordinator.state.files import Files
from coordinator.state.secrets import Secrets
from coordinator.store import records
from coordinator.store.interface import Batch, Blob, Store

FILES_PER_BATCH: Final = 200
SAVED_AT: Final = "views saved at"


class SavedViews:
    def __init__(self, store: Store, agents: Agents, views: Views, contents: Contents, secrets: Secrets) -> None:
        self._store = store
        self._agents = agents
        self._views = views
        self._contents = contents
        self._secrets = secrets
        self._stored_agents: set[str] = set()

    def add(self, batch: Batch, file: File) -> None:
        """Adds the file's views to a batch. Call `saved` once that is written."""
        if file.views and file.kind is FileClass.GUARDED:
            batch.views[file.path] = records.encode_views(file)
            for holder, view in file.views.items():
                if not view.saved and holder.key not in batch.agents:
                    for agent in holder, *holder.lineage():  # A conversation keeps its views once it has ended.
                        if agent.key not in batch.agents:
                            batch.agents[agent.key] = records.encode_agent(agent)
        elif file.views_stored:
            batch.views[file.path] = None

    def add_author(self, batch: Batch, author: Agent) -> None:
        """The next mount must know the process, or it would take its work for that of one that has ended."""
        if author.key not in self._stored_agents:
            for agent in author.lineage():
                if agent.name is None and agent.key not in self._stored_agents and agent.key not in batch.agents:
                    batch.agents[agent.key] = records.encode_agent(agent)

    def saved(self, batch: Batch, files: list[File]) -> None:
        for file in files:
            file.views_stored = batch.views.get(file.path) is not None
            self._views.unsaved.discard(file)
            for view in file.views.values():
                view.saved = file.views_stored
        for key, record in batch.agents.items():
            if record is None:
                self._stored_agents.discard(key)
            else:
                self._stored_agents.add(key)

    def save(self, files: list[File]) -> None:
        """Saves the changed views of these files now."""
        batch, files = Batch(), [file for file in files if file in self._views.unsaved]
        for file in files:
            self.add(batch, file)
        if files:
            self._store.write(batch)
            self.saved(batch, files)

    def save_some(self, now: float, scan_budget_bytes: int) -> int:
        """Saves one batch, with the content that was read. Returns what is left of the budget for what scans read."""
        files = list(itertools.islice(self._views.unsaved, FILES_PER_BATCH))
        batch, kept = Batch(), []
        for file in files:
            self.add(batch, file)
            version = file.version
            if not version.kept and batch.views.get(file.path) and (data := self._contents.in_memory(version.digest)):
                if self._store.was_purged(version.digest) or self._secrets.origin_of(file.path):
                    continue
                if all(holder.is_scan() for holder in file.views):
                    if len(data) > scan_budget_bytes:
                        continue
                    scan_budget_bytes -= len(data)
                batch.blobs.append(Blob(version.digest, None, data))
                kept.append(version)
        if len(files) == len(self._views.unsaved):
            # Only now does no stored view name an agent that has ended.
            batch.agents.update(dict.fromkeys(key for key in self._stored_agents if not self._agents.knows(key)))
            batch.facts[SAVED_AT] = repr(now)
        self._store.write(batch)
        self.saved(batch, files)
        for version in kept:
            version.kept = True
        return scan_budget_bytes

    def restore(self, files: Files) -> list[Agent]:
        """Brings back agents and views as they were saved. Returns the processes, which may have ended since."""
        stored = [records.decode_agent(record) for record in self._store.agents()]
        for agent, _ in stored:
            self._agents.running.setdefault(agent.key, agent)
            self._stored_agents.add(agent.key)
        for agent, ancestors in stored:
            agent.parent = self._agents.first_running(ancestors)
        saved_at = float(self._store.fact(SAVED_AT) or 0)
        latest = self._store.latest_viewed()
        for path, record in self._store.views():
            file = files.load(path, latest.pop(path, None))
            file.views_stored = True
            for key, view in records.decode_views(record).items():
                if holder := self._agents.running.get(key):
                    self._views.put(holder, file, view)
                    view.saved = True
                    _recall_version(file, view)
            self._views.unsaved.discard(file)
            if file.version.time > saved_at:
                self.credit_writer(file, file.version)
        return [agent for agent, _ in stored if agent.role is not Role.NAME]

    def credit_writer(self, file: File, written: Version) -> None:
        """The file holds what was `written`, and the crash took the view of that. Only its writer has surely seen it.

        If that was a command, the view passes up as it would have.
        """
        version = file.version
        for writer in self._writers(file, written):
            view = next((view for _, view in held(writer, file)), None)
            if view is None or (view.number, view.digest) != (version.number, version.digest):
                replaced = version
                if view and view.number + 1 >= version.number:  # Else others may have written in between.
                    replaced = Version(view.number, view.digest, 0, 0, view.at)
                self._views.wrote(writer, file, replaced, version.time)

    def _writers(self, file: File, version: Version) -> Sequence[Agent]:
        if version.cause is Cause.MOVE and version.digest == ABSENT:  # Only its label tells who moved a file away.
            holders = [holder for holder in file.views if holder.label == version.label]
            return holders or [agent for agent in self._agents.running.values() if agent.label == version.label][:1]
        return version.authors if version.cause in (Cause.WRITE, Cause.REMOVE) and len(version.authors) == 1 else ()


def _recall_version(file: File, view: View) -> None:
    """A version that was only read is not in the journal, but its views tell what it was."""
    if view.digest != ABSENT and (file.version is UNKNOWN or view.number > file.version.number):
        file.version = Version(view.number, view.digest, 0, 0, view.at)
