"""`ccsfs restore` and `ccsfs undo`: each plans in a worker thread, and publishes the plan as one commit."""

from http import HTTPStatus

import msgspec
import trio

from ccsfs.engine.batch import Edit, Publisher
from ccsfs.engine.refusals import Refused
from ccsfs.features.history import coherence, deletions, versions
from ccsfs.features.history.plan import Plan, remarks
from ccsfs.features.history.restore import after_commit, at_time
from ccsfs.features.history.selection import Undo, load_undos, save_undos
from ccsfs.features.history.selector import Selector
from ccsfs.features.history.undo import UndoPlanner
from ccsfs.features.history.worker import Worker, Workers
from ccsfs.features.requests import Problem, Request, Route
from ccsfs.features.work.committed import Committed
from ccsfs.features.work.survey import Surveyor
from ccsfs.protocol.encoding import as_bytes, as_text
from ccsfs.protocol.history import Deletion, PlannedChange, PlanReply, Restore, RestoreReply, UndoChanges, UndoReply
from ccsfs.workspace.git import Git
from coordinator.rules.agents import Agent
from coordinator.rules.model import ABSENT, Cause
from coordinator.store.history import Filter
from coordinator.store.interface import Store


class RevertRoutes(msgspec.Struct, eq=False):
    _store: Store
    _workers: Workers
    _publisher: Publisher
    _selector: Selector
    _surveyor: Surveyor
    _git: Git
    _one_undo_at_a_time: trio.Lock = msgspec.field(default_factory=trio.Lock)

    @Route("POST", "/restore", live=True, from_history=True)
    async def restore(self, request: Request[Restore]) -> RestoreReply:
        given = request.arguments
        path, number, time = as_bytes(given["path"]), given.get("version"), given.get("at")
        if number is not None and time is not None:
            raise Problem("a version and a time were both given; choose one.")
        plan, version, deletion = await self._workers.run(lambda worker: _plan_restore(worker, path, number, time))
        reply = await self.carry_out(request.caller, plan, Cause.RESTORE, given.get("dry_run", False))
        return {"path": given["path"], "version": version, "wipe": deletion, **reply}

    @Route("POST", "/undo", live=True, from_history=True)
    async def undo(self, request: Request[UndoChanges]) -> UndoReply:
        """An agent's changes that git has committed stay, unless a time or a turn is given."""
        given = request.arguments
        wanted, turn = await self._selector.select(given, request.caller)
        spared, scopes = list(map(as_bytes, given.get("except", ()))), list(map(as_bytes, given.get("paths", ())))
        if bool(wanted.agent) == bool(wanted.commit):
            raise Problem("what to undo is not clear; give `agent`, `turn` or `commit`.")
        async with self._one_undo_at_a_time:
            undos = load_undos(self._store)

            def work(worker: Worker) -> tuple[Plan, Undo | None]:
                commits = Committed(worker, self._surveyor, self._git) if wanted == Filter(wanted.agent) else None
                return UndoPlanner(worker, wanted, undos, spared, scopes).plan(commits)

            plan, record = await self._workers.run(work)
            with trio.CancelScope(shield=True):
                reply = await self.carry_out(request.caller, plan, Cause.UNDO, given.get("dry_run", False))
                if record and not plan.conflicts and not reply["dry_run"]:
                    save_undos(self._store, [*undos, msgspec.structs.replace(record, commit=reply["commit"])])
        row, agent = turn.row() if turn else None, given.get("agent") or None
        return {"agent": agent, "undone_commit": wanted.commit, "turn": row, "committed": plan.committed, **reply}

    async def carry_out(self, caller: Agent, plan: Plan, cause: Cause, dry_run: bool) -> PlanReply:
        edits, commit = plan.edits, None
        if edits and not plan.conflicts:
            try:
                commit = (await self._publisher.publish(caller, edits, cause, rehearsal=dry_run)).commit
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
            "conflicts": remarks(plan.conflicts),
            "left": remarks(plan.left),
            "lost": remarks(plan.lost),
        }


def _plan_restore(
    worker: Worker, path: bytes, number: int | None, time: float | None
) -> tuple[Plan, int | None, Deletion | None]:
    """With the version or the deletion that it goes back to."""
    name, folder = as_text(path) or ".", path and path + b"/"
    if is_folder := versions.is_folder(worker, path):
        with worker.history() as history:
            paths, last_id = history.paths_in(folder), history.last_id()
        worker.look(paths)
    if time is not None:
        plan = at_time(worker, path, time)
    elif not is_folder:
        return *_plan_file(worker, path, number), None
    elif number:
        if number > last_id:
            raise Problem(f"the history has no step {number}; `ccsfs log` lists them.", HTTPStatus.NOT_FOUND)
        plan = after_commit(worker, path, number)
    elif found := deletions.last_deletion(worker, folder):
        plan, row = found
        return plan, None, {"agent": row.agent, "command": row.shown_command, "time": row.time}
    else:
        message = f"the history has no deletion in {name}; say when it was as you want it, with --at TIME."
        raise Problem(message, HTTPStatus.NOT_FOUND)
    if plan is None:
        raise Problem(f"{name} did not exist then; `ccsfs log` shows when it did.", HTTPStatus.NOT_FOUND)
    return plan, None, None


def _plan_file(worker: Worker, path: bytes, number: int | None) -> tuple[Plan, int]:
    given = versions.version(worker, path, number)
    chosen = given if number else versions.previous(worker, given)
    if chosen is None:
        raise Problem(f"{as_text(path)} has no earlier version; see `ccsfs log`.", HTTPStatus.NOT_FOUND)
    if chosen.content.digest == ABSENT:
        raise Problem(f"{chosen} is the file's deletion or move away; choose a version with content.")
    is_there = chosen.content.digest == worker.present(path).digest or worker.is_in_trash(chosen.content)
    content = chosen.content if is_there else chosen.content._replace(data=versions.data_of(worker, chosen))
    wanted = {path: content} | coherence.logs_of(worker, path, content)
    return Plan(wanted, named=[path]).finish(worker), chosen.number


def _changes(edits: list[Edit]) -> list[PlannedChange]:
    """A rename is one change."""
    leaving = {edit.path for edit in edits if edit.content.digest == ABSENT and edit.other_path}
    changes: list[PlannedChange] = []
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
