"""Takes up the saves that were under way when a daemon died."""

import contextlib
import functools
import os
import stat

from ccsfs.engine.commit import Apply, Committer
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.content import content_of
from ccsfs.workspace.overwrite import write_whole
from ccsfs.workspace.schemas.checks import SchemaChecks
from coordinator import tuning
from coordinator.rules.model import NOTHING, Cause
from coordinator.state.coordinator import Coordinator
from coordinator.state.journal import Change
from coordinator.store.interface import Entry


def put_back_begun(coordinator: Coordinator, backing: Backing, schemas: SchemaChecks, committer: Committer) -> None:
    """Undoes the creation of a file for a save that never came.

    One that had been removed for that save gets its last whole version back. A new checked one goes again.
    """
    for before, begun, whole in coordinator.store.begun():
        status, file = backing.probe(begun.path), coordinator.files.get(begun.path)
        if status is None or not stat.S_ISREG(status.st_mode) or status.st_size:
            continue
        is_save = before and before.agent == begun.agent and begun.time - before.time < tuning.JUST_REMOVED_SECONDS
        is_wanted = whole and stat.S_ISREG(whole.mode) and not (before and _was_temporary(before))
        data = coordinator.contents.get(whole.digest) if whole and is_wanted else None
        apply: Apply
        if schemas.covers(begun.path) and not (is_save and data):
            content, apply = NOTHING, functools.partial(backing.unlink, begun.path)
        elif whole and data:
            write = functools.partial(write_whole, data=data, mode=whole.mode)
            content = content_of(data, whole.mode)
            apply = functools.partial(backing.using, begun.path, write, os.O_WRONLY)
        else:
            continue
        with contextlib.suppress(OSError):  # The version stays in the journal.
            committer.commit(coordinator.agents.foreign, [Change(file, content, Cause.PUT_BACK, False)], apply)
            if whole and content.size:
                coordinator.saved_views.credit_writer(file, coordinator.files.version_from(whole))


def _was_temporary(last: Entry) -> bool:
    """Did the file end as `s.json.tmp` does, with a rename to `s.json`?"""
    name = last.path.rpartition(b"/")[2]
    target = last.other_path.rpartition(b"/")[2] if last.other_path else name
    return target != name and target in name
