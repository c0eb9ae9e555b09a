"""A request's first question to the verdict: by its paths alone, before it waits for a grant or looks at a file."""

import os
import stat
from collections.abc import Callable

from msgspec import Struct

from ccsfs.base import retry
from ccsfs.engine.check import Judge
from ccsfs.engine.claims import LiveClaims
from ccsfs.engine.git.watch import GitWatch
from ccsfs.engine.replication import Replication
from ccsfs.engine.scopes import Scopes
from ccsfs.workspace import walk
from ccsfs.workspace.backing import Backing, stamp
from ccsfs.workspace.nodes import Folder, Node, Nodes
from ccsfs.workspace.processes import Processes
from ccsfs.workspace.schemas.checks import SchemaChecks
from ccsfs.workspace.settings import LiveSettings
from coordinator.rules.agents import Agent
from coordinator.rules.model import Act, Reason
from coordinator.rules.proposal import Outcome, Proposal, Verdict


class PathChecks(Struct, eq=False):
    """Without claims, scopes and schemas, none of these costs a request anything. A folder's path ends with a slash."""

    _settings: LiveSettings
    _backing: Backing
    _nodes: Nodes
    _processes: Processes
    _schemas: SchemaChecks
    _scopes: Scopes
    _claims: LiveClaims
    _judge: Judge
    _git_watch: GitWatch
    _replication: Replication

    def of_name(self, thread: int, path: bytes, act: Act, mode: int | None = None) -> Agent | None:
        """With a mode, a node is made that is no folder and has no bytes. Returns the agent, if it had to be found."""
        self._git_watch.before_change(thread, path, act)
        if agent := self._agent(thread, mode is not None):
            self._check(Proposal(agent, path, act, data=b"" if stat.S_ISREG(mode or 0) else None, mode=mode))
        return agent

    def of_node(self, thread: int, node: Node, act: Act, may_only_read: bool = False) -> Agent | None:
        """A node is changed under all its names. Many programs open to read and write, and only read."""
        paths = [node.prefix] if isinstance(node, Folder) and node.prefix is not None else node.paths()
        if paths:
            self._git_watch.before_change(thread, paths[0], act)
        if (agent := self._agent(thread)) and paths:
            check = self.of_scope if may_only_read else self._check
            check(Proposal(agent, paths[0], act, links=paths))
        return agent

    def of_read(self, thread: int, paths: Callable[[], list[bytes]]) -> None:
        """Every open comes to the daemon, so pages that the kernel has cached for one agent reach no other."""
        if self._settings.current.hides_any and (agent := self._processes.agent(thread)):
            self._scopes.check_read(agent, paths())

    def of_scope(self, proposal: Proposal) -> None:
        """For a call that changes nothing yet, and opens a way to change the path. A claim may have ended by then."""
        verdict = self._judge.verdict(proposal)
        if verdict.reason is Reason.OUT_OF_SCOPE:
            raise self._judge.refuse(proposal, verdict)

    def of_move(self, thread: int, source: bytes, target: bytes, status: os.stat_result) -> None:
        """To move a folder is to move all that it holds."""
        is_folder, is_file = stat.S_ISDIR(status.st_mode), stat.S_ISREG(status.st_mode)
        self._git_watch.before_change(thread, target + b"/" * is_folder, Act.OVERWRITE, source)
        if (agent := self._agent(thread, not is_file)) is None:
            return
        slash, mode = b"/" * is_folder, None if is_folder or is_file else status.st_mode
        leaving = Proposal(agent, source + slash, Act.MOVE)
        self.of_scope(leaving)
        arriving = Proposal(agent, target + slash, Act.OVERWRITE, mode=mode)
        if (verdict := self.verdict(arriving)).outcome is Outcome.REFUSE:
            if is_file:
                arriving.data, arriving.mode = self._backing.read_keepable(source, status), status.st_mode
            raise self._judge.refuse(arriving, verdict)
        self._check(leaving)
        if is_folder:
            self._of_names_inside(agent, source, target)
            self._of_checked_files_inside(agent, source, target)

    def verdict(self, proposal: Proposal) -> Verdict:
        verdict = self._judge.verdict(proposal)
        if verdict.bar:
            self._replication.catch_up()
        return verdict

    def _check(self, proposal: Proposal) -> None:
        if (verdict := self.verdict(proposal)).outcome is Outcome.REFUSE:
            raise self._judge.refuse(proposal, verdict)

    def _agent(self, thread: int, may_be_checked: bool = False) -> Agent | None:
        settings = self._settings.current
        matters = self._claims.active or settings.scopes or (may_be_checked and settings.checked)
        return self._processes.agent(thread) if matters else None

    def _of_names_inside(self, agent: Agent, source: bytes, target: bytes) -> None:
        def matters(folder: bytes) -> bool:
            return self._scopes.binds(agent) or self._claims.may_bar(agent, folder, target + folder[len(source) :])

        for path, is_folder in walk.below(self._backing, source, matters):
            self._check(Proposal(agent, path + b"/" * is_folder, Act.MOVE))
            self._check(Proposal(agent, target + path[len(source) :] + b"/" * is_folder, Act.CREATE))

    def _of_checked_files_inside(self, agent: Agent, source: bytes, target: bytes) -> None:
        """One wait covers all the files. What is staged for them goes to the disk first, to be judged with them."""
        moves = [(old, new) for old, new in self._schemas.files_in(source, target) if new]
        for old, _ in moves:
            if node := self._nodes.find(old):
                node.end_stages()
        stamps = tuple(stamp(status) if (status := self._backing.probe(old)) else None for old, _ in moves)

        async def first_invalid() -> tuple[bytes, bytes] | None:
            for old, new in moves:
                if await self._schemas.objection_to_file(new, old):
                    return old, new
            return None

        if moves and (found := retry.answer(("folder", source, tuple(moves), stamps), first_invalid)):
            mode = self._backing.using(found[0], os.fstat).st_mode
            self._check(Proposal(agent, found[1], Act.OVERWRITE, data=self._schemas.read(found[0]), mode=mode))
