"""Lets a workspace's state follow its folder to a new path.

A folder is known by its inode number and birth time, which a rename keeps and a copy does not. Each state folder
records them. Device numbers are left out, since they change from one boot to the next.
"""

import contextlib
import fcntl
import json
import os

from ccsfs.base import remembered, state_paths
from ccsfs.base.linux import syscalls


def identity_of(folder: str) -> str | None:
    """None if there is no such folder, or its filesystem keeps no birth times."""
    with contextlib.suppress(OSError):
        fd = os.open(folder, os.O_PATH | os.O_DIRECTORY)
        try:
            born = syscalls.birth_time_ns(fd)
            return f"{os.fstat(fd).st_ino}:{born}" if born else None
        finally:
            os.close(fd)
    return None


def obstacle_to_mounting(entry: remembered.Remembered) -> str | None:
    """Why a remembered folder may not be mounted without being asked for."""
    if entry.foreground:
        return "it was mounted with --foreground, so whatever started that is to start it again."
    if not os.path.isdir(entry.folder):
        return "it is gone."
    if entry.identity and identity_of(entry.folder) != entry.identity:
        return "another folder has taken its place."
    return None


def record(folder: str, identity: str | None) -> None:
    """The caller holds the state's lock."""
    state_folder = state_paths.state_folder(folder)
    if identity and _recorded(state_folder) != (folder, identity):
        text = json.dumps({"folder": folder, "identity": identity}) + "\n"
        state_paths.write_whole(os.path.join(state_folder, state_paths.FOLDER), text)


def follow(folder: str) -> str | None:
    """Moves the state that the folder had under another path to where it now belongs. Returns that path."""
    identity, target = identity_of(folder), state_paths.state_folder(folder)
    if identity is None or _recorded(target)[1] == identity:
        return None
    with contextlib.suppress(OSError):  # There is no state yet, or a daemon holds one of the two.
        for source in [entry.path for entry in os.scandir(state_paths.state_home())]:
            earlier, its_identity = _recorded(source)
            if its_identity == identity and (earlier == folder or identity_of(earlier) != identity):
                _move(source, target)
                record(folder, identity)
                for entry in remembered.entries():
                    if entry.identity == identity and remembered.forget(entry.folder):
                        entry.mountpoint = folder if entry.mountpoint == entry.folder else entry.mountpoint
                        entry.folder = folder
                        remembered.add(entry)
                return earlier
    return None


def _move(source: str, target: str) -> None:
    """The state of a folder that had the new path before is set aside, where that folder can still find it."""
    with contextlib.ExitStack() as held:
        for state_folder in filter(os.path.exists, (source, target)):
            fd = os.open(os.path.join(state_folder, state_paths.LOCK), os.O_RDWR | os.O_CREAT, 0o600)
            held.callback(os.close, fd)
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.exists(target):
            os.rename(target, f"{target}.{os.urandom(4).hex()}")
        os.rename(source, target)


def _recorded(state_folder: str) -> tuple[str, str | None]:
    try:
        with open(os.path.join(state_folder, state_paths.FOLDER), "rb") as file:
            facts = json.load(file)
        return str(facts["folder"]), str(facts["identity"])
    except (OSError, ValueError, TypeError, KeyError):
        return "", None
