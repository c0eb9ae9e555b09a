"""Keeps a plan from damaging a repository or a database, whose files are of use only together.

The journal has such files only as they were when they were removed, and knows nothing of what has become of them since.
"""

from collections.abc import Collection, Iterator

from ccsfs.features.history.worker import Worker
from ccsfs.protocol.encoding import as_text
from ccsfs.workspace import repositories
from ccsfs.workspace.classes import by_name
from coordinator.rules.model import ABSENT, DATABASE_LOGS, Content, FileClass
from coordinator.text.globs import within

Left = tuple[bytes, str]

_TOGETHER_SECONDS = 60.0


def place_of(worker: Worker, path: bytes, named: Collection[bytes]) -> repositories.Place | None:
    """None also if the caller has named something in that very folder, or the settings guard the file."""
    place = repositories.place_of(path)
    if place is None or any(within(one, place.folder[:-1]) for one in named):
        return None
    worker.look([path])
    return place if path.endswith(b"/") or worker.found[path].kind is not FileClass.GUARDED else None


def spare_repositories(
    worker: Worker, wanted: dict[bytes, Content], sources: dict[bytes, bytes], vacated: set[bytes], named: list[bytes]
) -> Iterator[Left]:
    """One that is gone comes back whole. One that is there may move, and gets back its objects, but no old ref."""
    for path in list(wanted):
        if (place := place_of(worker, path, named)) is None:
            continue
        if path in sources and (present := worker.present(sources[path])).digest != ABSENT:
            wanted[path] = present
        elif worker.present(path).digest != ABSENT:
            del wanted[path]
        elif worker.present(place.marker).digest != ABSENT and not place.is_object():
            del wanted[path]
            if place.is_vital():
                folder = as_text(place.folder[:-1])
                yield place.folder, f"is a repository now, so it gets only objects; for the rest, restore {folder}"
    for path in vacated - set(sources.values()):
        if place := place_of(worker, path, named):
            vacated.remove(path)
            if path == place.marker and path not in wanted and worker.present(path).digest != ABSENT:
                yield place.folder, "is a repository, and stays"


def spare_databases(
    worker: Worker, wanted: dict[bytes, Content], sources: dict[bytes, bytes], named: list[bytes]
) -> Iterator[Left]:
    """A log is replayed onto whatever file has its database's name, so it comes back only with its own."""
    for path in [path for path in wanted if by_name.database_of(path) and path not in sources and path not in named]:
        database = by_name.database_of(path)
        assert database
        if worker.present(path).digest == wanted[path].digest or worker.found[path].kind is FileClass.GUARDED:
            continue
        is_gone = worker.present(database).digest == ABSENT
        last = last_removal(worker, database)
        if not is_gone or (database in wanted and (last is None or last[1].digest != wanted[database].digest)):
            del wanted[path]
            yield path, f"is left out, since it may not fit {as_text(database)}; to get it anyway, restore it by name"


def logs_of(worker: Worker, database: bytes, content: Content) -> dict[bytes, Content]:
    """Those that were removed along with it, if it is to come back with that content."""
    own = last_removal(worker, database) if worker.present(database).digest == ABSENT else None
    if own is None or own[1].digest != content.digest:
        return {}
    removals = ((path, last_removal(worker, path)) for path in (database + end for end in DATABASE_LOGS))
    return {
        path: found[1]
        for path, found in removals
        if found and abs(found[0] - own[0]) <= _TOGETHER_SECONDS and worker.present(path).digest == ABSENT
    }


def last_removal(worker: Worker, path: bytes) -> tuple[float, Content] | None:
    """Its time and what it took, if the journal's last word on the path is that."""
    with worker.history() as history:
        file = history.file_at(path)
        last = history.last(file) if file else None
        before = history.before(file, last.number) if last and not last.exists else None
    return (last.time, before.content()) if last and before and before.exists else None
