"""Puts the parts of a host together. The daemon's assembly calls this, and only a host imports it."""

import os

from ccsfs.base.errors import EXIT_MISUSE, UserError
from ccsfs.base.mount_options import Shared
from ccsfs.base.text import printable
from ccsfs.cluster.acquiring import Acquirer
from ccsfs.cluster.claims import SharedClaims, SharedRecords
from ccsfs.cluster.disk import SET_ASIDE, Disk
from ccsfs.cluster.following import Follower
from ccsfs.cluster.hosts import Hosts
from ccsfs.cluster.joining import Joining
from ccsfs.cluster.link import Link
from ccsfs.cluster.locks import Locks, Wakeup
from ccsfs.cluster.named_views import NamedViews
from ccsfs.cluster.outgoing import Outgoing
from ccsfs.cluster.pending import PendingCommits
from ccsfs.cluster.replication import SharedReplication
from ccsfs.cluster.rollback import Rollback
from ccsfs.cluster.routes import HostRoutes
from ccsfs.cluster.scan import Scan
from ccsfs.cluster.sharing import Sharing
from ccsfs.cluster.upkeep import PurgeHere, Upkeep
from ccsfs.cluster.writers import Writers
from ccsfs.engine.claims import LiveClaims
from ccsfs.engine.save import Saves
from ccsfs.features.inbox.messages import Messages
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.clock import Clock
from ccsfs.workspace.git import Git
from ccsfs.workspace.settings import LiveSettings
from coordinator.state.coordinator import Coordinator
from coordinator.store.interface import StoreError
from coordinator.store.postgres.connection import DatabaseAddress
from coordinator.store.postgres.replica import Replica


class Hosting:
    """Call its methods in their order: the engine is made from the first two."""

    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        try:
            self._address = DatabaseAddress(shared.url, shared.base)
        except StoreError as problem:
            raise UserError(f"{problem}.", EXIT_MISUSE) from None

    def classifier(self, backing: Backing, settings: LiveSettings, git: Git, coordinator: Coordinator) -> Sharing:
        store = coordinator.store
        assert isinstance(store, Replica)
        if (membership := store.membership()) and membership.name != self._shared.workspace:
            remedy = f"mount it with --workspace {printable(membership.name)}, or with --leave first"
            raise UserError(f"this folder belongs to the workspace {printable(membership.name)}; {remedy}.")
        self._replica, self._sharing = store, Sharing(backing, settings, git, coordinator.secrets, store.paths)
        return self._sharing

    def claim_records(self) -> SharedRecords:
        self._records = SharedRecords(self._replica)
        return self._records

    def hosts(
        self,
        settings: LiveSettings,
        clock: Clock,
        live_claims: LiveClaims,
        saves: Saves,
        messages: Messages,
        purge_here: PurgeHere,
        state_folder: str,
    ) -> Hosts:
        """A host changes files with the same parts as a save does."""
        coordinator, backing, nodes, barrier = saves.coordinator, saves.backing, saves.nodes, saves.barrier
        inspector, refusals, replica, sharing = saves.inspector, saves.refusals, self._replica, self._sharing
        shared, wakeup, aside_folder = self._shared, Wakeup(), os.path.join(state_folder, SET_ASIDE)

        # From this host to the database
        locks, pending = Locks(wakeup), PendingCommits(replica, wakeup)
        claims, views = SharedClaims(live_claims, self._records, locks), NamedViews(coordinator, replica, pending)
        writers = Writers(nodes, barrier, inspector, locks)
        acquirer = Acquirer(coordinator, replica, saves.judge, refusals, locks, writers)
        scan = Scan(coordinator, replica, backing, nodes, barrier, sharing, inspector, saves.committer)
        outgoing = Outgoing(coordinator, replica, backing, barrier, sharing, locks, pending, writers, scan, views)

        # From the database to this host
        disk = Disk(coordinator, replica, backing, nodes, saves.kernel, barrier, sharing, refusals, aside_folder)
        rollback = Rollback(coordinator, replica, barrier, inspector, refusals, saves, messages, pending, disk, claims)
        follower = Follower(coordinator, replica, clock, backing, barrier, pending, disk, rollback, claims, views)

        link = Link(
            self._address,
            shared.workspace,
            replica,
            barrier,
            wakeup,
            locks,
            pending,
            writers,
            outgoing,
            follower,
            rollback,
            claims,
            views,
        )
        upkeep = Upkeep(coordinator, replica, settings, acquirer, pending, follower, link, aside_folder, purge_here)
        coordinator.on_change += upkeep.note_commit, scan.note_commit
        if (membership := replica.membership()) and membership.is_complete:
            outgoing.begin()
        return Hosts(
            SharedReplication(replica, sharing, saves, wakeup, acquirer, pending, writers, outgoing, scan, disk),
            HostRoutes(replica, sharing, wakeup, locks, acquirer, pending, link, claims),
            upkeep,
            scan,
            replica,
            backing,
            locks,
            acquirer,
            pending,
            writers,
            outgoing,
            disk,
            follower,
            link,
            Joining(replica, backing, sharing, scan, outgoing, disk, link, shared.join),
            claims,
            views,
        )
