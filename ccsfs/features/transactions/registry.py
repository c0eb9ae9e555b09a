"""The open transactions. A snapshot is one that is read-only. None outlives the daemon."""

import contextlib
import itertools
import math
import os
import secrets
import time
from collections.abc import Callable, Iterator
from http import HTTPStatus
from typing import Final

import trio

from ccsfs.base import cycles, state_paths
from ccsfs.engine.batch import MessageEdit
from ccsfs.features.requests import Problem
from ccsfs.features.transactions.cut import Cut, Cuts
from ccsfs.features.transactions.overlay import Overlay
from ccsfs.features.transactions.scratch_log import Head, ScratchLog
from ccsfs.features.transactions.source import Lost
from ccsfs.protocol.encoding import as_text
from ccsfs.workspace.backing import Backing
from coordinator.rules.addresses import Address
from coordinator.rules.agents import GITS, Agent, Role
from coordinator.rules.transactions import Lease
from coordinator.text.globs import within

MOST_OPEN: Final = 1000
MOST_LEASE_SECONDS: Final = 86400.0


def _expired() -> Problem:
    message = "the transaction has ended, its lease has lapsed, or the daemon has restarted; begin again."
    return Problem(message, HTTPStatus.GONE, reason="expired")


class Transaction:
    def __init__(self, agent: Agent, cut: Cut, folder: str, read_only: bool, lease_seconds: float) -> None:
        self.id = secrets.token_hex(8)
        self.root = f"{state_paths.CONTROL_FOLDER}/{state_paths.VIEWS}/{self.id}"  # Where the mount shows it.
        self.agent = agent
        self.cut = cut
        head = Head([one.key for one in agent.lineage()], agent.label, agent.command, read_only, cut.time_ns)
        prefix = os.path.join(folder, self.id)
        self.overlay = Overlay(cut, prefix, ScratchLog(prefix, head))
        self.read_only = read_only
        self.lease = Lease(lease_seconds, time.monotonic())
        self.declared: list[bytes] | None = None  # The files and folders that it may read.
        self.runs_command = False  # The agent's descendants work in it, and it ends with the agent.
        self.is_throwaway = False  # It can neither commit nor leave drafts.
        self.shares_git = False  # Its command may reach the live git folders.
        self.is_open = True  # Until its commit begins.
        self.lost: dict[bytes, Lost] = {}  # A command may overlook an error; the commit does not.
        self.removed_by_git: set[bytes] = set()
        self.why: str | None = None  # In place of the agent's reason.
        self.messages: dict[Address, MessageEdit] = {}  # Those that its commit sends or takes.
        self.informed: set[bytes] = set()  # The paths whose last writer is git, or has read them here itself.
        self.looked_at: set[bytes] = set()  # Those that a command has shown whole, or filtered into their replacement.
        self._readers: dict[bytes, set[Agent]] = {}
        self._last_use: dict[bytes, int] = {}  # For each path, the place of its last read or write among all of them.
        self._uses = itertools.count()

    def note_read(self, agent: Agent, path: bytes, is_look: bool = False) -> None:
        if agent.role is Role.PROGRAM and not self.read_only:
            self._readers.setdefault(path, set()).add(agent)
            self._last_use[path] = next(self._uses)
            if is_look or agent.shows:
                self.looked_at.add(path)

    def note_rename(self, source: bytes, target: bytes) -> None:
        """In `sort f > t; mv t f`, the target is read after the source was begun."""
        if target in self._readers and self._last_use[target] > self._last_use.get(source, math.inf):
            self.looked_at.add(target)

    def note_write(self, agent: Agent, path: bytes) -> None:
        self._last_use[path] = next(self._uses)
        if agent.role in GITS or agent in self._readers.get(path, ()):
            self.informed.add(path)
        else:
            self.informed.discard(path)

    def renew(self) -> bool:
        """Whether it can still be used."""
        return self.is_open and self.lease.renew(time.monotonic())

    def ensure_open(self) -> None:
        if not self.renew():
            raise _expired()

    @contextlib.contextmanager
    def answering(self) -> Iterator[None]:
        """Around work that reads the cut and may yield: nothing is handed out of one that has ended meanwhile."""
        try:
            yield
        except Lost as lost:
            if self.is_open:
                self.lost[lost.path] = lost
                facts = {"reason": "lost", "path": as_text(lost.path)}
                raise Problem(f"{lost.strerror} Begin again.", HTTPStatus.CONFLICT, **facts) from None
        if not self.is_open:
            raise _expired()

    def may_read(self, path: bytes) -> bool:
        scopes = self.declared
        return scopes is None or any(within(path, scope) for scope in scopes)


class Transactions:
    def __init__(self, backing: Backing) -> None:
        self._folder = os.path.join(state_paths.state_folder(backing.folder), state_paths.SCRATCH)
        names = os.listdir(self._folder) if os.path.isdir(self._folder) else []
        self.leftovers = [os.path.join(self._folder, name) for name in names]  # Of the last daemon's transactions.
        self.cuts = Cuts(backing, self._folder)
        self.open: dict[str, Transaction] = {}
        self.commands: dict[Agent, Transaction] = {}  # By the process that runs each.
        self.on_commands: Callable[[bool], None] = lambda _: None  # They have changed. Is there any now?
        self.on_end: Callable[[Transaction], None] = lambda _: None
        self.on_drop: Callable[[bytes], None] = lambda _: None  # Of a checkpoint, by its name.
        self.begun = trio.Event()

    def ensure_room(self) -> None:
        if len(self.open) >= MOST_OPEN:
            raise Problem(f"{MOST_OPEN} transactions are open; end some first.", HTTPStatus.TOO_MANY_REQUESTS)

    def add(self, agent: Agent, read_only: bool, lease_seconds: float, runs_command: bool) -> Transaction:
        os.makedirs(self._folder, 0o700, exist_ok=True)
        transaction = Transaction(agent, self.cuts.start(), self._folder, read_only, lease_seconds)
        self.open[transaction.id] = transaction
        cycles.free_with(transaction, transaction.overlay.root, transaction.cut.root)
        if runs_command:
            transaction.runs_command, self.commands[agent] = True, transaction
            self.on_commands(True)
        self.begun.set()
        return transaction

    def restore_runners(self, runners: list[tuple[Agent, str, bool]]) -> None:
        """Each runs a command whose transaction, of that id and throwaway or not, has ended with an earlier daemon."""
        for agent, identity, is_throwaway in runners:
            self.end(transaction := self.add(agent, True, 0, False))
            transaction.id, transaction.is_throwaway, self.commands[agent] = identity, is_throwaway, transaction
        self.on_commands(bool(self.commands))

    def make_throwaway(self, transaction: Transaction, shares_git: bool) -> None:
        transaction.is_throwaway, transaction.shares_git, transaction.overlay.log = True, shares_git, None
        self.on_commands(True)

    def of(self, agent: Agent) -> Transaction | None:
        """The transaction whose command this process is part of."""
        above = agent.launcher or agent.parent if self.commands else None
        while above and above not in self.commands:
            above = above.launcher or above.parent
        return self.commands[above] if above and not above.ended else None

    def named(self, identity: str) -> Transaction:
        """Renews its lease."""
        transaction = self.open.get(identity)
        if transaction is None or not transaction.renew():
            raise _expired()
        return transaction

    def end(self, transaction: Transaction) -> None:
        if self.open.pop(transaction.id, None):
            transaction.is_open = False
            self.cuts.end(transaction.cut)
            transaction.overlay.close()
            self.on_end(transaction)
            self.free_runner(transaction.agent, transaction.id)

    def free_runner(self, agent: Agent, identity: str) -> None:
        """After a throwaway transaction, its runner goes on, live."""
        if (transaction := self.commands.get(agent)) and transaction.id == identity and transaction.is_throwaway:
            del self.commands[agent]
            self.on_commands(bool(self.commands))

    def forget_ended_runners(self) -> None:
        """Until its runner ends, a command is kept out of the live tree even if its transaction is over."""
        for agent in [agent for agent in self.commands if agent.ended]:
            del self.commands[agent]
            self.on_commands(bool(self.commands))

    def purge(self, scope: bytes) -> None:
        for cut in self.cuts.open:
            cut.purged.append(scope)
