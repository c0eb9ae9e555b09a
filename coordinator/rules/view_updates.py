"""How reads, writes, refusals and the ends of processes change the views. The numbered rules are those of `views`."""

import itertools
from collections.abc import Callable
from typing import Final

from msgspec.structs import replace

from coordinator import tuning
from coordinator.rules import attention, view_history, views
from coordinator.rules.agents import GITS, Agent, Role
from coordinator.rules.model import (
    ABSENT,
    LONG_AGO,
    NEVER,
    Cause,
    EndedRun,
    File,
    FileClass,
    Known,
    Refusal,
    Version,
    View,
)

_FROM_NOTHING: Final = ABSENT, 0
_WHOLE: Final = frozenset({Cause.WRITE, Cause.BEGUN, Cause.API, Cause.APPEND})


def _note_own_read(agent: Agent, view: View, now: float) -> None:
    """A known agent's may be an edit tool's, which saves at once and shows its model nothing."""
    if agent.product:
        view.look_due = min(view.look_due, now + tuning.TOOL_READ_SECONDS)
    else:
        view.own_look = view.digest


def _is_polling(agent: Agent, file: File, view: View, now: float) -> bool:
    """Does this read go on from a save, or from a second of reads with no pause, as for a live diff?"""
    refusal = agent.refusals.get(file)
    if not view.buffer or now - view.at >= tuning.POLL_SECONDS or (refusal and refusal.time >= view.at):
        return False
    return view.looked == NEVER or (
        now - view.looked >= tuning.POLL_SECONDS and not view_history.has_the_change(view, view.at)
    )


def _note_ended_run(product: str, file: File, view: View) -> None:
    seen = view_history.digests_seen(view, view.at)
    runs = [run for run in file.ended_runs if run.product == product and run.digest not in seen]
    runs += (EndedRun(product, digest, view.at) for digest in seen)
    file.ended_runs = (*(run for run in file.ended_runs if run.product != product), *runs[-tuning.OLDER_VERSIONS :])


def _only_rewrites(agent: Agent, view: View) -> bool:
    """A command that reads a file and saves it, such as a formatter, shows its caller nothing, even after a refusal."""
    return agent.role is Role.PROGRAM and not agent.is_top and view.reacquired_at == LONG_AGO


class Views:
    """Every change to a view goes through here."""

    def __init__(self) -> None:
        self.unsaved: set[File] = set()
        self.on_read: Callable[[Agent, File, Version, float], None] = lambda *_: None

    def read(self, agent: Agent, file: File, version: Version, now: float) -> None:
        if agent.role is Role.GIT:
            return
        if agent.refusals and (refusal := agent.refusals.get(file)) and refusal.expects_copy:
            refusal.expects_copy = False
            if refusal.agent is agent and now - refusal.time < tuning.COPY_SECONDS:
                return
        self.on_read(agent, file, version, now)
        buffer = agent.role is Role.PROGRAM and not agent.only_replaces
        earlier = file.views.get(agent)
        known = Known(version.digest, version.number, now) if attention.attends(agent, file, now, self.put) else None
        if earlier and earlier.in_person and earlier.number == version.number and earlier.digest == version.digest:
            earlier.second_buffer = None
            earlier.is_read_twice = earlier.is_read and now - earlier.at < tuning.SECOND_BUFFER_SECONDS
            earlier.is_read = True
            if earlier.older and _is_polling(agent, file, earlier, now):
                earlier.at, earlier.looked = now, NEVER
                _note_own_read(agent, earlier, now)
                return self.put(agent, file, earlier)
            earlier.at = now
            before = earlier.known
            is_news = known and not (before and before.digest == known.digest and not (before.expired or before.uses))
            adds_to_view = version.digest not in (earlier.look, earlier.own_look) or (buffer and not earlier.buffer)
            if earlier.looked <= now and agent.role is not Role.PROMPT and not (is_news or adds_to_view):
                earlier.known = known or before
                return  # Nothing to save, and nothing to hand on.
        if earlier is None or not (earlier.in_person or earlier.buffer):
            agent.files_read += 1
        view = View(version.digest, version.number, now, now, buffer=buffer, known=known, feeds=agent.feeds)
        if agent.only_replaces:
            view.looked = NEVER
        elif agent.shows:
            view.note_sure_look()
        elif file.was_refused and views.answers_refusal(agent, file, version):
            _note_own_read(agent, view, now)
            view.look = None if agent.product else version.digest
        else:
            _note_own_read(agent, view, now)
            if agent.product and not (earlier and earlier.in_person):
                seen = (run.digest for run in views.ended_runs(file, now) if run.product == agent.product)
                view.older = tuple(digest for digest in seen if digest != version.digest)
            if agent.product and (view.older or (earlier and (earlier.older or earlier.digest != version.digest))):
                view.looked = NEVER  # Its tool may have shown some lines only, or none.
        view.is_read = True
        self._merge(agent, file, view)

    def begins_change(self, agent: Agent, file: File, waited_seconds: float, now: float) -> None:
        """A known agent's read just before stays a glance, however long the save takes.

        Nor does a wait for another file count, which may be the temporary one of that save.
        """
        asked_at = now - waited_seconds
        if (view := agent.views.get(file)) and asked_at < view.look_due:
            view.look_due = NEVER
        last_read = agent.views.get(agent.burst.last) if agent.burst and waited_seconds else None
        if last_read and asked_at < last_read.look_due:
            last_read.look_due = max(last_read.look_due, now + tuning.TOOL_READ_SECONDS)

    def wrote(self, agent: Agent, file: File, replaced: Version, now: float, is_look: bool = False) -> None:
        """`agent` has made the file's present version, out of `replaced`."""
        version = file.version
        base = (replaced.digest, replaced.number) if replaced.number else _FROM_NOTHING
        buffer = agent.role is Role.PROGRAM and version.digest != ABSENT
        view = View(version.digest, version.number, now, LONG_AGO if buffer else NEVER, buffer=buffer, base=base)
        view.shown = version.digest != ABSENT and agent.role is not Role.GIT and not version.is_output
        view.by_git = agent.role in GITS
        if is_look:
            view.note_sure_look()
        if (earlier := file.views.get(agent)) is None:
            if not view.by_git and version.cause in _WHOLE and views.judged_by(agent, file, now) is None:
                view.look = version.digest  # It was let in with no view, so nothing of another's is left.
        elif earlier.is_read_twice and earlier.digest == replaced.digest:
            view.second_buffer = replaced.digest
        elif earlier.number == version.number:
            view.second_buffer = earlier.second_buffer
        if earlier and earlier.is_read and earlier.look == replaced.digest and _only_rewrites(agent, earlier):
            earlier.look, earlier.own_look = None, earlier.look
        if view.shown:
            view.known = Known(version.digest, version.number, now)
            attention.confirm(agent, file)
        agent.refusals.pop(file, None)
        self._merge(agent, file, view)

    def renumber(self, file: File, previous: Version) -> None:
        """The file's version has another number and the same content: views of it keep up."""
        for holder, view in file.views.items():
            if (view.number, view.digest) == (previous.number, previous.digest):
                view.number = file.version.number
                self.put(holder, file, view)

    def put_back(self, agent: Agent, file: File, replaced: Version, older: tuple[bytes, ...], now: float) -> None:
        """Undoes `wrote` for the first steps of a save that was then refused."""
        version, base = file.version, (replaced.digest, replaced.number)
        buffer = agent.role is Role.PROGRAM
        view = View(version.digest, version.number, now, NEVER, buffer=buffer, base=base, older=older)
        if earlier := file.views.get(agent):
            view.look = earlier.look if earlier.look != earlier.digest else version.digest
            view.sure_look = earlier.sure_look
        self.put(agent, file, view)

    def merged(self, agent: Agent, file: File, draft: bytes, now: float) -> None:
        """`agent`'s draft has landed merged. It holds the draft and not the result, so its view is of the draft."""
        if draft == file.version.digest:
            return self.wrote(agent, file, file.version, now)
        found = views.judged_by(agent, file, now)
        base = (found[1].digest, found[1].number) if found else (ABSENT, 0)
        buffer, number = agent.role is Role.PROGRAM, min(base[1], file.version.number - 1)
        (agent.heir() or agent).refusals.pop(file, None)
        view = View(draft, number, now, LONG_AGO if buffer else NEVER, buffer=buffer, base=base)
        view.known = Known(draft, number, now)
        view.note_sure_look()
        self._merge(agent, file, view)

    def reacquire(self, agent: Agent, file: File, now: float) -> None:
        version = file.version
        self.on_read(agent, file, version, now)
        known = Known(version.digest, version.number, now)
        attention.confirm(agent, file)
        view = View(version.digest, version.number, now, LONG_AGO, reacquired=True, known=known, reacquired_at=now)
        view.note_sure_look()
        self._merge(agent, file, view)

    def show(self, conversation: Agent, file: File, view: View) -> None:
        """A hook has told what a model was shown, or has written."""
        view.known = Known(view.digest, view.number, view.at) if view.digest != ABSENT else None
        if view.reacquired:
            view.reacquired_at = view.at
        if view.base:
            conversation.refusals.pop(file, None)
        self._merge(conversation, file, view)

    def add_older(self, agent: Agent, file: File, older: tuple[bytes, ...]) -> None:
        """The agent's next save may have been made from one of `older`."""
        if view := file.views.get(agent):
            view.looked, view.older = NEVER, view_history.trimmed(older + view.older)
            self.put(agent, file, view)

    def refused(self, agent: Agent, file: File, refusal: Refusal) -> None:
        """Notes the refusal, and that whatever was read just before it was no real look."""
        self._note_refusal(agent, file, refusal)
        for holder, view in views.held(agent, file):
            if not view_history.has_the_change(view, refusal.time):
                view.looked = NEVER
                self.put(holder, file, view)

    def pass_up(self, agent: Agent) -> None:
        """Gives the heir what `agent` has seen (rules 2 and 3)."""
        heir = agent.parent.heir() if agent.parent else None
        if heir:
            heir.wrote_at = max(heir.wrote_at, agent.wrote_at)
            if agent.forgot_since and agent.role is not Role.PROGRAM:
                heir.forgot_since = min(agent.forgot_since, heir.forgot_since or NEVER)
            for file, refusal in agent.refusals.items():
                self._note_refusal(heir, file, refusal)
        held, agent.views, agent.refusals = agent.views, {}, {}
        scan = agent.is_scan()
        if heir and scan and held and agent.role is not Role.GIT:
            times = [view.at for view in held.values()]
            heir.note_wide_read(min(times), max(times))
        if heir and agent.wide_reads and not agent.is_top:
            heir.note_wide_read(*agent.wide_reads)
        in_bulk = scan or (agent.role is Role.PROGRAM and len(held) > tuning.BULK_FILES)
        searched = attention.is_search_program(agent)
        for file, view in held.items():
            del file.views[agent]
            if agent.product and view.known and file.kind is FileClass.GUARDED:
                _note_ended_run(agent.product, file, view)
            if not file.views:
                file.views = {}  # An emptied dictionary keeps its memory.
            if file.views_stored:
                self.unsaved.add(file)
            if heir and file.kind is FileClass.GUARDED and (view.base or view.reacquired or not scan):
                if in_bulk and view.base and not view.reacquired:
                    view.shown, view.known = False, None
                elif searched and not view.base:
                    view.known = None
                self.offer(heir, file, view)

    def drop_removals(self, file: File) -> None:
        """A folder is moved to the file's place, so that nobody knows any more that the path is free.

        A running child's removal first passes up. If it did not, the child would fall back on an ancestor's view of
        what it has itself removed.
        """
        for agent, view in [(agent, view) for agent, view in file.views.items() if view.digest == ABSENT]:
            for ancestor in agent.lineage():
                if ancestor is not agent and ancestor in file.views:
                    self.offer(ancestor, file, view)
                    if (view := file.views[ancestor]).digest != ABSENT:
                        break
        for agent in [agent for agent, view in file.views.items() if view.digest == ABSENT]:
            self.drop(agent, file)

    def drop(self, agent: Agent, file: File) -> View:
        view = agent.views.pop(file)
        if (refusal := agent.refusals.get(file)) and refusal.time < view.at:
            del agent.refusals[file]  # Without the view that has answered it, it would stand again.
        self.unsaved.add(file)
        return file.views.pop(agent)

    def put(self, agent: Agent, file: File, view: View) -> None:
        agent.views[file] = file.views[agent] = view
        view.saved = False
        if file.kind is FileClass.GUARDED:
            self.unsaved.add(file)
        if len(agent.views) > tuning.MOST_VIEWS:
            self._forget_oldest(agent)

    def _forget_oldest(self, agent: Agent) -> None:
        for file in list(itertools.islice(agent.views, 1 + tuning.MOST_VIEWS // 100)):
            view = self.drop(agent, file)
            if view.shown:
                since = view.at if view.digest == file.version.digest else min(view.at, file.version.time)
                agent.forgot_since = min(since, agent.forgot_since or NEVER)

    def _note_refusal(self, agent: Agent, file: File, refusal: Refusal) -> None:
        earlier, file.was_refused = agent.refusals.pop(file, refusal), True
        agent.refusals[file] = refusal if refusal.time >= earlier.time else earlier
        if len(agent.refusals) > tuning.STANDING_REFUSALS:
            del agent.refusals[next(iter(agent.refusals))]

    def offer(self, heir: Agent, file: File, view: View) -> None:
        """Hands a child's view up, unless the heir knows better or holds a buffer (rule 4)."""
        own = file.views.get(heir)
        if own and own.digest != view.digest:
            if (view.number, view.at) < (own.number, own.at):
                return
            if own.buffer and not view.reacquired and not view_history.builds_on(view, own):
                refusal = heir.refusals.get(file)
                if refusal is None or not own.at <= refusal.time <= view.at:
                    return
        looked = view.looked if view.reacquired else NEVER
        known = view.known
        if known and (view.base or view.reacquired):
            attention.confirm(heir, file)
        elif known and not attention.attends(heir, file, known.at, self.put):
            known = None  # One command for each file is a search too.
        self._merge(
            heir,
            file,
            replace(
                view,
                in_person=False,
                buffer=False,
                looked=looked,
                known=known,
                own_look=None,
                look_due=NEVER,
                second_buffer=None,
                is_read=False,
                is_read_twice=False,
            ),
        )

    def _merge(self, agent: Agent, file: File, view: View) -> None:
        if earlier := file.views.get(agent):
            view_history.succeed(view, earlier)
        self.put(agent, file, view)
        if agent.ended:
            self.pass_up(agent)  # A handle has outlived its opener.
        elif agent.role is Role.CONVERSATION and agent.parent:
            self.offer(agent.parent, file, view)
        elif agent.role is Role.PROMPT and agent.parent:
            # A program sees what its long-lived shell sees, as it does with a command that has ended.
            for ancestor, farther in views.held(agent.parent, file)[:1]:
                if farther.buffer or ancestor.role is Role.CONVERSATION:
                    self.offer(ancestor, file, view)
