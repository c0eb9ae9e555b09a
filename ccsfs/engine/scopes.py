"""Holds reads and proposals against their agents' scopes. The rule is in `coordinator.rules.scopes`."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec import Struct

from ccsfs.base.text import printable
from ccsfs.engine.incidentals import Incidentals
from ccsfs.engine.refusals import Refused
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.schemas.validator import Validator
from ccsfs.workspace.settings import SETTINGS_FILE, LiveSettings
from coordinator.rules import scopes
from coordinator.rules.agents import Agent
from coordinator.rules.model import Reason
from coordinator.rules.proposal import Proposal
from coordinator.rules.scopes import Ground
from coordinator.state.secrets import Secrets

_PATTERNS_SHOWN = 8


class _Facts(NamedTuple):
    governing: set[bytes]
    secrets: Secrets
    allows: Callable[[bytes, str], bool]

    def names_of(self, path: bytes) -> list[bytes]:
        return self.secrets.names_of(path)

    def governs(self, path: bytes) -> bool:
        if path.endswith(b"/"):
            return path[:-1] in self.governing
        return any((one + b"/").startswith(path + b"/") for one in self.governing)

    def is_incidental(self, path: bytes, name: str) -> bool:
        return self.allows(path, name)


class Scopes(Struct, eq=False):
    """An objection is a path and a clause about it. A folder's path ends with a slash. Each may raise `Retry`."""

    _settings: LiveSettings
    _backing: Backing
    _secrets: Secrets
    _validator: Validator
    _incidentals: Incidentals

    def binds(self, agent: Agent) -> bool:
        return any(name in self._settings.current.scopes for name in scopes.names_of(agent))

    def check_read(self, agent: Agent, paths: Iterable[bytes]) -> None:
        """Raises `Refused`. That is not recorded, since a search may meet any number of hidden files."""
        for path in paths if self._settings.current.hides_any else ():
            if name := self._secrets.hidden_from(agent, path):
                raise self._refused(agent, path, self._hidden(name, path))

    def check_read_of_all(self, agent: Agent) -> None:
        if self._secrets.hides_any(agent):
            raise self._refused(agent, b".", f"has files that are hidden from {agent.label}, and this would read them")

    def _refused(self, agent: Agent, path: bytes, clause: str) -> Refused:
        refused = Refused.of(path, Reason.OUT_OF_SCOPE)
        refused.clause = f"{clause}; do without it, or ask someone who may read it"
        if self._settings.current.stderr:
            refused.pid, refused.line = agent.started.pid, f"ccsfs: {printable(refused.sentence())}"
        return refused

    def _hidden(self, name: str, path: bytes) -> str:
        is_copy = not self._settings.current.scopes[name].conceals(path)
        cause = f", since it has been a copy of {printable(self._secrets.names_of(path)[-1])}" if is_copy else ""
        return f"is hidden from {printable(name)}{cause}"

    def objection(self, proposal: Proposal) -> tuple[bytes, str] | None:
        if not self.binds(proposal.agent):
            return None
        facts = _Facts(
            self._governing(), self._secrets, lambda path, name: self._incidentals.allows(proposal, name, path)
        )
        return self._first_objection(proposal.agent, proposal.links or [proposal.path], facts)

    def objection_to_tree(self, agent: Agent, path: bytes) -> tuple[bytes, str] | None:
        """To a change of the path and of whatever is or was below it. No tool needs that, so nothing is incidental."""
        if not self.binds(agent):
            return None
        facts, paths = _Facts(self._governing(), self._secrets, lambda *_: False), [path]
        if self._backing.is_folder(path):
            prefix = (path + b"/").removeprefix(b"/")
            paths = [prefix, *(one for one in facts.governing if one.startswith(prefix))]
            if self._secrets.hides_any(agent):
                return prefix, f"may hold files that are hidden from {printable(agent.label)}"
        return self._first_objection(agent, paths, facts)

    def _governing(self) -> set[bytes]:
        return {SETTINGS_FILE}.union(*map(self._validator.files_of, self._settings.current.schemas()))

    def _first_objection(self, agent: Agent, paths: Iterable[bytes], facts: _Facts) -> tuple[bytes, str] | None:
        rules = self._settings.current.scopes
        for path in paths:
            if breach := scopes.judge(agent, path, rules, facts):
                name, patterns = printable(breach.name), rules[breach.name].writes or ()
                if breach.ground is Ground.HIDDEN:
                    return path, self._hidden(breach.name, path)
                if breach.ground is Ground.GOVERNS:
                    return path, f"belongs to the settings, which an agent with a write scope ({name}) may not change"
                more = ", ..." * (len(patterns) > _PATTERNS_SHOWN)
                shown = ", ".join(map(printable, patterns[:_PATTERNS_SHOWN])) + more
                return path, f"is outside the write scope of {name} ({shown or 'nothing'})"
        return None
