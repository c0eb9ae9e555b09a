"""What all the API's objects share: the way to the daemon, how to wait for it, and what a path means."""

import os
import posixpath
import socket
import time
from typing import Any

import sniffio

from ccsfs import client, options, wire
from ccsfs.api import errors
from ccsfs.api.values import StrPath
from ccsfs.errors import UserError
from ccsfs.linux import mounts
from ccsfs.reports import Report, as_text


class Link:
    def __init__(self, path: StrPath, agent: str | None) -> None:
        if agent is not None and (fault := options.name_fault(agent)):
            raise errors.BadRequest(f"the agent's name {fault}; choose another.")
        self.folder = mounts.real_path(os.fspath(path) or ".")
        try:
            self.client, self.scope = client.locate(self.folder)
        except UserError as problem:
            raise errors.Unavailable(str(problem)) from None
        if os.path.isfile(self.folder):
            raise errors.BadRequest(f"{self.folder} is a file; name the workspace, or a folder in it.")
        self.client.agent = agent
        self.blocks = False

    def inner(self, path: StrPath) -> str:
        """From the workspace's root. The daemon follows the symlinks."""
        given = os.fspath(path).removeprefix(self.folder + "/")
        if not given.startswith("/") and ".." not in given.split("/"):
            return posixpath.join(self.scope, as_text(os.fsencode(given)))
        folder, name = os.path.split(os.path.join(self.folder, given))
        for head, tail in (folder, name), (os.path.join(folder, name), ""):
            try:
                other, inner = client.locate(mounts.real_path(head))
            except UserError:
                continue
            if tail != ".." and other.is_same_workspace(self.client):
                return posixpath.join(inner, as_text(os.fsencode(tail)))
        raise errors.Forbidden(f"{os.fspath(path)} is outside the workspace; name a path inside it.")

    def shown(self, inner: str) -> str:
        """As `inner` takes it."""
        if not self.scope:
            return inner
        return posixpath.relpath(f"/{inner}", f"/{self.scope}") + "/" * inner.endswith("/")

    async def ask(self, method: str, resource: str, arguments: Report, blocks: bool = False) -> Report:
        """Leaves out the arguments that are None. `blocks` is for cleaning up, which a cancellation must not stop."""
        arguments = {name: value for name, value in arguments.items() if value is not None}
        patience = None if arguments.get("wait") else client.PATIENCE_SECONDS
        wait = wire.block if blocks or self.blocks else _wait_in_loop
        try:
            return await self.client.call(method, resource, arguments, patience, wait)
        except client.Declined as problem:
            raise errors.of_answer(problem.status, problem.facts, self.shown) from None
        except client.NoAnswer as problem:
            raise errors.Unconfirmed(str(problem)) from None
        except UserError as problem:
            raise errors.Unavailable(str(problem)) from None

    async def sleep(self, seconds: float) -> None:
        if self.blocks:
            time.sleep(seconds)
        else:
            await _library().sleep(seconds)


def _library() -> Any:
    """The one that is running has been imported already."""
    return __import__(sniffio.current_async_library())


async def _wait_in_loop(connection: socket.socket, to_write: bool, seconds: float | None) -> None:
    library = _library()
    if library.__name__ == "trio":
        with library.move_on_after(float("inf") if seconds is None else seconds):
            await (library.lowlevel.wait_writable if to_write else library.lowlevel.wait_readable)(connection)
            return
        raise TimeoutError
    loop, ready = library.get_running_loop(), library.Event()
    watch, unwatch = (loop.add_writer, loop.remove_writer) if to_write else (loop.add_reader, loop.remove_reader)
    watch(connection.fileno(), ready.set)
    try:
        async with library.timeout(seconds):
            await ready.wait()
    finally:
        unwatch(connection.fileno())
