"""One agent's channel to the daemon: sends requests, waits for answers, and translates paths and errors."""

import contextlib
import os
import posixpath
import socket
import time
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, TypeVar

import sniffio

from ccsfs.base import options
from ccsfs.base.errors import UserError
from ccsfs.base.linux import mounts
from ccsfs.base.linux.pipes import Stream, descriptor
from ccsfs.base.state_paths import CONTROL_FOLDER
from ccsfs.client import connection, http
from ccsfs.client.api import errors
from ccsfs.client.api.values import Published, StrPath
from ccsfs.client.connection import Arguments
from ccsfs.protocol.encoding import Report, as_text

T = TypeVar("T")

_WITHDRAW_SECONDS = 5.0


class Channel:
    def __init__(self, path: StrPath, agent: str | None) -> None:
        if agent is not None and (fault := options.name_fault(agent)):
            raise errors.BadRequest(f"the agent's name {fault}; choose another.")
        self.folder = mounts.real_path(os.fspath(path) or ".")
        try:
            self.client, self.scope = connection.locate(self.folder)
        except UserError as problem:
            raise errors.Unavailable(str(problem)) from None
        if self.scope.partition("/")[0] == CONTROL_FOLDER:
            raise errors.Forbidden(f"{self.folder} is a view, as under `ccsfs txn`; open its files directly.")
        if os.path.isfile(self.folder):
            raise errors.BadRequest(f"{self.folder} is a file; name the workspace, or a folder in it.")
        self.client.agent = agent
        self.is_blocking = False

    def inner(self, path: StrPath) -> str:
        """From the workspace's root. The daemon follows the symlinks."""
        given = os.fspath(path).removeprefix(self.folder + "/")
        if not given.startswith("/") and ".." not in given.split("/"):
            return posixpath.join(self.scope, as_text(os.fsencode(given)))
        folder, name = os.path.split(os.path.join(self.folder, given))
        for head, tail in (folder, name), (os.path.join(folder, name), ""):
            try:
                other, inner = connection.locate(mounts.real_path(head))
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

    async def ask(self, method: str, resource: str, arguments: Arguments, wait: http.Wait | None = None) -> Any:
        """Leaves out the arguments that are None."""
        arguments = {name: value for name, value in arguments.items() if value is not None}
        patience = None if arguments.get("wait") else connection.PATIENCE_SECONDS
        try:
            return await self.client.call(method, resource, arguments, patience, wait or self._wait())
        except connection.Declined as problem:
            raise errors.of_answer(problem.status, problem.facts, self.shown) from None
        except connection.NoAnswer as problem:
            raise errors.Unconfirmed(str(problem)) from None
        except UserError as problem:
            raise errors.Unavailable(str(problem)) from None

    def _wait(self) -> http.Wait:
        return http.block if self.is_blocking else _wait_in_loop

    @contextlib.asynccontextmanager
    async def holding(
        self, resource: str, arguments: Arguments, ending: Callable[[Any], tuple[str, Arguments]], strict: bool = False
    ) -> AsyncIterator[Any]:
        """Takes something for the length of a block. `ending` gives the request that ends it, whose error counts only
        after a block that went well, if `strict` or if it tells of a lost claim. That request blocks, so that no
        cancellation stops it.
        """
        interruption: BaseException | None = None

        async def wait(connection: Stream, to_write: bool, seconds: float | None) -> None:
            """An interrupted request may have been granted already, so it is withdrawn and its answer is still read."""
            nonlocal interruption
            if interruption:
                return await http.block(connection, to_write, _WITHDRAW_SECONDS)
            try:
                return await self._wait()(connection, to_write, seconds)
            except TimeoutError:
                raise
            except BaseException as cause:
                interruption = cause
                connection.shutdown(socket.SHUT_WR)

        try:
            answer = await self.ask("POST", resource, arguments, wait)
        except errors.Error as problem:
            raise interruption or problem from None
        holder, went_well = os.getpid(), False
        try:
            if interruption:
                raise interruption
            yield answer
            went_well = True
        finally:
            try:
                # A fork that leaves the block ends nothing of its parent's.
                ended = await self.ask("POST", *ending(answer), http.block) if os.getpid() == holder else {}
                if ended.get("lost"):
                    raise errors.of_lost(ended["lost"])
            except errors.Error as problem:
                if went_well and (strict or "lost" in problem.facts):
                    raise

    def covered(self, paths: Sequence[StrPath]) -> list[str]:
        """For claims and gates, where a symlink stands for what it leads to as well."""
        if any(isinstance(path, list | tuple | set) for path in paths):
            raise TypeError("each path is an argument of its own; put a * before the list.")
        given = [os.path.join(self.folder, path) for path in paths]
        try:
            other, inner = connection.locate_all(given) if given else (self.client, [])
        except UserError as problem:
            raise errors.Forbidden(str(problem)) from None
        if not other.is_same_workspace(self.client):
            raise errors.Forbidden(f"{given[0]} is outside the workspace; name a path inside it.")
        return inner

    def published(self, answer: Report) -> Published:
        return Published(answer["commit"], {self.shown(path): number for path, number in answer["versions"].items()})

    async def in_thread(self, work: Callable[[], T]) -> T:
        if self.is_blocking:
            return work()
        library = _library()
        result: T = await (library.to_thread.run_sync if library.__name__ == "trio" else library.to_thread)(work)
        return result

    async def sleep(self, seconds: float) -> None:
        if self.is_blocking:
            time.sleep(seconds)
        else:
            await _library().sleep(seconds)


def _library() -> Any:
    """The one that is running has been imported already."""
    return __import__(sniffio.current_async_library())


async def _wait_in_loop(connection: Stream, to_write: bool, seconds: float | None) -> None:
    library, fd = _library(), descriptor(connection, to_write)
    if library.__name__ == "trio":
        with library.move_on_after(float("inf") if seconds is None else seconds):
            await (library.lowlevel.wait_writable if to_write else library.lowlevel.wait_readable)(fd)
            return
        raise TimeoutError
    loop, ready = library.get_running_loop(), library.Event()
    watch, unwatch = (loop.add_writer, loop.remove_writer) if to_write else (loop.add_reader, loop.remove_reader)
    watch(fd, ready.set)
    try:
        async with library.timeout(seconds):
            await ready.wait()
    finally:
        unwatch(fd)
