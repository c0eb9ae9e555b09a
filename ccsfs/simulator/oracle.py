"""What each answer must be, from what the actors were shown. It knows no digest or view, and asks no rule.

Every line that anybody writes is new, so the lines of a save tell whose changes it keeps.
Where the guarantees leave the answer open, as they do for what was read in the last second before a crash, both pass.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Final, NamedTuple

RETRY_SECONDS: Final = 1.0
OLD_BUFFER: Final = "old buffer"
BY_CLAIM: Final = frozenset({"claimed", "gated", "fenced"})
UNREAD: Final = "(unread)"
MISSING: Final = "(missing)"


class Broken(Exception):
    def __init__(self, invariant: str, detail: str) -> None:
        super().__init__(f"{invariant}: {detail}")
        self.invariant = invariant
        self.detail = detail


def require(holds: object, invariant: str, detail: str) -> None:
    if not holds:
        raise Broken(invariant, detail)


class Expectation(NamedTuple):
    must_refuse: str | None = None  # The invariant that would break otherwise.
    may_refuse: frozenset[str] | None = frozenset()  # The reasons that are no fault otherwise. None: any.
    reasons: frozenset[str] | None = None  # Those that it may be refused for. None: any.

    def __or__(self, other: "Expectation") -> "Expectation":
        """Of two objections, the one on the left has to be given."""
        first = self if self.must_refuse else other
        may_refuse = None if self.may_refuse is None or other.may_refuse is None else self.may_refuse | other.may_refuse
        return Expectation(first.must_refuse, may_refuse, first.reasons)

    def check(self, refusal: object) -> None:
        if refusal:
            may_refuse = self.may_refuse is None or refusal in self.may_refuse
            require(self.must_refuse or may_refuse, "NoFalseRefusal", f"honest work was refused as {refusal}")
            is_first = self.reasons is None or refusal in self.reasons
            require(is_first, "FirstObjection", f"it was refused as {refusal}, though a claim or a grant comes first")
        elif self.must_refuse:
            raise Broken(self.must_refuse, "this had to be refused")


PASSES: Final = Expectation()
OPEN: Final = Expectation(may_refuse=None)
PASSES_UNLESS_OLD: Final = Expectation(may_refuse=frozenset({OLD_BUFFER}))
LOSES: Final = Expectation("NoLostUpdate")
BUSY: Final = Expectation("SingleWriter", reasons=BY_CLAIM | {"busy"})


class Reading(StrEnum):
    GLANCE = "glances at"  # A command opens the file, and shows none of it.
    LOOK = "reads"
    REACQUIRE = "reacquires"


def lines_of(text: str) -> list[str]:
    return [] if text in (UNREAD, MISSING) else text.splitlines(keepends=True)


@dataclass(slots=True)
class Knowledge:
    """One actor's, of one file."""

    seen: str = UNREAD  # What it has last opened or written.
    removed_unread: bool = False  # After a glance. To create the file next may be judged as a save over those lines.
    maybe: set[str] = field(default_factory=set)  # What a crash may have left the daemon with instead.
    unsaved: set[str] = field(default_factory=set)  # What a crash now would add to that.
    look: str | None = None  # What it was last shown whole, with its own writes on top. None if that is in doubt.
    has_the_change: bool = False  # It has reacquired the file, and nobody else has changed it since.
    known_lines: set[str] = field(default_factory=set)  # All that it may ever have been shown.
    context: list[str] = field(default_factory=list)  # The last two texts that it was shown. It may save from them.
    holds_buffer: bool = False  # It is a program, and has read the file itself.
    was_refused: bool = False  # Since it last opened the file.
    refusal: "Refusal | None" = None  # Since it last wrote it.
    shown: str = UNREAD  # What it has seen, or has had the diff up to.
    told: str | None = None
    is_told_unsaved: bool = False
    is_told_unsure: bool = False

    def see(self, text: str) -> None:
        self.unsaved |= {self.seen, *self.maybe}
        self.seen, self.maybe, self.was_refused = text, set(), False
        self.is_told_unsure = text == MISSING or (self.told is not None and self.shown == text)
        self.shown, self.told, self.is_told_unsaved = text, None, True

    def show(self, text: str) -> None:
        if text not in (MISSING, *self.context[-1:]):
            self.context = [*self.context[-1:], text]


class Refusal(NamedTuple):
    text: str
    time: float
    is_in_doubt: bool  # The daemon may not take the next read as its answer, as after a restart.


class Author(NamedTuple):
    """Equal only to itself: an actor that is killed leaves its work to nobody."""

    name: str
    number: int


FOREIGN: Final = Author("foreign", 0)


class Oracle:
    def __init__(self, disk: Mapping[str, str], paths: Iterable[str]) -> None:
        self.texts = {path: disk.get(path, MISSING) for path in paths}
        self.knowledge: dict[str, dict[str, Knowledge]] = {}
        self._authors: dict[str, Author] = {}
        self._running: set[Author] = set()
        self._changed_by: dict[str, dict[str, set[Author]]] = {path: {} for path in self.texts}  # By path and line.
        self._workers: dict[str, set[Author]] = {path: set() for path in self.texts}  # Since the last git commit.
        self._last_change: dict[str, tuple[str, Author]] = {}  # With the text that it replaced.
        self._journaled: set[str] = set()
        self._committed = {line for text in self.texts.values() for line in lines_of(text)}

    def meet(self, actor: str, keeps_running: bool) -> None:
        """In the place of any earlier actor of that name, whose work stays guarded."""
        earlier = self._authors.get(actor, Author(actor, 0))
        self._authors[actor] = author = Author(actor, earlier.number + 1)
        self._running = self._running - {earlier} | ({author} if keeps_running else set())
        self.knowledge[actor] = {path: Knowledge() for path in self.texts}

    def read(self, actor: str, path: str, reading: Reading, is_program: bool) -> None:
        known, text = self.knowledge[actor][path], self.texts[path]
        refusal = known.refusal
        answers_refusal = refusal is not None and (known.was_refused or refusal.text == text)
        if reading is Reading.GLANCE and is_program and {known.seen, *known.maybe} - {UNREAD, text}:
            if refusal or not known.holds_buffer:  # Or else the command cannot have refreshed the program's buffer.
                known.unsaved.add(text)
                known.maybe.add(text)
                known.known_lines.update(lines_of(text) if refusal else ())
                known.look, known.is_told_unsure, known.holds_buffer = None, True, False
            return
        is_look = reading is not Reading.GLANCE or answers_refusal
        known.has_the_change = reading is Reading.REACQUIRE or (known.has_the_change and known.seen == text)
        known.holds_buffer |= is_program and reading is Reading.LOOK
        known.see(text)
        if is_look:
            known.look = None if reading is Reading.GLANCE and refusal and refusal.is_in_doubt else text
            known.known_lines.update(lines_of(text))
            known.show(text)

    def read_widely(self, actor: str) -> None:
        """That may put any file in a model's context, and is a look at none."""
        for path, known in self.knowledge[actor].items():
            if known.seen == UNREAD:
                known.show(self.texts[path])

    def refused(self, actor: str, path: str, now: float, is_about_view: bool) -> None:
        """Only after a refusal about its view is a read sure to be a look."""
        known = self.knowledge[actor][path]
        known.was_refused |= is_about_view
        known.refusal = Refusal(self.texts[path], now, is_in_doubt=not is_about_view)

    def foreign(self, path: str, text: str) -> None:
        if self.texts[path] != text:
            self._change(FOREIGN, path, text)
            if path not in self._journaled:  # The daemon may take it for what was there before the mount.
                self._committed.update(lines_of(text))

    def git_commit(self) -> None:
        for path, text in self.texts.items():
            self._committed.update(lines_of(text))
            self._workers[path] = set()

    def wrote(self, actor: str, path: str, text: str, is_append: bool = False) -> None:
        known, before = self.knowledge[actor][path], self.texts[path]
        unread = (line for line in lines_of(before) if line not in known.known_lines)
        is_glanced_removal = text == MISSING and known.seen == before != known.look
        known.removed_unread = is_glanced_removal and any(self._is_anothers(actor, path, line) for line in unread)
        self._change(self._authors[actor], path, text)
        for other, by_path in self.knowledge.items():
            if other != actor:
                by_path[path].unsaved.clear()  # Views are saved with the commit that makes them stale.
        if not is_append or before in (MISSING, known.seen):
            if {known.seen, *known.maybe} != {before}:  # It was let in without a view, or by a transaction.
                known.known_lines.update(lines_of(text))
                known.look, known.has_the_change, known.context = None, False, []
            elif known.look == before:
                known.look = None if text == MISSING else text
                known.show(text)
            rest = known.maybe - {before} if is_append and before != MISSING else set()
            known.see(text)
            known.maybe, known.is_told_unsure = rest, known.is_told_unsure or bool(rest)
            known.refusal = known.refusal._replace(is_in_doubt=True) if rest and known.refusal else None
        else:
            known.is_told_unsure = True
            if before in known.maybe:
                known.maybe.add(text)

    def _change(self, author: Author, path: str, text: str) -> None:
        before, self.texts[path] = self.texts[path], text
        for line in set(lines_of(before)) ^ set(lines_of(text)):
            self._changed_by[path].setdefault(line, set()).add(author)
        self._workers[path].add(author)
        if text == MISSING:
            self._journaled.discard(path)
        elif author != FOREIGN:
            self._journaled.add(path)
        self._last_change[path] = before, author

    def saved(self) -> None:
        for by_path in self.knowledge.values():
            for known in by_path.values():
                known.is_told_unsaved = False
                if known.unsaved:
                    known.unsaved = set()

    def restarted(self, crash: bool) -> None:
        for by_path in self.knowledge.values():
            for known in by_path.values():
                known.refusal = known.refusal and known.refusal._replace(is_in_doubt=True)
                known.context = []
                if crash:
                    known.maybe |= known.unsaved
                    known.is_told_unsure |= known.is_told_unsaved
                    if known.unsaved:
                        known.look, known.has_the_change, known.holds_buffer = None, False, False
        self.saved()

    def of_replacing(self, actor: str, path: str, save: str | None, now: float) -> Expectation:
        """`save` is None at `open`, and `MISSING` for a removal."""
        known = self.knowledge[actor][path]
        if self.texts[path] == MISSING:
            is_free = {known.seen, *known.maybe} <= {UNREAD, MISSING} and not known.removed_unread
            return PASSES_UNLESS_OLD if is_free else OPEN
        answers = {self._of_replacing(actor, path, seen, save, now) for seen in (known.seen, *known.maybe)}
        return answers.pop() if len(answers) == 1 else OPEN

    def _of_replacing(self, actor: str, path: str, seen: str, save: str | None, now: float) -> Expectation:
        known = self.knowledge[actor][path]
        if seen not in (self.texts[path], UNREAD, MISSING):
            return LOSES
        if save and self._is_old_buffer(actor, path, save, now):
            return LOSES
        if seen != self.texts[path]:
            return self._of_replacing_unread(actor, path, save, has_removed_it=seen == MISSING)
        answer = PASSES if save is None else self._of_bytes(actor, path, save)
        return answer | PASSES_UNLESS_OLD if known.was_refused else answer

    def _of_replacing_unread(self, actor: str, path: str, save: str | None, has_removed_it: bool) -> Expectation:
        """Work is guarded until git has it. Only that of an agent that has ended may be removed unread."""
        work = [line for line in lines_of(self.texts[path]) if line not in self._committed]
        owners = [self._changed_by[path][line] for line in work if self._is_anothers(actor, path, line)]
        others = self._workers[path] - {self._authors[actor]}
        if save == MISSING:
            owners, others = [one for one in owners if one <= self._running], others & {FOREIGN, *self._running}
        return LOSES if owners else OPEN if others or has_removed_it else PASSES_UNLESS_OLD

    def _of_bytes(self, actor: str, path: str, save: str) -> Expectation:
        """With a fresh view."""
        known, text = self.knowledge[actor][path], self.texts[path]
        present, saved = set(lines_of(text)), set(lines_of(save))
        dropped, put_back = present - saved, (saved - present) & self._changed_by[path].keys()
        if not (dropped or put_back):
            return PASSES
        if known.has_the_change:  # A program that has read twice may hold two buffers.
            return PASSES_UNLESS_OLD if known.holds_buffer else PASSES
        if known.look == text or (known.look and dropped <= set(lines_of(known.look)) and not put_back and saved):
            return PASSES_UNLESS_OLD
        unread = {line for line in dropped - known.known_lines if self._is_anothers(actor, path, line)}
        if save == MISSING:  # An ended agent's file may be removed unread.
            unread = {line for line in unread if self._changed_by[path][line] <= self._running}
        return LOSES if (unread if known.look else unread - self._committed) else OPEN

    def _is_old_buffer(self, actor: str, path: str, save: str, now: float) -> bool:
        """Beyond doubt: another has just added lines to a text that the actor had, and the save adds to that text."""
        known, (before, author) = self.knowledge[actor][path], self._last_change.get(path, (MISSING, FOREIGN))
        if author in (FOREIGN, self._authors[actor]) or before not in known.context or known.maybe:
            return False
        is_retrying = known.refusal is not None and now - known.refusal.time < RETRY_SECONDS
        if known.has_the_change or known.holds_buffer or is_retrying:
            return False
        base, present, saved = (set(lines_of(text)) for text in (before, self.texts[path], save))
        return base == present & saved and base < present and base < saved

    def _is_anothers(self, actor: str, path: str, line: str) -> bool:
        authors = self._changed_by[path].get(line)
        return bool(authors and self._authors[actor] not in authors)

    def of_appending(self, actor: str, path: str) -> Expectation:
        known = self.knowledge[actor][path]
        return OPEN if known.was_refused or known.maybe else PASSES

    def of_gating(self, actor: str, path: str) -> Expectation:
        known = self.knowledge[actor][path]
        answers = {seen == self.texts[path] for seen in (known.seen, *known.maybe)}
        return OPEN if len(answers) > 1 else PASSES if True in answers else Expectation("NoStaleGate")

    def told(self, actor: str, path: str, has_notice: bool, has_diff: bool) -> None:
        """The actor has taken its inbox, with or without the notice of a change to this file."""
        known, text = self.knowledge[actor][path], self.texts[path]
        if known.shown == UNREAD:
            return
        if not known.is_told_unsure:
            is_news = text not in (known.shown, known.told)
            require(has_notice or not is_news, "NoMissedNotice", f"{path} has changed, and the inbox does not say so")
            require(is_news or not has_notice, "NoFalseNotice", f"the notice of {path} tells nothing new")
        if has_notice:
            known.shown, known.told = (text, None) if has_diff else (known.shown, text)
            known.is_told_unsaved = True
