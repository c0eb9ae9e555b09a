"""Finds the last command that wiped things out in a folder, and plans to bring them back."""

from typing import Final

from ccsfs.features.history import events, saves
from ccsfs.features.history.events import Action, Event
from ccsfs.features.history.plan import Plan, Remark
from ccsfs.features.history.worker_access import Workspace
from coordinator.rules.model import ABSENT, Cause
from coordinator.state.messages import is_message
from coordinator.store.history import Filter, History, Row

PAUSE_SECONDS: Final = 5.0
"""The longest pause within one wipe."""

_GIT_TIDIES: Final = frozenset({"reset", "clean"})
_GIT_WIPES: Final = _GIT_TIDIES | {"restore", "checkout", "stash"}
_HARMLESS: Final = (Action.CREATED, Action.MOVED_HERE)


def last_wipe(workspace: Workspace, folder: bytes) -> tuple[Plan, Row] | None:
    """With the wipe's newest entry. It removes nothing, and leaves alone what has been changed since."""
    with workspace.history() as history:
        wipe = _find(history, folder, skips_scratch=True) or _find(history, folder, skips_scratch=False)
    if not wipe:
        return None
    newest: dict[bytes, Event] = {}
    oldest: dict[bytes, Event] = {}
    for event in wipe:
        path = event.row.present_path or event.row.path
        newest.setdefault(path, event)
        oldest[path] = event
    workspace.look(newest)
    plan = Plan()
    for path, event in oldest.items():
        old, present = event.previous.content() if event.previous else None, workspace.present(path)
        if event.action in _HARMLESS:
            continue
        if old is None:
            plan.lost.append(Remark(path, "cannot be brought back: its history from then has expired"))
        elif present.digest not in (ABSENT, newest[path].row.digest):
            if present.digest != old.digest and not path.endswith(b"/"):
                plan.left.append(Remark(path, "has been changed since, and is left as it is"))
        else:
            plan.wanted[path] = old
    plan.drop_what_is_lost(workspace)
    return plan, wipe[0].row


def _find(history: History, folder: bytes, skips_scratch: bool) -> list[Event]:
    """Newest first."""
    wipe: list[Event] = []
    for event in events.of_folder(history, folder, Filter()):
        row = event.row
        if is_message(row.path):
            continue
        if not wipe:
            if _wipes(event) and event.action not in _HARMLESS and not (skips_scratch and _is_scratch(history, row)):
                wipe.append(event)
        elif wipe[-1].row.time - row.time > PAUSE_SECONDS and row.cause != Cause.FOREIGN:
            break
        elif row.agent == wipe[-1].row.agent:
            is_near = wipe[-1].row.time - row.time <= PAUSE_SECONDS
            if not (is_near and _wipes(event) and _is_same_job(row.command, wipe[-1].row.command)):
                break
            wipe.append(event)
    return wipe


def _wipes(event: Event) -> bool:
    row = event.row
    is_change = row.file is not None and row.cause not in (Cause.RESTORE, Cause.UNDO, Cause.MERGE)
    return is_change and (event.action is Action.DELETED or bool(_git_verbs(row.command) & _GIT_WIPES))


def _is_scratch(history: History, removal: Row) -> bool:
    """A lock file, say, that one program made and removed again."""
    birth = None if removal.exists else saves.birth_of(history, removal)
    return birth is not None and birth.command == removal.command and saves.follows_at_once(birth, removal)


def _git_verbs(command: str) -> set[str]:
    program, *words = command.split() or [""]
    return set(words) if program.rpartition("/")[2] == "git" else set()


def _is_same_job(one: str, other: str) -> bool:
    """A loop runs one command with another last word each time, and `git reset` and `git clean` go together."""
    if _git_verbs(one) or _git_verbs(other):
        return one == other or all(_git_verbs(command) & _GIT_TIDIES for command in (one, other))
    return one.split()[:-1] == other.split()[:-1]
