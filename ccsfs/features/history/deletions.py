"""Finds the last command that deleted files or discarded edits in a folder, and plans to restore them."""

from collections.abc import Callable
from typing import Final

from ccsfs.features.history import coherence, events, saves
from ccsfs.features.history.events import Action, Event
from ccsfs.features.history.plan import HAS_EXPIRED, Plan, Remark
from ccsfs.features.history.worker import Worker
from ccsfs.workspace import repositories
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
        deletion = _last(history, folder)
    if not deletion:
        return None
    newest: dict[bytes, Event] = {}
    oldest: dict[bytes, Event] = {}
    for event in deletion:
        path = event.row.last_path
        newest.setdefault(path, event)
        oldest[path] = event
    worker.look(newest)
    plan = Plan(named=[folder.removesuffix(b"/")])
    for path, event in oldest.items():
        old, present = event.previous.content() if event.previous else None, worker.present(path)
        if event.action in _HARMLESS:
            continue
        if old is None:
            plan.lost.append(Remark(path, HAS_EXPIRED))
        elif present.digest not in (ABSENT, newest[path].row.digest):
            if present.digest != old.digest and not path.endswith(b"/") and not coherence.place_of(worker, path, ()):
                plan.left.append(Remark(path, "has been changed since, and is left as it is"))
        else:
            plan.wanted[path] = old
    return plan.finish(worker), deletion[0].row


def _last(history: History, folder: bytes) -> list[Event]:
    """Sandboxes and locks come and go as empty folders and files. Those count only where no content was lost."""

    def is_lasting(event: Event) -> bool:
        return not _is_scratch(history, event.row)

    def took_content(event: Event) -> bool:
        had_content = event.previous is None or event.previous.size > 0
        place = repositories.place_of(event.row.path)
        if place and not place.is_vital() and not folder.startswith(place.folder):
            return False
        return had_content and not event.row.path.endswith(b"/") and is_lasting(event)

    if not (loss := _find(history, folder, took_content)):
        return _find(history, folder, is_lasting) or _find(history, folder, lambda _: True)
    last = loss[0].row

    def ends_it(event: Event) -> bool:
        """As the removal of the emptied folders does."""
        row = event.row
        is_near = row.agent == last.agent and row.time - last.time <= PAUSE_SECONDS
        return is_near and _is_same_job(row.command, last.command) and is_lasting(event)

    whole = _find(history, folder, ends_it)
    return whole if any(event.row.id == last.id for event in whole) else loss


def _find(history: History, folder: bytes, may_be_last: Callable[[Event], bool]) -> list[Event]:
    """Newest first. The agent's other programs may write in the middle of it, as a server does whose files go."""
    deletion: list[Event] = []
    certain: int | None = None  # How many came after the last such write.
    paths: set[bytes] = set()
    for event in events.of_folder(history, folder, Filter()):
        row = event.row
        if row.message:
            continue
        if not deletion:
            if _destroys(event) and event.action not in _HARMLESS and may_be_last(event):
                deletion.append(event)
                paths.add(row.path)
        elif deletion[-1].row.time - row.time > PAUSE_SECONDS and row.cause != Cause.FOREIGN:
            break
        elif row.agent == deletion[-1].row.agent:
            last = deletion[-1].row
            if last.time - row.time > PAUSE_SECONDS:
                break
            if not _destroys(event):
                certain = len(deletion)
                continue
            if not (row.command == last.command if certain else _is_same_job(row.command, last.command)):
                break
            if certain and row.path in paths:  # That was an earlier run of the command.
                return deletion[:certain]
            deletion.append(event)
            paths.add(row.path)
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
