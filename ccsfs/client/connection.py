"""Finds a path's workspace and asks its daemon. Commands start on an agent's every step, so this imports little."""

import _socket
import contextlib
import errno
import json
import os
import re
from collections.abc import Mapping

from ccsfs.base import TYPE_CHECKING, state_paths
from ccsfs.base.errors import EXIT_FAILED, EXIT_MISUSE, EXIT_STALE, UserError, refuse_empty_path
from ccsfs.base.linux import mounts
from ccsfs.base.linux.mounts import Mount
from ccsfs.base.linux.pipes import Pipes, Stream
from ccsfs.client import http
from ccsfs.client.http import Wait, block, run_blocking
from ccsfs.protocol.encoding import Report, as_bytes, as_text

if TYPE_CHECKING:
    from typing import Any


Arguments = Mapping[str, object]
"""A request of `ccsfs.protocol`. Replies are `Any`, for the caller to annotate with that request's reply type."""

PATIENCE_SECONDS = 60.0
_OK = 200
_EXIT_CODES = {400: EXIT_MISUSE, 409: EXIT_STALE}
_LASTING_REASONS = ("invalid", "out of scope")  # Reading again would not help, so a loop must not retry.


class OutOfReach(UserError):
    """The mount is there, and its daemon cannot be reached from here, by the socket or by pipes."""


class Broken(UserError):
    """The mount is there, but its daemon has died or has lost its state."""


class NotMounted(UserError):
    """The path lies in no mount. `entry` is the remembered folder that holds it, if one does."""

    def __init__(self, real: str) -> None:
        from ccsfs.base import unguarded

        self.entry = unguarded.unmounted_folder(real)
        unknown = f"{real} is not in a ccsfs mount; name a path in one, or run `ccsfs mount DIR` first."
        super().__init__(self.entry.complaint() if self.entry else unknown)


class NoAnswer(UserError):
    """The request was sent, and may or may not have been carried out."""


class Declined(UserError):
    """The daemon's answer was an error. `facts` is all of it."""

    def __init__(self, status: int, facts: Report) -> None:
        lasts = facts.get("reason") in _LASTING_REASONS
        super().__init__(facts["error"], EXIT_FAILED if lasts else _EXIT_CODES.get(status, EXIT_FAILED))
        self.status = status
        self.facts = facts


class Client:
    """Safe in threads and after a fork. With `agent` set, it acts under that name."""

    def __init__(self, mount: Mount, table: list[Mount]) -> None:
        self.agent: str | None = None
        self._pool = http.Pool()
        self._mount = mount
        # A bind mount of a folder inside the workspace has no control folder.
        whole = (one for one in (mount, *table) if one.device == mount.device and one.root == "/")
        root = next(whole, None)
        self.root = root.mountpoint if root else None

    def is_same_workspace(self, other: "Client") -> bool:
        return self._mount.device == other._mount.device

    def whole_root(self) -> str:
        if self.root is None:
            raise UserError("only a part of the workspace is mounted here; run this where all of it is.")
        return self.root

    def report(self, name: str, **query: str) -> "Any":
        """Through the socket, or else from the file of that name under `.ccsfs/`."""
        try:
            return self.get(f"/{name}", **query)
        except OutOfReach as problem:
            return self.from_file(name, problem, **query)

    def from_file(self, name: str, out_of_reach: OutOfReach, **query: str) -> "Any":
        if self.root is None:
            raise out_of_reach
        try:
            with open(
                os.path.join(self.root, state_paths.CONTROL_FOLDER, f"{name}.json{_encoded(query)}"), "rb"
            ) as file:
                answer: Report = json.load(file)
        except OSError as problem:
            self._check_mount(problem)
            if problem.errno == errno.ENAMETOOLONG:
                raise UserError(
                    "the path is too long to ask about without the socket; name a folder above it."
                ) from None
            raise
        return checked(answer["status"] if "error" in answer else _OK, answer)

    def get(self, resource: str, **query: str) -> "Any":
        return self.ask("GET", resource + _encoded(query))

    def post(self, resource: str, **arguments: object) -> "Any":
        return self.ask("POST", resource, arguments)

    def ask(
        self, method: str, target: str, arguments: Arguments | None = None, patience: float | None = PATIENCE_SECONDS
    ) -> "Any":
        """With no `patience`, it waits for as long as the daemon lives."""
        return run_blocking(self.call(method, target, arguments, patience, block))

    async def call(
        self, method: str, target: str, arguments: Arguments | None, patience: float | None, wait: Wait
    ) -> "Any":
        request = http.request(method, target, arguments, self.agent and _escaped(self.agent))
        while True:
            connection = self._pool.take() or self._connect()
            try:
                status, report, is_reusable = await http.exchange(connection, request, patience, wait)
            except BaseException as problem:
                connection.close()
                if isinstance(problem, http.NotReceived):
                    continue
                if isinstance(problem, OSError | ValueError):
                    message = f"the daemon of {self._mount.mountpoint} gave no answer; run `ccsfs doctor`."
                    raise NoAnswer(message) from None
                raise
            if is_reusable:
                self._pool.keep(connection)
            else:
                connection.close()
            return checked(status, report)

    def close(self) -> None:
        """Closes the idle connections. The next request opens one again."""
        self._pool.close()

    def _connect(self) -> Stream:
        try:
            folder, name = os.path.split(self._socket_path())
            folder_fd = os.open(folder, os.O_PATH | os.O_DIRECTORY)
            try:
                if not os.access(state_paths.DATABASE, os.F_OK, dir_fd=folder_fd):
                    self._check_state()
                connection = _socket.socket(_socket.AF_UNIX)
                # The real path may be too long for an address.
                if code := connection.connect_ex(f"/proc/self/fd/{folder_fd}/{name}"):
                    connection.close()
                    raise OSError(code, os.strerror(code))
                connection.setblocking(False)
                return connection
            finally:
                os.close(folder_fd)
        except OSError as problem:
            self._check_mount(problem)
            self._check_state()
            with contextlib.suppress(OSError):
                return self._connect_pipes()
            raise OutOfReach(
                f"the socket of {self._mount.mountpoint} is out of reach ({problem.strerror}); "
                "run this as the mount's owner, or ask for approval to run it outside the sandbox."
            ) from None

    def _connect_pipes(self) -> Pipes:
        """The daemon opens their far ends while this process opens a file that names them."""
        if self.root is None:
            raise FileNotFoundError
        (requests, to_daemon), (from_daemon, replies) = os.pipe(), os.pipe()
        pipes, name = Pipes(from_daemon, to_daemon), f"{state_paths.CONNECT}?{requests},{replies}"
        try:
            os.close(os.open(os.path.join(self.root, state_paths.CONTROL_FOLDER, name), os.O_RDONLY))
        except BaseException:
            pipes.close()
            raise
        finally:
            os.close(requests)
            os.close(replies)
        return pipes

    def _socket_path(self) -> str:
        if self.root is None:
            return os.path.join(state_paths.state_folder(self._mount.folder), state_paths.SOCKET)
        return os.readlink(os.path.join(self.root, state_paths.CONTROL_FOLDER, state_paths.SOCKET))

    def _check_state(self) -> None:
        """To this process, a state that a sandbox hides looks like one that was deleted."""
        from ccsfs.base import health

        if (trouble := health.trouble_of(self._mount)) and trouble.state == "state lost":
            raise Broken(str(trouble)) from None

    def _check_mount(self, problem: OSError) -> None:
        """Raises if the fault lies with the mount itself."""
        mount = self._mount
        mountpoint = self.root or mount.mountpoint
        if isinstance(problem, ConnectionRefusedError):  # The kernel remembers a dead mount's link to the socket.
            try:
                os.statvfs(mountpoint)
            except OSError as found:
                problem = found
        if problem.errno in mounts.DEAD_ERRNOS:
            from ccsfs.base import health

            command, how = health.mount_command(mount._replace(mountpoint=mountpoint)), ""
            failure = os.path.join(state_paths.state_folder(mount.folder), state_paths.FAILURE)
            with contextlib.suppress(OSError), open(failure) as file:
                how = f" {file.read()}"
            raise Broken(f'the daemon of {mountpoint} has died{how}; run `{command}`, then `cd "$PWD"`.') from None
        if not any(one.device == mount.device and one.is_ccsfs for one in mounts.read_table()):
            raise UserError(f"{mountpoint} is no longer mounted; mount it again with `ccsfs mount`.") from None
        if mount.owner != os.getuid() and not os.access(mountpoint, os.X_OK):
            raise UserError(f"{mountpoint} is open to user {mount.owner} only; ask them for --allow-other.") from None


def locate(path: str | None) -> tuple[Client, str]:
    """The workspace of `path` and the path from its root. Without a path: the current folder's, and its root."""
    refuse_empty_path(path)
    table, given = mounts.read_table(), path or "."
    real = mounts.real_path(given)
    found = _mount_and_path(real, table)
    if found is None and os.path.islink(given):  # It leads out of the workspace, but may itself lie in one.
        folder, name = os.path.split(given)
        found = _mount_and_path(os.path.join(mounts.real_path(folder or "."), name), table)
    if found is None:
        raise NotMounted(real)
    return Client(found[0], table), as_text(os.fsencode(found[1].strip("/"))) if path else ""


def locate_link(path: str | None) -> tuple[Client, str]:
    """As `locate`, but a symlink at the path's end is not followed, unless it lies outside every workspace."""
    if path and os.path.islink(path):
        folder, name = os.path.split(path)
        with contextlib.suppress(UserError):
            daemon, above = locate(folder or ".")
            return daemon, os.path.join(above, name)
    return locate(path)


def locate_all(paths: list[str]) -> tuple[Client, list[str]]:
    """Paths or globs of one workspace. A symlink stands for itself and for its target, since a write goes there."""
    found = [*map(locate, paths), *map(locate_link, filter(os.path.islink, paths))]
    daemon = (found[0] if found else locate(None))[0]
    if not all(daemon.is_same_workspace(other) for other, _ in found):
        raise UserError("the paths lie in several workspaces; name those of one at a time.", EXIT_MISUSE)
    return daemon, list(dict.fromkeys(path or "." for _, path in found))


def _mount_and_path(real: str, table: list[Mount]) -> tuple[Mount, str] | None:
    mount = mounts.mount_of(real, table)
    if mount and mount.is_ccsfs:
        return mount, mount.live_path(real)
    for mount in table:
        if mount.is_ccsfs and mounts.within(real, mount.folder):
            return mount, real[len(mount.folder) :]
    return None


def _escaped(value: str) -> str:
    return re.sub(rb"[^A-Za-z0-9._-]", lambda found: b"%%%02X" % ord(found[0]), as_bytes(value)).decode()


def _encoded(query: dict[str, str]) -> str:
    pairs = "&".join(f"{name}={_escaped(value)}" for name, value in query.items() if value)
    return pairs and f"?{pairs}"


def checked(status: int, report: Report) -> Report:
    if status != _OK:
        raise Declined(status, report)
    return report
