"""What the daemon makes differently when it is to be a host."""

import functools

from ccsfs.base.errors import EXIT_MISUSE, UserError
from ccsfs.base.mount_options import Shared
from ccsfs.cluster.core import Hosts
from ccsfs.cluster.sharing import Sharing
from ccsfs.engine.core import Guard
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.disk_space import DiskSpace
from ccsfs.workspace.settings import LiveSettings
from coordinator.store.interface import StoreError
from coordinator.store.postgres.connection import Address
from coordinator.store.postgres.replica import Replica


class Hosting:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        try:
            self._address = Address(shared.url)
        except StoreError as problem:
            raise UserError(f"{problem}.", EXIT_MISUSE) from None

    def guard(
        self, backing: Backing, settings: LiveSettings, store: Replica, mountpoint: str, state_folder: str
    ) -> Guard:
        classifier = functools.partial(Sharing, paths=store.paths)
        guard = Guard(backing, settings, store, mountpoint, DiskSpace(backing.fd, state_folder), classifier)
        guard.hosts = Hosts(guard, self._shared, self._address, state_folder)
        return guard
