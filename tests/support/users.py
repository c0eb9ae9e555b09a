"""Turns a root shell into an ordinary user's."""

import shlex
import stat
import sys
from pathlib import Path

from harness import PYTHON

import ccsfs


def enter_namespace(shell, flags=""):
    """Moves the shell to a private mount namespace. Its copies of other mounts must not keep their daemons alive."""
    shell.replace(f"unshare --mount --propagation private {flags}")
    shell.attempt("umount --all --lazy --types fuse.ccsfs")


def become_ordinary(shell, workspace, uid=65534):
    """Gives a root shell a /dev/fuse of its own and a way to this Python, then drops its privileges."""
    enter_namespace(shell)
    device = workspace.outside / "fuse"
    shell.run(f"mount -t tmpfs none {workspace.outside} && mknod -m 666 {device} c 10 229")
    shell.run(f"mount --bind {device} /dev/fuse && chown -R {uid}:{uid} {workspace.root}")
    needed = {Path(sys.base_prefix), Path(sys.prefix), Path(ccsfs.__file__).parent.parent, workspace.root}
    closed = {above for path in needed for above in path.parents if not above.stat().st_mode & stat.S_IXOTH}
    for top in (path for path in closed if not closed & set(path.parents)):
        cover = shlex.quote(str(top))
        shell.run(f"exec 8<{cover} && mount -t tmpfs -o mode=755 none {cover}")
        for path in sorted(path for path in needed if path.is_relative_to(top)):
            source, target = (shlex.quote(f"{base}/{path.relative_to(top)}") for base in ("/proc/self/fd/8", top))
            shell.run(f"(umask 022; mkdir -p {target}) && mount --no-canonicalize --bind {source} {target}")
    shell.run("exec 8<&-")
    shell.replace(f"setpriv --reuid {uid} --regid {uid} --clear-groups env HOME={workspace.root}")
    assert shell.run(f"cd {workspace.root}; {PYTHON} -c 'import os; print(os.getuid())'") == f"{uid}\n"
