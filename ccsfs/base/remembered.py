"""The folders that were mounted and not unmounted since, with their options: a JSON file for each."""

import contextlib
import json
import os

from ccsfs.base import state_paths
from ccsfs.base.errors import UserError
from ccsfs.base.linux import mounts


class Remembered:
    """A plain class, since a hook outside every mount imports this. Its attributes are the stored keys."""

    def __init__(
        self,
        *,
        folder: str,
        mountpoint: str,
        allow_other: bool = False,
        observe: bool = False,
        foreground: bool = False,
        store: str | None = None,
        workspace: str | None = None,
        identity: str | None = None,
        namespace: str | None = None,
        **_later: object,
    ) -> None:
        self.folder = folder
        self.mountpoint = mountpoint
        self.allow_other = allow_other
        self.observe = observe
        self.foreground = foreground  # Whoever ran it is the one to start it again.
        self.store = store  # Without its password.
        self.workspace = workspace
        self.identity = identity  # Of the folder itself, whatever its path.
        self.namespace = namespace  # The mount namespace that it was mounted in.

    def is_mounted(self) -> bool:
        return any(mount.is_ccsfs and mount.folder == self.folder for mount in mounts.read_table())

    def plain_path(self, real: str) -> str:
        """Where the file is that a path in the folder or the mountpoint names."""
        return real if mounts.within(real, self.folder) else self.folder + real[len(self.mountpoint) :]

    def options(self) -> list[str]:
        shared = [f"--store={self.store}", f"--workspace={self.workspace}"] if self.store else []
        return ["--observe"] * self.observe + ["--allow-other"] * self.allow_other + shared

    def arguments(self) -> list[str]:
        """Of the `ccsfs` command that mounts it again."""
        return ["mount", *self.options(), *dict.fromkeys((self.folder, self.mountpoint))]

    def command(self) -> str:
        import shlex

        return shlex.join(["ccsfs", *self.arguments()])

    def complaint(self) -> str:
        import shlex

        return (
            f"{self.folder} is not mounted, so nothing in it is guarded; run `{self.command()}`, "
            f"or `ccsfs unmount {shlex.quote(self.folder)}` to forget it."
        )


def _path_of(folder: str) -> str:
    return os.path.join(_home(), os.path.basename(state_paths.state_folder(folder)) + ".json")


def attempt_path(folder: str) -> str:
    """Of the file that hooks lock while they mount the folder."""
    return _path_of(folder).removesuffix(".json") + ".attempt"


def add(entry: Remembered) -> None:
    os.makedirs(_home(), 0o700, exist_ok=True)
    state_paths.write_whole(_path_of(entry.folder), json.dumps(vars(entry), indent=2) + "\n")


def forget(folder: str) -> Remembered | None:
    """Returns what was remembered of it."""
    entry = _load(_path_of(folder))
    for path in _path_of(folder), attempt_path(folder):
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            os.unlink(path)
    return entry


def entries() -> list[Remembered]:
    try:
        names = sorted(name for name in os.listdir(_home()) if name.endswith(".json"))
    except OSError:
        return []
    return [entry for name in names if (entry := _load(os.path.join(_home(), name)))]


def holding(real: str) -> Remembered | None:
    """The innermost one whose folder or mountpoint holds a real path."""
    tops = {top: entry for entry in entries() for top in (entry.mountpoint, entry.folder) if mounts.within(real, top)}
    return tops[max(tops, key=len)] if tops else None


def mount_again(entry: Remembered, seconds: float | None = None) -> str:
    """Returns the mount's warnings, and raises its refusal. One that takes longer than `seconds` goes on by itself."""
    import subprocess
    import sys

    from ccsfs.base.linux import syscalls

    environment = {name: value for name, value in os.environ.items() if not name.startswith("CCSFS_")}
    with open(syscalls.memory_file("stderr"), "rb") as errors:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "ccsfs", *entry.arguments()],
            cwd="/",
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=errors,
            start_new_session=True,
        )
        try:
            exit_code = process.wait(seconds)
        except subprocess.TimeoutExpired:
            raise UserError("its mount is still starting; `ccsfs mounts` tells when it is up.") from None
        errors.seek(0)
        said = " ".join(os.fsdecode(line).strip().removeprefix("ccsfs: ") for line in errors)
    if exit_code:
        raise UserError(said or f"`{entry.command()}` ended with {exit_code}.")
    return said


def _home() -> str:
    return os.path.join(state_paths.state_home(), state_paths.REMEMBERED)


def _load(path: str) -> Remembered | None:
    """A damaged file counts as none: the next mount writes it again."""
    try:
        with open(path, "rb") as file:
            entry = Remembered(**json.load(file))
        return entry if entry.folder.startswith("/") and entry.mountpoint.startswith("/") else None
    except (OSError, ValueError, TypeError, AttributeError):
        return None
