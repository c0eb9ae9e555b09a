"""The kernel's table of mounts. Reading it asks nothing of any filesystem, so it cannot hang on one."""

import errno
import os
import re
from collections import namedtuple

from ccsfs.base.state_paths import CONTROL_FOLDER, FILESYSTEM_TYPE, VIEWS

DEAD_ERRNOS = (errno.ENOTCONN, errno.ECONNABORTED)  # From a call on a mount whose daemon is gone.
OWN_NAMESPACE = "/proc/self/ns/mnt"
_VIEW = rf"^/{re.escape(CONTROL_FOLDER)}/{VIEWS}/[^/]+"


class Mount(namedtuple("Mount", "id parent_id device root mountpoint type source owner")):
    __slots__ = ()
    id: int
    parent_id: int
    device: int
    root: str  # The part of its filesystem that it shows: "/", except in a bind mount.
    mountpoint: str
    type: str
    source: str
    owner: int | None  # The user who made a FUSE mount.

    @property
    def is_ccsfs(self) -> bool:
        return self.type == FILESYSTEM_TYPE

    @property
    def folder(self) -> str:
        """The backing folder of a ccsfs mount."""
        return source_folder(self.source)

    def inner_path(self, path: str) -> str:
        """`path`, which lies under the mountpoint, as seen from the root of the mount's filesystem."""
        return os.path.normpath(os.path.join(self.root, path[len(self.mountpoint) :].lstrip("/")))

    def live_path(self, path: str) -> str:
        """As `inner_path`, but a path in a transaction's view stands for the live one."""
        return re.sub(_VIEW, "", self.inner_path(path))


def source_name(folder: str) -> str:
    """The path in percent-encoding, which passes through mount options and the table of mounts unchanged."""
    return re.sub(rb"[^A-Za-z0-9/._+@-]", lambda found: b"%%%02X" % ord(found[0]), os.fsencode(folder)).decode()


def source_folder(source: str) -> str:
    if "%" not in source:
        return source
    return os.fsdecode(re.sub(rb"%([0-9A-F]{2})", lambda found: bytes([int(found[1], 16)]), os.fsencode(source)))


def parse(mountinfo: bytes) -> list[Mount]:
    return [_parse_line(line) for line in mountinfo.split(b"\n") if line]


def _parse_line(line: bytes) -> Mount:
    fields = line.split(b" ")
    kind, source, options = fields[fields.index(b"-", 6) + 1 :][:3]
    major, minor = map(int, fields[2].split(b":"))
    owner = (b"," + options).partition(b",user_id=")[2].partition(b",")[0]
    return Mount(
        id=int(fields[0]),
        parent_id=int(fields[1]),
        device=os.makedev(major, minor),
        root=_unescape(fields[3]),
        mountpoint=_unescape(fields[4]),
        type=_unescape(kind),
        source=_unescape(source),
        owner=int(owner) if owner.isdigit() else None,
    )


def _unescape(field: bytes) -> str:
    if b"\\" not in field:  # Every command reads the table, and most never need the pattern compiled.
        return os.fsdecode(field)
    return os.fsdecode(re.sub(rb"\\([0-3][0-7]{2})", lambda found: bytes([int(found[1], 8)]), field))


def read_table(pid: int | str = "self") -> list[Mount]:
    with open(f"/proc/{pid}/mountinfo", "rb") as file:
        return parse(file.read())


def current_folder(pid: int | str = "self") -> tuple[str, int]:
    """Its path, and the id of its mount."""
    fd = os.open(f"/proc/{pid}/cwd", os.O_PATH)  # O_PATH asks nothing of the filesystem.
    try:
        with open(f"/proc/self/fdinfo/{fd}", "rb") as file:
            return os.readlink(f"/proc/self/fd/{fd}"), int(file.read().partition(b"mnt_id:")[2].split()[0])
    finally:
        os.close(fd)


def within(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies under it. Both are absolute and normal."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def mount_of(path: str, table: list[Mount]) -> Mount | None:
    """The mount that a real path leads into: not one that a later mount, on it or above it, hides."""
    on_the_way = [mount for mount in table if within(path, mount.mountpoint)]
    ids = {mount.id for mount in on_the_way}
    reached = None
    choices = [mount for mount in on_the_way if mount.parent_id not in ids or mount.parent_id == mount.id]
    while choices:
        reached = min(choices, key=lambda mount: len(mount.mountpoint))
        choices = [mount for mount in on_the_way if mount.parent_id == reached.id != mount.id]
    return reached


def find(path: str) -> Mount | None:
    """The ccsfs mount that holds `path`, which may be relative and need not exist."""
    mount = mount_of(real_path(path), read_table())
    return mount if mount and mount.is_ccsfs else None


def real_path(path: str) -> str:
    """`path` made absolute and free of symlinks, also from a current folder in a mount that has been cleared."""
    if not os.path.isabs(path):
        try:
            path = os.path.join(os.getcwd(), path)
        except OSError:
            if not os.path.isabs(os.environ.get("PWD", "")):
                raise
            path = os.path.join(os.environ["PWD"], path)
    try:
        # Unlike the lstat() of os.path.realpath, this does not wait for the daemon of a mount at `path`.
        fd = os.open(os.path.normpath(path) if ".." not in path else path, os.O_PATH)
    except OSError:
        return os.path.realpath(path)
    try:
        real = os.readlink(f"/proc/self/fd/{fd}")
    finally:
        os.close(fd)
    # The kernel adds this once the name was replaced or invalidated, which may be just after the open.
    return os.path.realpath(path) if real.endswith(" (deleted)") else real
