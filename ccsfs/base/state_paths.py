"""Where a workspace's state lives: outside the workspace, for its owner only."""

import os

CONTROL_FOLDER = ".ccsfs"
VIEWS = "txn"  # In the control folder: the private view of each transaction.
CHECKPOINTS = "checkpoints"
RESUME = "messages.json"  # In a real folder of that name: what `ccsfs replay` leaves for the next mount.
FILESYSTEM_TYPE = "fuse.ccsfs"

DATABASE = "state.db"
SOCKET = "socket"
LOG = "daemon.log"
LOCK = "lock"
SCRATCH = "scratch"
UNLANDED = "unlanded"


def state_home() -> str:
    base = os.environ.get("XDG_STATE_HOME", "")
    return os.path.join(base if os.path.isabs(base) else os.path.expanduser("~/.local/state"), "ccsfs")


def state_folder(backing_folder: str) -> str:
    """The state of the workspace whose files are in `backing_folder`, a path without symlinks."""
    import hashlib  # It takes milliseconds that a hook cannot spare. A daemon has come here before it mounts.

    digest = hashlib.sha256(os.fsencode(backing_folder)).hexdigest()[:16]
    return os.path.join(state_home(), f"{os.path.basename(backing_folder)[:40]}-{digest}")
