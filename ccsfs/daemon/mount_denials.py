"""The usual reasons why fusermount3 may not mount, from its complaint."""

import os
import re
import shlex

PROFILE = "/etc/apparmor.d/fusermount3"
OWN_PROFILE = "/proc/self/attr/current"

_LOCAL_RULES = "/etc/apparmor.d/local/fusermount3"
_FORBIDDEN = re.compile(r"mounting over filesystem type (\w+) is forbidden")
_WINDOWS_DRIVE = "0x01021997"  # 9p, through which WSL 2 shows /mnt/c.


def explain(complaint: str, mountpoint: str) -> tuple[str, str] | None:
    """The cause, and the command that cures it."""
    if found := _FORBIDDEN.search(complaint):
        kind = "a 9p drive, such as WSL's /mnt/c" if found[1] == _WINDOWS_DRIVE else "this kind of filesystem"
        return (
            f"fusermount3 lets no user mount on {kind}",
            f"mkdir ~/guarded && ccsfs mount {shlex.quote(mountpoint)} ~/guarded  # or move it to a Linux disk",
        )
    if complaint.endswith("mount failed: Permission denied"):
        if profile := _own_profile():
            return (
                f"the AppArmor profile {profile} forbids this process to mount",
                "start the container with --security-opt apparmor=unconfined",
            )
        if os.path.exists(PROFILE):
            return "AppArmor lets fusermount3 mount only in some folders, such as your home", _allowing(mountpoint)
    if complaint.endswith("mount failed: Operation not permitted"):
        return (
            "this process may not mount, as in a container or a sandbox",
            "mount from outside the sandbox, or start the container with --cap-add SYS_ADMIN",
        )
    return None


def _own_profile() -> str | None:
    try:
        with open(OWN_PROFILE) as file:
            name, is_enforced, _ = file.read().partition(" (enforce)")
    except OSError:
        return None
    return name if is_enforced else None


def _allowing(mountpoint: str) -> str:
    folders = '"' + re.sub(r'[][\\*?{}^",@]', r"\\\g<0>", mountpoint.rstrip("/")) + '/{,**/}"'
    rules = f"mount fstype=fuse.* -> {folders}, umount {folders},"
    return f"printf '%s\\n' {shlex.quote(rules)} | sudo tee -a {_LOCAL_RULES} && sudo apparmor_parser -r {PROFILE}"
