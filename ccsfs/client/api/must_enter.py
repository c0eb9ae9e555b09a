"""Warns of a claim or a gate that was called without a `with` statement."""

import contextlib
import functools
import warnings
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, ParamSpec, TypeVar

A = ParamSpec("A")
T = TypeVar("T")


def must_enter(method: Callable[A, AsyncIterator[T]]) -> Callable[A, AbstractAsyncContextManager[T]]:
    """As `asynccontextmanager`, but a call that is never entered warns: its caller believes that it is protected."""
    context = contextlib.asynccontextmanager(method)

    @functools.wraps(method)
    def call(*arguments: A.args, **keywords: A.kwargs) -> AbstractAsyncContextManager[T]:
        return _Watched(context(*arguments, **keywords), method.__name__)

    return call


class _Watched(AbstractAsyncContextManager[T]):
    def __init__(self, context: AbstractAsyncContextManager[T], name: str) -> None:
        self._context, self._name, self._was_entered = context, name, False

    async def __aenter__(self) -> T:
        self._was_entered = True
        return await self._context.__aenter__()

    async def __aexit__(self, *outcome: Any) -> bool | None:
        return await self._context.__aexit__(*outcome)

    def __del__(self) -> None:
        if not self._was_entered:
            message = f"`{self._name}` did nothing, because it was never entered; use it in a `with` statement."
            warnings.warn(message, RuntimeWarning, stacklevel=2)
