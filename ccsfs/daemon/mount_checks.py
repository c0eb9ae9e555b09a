"""Reasons not to mount a folder at a mountpoint. Both are real paths."""

import os
import shlex
import stat

from ccsfs.base import state_paths
from ccsfs.base.errors import UserError
from ccsfs.base.linux import mounts
from ccsfs.base.linux.holders import device_path
from ccsfs.base.linux.mounts import Mount, within
from ccsfs.daemon import fusermount


def check(folder: str, mountpoint: str) -> list[Mount]:
    """Raises the first reason there is. Returns the dead mounts that the new one is to replace, newest first."""
    table = mounts.read_table()
    dead = [mount for mount in reversed(table) if _is_replaced(mount, folder, mountpoint) and fusermount.is_dead(mount)]
    plain = [mount for mount in table if not mount.is_ccsfs]
    for other in table:
        if other.is_ccsfs and other not in dead:
            _check_apart(folder, mountpoint, other, plain)
    _check_layout(folder, mountpoint)
    # What a dead mount hides cannot be looked at without unguarding it, and has passed these checks before.
    hidden = {mount.mountpoint for mount in dead}
    if folder not in hidden:
        _check_folder(folder, os.R_OK | os.X_OK)
    if mountpoint not in hidden:
        _check_folder(mountpoint, os.R_OK | os.W_OK | os.X_OK)
        if mountpoint != folder:
            _check_empty(mountpoint)
    return dead


def _is_replaced(mount: Mount, folder: str, mountpoint: str) -> bool:
    return mount.is_ccsfs and (mount.folder == folder or mount.mountpoint == mountpoint != mount.folder)


def _check_apart(folder: str, mountpoint: str, other: Mount, plain: list[Mount]) -> None:
    """Two daemons over the same files would each miss the other's views and locks."""

    def inside(inner: str, outer: str) -> bool:
        inner_path, outer_path = device_path(inner, plain), device_path(outer, plain)
        return within(inner, outer) or bool(inner_path and outer_path and outer_path.contains(inner_path))

    unmount = f"`ccsfs unmount {shlex.quote(other.mountpoint)}`"
    where = "in place" if other.mountpoint == other.folder else f"at {other.mountpoint}"
    if inside(folder, other.folder) and inside(other.folder, folder):
        raise UserError(f"{folder} is already mounted {where}; work there, or run {unmount} first.")
    workspace = f"the workspace {other.folder}, which is mounted {where}"
    for ours in (folder, mountpoint):
        for theirs in (other.folder, other.mountpoint):
            if inside(ours, theirs):
                raise UserError(f"{ours} is already part of {workspace}; work there, or run {unmount} first.")
            if inside(theirs, ours):
                raise UserError(f"{ours} contains {workspace}; run {unmount} first.")


def _check_layout(folder: str, mountpoint: str) -> None:
    if mountpoint != folder and (within(mountpoint, folder) or within(folder, mountpoint)):
        relation = "lies inside" if within(mountpoint, folder) else "contains"
        raise UserError(
            f"the mountpoint {mountpoint} {relation} {folder}; choose one beside it, or give none to mount in place."
        )
    state_folder = mounts.real_path(state_paths.state_folder(folder))
    for path in (folder, mountpoint):
        if within(state_folder, path):
            raise UserError(
                f"the workspace's state would lie inside it, in {state_paths.state_home()}; "
                f"mount a smaller folder, or set XDG_STATE_HOME to one outside {path}."
            )


def _check_folder(path: str, access: int) -> None:
    try:
        mode = os.stat(path).st_mode
    except FileNotFoundError:
        raise UserError(f"{path} does not exist; check the path, or run `mkdir -p {shlex.quote(path)}`.") from None
    except OSError as problem:
        raise UserError(f"cannot reach {path} ({problem.strerror}); check the path and its permissions.") from None
    if not stat.S_ISDIR(mode):
        raise UserError(f"{path} is not a folder; name a folder instead.")
    if not os.access(path, access):
        need = "read and write" if access & os.W_OK else "read"
        raise UserError(f"you may not {need} {path}; change its permissions, or choose a folder of yours.")


def _check_empty(mountpoint: str) -> None:
    with os.scandir(mountpoint) as entries:
        if next(entries, None):
            raise UserError(f"the mountpoint {mountpoint} is not empty, so files would be hidden; choose an empty one.")
