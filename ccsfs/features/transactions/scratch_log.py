"""Which scratch file has which path and mode, noted as a transaction goes, so that its work survives a crash."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any, Final, NamedTuple

import msgspec

SUFFIX: Final = ".trail"

_Folder = dict[str, Any]  # By name: a `Written`, another such folder, or None.


class Head(NamedTuple):
    lineage: list[str]
    label: str
    command: str
    read_only: bool
    time_ns: int


class Written(NamedTuple):
    path: bytes
    scratch: str | None  # None where only the mode was set.
    mode: int | None  # 0.2.0 noted none.


class ScratchLog:
    """A line of JSON for the head, then one for each step. Nothing is written before the first file."""

    def __init__(self, scratch_prefix: str, head: Head) -> None:
        self._path = scratch_prefix + SUFFIX
        self._head = head
        self._has_begun = False

    def put(self, path: bytes, scratch: str | None, mode: int) -> None:
        if not self._has_begun:
            self._add(self._head._replace(label=_text(self._head.label), command=_text(self._head.command)))
            self._has_begun = True
        self._add(("put", path.hex(), scratch and os.path.basename(scratch), mode))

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


def load(log_path: str) -> tuple[Head, list[Written]] | None:
    """The head, and the files in the order of their paths. A line that was cut short is left out."""
    records, root = [], _Folder()
    with open(log_path, "rb") as file:
        for line in file:
            with contextlib.suppress(msgspec.DecodeError):
                records.append(msgspec.json.decode(line))
    if not records or len(records[0]) != len(Head._fields):
        return None
    scratch_folder = os.path.dirname(log_path)
    for step, path, other, *rest in records[1:]:
        folder, name = _parent_and_name(root, path)
        if step == "swap":
            other_folder, other_name = _parent_and_name(root, other)
            folder[name], other_folder[other_name] = other_folder.get(other_name), folder.get(name)
        else:
            scratch, mode = other and os.path.join(scratch_folder, other), rest[0] if rest else None
            folder[name] = Written(bytes.fromhex(path), scratch, mode) if scratch or mode else None
    return Head(*records[0]), sorted(_files(root))


def _parent_and_name(folder: _Folder, path: str) -> tuple[_Folder, str]:
    *above, name = os.fsdecode(bytes.fromhex(path)).split("/")
    for part in above:
        if not isinstance(folder.get(part), dict):
            folder[part] = {}
        folder = folder[part]
    return folder, name


def _files(root: _Folder) -> Iterator[Written]:
    """A mode alone holds only at the path where it was set, since the file's move is not kept."""
    pending = [(b"", root)]
    while pending:
        prefix, folder = pending.pop()
        for name, entry in folder.items():
            path = prefix + os.fsencode(name)
            if isinstance(entry, dict):
                pending.append((path + b"/", entry))
            elif entry and (entry.scratch or entry.path == path):
                yield entry._replace(path=path)
