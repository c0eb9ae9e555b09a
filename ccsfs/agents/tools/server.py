"""The MCP server, on stdin and stdout."""

import asyncio
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

from ccsfs.agents.tools.own_work import OwnWork
from ccsfs.agents.tools.results import ToolError
from ccsfs.agents.tools.tool import Tool, tools_of
from ccsfs.agents.tools.toolbox import Toolbox

_INSTRUCTIONS = "Other agents share these files. When a write is refused, read the file again and redo your edit."
_READ_ONLY = frozenset({"swg_read", "swg_reacquire", "swg_gate", "swg_status", "swg_diff"})


def serve(name: str, toolbox: Toolbox, runs_programs: bool) -> None:
    """Until stdin ends."""
    tools = {tool.name: tool for tool in tools_of(toolbox) + tools_of(OwnWork(toolbox.root)) * runs_programs}

    async def list_tools(_: ServerRequestContext[Any], __: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_described(tool) for tool in tools.values()])

    async def call_tool(_: ServerRequestContext[Any], call: types.CallToolRequestParams) -> types.CallToolResult:
        if tool := tools.get(call.name):
            result = await tool.call(call.arguments or {})
        else:
            detail = f"there is no {call.name}; use one of {', '.join(tools)}."
            result = ToolError(detail, "unknown_tool", "none").result
        text = types.TextContent(type="text", text=_valid(result.text))
        return types.CallToolResult(content=[text], structured_content=_valid(result.facts), is_error=result.failed)

    async def run() -> None:
        server = Server(
            name, version=version("ccsfs"), instructions=_INSTRUCTIONS, on_list_tools=list_tools, on_call_tool=call_tool
        )
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    asyncio.run(run())


def _described(tool: Tool) -> types.Tool:
    hints = types.ToolAnnotations(read_only_hint=True) if tool.name in _READ_ONLY else None
    return types.Tool(name=tool.name, description=tool.description, input_schema=tool.schema(), annotations=hints)


def _valid(value: Any) -> Any:
    """A file's name may be no Unicode, which the SDK could not send."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {_valid(key): _valid(item) for key, item in value.items()}
    return [_valid(item) for item in value] if isinstance(value, list) else value
