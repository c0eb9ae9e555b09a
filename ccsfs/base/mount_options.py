"""What `ccsfs mount` was asked for."""

from typing import NamedTuple


class Shared(NamedTuple):
    """The workspace in PostgreSQL that a folder is to be a host of."""

    url: str
    workspace: str
    join: bool  # Even if the folder has other content.
    base: str = "/"  # The folder from which the URL names its files.


class MountOptions(NamedTuple):
    folder: str
    mountpoint: str
    allow_other: bool
    observe: bool = False
    shared: Shared | None = None
    leave: bool = False
    allow_root: bool = False  # Not asked for, but decided at the mount.
