"""Where a workspace's state lives: outside the workspace, for its owner only."""

import os

CONTROL_FOLDER = ".ccsfs"
GIT_QUERY = ".ccsfs-changes?"  # With git's token after it, an unlisted file in each folder of a mount.
COMMIT_PREFIX = "ccsfs-commit-"  # In a git folder: the private one that `ccsfs commit` makes and removes.
VIEWS = "txn"  # In the control folder: the private view of each transaction.
CHECKPOINTS = "checkpoints"
CONNECT = "connect"  # In the control folder: to open it offers the daemon two pipes.
RESUME = "messages.json"  # In a real folder of that name: what `ccsfs replay` leaves for the next mount.
FILESYSTEM_TYPE = "fuse.ccsfs"

DATABASE = "state.db"
SOCKET = "socket"
RESTART_SOCKET = "restart"
FAILURE = "failure"  # Why the keeper gave up.
LOG = "daemon.log"
LOCK = "lock"
SCRATCH = "scratch"
UNLANDED = "unlanded"
TRASH = "trash"
FOLDER = "folder.json"

# In the state's home, beside the workspaces' folders.
REMEMBERED = "remembered"
HIDDEN_MOUNTS = "mounts"


def state_home() -> str:
    base = os.environ.get("XDG_STATE_HOME", "")
    return os.path.join(base, "ccsfs") if os.path.isabs(base) else usual_state_home()


def usual_state_home() -> str:
    return os.path.expanduser("~/.local/state/ccsfs")


def state_folder(backing_folder: str) -> str:
    """The state of the workspace whose files are in `backing_folder`, a path without symlinks."""
    import hashlib  # It takes milliseconds that a hook cannot spare. A daemon has come here before it mounts.

    digest = hashlib.sha256(os.fsencode(backing_folder)).hexdigest()[:16]
    return os.path.join(state_home(), f"{os.path.basename(backing_folder)[:40]}-{digest}")


def is_hidden(mountpoint: str) -> bool:
    """Whether the MCP server has made this mount, for a folder in which everybody else works as before."""
    return os.path.dirname(mountpoint) == os.path.realpath(os.path.join(state_home(), HIDDEN_MOUNTS))


def write_whole(path: str, text: str) -> None:
    """Replaces a file of the state in one step that outlasts a power cut."""
    temporary = f"{path}.{os.getpid()}.tmp"
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(os.fsencode(text))
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    finally:
        if os.path.exists(temporary):
            os.unlink(temporary)
