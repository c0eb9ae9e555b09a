"""Runs git as a child of the daemon.

The request that asked may hold kernel locks on folders of the mount, so the child gets every folder as a descriptor.
Even `..` would not do: from just below the backing root, it leads into the mount that covers that root.
"""

import contextlib
import logging
import os
import pwd
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import trio

from ccsfs.workspace.backing import descriptor_path
from ccsfs.workspace.git.disk import Disk

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 5.0
RETRY_SECONDS = 30.0
"""How long a command that failed in a repository is left alone, unless what it reads has changed."""

_NOBODY = 65534
_CONFIG_VARIABLES = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")
_SETTINGS = (
    *("-c", "core.fsmonitor="),
    # Git LFS enters the mount, and stores a copy of what it is given.
    *("-c", "filter.lfs.process=", "-c", "filter.lfs.clean=", "-c", "filter.lfs.required=false"),
)
_QUIET_VARIABLES = {
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "",  # Stops lazy fetches in a git too old for the variable above.
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_TERMINAL_PROMPT": "0",
    # Git resolves its work tree by absolute path. Given one that does not hold its current folder, it stays in that
    # folder and reads attributes from there.
    "GIT_WORK_TREE": "/proc",
    "LC_ALL": "C",
}


class Location(NamedTuple):
    """Where a repository is, in absolute paths without symlinks."""

    top: bytes
    git_dir: bytes
    common_dir: bytes
    """Differs from `git_dir` in a linked worktree."""
    owner: int
    has_head: bool = True
    """False in a jj workspace without a `.git`: the git folder's HEAD and index are not its own."""


class GitFailed(Exception):
    """Git gave no answer. The cause has been logged."""


class Runner:
    def __init__(self, disk: Disk) -> None:
        self.pids: set[int] = set()
        self._disk = disk
        folders = [disk.resolve(os.fsencode(folder)) for folder in os.get_exec_path() if os.path.isabs(folder)]
        folders = [folder for folder in folders if disk.within(folder) is None]
        programs = (disk.resolve(folder + b"/git") for folder in folders)
        self._program = next((path for path in programs if disk.within(path) is None and _is_program(path)), None)
        self._environment = {
            **{name: value for name, value in os.environ.items() if name in _CONFIG_VARIABLES or name[:4] != "GIT_"},
            **_QUIET_VARIABLES,
            "PATH": os.fsdecode(b":".join(folders)),
        }
        self._environment.pop("PWD", None)
        if self._program is None:
            log.warning("git is not installed: files in a repository are guarded, and none counts as committed")

    def environment(self, owner: int) -> dict[str, str]:
        if not _acts_as(owner):
            return self._environment
        home = account.pw_dir if (account := _account(owner)) else "/"
        return {**_QUIET_VARIABLES, "PATH": self._environment["PATH"], "HOME": home}

    async def run(
        self, location: Location, *arguments: str | bytes, stdin: bytes | int = b"", index: bytes | int = b"index"
    ) -> bytes:
        """What git prints. `stdin` is content and `index` a path in the git folder, or either is a descriptor."""
        with self.failing_clearly(location, arguments), self.started(location, arguments, stdin, index) as child:
            # A child stuck on a kernel lock cannot die until the request that asked is answered: the thread reaps it.
            data = stdin if isinstance(stdin, bytes) else None
            output, complaint = await trio.to_thread.run_sync(child.communicate, data, abandon_on_cancel=True)
            if child.returncode:
                raise OSError(complaint.decode(errors="replace").strip() or f"exit code {child.returncode}")
        return output

    @contextlib.contextmanager
    def failing_clearly(self, location: Location, arguments: Sequence[str | bytes]) -> Iterator[None]:
        """Limits the time, and turns a failure into `GitFailed`."""
        try:
            with trio.fail_after(TIMEOUT_SECONDS):
                yield
        except (trio.TooSlowError, trio.BrokenResourceError, OSError) as problem:
            cause = f"no answer in {TIMEOUT_SECONDS:g} s" if isinstance(problem, trio.TooSlowError) else str(problem)
            command = " ".join(map(os.fsdecode, arguments))
            log.warning("git failed in %s: %s (git %s)", os.fsdecode(location.top), cause, command)
            raise GitFailed from None

    @contextlib.contextmanager
    def started(
        self,
        location: Location,
        arguments: Sequence[str | bytes],
        stdin: bytes | int = b"",
        index: bytes | int = b"index",
    ) -> Iterator[subprocess.Popen[bytes]]:
        """A child that still runs when the block ends is killed."""
        with contextlib.ExitStack() as until_done:
            child = self._start(arguments, location, stdin, index, until_done)
            self.pids.add(child.pid)
            try:
                yield child
            finally:
                self.pids.discard(child.pid)
                if child.returncode is None:
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(child.pid, signal.SIGKILL)
                    trio.lowlevel.start_thread_soon(child.wait, lambda _: None)

    def _start(
        self,
        arguments: Sequence[str | bytes],
        location: Location,
        stdin: bytes | int,
        index: bytes | int,
        until_done: contextlib.ExitStack,
    ) -> subprocess.Popen[bytes]:
        """Does not yield, so the pid is known before any request of the child's can be served."""
        if self._program is None:
            raise GitFailed
        with contextlib.ExitStack() as stack:
            fds = []
            for folder in (location.top, location.git_dir, location.common_dir):
                fds.append(self._disk.open(folder))
                stack.callback(os.close, fds[-1])
            top, git_dir, common_dir = map(descriptor_path, fds)
            places = {
                "GIT_DIR": git_dir,
                "GIT_COMMON_DIR": common_dir,
                "GIT_INDEX_FILE": descriptor_path(index)
                if isinstance(index, int)
                else f"{git_dir}/{os.fsdecode(index)}",
            }
            fds += [index] if isinstance(index, int) else []
            if self._disk.status(location.common_dir + b"/reftable"):
                places["GIT_COMMON_DIR"] = self._stand_in(location.common_dir, common_dir, until_done)
                if location.git_dir == location.common_dir:
                    places["GIT_DIR"] = places["GIT_COMMON_DIR"]
            return subprocess.Popen(
                [self._program, "-C", top, *_SETTINGS, *arguments],
                cwd="/",  # Git resolves the folder that it starts in by absolute path, but not one given with -C.
                env={**self.environment(location.owner), **places},
                pass_fds=fds,
                stdin=subprocess.PIPE if isinstance(stdin, bytes) else stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
                **_identity(location.owner),
            )

    def _stand_in(self, folder: bytes, opened: str, until_done: contextlib.ExitStack) -> str:
        """A folder outside the mount with links to what `folder` holds. With reftables, git resolves its folder."""
        disk = self._disk
        places = (disk.resolve(place) for place in (os.environb.get(b"TMPDIR") or b"/tmp", b"/tmp", b"/dev/shm"))
        outside = next((place for place in places if disk.within(place) is None and os.access(place, os.W_OK)), b"/")
        made = until_done.enter_context(tempfile.TemporaryDirectory(prefix="ccsfs-git-", dir=os.fsdecode(outside)))
        for name in map(os.fsdecode, set(disk.names(folder)) - {b"HEAD"}):
            os.symlink(f"{opened}/{name}", f"{made}/{name}")
        with open(f"{made}/HEAD", "wb") as head:  # It may be no link, and says nothing with reftables.
            head.write(b"ref: refs/heads/.invalid\n")
            os.fchmod(head.fileno(), 0o644)
        os.chmod(made, 0o711)  # Git may run as the repository's owner.
        return made


class Backoff:
    """Keeps a command that has failed from being tried again for every file."""

    def __init__(self) -> None:
        self._until = 0.0

    def __enter__(self) -> None:
        if time.monotonic() < self._until:
            raise GitFailed

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is GitFailed:
            self._until = time.monotonic() + RETRY_SECONDS


def may_run_filters(owner: int) -> bool:
    """A filter is a program named by the repository, so it runs as the repository's owner or not at all."""
    return os.geteuid() in (0, owner)


def _acts_as(owner: int) -> bool:
    return os.geteuid() == 0 and owner != 0


def _identity(owner: int) -> dict[str, Any]:
    if not _acts_as(owner):
        return {}
    return {"user": owner, "group": account.pw_gid if (account := _account(owner)) else _NOBODY, "extra_groups": []}


def _account(uid: int) -> pwd.struct_passwd | None:
    try:
        return pwd.getpwuid(uid)
    except KeyError:
        return None


def _is_program(path: bytes) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)
