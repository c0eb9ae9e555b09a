"""Each owner's uncommitted files, for the top of `ccsfs status`."""

from collections.abc import Collection, Iterable

from ccsfs.features.work.shares import FileWork, Survey, Takes
from ccsfs.protocol.encoding import as_text
from ccsfs.protocol.text.work import PERSON
from ccsfs.protocol.work import OwnedFile, OwnersWork
from coordinator.rules.model import ABSENT


class Summaries:
    """Keeps the last summary's rows, since each takes a diff."""

    def __init__(self) -> None:
        self._rows: dict[FileWork, dict[str, OwnedFile]] = {}

    def files_by_owner(self, works: Iterable[FileWork]) -> dict[str, list[OwnedFile]]:
        self._rows = {work: self._rows.get(work) or {one: _owned(work, one) for one in work.owners()} for work in works}
        files: dict[str, list[OwnedFile]] = {}
        for rows in self._rows.values():
            for owner, row in rows.items():
                files.setdefault(owner, []).append(row)
        return files


def summary(
    survey: Survey, files: dict[str, list[OwnedFile]], is_callers: Takes, running: Collection[str]
) -> list[OwnersWork]:
    """The caller comes first, then the last to have written. `running` has the labels of the processes."""
    times = {owner: version.time for owner, version in survey.versions.items()}
    return [
        {
            "agent": owner,
            "is_caller": is_callers(owner),
            "running": None if owner == PERSON else owner in running,
            "files": files[owner],
        }
        for owner in sorted(files, key=lambda owner: (not is_callers(owner), -times.get(owner, 0)))
    ]


def _owned(work: FileWork, owner: str) -> OwnedFile:
    action, (added, removed) = "changed", work.counts(owner)
    if owner in work.movers:
        action = "moved"
    elif owner == work.writer and ABSENT in (work.head.digest, work.live.digest):
        action = "created" if work.head.digest == ABSENT else "deleted"
    return {
        "path": as_text(work.path),
        "action": action,
        "from": as_text(work.head_path) if action == "moved" else None,
        "added": added,
        "removed": removed,
        "shared_with": [other for other in work.owners() if other != owner],
        "entangled_with": sorted({other for tangle in work.tangles(owner.__eq__) for other in tangle.others}),
    }
