"""`ccsfs report` reads the store itself. This brings the store up to date for it, and says where it is."""

import trio

from ccsfs.base.state_paths import DATABASE, state_folder
from ccsfs.features.history.routes import past
from ccsfs.features.history.worker import Worker
from ccsfs.features.lineage import lineage
from ccsfs.features.unconverted import Request
from ccsfs.protocol.encoding import Report


async def locate(request: Request) -> Report:
    guard, path = request.guard, request.path("", of_messages=True)

    def work(worker: Worker) -> Report:
        worker.settle()
        is_folder = past.is_folder(worker, path)
        was_refused = any(one.path == path for one in list(guard.coordinator.refusals))
        if not is_folder and worker.found[path].version.number == 0 and not was_refused:
            raise past.no_history(worker, path)
        as_of = trio.from_thread.run(lineage.store_reads, guard)
        with worker.history():  # Which first moves the redo log's commits into the database.
            database = f"{state_folder(guard.backing.folder)}/{DATABASE}"
            return {"database": database, "workspace": guard.mountpoint, "is_folder": is_folder, "as_of": as_of}

    return await guard.workers.run(work)
