"""What the daemon makes differently when it is to be a host."""

from typing import Any

from ccsfs.base.errors import EXIT_MISUSE, UserError
from ccsfs.base.mount_options import Shared
from ccsfs.cluster.claims import SharedClaims
from ccsfs.cluster.core import Hosts
from ccsfs.cluster.locks import Locks
from ccsfs.cluster.sharing import Sharing
from ccsfs.features.guard import Guard
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.git import Git
from ccsfs.workspace.settings import LiveSettings
from coordinator.state.coordinator import Coordinator
from coordinator.store.interface import Store, StoreError
from coordinator.store.postgres.connection import Address
from coordinator.store.postgres.replica import Replica


class Hosting:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        try:
            self._address = Address(shared.url)
        except StoreError as problem:
            raise UserError(f"{problem}.", EXIT_MISUSE) from None

    def classifier(self, backing: Backing, settings: LiveSettings, git: Git, store: Store) -> Sharing:
        assert isinstance(store, Replica)
        return Sharing(backing, settings, git, paths=store.paths)

    def claims(self, coordinator: Coordinator, *parts: Any) -> SharedClaims:
        self._locks = Locks(lambda: self._hosts.link.wake())
        return SharedClaims(coordinator, parts, self._locks)

    def hosts(self, guard: Guard, state_folder: str) -> Hosts:
        self._hosts: Hosts = Hosts(guard, self._shared, self._address, state_folder, self._locks)
        return self._hosts
