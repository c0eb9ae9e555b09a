"""File tools, a shared session and hooks for the OpenAI Agents SDK."""

import contextlib
import functools
import json
from collections.abc import Iterable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from agents import Agent, FunctionTool, RunContextWrapper, RunHooks, SessionABC, SessionSettings, TResponseInputItem
from agents import Tool as AnyTool
from agents.items import ModelResponse

from ccsfs.agents.tools.tool import Tool, tools_for
from ccsfs.client.api import errors
from ccsfs.client.api.values import StrPath
from ccsfs.client.api.workspace import AsyncWorkspace
from ccsfs.frameworks.keys import file_name

_MOST_KEPT = 100
_MOST_CONNECTED = 64


def file_tools(agent: str, path: StrPath = ".") -> list[AnyTool]:
    """The tools of one agent, which cannot leave the folder `path`. A refusal is the tool's answer."""
    return [_adapted(tool) for tool in tools_for(agent, path)]


def _adapted(tool: Tool) -> FunctionTool:
    async def invoke(_: object, arguments: str) -> str:
        return (await tool.call(arguments or "{}")).for_model()

    return FunctionTool(tool.name, tool.description, tool.schema(), invoke, strict_json_schema=False)


class CoherentSession(SessionABC):
    """A conversation that agents share, as the file ID.jsonl in the folder `path`.

    Additions always land. `pop_item` and `clear_session` raise `Stale` rather than remove what the agent has not seen.
    """

    def __init__(
        self, session_id: str, agent: str, path: StrPath = ".", session_settings: SessionSettings | None = None
    ) -> None:
        self.session_id = session_id
        self.session_settings = session_settings
        self.agent = agent
        self._workspace = AsyncWorkspace(path, agent)
        self._file = file_name(session_id, ".jsonl")
        self._seen = b""  # What it last read, and what it has added since.
        self._is_new = True

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        data = await self._read()
        items, self._seen, self._is_new = self._items(data), data, False
        if limit is None and self.session_settings:
            limit = self.session_settings.limit
        return items if limit is None or limit < 0 else items[max(0, len(items) - limit) :]

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        if added := b"".join(json.dumps(item).encode() + b"\n" for item in items):
            await self._resume()
            await self._workspace.write_cas(self._file, lambda old: _ended(old) + added, default="")
            self._seen += added

    async def pop_item(self) -> TResponseInputItem | None:
        await self._resume()
        items = self._items(self._seen)
        await self._replace(b"".join(_lines(self._seen)[:-1]))
        return items[-1] if items else None

    async def clear_session(self) -> None:
        await self._resume()
        await self._replace(b"")

    async def is_stale(self) -> bool:
        """Has somebody else changed the conversation since `get_items`?"""
        return await self._read() != self._seen

    async def _resume(self) -> None:
        """A new object goes on where its agent left off, unless somebody else has written since."""
        if self._is_new:
            with contextlib.suppress(errors.NotFound):
                file = await self._workspace.read(self._file)
                if self._is_new and file.author == self.agent:
                    self._seen = _ended(file.data)
            self._is_new = False

    async def _read(self) -> bytes:
        try:
            return _ended((await self._workspace.read(self._file)).data)
        except errors.NotFound:
            return b""

    async def _replace(self, new: bytes) -> None:
        def checked(old: bytes) -> bytes:
            if _ended(old) != self._seen:
                remedy = "Call `get_items`, then decide again."
                facts = {"reason": "stale", "path": self._file, "remedy": remedy}
                raise errors.Stale(f"{self._file} has changes that {self.agent} has not seen. {remedy}", facts)
            return new

        await self._workspace.write_cas(self._file, checked, default="")
        self._seen = new

    def _items(self, data: bytes) -> list[TResponseInputItem]:
        try:
            return [json.loads(line) for line in _lines(data)]
        except ValueError as problem:
            raise errors.Rejected(f"a line of {self._file} is not JSON ({problem}); mend or restore it.") from None


def _ended(data: bytes) -> bytes:
    return data if data.endswith(b"\n") or not data else data + b"\n"


def _lines(data: bytes) -> list[bytes]:
    return [line for line in data.splitlines(keepends=True) if line.strip()]


class _Insertion(NamedTuple):
    position: int
    after: list[TResponseInputItem]  # The item before that position.
    text: str


class NoticeHooks(RunHooks[Any]):
    """Puts an agent's notices and messages before its model at each call. The agent is `Agent.name`.

    It also tells when others have changed one of that agent's `sessions`.
    """

    def __init__(self, path: StrPath = ".", sessions: Iterable[CoherentSession] = ()) -> None:
        folder = AsyncWorkspace(path)._channel.folder
        self._workspace = functools.lru_cache(_MOST_CONNECTED)(functools.partial(AsyncWorkspace, folder))
        self._sessions = list(sessions)
        self._inserted: WeakKeyDictionary[RunContextWrapper[Any], dict[str, list[_Insertion]]] = WeakKeyDictionary()
        self._pending: dict[str, list[str]] = {}  # Taken from the inbox for calls that have not been answered.

    async def on_llm_start(
        self,
        context: RunContextWrapper[Any],
        agent: Agent[Any],
        system_prompt: str | None,
        input_items: list[TResponseInputItem],
    ) -> None:
        """The SDK builds each call's input anew, so earlier insertions are put back in their places."""
        name, of_run = agent.name, self._inserted.setdefault(context, {})
        inserted = [one for one in of_run.get(name, []) if input_items[: one.position][-1:] == one.after]
        stale = [one.session_id for one in self._sessions if one.agent == name and await one.is_stale()]
        if notice := (await self._workspace(name).inbox()).text:
            self._pending.setdefault(name, []).append(notice)
        parts = [f"Others have changed the conversation {one} since you read it.\n" for one in stale]
        parts = [part for part in parts if not any(part in one.text for one in inserted)]
        if text := "".join(parts + self._pending.get(name, [])):
            inserted.append(_Insertion(len(input_items), input_items[-1:], text))
        of_run[name] = inserted[-_MOST_KEPT:]
        for one in reversed(inserted):
            input_items.insert(one.position, {"role": "user", "content": f"[ccsfs]\n{one.text}"})

    async def on_llm_end(self, context: RunContextWrapper[Any], agent: Agent[Any], response: ModelResponse) -> None:
        """What a failed call had taken goes to the agent's next one, in whichever run."""
        inserted = self._inserted.get(context, {}).get(agent.name, [])
        pending = self._pending.pop(agent.name, [])
        if rest := [notice for notice in pending if not (inserted and notice in inserted[-1].text)]:
            self._pending[agent.name] = rest
