"""Whether bytes conform to one of the workspace's schemas."""

import copy
import errno
import logging
import os
import stat
from collections.abc import Callable
from typing import Final, Self

from ccsfs.base import retry
from ccsfs.workspace.backing import Backing, read_range
from ccsfs.workspace.schemas.child import Child
from coordinator.state.contents import digest_of

log = logging.getLogger(__name__)

MOST_BYTES: Final = 4 << 20
TOO_BIG: Final = f"is larger than the limit of {MOST_BYTES >> 20} MiB for what a schema checks"
NO_FILE: Final = "does not exist"

_VERDICTS_KEPT = 20_000

_Files = dict[bytes, bytes | str]


class Validator:
    """An objection is a clause whose subject is the document: "is not valid JSON: ...". None means that it conforms."""

    def __init__(self, backing: Backing) -> None:
        self._backing = backing
        self._child = Child()
        self._files: dict[bytes, _Files] = {}  # For each schema: itself and what it refers to, as last read.
        self._verdicts: dict[bytes, dict[tuple[bytes | None, str], str | None]] = {}
        self._coming: Callable[[bytes], bytes | str | None] = lambda _: None

    def after(self, coming: Callable[[bytes], bytes | str | None]) -> Self:
        """One that reads schemas from `coming`, which gives a file's bytes, why it has none, or None if it stays."""
        other = copy.copy(self)
        other._files, other._verdicts, other._coming = {}, {}, coming
        return other

    def verdict(self, schema: bytes, data: bytes | None, syntax: str = "json") -> str | None:
        """Like `judge`, and raises `Retry` for that."""
        key, known = _key(data, syntax), self._known(schema)
        if key in known:
            return known[key]
        return retry.answer(("verdict", id(self), schema, key), lambda: self.judge(schema, data, syntax))

    async def judge(self, schema: bytes, data: bytes | None, syntax: str = "json") -> str | None:
        """Without data, tells what is wrong with the schema itself."""
        if data and len(data) > MOST_BYTES:
            return TOO_BIG
        key, known = _key(data, syntax), self._known(schema)
        if key in known:
            return known[key]
        files = self._files[schema]
        try:
            while (answer := await self._child.ask((schema, files, data, syntax)))[0] is not None:
                files[answer[0]] = self._read(answer[0])
        except OSError as problem:
            log.error("the process that checks schemas failed: %s", problem)
            return "cannot be checked, because the process that checks failed; try again"
        if len(known) >= _VERDICTS_KEPT:
            known.clear()
        known[key] = answer[1]
        return known[key]

    def files_of(self, schema: bytes) -> set[bytes]:
        """The schema's own path, and those that its `$ref`s lead to. May raise `Retry`."""
        self.verdict(schema, None)
        return set(self._files[schema])

    def _known(self, schema: bytes) -> dict[tuple[bytes | None, str], str | None]:
        """The verdicts that still hold. A schema is read each time, so that no edit to it can be missed."""
        files = self._files.get(schema)
        if files is None or any(self._read(path) != data for path, data in files.items()):
            self._files[schema], self._verdicts[schema] = {schema: self._read(schema)}, {}
        return self._verdicts[schema]

    def _read(self, path: bytes) -> bytes | str:
        if (coming := self._coming(path)) is not None:
            return coming
        try:
            data = self._backing.using(path, read_to_check, os.O_RDONLY | os.O_NONBLOCK)
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return NO_FILE
        except OSError as problem:
            return "lies behind a symlink" if problem.errno == errno.ELOOP else f"cannot be read ({problem.strerror})"
        return "is not a regular file" if data is None else TOO_BIG if len(data) > MOST_BYTES else data


def read_to_check(fd: int) -> bytes | None:
    """Enough of a regular file to judge it."""
    status = os.fstat(fd)
    return read_range(fd, 0, min(status.st_size, MOST_BYTES + 1)) if stat.S_ISREG(status.st_mode) else None


def _key(data: bytes | None, syntax: str) -> tuple[bytes | None, str]:
    return None if data is None else digest_of(data), syntax
