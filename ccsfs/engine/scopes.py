"""Holds calls against their agents' write scopes. The rule is in `coordinator.rules.scopes`."""

import errno
from collections.abc import Iterable
from typing import TYPE_CHECKING

from ccsfs.base.text import printable
from ccsfs.engine.incidentals import Incidentals
from ccsfs.workspace import walk
from ccsfs.workspace.settings import SETTINGS_FILE
from coordinator.rules import scopes
from coordinator.rules.agents import Agent
from coordinator.rules.model import Act, File, Reason
from coordinator.rules.scopes import Ground

if TYPE_CHECKING:
    from ccsfs.engine.core import Guard

_PATTERNS_SHOWN = 8


def _governing(guard: "Guard") -> set[bytes]:
    return {SETTINGS_FILE}.union(*map(guard.schemas.files_of, guard.settings.current.schemas()))


class _Facts:
    """For one call. A folder's path ends with a slash."""

    def __init__(self, guard: "Guard", incidentals: Incidentals, agent: Agent, act: Act | None) -> None:
        self._governing = _governing(guard)
        self._incidentals, self._agent, self._act = incidentals, agent, act

    def governs(self, path: bytes) -> bool:
        if path.endswith(b"/"):
            return path[:-1] in self._governing
        return any((one + b"/").startswith(path + b"/") for one in self._governing)

    def is_incidental(self, path: bytes, name: str) -> bool:
        return self._act is not None and self._incidentals.allows(self._agent, name, path, self._act)


class Scopes:
    """Its methods may raise `Retry`. A folder's path ends with a slash."""

    def __init__(self, guard: "Guard") -> None:
        self._guard = guard
        self._incidentals = Incidentals(guard)

    def binds(self, agent: Agent) -> bool:
        return any(name in self._guard.settings.current.scopes for name in scopes.names_of(agent))

    def objection(self, agent: Agent, path: bytes, act: Act = Act.OVERWRITE) -> str | None:
        """A clause about the path, if `agent` may not change it."""
        found = self._first_objection(agent, [path], act) if self.binds(agent) else None
        return found[1] if found else None

    def objection_to_tree(self, agent: Agent, path: bytes) -> str | None:
        """To a change of the path and of whatever is or was below it. No tool needs that, so nothing is incidental."""
        if not self.binds(agent):
            return None
        paths = [path + b"/", *self._governing_in(path)] if self._guard.backing.is_folder(path) else [path]
        found = self._first_objection(agent, [one.removeprefix(b"/") for one in paths], None)
        return found[1] if found else None

    def _governing_in(self, folder: bytes) -> list[bytes]:
        return [path for path in _governing(self._guard) if not folder or path.startswith(folder + b"/")]

    def check(self, thread: int, paths: Iterable[bytes], act: Act) -> None:
        agent = self._guard.processes.agent(thread)
        if agent and self.binds(agent):
            self._check(agent, paths, act)

    def check_rename(self, thread: int, source: bytes, target: bytes, exchange: bool) -> None:
        """A folder's move is that of all that it holds."""
        guard, agent = self._guard, self._guard.processes.agent(thread)
        if not (agent and self.binds(agent)):
            return
        for old, new in [(source, target), (target, source)][: 1 + exchange]:
            slash = b"/" * guard.backing.is_folder(old)
            self._check(agent, [old + slash], Act.MOVE)
            self._check(agent, [new + slash], Act.OVERWRITE)
            if slash:
                inside = [path + b"/" * is_folder for path, is_folder in walk.below(guard.backing, old, lambda _: True)]
                self._check(agent, inside, Act.MOVE)
                self._check(agent, [new + path[len(old) :] for path in inside], Act.CREATE)

    def _check(self, agent: Agent, paths: Iterable[bytes], act: Act) -> None:
        if found := self._first_objection(agent, paths, act):
            path = found[0].removesuffix(b"/") or b"."
            file = self._guard.coordinator.files.peek(path) or File(path)
            raise self._guard.refusals.refuse(agent, file, act, Reason.OUT_OF_SCOPE, errno.EACCES, detail=found[1])

    def _first_objection(self, agent: Agent, paths: Iterable[bytes], act: Act | None) -> tuple[bytes, str] | None:
        rules, facts = self._guard.settings.current.scopes, _Facts(self._guard, self._incidentals, agent, act)
        for path in paths:
            if breach := scopes.judge(agent, path, rules, facts):
                name, patterns = printable(breach.name), rules[breach.name].writes or ()
                if breach.ground is Ground.GOVERNS:
                    return path, f"belongs to the settings, which an agent with a write scope ({name}) may not change"
                shown = ", ".join(map(printable, patterns[:_PATTERNS_SHOWN])) + ", ..." * (
                    len(patterns) > _PATTERNS_SHOWN
                )
                return path, f"is outside the write scope of {name} ({shown or 'nothing'})"
        return None
