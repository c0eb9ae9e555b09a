"""A commit as it goes from host to host, and what a run of them adds up to."""

from collections.abc import Iterable
from typing import Final

import msgspec

from coordinator.rules.addresses import MESSAGE_FOLDER
from coordinator.rules.model import ABSENT, FOLDER, Cause, Spec
from coordinator.store.interface import Entry
from coordinator.store.postgres.footprints import Footprint, record_name

Record = tuple[str, bytes, bytes | None]

_NEVER_SHARED: Final = frozenset({b"", b".", b"..", b".git"})


class SharedCommit(msgspec.Struct, array_like=True):
    """Part of the database's format. An entry's `authors` are names here, and its `agent` has no host yet."""

    id: bytes
    host: str
    entries: list[Entry] = []
    records: list[Record] = []
    name: str | None = None  # That of its agent, if it has one.
    renamed_in: list[bytes] = []  # The folders in which it makes or removes a name.
    views: list[tuple[bytes, bytes]] = []  # Paths, each with a record of the views that names have of it.
    is_base: bool = False  # It stands for all that came before: what it does not list is gone.
    specs: list[bytes] = []  # The digests of those specs of its entries whose content it brings.

    def moves(self) -> list[tuple[bytes, bytes]]:
        return [(one.other_path or b"", one.path) for one in self.entries if one.cause == Cause.MOVE_FOLDER]

    def versions(self) -> list[Entry]:
        return [one for one in self.entries if one.cause != Cause.MOVE_FOLDER]

    def digests(self) -> list[bytes]:
        return list(dict.fromkeys([*(one.digest for one in self.entries if has_content(one)), *self.specs]))

    def written(self) -> list[bytes]:
        names = [name for move in self.moves() for name in move]
        for entry in self.versions():
            names.append(entry.path)
            if entry.path.endswith(b"/") and entry.digest == ABSENT:
                names.append(entry.path[:-1])
        return names + [record_name(kind, name) for kind, name, _ in self.records]

    def footprint(self, read: Iterable[bytes] = ()) -> Footprint:
        return Footprint.of(self.written(), read, self.renamed_in)

    def stray_path(self) -> bytes | None:
        """One that leads out of the workspace, or to where git would run what it finds."""
        for path in (
            *(name for move in self.moves() for name in move),
            *(one.path for one in self.versions()),
            *(path for path, _ in self.views),
        ):
            if b"\0" in path or not _NEVER_SHARED.isdisjoint(path.removesuffix(b"/").split(b"/")):
                return path
        return None


encode = msgspec.msgpack.Encoder().encode
decode = msgspec.msgpack.Decoder(SharedCommit).decode


def has_content(entry: Entry) -> bool:
    return entry.digest not in (ABSENT, FOLDER)


def specs_of(entries: Iterable[Entry]) -> list[bytes]:
    return sorted({spec.digest for text in {one.spec for one in entries} if (spec := Spec.parse(text))})


def is_inside(path: bytes, folder: bytes) -> bool:
    """The folder has no slash, and its own entry is inside."""
    return path.startswith(folder + b"/")


class Tree:
    """The last version of each file that exists, and the records."""

    def __init__(self, commits: Iterable[SharedCommit] = ()) -> None:
        self.entries: dict[bytes, Entry] = {}
        self.records: dict[tuple[str, bytes], bytes] = {}
        for commit in commits:
            self.add(commit)

    def add(self, commit: SharedCommit) -> None:
        if commit.is_base:
            self.entries, self.records = {}, {}
        for source, target in commit.moves():
            for path in [path for path in self.entries if is_inside(path, source)]:
                moved = target + path[len(source) :]
                self.entries[moved] = self.entries.pop(path)._replace(path=moved)
        for entry in commit.versions():
            if entry.digest == ABSENT:
                self.entries.pop(entry.path, None)
            else:
                self.entries[entry.path] = entry
        for kind, name, record in commit.records:
            if record is None:
                self.records.pop((kind, name), None)
            else:
                self.records[kind, name] = record

    def as_base(self, commit_id: bytes) -> SharedCommit:
        # Messages keep their order.
        paths = sorted(self.entries, key=lambda path: b"" if path.startswith(MESSAGE_FOLDER) else path)
        entries = [self.entries[path]._replace(other_path=None, basis=None) for path in paths]
        return SharedCommit(commit_id, "", entries, [(*key, one) for key, one in self.records.items()], is_base=True)
