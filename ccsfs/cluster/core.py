"""Puts the parts of a host together, and is all that the rest of the daemon knows of them."""

import contextlib
import errno
import logging
import os
import re
import socket
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from typing import Any, Final

import trio

from ccsfs.base.errors import UserError
from ccsfs.base.linux import proc, syscalls
from ccsfs.base.mount_options import Shared
from ccsfs.base.text import printable
from ccsfs.cluster import claims, joining, publishing, routes
from ccsfs.cluster.following import Follower
from ccsfs.cluster.link import Link
from ccsfs.cluster.locks import CutOff, Locks, cut_off
from ccsfs.cluster.mirror import Mirror
from ccsfs.cluster.named_views import NamedViews
from ccsfs.cluster.outgoing import Outgoing, PendingCommit
from ccsfs.cluster.rollback import Rollback
from ccsfs.cluster.scan import Scan
from ccsfs.cluster.sharing import Sharing
from ccsfs.cluster.tree import SharedTree
from ccsfs.cluster.upkeep import Upkeep
from ccsfs.cluster.writers import Writers
from ccsfs.engine.replication import Replication
from ccsfs.features.guard import Guard
from ccsfs.fuse.live import LiveTree
from ccsfs.workspace.settings import SETTINGS_FILE
from coordinator.rules.agents import Agent
from coordinator.rules.model import Content, File, Reason
from coordinator.state.journal import Commit
from coordinator.store.interface import Batch, StoreError, Unreachable
from coordinator.store.postgres.commits import SharedCommit
from coordinator.store.postgres.connection import Address
from coordinator.store.postgres.database import PostgresClient
from coordinator.store.postgres.footprints import Footprint
from coordinator.store.postgres.lock_requests import LockRequest
from coordinator.store.postgres.replica import HOST, PURGE, Replica, Undecided

log = logging.getLogger(__name__)

VERDICT_SECONDS: Final = 5.0
"""How long a commit waits for a database that is out of reach, before it is taken back."""

_NAME: Final = claims.HOST_NAME
_RUNNING_IN: Final = "shared boot"
_START_SECONDS = 2.0
_STOP_SECONDS = 5.0
_REMEDIES: dict[int | None, str] = {
    errno.EPROTO: "",
    errno.EACCES: "; use a role that owns the schema ccsfs, or may create it",
    errno.EROFS: "; name the primary server, and turn default_transaction_read_only off",
    errno.ENOSPC: "; make room there, then mount again",
}


class Hosts(Replication):
    def __init__(self, guard: Guard, shared: Shared, address: Address, state_folder: str, locks: Locks) -> None:
        replica, sharing = guard.coordinator.store, guard.classes
        assert isinstance(replica, Replica) and isinstance(sharing, Sharing)
        self.guard, self.replica, self.sharing = guard, replica, sharing
        self.workspace, self.address, self._accepts_differences = shared.workspace, address, shared.join
        if (membership := replica.membership()) and membership.name != self.workspace:
            remedy = f"mount it with --workspace {printable(membership.name)}, or with --leave first"
            raise UserError(f"this folder belongs to the workspace {printable(membership.name)}; {remedy}.")
        if (host_id := replica.fact(HOST)) is None:
            replica.write_own(Batch(facts={HOST: (host_id := str(uuid.uuid4()))}))
        self._id = host_id
        self.holds = locks
        self.writers = Writers(guard, self.holds)
        self.outgoing = Outgoing(guard, replica, sharing, self.holds, self._wake)
        self.mirror = Mirror(guard, replica, state_folder)
        self._taking = Rollback(guard, replica, self.outgoing, self.mirror)
        self._follower = Follower(guard, replica, self.outgoing, self.mirror, self._taking)
        self.link = Link(guard, replica, self.connect, self.holds, self.outgoing, self._follower, self._taking)
        self.survey = Scan(guard, replica, sharing, self.outgoing)
        self.upkeep = Upkeep(self)
        self._names = NamedViews(guard.coordinator, replica)
        self._names_changed = trio.Event()
        self.outgoing.on_views = lambda paths: self._note_views(map(guard.coordinator.files.peek, paths))
        self._ticking = trio.Event()
        self.name = self.outgoing.host = replica.fact(_NAME) or ""
        self.outgoing.on_commit, self.outgoing.on_doubt = self.writers.note, self.survey.notice
        assert isinstance(guard.claims, claims.SharedClaims)
        self._claims = guard.claims
        self._taking.on_records, self._follower.on_arrival = self._records_changed, self._arrived
        self.link.on_connected, self.link.on_clock = self._connected, self._claims.set_clock
        guard.coordinator.on_change.append(self._changed)
        if membership and membership.is_complete:
            self.outgoing.begin()

    def connect(self) -> PostgresClient:
        """For a thread."""
        postgres, membership = PostgresClient(self.address, self.workspace, self._id), self.replica.membership()
        try:
            if membership and membership.id != postgres.identity:
                remedy = "check --store, or mount with --leave, and join again"
                raise Unreachable(f"this folder belongs to a workspace in another database; {remedy}", errno.EPROTO)
            wanted = os.environ.get("CCSFS_HOST") or socket.gethostname().partition(".")[0]
            postgres.name = postgres.enrol(self.name or re.sub(r"[^\w.-]", "-", wanted)[:32] or "host")
        except BaseException:
            postgres.close()
            raise
        return postgres

    def tree(self, *parts: Any) -> LiveTree:
        return SharedTree(self, *parts)

    # From the mount to the unmount

    async def prepare(self) -> None:
        """Before the mount. Only a first one needs the database."""
        replica, membership = self.replica, self.replica.membership()
        try:
            if not (membership and membership.is_complete):
                postgres = await self.link.open()
                replica.write_own(Batch(facts={_NAME: postgres.name}))
                self.name = self.outgoing.host = self._claims.waiters.host = postgres.name
                await joining.join(self, postgres, self._accepts_differences)
                self._claims.reload()
                self.outgoing.begin()
            else:
                await self._follower.resume()
                if replica.fact(_RUNNING_IN) not in (None, "", proc.boot_id()):
                    await joining.restore(self)  # A power cut may have taken from the disk what the journal has.
                await self._try_database()
        except StoreError as problem:
            remedy = _REMEDIES.get(problem.errno, "; check --store, and that the server lets you in")
            raise UserError(f"the workspace at {self.address} cannot be joined: {problem}{remedy}.") from None
        except OSError as problem:
            subject = printable(problem.filename or "a file")
            raise UserError(f"{subject} cannot be brought up to date ({problem.strerror}); mend that first.") from None
        finally:
            self.link.close()
        replica.write_own(Batch(facts={_RUNNING_IN: proc.boot_id()}))
        await trio.to_thread.run_sync(replica.sync)

    async def _try_database(self) -> None:
        """One that is out of reach does not prevent the mount. One that is not this folder's does."""
        try:
            with trio.move_on_after(_START_SECONDS):
                await self.link.open()
                await self.link.check_journal()
        except StoreError as problem:
            if problem.errno == errno.EPROTO:
                raise

    def tasks(self) -> list[Callable[[], Awaitable[None]]]:
        self.mirror.is_mounted = True
        return [
            self.link.run,
            self._tick,
            self._take_back_overdue,
            self._share_views,
            self._claims.tend,
            self.mirror.refresh_open_files,
            self.survey.run,
            self.survey.share_leftovers,
            self.upkeep.prune,
            self.upkeep.follow_purges,
        ]

    async def announce(self, ready: Callable[[], None]) -> None:
        """Gives a short absence the time to be made up before anybody is told that the mount is ready."""
        with trio.move_on_after(_START_SECONDS):
            await self.link.tried.wait()
        ready()

    async def finish(self) -> None:
        """After the unmount. What is still undecided then is taken up again by the next mount."""
        self.mirror.is_mounted = False
        if self.outgoing.fates or self.holds.all:
            for hold in self.holds.all:
                hold.users = 0
            with trio.move_on_after(0 if self.holds.outage else _STOP_SECONDS):
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self.link.run)
                    await self.verdicts(list(self.outgoing.fates.values()))
                    await self.catch_up()
                    nursery.cancel_scope.cancel()
        with contextlib.suppress(OSError):
            syscalls.sync_filesystem(self.guard.backing.fd)
            self.replica.write_own(Batch(facts={_RUNNING_IN: ""}))

    def _wake(self) -> None:
        self.link.wake()

    def start_ticking(self) -> None:
        self._ticking.set()

    async def _tick(self) -> None:
        while True:
            if not self.writers.holding:
                self._ticking = trio.Event()
                await self._ticking.wait()
            await trio.sleep(self.writers.tick_seconds())
            self.writers.tick()

    async def _take_back_overdue(self) -> None:
        """A database that is only slow is waited for."""
        outgoing, link = self.outgoing, self.link

        def is_overdue(one: Undecided) -> bool:
            since = outgoing.fates[one.commit.id].since
            has_failed = bool(self.holds.outage) or since < link.failed_at
            return has_failed and not one.is_foreign and time.monotonic() - since > VERDICT_SECONDS

        while True:
            if all(one.is_foreign for one in outgoing.undecided()):
                outgoing.made = trio.Event()
                await outgoing.made.wait()
            await trio.sleep(VERDICT_SECONDS / 20)
            await link.take_back(is_overdue, Reason.CUT_OFF, cut_off(link.failure))

    def _note_views(self, files: Iterable[File | None]) -> None:
        self._names.note(files)
        if self._names.changed:
            self._names_changed.set()

    async def _share_views(self) -> None:
        """One commit at a time, so that they gather in memory while the database is out of reach."""
        while True:
            await self._names_changed.wait()
            self._names_changed = trio.Event()
            while views := self._names.take():
                commit = SharedCommit(os.urandom(16), self.name, views=views)
                self.replica.write_shared(Batch(), Undecided(commit, Footprint(), is_foreign=True))
                await self.verdicts([self.outgoing.fates[commit.id]])

    def _changed(self, commit: Commit) -> None:
        self.upkeep.grown.set()
        if any(change.file.path == SETTINGS_FILE for change in commit.changes):
            self.survey.notice(b"")

    def _arrived(self, commit: SharedCommit) -> None:
        if commit.views and not self.mirror.is_joining:
            self._names.adopt(commit)
        if commit.records:
            self._records_changed({kind for kind, *_ in commit.records})

    def _records_changed(self, kinds: set[str]) -> None:
        if PURGE in kinds:
            self.upkeep.purges_arrived.set()
        if kinds & claims.KINDS:
            self._claims.reload()

    def _connected(self) -> None:
        self.after_exits()
        self._claims.wake()

    def after_exits(self) -> None:
        """The other hosts cannot see that a name's command, or a claim's holder, has ended."""
        self._note_views(self.guard.coordinator.views.unsaved)
        if self._claims.active and not self.holds.outage:
            with self._claims.changing():
                pass

    # For the ways in that are no file operations

    def publishing(
        self, agent: Agent, contents: Mapping[bytes, Content], read: Iterable[bytes], listed: Iterable[bytes]
    ) -> contextlib.AbstractAsyncContextManager[None]:
        return publishing.publishing(self, agent, contents, read, listed)

    answer = routes.answer
    status = routes.status

    async def verdicts(self, fates: Iterable[PendingCommit]) -> PendingCommit | None:
        """Returns the first that was taken back."""
        fates = list(fates)
        for fate in fates:
            await fate.known.wait()
        return next((fate for fate in fates if fate.loss), None)

    @contextlib.asynccontextmanager
    async def holding(self, agent: Agent, written: list[bytes], read: Iterable[bytes] = ()) -> AsyncIterator[None]:
        """Raises `Busy` or `CutOff`."""
        footprint = Footprint.of(written, read)
        hold = self.writers.covering(footprint, only_streams=True) if written and not footprint.reads else None
        if hold:
            hold.users += 1
        else:
            ask = LockRequest(
                footprint, written[0] if written else b"", f"{agent.label}@{self.name}", time.time(), brief=True
            )
            hold = await self.holds.acquire(ask, is_patient=True)
        try:
            yield
        finally:
            self.holds.release(hold)

    async def catch_up(self) -> None:
        """With all that any host has been told is saved, if the database is within reach."""
        with contextlib.suppress(CutOff):
            async with self.holding(self.guard.coordinator.agents.foreign, []):
                pass
