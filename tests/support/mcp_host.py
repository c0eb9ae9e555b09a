"""For an actor to import: the SDK's client, with calls that block."""

import contextlib
import os

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

_stack = contextlib.ExitStack()
_portal = _stack.enter_context(start_blocking_portal())


class Server:
    def __init__(self, command, variables, mode="auto"):
        program, *arguments = command
        environment = {"XDG_STATE_HOME": os.environ["XDG_STATE_HOME"], **variables}
        client = Client(StdioServerParameters(command=program, args=arguments, env=environment), mode=mode)
        self._context = _portal.wrap_async_context_manager(client)
        self._client = self._context.__enter__()

    def tools(self):
        listed = _portal.call(self._client.list_tools).tools
        return [tool.model_dump(by_alias=True, exclude_none=True) for tool in listed]

    def call(self, name, arguments):
        result = _portal.call(self._client.call_tool, name, arguments)
        [block] = result.content
        return {"failed": result.is_error, "text": block.text, **result.structured_content}

    def close(self):
        self._context.__exit__(None, None, None)
