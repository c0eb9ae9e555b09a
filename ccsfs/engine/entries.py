"""Folder entries, and the steps that a rename, a link and a removal share."""

import contextlib
import errno
import math
import os
import stat
import time
from collections.abc import Callable, Iterator

from msgspec import Struct

from ccsfs.engine.check import Judge
from ccsfs.engine.commit import Committer
from ccsfs.workspace.backing import Backing, stamp
from ccsfs.workspace.classes import Classifier
from ccsfs.workspace.foreign_edits import Care, Inspector, subject_of
from ccsfs.workspace.nodes import Folder, Node, Nodes
from ccsfs.workspace.trash import Trash
from coordinator.rules import ownership, staleness, views
from coordinator.rules.agents import Agent
from coordinator.rules.grants import Step, Use
from coordinator.rules.model import ABSENT, KEPT_BYTES, Act, Cause, File, FileClass
from coordinator.rules.proposal import Outcome, Proposal, Verdict
from coordinator.state import trails
from coordinator.state.files import Files
from coordinator.state.journal import Change

_NOTHING_TO_DO = contextlib.nullcontext()


class Entry(Struct):
    """A name in a folder, and what is there."""

    folder: Folder
    name: bytes
    path: bytes
    node: Node | None
    file: File | None = None
    subject: File | None = None  # The hard link by which the agent is judged.
    status: os.stat_result | None = None
    data: bytes | None = None
    for_trash: tuple[File, float] | None = None  # An unguarded file that goes there, and for how long at most.

    @classmethod
    def at(cls, folder: Folder, name: bytes) -> "Entry":
        return cls(folder, name, folder.path_of(name), folder.children.get(name))

    def is_folder(self) -> bool:
        return self.status is not None and stat.S_ISDIR(self.status.st_mode)


class Entries(Struct, eq=False):
    _files: Files
    _backing: Backing
    _nodes: Nodes
    _classes: Classifier
    _inspector: Inspector
    _judge: Judge
    _committer: Committer
    _trash: Trash

    def examine(self, agent: Agent, entry: Entry, act: Act, step: Step) -> File:
        """Waits for the handles on the entry's file, and looks at it. Returns the subject."""
        node = entry.node
        if node and (node.handles or node.queue):
            if entry.file and not (act is Act.REMOVE and _may_cut_short(agent, node)):
                self._judge.take_turn(agent, node, entry.file, Use.REWRITE, step, act)
            node.end_stages()
        file = self.look(entry)
        if node and node.aliases:
            others = [other for other in self._inspector.files(node) if other is not file]
            for other in others:
                self._inspector.look_at_path(other, Care.IF_RECENT)
            entry.subject = subject_of(agent, [file, *others])
        return entry.subject or file

    def look(self, entry: Entry) -> File:
        """An unguarded name gets a file of its own for the occasion, so that its content can be told."""
        file = entry.subject = entry.file = entry.file or File(entry.path, kind=FileClass.UNTOUCHED)
        entry.status, entry.data = self._inspector.look_at_path(file, Care.ALWAYS)
        return file

    def check_arrival(self, proposal: Proposal, source: Entry, target: File) -> Verdict:
        """Of the source's content at a new name. A refusal puts back what the same save has removed from there."""
        agent, proposal.mode = proposal.agent, source.status.st_mode if source.status else None
        # A checked file's stage that does not conform yet is out of sight, and may be judged under the new name.
        for handle in source.node.handles if source.node else ():
            if handle.save and (stage := handle.save.stage):
                self._judge.check(Proposal(agent, proposal.path, proposal.act, data=bytes(stage.data)))
        proposal.data = source.data
        verdict = self._judge.verdict(proposal)
        if verdict.outcome is not Outcome.REFUSE:
            self._judge.let_in(proposal, verdict)
            return verdict
        bases = verdict.bases
        removed = bases.version if bases else staleness.removed_for_save(agent, target, time.time())
        if removed and self._backing.probe(target.path) is None:
            self._committer.put_back(agent, [target], removed, bases)
        raise self._judge.refuse(proposal, verdict)

    @staticmethod
    def arrival(agent: Agent, source: Entry, file: File, before: bytes | None = None) -> Change:
        """The authorship moves with the content, and the agent has seen it unless it is another's work, unread."""
        assert source.file and source.subject
        version, now = source.file.version, time.time()
        seen = staleness.has_seen(agent, source.subject, now) or all(
            ownership.is_own(agent, author, version) for author in version.authors
        )
        is_move = file.version.digest == ABSENT and source.file.kind is FileClass.GUARDED
        data = None if version.kept or version.product or file.kind is not FileClass.GUARDED else source.data
        cause = Cause.MOVE if is_move else Cause.WRITE
        change = Change(file, version.content(data), cause, seen, version.authors, source.path, before=before)
        # Who has made a temporary file, as by `sed … f > t`, has not looked at the lines that it took over.
        found = views.judged_by(agent, source.subject, now)
        has_made_it = bool(found and found[1].base and found[1].base[0] == ABSENT)
        change.is_look = not has_made_it and views.last_look(agent, source.subject, now) == version.digest
        is_finishing = agent in version.authors[-1:] and agent not in file.views  # A command's save by rename.
        change.is_output = version.is_output and (is_move or is_finishing)
        if is_move and (version.number > 1 or version.cause is Cause.FOUND):  # Else it may be a temporary file.
            change.follows = version.number
        # An agent that renames what it has written is finishing a save, which is made of what that was made of.
        is_save = version.label == agent.label and version.cause is Cause.WRITE and not change.follows
        terms = str(agent.spec), agent.reason
        if is_move and any((str(one.spec), one.reason) != terms for one in version.authors[-1:]):
            is_save = False  # Its spec and its reason would drop out of the lineage.
        if is_save and version.inputs:
            change.inputs = version.inputs
        elif source.file.kind is FileClass.GUARDED or not is_save:
            change.inputs = trails.moved_from(source.file, now)
        return change

    def remove(self, entry: Entry, remove: Callable[[], None]) -> None:
        """Takes a name away. The kernel may still ask about its inode, so that is held until it is forgotten."""
        node, pin = entry.folder.children.get(entry.name), None
        if node and not node.aliases:
            try:
                pin = self._nodes.open(node, os.O_PATH)[0]
            except OSError as problem:
                if problem.errno != errno.ESTALE:
                    raise
        trashed = self._put_in_trash(entry)
        try:
            remove()
        except OSError:
            if pin is not None:
                os.close(pin)
            if trashed:
                self._trash.cancel(entry.path, trashed.version.digest)
                if status := self._backing.probe(entry.path):
                    self._inspector.keep_version(trashed, status)
            raise
        self._nodes.unlink(entry.folder, entry.name)
        if node and pin is not None:
            node.pin = pin
            if trashed and (left := os.fstat(pin)).st_nlink > self._trash.links[left.st_ino]:
                self._inspector.keep_version(trashed, left)  # For the hard links that nobody has looked up.
            if entry.file and entry.file.kind is FileClass.GUARDED:
                node.last_version = entry.file, entry.file.version
        elif node:
            self._inspector.note_own_change(node.id)
        self._classes.changed(entry.path)

    def _put_in_trash(self, entry: Entry) -> File | None:
        file, seconds = entry.for_trash or (entry.file, math.inf)
        is_due = file and (entry.for_trash or (file.kind is FileClass.GUARDED and file.version.size > KEPT_BYTES))
        return file if file and is_due and self._trash.keep(entry.path, file.version.digest, seconds) else None

    def restamping(self, node: Node | None) -> contextlib.AbstractContextManager[None]:
        """Surrounds a change to one hard link, which moves the stamp of all. A big file is known only by that."""
        return self._restamping(node) if node and node.aliases else _NOTHING_TO_DO

    @contextlib.contextmanager
    def _restamping(self, node: Node) -> Iterator[None]:
        before = stamp(self._nodes.status(node))
        yield
        with contextlib.suppress(OSError):  # The other names have just gone too.
            for path in node.paths():
                if (file := self._files.peek(path)) and file.stamp == before:
                    self._inspector.keep_version(file, self._nodes.status(node))


def _may_cut_short(remover: Agent, node: Node) -> bool:
    """A removal need not wait for one's own background job, nor under force for anybody."""
    holders = [handle.grant.agent for handle in node.handles if handle.grant]
    return remover.forced or (not node.queue and all(holder.is_job_beside(remover) for holder in holders))
