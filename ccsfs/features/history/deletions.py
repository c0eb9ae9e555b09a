"""Finds the last command that deleted files or discarded edits in a folder, and plans to restore them."""

from typing import Final

from ccsfs.features.history import events, saves
from ccsfs.features.history.events import Action, Event
from ccsfs.features.history.plan import Plan, Remark
from ccsfs.features.history.worker import Worker
from coordinator.rules.model import ABSENT, Cause
from coordinator.store.history import Filter, History, Row

PAUSE_SECONDS: Final = 5.0
"""The longest pause within one deletion."""

_GIT_CLEANS: Final = frozenset({"reset", "clean"})
_GIT_DISCARDS: Final = _GIT_CLEANS | {"restore", "checkout", "stash"}
_HARMLESS: Final = (Action.CREATED, Action.MOVED_HERE)


def last_deletion(worker: Worker, folder: bytes) -> tuple[Plan, Row] | None:
    """With the deletion's newest entry. It removes nothing, and leaves alone what has been changed since."""
    with worker.history() as history:
        deletion = _find(history, folder, skips_scratch=True) or _find(history, folder, skips_scratch=False)
    if not deletion:
        return None
    newest: dict[bytes, Event] = {}
    oldest: dict[bytes, Event] = {}
    for event in deletion:
        path = event.row.present_path or event.row.path
        newest.setdefault(path, event)
        oldest[path] = event
    worker.look(newest)
    plan = Plan()
    for path, event in oldest.items():
        old, present = event.previous.content() if event.previous else None, worker.present(path)
        if event.action in _HARMLESS:
            continue
        if old is None:
            plan.lost.append(Remark(path, "cannot be brought back: its history from then has expired"))
        elif present.digest not in (ABSENT, newest[path].row.digest):
            if present.digest != old.digest and not path.endswith(b"/"):
                plan.left.append(Remark(path, "has been changed since, and is left as it is"))
        else:
            plan.wanted[path] = old
    return plan.finish(worker), deletion[0].row


def _find(history: History, folder: bytes, skips_scratch: bool) -> list[Event]:
    """Newest first."""
    deletion: list[Event] = []
    for event in events.of_folder(history, folder, Filter()):
        row = event.row
        if row.message:
            continue
        if not deletion:
            if _destroys(event) and event.action not in _HARMLESS and not (skips_scratch and _is_scratch(history, row)):
                deletion.append(event)
        elif deletion[-1].row.time - row.time > PAUSE_SECONDS and row.cause != Cause.FOREIGN:
            break
        elif row.agent == deletion[-1].row.agent:
            is_near = deletion[-1].row.time - row.time <= PAUSE_SECONDS
            if not (is_near and _destroys(event) and _is_same_job(row.command, deletion[-1].row.command)):
                break
            deletion.append(event)
    return deletion


def _destroys(event: Event) -> bool:
    row = event.row
    is_change = row.file is not None and row.cause not in (Cause.RESTORE, Cause.UNDO, Cause.MERGE)
    return is_change and (event.action is Action.DELETED or bool(_git_verbs(row.command) & _GIT_DISCARDS))


def _is_scratch(history: History, removal: Row) -> bool:
    """A lock file, say, that one program made and removed again."""
    creation = None if removal.exists else saves.creation_of(history, removal)
    return creation is not None and creation.command == removal.command and saves.follows_at_once(creation, removal)


def _git_verbs(command: str) -> set[str]:
    program, *words = command.split() or [""]
    return set(words) if program.rpartition("/")[2] == "git" else set()


def _is_same_job(one: str, other: str) -> bool:
    """A loop runs one command with another last word each time, and `git reset` and `git clean` go together."""
    if _git_verbs(one) or _git_verbs(other):
        return one == other or all(_git_verbs(command) & _GIT_CLEANS for command in (one, other))
    return one.split()[:-1] == other.split()[:-1]
