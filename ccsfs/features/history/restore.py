"""Plans a restore: a file or a folder as it was at some point, whoever has changed it since."""

from collections.abc import Callable

from ccsfs.features.history.items import EXPIRED, Item, Layout, State, Tree
from ccsfs.features.history.plan import HAS_EXPIRED, Plan, Remark
from ccsfs.features.history.worker import Worker
from coordinator.rules.model import ABSENT
from coordinator.store.history import Row
from coordinator.text.globs import within


def at_time(worker: Worker, path: bytes, time: float) -> Plan | None:
    """None if nothing was at the path then, and what is there now was nowhere else."""
    with worker.history() as history:
        start = history.first_id_after(time)
    return _plan(worker, path, start, lambda row: row.time <= time)


def after_commit(worker: Worker, path: bytes, commit: int) -> Plan | None:
    return _plan(worker, path, commit, lambda row: row.commit <= commit)


def _plan(worker: Worker, path: bytes, start: int, is_past: Callable[[Row], bool]) -> Plan | None:
    tree = Tree(worker)
    with worker.history() as history:
        # A folder may have taken files out of the scope, or into it, without an entry of theirs.
        tree.replay(history, start, None if history.folder_moves(start) else history.changed_in(path, start))

    def past_state(item: Item) -> State:
        return next((step.state for step in reversed(item.steps) if step.row and is_past(step.row)), item.first)

    past, present = Layout(lambda item: past_state(item).location), Layout(lambda item: item.last.location)
    scope = origin = b""
    if path:
        here = path + b"/" if worker.is_folder(path) else path
        top = tree.at(here)
        if not top.is_known:
            worker.look_at_items([top], present)
        existed = [item for item in tree.items if past_state(item).content.digest != ABSENT]
        found = next((item for item in existed if past.path(item).removesuffix(b"/") == path), top)
        if past_state(found).content.digest == ABSENT:
            return None
        origin, scope = past.path(found), path + b"/" * found.is_folder

    def goal(item: Item) -> bytes | None:
        old = past.path(item)
        is_inside = old == origin or (origin[-1:] in (b"", b"/") and old.startswith(origin))
        return scope + old[len(origin) :] if is_inside and past_state(item).content.digest != ABSENT else None

    def is_in_scope(item: Item) -> bool:
        return item.holds_location() and within(present.path(item), path)

    for item in [item for item in tree.items if item.is_folder and item.holds_location()]:
        has_moved = past.path(item) != present.path(item) and goal(item) != present.path(item)
        if has_moved and (goal(item) or is_in_scope(item)):
            worker.look_at_items(list(worker.items_in(tree, present.path(item))), present)
    concerned = [item for item in tree.items if (item.is_known or item.steps) and (goal(item) or is_in_scope(item))]
    worker.look_at_items(concerned, present)
    plan = Plan(named=[path])
    for item in concerned:
        target, now = goal(item), present.path(item)
        if target and past_state(item).content == EXPIRED:
            plan.lost.append(Remark(now, HAS_EXPIRED))
            continue
        if is_in_scope(item):
            plan.vacated.add(now)
        if target:
            plan.wanted[target] = past_state(item).content
            if target != now and is_in_scope(item):
                plan.sources[target] = now
    return plan.finish(worker)
