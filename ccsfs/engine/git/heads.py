"""Which branch each HEAD named before a git command, and which after it."""

import os
from collections.abc import Iterator

from ccsfs.engine.git.records import Records
from ccsfs.protocol.encoding import as_text
from ccsfs.workspace.git import reftables
from ccsfs.workspace.git.disk import Disk


def changed(disk: Disk, records: Records) -> Iterator[tuple[bytes, str, str]]:
    """The git folder, the old branch and the new. They are the same where the command has chosen the present one."""
    for path, before in records.before.items():
        if before and path.endswith(reftables.LIST):
            old, new = (_branch_in_tables(disk, path, data, records) for data in (before.data, _read(disk, path)))
            if old != new:  # Any change to a ref rewrites the list.
                yield path.removesuffix(reftables.LIST), old, new
        elif before and path.endswith(b"/HEAD") and b"/logs/" not in path and b"/refs/" not in path:
            yield os.path.dirname(path), _branch_in(before.data), _branch_in(_read(disk, path))


def _branch_in(head: bytes) -> str:
    return as_text(head.strip().removeprefix(b"ref: refs/heads/")) if head.startswith(b"ref: ") else "a detached HEAD"


def _branch_in_tables(disk: Disk, path: bytes, listing: bytes, records: Records) -> str:
    """The command may have merged some of the tables into a new one."""

    def read_table(name: bytes) -> bytes:
        table = os.path.dirname(path) + b"/" + name
        return before.data if (before := records.before.get(table)) else _read(disk, table)

    return _branch_in(reftables.head_in(listing, read_table))


def _read(disk: Disk, path: bytes) -> bytes:
    return disk.read(disk.absolute(path))
