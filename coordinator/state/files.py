"""The files in memory, by path. The store knows the rest."""

from collections.abc import Iterator

from coordinator import tuning
from coordinator.rules.agents import ELSEWHERE, OUTPUT, Agent, Agents
from coordinator.rules.model import ABSENT, UNKNOWN, Cause, File, Now, Version, View
from coordinator.rules.view_updates import Views
from coordinator.store.interface import Entry, Store
from coordinator.store.records import decode_authors


class Files:
    def __init__(self, store: Store, agents: Agents, views: Views, epoch: Now) -> None:
        self._store = store
        self._agents = agents
        self._views = views
        self._epoch = epoch
        self._folders: dict[bytes, dict[bytes, File]] = {}
        self.count = 0

    def __iter__(self) -> Iterator[File]:
        for folder in self._folders.values():
            yield from folder.values()

    def peek(self, path: bytes) -> File | None:
        folder, _, name = path.rpartition(b"/")
        files = self._folders.get(folder)
        return files.get(name) if files else None

    def get(self, path: bytes) -> File:
        return self.peek(path) or self.load(path, self._store.latest(path))

    def load(self, path: bytes, latest: Entry | None) -> File:
        """For a path that is not in memory."""
        file = File(path, self.version_from(latest) if latest else UNKNOWN)
        self._add(file)
        return file

    def forget(self, file: File) -> None:
        folder, _, name = file.path.rpartition(b"/")
        del self._folders[folder][name]
        if not self._folders[folder]:
            del self._folders[folder]
        self.count -= 1

    def move_folder(self, source: bytes, target: bytes) -> list[File]:
        """Views and authorship follow the folder. Views of what used to be at the new paths are judged by it too.

        Returns the files in memory that are in the folder now.
        """
        for file in self._inside(target):
            self._views.drop_removals(file)
        moved = set(self._inside(source))
        for file in moved:
            self.forget(file)
            file.path = target + file.path[len(source) :]
            if displaced := self.peek(file.path):
                self._displace(displaced, file)
            self._add(file)
        files = self._inside(target)
        for file in files:
            self._rejoin(file, file in moved)
        return files

    def _rejoin(self, file: File, moved: bool) -> None:
        """The store may have had a history at either path that memory had not."""
        entry, version = self._store.latest(file.path), file.version
        if entry is None or (version.journaled and (entry.number, entry.digest) == (version.number, version.digest)):
            return
        if moved and not version.journaled:
            version.number = max(version.number, entry.number + 1)
        else:
            file.version, file.stamp = self.version_from(entry), None
        for agent, view in file.views.items():
            self._adopt(agent, file, view)

    def reload(self, file: File) -> None:
        """The file's last versions have left the store, or never were in it."""
        entry = self._store.latest(file.path)
        file.version, file.stamp, file.removed = self.version_from(entry) if entry else UNKNOWN, None, None
        for agent, view in file.views.items():
            if view.number > file.version.number:
                self._adopt(agent, file, view)

    def _adopt(self, agent: Agent, file: File, view: View) -> None:
        """The numbers in a view mean nothing in another history."""
        view.number = file.version.number if view.digest == file.version.digest else 0
        view.base = view.base and (view.base[0], view.number)
        self._views.put(agent, file, view)

    def _displace(self, old: File, new: File) -> None:
        for agent in list(old.views):
            view = self._views.drop(agent, old)
            if agent not in new.views:
                self._adopt(agent, new, view)
        self._views.unsaved.discard(old)
        self._views.unsaved.add(new)
        new.views_stored = new.views_stored or old.views_stored
        self.forget(old)

    def _inside(self, folder: bytes) -> list[File]:
        prefix = folder + b"/"
        below = [files for path, files in self._folders.items() if path == folder or path.startswith(prefix)]
        return [file for files in below for file in files.values()]

    def _add(self, file: File) -> None:
        folder, _, name = file.path.rpartition(b"/")
        self._folders.setdefault(folder, {})[name] = file
        self.count += 1

    def history(self, file: File) -> Iterator[Version]:
        """The versions that changed its content, the present one first, through its earlier names.

        A removal that was the first step of a save is left out.
        """
        later, path, below = file.version, file.path, file.version.number
        followed = set()  # A folder's move can bring a file back to the name that it came from.
        while True:
            entries, moved_from = self._store.versions(path, below, later.time), None
            source = _source_of(later) if below == later.number else None
            is_return = bool(entries) and (entries[0].other_path == source or later.cause is Cause.UNDO)
            if source and (is_return or not (entries and _begins_save(entries[0], later))):
                moved_from = self._store.moved_from(path, below) or source
                followed.add((later.number, later.time, later.digest))
                entries = self._store.versions(moved_from, None, later.time)
                entries = [one for one in entries if (one.number, one.time, one.digest) not in followed]
            if not entries:
                yield later
                return
            path = moved_from or path
            for entry in entries:
                below = entry.number
                if (entry.digest == ABSENT and moved_from) or _begins_save(entry, later):  # Or the move's other half.
                    continue
                version, moved_from = self.version_from(entry), None
                if version.digest != later.digest:
                    yield later
                else:
                    version.binary = later.binary
                later = version
                if _source_of(later):
                    break
            if moved_from:
                yield later
                return

    def version_from(self, entry: Entry) -> Version:
        authors = decode_authors(entry.authors)
        return Version(
            entry.number,
            entry.digest,
            entry.size,
            entry.mode,
            entry.time,
            Cause(entry.cause),
            self._epoch.back_to(entry.time).moment,
            entry.agent,
            tuple(map(self._agents.author, authors)),
            entry.part,
            entry.other_path,
            journaled=True,
            is_output=bool(authors) and OUTPUT in authors[-1],
            is_from_elsewhere=bool(authors) and ELSEWHERE in authors[-1],
        )


def _source_of(version: Version) -> bytes | None:
    """Where it was moved from, unless that move was a save by rename."""
    return version.other_path if version.digest != ABSENT and version.cause not in (Cause.WRITE, Cause.MERGE) else None


def _begins_save(entry: Entry, later: Version) -> bool:
    return entry.digest == ABSENT != later.digest and later.time - entry.time < tuning.JUST_REMOVED_SECONDS
