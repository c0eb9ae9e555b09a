"""What an agent may write outside its scope, because its ordinary tools need that. None of it is anybody's work."""

import re
from typing import Final

from msgspec import Struct, field

from ccsfs.workspace.backing import Backing
from ccsfs.workspace.classes import Classifier, by_name
from ccsfs.workspace.settings import AgentRule, LiveSettings
from coordinator.rules.agents import GITS, Agent
from coordinator.rules.model import Act, FileClass
from coordinator.rules.proposal import Basis, Proposal
from coordinator.rules.scopes import names_of
from coordinator.state.files import Files

_TEMPORARIES_KEPT: Final = 10_000

GITS_INDEX: Final = re.compile(
    rb"(?:.*/)?\.git/(?:(?:modules|worktrees)/.+/)?(?:(?:index|sharedindex)[^/]*|objects/(?!info/).*)", re.DOTALL
)
# What editors and databases keep beside a file. The name of that file is the group that matches.
_COMPANION = re.compile(
    rb"\.(.+)\.(?:sw[a-px]|kate-swp|un~)|\.#(.+)|#(.+)#|(.+)\.~\d+~|(.+)~|(.+)-(?:journal|wal|shm)", re.DOTALL
)
_HIDDEN_COMPANION = re.compile(rb"(\..+)\.sw[a-px]", re.DOTALL)
_TEMPORARY = re.compile(
    rb"""sed\w{6} | (?:XX|Gm|Cu)\w{6} | \d{4,5} | \.goutputstream-\w+
       | (?:.*[._-])? tmp (?:[._-].*|\w{6,}.*)? | (?:.*\.)? temp (?:[._-]\d.*)?""",
    re.VERBOSE | re.DOTALL,
)
_TEMPORARY_ENDING = re.compile(rb"[._-](?:bak|new|old|orig|rej|lock|part|__jb_\w+|\w{6,}|\d[\w.-]*)\Z")


class Incidentals(Struct, eq=False):
    _settings: LiveSettings
    _backing: Backing
    _classes: Classifier
    _files: Files
    _temporaries: dict[bytes, set[str]] = field(default_factory=dict)

    def allows(self, proposal: Proposal, name: str, path: bytes) -> bool:
        """For a path that the scope of `name` does not cover."""
        scope, agent, act = self._settings.current.scopes[name], proposal.agent, proposal.act
        if (agent.role in GITS or proposal.basis is Basis.GIT) and GITS_INDEX.fullmatch(path):
            return True
        if any(map(by_name.is_cache_folder, path.split(b"/")[:-1])):
            return self._is_nobodys(path)
        if path.endswith(b"/"):
            return scope.reaches_into(path[:-1]) and (act is Act.CREATE or self._has_made(name, path))
        folder, slash, file_name = path.rpartition(b"/")
        for found in filter(None, (_COMPANION.fullmatch(file_name), _HIDDEN_COMPANION.fullmatch(file_name))):
            if scope.covers(folder + slash + found[found.lastindex or 0]) and self._is_nobodys(path):
                return True
        return _is_temporary(scope, folder + slash, file_name) and self._is_own(agent, name, path)

    def _is_nobodys(self, path: bytes) -> bool:
        return path.endswith(b"/") or self._classes.of(path).kind is not FileClass.GUARDED

    def _has_made(self, name: str, folder: bytes) -> bool:
        """What the folder holds is judged apart. One that is not on the disk is new, or a transaction's own."""
        file = self._files.peek(folder)
        authors = file.version.authors[-1:] if file else ()
        return any(name in names_of(author) for author in authors) or self._backing.probe(folder[:-1]) is None

    def _is_own(self, agent: Agent, name: str, path: bytes) -> bool:
        """Only the one who makes a temporary file may change it."""
        if self._backing.probe(path) is None:
            if len(self._temporaries) >= _TEMPORARIES_KEPT:
                del self._temporaries[next(iter(self._temporaries))]
            self._temporaries[path] = set(names_of(agent))
            return True
        file = self._files.peek(path)
        authors = file.version.authors if file else ()
        return name in self._temporaries.get(path, ()) and all(name in names_of(author) for author in authors[-1:])


def _is_temporary(scope: AgentRule, folder: bytes, name: bytes) -> bool:
    if _TEMPORARY.fullmatch(name):
        return scope.holds_files_in(folder[:-1])
    endings = (found for at in range(1, len(name)) if (found := _TEMPORARY_ENDING.match(name, at)))
    stems = (name[: ending.start()] for ending in endings)
    return any(scope.covers(folder + stem) or scope.covers(folder + stem.removeprefix(b".")) for stem in stems)
