"""A toolbox's methods as tools: each with a description and a schema, and never an exception."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import pydantic

from ccsfs.agents.tools import results
from ccsfs.agents.tools.own_work import OwnWork
from ccsfs.agents.tools.results import Result, ToolError
from ccsfs.agents.tools.root import Root
from ccsfs.agents.tools.toolbox import Toolbox
from ccsfs.client.api import errors
from ccsfs.client.api.values import StrPath
from ccsfs.protocol.encoding import Report

_NEEDLESS = frozenset({"$defs", "title", "default", "additionalProperties"})


class Tool:
    def __init__(self, method: Callable[..., Awaitable[Result]], root: Root) -> None:
        self.name = method.__name__
        self.description = inspect.getdoc(method) or ""
        fields: dict[str, Any] = {
            name: (one.annotation, ... if one.default is one.empty else one.default)
            for name, one in inspect.signature(method).parameters.items()
        }
        # A misspelt `reads` must not pass for none.
        self.arguments = pydantic.create_model(self.name, __config__={"extra": "forbid"}, **fields)
        self._method = method
        self._root = root

    def schema(self) -> Report:
        """Without references, which some clients cannot follow, and without what only costs tokens."""
        whole = self.arguments.model_json_schema()

        def plain(part: Any) -> Any:
            if isinstance(part, dict) and "$ref" in part:
                return plain(whole["$defs"][part["$ref"].rpartition("/")[2]])
            if isinstance(part, dict):
                return {key: plain(value) for key, value in part.items() if key not in _NEEDLESS}
            return part

        return dict(plain(whole))

    async def call(self, given: Mapping[str, object] | str) -> Result:
        """`given` may be JSON."""
        try:
            return await self._method(**self._checked(given))
        except ToolError as problem:
            return problem.result
        except UnicodeEncodeError:
            return results.of_error(errors.BadRequest("the text holds a lone surrogate; give valid Unicode.")).result
        except errors.Error as problem:
            if isinstance(problem, errors.Unavailable):
                self._root.disconnect()
            return results.of_error(problem).result

    def _checked(self, given: Mapping[str, object] | str) -> Report:
        model = self.arguments
        try:
            return dict(model.model_validate_json(given) if isinstance(given, str) else model.model_validate(given))
        except pydantic.ValidationError as invalid:
            fault, takes = invalid.errors()[0], ", ".join(model.model_fields) or "nothing"
            subject = ".".join(map(str, fault["loc"])) or "arguments"
            raise errors.BadRequest(f"`{subject}`: {fault['msg']}; {self.name} takes {takes}.") from None


def tools_of(toolbox: Toolbox | OwnWork) -> list[Tool]:
    return [Tool(getattr(toolbox, name), toolbox.root) for name in vars(type(toolbox)) if name.startswith("swg_")]


def tools_for(agent: str, path: StrPath, *, blocking: bool = False) -> list[Tool]:
    """For a named agent inside this process. It fails at once where there is no mount."""
    root = Root(path, agent, blocking=blocking)
    root.workspace()
    return tools_of(Toolbox(root))
