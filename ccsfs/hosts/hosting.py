"""What the daemon makes differently when it is to be a host."""

import functools

from ccsfs.backing import Backing
from ccsfs.errors import EXIT_MISUSE, UserError
from ccsfs.guard.core import Guard
from ccsfs.guard.room import Room
from ccsfs.hosts.core import Hosts
from ccsfs.hosts.sharing import Sharing
from ccsfs.mounting.start import Shared
from ccsfs.settings import LiveSettings
from coordinator.hosts.connection import Address
from coordinator.hosts.replica import Replica
from coordinator.store import StoreError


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
        guard = Guard(backing, settings, store, mountpoint, Room(backing.fd, state_folder), classifier)
        guard.hosts = Hosts(guard, self._shared, self._address, state_folder)
        return guard
