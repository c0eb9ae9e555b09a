"""A command that ccsfs suggests names its path from the workspace's root. Its reader may stand in a folder below."""

import os
import re
import shlex

from ccsfs.base.linux import mounts
from ccsfs.base.text import printable

_COMMAND = r"""(`ccsfs (?:merge|reacquire|claim --wait|why --draft) )((?:[\w@%+=:,./-]|'[^']*'|"'")+)`"""


def standing_in(pid: int | str = "self") -> str:
    """The process's current folder from the root of its workspace, or "". Not for the daemon's thread."""
    try:
        folder = os.readlink(f"/proc/{pid}/cwd")
        mount = mounts.mount_of(folder, mounts.read_table(pid))
    except OSError:
        return ""
    return mount.live_path(folder).strip("/") if mount and mount.is_ccsfs else ""


def is_in(sentence: str) -> bool:
    return re.search(_COMMAND, sentence) is not None


def from_folder(sentence: str, folder: str) -> str:
    """With each command as it has to be typed there."""

    def retyped(command: re.Match[str]) -> str:
        path = os.path.relpath(f"/{shlex.split(command[2])[0]}", f"/{printable(folder)}")
        return f"{command[1]}{shlex.quote('./' * path.startswith('-') + path)}`"

    return re.sub(_COMMAND, retyped, sentence) if folder else sentence
