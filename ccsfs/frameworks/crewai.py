"""File tools for CrewAI."""

from typing import Any

from crewai.tools import BaseTool
from pydantic import PrivateAttr

from ccsfs.agents.tools.tool import Tool, tools_for
from ccsfs.client.api.values import StrPath
from ccsfs.client.http import run_blocking


def file_tools(agent: str, path: StrPath = ".") -> list[BaseTool]:
    """The tools of one agent, which cannot leave the folder `path`. A refusal is the tool's answer."""
    return [_adapted(tool) for tool in tools_for(agent, path, blocking=True)]


def _never(*_: object) -> bool:
    return False


class _FileTool(BaseTool):
    _tool: Tool = PrivateAttr()

    def _run(self, **arguments: Any) -> str:
        return run_blocking(self._tool.call(arguments)).for_model()


def _adapted(tool: Tool) -> BaseTool:
    """A crew's cache would answer a read with old text, and one agent's call with another's result."""
    adapted = _FileTool(name=tool.name, description=tool.description, args_schema=tool.arguments, cache_function=_never)
    adapted._tool = tool
    return adapted
