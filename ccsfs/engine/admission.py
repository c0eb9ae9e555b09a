"""Write scopes and schemas, for the edits that the daemon makes on request."""

import contextlib
import errno
import functools
import stat
from collections.abc import Mapping

from ccsfs.base.state_paths import CONTROL_FOLDER
from ccsfs.engine import explain
from ccsfs.engine.checks import misplaced
from ccsfs.engine.core import Guard
from ccsfs.engine.incidentals import GITS_INDEX
from ccsfs.protocol.encoding import as_text
from ccsfs.workspace.schemas.syntaxes import syntax_of
from ccsfs.workspace.schemas.validator import MOST_BYTES, NO_FILE, TOO_BIG, Validator
from ccsfs.workspace.settings import SETTINGS_FILE, Settings, SettingsError, parse
from coordinator.rules.agents import Agent
from coordinator.rules.model import ABSENT, FOLDER, Act, Cause, Content, File, Reason
from coordinator.rules.scopes import names_of

_VIRTUAL = CONTROL_FOLDER.encode() + b"/"


class Inadmissible(Exception):
    """Nothing has changed, and trying again would not help."""

    def __init__(self, path: bytes, reason: Reason, objection: str) -> None:
        super().__init__(f"{explain.objection(as_text(path) or '.', reason, objection)} {explain.REMEDIES[reason]}")
        self.path = path
        self.reason = reason


class Admission:
    """For one commit. Its files are held to the settings and the schemas that it leaves behind."""

    def __init__(
        self, guard: Guard, agent: Agent, cause: Cause, rehearsal: bool, contents: Mapping[bytes, Content]
    ) -> None:
        self._guard, self._agent, self._cause, self._rehearsal = guard, agent, cause, rehearsal
        self._contents = contents
        self._new_settings: Settings | None = None
        if (data := self._coming(SETTINGS_FILE)) is not None:
            with contextlib.suppress(SettingsError):  # The last good ones stay.
                self._new_settings = parse(data if isinstance(data, bytes) else b"")

    @functools.cached_property
    def _new_schemas(self) -> Validator:
        return self._guard.schemas.after(self._coming)

    def _data(self, content: Content) -> bytes | None:
        if content.data is not None or content.size > MOST_BYTES:
            return content.data
        return self._guard.coordinator.contents.get(content.digest) if content.size else b""

    def _coming(self, path: bytes) -> bytes | str | None:
        if (content := self._contents.get(path)) is None:
            return None
        if content.digest == ABSENT:
            return NO_FILE
        return self._data(content) if stat.S_ISREG(content.mode) else None

    def admit(self, file: File, new: Content) -> None:
        """Raises `Inadmissible` unless the file may get this content. May raise `Retry`."""
        guard, path, old = self._guard, file.path, file.version
        settings = self._new_settings or guard.settings.current
        if not (guard.settings.current.scopes or settings.checked) or path.startswith(_VIRTUAL):
            return
        act = Act.REMOVE if new.digest == ABSENT else Act.CREATE if old.digest == ABSENT else Act.OVERWRITE
        if self._cause is Cause.TRANSACTION and act is not Act.REMOVE and GITS_INDEX.fullmatch(path):
            return  # The commit does not tell which of the transaction's programs wrote it.
        _admit_to_scope(guard, self._agent, file, act, self._rehearsal)
        if new.digest in (ABSENT, FOLDER, old.digest):
            return
        data, objection = None, None
        if not stat.S_ISREG(new.mode):
            objection = misplaced(settings, path)
        elif schema := settings.schema_for(path):
            data, stays = self._data(new), self._contents.keys().isdisjoint(guard.schemas.files_of(schema))
            unseen = TOO_BIG if new.size > MOST_BYTES else "cannot be checked, because it is not kept"
            schemas = guard.schemas if stays else self._new_schemas
            objection = unseen if data is None else schemas.verdict(schema, data, syntax_of(path))
        if objection:
            if not self._rehearsal:
                guard.checks.refusal(self._agent, file, objection, data and data[: MOST_BYTES + 1], act)
            raise Inadmissible(path, Reason.INVALID, objection)


def _admit_to_scope(guard: Guard, agent: Agent, file: File, act: Act, rehearsal: bool = False) -> None:
    if objection := guard.scopes.objection(agent, file.path, act):
        if not rehearsal:
            guard.refusals.refuse(agent, file, act, Reason.OUT_OF_SCOPE, errno.EACCES, detail=objection)
        raise Inadmissible(file.path, Reason.OUT_OF_SCOPE, objection)


def admit_to_session(guard: Guard, agent: Agent, owner: Agent, path: bytes, act: Act) -> None:
    """A write on the socket, as far as the commit would miss it: that knows only the owner, and spares git's index."""
    if names_of(agent) != names_of(owner) or GITS_INDEX.fullmatch(path):
        _admit_to_scope(guard, agent, guard.coordinator.files.peek(path) or File(path), act)


def admit_purge(guard: Guard, agent: Agent, path: bytes) -> None:
    """A purge takes the history of all that was ever below the path, so the scope has to cover that too."""
    if objection := guard.scopes.objection_to_tree(agent, path):
        raise Inadmissible(path, Reason.OUT_OF_SCOPE, objection)
