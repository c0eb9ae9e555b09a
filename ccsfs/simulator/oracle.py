"""What each answer must be, from what the actors were shown. It knows no digest or view, and asks no rule.

Where the guarantees leave the answer open, as they do for what was read in the last second before a crash, both pass.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Final, NamedTuple

CURRENT_WORK_SECONDS: Final = 1800.0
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
    may_refuse: bool = False
    reasons: frozenset[str] | None = None  # Those that it may be refused for. None: any.

    def __or__(self, other: "Expectation") -> "Expectation":
        """Of two objections, the one on the left has to be given."""
        first = self if self.must_refuse else other
        return Expectation(first.must_refuse, self.may_refuse or other.may_refuse, first.reasons)

    def check(self, refusal: object) -> None:
        if refusal:
            require(self.must_refuse or self.may_refuse, "NoFalseRefusal", f"honest work was refused as {refusal}")
            is_first = self.reasons is None or refusal in self.reasons
            require(is_first, "FirstObjection", f"it was refused as {refusal}, though a claim or a grant comes first")
        elif self.must_refuse:
            raise Broken(self.must_refuse, "this had to be refused")


PASSES: Final = Expectation()
OPEN: Final = Expectation(may_refuse=True)
BUSY: Final = Expectation("SingleWriter", reasons=BY_CLAIM | {"busy"})


@dataclass(slots=True)
class Knowledge:
    """One actor's, of one file."""

    seen: str = UNREAD
    maybe: set[str] = field(default_factory=set)  # What a crash may have left the daemon with instead.
    unsaved: set[str] = field(default_factory=set)  # What a crash now would add to that.
    was_refused: bool = False
    shown: str = UNREAD  # What it has seen, or has had the diff up to.
    told: str | None = None
    is_told_unsaved: bool = False
    is_told_unsure: bool = False

    def see(self, text: str) -> None:
        self.unsaved |= {self.seen, *self.maybe}
        self.seen, self.maybe, self.was_refused = text, set(), False
        self.is_told_unsure = text == MISSING or (self.told is not None and self.shown == text)
        self.shown, self.told, self.is_told_unsaved = text, None, True


class Work(NamedTuple):
    author: str
    time: float


class Oracle:
    def __init__(self, disk: Mapping[str, str], paths: Iterable[str]) -> None:
        self.texts = {path: disk.get(path, MISSING) for path in paths}
        self.knowledge: dict[str, dict[str, Knowledge]] = {}
        self.work: dict[str, Work] = {}

    def meet(self, actor: str) -> None:
        """In the place of any earlier actor of that name, whose work is nobody's from now on."""
        self.knowledge[actor] = {path: Knowledge() for path in self.texts}
        self.work = {path: work for path, work in self.work.items() if work.author != actor}

    def read(self, actor: str, path: str) -> None:
        self.knowledge[actor][path].see(self.texts[path])

    def foreign(self, path: str, text: str) -> None:
        before, self.texts[path] = self.texts[path], text
        if before != text:
            self.work.pop(path, None)

    def wrote(self, actor: str, path: str, text: str, now: float, is_append: bool = False) -> None:
        known, before = self.knowledge[actor][path], self.texts[path]
        self.texts[path] = text
        for other, by_path in self.knowledge.items():
            if other != actor:
                by_path[path].unsaved.clear()  # Views are saved with the commit that makes them stale.
        if not is_append or before in (MISSING, known.seen):
            rest = known.maybe - {before} if is_append and before != MISSING else set()
            known.see(text)
            known.maybe, known.is_told_unsure = rest, known.is_told_unsure or bool(rest)
        else:
            known.is_told_unsure = True
            if before in known.maybe:
                known.maybe.add(text)
        self.work[path] = Work(actor, now)

    def saved(self) -> None:
        for by_path in self.knowledge.values():
            for known in by_path.values():
                known.is_told_unsaved = False
                if known.unsaved:
                    known.unsaved = set()

    def crashed(self) -> None:
        for by_path in self.knowledge.values():
            for known in by_path.values():
                known.maybe |= known.unsaved
                known.is_told_unsure |= known.is_told_unsaved
        self.saved()

    def of_replacing(self, actor: str, path: str, now: float) -> Expectation:
        known, text = self.knowledge[actor][path], self.texts[path]
        if text == MISSING:
            return PASSES if {known.seen, *known.maybe} <= {UNREAD, MISSING} else OPEN
        answers = {self._of_replacing(actor, path, seen, now) for seen in (known.seen, *known.maybe)}
        return answers.pop() if len(answers) == 1 else OPEN

    def _of_replacing(self, actor: str, path: str, seen: str, now: float) -> Expectation:
        if seen == self.texts[path]:
            return PASSES
        work = self.work.get(path)
        is_blind = seen in (UNREAD, MISSING)
        if is_blind and not (work and work.author != actor and now - work.time < CURRENT_WORK_SECONDS):
            return OPEN
        return Expectation("NoLostUpdate")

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
