"""A path, an agent or a step that matches nothing is an error: it is most likely mistyped."""

from collections.abc import Iterable
from http import HTTPStatus

from ccsfs.features.history import versions
from ccsfs.features.history.selection import no_such_changes
from ccsfs.features.history.worker import Worker
from ccsfs.features.requests import Problem
from ccsfs.protocol.encoding import as_text
from coordinator.rules.model import ABSENT
from coordinator.store.history import Filter
from coordinator.text.globs import within


def require_paths(worker: Worker, paths: Iterable[bytes]) -> None:
    """Each is there, or has been."""
    for path in paths:
        if not versions.is_folder(worker, path):
            version = worker.found[path].version
            if version.number == 0 and version.digest == ABSENT:
                raise versions.no_history(worker, path)


def require_author(worker: Worker, wanted: Filter) -> None:
    """The filter's agent or step is in the history, at whatever time."""
    ever = Filter(wanted.agent, commit=wanted.commit)
    if ever != Filter():
        worker.settle()
        with worker.history() as history:
            if not history.first_ids(ever):
                raise no_such_changes(ever, history.recent_agents(8))


def require_among(scopes: Iterable[bytes], changed: list[bytes]) -> None:
    """Each file or folder holds one of the changed paths."""
    for scope in scopes:
        if not any(within(path, scope) for path in changed):
            alike = next((path for path in changed if path.rstrip(b"/").endswith(b"/" + scope.split(b"/")[-1])), None)
            remedy = f"did you mean {as_text(alike)}?" if alike else "--dry-run without that path lists them."
            raise Problem(
                f"none of these changes is in {as_text(scope)}, so nothing was done; {remedy}", HTTPStatus.NOT_FOUND
            )
