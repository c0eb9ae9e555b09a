"""Who has seen what.

1. A process is judged by its own view; without one, by its nearest ancestor's, unless a farther ancestor has since
   written the file in person.
2. When a process ends, its views pass to its parent, and last a day there. Init keeps none.
3. A scan passes up only what it wrote, and the time of its reads. What any other child read is a glance for its parent,
   unless the child showed it whole.
4. A child's view does not replace that of a parent that holds the file in a buffer, unless the child wrote on top of
   that very version or the parent was refused. If an editor runs a formatter on a newer version, it has not seen that.
5. A version written after a command began is unseen to it, if the ancestor's view of it comes only from a sibling.
6. A name is the root of a tree of its own (see `Agents.start`).
7. A known agent may have resumed the conversation of a run that has ended, and save from what that one saw last.
"""

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Final

from coordinator import tuning
from coordinator.rules import attention
from coordinator.rules.agents import GITS, Agent, Role
from coordinator.rules.model import (
    ABSENT,
    HELD,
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


def judged_by(agent: Agent, file: File, now: float) -> tuple[Agent, View] | None:
    """The view that counts for `agent`, and who holds it (rule 1)."""
    found: tuple[Agent, View] | None = None
    for holder in agent.lineage():
        view = file.views.get(holder)
        if view is None or has_expired(view, now):
            continue
        if holder is agent and agent.role is not Role.PROMPT:
            return holder, view
        if holder.role is Role.CONVERSATION:  # What its process has written since may be another's work.
            return found if found and found[1].number >= view.number else (holder, view)
        if found is None or (view.in_person and view.base and view.number > found[1].number):
            found = holder, view
    return found


def has_expired(view: View, now: float) -> bool:
    if view.digest == ABSENT and view.base and view.base[0] == ABSENT:
        # It made the file and removed it again, and there is no end to the names of temporary files.
        return now - view.at > tuning.TEMPORARY_SECONDS
    return not view.in_person and not view.buffer and now - view.at > tuning.PASSED_UP_SECONDS


def is_siblings_view(agent: Agent, file: File, holder: Agent, view: View) -> bool:
    """Is this fresh view the work of a parallel worker, which `agent` cannot have known (rule 5)?"""
    version = file.version
    if holder is agent or view.number != version.number or version.moment.precedes(agent.command_start(holder)):
        return False
    views = (file.views.get(ancestor) for ancestor in agent.lineage())
    return not any(other and other.in_person and other.digest == version.digest for other in views)


def lacks_only_own_appends(agent: Agent, file: File, holder: Agent, view: View) -> bool:
    """Parallel workers that append do not see each other's lines, but once they have ended all are `holder`'s."""
    version, growth = file.version, file.version.growth
    if growth is None or not (growth.base_digest in (None, view.digest) or view.number > growth.base_number):
        return False
    if holder is not agent and not version.moment.precedes(agent.command_start(holder)):
        return False
    return all(number < view.number or (by and by.heir() is holder) for by, number in growth.last_by.items())


def was_ever_shown(agent: Agent, file: File) -> bool:
    """Could `agent` know any of the file's content? It has not read a file just because git or a formatter wrote it."""
    held = (file.views.get(holder) for holder in agent.lineage())
    return any(view and view.shown for view in held) or may_have_forgotten(agent, file)


def is_dispensable(file: File) -> bool:
    """Was none of its views' holders ever shown it? Then the rule on current work guards it nearly as well."""
    return not any(view.shown or view.in_person or view.older for view in file.views.values())


def may_have_forgotten(agent: Agent, file: File) -> bool:
    """Could a view that was dropped for want of room be of an older version than the present one?"""
    for holder in agent.lineage():
        if holder in file.views:
            break
        if holder.forgot_since and holder.forgot_since <= file.version.time:
            return True
    return False


def last_refusal(agent: Agent, file: File) -> Refusal | None:
    for holder in agent.lineage():
        if refusal := holder.refusals.get(file):
            return refusal
    return None


def possible_bases(file: File, holder: Agent, view: View, now: float) -> tuple[bytes, ...]:
    """The earlier versions that a save may have been made from; none if it has the change itself."""
    if has_the_change(view, now):
        return ()
    older = view.older
    if not view.buffer and holder.parent:
        for ancestor in holder.parent.lineage():
            if farther := file.views.get(ancestor):
                if farther.digest != view.digest and not _builds_on(view, farther):
                    older = _all_seen(farther, now) + older
                elif not has_the_change(farther, now):
                    older = farther.older + older
                elif holder.role is not Role.CONVERSATION:
                    return ()
                break
    return trimmed(tuple(digest for digest in older if digest != view.digest))


def all_seen(file: File, holder: Agent, view: View, now: float) -> tuple[bytes, ...]:
    return tuple(digest for digest in (*possible_bases(file, holder, view, now), view.digest) if digest != ABSENT)


def last_look(agent: Agent, file: File, now: float) -> bytes | None:
    """The latest content of which `agent` has had more than a glance. A model has not seen what its process has."""
    looks = []
    for holder in agent.lineage():
        view = file.views.get(holder)
        if view and not has_expired(view, now) and (look := _own_look(view, now) or view.look):
            looks.append((view.number, look))
        if holder.role is Role.CONVERSATION:
            break
    present = file.version.digest
    return present if any(look == present for _, look in looks) else max(looks)[1] if looks else None


def _note_own_read(agent: Agent, view: View, now: float) -> None:
    """A known agent's may be an edit tool's, which saves at once and shows its model nothing."""
    if agent.product:
        view.look_due = min(view.look_due, now + tuning.TOOL_READ_SECONDS)
    else:
        view.own_look = view.digest


def _own_look(view: View, now: float) -> bytes | None:
    return view.digest if now >= view.look_due else view.own_look


def has_the_change(view: View, now: float) -> bool:
    return now - view.looked >= tuning.REAL_LOOK_SECONDS


def _is_polling(agent: Agent, file: File, view: View, now: float) -> bool:
    """Does this read go on from a save, or from a second of reads with no pause, as for a live diff?"""
    refusal = agent.refusals.get(file)
    if not view.buffer or now - view.at >= tuning.POLL_SECONDS or (refusal and refusal.time >= view.at):
        return False
    return view.looked == NEVER or (now - view.looked >= tuning.POLL_SECONDS and not has_the_change(view, view.at))


def answers_refusal(agent: Agent, file: File, version: Version) -> bool:
    """Is this a read of the version that stood in the way, or the first read since?"""
    refusal = last_refusal(agent, file)
    if refusal is None or refusal.reason in HELD:
        return False
    held = (file.views.get(holder) for holder in agent.lineage())
    return refusal.version.digest == version.digest or all(view.at <= refusal.time for view in held if view)


def ended_runs(file: File, now: float) -> list[EndedRun]:
    """Those that may still be resumed (rule 7)."""
    return [run for run in file.ended_runs if now - run.at < tuning.PASSED_UP_SECONDS]


def _note_ended_run(product: str, file: File, view: View) -> None:
    seen = _all_seen(view, view.at)
    others = (run for run in file.ended_runs if run.product != product or run.digest not in seen)
    file.ended_runs = (*others, *(EndedRun(product, digest, view.at) for digest in seen))[-tuning.OLDER_VERSIONS :]


def _only_rewrites(agent: Agent, view: View) -> bool:
    """A command that reads a file and saves it, such as a formatter, shows its caller nothing, even after a refusal."""
    return agent.role is Role.PROGRAM and not agent.is_top and view.reacquired_at == LONG_AGO


def _builds_on(view: View, earlier: View) -> bool:
    """Did `view` come of writes on top of the very version of `earlier`?"""
    return view.base is not None and (view.base[0] == earlier.digest or view.base[1] < earlier.number <= view.number)


def _joined_base(view: View, earlier: View) -> tuple[bytes, int] | None:
    """The start of a run of writes that `view` continues. Its numbers leave out what others wrote and reverted."""
    if earlier.base is None:
        return view.base
    resumed = view.base[1] if view.base else view.number
    return earlier.base if resumed <= earlier.number else (earlier.base[0], resumed)


def _all_seen(view: View, now: float) -> tuple[bytes, ...]:
    own = (view.digest,) if view.digest != ABSENT else ()
    return own if has_the_change(view, now) else trimmed(view.older + own)


def trimmed(digests: tuple[bytes, ...]) -> tuple[bytes, ...]:
    """Keeps the first, which it knew best, and the latest."""
    digests = tuple(dict.fromkeys(digests))
    return digests if len(digests) <= tuning.OLDER_VERSIONS else digests[:1] + digests[1 - tuning.OLDER_VERSIONS :]


def _follow(view: View, earlier: View) -> None:
    """Lets `view` take the place of a view of another version, and remember what the holder may still save from."""
    view.buffer = view.buffer or earlier.buffer
    if _builds_on(view, earlier):
        view.base = _joined_base(view, earlier)
        view.by_git = view.by_git or (earlier.by_git and earlier.digest not in (earlier.look, earlier.own_look))
        if not view.by_git:  # Its own writes on top of what it has looked at leave nothing unread.
            view.look = view.digest if earlier.look == earlier.digest else view.look
            view.own_look = view.digest if earlier.own_look == earlier.digest else view.own_look
        if has_the_change(earlier, view.at):
            view.looked, view.older = LONG_AGO, ()
        else:
            view.older = trimmed(earlier.older + view.older)
            if view.older and view.base and not view.reacquired:
                view.looked = NEVER  # An edit tool has changed a part, and the rest is as unseen as it was.
    elif not view.reacquired:
        view.older = trimmed(_all_seen(earlier, view.at) + view.older)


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
        elif agent.shows or (file.was_refused and answers_refusal(agent, file, version)):
            if agent.product:
                _note_own_read(agent, view, now)
            else:
                view.look = version.digest
        else:
            _note_own_read(agent, view, now)
            if agent.product and not (earlier and earlier.in_person):
                seen = (run.digest for run in ended_runs(file, now) if run.product == agent.product)
                view.older = tuple(digest for digest in seen if digest != version.digest)
            if agent.product and (view.older or (earlier and (earlier.older or earlier.digest != version.digest))):
                view.looked = NEVER  # Its tool may have shown some lines only, or none.
        view.is_read = True
        self._merge(agent, file, view)

    def wrote(self, agent: Agent, file: File, replaced: Version, now: float, is_look: bool = False) -> None:
        """`agent` has made the file's present version, out of `replaced`."""
        version = file.version
        base = (replaced.digest, replaced.number) if replaced.number else _FROM_NOTHING
        buffer = agent.role is Role.PROGRAM and version.digest != ABSENT
        view = View(version.digest, version.number, now, LONG_AGO if buffer else NEVER, buffer=buffer, base=base)
        view.shown = version.digest != ABSENT and agent.role is not Role.GIT and not version.is_output
        view.look, view.by_git = version.digest if is_look else None, agent.role in GITS
        if (earlier := file.views.get(agent)) is None:
            if not view.by_git and version.cause in _WHOLE and judged_by(agent, file, now) is None:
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
        self.put(agent, file, view)

    def merged(self, agent: Agent, file: File, draft: bytes, now: float) -> None:
        """`agent`'s draft has landed merged. It holds the draft and not the result, so its view is of the draft."""
        if draft == file.version.digest:
            return self.wrote(agent, file, file.version, now)
        found = judged_by(agent, file, now)
        base = (found[1].digest, found[1].number) if found else (ABSENT, 0)
        buffer, number = agent.role is Role.PROGRAM, min(base[1], file.version.number - 1)
        (agent.heir() or agent).refusals.pop(file, None)
        view = View(draft, number, now, LONG_AGO if buffer else NEVER, buffer=buffer, base=base)
        view.known, view.look = Known(draft, number, now), draft
        self._merge(agent, file, view)

    def reacquire(self, agent: Agent, file: File, now: float) -> None:
        version = file.version
        self.on_read(agent, file, version, now)
        known = Known(version.digest, version.number, now)
        attention.confirm(agent, file)
        view = View(version.digest, version.number, now, LONG_AGO, reacquired=True, known=known, reacquired_at=now)
        view.look = version.digest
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
            view.looked, view.older = NEVER, trimmed(older + view.older)
            self.put(agent, file, view)

    def refused(self, agent: Agent, file: File, refusal: Refusal) -> None:
        """Notes the refusal, and that whatever was read just before it was no real look."""
        self._note_refusal(agent, file, refusal)
        for holder in agent.lineage():
            if (view := file.views.get(holder)) and not has_the_change(view, refusal.time):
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
        views, agent.views, agent.refusals = agent.views, {}, {}
        scan = agent.is_scan()
        if heir and scan and views and agent.role is not Role.GIT:
            times = [view.at for view in views.values()]
            heir.note_wide_read(min(times), max(times))
        if heir and agent.wide_reads and not agent.is_top:
            heir.note_wide_read(*agent.wide_reads)
        in_bulk = scan or (agent.role is Role.PROGRAM and len(views) > tuning.BULK_FILES)
        searched = attention.is_search_program(agent)
        for file, view in views.items():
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
            if own.buffer and not view.reacquired and not _builds_on(view, own):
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
        earlier = file.views.get(agent)
        view.shown = view.shown or (earlier is not None and earlier.shown)
        view.known = view.known or (earlier.known if earlier else None)
        if earlier and earlier.reacquired_at > view.reacquired_at:
            view.reacquired_at = earlier.reacquired_at
        if earlier:
            earlier.own_look = _own_look(earlier, view.at)
        if earlier and earlier.digest == view.digest:
            view.look_due = min(view.look_due, earlier.look_due)
            view.base = _joined_base(view, earlier) if view.number >= earlier.number else earlier.base
            view.number, view.at = max(view.number, earlier.number), max(view.at, earlier.at)
            view.looked = min(view.looked, earlier.looked)
            view.in_person = view.in_person or earlier.in_person
            view.buffer = view.buffer or earlier.buffer
            view.older = earlier.older or view.older
            if not view.in_person or not view.is_read:
                view.second_buffer = view.second_buffer or earlier.second_buffer
            view.is_read_twice = view.is_read and earlier.is_read and earlier.is_read_twice
        elif earlier:
            _follow(view, earlier)
        if earlier and view.digest not in (view.look, view.own_look):
            view.look, view.own_look = earlier.look or view.look, earlier.own_look or view.own_look
        elif earlier and view.look is None:
            view.look = earlier.look
        self.put(agent, file, view)
        if agent.ended:
            self.pass_up(agent)  # A handle has outlived its opener.
        elif agent.role is Role.CONVERSATION and agent.parent:
            self.offer(agent.parent, file, view)
        elif agent.role is Role.PROMPT and agent.parent:
            # A program sees what its long-lived shell sees, as it does with a command that has ended.
            for ancestor in agent.parent.lineage():
                if farther := file.views.get(ancestor):
                    if farther.buffer or ancestor.role is Role.CONVERSATION:
                        self.offer(ancestor, file, view)
                    break
