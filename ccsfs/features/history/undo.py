"""Plans an undo: every item as it would be without the chosen changes, and with everyone else's."""

import itertools
import stat
from collections.abc import Callable, Collection
from functools import partial

import msgspec

from ccsfs.features.history import matching, saves
from ccsfs.features.history.cherry_pick import Collision, cherry_pick, cherry_pick_content
from ccsfs.features.history.items import EXPIRED, Circular, Item, Layout, Location, State, Tree, runs
from ccsfs.features.history.plan import Plan, Remark
from ccsfs.features.history.selection import Selection, Undo
from ccsfs.features.history.worker import Worker
from ccsfs.features.work.committed import Committed
from ccsfs.features.work.shares import FileWork, Namer, with_git_mode
from ccsfs.protocol.encoding import as_text
from ccsfs.workspace import repositories
from ccsfs.workspace.content import content_of, folders_above
from coordinator import tuning
from coordinator.rules.model import ABSENT, FOLDER, NOTHING, Cause, Content
from coordinator.store.history import Filter, Row, is_by
from coordinator.text import decoding, weave
from coordinator.text.globs import within


def replayed(worker: Worker, wanted: Filter, undos: list[Undo]) -> tuple[Selection, Tree, list[Item]]:
    """With the items that the chosen changes touch."""
    worker.settle()
    with worker.history() as history:
        selection, tree = Selection(history, wanted, undos), Tree(worker)
        tree.replay(history, selection.start, selection.files)
    # Every step is asked, since the selection learns from them which undos it reverts.
    touched = [item for item in tree.items if sum(map(selection.chooses, item.rows()))]
    return selection, tree, touched


class UndoPlanner:
    def __init__(
        self, worker: Worker, wanted: Filter, undos: list[Undo], spared: Collection[bytes], scopes: Collection[bytes]
    ) -> None:
        """With `scopes`, all is spared that neither lies nor lay there."""
        self._agent = wanted.agent or ""
        self._scopes = scopes
        self._worker = worker
        self._spared = spared
        self._selection, self._tree, self._touched = replayed(worker, wanted, undos)
        self._present = Layout(lambda item: item.last.location)
        self._goals: dict[Item, State] = {}
        self._shared: dict[Item, FileWork] = {}  # Files of which a commit may hold some lines of a version.
        self._spared_rows: list[Row] = []
        self._spared_edits: set[int] = set()  # Theirs, which a later undo may have to take out.
        self._discards: set[bytes] = set()
        self._plan = Plan(named=list(scopes))

    def plan(self, commits: Committed | None) -> tuple[Plan, Undo | None]:
        """With the record for later undos, if it takes anything out. What `commits` hold stays."""
        worker, plan = self._worker, self._plan
        worker.look_at_items(self._touched, self._present)
        named = [path for path in (*self._scopes, *self._spared) if path]
        if named and self._touched:
            matching.require_among(named, [name for item in self._touched for name in self._names(item)])
        else:
            matching.require_paths(worker, named)
        items = [item for item in self._touched if not self._spare_if_unnamed(item)]
        if commits:
            self._leave_committed(items, commits)
        for item in items:
            if item in self._shared or any(map(self._selection.chooses, item.rows())):
                self._set_goal(item)
        for item, goal in list(self._goals.items()):
            if item.is_folder and goal.location != item.last.location and item.holds_location():
                inside = list(worker.items_in(self._tree, self._present.path(item)))
                worker.look_at_items(inside, self._present)
                self._goals.update({one: one.last for one in inside if one not in self._goals})
        self._leave_out_own_repositories()
        self._lay_out()
        plan.finish(worker)
        plan.conflicts += (remark for remark in plan.lost if remark.path not in self._discards)
        plan.lost = [remark for remark in plan.lost if remark.path in self._discards]
        moves = {row.id for row in self._spared_rows if row.file is None}
        record = msgspec.structs.replace(
            self._selection.undo,
            spared_files=frozenset(row.file for row in self._spared_rows if row.file),
            spared_moves=self._selection.undo.spared_moves | moves | self._spared_edits,
        )
        return plan, record if self._touched else None

    def _names(self, item: Item) -> list[bytes]:
        """Its path, and those that the chosen changes have moved it from or to."""
        rows = filter(self._selection.chooses, item.rows())
        return [self._present.path(item), *(row.other_path for row in rows if row.other_path)]

    def _spare_if_unnamed(self, item: Item) -> bool:
        names = self._names(item)
        is_named = not self._scopes or any(within(name, scope) for name in names for scope in self._scopes)
        if is_spared := not is_named or any(within(name, spared) for name in names for spared in self._spared):
            self._spared_rows += item.rows()
        return is_spared

    def _leave_committed(self, items: list[Item], commits: Committed) -> None:
        """Takes their entries out of the selection."""
        chooses, taken_back, held = self._selection.chooses, self._selection.taken_back, list[Row]()
        items = [item for item in items if any(map(chooses, item.rows())) and not self._is_discard(item)]
        for item in (item for item in items if not item.is_folder):
            rows, work = commits.of_file(item, self._present.path(item), self._namer(item), taken_back)
            held += rows
            if work:
                self._shared[item] = work
            elif item.first != item.last and any(map(chooses, rows)):
                self._plan.committed += 1
        emptied = {folder for row in held if not row.exists for folder in folders_above(row.path)}
        for item in (item for item in items if item.is_folder):
            held += commits.of_folder(item, self._tree, self._present, emptied, taken_back)
        self._selection.leave_committed(held)

    def _namer(self, item: Item) -> Namer:
        """What was undone while a file was deleted counts as the agent's, so that it does not come back with it."""
        hidden = self._selection.hidden_by_deletion(item.rows()) if item.last.content.digest == ABSENT else []
        times = {row.time for row in hidden}
        return lambda owner, time: self._agent if time in times else owner

    def _others_share(self, item: Item, work: FileWork) -> State:
        """The history tells the name and the mode, and the survey the lines."""
        is_own = partial(is_by, agent=self._agent)

        def is_others(owner: str) -> bool:
            return not is_own(owner)

        rows = item.rows()
        while len(rows) > 2 and rows[-2].commit in self._selection.taken_back and rows[-1].cause == Cause.UNDO:
            del rows[-2:]
        deletion = rows.pop() if item.last.content.digest == ABSENT else None
        self._spared_edits.update(row.id for row in rows if not (saves.is_arrival(row) or row.cause == Cause.MODE))
        if deletion and not self._selection.chooses(deletion):
            return item.last
        content = work.share(is_others).content
        if line := next((one.lines[0] + 1 for one in work.tangles(is_others) if one.lines), None):
            if any(one.lines for one in work.tangles(is_own)):
                raise Collision(f"the changes collide at line {line}")
            # They may have taken back what they had built on it.
            content = cherry_pick_content(work.share(is_own).content, work.head, work.live, self._worker.data)
        location, mode = _name_and_mode_without(item, self._selection.chooses_or_was_undone)
        return State(location, content._replace(mode=with_git_mode(mode or rows[-1].mode, content.mode)))

    def _set_goal(self, item: Item) -> None:
        path, chooses, rows = self._present.path(item), self._selection.chooses, item.rows()
        if item.first.content == EXPIRED and chooses(rows[0]):
            self._plan.left.append(Remark(path, "keeps its oldest change, since what came before has expired"))
        try:
            work = self._shared.get(item)
            goal = self._others_share(item, work) if work else self._without(item, chooses)
        except Collision as collision:
            remarks = self._plan.left if self._is_discard(item) else self._plan.conflicts
            remarks.append(Remark(path, f"was changed{self._by_whom(item)}, and {collision}"))
            return
        if not work and any(self._selection.chooses_or_was_undone(row) and not chooses(row) for row in rows):
            goal = self._without_what_was_hidden(item, goal)
        if goal.content.digest == ABSENT != item.last.content.digest:
            goal = self._origin_without_history(item) or goal
        if goal.location != item.last.location or goal.content[:3] != item.last.content[:3]:
            self._goals[item] = goal

    def _without(self, item: Item, is_chosen: Callable[[Row], bool]) -> State:
        state = item.last
        try:
            for before, after in reversed(list(runs(item, is_chosen))):
                state = cherry_pick(after, before, state, self._worker.data)
        except Collision:
            if (data := self._text_without(item, is_chosen)) is None:
                raise
            location, mode = _name_and_mode_without(item, is_chosen)
            if next(runs(item, is_chosen))[0].content.digest != ABSENT:
                return State(location, content_of(data, mode))
            if decoding.in_utf8(data).strip():  # Others have added to its new file, and not just formatted it.
                raise
            return State(location, NOTHING)
        return state

    def _text_without(self, item: Item, is_chosen: Callable[[Row], bool]) -> bytes | None:
        """Follows each line through every later version, as a formatter's pass between two edits needs."""
        steps = [(item.first.content, False), *((one.content, bool(row and is_chosen(row))) for one, row in item.steps)]
        steps = _without_reversed_deletions(steps[next(index for index, step in enumerate(steps) if step[1]) - 1 :])
        if sum(content.size for content, _ in steps) > tuning.BLAME_BYTES:
            return None
        if not all(stat.S_ISREG(content.mode) for content, _ in steps[steps[0][0].digest == ABSENT :]):
            return None
        kept = (self._worker.data(content) for content, _ in steps)
        texts, encode = decoding.all_in_utf8(*(data for data in kept if data is not None))
        known = [(text, chosen) for text, (_, chosen) in zip(texts, steps, strict=False) if decoding.has_lines(text)]
        data = weave.without(known[0][0], _lasting(known)) if len(known) == len(steps) else None
        return None if data is None else encode(data)

    def _origin_without_history(self, item: Item) -> State | None:
        """An ignored file that was given a guarded name only looks new. It goes back, since it may be the only copy."""
        before, arrival = item.first, None
        for state, row in item.steps:
            if before.content.digest == ABSENT != state.content.digest:
                arrival = row
            before = state
        if not (arrival and arrival.cause == Cause.WRITE and arrival.other_path and self._selection.chooses(arrival)):
            return None
        if saves.has_temporary_name(arrival.other_path) or self._worker.present(arrival.other_path).digest != ABSENT:
            return None
        return State(self._tree.at(arrival.other_path).last.location, arrival.content())

    def _without_what_was_hidden(self, item: Item, goal: State) -> State:
        """An earlier undo left a later name, mode or deletion standing. What lay under that stays undone."""
        last, is_chosen = item.last, self._selection.chooses_or_was_undone
        location, mode = _name_and_mode_without(item, is_chosen)
        content = goal.content
        if last.content.digest == ABSENT != content.digest:
            try:
                return self._without(item, is_chosen)
            except Collision:
                return goal
        if content.digest != ABSENT and content.mode != last.content.mode and stat.S_IFMT(content.mode ^ mode) == 0:
            content = content._replace(mode=mode)
        return State(goal.location if goal.location == last.location else location, content)

    def _is_discard(self, item: Item) -> bool:
        """An unguarded file is brought back where that is possible, and never stands in the way of the rest."""
        return {row.cause for row in item.rows() if self._selection.chooses(row)} == {Cause.DISCARD}

    def _by_whom(self, item: Item) -> str:
        rows = item.rows()
        first = next(index for index, row in enumerate(rows) if self._selection.chooses(row))
        others = dict.fromkeys(row.agent for row in rows[first:] if row.agent and not self._selection.chooses(row))
        return f" by {', '.join(others)} since" if others else " since"

    def _leave_out_own_repositories(self) -> None:
        """The journal has only a repository's removal. One in a folder that the chosen changes made was theirs too."""
        goals, path_of = self._goals, self._present.path
        returning = {item for item in goals if item.last.content.digest == ABSENT}
        inside = {item for item in returning if repositories.place_of(path_of(item))}
        if inside:
            made = {path_of(item) for item in self._touched if goals.get(item, item.last).content.digest == ABSENT}
            made -= {folder for item in returning - inside for folder in folders_above(path_of(item))}
            for item in inside:
                if not made.isdisjoint(folders_above(path_of(item))):
                    del goals[item]

    def _lay_out(self) -> None:
        worker, plan, goals = self._worker, self._plan, self._goals
        layout = Layout(lambda item: goals.get(item, item.last).location)
        paths: dict[Item, bytes] = {}
        for item, goal in goals.items():
            if item.last.content.digest != ABSENT and item.holds_location():
                plan.vacated.add(self._present.path(item))
            try:
                if goal.content.digest != ABSENT:
                    paths[item] = layout.path(item)
            except Circular:
                if item.is_folder and goal.location != item.last.location:
                    plan.conflicts.append(Remark(self._present.path(item), "would have to move into itself"))
        worker.look(paths.values())
        for item, path in paths.items():
            self._want(item, path, layout)

    def _want(self, item: Item, path: bytes, layout: Layout) -> None:
        worker, plan, content = self._worker, self._plan, self._goals[item].content
        origin = self._present.path(item)
        is_taken = path in plan.wanted or (path not in plan.vacated and worker.present(path).digest != ABSENT)
        if is_taken and not item.is_folder:
            text = "cannot come back" if origin == path else f"cannot go back to {as_text(path)}"
            plan.conflicts.append(Remark(origin, f"{text}: another file has taken its place"))
        elif not is_taken:
            plan.wanted[path] = content
            if (source := self._history_path(item)) != path and item.holds_location():
                plan.sources[path] = source
        if self._is_discard(item):
            self._discards.add(path)
        self._want_folders_of(item, layout)

    def _history_path(self, item: Item) -> bytes:
        """A deleted file's history stays behind when an undo moves its folder back, file by file."""
        last = item.steps[-1].row if item.steps and not item.is_folder else None
        if last and not last.exists and not self._tree.at(last.last_path).is_known:
            return last.last_path
        return self._present.path(item)

    def _want_folders_of(self, item: Item, layout: Layout) -> None:
        """Those that were deleted come back with the mode that they had."""
        worker, plan, folder = self._worker, self._plan, self._goals[item].location.folder
        while folder and self._goals.get(folder, folder.last).content.digest == ABSENT:
            states = reversed([folder.first, *(step.state for step in folder.steps)])
            last_seen = next((state.content for state in states if state.content.digest == FOLDER), None)
            if last_seen and worker.present(layout.path(folder)).digest == ABSENT:
                plan.wanted.setdefault(layout.path(folder), last_seen)
            folder = self._goals.get(folder, folder.last).location.folder


def _name_and_mode_without(item: Item, is_chosen: Callable[[Row], bool]) -> tuple[Location, int]:
    """A later name or mode stands."""
    location, mode = item.last.location, item.last.content.mode
    for before, after in reversed(list(runs(item, is_chosen))):
        location = before.location if location == after.location else location
        mode = before.content.mode if mode == after.content.mode and before.content.mode else mode
    return location, mode


def _lasting(texts: list[tuple[bytes, bool]]) -> list[tuple[bytes, bool]]:
    """The versions after the first, less those that their own side takes back, and the pieces of a save.

    Such a save empties the file and then fills it. Either would make every line that comes back look new.
    """
    kept, is_filling = texts[:1], False
    for (text, chosen), (later, is_later_chosen) in itertools.pairwise([*texts[1:], (b"", not texts[-1][1])]):
        is_filling = (is_filling or not text) and chosen == is_later_chosen and later.startswith(text)
        if len(kept) > 1 and kept[-1][1] == chosen and kept[-2][0] == text:
            kept.pop()
        elif not is_filling:
            kept.append((text, chosen))
    return kept[1:]


def _without_reversed_deletions(steps: list[tuple[Content, bool]]) -> list[tuple[Content, bool]]:
    """Leaves out a deletion if its own side brings the file back, or if it is chosen and no other file follows it."""
    kept = steps[:1]
    for (content, chosen), (later, is_later_chosen) in itertools.pairwise([*steps[1:], (NOTHING, False)]):
        is_back = later.digest != ABSENT and chosen == is_later_chosen
        if content.digest != ABSENT or not (is_back or (chosen and later.digest in (ABSENT, kept[-1][0].digest))):
            kept.append((content, chosen))
    return kept
