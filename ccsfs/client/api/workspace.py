"""Every call of the API, written once. `ccsfs.client.api.blocking` runs the same code without an event loop."""

import inspect
import random
import subprocess
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Final, Self, TypeVar

from ccsfs.client.api import errors, messages, own_work, sessions
from ccsfs.client.api.changes import AsyncChanges
from ccsfs.client.api.channel import Channel
from ccsfs.client.api.must_enter import must_enter
from ccsfs.client.api.own_work import TurnNumber
from ccsfs.client.api.sessions import AsyncSnapshot, AsyncTransaction, inner_paths
from ccsfs.client.api.values import (
    Claim,
    Data,
    Duration,
    File,
    Inbox,
    Message,
    Published,
    Reacquired,
    StrPath,
    Undone,
    Written,
    content_fields,
    required,
    seconds,
)
from ccsfs.protocol.encoding import Report, unpack_content

if TYPE_CHECKING:
    from ccsfs.protocol.claims import ClaimRequest, ClaimRow, EndGate, Gate, GateReply, Release, ReleaseReply
    from ccsfs.protocol.files import Read, ReadReply

P = TypeVar("P", bound=StrPath)
Q = TypeVar("Q", bound=StrPath)

ATTEMPTS: Final = 30
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.001, 0.25
_RANDOM = random.SystemRandom()  # Forks must not pause in step, nor a program's seeded numbers move.


class AsyncWorkspace:
    """A mounted workspace as one agent sees it, for asyncio and trio.

    Paths start at `path`, a folder of the workspace, or are absolute. With `agent`, it has that name's views; without,
    those of the process. With `raise_if_changed`, a read raises `Stale` if the file has changed under the view.
    """

    def __init__(self, path: StrPath = ".", agent: str | None = None, *, raise_if_changed: bool = False) -> None:
        self._channel = Channel(path, agent)
        self._raise_if_changed = raise_if_changed

    def close(self) -> None:
        """Closes the idle connections. Views stay."""
        self._channel.client.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    async def request(self, method: str, resource: str, /, **arguments: object) -> Report:
        """Any route of the HTTP API, with this API's exceptions. Its paths start at the workspace's root."""
        answer: Report = await self._channel.ask(method, resource, arguments)
        return answer

    async def read(self, path: StrPath, *, raise_if_changed: bool | None = None) -> File:
        """The present version, which becomes the agent's view."""
        insists = self._raise_if_changed if raise_if_changed is None else raise_if_changed
        request: Read = {"path": self._channel.inner(path), "raise_if_changed": insists}
        return self._file(await self._channel.ask("GET", "/read", request))

    async def reacquire(self, path: StrPath) -> Reacquired:
        """The present version and what changed. After it, the next write is taken to be made from that version."""
        request: Read = {"path": self._channel.inner(path), "reacquire": True}
        answer: ReadReply = await self._channel.ask("GET", "/read", request)
        shown, file = self._channel.shown(answer["path"]), self._file(answer) if answer["exists"] else None
        return Reacquired(shown, answer["version"], answer["seen_version"], answer["diff"], file)

    async def inbox(
        self, *, wait: Duration = 0, peek: bool = False, refusals: bool = False, limit: int | None = None
    ) -> Inbox:
        """Takes the agent's notices, and up to `limit` messages. It waits up to `wait` seconds, or `math.inf`."""
        return await messages.inbox(self._channel, peek, wait=seconds(wait) or None, refusals=refusals, limit=limit)

    async def send(
        self, to: str, type: str, content: object, *, conversation: str | None = None, why: str | None = None
    ) -> Message:
        """`content` is whatever `json.dumps` takes. Without a conversation, the message begins one."""
        return await messages.send(self._channel, content, to=to, type=type, conversation=conversation, why=why)

    async def write(self, path: StrPath, data: Data, *, why: str | None = None) -> Written:
        """Saves the file by the rules of the mount. If that is refused, the bytes are kept as a draft."""
        return await self._write(path, required(data), why=why)

    async def delete(self, path: StrPath, *, why: str | None = None) -> Written:
        return await self._write(path, None, why=why)

    async def write_cas_at(self, path: StrPath, version: int | File, data: Data, *, why: str | None = None) -> Written:
        """Writes only if the file is at that version. With 0, only if it does not exist."""
        return await self._write(path, required(data), why=why, **_expectation(version))

    async def write_cas(
        self,
        path: StrPath,
        change: Callable[[bytes], Data | Awaitable[Data]],
        *,
        default: Data | None = None,
        attempts: int = ATTEMPTS,
        why: str | None = None,
    ) -> Written:
        """Reads, calls `change` with the bytes and writes its result; again, if another's write came in between.

        `default` stands for the content of a file that does not exist.
        """
        if attempts < 1:
            raise errors.BadRequest("`attempts` is below 1; give 1 or more.")
        for attempt in range(1, attempts + 1):
            try:
                file = await self.read(path, raise_if_changed=False)
                old, expected = file.data, _expectation(file)
            except errors.NotFound:
                if default is None:
                    raise
                old, expected = unpack_content(content_fields(default)), _expectation(0)
            result = change(old)
            new = required(await result if inspect.isawaitable(result) else result)
            try:
                return await self._write(path, new, why=why, no_draft=attempt < attempts, **expected)
            except (errors.Stale, errors.Busy) as conflict:
                last = conflict
            if 1 < attempt < attempts:
                longest = min(_FIRST_PAUSE_SECONDS * 2 ** min(attempt, 20), _LONGEST_PAUSE_SECONDS)
                await self._channel.sleep(_RANDOM.uniform(0, longest))
        remedy = "Try again later, or claim the file first."
        message = f"{last.path} was taken by another writer in each of {attempts} attempts. {remedy}"
        raise errors.RetriesExhausted(message, last.facts | {"remedy": remedy}) from last

    async def atomic_publish(
        self,
        writes: Mapping[P, Data | None],
        *,
        expected: Mapping[Q, int | File] | None = None,
        reads: Iterable[StrPath] = (),
        why: str | None = None,
    ) -> Published:
        """Writes all the files as one commit, or none. None deletes.

        A file in `expected` must be at that version, whether it is written or not. Any other that is written is judged
        by the agent's view, and those in `reads` must be as the agent last read them.
        """
        terms = {path: _expectation(version) for path, version in (expected or {}).items()}
        return await self._publish(writes, terms, reads, why)

    async def _publish(
        self, writes: Mapping[P, Data | None], terms: Mapping[Q, Report], reads: Iterable[StrPath], why: str | None
    ) -> Published:
        """`terms` has further arguments for some of the files."""
        channel = self._channel
        stated = {channel.inner(path): arguments for path, arguments in terms.items()}
        members = [{"path": channel.inner(path), **content_fields(data)} for path, data in writes.items()]
        for member in members:
            member |= stated.pop(member["path"], {})
        preconditions = [{"path": path, **stated.get(path, {})} for path in {*inner_paths(channel, reads), *stated}]
        return channel.published(await self.request("POST", "/publish", writes=members, reads=preconditions, why=why))

    def snapshot(self, paths: Iterable[StrPath] | None = None) -> AbstractAsyncContextManager[AsyncSnapshot]:
        """The workspace as it is now, while others keep writing. With `paths`, only those may be read."""
        return sessions.opened(self._channel, AsyncSnapshot, paths)

    def transaction(
        self, paths: Iterable[StrPath] | None = None, *, why: str | None = None
    ) -> AbstractAsyncContextManager[AsyncTransaction]:
        """A snapshot that can be written. At the block's end all lands, unless something that it used has changed."""
        return sessions.opened(self._channel, AsyncTransaction, paths, why)

    @must_enter
    async def gate(self, *paths: StrPath, reason: str | None = None) -> AsyncIterator[Claim]:
        """Runs the block only if the agent's views of these files are current, and keeps them so until it ends."""
        arguments: Gate = {"paths": self._channel.covered(paths), "reason": reason}
        async with self._channel.holding("/gate", arguments, _gate_ending, strict=True) as answer:
            yield _claim(answer["gate"])

    @must_enter
    async def claim(
        self, *globs: StrPath, reason: str | None = None, ttl: Duration | None = None, wait: Duration | bool = False
    ) -> AsyncIterator[Claim]:
        """Keeps others from writing these paths until the block ends. `wait` is in seconds, or True for no limit."""
        inner = self._channel.covered(globs)
        lease = None if ttl is None else seconds(ttl)
        arguments: ClaimRequest = {"globs": inner, "reason": reason, "ttl": lease, "wait": seconds(wait) or None}
        async with self._channel.holding("/claim", arguments, lambda _: ("/release", {"globs": inner})) as answer:
            yield _claim(answer["claim"])

    async def release(self, *globs: StrPath, to: str | None = None) -> list[Claim]:
        """Ends these claims of the agent, or all of them, or hands them to the agent named `to`."""
        request: Release = {"globs": self._channel.covered(globs), "to": to}
        answer: ReleaseReply = await self._channel.ask("POST", "/release", request)
        return [_claim(facts) for facts in answer["released"]]

    async def diff(self, path: StrPath = ".", *, agent: str | None = None, turn: TurnNumber | None = None) -> str:
        """The patch from HEAD to the uncommitted work of this agent or of `agent`, or else the patch of one turn."""
        return await own_work.diff(self._channel, path, agent, turn)

    async def undo(
        self, paths: Iterable[StrPath] = (), *, agent: str | None = None, turn: TurnNumber | None = None
    ) -> Undone:
        """Takes out an agent's changes, or those of one turn, and keeps everybody else's."""
        return await own_work.undo(self._channel, paths, agent, turn)

    async def commit(
        self, message: str, paths: Iterable[StrPath] = (), *, agents: Iterable[str] = (), branch: str | None = None
    ) -> str:
        """Makes a git commit of the agent's uncommitted work alone, or of `agents`'. Returns what git has printed."""
        return await own_work.commit(self._channel, message, paths, agents, branch)

    async def try_command(
        self, command: Sequence[StrPath], *, agents: Iterable[str] = (), timeout: Duration | None = None
    ) -> "subprocess.CompletedProcess[str]":
        """Runs a command on HEAD plus the agent's work, and changes nothing live. `stdout` has its stderr too."""
        return await own_work.run(self._channel, command, agents, None if timeout is None else seconds(timeout))

    def changes(self, path: StrPath = "", *, after: int | None = None, wait: Duration | None = None) -> AsyncChanges:
        """Every change at or below `path`, in order, from the cursor `after` on, or else from the first step on.

        It ends after `wait` seconds without a change, or never.
        """
        return AsyncChanges(self._channel, after, self._channel.inner(path), None if wait is None else seconds(wait))

    def _file(self, answer: "ReadReply") -> File:
        shown = self._channel.shown(answer["path"])
        return File(
            shown, answer["version"], unpack_content(answer), answer["author"], answer["digest"], answer["time"]
        )

    async def _write(self, path: StrPath, data: Data | None, **arguments: object) -> Written:
        answer = await self.request(
            "POST", "/write", path=self._channel.inner(path), **content_fields(data), **arguments
        )
        return Written(self._channel.shown(answer["path"]), answer["version"], answer["commit"], answer["merged"])


def _expectation(version: int | File) -> Report:
    if isinstance(version, File):
        return {"expected_version": version.version, "expected_digest": version.digest}
    if not isinstance(version, int):
        raise TypeError(f"a version is a number or a File, not {type(version).__name__}.")
    return {"expected_version": version}


def _claim(facts: "ClaimRow") -> Claim:
    return Claim(tuple(facts["globs"]), facts["agent"], facts["epoch"] or 0)


def _gate_ending(answer: "GateReply") -> tuple[str, "EndGate"]:
    return "/gate/end", {"epoch": answer["gate"]["epoch"] or 0}
