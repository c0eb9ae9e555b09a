"""A host from before its mount to after its unmount."""

import contextlib
import errno
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Final

import trio

from ccsfs.base.errors import UserError
from ccsfs.base.linux import proc, syscalls
from ccsfs.base.text import printable
from ccsfs.cluster.acquiring import Acquirer
from ccsfs.cluster.claims import SharedClaims
from ccsfs.cluster.disk import Disk
from ccsfs.cluster.following import Follower
from ccsfs.cluster.joining import Joining
from ccsfs.cluster.link import Link
from ccsfs.cluster.locks import Locks
from ccsfs.cluster.named_views import NamedViews
from ccsfs.cluster.outgoing import Outgoing
from ccsfs.cluster.pending import PendingCommits, first_lost
from ccsfs.cluster.replication import SharedReplication
from ccsfs.cluster.routes import HostRoutes
from ccsfs.cluster.scan import Scan
from ccsfs.cluster.upkeep import Upkeep
from ccsfs.cluster.writers import Writers
from ccsfs.workspace.backing import Backing
from coordinator.store.interface import Batch, StoreError
from coordinator.store.postgres.replica import Replica

_RUNNING_IN: Final = "shared boot"
_START_SECONDS = 2.0
_STOP_SECONDS = 5.0
_REMEDIES: dict[int | None, str] = {
    errno.EPROTO: "",
    errno.EACCES: "; use a role that owns the schema ccsfs, or may create it",
    errno.EROFS: "; name the primary server, and turn default_transaction_read_only off",
    errno.ENOSPC: "; make room there, then mount again",
}


@dataclass(eq=False)
class Hosts:
    replication: SharedReplication
    routes: HostRoutes
    upkeep: Upkeep
    scan: Scan
    _replica: Replica
    _backing: Backing
    _locks: Locks
    _acquirer: Acquirer
    _pending: PendingCommits
    _writers: Writers
    _outgoing: Outgoing
    _disk: Disk
    _follower: Follower
    _link: Link
    _joining: Joining
    _claims: SharedClaims
    _named_views: NamedViews

    @property
    def name(self) -> str:
        return self._replica.host_name

    async def prepare(self) -> None:
        """Before the mount. Only a first one needs the database."""
        replica, membership = self._replica, self._replica.membership()
        try:
            if not (membership and membership.is_complete):
                postgres = await self._link.open()
                replica.set_host_name(postgres.name)
                await self._joining.join(postgres)
                self._claims.reload()
                self._outgoing.begin()
            else:
                await self._follower.resume()
                if replica.fact(_RUNNING_IN) not in (None, "", proc.boot_id()):
                    await self._joining.restore()  # A power cut may have taken from the disk what the journal has.
                await self._try_database()
        except StoreError as problem:
            remedy = _REMEDIES.get(problem.errno, "; check --store, and that the server lets you in")
            raise UserError(f"the workspace at {self._link.address} cannot be joined: {problem}{remedy}.") from None
        except OSError as problem:
            subject = printable(problem.filename or "a file")
            raise UserError(f"{subject} cannot be brought up to date ({problem.strerror}); mend that first.") from None
        finally:
            self._link.close()
        replica.write_own(Batch(facts={_RUNNING_IN: proc.boot_id()}))
        await trio.to_thread.run_sync(replica.sync)

    async def _try_database(self) -> None:
        """One that is out of reach does not prevent the mount. One that is not this folder's does."""
        try:
            with trio.move_on_after(_START_SECONDS):
                await self._link.open()
                await self._link.check_journal()
        except StoreError as problem:
            if problem.errno == errno.EPROTO:
                raise

    def tasks(self) -> list[Callable[[], Awaitable[None]]]:
        self._disk.is_mounted = True
        return [
            self._link.run,
            self._link.roll_back_overdue,
            self._writers.run,
            self._named_views.run,
            self._claims.run,
            self._disk.refresh_open_files,
            self.scan.run,
            self.scan.share_leftovers,
            self.upkeep.prune,
            self.upkeep.follow_purges,
        ]

    async def announce(self, ready: Callable[[], None]) -> None:
        """Gives a short absence the time to be made up before anybody is told that the mount is ready."""
        with trio.move_on_after(_START_SECONDS):
            await self._link.tried.wait()
        ready()

    async def finish(self) -> None:
        """After the unmount. What is still undecided then is taken up again by the next mount."""
        self._disk.is_mounted = False
        if self._pending.by_id or self._locks.all:
            for lock in self._locks.all:
                lock.users = 0
            with trio.move_on_after(0 if self._locks.outage else _STOP_SECONDS):
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._link.run)
                    await first_lost(self._pending.by_id.values())
                    await self._acquirer.catch_up()
                    nursery.cancel_scope.cancel()
        with contextlib.suppress(OSError):
            syscalls.sync_filesystem(self._backing.fd)
            self._replica.write_own(Batch(facts={_RUNNING_IN: ""}))

    def after_exits(self) -> None:
        """The other hosts cannot see that a name's command, or a claim's holder, has ended."""
        self._named_views.note_unsaved()
        self._claims.note_exits()
