"""Snapshots and transactions: the workspace at one moment, for as long as a `with` block lasts."""

import contextlib
import threading
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

from ccsfs.client import http
from ccsfs.client.api import errors, messages
from ccsfs.client.api.channel import Channel
from ccsfs.client.api.values import (
    Data,
    Duration,
    File,
    Inbox,
    Message,
    Published,
    StrPath,
    content_fields,
    required,
    seconds,
    several,
)
from ccsfs.protocol.encoding import Report, unpack_content


class AsyncSnapshot:
    def __init__(self, channel: Channel, session: str) -> None:
        self.session = session
        self._channel = channel

    async def _ask(self, step: str, wait: http.Wait | None = None, **arguments: object) -> Report:
        answer: Report = await self._channel.ask(
            "POST", f"/session/{step}", {"session": self.session, **arguments}, wait
        )
        return answer

    async def read(self, path: StrPath) -> File:
        answer = await self._ask("read", path=self._channel.inner(path), follow=True)
        shown = self._channel.shown(answer["path"])
        if not answer["exists"]:
            raise errors.NotFound(f"{shown} does not exist; check the path.", answer | {"path": shown})
        return File(shown, answer["version"] or 0, unpack_content(answer))

    async def list(self, path: StrPath = "") -> "list[str]":
        """The names in a folder."""
        answer = await self._ask("list", path=self._channel.inner(path), follow=True)
        return [entry["name"] for entry in answer["entries"]]

    async def versions(self, path: StrPath = "") -> dict[str, int]:
        """The cut: the version of each guarded file in that folder or below it."""
        files = (await self._ask("cut", path=self._channel.inner(path)))["files"]
        return {self._channel.shown(file["path"]): file["version"] for file in files}


class AsyncTransaction(AsyncSnapshot):
    published: Published | None = None
    """Set once the block has ended."""

    async def write(self, path: StrPath, data: Data) -> None:
        await self._ask("write", path=self._channel.inner(path), follow=True, **content_fields(required(data)))

    async def delete(self, path: StrPath) -> None:
        await self._ask("write", path=self._channel.inner(path), follow=True, delete=True)

    async def inbox(self, *, wait: Duration = 0, limit: int | None = None) -> Inbox:
        """Its messages are held for this transaction, and taken by the commit."""
        return await messages.inbox(self._channel, False, session=self.session, wait=seconds(wait) or None, limit=limit)

    async def send(self, to: str, type: str, content: object, *, conversation: str | None = None) -> Message:
        """The message is checked now, and leaves with the commit."""
        return await messages.send(
            self._channel, content, session=self.session, to=to, type=type, conversation=conversation
        )


S = TypeVar("S", bound=AsyncSnapshot)


@contextlib.asynccontextmanager
async def opened(
    channel: Channel, kind: type[S], paths: Iterable[StrPath] | None, why: str | None = None
) -> AsyncIterator[S]:
    declared = None if paths is None else inner_paths(channel, paths)
    arguments = {"read_only": kind is AsyncSnapshot, "paths": declared}
    async with channel.holding(
        "/session/begin", arguments, lambda begun: ("/session/abort", {"session": begun["session"]})
    ) as begun:
        session, ended = kind(channel, begun["session"]), threading.Event()
        try:
            threading.Thread(target=_heartbeat, args=(session, begun["ttl"] / 3, ended), daemon=True).start()
            yield session
        finally:
            ended.set()
        if isinstance(session, AsyncTransaction):
            session.published = channel.published(await session._ask("commit", why=why))


def inner_paths(channel: Channel, paths: Iterable[StrPath]) -> list[str]:
    return [channel.inner(path) for path in several(paths)]


def _heartbeat(session: AsyncSnapshot, seconds: float, ended: threading.Event) -> None:
    """Keeps the lease while the block runs. If that fails, the block's next call raises the error."""
    while not ended.wait(seconds):
        with contextlib.suppress(errors.Error):
            http.run_blocking(session._ask("heartbeat", http.block))
