"""Write scopes and schemas, for the edits that the daemon makes on request."""

import errno
import stat

from ccsfs import explain
from ccsfs.guard.core import Guard
from ccsfs.guard.incidentals import GITS_INDEX
from ccsfs.reports import as_text
from ccsfs.schemas.validator import MOST_BYTES, TOO_BIG
from ccsfs.state import CONTROL_FOLDER
from coordinator.agents import Agent
from coordinator.model import ABSENT, FOLDER, Act, Cause, Content, File, Reason

_VIRTUAL = CONTROL_FOLDER.encode() + b"/"


class Inadmissible(Exception):
    """Nothing has changed, and trying again would not help."""

    def __init__(self, path: bytes, reason: Reason, objection: str) -> None:
        super().__init__(f"{explain.objection(as_text(path) or '.', reason, objection)} {explain.REMEDIES[reason]}")
        self.path = path
        self.reason = reason


def admit(guard: Guard, agent: Agent, file: File, new: Content, cause: Cause, rehearsal: bool) -> None:
    """Raises `Inadmissible` unless the file may get this content from this agent. May raise `Later`."""
    path, old, settings = file.path, file.version, guard.settings.current
    if not (settings.scopes or settings.checked) or path.startswith(_VIRTUAL):
        return
    act = Act.REMOVE if new.digest == ABSENT else Act.CREATE if old.digest == ABSENT else Act.OVERWRITE
    if cause is Cause.TRANSACTION and act is not Act.REMOVE and GITS_INDEX.fullmatch(path):
        return  # The commit does not tell which of the transaction's programs wrote it.
    if objection := guard.scopes.objection(agent, path, act):
        if not rehearsal:
            guard.refusals.refuse(agent, file, act, Reason.OUT_OF_SCOPE, errno.EACCES, detail=objection)
        raise Inadmissible(path, Reason.OUT_OF_SCOPE, objection)
    if new.digest in (ABSENT, FOLDER, old.digest):
        return
    data = None
    if not stat.S_ISREG(new.mode):
        objection = guard.checks.objection(path, None)
    elif guard.checks.covers(path):
        data = guard.coordinator.contents.get(new.digest) if new.data is None else new.data
        unseen = TOO_BIG if new.size > MOST_BYTES else "cannot be checked, because it is not kept"
        objection = unseen if data is None else guard.checks.objection(path, data)
    if objection:
        if not rehearsal:
            guard.checks.refusal(agent, file, objection, data and data[: MOST_BYTES + 1], act)
        raise Inadmissible(path, Reason.INVALID, objection)


def admit_purge(guard: Guard, agent: Agent, path: bytes) -> None:
    """A purge takes the history of all that was ever below the path, so the scope has to cover that too."""
    if objection := guard.scopes.objection_to_tree(agent, path):
        raise Inadmissible(path, Reason.OUT_OF_SCOPE, objection)
