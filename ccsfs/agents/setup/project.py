"""A project's files as they are and as they will be. Nothing is written until every change has been worked out."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from ccsfs.agents.setup.additions import Addition, BadFile
from ccsfs.base.errors import EXIT_STALE, UserError
from ccsfs.protocol.encoding import as_bytes, as_text
from coordinator.text import decoding

LARGEST_BYTES = 8 << 20


class Change(NamedTuple):
    path: Path  # With its symlinks followed.
    old: bytes | None
    new: bytes | None
    is_program: bool = False


class Project:
    def __init__(self, root: Path, removing: bool) -> None:
        self.root = root.resolve()
        self.removing = removing
        self.notes: list[str] = []
        self.afterwards: list[Callable[[], None]] = []  # To be done once the changes have been made.
        self._changes: dict[Path, Change] = {}  # Several agents may share a file.

    @property
    def changes(self) -> tuple[Change, ...]:
        return tuple(change for change in self._changes.values() if change.old != change.new)

    def add(self, change: Change) -> None:
        self._changes[change.path] = change

    def first_present(self, *names: str) -> str:
        """The last name if none is."""
        return next((name for name in names if (self.root / name).exists()), names[-1])

    def text(self, name: str) -> str:
        return as_text(decoding.split_mark(self._read(name) or b"")[1])

    def change(self, name: str, addition: Addition, is_program: bool = False) -> None:
        path = Path(os.path.realpath(self.root / name))
        if not path.is_relative_to(self.root):
            self.notes.append(f"{name} leads out of the project, to {path}, so it was left alone.")
            return
        planned = self._changes.get(path)
        old = planned.new if planned else self._read(name)
        if old is None and self.removing:
            return
        mark, body = decoding.split_mark(old or b"")
        text = as_text(body)
        newline = "\r\n" if text.partition("\n")[0].endswith("\r") else "\n"
        with self.about(name):
            result = addition.take(text) if self.removing else addition.put(None if old is None else text, newline)
        new = None if result is None else mark + as_bytes(result)
        self.add(Change(path, planned.old if planned else old, new, is_program))

    @contextlib.contextmanager
    def about(self, name: str) -> Iterator[None]:
        try:
            yield
        except BadFile as problem:
            raise UserError(f"{name} {problem}. Nothing was changed.") from None

    def apply(self) -> None:
        for path, old, *_ in self.changes:
            if self._read(str(path)) != old:
                raise UserError(f"{path} has changed meanwhile; run the command again.", EXIT_STALE)
        for path, old, new, is_program in self.changes:
            if new is None:
                path.unlink()
                with contextlib.suppress(OSError):
                    for folder in path.relative_to(self.root).parents[:-1]:
                        (self.root / folder).rmdir()
            else:
                _replace(path, new, keep_mode=old is not None, new_mode=0o777 if is_program else 0o666)
        for step in self.afterwards:
            step()

    def _read(self, name: str) -> bytes | None:
        path = self.root / name
        if not path.exists():
            return None
        if not path.is_file() or path.stat().st_size > LARGEST_BYTES:
            raise UserError(f"{name} is not a regular file of at most 8 MiB; move it away. Nothing was changed.")
        if not decoding.has_lines(data := path.read_bytes()):
            raise UserError(f"{name} is UTF-16 or binary; save it as UTF-8. Nothing was changed.")
        return data


def _replace(path: Path, data: bytes, keep_mode: bool, new_mode: int) -> None:
    """A full disk leaves the old file whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, new_mode)) as file:
            if keep_mode:
                shutil.copymode(path, temporary)
                with contextlib.suppress(PermissionError):
                    os.chown(temporary, path.stat().st_uid, path.stat().st_gid)
            file.write(data)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
