"""The coordinator: one workspace's agents, files, views and journal. Events and the time go in."""

import contextlib
from collections import deque
from collections.abc import Callable
from typing import Final

from coordinator import tuning
from coordinator.rules import ages, view_updates, views
from coordinator.rules.agents import Agent, Agents
from coordinator.rules.conversations import Conversations
from coordinator.rules.git_commands import GitCommands
from coordinator.rules.git_warnings import GitWarnings
from coordinator.rules.model import (
    ABSENT,
    BY_HOSTS,
    BY_SETTINGS,
    DAWN,
    WARNINGS,
    Act,
    Cause,
    Content,
    File,
    FileClass,
    Now,
    Reason,
    Refusal,
    Replacement,
    Version,
)
from coordinator.state import journal
from coordinator.state.contents import Contents, digest_of
from coordinator.state.files import Files
from coordinator.state.journal import Commit
from coordinator.state.saved_views import SavedViews
from coordinator.state.secrets import Secrets
from coordinator.state.trails import Trails
from coordinator.store import records
from coordinator.store.interface import Batch, Blob, Entry, Store, StoreError

RECENT_EVENTS: Final = 1000


class Coordinator:
    def __init__(self, store: Store, now: Now) -> None:
        self.store = store
        self.agents = Agents()
        self.views = view_updates.Views()
        self.git_commands = GitCommands()
        self.contents = Contents(store)
        self.files = Files(store, self.agents, self.views, now)
        self.secrets = Secrets(store, self.contents)
        self.saved_views = SavedViews(store, self.agents, self.views, self.contents, self.secrets)
        self.git_warnings = GitWarnings(self.agents)
        self.conversations = Conversations(self.agents, self.views)
        self.restored = self.conversations.resume(self.saved_views.restore(self.files))
        readers = [agent for agent in self.agents.running.values() if agent is not self.agents.foreign]
        self.trails = Trails(store, readers, now.time)
        self.views.on_read = self.trails.read
        stored_refusals = (records.decode_refusal(record, self.agents) for record in store.refusals(RECENT_EVENTS))
        self.refusals = deque(stored_refusals, RECENT_EVENTS)
        self.replacements: deque[Replacement] = deque(maxlen=RECENT_EVENTS)
        self.commits: deque[tuple[File, Version]] = deque(maxlen=RECENT_EVENTS)
        self.foreign_edits: deque[tuple[File, Version]] = deque(maxlen=RECENT_EVENTS)
        self.on_change: list[Callable[[Commit], None]] = []
        """Each is called once a commit has been accepted."""
        self.on_folder_move: list[Callable[[bytes, bytes], None]] = []
        self.overruled_by = journal.OVERRULED

    def end(self, agent: Agent) -> None:
        """A process has ended. Tell of children before their parents."""
        if agent in self.conversations.hosts:
            self.conversations.host_ended(agent)
        self.views.pass_up(agent)
        self.trails.end(agent)
        self.agents.end(agent)
        self.git_commands.end(agent)

    def journal(self, commit: Commit) -> int:
        """Stores a commit, with the views that it makes stale. Follow with `accept`, or withdraw it from the store."""
        self.secrets.follow(commit, self.commits)
        return self._store(commit, None)

    def journal_ahead(self, part: Commit) -> list[Entry]:
        """Stores all but the entries for a part of a large commit. The caller stores those of all parts as one."""
        entries: list[Entry] = []
        self._store(part, entries)
        return entries

    def _store(self, commit: Commit, held_back: list[Entry] | None) -> int:
        self._find_inputs(commit)
        conversations = self._credit_conversations(commit) if self.conversations.hosts else ()
        batch, kept = journal.batch_for(commit, self.contents, self.overruled_by)
        outdated = []
        for change in commit.changes:
            file = change.file
            unsaved = (holder for holder, view in file.views.items() if not view.saved)
            if change.is_durable() and any(holder is not commit.agent for holder in unsaved):
                self.saved_views.add(batch, file)
                outdated.append(file)
        for author in commit.agent, *conversations:
            self.saved_views.add_author(batch, author)
        if held_back is not None:
            held_back += batch.entries
            batch.entries = []
        sequence = self.store.write(batch)
        self.saved_views.saved(batch, outdated)
        for version in kept:
            version.kept = True
        if commit.agent.spec:
            commit.agent.spec.data = None
        return sequence

    def _credit_conversations(self, commit: Commit) -> set[Agent]:
        pairs = zip(commit.changes, commit.versions, strict=True)
        authors = [self.conversations.credit(commit.agent, change.file, version) for change, version in pairs]
        return set(filter(None, authors))

    def _find_inputs(self, commit: Commit) -> None:
        if commit.agent is self.agents.foreign:
            return
        found: tuple[Agent, bytes] | None = None
        for change, version in zip(commit.changes, commit.versions, strict=True):
            if change.inputs is None:
                conversations = self.conversations
                writer = conversations.acting_for(commit.agent, change.file) if conversations.hosts else commit.agent
                if found is None or found[0] is not writer:
                    found = writer, self.trails.inputs(writer, change.mark if writer is commit.agent else None)
                version.inputs = found[1]
            else:
                version.inputs = change.inputs

    def accept(self, commit: Commit, journaled: bool) -> None:
        """The commit is on the disk: its versions become the present ones."""
        self.accept_part(commit, journaled)
        if self.on_change:
            self.announce(commit)

    def announce(self, commit: Commit) -> None:
        for listener in tuple(self.on_change):
            listener(commit)

    def accept_part(self, commit: Commit, journaled: bool) -> None:
        agent, now = commit.agent, commit.now.time
        for change, version in zip(commit.changes, commit.versions, strict=True):
            file, previous, content = change.file, change.file.version, change.content
            version.journaled = journaled and change.is_durable()
            file.version, file.stamp = version, None
            file.removed = previous if version.digest == ABSENT else None
            if content.data is not None and content.base is None:
                self.contents.remember(content.digest, content.data)
            if file.message:  # Nobody has views of one, and it is nobody's work.
                continue
            if not change.is_durable():
                if (heir := agent.heir()) and heir in file.views and change.seen:
                    self.views.wrote(heir, file, previous, now)
                continue
            self.git_commands.changed(agent, file, previous)
            if change.cause is Cause.FOREIGN:
                self.foreign_edits.append((file, version))
            elif not file.path.endswith(b"/") and file.kind is not FileClass.UNTOUCHED:
                self.commits.append((file, version))
            if version.digest == previous.digest:
                self.views.renumber(file, previous)
            if heir := agent.heir():
                heir.wrote_at = now
            if agent.name:
                self.agents.named(agent.name).wrote_at = now
            if change.seen:
                self.views.wrote(agent, file, previous, now, change.is_look)
                if self.conversations.hosts:
                    self.conversations.changed(agent, file, previous, now)

    def found(self, file: File, content: Content, time: float) -> None:
        """The file holds content that is nobody's work. That reaches the journal with the first change to it."""
        previous = file.version
        file.version = Version(
            previous.number + 1,
            content.digest,
            content.size,
            content.mode,
            time,
            binary=content.binary,
            product=content.product,
        )
        file.removed = previous if content.digest == ABSENT else None
        if file.views and content.digest != ABSENT:  # It may be their next temporary file, which a crash has left.
            for holder in [holder for holder, view in file.views.items() if views.is_of_temporary(view)]:
                self.views.drop(holder, file)
        if content.data is not None:
            self.contents.remember(content.digest, content.data)

    def move_folders(self, agent: Agent | None, moves: list[tuple[bytes, bytes]], now: float) -> None:
        """Records moves that have happened, in order."""
        label, command = (agent.label, agent.command) if agent else ("", "")
        entries = [
            Entry(target, 0, 0, Cause.MOVE_FOLDER.value, ABSENT, 0, 0, now, label, other_path=source, command=command)
            for source, target in moves
        ]
        for source, target in moves:
            self.secrets.move_folder(source, target)
        self.store.write(Batch(entries, folder_moves=moves))
        self.folders_moved(agent, moves, now)

    def folders_moved(self, agent: Agent | None, moves: list[tuple[bytes, bytes]], now: float) -> None:
        """The disk and the store have these moves."""
        files = {file for source, target in moves for file in self.files.move_folder(source, target)}
        with contextlib.suppress(StoreError):  # The move stands, and the next batch takes these views.
            self.saved_views.save(list(files))
        self.announce(Commit(agent or self.agents.foreign, Now(now, DAWN), [], []))
        for source, target in moves:
            for follower in self.on_folder_move:
                follower(source, target)

    def refuse(self, agent: Agent, file: File, act: Act, reason: Reason, now: float, other: str = "") -> Refusal:
        """Notes a refusal. `store_refusal` keeps it."""
        refusal = Refusal(now, file.path, agent, act, reason, file.version, other=other or file.version.changed_by)
        if found := views.judged_by(agent, file, now):
            refusal.seen_number, refusal.seen_digest = found[1].number, found[1].digest
        if act is Act.MOVE:
            # Editors fall back on copying the file. A program that only tries the move again is in a retry loop.
            last = agent.refusals.get(file)
            refusal.expects_copy = not (last and last.act is Act.MOVE and now - last.time < tuning.RETRY_SECONDS)
        refusal.id = (self.refusals[-1].id or 0) + 1 if self.refusals else 1
        if reason is not Reason.MERGED and (command := self.git_commands.refuse(agent)):
            refusal.is_part_way = not command.can_be_taken_back
        if reason in BY_SETTINGS or reason in BY_HOSTS or reason in WARNINGS:
            refusal.other = ""
        elif reason is not Reason.TRANSACTION and (heir := agent.heir()):  # That says nothing of the agent's view.
            self.views.refused(heir, file, refusal)
            if self.conversations.hosts:
                self.conversations.refused(file, refusal)
        self.refusals.append(refusal)
        return refusal

    def store_refusal(self, refusal: Refusal, draft: bytes | None) -> None:
        """Keeps a refusal, and the bytes that had arrived."""
        batch = Batch()
        if draft:
            refusal.draft = digest_of(draft)
            self.contents.remember(refusal.draft, draft)
            batch.blobs.append(Blob(refusal.draft, None, draft))
            self.secrets.follow_draft(refusal, self.commits)
        batch.refusals.append((refusal.id or 0, refusal.time, refusal.draft, records.encode_refusal(refusal)))
        self.store.write(batch)

    def sweep(self, files: list[File], now: float) -> None:
        """Drops expired views, and forgets idle names and the files that only the store needs to know."""
        for file in files:
            crowded_out = self.files.count > tuning.FILES_IN_MEMORY and views.is_dispensable(file)
            for holder, view in list(file.views.items()):
                if crowded_out or views.has_expired(view, now):
                    self.views.drop(holder, file)
            may_be_resumed = not crowded_out and file.ended_runs and views.ended_runs(file, now)
            idle = not (file.views or may_be_resumed) and file not in self.views.unsaved
            if idle and self.files.peek(file.path) is file and not self.git_commands.needs(file):
                self.files.forget(file)
        self.agents.forget_idle_names(ages.cutoff(now, tuning.PASSED_UP_SECONDS))
