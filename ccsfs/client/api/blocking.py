"""The API without an event loop. Each method is that of `ccsfs.client.api.workspace`, run to its end."""

import contextlib
import functools
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from ccsfs.client.api.changes import AsyncChanges
from ccsfs.client.api.sessions import AsyncSnapshot, AsyncTransaction
from ccsfs.client.api.values import Change, Duration, Published, StrPath
from ccsfs.client.api.workspace import AsyncWorkspace
from ccsfs.client.http import run_blocking

A = ParamSpec("A")
T = TypeVar("T")


def blocking(method: Callable[Concatenate[Any, A], Coroutine[Any, Any, T]]) -> Callable[Concatenate[Any, A], T]:
    @functools.wraps(method)
    def run(self: Any, /, *arguments: A.args, **keywords: A.kwargs) -> T:
        return run_blocking(method(self._async, *arguments, **keywords))

    return run


def blocking_context(
    method: Callable[Concatenate[Any, A], AbstractAsyncContextManager[T]],
) -> Callable[Concatenate[Any, A], AbstractContextManager[T]]:
    @functools.wraps(method)
    def run(self: Any, /, *arguments: A.args, **keywords: A.kwargs) -> AbstractContextManager[T]:
        return _entered(method(self._async, *arguments, **keywords))

    return run


@contextlib.contextmanager
def _entered(context: AbstractAsyncContextManager[T]) -> Iterator[T]:
    value = run_blocking(context.__aenter__())
    with contextlib.ExitStack() as stack:
        stack.push(lambda *outcome: run_blocking(context.__aexit__(*outcome)))
        yield value


class Snapshot:
    def __init__(self, inner: AsyncSnapshot) -> None:
        self._async = inner
        self.session = inner.session

    read = blocking(AsyncSnapshot.read)
    list = blocking(AsyncSnapshot.list)
    versions = blocking(AsyncSnapshot.versions)


class Transaction(Snapshot):
    _async: AsyncTransaction

    write = blocking(AsyncTransaction.write)
    delete = blocking(AsyncTransaction.delete)
    inbox = blocking(AsyncTransaction.inbox)
    send = blocking(AsyncTransaction.send)

    @property
    def published(self) -> Published | None:
        """Set once the block has ended."""
        return self._async.published


class Changes:
    def __init__(self, inner: AsyncChanges) -> None:
        self._async = inner
        run_blocking(inner.start())

    @property
    def cursor(self) -> int:
        """The place after the last change that was handed out. A new stream can resume from it."""
        assert self._async.cursor is not None
        return self._async.cursor

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Change:
        try:
            return run_blocking(self._async.__anext__())
        except StopAsyncIteration:
            raise StopIteration from None


class Workspace:
    """A mounted workspace as one agent sees it. Safe in threads, and after a fork.

    Paths start at `path`, a folder of the workspace, or are absolute. With `agent`, it has that name's views; without,
    those of the process. With `raise_if_changed`, a read raises `Stale` if the file has changed under the view.
    """

    def __init__(self, path: StrPath = ".", agent: str | None = None, *, raise_if_changed: bool = False) -> None:
        self._async = AsyncWorkspace(path, agent, raise_if_changed=raise_if_changed)
        self._async._channel.is_blocking = True

    def close(self) -> None:
        """Closes the idle connections. Views stay."""
        self._async.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    request = blocking(AsyncWorkspace.request)
    read = blocking(AsyncWorkspace.read)
    reacquire = blocking(AsyncWorkspace.reacquire)
    inbox = blocking(AsyncWorkspace.inbox)
    send = blocking(AsyncWorkspace.send)
    write = blocking(AsyncWorkspace.write)
    delete = blocking(AsyncWorkspace.delete)
    write_cas = blocking(AsyncWorkspace.write_cas)
    write_cas_at = blocking(AsyncWorkspace.write_cas_at)
    atomic_publish = blocking(AsyncWorkspace.atomic_publish)
    release = blocking(AsyncWorkspace.release)
    diff = blocking(AsyncWorkspace.diff)
    undo = blocking(AsyncWorkspace.undo)
    commit = blocking(AsyncWorkspace.commit)
    try_command = blocking(AsyncWorkspace.try_command)
    claim = blocking_context(AsyncWorkspace.claim)
    gate = blocking_context(AsyncWorkspace.gate)

    @contextlib.contextmanager
    def snapshot(self, paths: Iterable[StrPath] | None = None) -> Iterator[Snapshot]:
        """The workspace as it is now, while others keep writing. With `paths`, only those may be read."""
        with _entered(self._async.snapshot(paths)) as inner:
            yield Snapshot(inner)

    @contextlib.contextmanager
    def transaction(self, paths: Iterable[StrPath] | None = None, *, why: str | None = None) -> Iterator[Transaction]:
        """A snapshot that can be written. At the block's end all lands, unless something that it used has changed."""
        with _entered(self._async.transaction(paths, why=why)) as inner:
            yield Transaction(inner)

    def changes(self, path: StrPath = "", *, after: int | None = None, wait: Duration | None = None) -> Changes:
        """Every change at or below `path`, in order, from the cursor `after` on, or else from this call on.

        It ends after `wait` seconds without a change, or never.
        """
        return Changes(self._async.changes(path, after=after, wait=wait))
