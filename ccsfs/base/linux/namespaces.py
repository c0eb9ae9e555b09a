"""A mount namespace of the process's own."""

import os

from ccsfs.base.linux.syscalls import Long, checked, libc

_NEW_MOUNTS = 0x20000
_NEW_USERS = 0x10000000
_BIND = 0x1000
_RECURSIVE = 0x4000
_SLAVE = 0x80000


def enter_own() -> None:
    """Without the right to, through a user namespace in which the process keeps its ids. It must have one thread."""
    if libc.unshare(_NEW_MOUNTS) < 0:
        user, group = os.geteuid(), os.getegid()
        checked(libc.unshare(_NEW_USERS | _NEW_MOUNTS))
        for name, text in ("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1"):
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    checked(libc.mount(None, b"/", None, Long(_RECURSIVE | _SLAVE), None))  # Nothing mounted here gets out.


def bind(source: str, target: str) -> None:
    checked(libc.mount(os.fsencode(source), os.fsencode(target), None, Long(_BIND), None))
