"""Asks git which files differ from HEAD.

To look at each file of a large tree takes a while. But nothing changes behind a mount in place. So while HEAD and the
index stay, git is asked only about what the journal has had since the last time.
"""

import itertools
from collections.abc import Hashable
from functools import partial
from typing import NamedTuple

from msgspec import Struct

from ccsfs.base import retry
from ccsfs.features.history.worker import Worker, Workers
from ccsfs.workspace.content import folders_above
from ccsfs.workspace.git import Git, Repository
from ccsfs.workspace.git.config import Config
from ccsfs.workspace.git.runner import GitFailed
from ccsfs.workspace.git.work_tree import Changed

_MOST_PATHS = 200  # Git compares each with each entry of the index.
_MOST_ENTRIES = 5000
_SETTINGS = b".gitignore", b".gitattributes"


class Scan(NamedTuple):
    stamp: Hashable
    last_id: int  # Of the journal, before git was asked.
    head: str | None
    config: Config
    found: list[Changed]
    contents: dict[tuple[bytes, bytes], bytes]  # HEAD's, by path and blob.


class Scanner(Struct, eq=False):
    _git: Git
    _workers: Workers
    _is_in_place: bool
    _last: Scan | None = None

    async def scan(self, repository: Repository) -> Scan:
        """Raises `GitFailed`."""
        disk, top, last = self._git.disk, repository.location.top, self._last
        repository.refresh()
        if (config := await retry.run(repository.config)) is None:
            raise GitFailed
        repository.refresh()  # The settings say which files hold the ignore rules.
        stamp = repository, repository.index_stamp, repository.excludes_stamp
        last_id, written = await self._workers.run(partial(_written_after, last.last_id if last else None))
        head, found = await repository.work_tree.head(), None
        if self._is_in_place and last and (last.stamp, last.head) == (stamp, head) and written is not None:
            paths = {path[len(top) + 1 :] for path in map(disk.absolute, written) if path.startswith(top + b"/")}
            if len(paths) <= _MOST_PATHS and not self._has_inner_repository(top, last.found):
                again = await repository.work_tree.changes(head, [*paths], are_few=True) if paths else []
                paths.update(one.path for one in again)
                found = [one for one in last.found if one.path not in paths] + again
        if found is None:
            found = await repository.work_tree.changes(head, [disk.root[len(top) + 1 :]], are_few=False)
        known = last.contents if last else {}
        contents = {key: known[key] for one in found if (key := (one.path, one.blob)) in known}
        new = [one for one in found if one.head_mode and (one.path, one.blob) not in contents]
        for one, data in zip(new, await repository.work_tree.contents(new), strict=True):
            contents[one.path, one.blob] = data
        self._last = Scan(stamp, last_id, head, config, found, contents)
        return self._last

    def _has_inner_repository(self, top: bytes, found: list[Changed]) -> bool:
        """`git init` takes the untracked files of its folder, and leaves nothing in the journal."""
        folders = {folder for one in found if not one.is_tracked for folder in folders_above(one.path)}
        return any(self._git.disk.status(b"%s/%s.git" % (top, folder)) for folder in folders)


def _written_after(known_id: int | None, worker: Worker) -> tuple[int, set[bytes] | None]:
    """The journal's last id, and the files with later entries than the known one. None if others may differ too."""
    with worker.history() as history:
        rows = [] if known_id is None else history.rows(known_id + 1, None, with_messages=False)
        last_id, later = history.last_id(), list(itertools.islice(rows, _MOST_ENTRIES))
    moves_folder = any(row.file is None or (row.other_path and row.path.endswith(b"/")) for row in later)
    if len(later) == _MOST_ENTRIES or moves_folder or any(row.path.endswith(_SETTINGS) for row in later):
        return last_id, None
    return last_id, {row.path for row in later if not row.path.endswith(b"/")}
