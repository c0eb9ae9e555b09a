"""`ccsfs restore` and `ccsfs undo`: each plans in a worker thread, and publishes the plan as one commit."""

from http import HTTPStatus

import msgspec
import trio

from ccsfs.engine.batch import Edit
from ccsfs.engine.refusals import Refused
from ccsfs.features.history import deletions, selection
from ccsfs.features.history.plan import Plan
from ccsfs.features.history.restore import after_commit, at_time
from ccsfs.features.history.routes import past
from ccsfs.features.history.undo import UndoPlanner
from ccsfs.features.history.worker import Worker
from ccsfs.features.requests import Problem
from ccsfs.features.unconverted import Request
from ccsfs.protocol.encoding import Report, as_text
from coordinator.rules.model import ABSENT, Cause
from coordinator.store.interface import Batch

_ONE_UNDO_AT_A_TIME = trio.Lock()


async def restore(request: Request) -> Report:
    path, number, time = request.path(), past.number_in(request, "version"), past.time_in(request, "at")
    if number is not None and time is not None:
        raise Problem("a version and a time were both given; choose one.")

    def work(worker: Worker) -> tuple[Plan, list[Edit], Report]:
        plan, facts = _plan_restore(worker, path, number, time)
        return plan, plan.edits(worker), facts

    plan, edits, facts = await request.guard.workers.run(work)
    return (
        {"path": as_text(path), "version": None, "wipe": None}
        | facts
        | await carry_out(request, plan, edits, Cause.RESTORE)
    )


def _plan_restore(worker: Worker, path: bytes, number: int | None, time: float | None) -> tuple[Plan, Report]:
    name, folder = as_text(path) or ".", path and path + b"/"
    if is_folder := past.is_folder(worker, path):
        with worker.history() as history:
            paths, last_id = history.paths_in(folder), history.last_id()
        worker.look(paths)
    if time is not None:
        plan = at_time(worker, path, time)
    elif not is_folder:
        return _plan_file(worker, path, number)
    elif number:
        if number > last_id:
            raise Problem(f"the history has no commit {number}; `ccsfs log` lists them.", HTTPStatus.NOT_FOUND)
        plan = after_commit(worker, path, number)
    elif found := deletions.last_deletion(worker, folder):
        plan, row = found
        return plan, {"wipe": {"agent": row.agent, "command": row.command or None, "time": row.time}}
    else:
        message = f"the history has no deletion in {name}; say when it was as you want it, with --at TIME."
        raise Problem(message, HTTPStatus.NOT_FOUND)
    if plan is None:
        raise Problem(f"{name} did not exist then; `ccsfs log` shows when it did.", HTTPStatus.NOT_FOUND)
    return plan, {}


def _plan_file(worker: Worker, path: bytes, number: int | None) -> tuple[Plan, Report]:
    given = past.version(worker, path, number)
    chosen = given if number else past.previous(worker, given)
    if chosen is None:
        raise Problem(f"{as_text(path)} has no earlier version; see `ccsfs log`.", HTTPStatus.NOT_FOUND)
    if chosen.content.digest == ABSENT:
        raise Problem(f"{chosen} is the file's deletion or move away; choose a version with content.")
    is_there = chosen.content.digest == worker.present(path).digest
    content = chosen.content if is_there else chosen.content._replace(data=past.data_of(worker, chosen))
    return Plan(wanted={path: content}), {"version": chosen.number}


async def undo(request: Request) -> Report:
    wanted, spared = past.filter_in(request), request.paths("except")
    if bool(wanted.agent) == bool(wanted.commit):
        raise Problem("what to undo is not clear; give either `agent` or `commit`.")
    async with _ONE_UNDO_AT_A_TIME:
        undos = past.undos(request)

        def work(worker: Worker) -> tuple[Plan, list[Edit], selection.Undo | None]:
            try:
                plan, record = UndoPlanner(worker, wanted, undos, spared).plan()
            except selection.NoSuchChanges as problem:
                raise past.no_such_changes(wanted, problem) from None
            return plan, plan.edits(worker), record

        plan, edits, record = await request.guard.workers.run(work)
        with trio.CancelScope(shield=True):
            report = await carry_out(request, plan, edits, Cause.UNDO)
            if record and not plan.conflicts and not report["dry_run"]:
                undos.append(msgspec.structs.replace(record, commit=report["commit"]))
                request.guard.coordinator.store.write(Batch(facts={selection.UNDOS: selection.encode(undos)}))
    return {"agent": wanted.agent and request.text("agent"), "undone_commit": wanted.commit} | report


async def carry_out(request: Request, plan: Plan, edits: list[Edit], cause: Cause) -> Report:
    guard, dry_run, commit = request.guard, past.flag_in(request, "dry_run"), None
    if edits and not plan.conflicts:
        try:
            commit = (await guard.publisher.publish(request.caller, edits, cause, rehearsal=dry_run)).commit
        except Refused:
            raise
        except OSError as problem:
            name = as_text(problem.filename) if isinstance(problem.filename, bytes) else "a file"
            message = (
                f"{name} cannot be written ({problem.strerror}), so nothing was changed; mend that, and try again."
            )
            raise Problem(message, HTTPStatus.SERVICE_UNAVAILABLE) from problem
    return {
        "dry_run": dry_run,
        "commit": commit,
        "changes": _changes(edits),
        "conflicts": past.remarks(plan.conflicts),
        "left": past.remarks(plan.left),
        "lost": past.remarks(plan.lost),
    }


def _changes(edits: list[Edit]) -> list[Report]:
    """A rename is one change."""
    leaving = {edit.path for edit in edits if edit.content.digest == ABSENT and edit.other_path}
    changes: list[Report] = []
    for path, expected, content, other_path, *_ in sorted(edits):
        if content.digest == ABSENT:
            action = "remove"
        elif other_path in leaving:
            action = "move"
        else:
            action = "create" if expected == ABSENT else "set mode" if expected == content.digest else "rewrite"
        if path not in leaving:
            source = as_text(other_path) if other_path and action == "move" else None
            changes.append({"path": as_text(path), "action": action, "from": source})
    return changes
