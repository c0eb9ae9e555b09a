"""Asks a mount's keeper for a new daemon, with the code of the command that asks."""

import os
import shlex
import socket
import sys

from ccsfs.base import state_paths
from ccsfs.base.errors import UserError
from ccsfs.base.linux.mounts import Mount
from ccsfs.daemon import locks
from ccsfs.daemon.line import Kind, Line


def restart(mount: Mount) -> int:
    """Returns the new daemon's process id, once that serves."""
    where = shlex.quote(mount.mountpoint)
    if os.getuid() != mount.owner:
        raise UserError(f"{mount.mountpoint} was mounted by user {mount.owner}; restart it as that user.")
    if (state_folder := locks.locked_state(mount.folder)) is None:
        raise UserError(f"nothing keeps {mount.mountpoint} any more; `ccsfs doctor` prints the command that mounts it.")
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        folder_fd = os.open(state_folder, os.O_PATH)
        try:
            connection.connect(f"/proc/self/fd/{folder_fd}/{state_paths.RESTART_SOCKET}")
        except (FileNotFoundError, ConnectionRefusedError):
            remedy = f"run `ccsfs unmount {where}`, and mount it again"
            raise UserError(f"{mount.mountpoint} was mounted by a ccsfs that cannot restart; {remedy}.") from None
        finally:
            os.close(folder_fd)
        line = Line(connection)
        line.send(Kind.RESTART, sys.executable)
        answer = line.receive()
    if answer is None:
        raise UserError(f"the keeper of {mount.mountpoint} ended in the restart; run `ccsfs doctor`.")
    if answer.kind == Kind.BUSY:
        raise UserError(f"the daemon of {mount.mountpoint} goes on as it is, since {answer.value}; try again later.")
    if answer.kind != Kind.READY:
        raise UserError(answer.value)
    return int(answer.value)
