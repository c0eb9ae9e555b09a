"""All that one agent changed, as a patch without others' edits; or all that anybody changed since some time."""

import contextlib
from collections.abc import Callable

from msgspec import Struct, field

from ccsfs.features.history import patches
from ccsfs.features.history.cherry_pick import Collision, NotKept, Read, cherry_pick
from ccsfs.features.history.items import EXPIRED, Circular, Item, Layout, Location, State, Tree, runs
from ccsfs.features.history.patches import Side
from ccsfs.features.history.plan import Remark
from ccsfs.features.history.selection import Undo
from ccsfs.features.history.undo import replayed
from ccsfs.features.history.worker import Worker
from ccsfs.workspace import repositories
from coordinator.rules.model import ABSENT, Cause, Content, FileClass
from coordinator.store.history import Filter, Row
from coordinator.text.globs import within


class AgentDiff(Struct):
    withholds: Callable[[bytes, bytes], bool]  # A file with that old and new path.
    patches: list[bytes] = field(default_factory=list)
    entangled: list[Remark] = field(default_factory=list)  # In the patch, but it needs others' changes to apply.
    lost: list[Remark] = field(default_factory=list)
    withheld: set[bytes] = field(default_factory=set)

    def add(self, before: Side, after: Side, read: Read) -> None:
        try:
            text = patches.patch(before, after, read)
        except NotKept as problem:
            self.lost.append(Remark(after.path, f"is left out: {problem}"))
            return
        if text and self.withholds(before.path, after.path):
            self.withheld.add(after.path)
        elif text:
            self.patches.append(text)


def agent_diff(worker: Worker, wanted: Filter, undos: list[Undo], scope: bytes, result: AgentDiff) -> None:
    """Fills `result`. `scope` is a file or a folder, before or after a rename, or empty for the whole workspace."""
    chooses, tree, touched = _chosen(worker, wanted, undos)
    series = {item: list(runs(item, lambda row: chooses(row) and row.cause != Cause.DISCARD)) for item in touched}
    present = Layout(lambda item: item.last.location)

    def old_location(item: Item) -> Location:
        return series[item][0][0].location if series.get(item) else item.first.location

    def new_location(item: Item) -> Location:
        moves = (
            after.location for before, after in reversed(series.get(item, ())) if before.location != after.location
        )
        return next(moves, old_location(item))

    for item in touched:
        if item.is_folder and old_location(item) != new_location(item) and item.holds_location():
            inside = [one for one in worker.items_in(tree, present.path(item)) if not one.is_known]
            worker.look_at_items(inside, present)
    old, new = Layout(old_location), Layout(new_location)
    pairs: list[tuple[Side, Side]] = []
    for item in (item for item in tree.items if not item.is_folder):
        try:
            old_path, new_path = old.path(item), new.path(item)
        except Circular:
            old_path = new_path = present.path(item)
        if not (within(old_path, scope) or within(new_path, scope)) or repositories.place_of(new_path):
            continue
        if item.first.content == EXPIRED and any(row and chooses(row) for _, row in item.steps[:1]):
            result.lost.append(Remark(new_path, "lacks its oldest change, since what came before has expired"))
        if series.get(item):
            contents = _contents(series[item], worker.data)
            if len(contents) > 1:
                result.entangled.append(Remark(new_path, "has edits on top of others', so each is shown by itself"))
            for old_content, new_content in contents:
                pairs.append((Side(old_path, old_content), Side(new_path, new_content)))
                old_path = new_path
        elif old_path != new_path and item.first.content.digest != ABSENT:
            found = worker.found.get(present.path(item))
            if found is None or found.kind is FileClass.GUARDED:
                pairs.append((Side(old_path, item.first.content), Side(new_path, item.first.content)))
    # git makes room before it needs it, as long as deletions come first.
    once_deleted = {after.path for _, after in pairs if not after.exists} - {one.path for one in result.entangled}
    for before, after in sorted(
        pairs, key=lambda pair: (pair[1].exists or pair[1].path not in once_deleted, pair[1].path)
    ):
        result.add(before, after, worker.data)


def _chosen(worker: Worker, wanted: Filter, undos: list[Undo]) -> tuple[Callable[[Row], bool], Tree, list[Item]]:
    """With the items that the chosen entries touch."""
    if wanted.agent or wanted.commit:
        selection, tree, touched = replayed(worker, wanted, undos)
        return selection.chooses, tree, touched

    def chooses(row: Row) -> bool:
        return row.cause != Cause.FOUND and wanted.admits(row)

    worker.settle()
    with worker.history() as history:
        (tree := Tree(worker)).replay(history, history.first_id_after(wanted.since), None)
    return chooses, tree, [item for item in tree.items if any(map(chooses, item.rows()))]


def _contents(series: list[tuple[State, State]], read: Read) -> list[tuple[Content, Content]]:
    """One pair if the agent's edits can be had apart from those between them: from the first on, or from the last."""
    with contextlib.suppress(Collision):
        state = series[0][0]
        for before, after in series:
            state = cherry_pick(before, after, state, read)
        return [(series[0][0].content, state.content)]
    with contextlib.suppress(Collision):
        state = series[-1][1]
        for before, after in reversed(series):
            state = cherry_pick(after, before, state, read)
        return [(state.content, series[-1][1].content)]
    return [(before.content, after.content) for before, after in series]
