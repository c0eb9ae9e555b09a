"""Where the tools work: a folder that no path may leave, and the way to its daemon."""

import os
import subprocess
import sys

from ccsfs.agents import remounting
from ccsfs.agents.tools.results import bad_path
from ccsfs.base import state_paths
from ccsfs.base.errors import UserError
from ccsfs.base.linux import mounts
from ccsfs.client import connection
from ccsfs.client.api import errors
from ccsfs.client.api.values import StrPath
from ccsfs.client.api.workspace import AsyncWorkspace


class Root:
    """It connects at its first use, and again after a failure, so the mount may come and go.

    With `may_mount`, a folder that is not mounted gets mounted out of sight. The folder itself stays as it is.
    """

    def __init__(self, path: StrPath, agent: str | None, *, may_mount: bool = False, blocking: bool = False) -> None:
        self.path = mounts.real_path(os.fspath(path))
        self._agent = agent
        self._may_mount = may_mount
        self._blocking = blocking
        self._workspace: AsyncWorkspace | None = None

    def workspace(self) -> AsyncWorkspace:
        if self._workspace is None:
            complaint = self._mount_hidden() if self._may_mount else None
            try:
                self._workspace = AsyncWorkspace(self.path, self._agent)
            except errors.Unavailable as problem:
                raise errors.Unavailable(complaint or str(problem)) from None
            self._workspace._channel.is_blocking = self._blocking
        return self._workspace

    def disconnect(self) -> None:
        if self._workspace:
            self._workspace.close()
        self._workspace = None

    def inside(self, path: str) -> str:
        """The path from the root, which may lie below the workspace's. Its last symlink is checked, and stays."""
        self.workspace()
        try:
            folder, name = os.path.split(os.path.join(self.path, path).rstrip("/"))
            link = os.path.normpath(os.path.join(os.path.realpath(folder), name))
            ends = link, os.path.realpath(link)
        except ValueError:
            raise bad_path("the path holds a NUL or a lone surrogate; give a file's name.") from None
        if not path or not all(mounts.within(end, self.path) for end in ends):
            raise bad_path(f"'{path}' is not inside {self.path}; name a path in that folder.")
        if any(mounts.within(end, os.path.join(self.path, state_paths.CONTROL_FOLDER)) for end in ends):
            raise bad_path(f"{path} leads into {state_paths.CONTROL_FOLDER}/, which is virtual; name another path.")
        return os.path.relpath(link, self.path)

    def _mount_hidden(self) -> str | None:
        """Gives the reason if that fails, as it does for all but one of several servers that start together."""
        parent = mounts.real_path(os.path.join(state_paths.state_home(), state_paths.HIDDEN_MOUNTS))
        mountpoint = os.path.join(parent, os.path.basename(state_paths.state_folder(self.path)))
        try:
            found, _ = connection.locate(self.path)
            if found.root == mountpoint:
                os.statvfs(mountpoint)  # Fails if the daemon has died.
            return None
        except connection.NotMounted as problem:
            if problem.entry:  # A hidden mount would leave the user's own off.
                return remounting.remount(problem.entry)
        except (UserError, OSError):
            pass
        try:
            os.makedirs(parent, 0o700, exist_ok=True)
            if os.path.basename(mountpoint) not in os.listdir(parent):  # A dead mount cannot be looked at.
                os.makedirs(mountpoint, exist_ok=True)
        except OSError as problem:
            return f"{mountpoint} cannot be made ({problem.strerror}); run `ccsfs mount` on {self.path} yourself."
        command = [sys.executable, "-P", "-m", "ccsfs", "mount", "--", self.path, mountpoint]
        done = subprocess.run(command, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if done.returncode == 0:
            print(done.stdout, end="", file=sys.stderr)
            return None
        return done.stderr.strip().removeprefix("ccsfs: ")
