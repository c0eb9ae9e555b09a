"""Which of the journal's entries git's commits hold, so that an undo can leave those alone.

A path's entries are committed up to the one that brought it HEAD's content. A mere return to that content, as by
`git checkout FILE`, does not count: it has discarded work. Nor does an undo that was taken back. If HEAD's content was
never on the disk, as after one agent's commit of a shared file, only the survey can tell the committed lines from the
others.
"""

import itertools
from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus
from typing import TypeVar

import trio

from ccsfs.base import retry
from ccsfs.engine.refusals import Refused
from ccsfs.features.history import saves
from ccsfs.features.history.items import Item, Layout, Tree
from ccsfs.features.history.worker import Worker
from ccsfs.features.requests import Problem
from ccsfs.features.work.shares import FileWork, Namer, git_mode
from ccsfs.features.work.survey import Surveyor
from ccsfs.workspace.content import folders_above
from ccsfs.workspace.git import Git, Repository
from ccsfs.workspace.git.blobs import blob_id
from ccsfs.workspace.git.runner import GitFailed
from coordinator import tuning
from coordinator.rules.model import ABSENT, NOTHING, Cause, Content, Reason
from coordinator.rules.ownership import BRINGS_BACK
from coordinator.state import trails
from coordinator.store.history import Filter, Row

T = TypeVar("T")


class Committed:
    """For a worker thread."""

    def __init__(self, worker: Worker, surveyor: Surveyor, git: Git) -> None:
        self._worker, self._surveyor, self._git = worker, surveyor, git
        self._repositories: dict[bytes, Repository | None] = {}  # By folder.
        self._heads: dict[Repository | None, dict[bytes, Content]] = {None: {}}
        self._works: dict[Repository | None, dict[bytes, FileWork]] = {None: {}}  # Slow to get, and seldom needed.
        with worker.history() as history:
            self._folder_moves = history.folder_moves()
        self._recent: dict[Repository, dict[bytes, set[bytes]]] = {}

    def of_file(self, item: Item, path: bytes, namer: Namer, taken_back: set[int]) -> tuple[list[Row], FileWork | None]:
        """Its committed entries; and the work in its last content, if the later ones may hold committed lines too."""
        rows = item.rows()
        life = [*self._earlier_rows(item), *rows]
        firsts = {row.file: row for row in reversed(life)}  # Under each of its names, the latest first.
        heads = {file: self._head_content(row) for file, row in firsts.items()}
        last_ids = {file: self._last_id(row, heads[file], taken_back) for file, row in firsts.items()}
        held = [row.id for row in rows if row.id <= (last_ids[row.file] or 0)]
        if any(row.id == last_ids[row.file] and heads[row.file] is not NOTHING for row in life):
            return _up_to(rows, held), None
        mixed = next((file for file, last_id in last_ids.items() if last_id is None), None)
        if mixed is None:
            gone = [row for file, row in firsts.items() if heads[file] is NOTHING]
            has_left_git = any(last_ids[row.file] for row in gone)
            if has_left_git and item.last.content.digest == ABSENT and rows[-1].id not in held:
                held += [rows[-1].id] * self._was_removed_since(gone, rows[-1].time)
            return _up_to(rows, held), None
        arrivals = (row for row in rows if row is firsts[row.file] and row.cause == Cause.MOVE)
        held += (row.id for row in arrivals if last_ids[row.file] is None)
        if work := self._compare(item, path, life, heads[mixed], namer):
            return _up_to(rows, held), work
        return _up_to(rows, held + [row.id for row in rows if row.digest == heads[mixed].digest]), None

    def _earlier_rows(self, item: Item) -> list[Row]:
        """The file's entries from before the item's, also under earlier names, as far as HEAD's. Oldest first."""
        state, later = next(step for step in item.steps if step.row)
        found: list[Row] = []
        head = self._head_content(later) if later else NOTHING
        with self._worker.history() as history:
            while later and len(found) < tuning.MOST_VERSIONS:
                # The item's first entry may be that of another file, which has replaced it.
                departure = saves.origin_of(history, later) if found or state.content.digest != ABSENT else None
                row = departure or history.before(later.file, later.number)
                is_same_file = row and (row.exists or later.cause in BRINGS_BACK or saves.begins_save(history, row))
                if later := row if departure or is_same_file else None:
                    found.append(later)
                    if later.exists and later.digest == head.digest:
                        break
        return found[::-1]

    def _compare(self, item: Item, path: bytes, life: list[Row], head: Content, namer: Namer) -> FileWork | None:
        """None unless both sides have lines."""
        number, digest = None, item.last.content.digest
        if digest == ABSENT:
            if not (last := next((row for row in reversed(life[:-1]) if row.exists), None)):
                return None
            path, number, digest = last.last_path, last.number, last.digest
        work = _from_git(partial(self._surveyor.compare, path, number, head, namer)) if head.data else None
        if work is None or work.live.digest != digest:
            if work and number is None:
                raise Refused.of(path, Reason.CHANGED)
            return None
        return work if work.live.data and not (head.binary or work.live.binary) else None

    def _was_removed_since(self, rows: list[Row], time: float) -> bool:
        """Has a commit removed one of their paths since then? An earlier one has only left the file untracked."""
        repository = self._repository(rows[0].path) if rows else None
        if repository is None:
            return False
        names = [self._in_repository(name, repository) for row in rows for name in self._names(row)]
        return _from_git(partial(repository.work_tree.last_changed, names)) >= int(time)

    def _in_repository(self, path: bytes, repository: Repository) -> bytes:
        return self._git.disk.absolute(path)[len(repository.location.top) + 1 :]

    def of_folder(
        self, item: Item, tree: Tree, present: Layout, emptied: set[bytes], taken_back: set[int]
    ) -> list[Row]:
        """Git holds no folder, so it goes by the files in it. `emptied` have lost some by a committed deletion."""
        path, rows = present.path(item), item.rows()
        if item.last.content.digest == ABSENT:
            return rows if path in emptied else []
        if not (moves := [row for row in rows if row.other_path and row.commit not in taken_back]):
            return []
        works = self._of_repository(path, self._works, self._survey).values()
        paths = [*map(present.path, self._worker.items_in(tree, path)), *(one.head_path for one in works)]
        came = [one.head_path for one in works if one.path.startswith(path) and one.head_path != one.path]
        in_head = {folder for one in paths if self._is_at_head(one) for folder in folders_above(one)}
        held = moves if path in in_head else [row for row in moves if in_head & self._folder_names(row, row.path)]
        # One agent's commit may have put a new file there, and left the others under the old name.
        left = {folder for one in came for folder in folders_above(one)}
        held = list(itertools.takewhile(lambda row: not left & self._folder_names(row, row.other_path), held))
        return _up_to(rows, [row.id for row in held])

    def _folder_names(self, move: Row, path: bytes | None) -> set[bytes]:
        """The paths that one end of a folder's move has had, as folders above it have moved."""
        return {name + b"/" for name in self._names(move._replace(path=(path or b"").rstrip(b"/")))}

    def _head_content(self, row: Row) -> Content:
        return next(map(self._at_head, filter(self._is_at_head, self._names(row))), NOTHING)

    def _last_id(self, first: Row, head: Content, taken_back: set[int]) -> int | None:
        """Of the committed entries of that row's file, or 0 if there are none. None if no version is HEAD's."""
        if not (first.file and self._repository(first.path)):
            return 0

        def is_head(row: Row) -> bool:
            if row.commit in taken_back:
                return False
            return row.digest == head.digest and (not row.exists or git_mode(row.mode) == git_mode(head.mode))

        with self._worker.history() as history:
            rows = []
            for row in itertools.islice(history.of_file(first.file, Filter()), tuning.MOST_VERSIONS):
                if not (saves.begins_save(history, row) or (is_head(row) and saves.awaits_mode(history, row))):
                    rows.append(row)
                    if row.id < first.id and is_head(row):
                        break
        places = [index for index, row in enumerate(rows) if is_head(row)]
        if head is NOTHING:
            places.append(len(rows))  # Before it was made.
        elif not places:
            return None
        pairs = itertools.pairwise(places)
        place = next((one for one, older in pairs if any(map(self._is_in_commit, rows[one + 1 : older]))), places[-1])
        if place + 1 < len(rows) and _is_by_git(rows[place]) and rows[place + 1].exists:
            place += not self._is_in_commit(rows[place + 1])  # Git has discarded what was there before the mount.
        return rows[place].id if place < len(rows) else 0

    def _names(self, row: Row) -> list[bytes]:
        """The paths that the moves of folders have given its file, the latest first."""
        names = [row.path]
        for move in self._folder_moves:
            if move.id < row.id and names[-1].startswith(move.path + b"/"):
                names.append((move.other_path or b"") + names[-1].removeprefix(move.path))
        for move in reversed(self._folder_moves):
            if move.id > row.id and (moved := move.moved(names[0])):
                names.insert(0, moved)
        return names

    def _is_at_head(self, path: bytes) -> bool:
        return self._at_head(path).digest != ABSENT

    def _at_head(self, path: bytes) -> Content:
        if (content := self._of_repository(path, self._heads, self._surveyor.at_head).get(path)) is not None:
            return content
        repository = self._repository(path)
        return self._worker.present(path) if repository and _ask(partial(repository.tracks, path)) else NOTHING

    def _is_in_commit(self, row: Row) -> bool:
        """Git finds content under any name, as it does an empty file's. The latest commits tell under which."""
        data, repository = self._worker.data(row.content()) if row.exists else None, self._repository(row.path)
        if data is None or repository is None or not _ask(partial(self._git.committed, row.path, data)):
            return False
        if repository not in self._recent:
            self._recent[repository] = _from_git(repository.work_tree.recent_blobs)
        recent, blobs = self._recent[repository], {blob_id(name, data) for name in ("sha1", "sha256")}
        names = (self._in_repository(name, repository) for name in self._names(row))
        own = {blob for name in names for blob in recent.get(name, ())}
        if not blobs.isdisjoint(own):
            return True
        # A filter may have converted it.
        return (bool(own) or self._is_at_head(row.path)) and all(map(blobs.isdisjoint, recent.values()))

    def _repository(self, path: bytes) -> Repository | None:
        folder = path.rpartition(b"/")[0]
        if folder not in self._repositories:
            self._repositories[folder] = _ask(partial(self._surveyor.repository, folder))
        return self._repositories[folder]

    def _of_repository(self, path: bytes, known: dict[Repository | None, T], ask: Callable[[bytes], Awaitable[T]]) -> T:
        if (repository := self._repository(path)) not in known:
            known[repository] = _from_git(partial(ask, path.rpartition(b"/")[0]))
        return known[repository]

    async def _survey(self, folder: bytes) -> dict[bytes, FileWork]:
        return {work.path: work for work in (await self._surveyor.survey(folder)).files}


def _ask(question: Callable[[], T]) -> T:
    return trio.from_thread.run(retry.run, question)


def _from_git(question: Callable[[], Awaitable[T]]) -> T:
    try:
        return trio.from_thread.run(question)
    except (GitFailed, Problem):
        message = "git cannot tell which changes are committed; see that `git status` works, or give --since."
        raise Problem(message, HTTPStatus.SERVICE_UNAVAILABLE) from None


def _up_to(rows: list[Row], ids: list[int]) -> list[Row]:
    last = max(ids, default=0)
    return [row for row in rows if row.id <= last]


def _is_by_git(row: Row) -> bool:
    return row.inputs is not None and trails.decode_inputs(row.inputs).gap is trails.Gap.GIT
