"""`ccsfs report` reads the store itself. This brings the store up to date for it, and says where it is."""

from collections.abc import Awaitable, Callable

import trio
from msgspec import Struct

from ccsfs.base.state_paths import DATABASE, state_folder
from ccsfs.features.history import versions
from ccsfs.features.history.worker import Worker, Workers
from ccsfs.features.requests import Request, Route
from ccsfs.protocol.encoding import as_bytes, as_text
from ccsfs.protocol.history import Scope, StoreReply
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.settings import LiveSettings
from coordinator.state.coordinator import Coordinator


class StoreRoutes(Struct, eq=False):
    _mountpoint: str
    _settings: LiveSettings
    _coordinator: Coordinator
    _backing: Backing
    _workers: Workers
    _store_reads: Callable[[], Awaitable[float]]

    @Route("GET", "/store", reads_all=True)
    async def locate(self, request: Request[Scope]) -> StoreReply:
        path = as_bytes(request.arguments.get("path", ""))

        def work(worker: Worker) -> StoreReply:
            worker.settle()
            is_folder = versions.is_folder(worker, path)
            was_refused = any(one.path == path for one in list(self._coordinator.refusals))
            if not is_folder and worker.found[path].version.number == 0 and not was_refused:
                raise versions.no_history(worker, path)
            as_of = trio.from_thread.run(self._store_reads)
            with worker.history():  # Which first moves the redo log's commits into the database.
                database = f"{state_folder(self._backing.folder)}/{DATABASE}"
                return {
                    "database": database,
                    "workspace": self._mountpoint,
                    "is_folder": is_folder,
                    "as_of": as_of,
                    "secrets": self._settings.current.secrets.rules,
                    "secret_copies": list(map(as_text, self._coordinator.secrets.copies())),
                }

        return await self._workers.run(work)
