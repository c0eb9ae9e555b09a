"""All lines that a text has had, in one order, each with the edit that added it and the edit that removed it.

Any set of edits gives a text, as long as it has those that they need. An edit that only changes layout is in nobody's
way: whoever needs it gets it.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, Self, TypeVar

from msgspec import Struct, field

from coordinator.text.blame import WORD, Difference, layout_free
from coordinator.text.lines import indent_of, lines_of
from coordinator.text.pieces import pieces
from coordinator.text.spans import spans

Owner = TypeVar("Owner")


class _Edit(Struct, Generic[Owner], eq=False):
    owner: Owner
    number: int
    is_layout: bool = False
    needs: set["_Edit[Owner]"] = field(default_factory=set)
    growth: Counter[bytes] = field(default_factory=Counter)  # By line. It is negative for those that it removes.


class _Line(Struct, Generic[Owner], eq=False):
    text: bytes
    added_by: _Edit[Owner] | None = None
    removed_by: _Edit[Owner] | None = None


class Weave(Generic[Owner]):
    def __init__(self, base: bytes) -> None:
        self._lines: list[_Line[Owner]] = list(map(_Line, lines_of(base)))
        self._edits: list[_Edit[Owner]] = []
        self._in_base: set[_Edit[Owner]] = set()
        self._text = base

    @classmethod
    def of_blame(cls, base: bytes, present: bytes, differences: Sequence[Difference[Owner]], unknown: Owner) -> Self:
        """Where the versions between the two are not all known. Owners of one line then need each other."""
        weave, new = cls(base), lines_of(present)
        old, weave._lines, done = weave._lines, [], 0
        for piece in pieces(base, differences, unknown):
            *earlier, edit = map(weave._new_edit, piece.owners)
            edit.needs.update(earlier)
            for one in earlier:
                one.needs.add(edit)
            if piece.inside is not None:
                edit.needs.add(weave._new_edit(piece.inside))
            edit.growth.update(new[piece.new.start : piece.new.stop])
            for index in piece.old:
                old[index].removed_by = edit
                edit.growth[old[index].text] -= 1
            weave._lines += old[done : piece.old.stop] + [_Line(new[index], edit) for index in piece.new]
            done = piece.old.stop
        weave._lines += old[done:]
        weave._text = present
        return weave

    def add(self, text: bytes, owner: Owner) -> list[_Edit[Owner]]:
        """Takes the next version, and returns its edits."""
        places = [index for index, line in enumerate(self._lines) if line.removed_by is None]
        live, new = [self._lines[index] for index in places], lines_of(text)
        inserted, made = [], []
        for span in spans(self._text, text):
            made.append(edit := self._new_edit(owner))
            removed, added = live[span.old.start : span.old.stop], new[span.new.start : span.new.stop]
            edit.is_layout, edit.growth = span.is_layout, Counter(added)
            edit.growth.subtract(line.text for line in removed)
            start = places[span.old.start - 1] + 1 if span.old.start else 0
            end = places[span.old.stop] if span.old.stop < len(places) else len(self._lines)
            needs = [line.added_by for line in removed] + list(_around(live, span.old, added))
            removers = _revived(self._lines[start:end], added)
            revived = [index for index in range(start, end) if self._lines[index].removed_by in removers]
            edit.needs = set(filter(None, needs)) | removers
            place = places[span.old.stop - 1] + 1 if removed else revived[-1] + 1 if revived else start
            inserted.append((place, [_Line(one, edit) for one in added]))
            for line in removed:
                line.removed_by = edit
        for place, lines in reversed(inserted):
            self._lines[place:place] = lines
        self._text = text
        return made

    def rebase(self, base: bytes) -> bool:
        """Finds the edits that `base` holds, which are then nobody's. Returns whether they give exactly that."""
        wanted = Counter(lines_of(base))
        wanted.subtract(lines_of(self._with(self._in_base)))
        for edit in self._edits:
            growth = self._growth(edits := self._closure([edit]))
            changed = [line for line, count in growth.items() if count]
            telling = list(filter(WORD.search, changed)) or changed
            if telling and all(wanted[line] / growth[line] >= 1 for line in telling):
                self._in_base |= edits
                wanted.subtract(growth)
        return self._with(self._in_base) == base

    def pick(self, takes: Callable[[Owner], bool]) -> bytes:
        """The base with these owners' edits, what those need, and the layout that their lines were given."""
        edits = self._closure(edit for edit in self._edits if takes(edit.owner) and not edit.is_layout)
        for edit in self._edits:
            if edit.is_layout and edit not in edits:
                closure = self._closure([edit])
                real = {one for one in closure if not one.is_layout}
                if real <= edits and (real or takes(edit.owner)):
                    edits |= closure
        is_all = len(edits) + len(self._in_base) == len(self._edits)
        return self._text if is_all else self._with(edits | self._in_base)

    def owners(self) -> list[Owner]:
        """Of the edits that make a difference."""
        base, everybody = self._with(self._in_base), dict.fromkeys(edit.owner for edit in self._edits)
        return [owner for owner in everybody if self.pick({owner}.__contains__) != base]

    def entangled(self, takes: Callable[[Owner], bool]) -> Iterator[tuple[int, tuple[Owner, ...]]]:
        """The lines of the last version, from 0, at which taken edits need those of other owners; and those owners."""
        others = {}
        for edit in self._edits:
            if takes(edit.owner) and not edit.is_layout:
                others[edit] = tuple(owner for owner in self._real_owners(edit) if not takes(owner))
        number = 0
        for line in self._lines if any(others.values()) else ():
            remover = line.removed_by if line.removed_by and not _adds(line.removed_by) else None
            for edit in filter(None, (line.added_by, remover)):
                if others.get(edit):
                    yield number, others[edit]
            number += line.removed_by is None

    def blame(self) -> list[tuple[Owner, ...]]:
        """For each line of the last version: its owners, the latest last. A line of the base has none."""
        adders = [line.added_by for line in self._lines if line.removed_by is None]
        edits = set(filter(None, adders)) - self._in_base
        changing = {edit for edit in edits if any(self._growth(self._closure([edit])).values())}
        owners = {edit: self._real_owners(edit) or (edit.owner,) for edit in changing}
        return [owners.get(edit, ()) if edit else () for edit in adders]

    def _real_owners(self, edit: _Edit[Owner]) -> tuple[Owner, ...]:
        edits = sorted(self._closure([edit]), key=lambda one: (one is not edit, -one.number))
        return tuple(dict.fromkeys(one.owner for one in edits if not one.is_layout))[::-1]

    def _new_edit(self, owner: Owner) -> _Edit[Owner]:
        self._edits.append(_Edit(owner, len(self._edits)))
        return self._edits[-1]

    def cancel(self, made: list[_Edit[Owner]]) -> None:
        """What one version's edits take back counts as never done: together they are at most a change of layout."""
        group_of: dict[_Edit[Owner] | None, frozenset[_Edit[Owner]]] = {}
        for edit in made:
            edits = self._closure([edit])
            if not edit.is_layout and any(not one.is_layout for one in edits - {edit}):
                group = frozenset(edits).union(*{group_of[one] for one in edits if one in group_of})
                group_of.update(dict.fromkeys(group, group))
        texts = {group: (list[bytes](), list[bytes]()) for group in group_of.values()}  # Before and after it.
        for line in self._lines if texts else ():
            groups = group_of.get(line.removed_by), group_of.get(line.added_by)
            for side, found in enumerate(groups if groups[0] is not groups[1] else ()):
                if found:
                    texts[found][side].append(line.text)
        for group, (before, after) in texts.items():
            if _key(before) == _key(after):
                owner, needs = min(group, key=lambda edit: (not edit.is_layout, edit.number)).owner, set(group)
                for edit in group:
                    edit.is_layout, edit.needs, edit.owner = True, needs, owner

    @staticmethod
    def _growth(edits: Iterable[_Edit[Owner]]) -> Counter[bytes]:
        growth = Counter[bytes]()
        for edit in edits:
            growth.update(edit.growth)
        return growth

    def _closure(self, edits: Iterable[_Edit[Owner]]) -> set[_Edit[Owner]]:
        """With all that they need, and without those of the base."""
        found, waiting = set(), list(edits)
        while waiting:
            if (edit := waiting.pop()) not in found and edit not in self._in_base:
                found.add(edit)
                waiting += edit.needs
        return found

    def _with(self, edits: set[_Edit[Owner]]) -> bytes:
        there = (line for line in self._lines if line.added_by is None or line.added_by in edits)
        texts = [line.text for line in there if line.removed_by not in edits]
        return b"".join([*(text if text.endswith(b"\n") else text + b"\n" for text in texts[:-1]), *texts[-1:]])


def since(head: bytes, versions: Sequence[tuple[bytes, Owner]]) -> Weave[Owner] | None:
    """The changes from `head` to the last version. None if `head` does not follow from the edits among them."""
    first = versions[0][0]
    lacking = set() if first == head else set(filter(WORD.search, set(lines_of(head)) - set(lines_of(first))))
    is_earlier = not lacking or all(lacking.isdisjoint(lines_of(text)) for text, _ in versions[1:])
    for base, steps in [(first, versions[1:]), (head, versions)][: 1 + is_earlier]:
        weave = Weave[Owner](base)
        made = [weave.add(text, owner) for text, owner in steps]
        if base == head or weave.rebase(head):
            for edits in made:
                weave.cancel(edits)
            return weave
    return None


def without(base: bytes, versions: Sequence[tuple[bytes, bool]]) -> bytes | None:
    """The last version, less the changes of those that are marked. None if others' changes build on those."""
    weave = Weave[bool](base)
    for text, is_marked in versions:
        edits = weave.add(text, is_marked)
        if not is_marked:
            weave.cancel(edits)
    return None if any(weave.entangled({False}.__contains__)) else weave.pick({False}.__contains__)


def _key(lines: Iterable[bytes]) -> bytes:
    return layout_free(b"".join(lines)).replace(b"\n", b"")


def _revived(there: list[_Line[Owner]], added: list[bytes]) -> set[_Edit[Owner]]:
    """The edits that have removed from this place what comes back now, in whatever layout."""
    gone: dict[_Edit[Owner], list[bytes]] = {}
    for line in there:
        if line.removed_by and not line.removed_by.is_layout:
            gone.setdefault(line.removed_by, []).append(line.text)
    keys = [_key([line]) for line in added] if gone else []
    stream, ends = b"".join(keys), set(itertools.accumulate(map(len, keys), initial=0))

    def is_back(key: bytes) -> bool:
        return bool(WORD.search(key)) and (start := stream.find(key)) in ends and start + len(key) in ends

    found = {edit for edit, lines in gone.items() if is_back(_key(lines))}
    for line in there:  # And those that have since removed what came in its place.
        if line.added_by in found and line.removed_by:
            found.add(line.removed_by)
    return found


def _adds(edit: _Edit[Owner]) -> bool:
    return any(count > 0 for count in edit.growth.values())


def _around(live: list[_Line[Owner]], old: range, added: list[bytes]) -> Iterator[_Edit[Owner] | None]:
    """The edits that new lines lie within: one that replaced the lines on both sides, or began their indented block."""
    first = next((line for line in added if line.strip()), None)
    if old or first is None or old.start == 0:
        return
    above = live[old.start - 1].added_by
    if above and old.start < len(live) and live[old.start].added_by is above and _removes(above):
        yield above
    depth = indent_of(first)
    earlier = (live[index] for index in reversed(range(old.start if depth else 0)))
    head = next((line for line in earlier if line.text.strip() and indent_of(line.text) < depth), None)
    if head and head.added_by and (head.added_by.is_layout or not _removes(head.added_by)):
        yield head.added_by


def _removes(edit: _Edit[Owner]) -> bool:
    return any(count < 0 for count in edit.growth.values())
