"""What a process may read and change in an overlay, and what its transaction notes of that. A checkpoint has none."""

import errno
import stat
import time

from msgspec import Struct
from pyfuse3 import RequestContext

from ccsfs.base import retry
from ccsfs.base.text import printable
from ccsfs.engine.path_checks import PathChecks
from ccsfs.engine.refusals import Refused
from ccsfs.engine.scopes import Scopes
from ccsfs.features.transactions.cut_versions import CutVersions
from ccsfs.features.transactions.overlay import Item
from ccsfs.features.transactions.path_classes import is_read_only_in_snapshots
from ccsfs.features.transactions.registry import Transaction
from ccsfs.workspace.classes import Classifier
from ccsfs.workspace.processes import Processes
from ccsfs.workspace.settings import LiveSettings
from coordinator.rules.agents import GITS, Role
from coordinator.rules.model import Act
from coordinator.rules.proposal import Proposal


class OverlayAccess(Struct, eq=False):
    _settings: LiveSettings
    _classes: Classifier
    _processes: Processes
    _scopes: Scopes
    _path_checks: PathChecks
    _cut_versions: CutVersions

    def refusal(self, code: int, context: RequestContext | None, sentence: str) -> Refused:
        agent = self._processes.agent(context.pid) if context and self._settings.current.stderr else None
        return Refused(code, agent.started.pid, f"ccsfs: {sentence}") if agent else Refused(code)

    def may_change(
        self, transaction: Transaction | None, item: Item, name: bytes | None, act: Act, context: RequestContext
    ) -> None:
        """The item itself, or else what has that name in it."""
        if transaction is None:
            raise self.refusal(errno.EROFS, context, "a checkpoint cannot be changed; `ccsfs checkpoint` restores one.")
        subject, folder = (item, item.parent) if name is None else (transaction.overlay.child(item, name), item)
        path = item.path() if name is None else item.path_of(name)
        is_folder = subject.is_folder if subject else path.endswith(b"/")
        if not transaction.read_only:
            if agent := self._processes.agent(context.pid):
                if self._settings.current.scopes:
                    self._path_checks.of_scope(Proposal(agent, path.rstrip(b"/") + b"/" * is_folder, act))
                transaction.note_write(agent, path)
            return
        # Tools fill a folder of their own under a temporary name, so that is allowed. What stays there becomes a draft.
        is_own = subject.original is None if subject else is_folder or (folder is not None and folder.original is None)
        if not is_own and is_read_only_in_snapshots(self._classes, path, is_folder):
            remedy = "write outside the workspace or to an ignored path, or leave out --read-only"
            raise self.refusal(errno.EROFS, context, f"{printable(path)} is read-only in a snapshot; {remedy}.")

    def may_read(self, transaction: Transaction | None, item: Item, context: RequestContext) -> None:
        if stat.S_ISREG(item.mode):
            self._path_checks.of_read(context.pid, item.known_paths)
        if transaction and item.original and not transaction.may_read(item.original.path):
            raise self.refusal(
                errno.EACCES, context, f"{printable(item.original.path)} is outside the declared read set."
            )

    def has_scope(self, context: RequestContext) -> bool:
        agent = self._processes.agent(context.pid) if self._settings.current.scopes else None
        return agent is not None and self._scopes.binds(agent)

    def note_read(
        self, transaction: Transaction | None, item: Item, also_writes: bool, context: RequestContext
    ) -> None:
        original = item.original
        if not (transaction and original and (agent := self._processes.agent(context.pid))):
            return
        if not transaction.read_only:
            transaction.note_read(agent, original.path)
            if also_writes:
                transaction.note_write(agent, original.path)
        elif not item.scratch and agent.role is not Role.GIT:
            retry.after_success(lambda: self._cut_versions.note_read(agent, transaction.cut, original, time.time()))

    def note_removal(self, transaction: Transaction | None, item: Item, context: RequestContext) -> None:
        if transaction and item.original and (agent := self._processes.agent(context.pid)) and agent.role in GITS:
            transaction.removed_by_git.add(item.original.path)
