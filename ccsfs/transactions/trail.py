"""Which scratch file has which path, noted as a transaction goes, so that its work outlives the daemon."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any, Final, NamedTuple

import msgspec

SUFFIX: Final = ".trail"

_Folder = dict[str, Any]  # By name: a scratch file's name, another such folder, or None.


class Head(NamedTuple):
    lineage: list[str]
    label: str
    command: str
    read_only: bool
    time_ns: int


class Trail:
    """A line of JSON for the head, then one for each step. Nothing is written before the first file."""

    def __init__(self, scratch_prefix: str, head: Head) -> None:
        self._path = scratch_prefix + SUFFIX
        self._head = head
        self._has_begun = False

    def put(self, path: bytes, scratch: str) -> None:
        if not self._has_begun:
            self._add(self._head._replace(label=_text(self._head.label), command=_text(self._head.command)))
            self._has_begun = True
        self._add(("put", path.hex(), os.path.basename(scratch)))

    def remove(self, path: bytes) -> None:
        if self._has_begun:
            self._add(("put", path.hex(), None))

    def swap(self, path: bytes, other_path: bytes) -> None:
        if self._has_begun:
            self._add(("swap", path.hex(), other_path.hex()))

    def erase(self) -> None:
        if self._has_begun:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._path)

    def _add(self, record: tuple[object, ...]) -> None:
        with open(self._path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(msgspec.json.encode(record) + b"\n")


def _text(words: str) -> str:
    return words.encode(errors="replace").decode()


def follow(trail_path: str) -> tuple[Head, list[tuple[bytes, str]]] | None:
    """The head, and each path with its scratch file. A line that was cut short is left out."""
    records, root = [], _Folder()
    with open(trail_path, "rb") as file:
        for line in file:
            with contextlib.suppress(msgspec.DecodeError):
                records.append(msgspec.json.decode(line))
    if not records or len(records[0]) != len(Head._fields):
        return None
    for step, path, other in records[1:]:
        folder, name = _place(root, path)
        if step == "swap":
            other_folder, other_name = _place(root, other)
            folder[name], other_folder[other_name] = other_folder.get(other_name), folder.get(name)
        else:
            folder[name] = other
    scratch_folder = os.path.dirname(trail_path)
    return Head(*records[0]), sorted((path, os.path.join(scratch_folder, name)) for path, name in _files(root))


def _place(folder: _Folder, path: str) -> tuple[_Folder, str]:
    *above, name = os.fsdecode(bytes.fromhex(path)).split("/")
    for part in above:
        if not isinstance(folder.get(part), dict):
            folder[part] = {}
        folder = folder[part]
    return folder, name


def _files(root: _Folder) -> Iterator[tuple[bytes, str]]:
    pending = [(b"", root)]
    while pending:
        prefix, folder = pending.pop()
        for name, entry in folder.items():
            if isinstance(entry, dict):
                pending.append((prefix + os.fsencode(name) + b"/", entry))
            elif entry:
                yield prefix + os.fsencode(name), entry
