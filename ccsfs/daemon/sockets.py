"""The listening sockets in a workspace's state folder."""

import contextlib
import os
import socket

from ccsfs.base import state_paths
from ccsfs.base.errors import UserError


def listen(state_folder: str, name: str, kind: socket.SocketKind) -> int:
    """The caller holds the state's lock, so a socket that is there already is a dead one."""
    folder_fd = os.open(state_folder, os.O_PATH | os.O_DIRECTORY)
    address = f"/proc/self/fd/{folder_fd}/{name}"  # The real path may be too long for an address.
    try:
        with socket.socket(socket.AF_UNIX, kind) as listener:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(address)
            listener.bind(address)
            os.chmod(address, 0o600)
            listener.listen(socket.SOMAXCONN)
            return listener.detach()
    except OSError as problem:
        raise UserError(
            f"cannot make a socket in {state_folder} ({problem.strerror}); set XDG_STATE_HOME to a local folder."
        ) from None
    finally:
        os.close(folder_fd)


def remove(state_folder: str) -> None:
    for name in state_paths.SOCKET, state_paths.RESTART_SOCKET:
        with contextlib.suppress(OSError):
            os.unlink(os.path.join(state_folder, name))
