"""Whether root is let into a user's mount, as Docker needs to bind-mount it.

The kernel admits either the owner alone, or everybody. In the second case the daemon refuses the other users, but the
kernel still answers their `stat` and `readlink` from its caches. So root is let in only where they cannot get that far.
"""

import contextlib
import fnmatch
import grp
import os
import pwd
import shlex
import stat
from pathlib import Path

from ccsfs.base.text import say

FUSE_SETTINGS = "/etc/fuse.conf"
ALLOWING = f"echo user_allow_other | sudo tee -a {FUSE_SETTINGS}"

_CONTAINER_FILES = "compose*.y*ml", "docker-compose*.y*ml", ".devcontainer", ".devcontainer.json"


def machine_allows_others() -> bool:
    with contextlib.suppress(OSError), open(FUSE_SETTINGS, "rb") as file:
        if any(line.partition(b"#")[0].strip() == b"user_allow_other" for line in file):
            return True
    return os.getuid() == 0


def decide(folder: str, mountpoint: str) -> bool:
    """Before the mount is up. If root stays out of a project that has containers, this says how to change that."""
    if os.getuid() == 0:
        return False
    steps = [] if machine_allows_others() else [ALLOWING]
    if not any(map(_shuts_others_out, (Path(folder), *Path(mountpoint).parents))):
        steps.append(f"chmod go-x {shlex.quote(folder)}")
    if steps and any(fnmatch.filter(os.listdir(folder), pattern) for pattern in _CONTAINER_FILES):
        say(
            f"Docker cannot bind-mount {mountpoint}, since root is shut out; "
            f"to let root in and no other user, run `{' && '.join(steps)}`, then unmount and mount again."
        )
    return not steps


def _shuts_others_out(folder: Path) -> bool:
    status = folder.stat()
    if status.st_uid != os.getuid() or status.st_mode & stat.S_IXOTH:
        return False
    return not status.st_mode & stat.S_IXGRP or (_is_own_group(status.st_gid) and not _has_access_list(folder))


def _is_own_group(number: int) -> bool:
    try:
        group, user = grp.getgrgid(number), pwd.getpwuid(os.getuid())
    except KeyError:
        return False
    return (group.gr_name, number) == (user.pw_name, user.pw_gid) and set(group.gr_mem) <= {user.pw_name}


def _has_access_list(folder: Path) -> bool:
    try:
        return "system.posix_acl_access" in os.listxattr(folder)
    except OSError:
        return True
