"""What a handler is made of: its route, its request, and the problem that it may raise."""

import os
from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus
from typing import Any, Generic, Literal, TypeVar

from msgspec import Struct

from ccsfs.protocol.encoding import unpack_content
from ccsfs.protocol.fields import Content
from coordinator.rules.agents import Agent

Arguments = TypeVar("Arguments", covariant=True)
Reply = Mapping[str, Any]
Method = TypeVar("Method", bound=Callable[..., Awaitable[Reply]])


class Problem(Exception):
    """An answer other than a reply: one sentence with its remedy, and facts for programs."""

    def __init__(self, message: str, status: HTTPStatus = HTTPStatus.BAD_REQUEST, **facts: object) -> None:
        super().__init__(message)
        self.status = status
        self.facts = facts


class Request(Struct, Generic[Arguments], frozen=True):
    caller: Agent
    from_owner: bool  # Nobody else is shown content, or anything that may quote it.
    arguments: Arguments  # From the query and the body.


Handler = Callable[[Request[Any]], Awaitable[Reply]]


class Route(Struct, frozen=True):
    """Decorates a method that takes a `Request[SomeTypedDict]`. A method may have several routes."""

    method: Literal["GET", "POST"]
    resource: str
    waits: bool = False  # It may block for long, and is cancelled when its client leaves.
    live: bool = False  # It works on the live workspace, so it is refused inside a transaction.
    reads_all: bool = False  # It gives access to any file's content, so it is refused if some are hidden.
    renews_claims: bool = False  # It counts as activity of the caller, as every POST does.
    from_history: bool = False  # It plans a commit from the history, so a host first catches up with the others.
    changes_claims: bool = False  # With several hosts, it is repeated until the database accepts its change.

    def __call__(self, handler: Method) -> Method:
        vars(handler).setdefault("routes", []).append(self)
        return handler


def content(arguments: Content) -> bytes:
    given = [name for name in ("text", "base64") if name in arguments]
    if len(given) != 1:
        raise Problem("the content is missing or given twice; give either `text` or `base64`.")
    try:
        return unpack_content(arguments)
    except ValueError:
        raise Problem(f"`{given[0]}` is not valid; give Unicode as `text`, or any bytes as `base64`.") from None


def is_owner(user: int) -> bool:
    return user in (0, os.geteuid())
