"""File tools for AutoGen."""

import asyncio
from typing import Any

from autogen_core import CancellationToken
from autogen_core.tools import BaseTool
from pydantic import BaseModel

from ccsfs.agents.tools.tool import Tool, tools_for
from ccsfs.client.api.values import StrPath


def file_tools(agent: str, path: StrPath = ".") -> list[BaseTool[Any, Any]]:
    """The tools of one agent, which cannot leave the folder `path`. A refusal is the tool's answer."""
    return [_FileTool(tool) for tool in tools_for(agent, path)]


class _FileTool(BaseTool[BaseModel, Any]):
    def __init__(self, tool: Tool) -> None:
        super().__init__(tool.arguments, str, tool.name, tool.description)
        self._tool = tool

    async def run(self, args: BaseModel, cancellation_token: CancellationToken) -> str:
        call = asyncio.ensure_future(self._tool.call(dict(args)))
        cancellation_token.link_future(call)
        return (await call).for_model()
