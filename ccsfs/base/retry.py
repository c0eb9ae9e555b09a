"""Lets every file operation be plain synchronous code.

An operation runs from its first check to its last write without yielding, so nothing can come between them. One that
needs something slow (a grant, an answer from git) raises `Retry` before it has changed anything, and `finish` waits
for that thing and runs the operation again from the start.
"""

from collections.abc import Awaitable, Callable, Hashable
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from ccsfs.base import running_time

T = TypeVar("T")

FollowUp = Callable[[], Awaitable[object]]

follow_ups = ContextVar[tuple[FollowUp, ...]]("follow_ups", default=())
"""Those of the request that this task is serving. Whoever ends the request awaits or drops them."""


class Call:
    """What an operation keeps from one attempt to the next. A first attempt has none."""

    def __init__(self) -> None:
        self.arrived = running_time.now()
        self.answers: dict[Hashable, Any] = {}
        self.cleanups: list[Callable[[], None]] = []


_call = ContextVar[Call | None]("call", default=None)

current_call = _call.get
"""That of the attempt which this task is making."""


class Retry(BaseException):
    """Run the operation again once `wait` has returned. No `except Exception` may swallow this."""

    def __init__(self, wait: Callable[[Call], Awaitable[object]]) -> None:
        self.wait = wait

    def remembering(self, question: Hashable, found: object) -> "Retry":
        """The next attempts have this among their call's answers."""

        async def wait(call: Call) -> None:
            call.answers[question] = found
            await self.wait(call)

        return Retry(wait)


def answer(question: Hashable, ask: Callable[[], Awaitable[T]]) -> T:
    """Returns what `ask` gives, asking once for each operation and question."""
    if (call := current_call()) and question in call.answers:
        return cast(T, call.answers[question])

    async def wait(call: Call) -> None:
        call.answers[question] = await ask()

    raise Retry(wait)


async def finish(retry: Retry, operation: Callable[[], T]) -> T:
    """Completes an operation whose first attempt raised `retry`."""
    call = Call()
    try:
        while True:
            await retry.wait(call)
            outer = _call.set(call)
            try:
                return operation()
            except Retry as again:
                retry = again
            finally:
                _call.reset(outer)
    finally:
        for cleanup in call.cleanups:
            cleanup()


def after_success(follow_up: FollowUp) -> None:
    """The kernel's request awaits this before its reply, unless it fails. An attempt that raises `Retry` keeps it."""
    follow_ups.set((*follow_ups.get(), follow_up))


async def await_follow_ups() -> None:
    while due := follow_ups.get():
        follow_ups.set(due[1:])
        await due[0]()


async def run(operation: Callable[[], T]) -> T:
    """Runs an operation to its end. Its caller goes on without a yield, so its follow-ups are dropped."""
    outer = follow_ups.get()
    try:
        return operation()
    except Retry as retry:
        return await finish(retry, operation)
    finally:
        follow_ups.set(outer)
