"""A LangGraph store whose items are JSON files, and whose `put` is refused when stale."""

import contextlib
import functools
import itertools
import json
import operator
import threading
import warnings
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from dataclasses import replace
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any, TypeVar
from uuid import UUID

from langgraph.config import get_config
from langgraph.store import base
from langgraph.store.base import GetOp, Item, ListNamespacesOp, MatchCondition, Op, PutOp, Result, SearchItem, SearchOp

from ccsfs.client.api import errors
from ccsfs.client.api.sessions import AsyncSnapshot
from ccsfs.client.api.values import File, StrPath
from ccsfs.client.api.workspace import AsyncWorkspace
from ccsfs.client.http import run_blocking
from ccsfs.frameworks.keys import GOES_ON, file_name, key_of

Namespace = tuple[str, ...]
K = TypeVar("K", bound=Item)

_SUFFIX = ".json"
_PATH_BYTES = 4096
_MOST_CONNECTED = 64
_MOST_SEEN = 100_000
# Values that JSON has no type for, each as an object with one key. A datetime is a date too, so it comes first.
_TYPES: dict[str, tuple[type, Callable[[str], object]]] = {
    "$ccsfs:datetime": (datetime, datetime.fromisoformat),
    "$ccsfs:date": (date, date.fromisoformat),
    "$ccsfs:time": (time, time.fromisoformat),
    "$ccsfs:uuid": (UUID, UUID),
    "$ccsfs:decimal": (Decimal, Decimal),
}
_NO_RANKING = "CoherentStore has no index, so `query` neither selects nor ranks the items; use `filter`."
_ORDERS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


class _Seen:
    """The version of each item that an agent has had. Stated with a write, it makes the check exact.

    Tasks of a graph run side by side under one name, so a task is held to what it has had itself, if anything.
    """

    def __init__(self) -> None:
        self._versions: OrderedDict[tuple[str | None, str | None, str], int | File] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, agent: str | None, path: str) -> int | File | None:
        return self._versions.get((agent, _task(), path), self._versions.get((agent, None, path)))

    def put(self, agent: str | None, path: str, version: int | File) -> None:
        with self._lock:
            for key in (agent, _task(), path), (agent, None, path):
                self._versions[key] = version
                self._versions.move_to_end(key)
            while len(self._versions) > _MOST_SEEN:
                self._versions.popitem(last=False)


def _task() -> str | None:
    """One execution of a node, with its retries."""
    try:
        return get_config().get("metadata", {}).get("langgraph_checkpoint_ns")
    except RuntimeError:  # Outside a graph.
        return None


class CoherentStore(base.BaseStore):
    """The whole namespace names an item's folder.

    `agent` is a name, or a function that gives one at each call. Without it, the store acts as its process.
    With `agent_in_namespace`, the first label names the agent and only the rest the folder, so that ("ann", "notes")
    and ("bob", "notes") hold the same items.
    A `put` or `delete` of an item that has changed since the agent got it raises `ccsfs.Stale`.
    """

    def __init__(
        self, path: StrPath = ".", agent: str | Callable[[], str] | None = None, *, agent_in_namespace: bool = False
    ) -> None:
        if agent_in_namespace and agent is not None:
            raise errors.BadRequest("`agent` and `agent_in_namespace` both name the agent; give only one.")
        self._agent_in_namespace = agent_in_namespace
        self._path = AsyncWorkspace(path)._channel.folder
        self._agent = agent
        self._workspace = functools.lru_cache(_MOST_CONNECTED)(self._connect)  # Each holds a socket.
        self._seen = _Seen()

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return run_blocking(self._batch(ops, blocking=True))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await self._batch(ops, blocking=False)

    async def _batch(self, ops: Iterable[Op], blocking: bool) -> list[Result]:
        """In order. One agent's puts in a row are one commit."""
        results: list[Result] = []
        for (agent, are_puts), run in itertools.groupby(ops, lambda op: (self._agent_of(op), isinstance(op, PutOp))):
            workspace, some = self._workspace(agent, blocking), list(run)
            if are_puts:
                await self._put(workspace, agent, [op for op in some if isinstance(op, PutOp)])
            for op in some:
                if isinstance(op, GetOp):
                    results.append(await self._get(workspace, agent, op.namespace, op.key, Item))
                elif isinstance(op, SearchOp):
                    results.append(await self._search(workspace, agent, op))
                else:
                    results.append(None if isinstance(op, PutOp) else await self._namespaces(workspace, agent, op))
        return results

    def _agent_of(self, op: Op) -> str | None:
        if not self._agent_in_namespace:
            return self._agent() if callable(self._agent) else self._agent
        if isinstance(op, ListNamespacesOp):
            labels = next((one.path for one in op.match_conditions or () if one.match_type == "prefix"), ())
        else:
            labels = op.namespace_prefix if isinstance(op, SearchOp) else op.namespace
        if not labels or labels[0] == "*":
            raise errors.BadRequest(
                "the namespace names no agent; begin it with one, or leave out `agent_in_namespace`."
            )
        return labels[0]

    def _connect(self, agent: str | None, blocking: bool) -> AsyncWorkspace:
        workspace = AsyncWorkspace(self._path, agent)
        workspace._channel.is_blocking = blocking
        return workspace

    def _folder(self, namespace: Namespace) -> str:
        if not all(namespace) or any("." in label for label in namespace):
            raise base.InvalidNamespaceError(f"a label of {namespace} is empty or has a period; choose another.")
        return "".join(f"{file_name(label)}/" for label in namespace[self._agent_in_namespace :])

    def _file(self, namespace: Namespace, key: str) -> str:
        path = self._folder(namespace) + file_name(key, _SUFFIX)
        if len(f"{self._path}/{path}".encode(errors="surrogatepass")) >= _PATH_BYTES:  # git could not name it.
            raise errors.BadRequest(
                f"the key and its namespace are too long for a path of {_PATH_BYTES:,} bytes; hash them."
            )
        return path

    async def _get(
        self, workspace: AsyncWorkspace, agent: str | None, namespace: Namespace, key: str, kind: type[K]
    ) -> K | None:
        path = self._file(namespace, key)
        try:
            file = await workspace.read(path)
        except errors.NotFound:
            self._seen.put(agent, path, 0)
            return None
        value, when = _value(file), datetime.fromtimestamp(file.time or 0, UTC)
        self._seen.put(agent, path, replace(file, data=b""))
        return kind(namespace=namespace, key=key, value=value, created_at=when, updated_at=when)

    async def _put(self, workspace: AsyncWorkspace, agent: str | None, puts: list[PutOp]) -> None:
        writes = {self._file(op.namespace, op.key): None if op.value is None else _text(op.value) for op in puts}
        expected = {path: seen for path in writes if (seen := self._seen.get(agent, path)) is not None}
        published = await workspace.atomic_publish(writes, expected=expected)
        for path, data in writes.items():
            self._seen.put(agent, path, 0 if data is None else published.versions[path])

    async def _search(self, workspace: AsyncWorkspace, agent: str | None, op: SearchOp) -> list[SearchItem]:
        """The agent has seen only the items that it is given."""
        if op.query:
            warnings.warn(_NO_RANKING, stacklevel=1)
        found: list[tuple[Namespace, str]] = []
        async with workspace.snapshot() as snapshot:
            async for namespace, key in self._walk(snapshot, op.namespace_prefix):
                if not op.filter or _matches(_value(await snapshot.read(self._file(namespace, key))), op.filter):
                    found.append((namespace, key))
                if len(found) >= op.offset + op.limit:
                    break
        items = []
        for namespace, key in found[op.offset : op.offset + op.limit]:
            path = self._file(namespace, key)
            before, item = self._seen.get(agent, path), await self._get(workspace, agent, namespace, key, SearchItem)
            if item and _matches(item.value, op.filter or {}):
                items.append(item)
            else:  # It has changed since the snapshot.
                self._seen.put(agent, path, before or 0)
        return items

    async def _namespaces(self, workspace: AsyncWorkspace, agent: str | None, op: ListNamespacesOp) -> list[Namespace]:
        async with workspace.snapshot() as snapshot:
            top = (agent,) if agent and self._agent_in_namespace else ()
            every = {namespace async for namespace, _ in self._walk(snapshot, top)}
        fitting = (
            one for one in every if all(_matches_namespace(one, condition) for condition in op.match_conditions or ())
        )
        return sorted({one[: op.max_depth] for one in fitting})[op.offset : op.offset + op.limit]

    async def _walk(
        self, snapshot: AsyncSnapshot, namespace: Namespace, start: str = ""
    ) -> AsyncIterator[tuple[Namespace, str]]:
        """In the order of the names. Files that are no items are passed over. `start` is that of a long name."""
        folder = snapshot._channel.inner(self._folder(namespace) + start)
        try:
            listing = await snapshot._ask("list", path=folder, follow=True)
        except errors.NotFound:
            return
        for name, kind in sorted((start + entry["name"], entry["type"]) for entry in listing["entries"]):
            if kind == "folder" and name.endswith(GOES_ON):
                async for found in self._walk(snapshot, namespace, f"{name}/"):
                    yield found
            elif kind == "folder" and "." not in name and (label := key_of(name)):
                async for found in self._walk(snapshot, (*namespace, label)):
                    yield found
            elif kind == "file" and (key := key_of(name, _SUFFIX)) is not None:
                yield namespace, key


def _text(value: Mapping[str, Any]) -> str:
    return json.dumps(dict(value), indent=1, default=_tagged) + "\n"


def _tagged(value: object) -> dict[str, str]:
    for tag, (kind, _) in _TYPES.items():
        if isinstance(value, kind):
            return {tag: value.isoformat() if isinstance(value, date | time) else str(value)}
    raise TypeError(
        f"an item is a JSON file, which cannot hold a {type(value).__name__}; store it as a list, dict or str."
    )


def _untagged(value: dict[str, Any]) -> object:
    tag = next(iter(value)) if len(value) == 1 else ""
    return _TYPES[tag][1](value[tag]) if tag in _TYPES else value


def _value(file: File) -> dict[str, Any]:
    try:
        value = json.loads(file.text, object_hook=_untagged)
    except (ValueError, TypeError, AttributeError, ArithmeticError) as problem:  # The last three from a tagged value.
        raise errors.Rejected(f"{file.path} is not JSON ({problem}); mend it, or restore it.") from None
    if not isinstance(value, dict):
        raise errors.Rejected(f"{file.path} holds no JSON object; give the store a folder of its own.")
    return value


def _matches(value: object, wanted: object) -> bool:
    if isinstance(wanted, dict) and any(name.startswith("$") for name in wanted):
        return all(_compares(value, name, other) for name, other in wanted.items())
    if isinstance(wanted, dict):
        return isinstance(value, dict) and all(_matches(value.get(name), part) for name, part in wanted.items())
    if isinstance(wanted, list | tuple):
        return isinstance(value, list) and len(value) == len(wanted) and all(map(_matches, value, wanted))
    return value == wanted


def _compares(value: Any, name: str, other: Any) -> bool:
    if name in ("$eq", "$ne"):
        return bool(value == other) == (name == "$eq")
    if name not in _ORDERS:
        raise errors.BadRequest(f"the filter has no operator {name}; use $eq, $ne, {', '.join(_ORDERS)}.")
    if isinstance(value, str) or isinstance(other, str):
        with contextlib.suppress(TypeError, ValueError):  # To LangGraph's own store, "10" is more than "9".
            value, other = float(value), float(other)
    try:
        return bool(_ORDERS[name](value, other))
    except TypeError:
        return False


def _matches_namespace(namespace: Namespace, condition: MatchCondition) -> bool:
    wanted = condition.path
    part = namespace[: len(wanted)] if condition.match_type == "prefix" else namespace[len(namespace) - len(wanted) :]
    return len(namespace) >= len(wanted) and all(one in ("*", label) for one, label in zip(wanted, part, strict=True))
